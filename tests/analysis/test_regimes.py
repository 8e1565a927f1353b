"""Feature learning, its limit, and the regime of networks that are known to be in one."""

import re
from unittest import mock

import flax.linen as nn
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import SMALL, rows, run, training_setup, value

from ntk_vs_finite import ACTIVATIONS, Dense, Nonlinearity, UserError
from ntk_vs_finite.analysis.verdicts import convergence, regimes

pytestmark = pytest.mark.usefixtures("without_sharpness")

KEYS = SMALL | {"model.depth": 1, "finite.measure": (), "finite.members": 8, "taus": (1.0, np.inf)}
KEYS |= {"finite.widths": (16, 128, 1024)}
LINEAR = KEYS | {"model.parameterization": "mup", "model.bias_variance": 0}
LINEAR |= {"model.layers": (Dense(),), "finite.learning_rate": 0.05}


def page(found):
    with open(f"{found.workdir}/report.html") as file:
        return re.sub(r"<pre>.*</pre>", "", file.read(), flags=re.DOTALL)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    keys = {"model.layers": None, "model.activation": "linear", "finite.measure": "gibbs"}
    identity = Nonlinearity(lambda u: u, lambda stax: stax.Identity())
    keys |= {"finite.widths": (64, 128, 256, 512), "finite.members": 16}
    with mock.patch.dict(ACTIVATIONS, linear=identity):
        yield run(LINEAR | keys, tmp_path_factory.mktemp("rich"))


def linear_limit(data, richness):
    """Every neuron stays a mix of its own d + 1 initial normals, so the limit has that width."""
    x, d = data.train.x / np.sqrt(30), 30
    a, w = np.eye(d + 1)[:, :1], np.eye(d + 1)[:, 1:]
    for _ in range(20):
        pull = x.T @ (x @ w.T @ a / richness - data.train.y)
        a, w = a - 0.05 * richness * w @ pull, w - 0.05 * richness * a @ pull.T
    return data.test.x / np.sqrt(d) @ w.T @ a / richness


def test_the_limit_of_a_linear_network_is_its_mean_field_solution(rich):
    exact, y = linear_limit(rich.data, 1.0), rich.data.test.y
    limit = rows(rich.results, "extrapolated", "loss", "test").iloc[0]
    assert abs(limit.value - np.mean((exact - y) ** 2) / 2) < 3 * limit.stderr < 0.03 * limit.value
    lazy = np.mean((linear_limit(rich.data, 1e-5) - y) ** 2) / 2
    assert value(rich.results, "lazy", "loss", "test") == pytest.approx(lazy, rel=1e-4)
    assert (
        abs(rich.predictions().mean - exact).max()
        < 0.3 * abs(rich.predictions(ensemble="lazy").mean - exact).max()
    )

    distance = np.sqrt(np.mean((rich.predictions(512).members - exact) ** 2))
    assert value(rich.results, "gap", "output_rms", "test", width=512) == pytest.approx(
        distance, 0.1
    )
    trained = value(rich.results, "trained", "loss", "test", width=64)
    assert value(rich.results, "gap", "loss", "test", width=64) == pytest.approx(
        trained - limit.value
    )


def test_mup_learns_features_and_its_report_says_what_has_no_limit(rich):
    assert list(rich.regimes.regime) == ["features"]
    assert pd.read_csv(f"{rich.workdir}/regimes.csv").feature_exponent[0] == pytest.approx(
        0, abs=0.1
    )
    assert rich.convergence.query("quantity == 'output_rms'").width_high.notna().all()
    limits = set(rich.results.quantity[rich.results.ensemble == "extrapolated"])
    assert "path_length" in limits and not limits & {"i_zx_lower", "gibbs_i_xt"}
    assert "grows without end" in page(rich) and "twin" not in page(rich)
    assert [text.get_text()[:8] for text in rich.plot("coordinate_check").axes[0].texts] == [
        "outputs:",
        "layer 1:",
    ]


def test_drift_and_alignment_are_those_of_the_checkpoints(rich):
    centre, y = np.eye(12) - 1 / 12, rich.data.train.y
    drifts, alignments = [], []
    for index in range(16):
        variables = rich.member(64, index)[1]
        weights = (variables[name]["layer_1"]["kernel"] for name in ("start", "params"))
        h0, h = (rich.data.train.x @ np.asarray(w) for w in weights)
        one, other = centre @ h @ h.T @ centre, centre @ y @ y.T @ centre
        drifts.append(np.linalg.norm(h - h0) / np.linalg.norm(h0))
        alignments.append(np.trace(one @ other) / np.linalg.norm(one) / np.linalg.norm(other))
    for name, each in (("feature_drift", drifts), ("kernel_alignment", alignments)):
        assert value(rich.results, "trained", name, width=64) == pytest.approx(np.mean(each), 1e-4)


def test_a_plot_on_the_users_axes_keeps_their_style(rich):
    with mpl.rc_context({"axes.labelsize": 17, "text.color": "white", "lines.linewidth": 3}):
        ax = Figure().subplots()
        assert rich.plot("loss", ax=ax) is ax.figure
    limit = next(line for line in ax.lines if line.get_label() == "extrapolated")
    assert (ax.xaxis.label.get_size(), limit.get_color(), limit.get_linewidth()) == (17, "white", 3)
    assert ax.get_title() == "test" and ax.spines["top"].get_visible()
    assert len(rich.plot("loss", split="train").axes) == 1
    with pytest.raises(UserError, match="no panel with layer=7"):
        rich.plot("loss", layer=7)


def test_a_poor_network_is_lazy_and_keeps_the_meaning_of_its_ridge(tmp_path):
    keys = {"model.richness": 0.02, "finite.widths": 1024, "finite.ridge": 0.5}
    found = run(LINEAR | keys, tmp_path)
    for name in ("loss", "param_distance_sq", "path_length"):
        lazy = value(found.results, "lazy", name, "train")
        assert value(found.results, "trained", name, "train") == pytest.approx(lazy, rel=0.05)
    assert "needs 4 widths" in " ".join(found.notes)


def test_adam_at_one_rate_diverges_from_the_first_layer_with_a_wide_input(tmp_path):
    keys = {"model.parameterization": "lecun", "finite.optimizer": "adam", "model.depth": 2}
    found = run(KEYS | keys | {"finite.steps": 5, "finite.widths": (16, 64, 256)}, tmp_path)
    [regime] = found.regimes.itertuples()
    assert regime.regime == "diverging" and "starts in hidden layer 2" in regime.reason


def test_an_ntk_network_is_in_the_kernel_regime(tmp_path):
    found = run(KEYS, tmp_path)
    assert list(found.regimes.regime) == ["kernel"]
    assert re.search(r"from a width of about [\d,]+ \(95% interval", page(found))


class Starved(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        h = nn.tanh(x @ self.param("w", nn.initializers.normal(1), (30, self.width)) / 30**0.5)
        self.sow("intermediates", "hidden", h)
        return h @ self.param("a", nn.initializers.normal(1), (self.width, 1)) / self.width


def test_a_module_that_stops_training_is_frozen_and_names_no_width(tmp_path):
    found = run(KEYS | {"model.module": Starved}, tmp_path)
    [regime] = found.regimes.itertuples()
    assert regime.regime == "frozen" and "starts in the read-out" in regime.reason
    assert len(found.convergence) and found.convergence.width_needed.isna().all()
    assert "its linearisation" in page(found) and not re.search("twin|infinite", page(found))
    assert "output_rms_drift" not in page(found)


WIDTHS = np.array([32, 128, 512])


def power_law(quantity, exponent, error=0.02, ensemble="trained", **place):
    values = (WIDTHS / 32.0) ** exponent
    place = {"step": 1, "tau": np.nan, "split": "train", "layer": np.nan} | place
    place |= {"ensemble": ensemble, "weight_variance": 1.0, "width": WIDTHS, "quantity": quantity}
    return pd.DataFrame(place | {"value": values, "stderr": error * values})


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


def test_weight_decay_is_no_feature_learning(tmp_path):
    found = run(KEYS | {"finite.weight_decay": 0.5}, tmp_path)
    drift = rows(found.results, "trained", "feature_drift").value
    assert drift.min() > 0.6 * drift.max()
    assert list(found.regimes.regime) == ["kernel"]
    assert "extrapolated" not in set(found.results.ensemble)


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
        place = {"ensemble": "trained", "weight_variance": 1.0, "width": widths, "step": 1}
        place |= {"tau": np.nan, "split": "train", "layer": layer, "quantity": quantity}
        return pd.DataFrame(place | {"value": draws.mean(1), "stderr": draws.std(1, ddof=1) / 2})

    found = [
        regimes.table(noise("feature_drift", 1), noise("relative_move", np.nan), None, 4).regime[0]
        for _ in range(10)
    ]
    assert set(found) == {"unclear"}


@pytest.mark.parametrize("key", [{"finite.optimizer": "langevin"}, {"infinite.nngp": True}])
def test_what_mup_cannot_take_is_refused(key):
    with pytest.raises(UserError, match="mup"):
        training_setup(LINEAR | key)
