"""The regime, from made-up tables and from networks that are known to be in one."""

import re

import flax.linen as nn
import numpy as np
import pandas as pd
import pytest
from support import SMALL, rows, run

from ntk_vs_finite.analysis.verdicts import convergence, regimes

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

KEYS = SMALL | {"model.depth": 1, "finite.measure": (), "finite.members": 8, "taus": (1.0, np.inf)}
KEYS |= {"finite.widths": (16, 128, 1024)}
WIDTHS = np.array([32, 128, 512])


def page(finished):
    with open(f"{finished.workdir}/report.html") as file:
        return re.sub(r"<pre>.*</pre>", "", file.read(), flags=re.DOTALL)


def power_law(quantity, exponent, error=0.02, ensemble="trained", **labels):
    values = (WIDTHS / 32.0) ** exponent
    labels = {"step": 1, "tau": np.nan, "split": "train", "layer": np.nan} | labels
    labels |= {"ensemble": ensemble, "weight_variance": 1.0, "width": WIDTHS, "quantity": quantity}
    return pd.DataFrame(labels | {"value": values, "stderr": error * values})


@pytest.mark.parametrize(
    ("exponents", "error", "decay", "expected"),
    [
        ((0, 0), 0.02, 0, "features"),
        ((-0.1, 0.1), 0.02, 0.01, "features"),
        ((-0.5, -0.5), 0.02, 0, "kernel"),
        ((-0.34, -0.34), 0.1, 0, "unclear"),  # Its interval is −0.45 to −0.23.
        ((-0.5, 0), 0.02, 0, "unclear"),
        ((0, -0.5), 0.02, 0, "unclear"),
        ((0, 0), 0.02, 0.5, "unclear"),
        ((0, 0), 0.02, np.nan, "unclear"),
    ],
)
def test_features_need_the_drift_of_every_layer_to_hold(exponents, error, decay, expected):
    drifts = [power_law("feature_drift", e, error, layer=n) for n, e in enumerate(exponents, 1)]
    training = pd.DataFrame({"weight_variance": 1.0, "width": WIDTHS, "cause": None})
    first, training = power_law("relative_move", 0), training.assign(decay_share=decay)
    assert regimes.table(pd.concat(drifts), first, training, 16).regime.item() == expected


@pytest.mark.parametrize(
    ("to_targets", "drift", "expected"),
    [(0, 0, "features"), (-0.5, 0, "frozen"), (0, -0.5, "frozen"), (0, 0.34, "unclear")],
)
def test_noise_on_many_outputs_may_fade_if_the_move_to_the_targets_holds(
    to_targets, drift, expected
):
    first = pd.concat([power_law("relative_move", -0.45), power_law("move_to_targets", to_targets)])
    training = pd.DataFrame({"weight_variance": 1.0, "width": WIDTHS, "cause": None})
    drifts = power_law("feature_drift", drift, layer=1)
    assert regimes.table(drifts, first, training, 16).regime.item() == expected


@pytest.mark.parametrize(
    ("at_first", "at_last", "expected"),
    [(0, 0.34, "features"), (0.34, 0.34, "unclear"), (0, 0.5, "unclear"), (0, -0.34, "kernel")],
)
def test_a_drift_may_rise_gently_if_that_of_the_first_update_holds(at_first, at_last, expected):
    first = [power_law("relative_move", 0), power_law("feature_drift", at_first, layer=1)]
    training = pd.DataFrame({"weight_variance": 1.0, "width": WIDTHS, "cause": None})
    drifts = power_law("feature_drift", at_last, layer=1)
    assert regimes.table(drifts, pd.concat(first), training, 16).regime.item() == expected


@pytest.mark.parametrize(
    ("move", "sizes", "drifts", "expected", "layer"),
    [
        (1, (0, 0), (0, 1), "diverging", "hidden layer 2"),  # As under Adam at one rate.
        (1, (0.5, 0.5), (0, 1), "diverging", "hidden layer 1"),
        (1, (0, 0), (0, 0), "diverging", "the read-out"),
        (-1, (0, -0.5), (-1, -1), "frozen", "hidden layer 2"),
    ],
)
def test_a_first_update_that_scales_with_width_is_traced_to_its_layer(
    move, sizes, drifts, expected, layer
):
    first_steps = pd.concat(
        [
            power_law("relative_move", move),
            *(power_law("feature_size", e, step=0, layer=n) for n, e in enumerate(sizes, 1)),
            *(power_law("feature_drift", e, layer=n) for n, e in enumerate(drifts, 1)),
        ]
    )
    [row] = regimes.table(power_law("output_move", 0), first_steps, None, 16).itertuples()
    assert (row.regime, row.output_exponent) == (expected, move)
    assert f"starts in {layer}" in row.reason


@pytest.mark.parametrize(("exponent", "named"), [(-0.5, True), (-0.3, True), (0, False)])
def test_the_regime_and_the_verdict_agree_on_whether_twins_are_approached(exponent, named):
    """Once the training set is fitted, the distance there is rounding and says nothing."""
    table = pd.concat(
        [
            power_law("output_rms", exponent, 0.1, "gap", split="test"),
            power_law("output_rms", 0, 0.1, "gap"),
            power_law("output_move", 0),
            power_law("loss", 0, ensemble="twin"),
        ]
    )
    regime = regimes.table(table, None, None, 16)
    verdicts = convergence.verdicts(table, 16, 0.05, 1.0, regime).query("split == 'test'")
    assert verdicts.width_needed.notna().item() == named
    assert ("not seen to approach" in regime.reason.item()) != named


def test_pure_noise_is_unclear():
    rng, widths = np.random.default_rng(0), [16, 32, 64]

    def noise(quantity, layer):
        draws = np.exp(2 * rng.normal(size=(3, 4)))
        labels = {"ensemble": "trained", "weight_variance": 1.0, "width": widths, "step": 1}
        labels |= {"tau": np.nan, "split": "train", "layer": layer, "quantity": quantity}
        return pd.DataFrame(labels | {"value": draws.mean(1), "stderr": draws.std(1, ddof=1) / 2})

    names = [
        regimes.table(noise("feature_drift", 1), noise("relative_move", np.nan), None, 4).regime[0]
        for _ in range(10)
    ]
    assert set(names) == {"unclear"}


def test_weight_decay_is_no_feature_learning(tmp_path):
    finished = run(KEYS | {"finite.weight_decay": 0.5}, tmp_path)
    drift = rows(finished.results, "trained", "feature_drift").value
    assert drift.min() > 0.6 * drift.max()
    assert list(finished.regimes.regime) == ["kernel"]
    assert "extrapolated" not in set(finished.results.ensemble)


class Starved(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        h = nn.tanh(x @ self.param("w", nn.initializers.normal(1), (30, self.width)) / 30**0.5)
        self.sow("intermediates", "hidden", h)
        return h @ self.param("a", nn.initializers.normal(1), (self.width, 1)) / self.width


def test_a_module_that_stops_training_is_frozen_and_names_no_width(tmp_path):
    keys = {"model.module": Starved, "infinite.kernel": "analytic", "finite.learning_rate": 0.03}
    finished = run(KEYS | keys, tmp_path)
    [regime] = finished.regimes.itertuples()
    assert regime.regime == "frozen" and "starts in the read-out" in regime.reason
    assert len(finished.convergence) and finished.convergence.width_needed.isna().all()
    assert "its linearisation" in page(finished)
    assert not re.search(r"twin|infinite(?!\.kernel)", page(finished))
    assert "output_rms_drift" not in page(finished)
