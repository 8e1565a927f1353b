"""The extrapolated limit in both regimes, on runs whose limit is known exactly."""

import dataclasses
import re
from unittest import mock

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import SMALL, assert_summarizes_the_estimators, plan, rows, run, training_setup, value

from ntk_vs_finite import ACTIVATIONS, Dense, Nonlinearity, UserError, estimators
from ntk_vs_finite.report.runs import terminal
from ntk_vs_finite.report.runs.view import RunView

pytestmark = pytest.mark.usefixtures("without_sharpness")

LINEAR = SMALL | {"model.depth": 1, "model.layers": (Dense(),), "taus": (1.0, np.inf)}
LINEAR |= {"model.parameterization": "mup", "model.bias_variance": 0}
LINEAR |= {"finite.measure": (), "finite.members": 8, "finite.learning_rate": 0.05}


def page(finished):
    with open(f"{finished.workdir}/report.html") as file:
        return re.sub(r"<pre>.*</pre>", "", file.read(), flags=re.DOTALL)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    keys = {"model.layers": None, "model.activation": "linear", "finite.measure": "gibbs"}
    identity = Nonlinearity(lambda u: u, lambda stax: stax.Identity())
    keys |= {"finite.widths": (64, 128, 256, 512), "finite.members": 16}
    with mock.patch.dict(ACTIVATIONS, linear=identity):
        yield run(LINEAR | keys, tmp_path_factory.mktemp("rich"))


def linear_limit(data, richness, with_features=False):
    """Every neuron stays a mix of its own d + 1 initial normals, so the limit has that width."""
    x, d = data.train.x / np.sqrt(30), 30
    a, w = np.eye(d + 1)[:, :1], np.eye(d + 1)[:, 1:]
    for _ in range(20):
        grad = x.T @ (x @ w.T @ a / richness - data.train.y)
        a, w = a - 0.05 * richness * w @ grad, w - 0.05 * richness * a @ grad.T
    outputs = data.test.x / np.sqrt(d) @ w.T @ a / richness
    return (outputs, x @ w.T) if with_features else outputs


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


def test_the_information_of_a_linear_network_is_that_of_its_mean_field_solution(rich):
    outputs, features = linear_limit(rich.data, 1.0, with_features=True)
    rng = np.random.default_rng(0)
    wide = estimators.gibbs_information(features @ rng.normal(size=(31, 200_000))).i_xt
    observed = estimators.i_zx_observed([outputs] * 3).value
    for quantity, exact in (("gibbs_i_xt", wide), ("i_zx_observed", observed)):
        [limit] = rows(rich.results, "extrapolated", quantity).itertuples()
        assert abs(limit.value - exact) < 3 * limit.stderr < 0.15 * exact
    assert len(rows(rich.results, "lazy", "gibbs_i_xt")) == 1


def test_mup_learns_features_and_its_report_says_what_has_no_limit(rich):
    assert list(rich.regimes.regime) == ["features"]
    assert pd.read_csv(f"{rich.workdir}/regimes.csv").feature_exponent[0] == pytest.approx(
        0, abs=0.1
    )
    assert rich.convergence.query("quantity == 'output_rms'").width_high.notna().all()
    limits = set(rich.results.quantity[rich.results.ensemble == "extrapolated"])
    assert {"path_length", "i_zx_observed", "gibbs_i_xt"} <= limits and "i_zx_lower" not in limits
    [(key, growth)] = rich._view.conclusions.growth_per_doubling[1.0].items()
    assert key.quantity == "i_zx_lower" and 3 * growth.stderr < growth.value < np.log(2) / 2 + 0.05
    assert "grows without end" in page(rich) and "twin" not in page(rich)
    assert [text.get_text()[:8] for text in rich.plot("coordinate_check").axes[0].texts] == [
        "outputs:",
        "layer 1:",
    ]


def test_under_mup_the_summary_has_the_three_estimators_on_both_sides(rich):
    assert_summarizes_the_estimators(rich, "extrapolated", information="i_zx_observed")
    verdict = rich.summary().set_index("quantity").verdict["i_zx_lower"]
    assert "each doubling of the width adds" in verdict
    lazy = rich.results.quantity[rich.results.ensemble == "lazy"]
    assert {"i_zx_observed", "path_length", "gibbs_i_xt"} < set(lazy)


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
    for name, values in (("feature_drift", drifts), ("kernel_alignment", alignments)):
        assert value(rich.results, "trained", name, width=64) == pytest.approx(
            np.mean(values), 1e-4
        )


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
    finished = run(LINEAR | keys, tmp_path)
    for name in ("loss", "param_distance_sq", "path_length"):
        lazy = value(finished.results, "lazy", name, "train")
        assert value(finished.results, "trained", name, "train") == pytest.approx(lazy, rel=0.05)
    assert "needs 4 widths" in " ".join(finished.notes)


@pytest.mark.parametrize("key", [{"finite.optimizer": "langevin"}, {"infinite.nngp": True}])
def test_what_mup_cannot_take_is_refused(key):
    with pytest.raises(UserError, match="mup"):
        training_setup(LINEAR | key)


def test_the_coordinate_check_blames_no_tensor_and_names_a_planted_fault(rich):
    rows = rich.scaling.set_index("tensor")
    assert list(rows.verdict[["layer_1/kernel", "read_out/kernel"]]) == ["sound", "sound"]
    assert rows.verdict["layer_1/bias"] == "no gradient"  # It is multiplied by σb = 0.
    assert "the next layer, scales with width as in μP." in page(rich)
    faulty = rich.scaling.replace({"verdict": {"sound": "dies"}}).assign(rate_exponent=1.0)
    view = RunView(dataclasses.replace(rich._view.conclusions, scaling=faulty))
    assert "- layer_1/kernel dies: its effect" in terminal.run_summary(view)
    assert "first try wider networks" in terminal.run_summary(view)


DECAYING = SMALL | {"model.depth": 1, "taus": (0.3,), "finite.measure": ("fisher_trace", "gibbs")}
DECAYING |= {"finite.weight_decay": 1e-6, "finite.widths": (16, 64, 256, 1024)}
DECAYING |= {"finite.members": 32}


@pytest.fixture(scope="module")
def decaying(tmp_path_factory):
    return run(DECAYING, tmp_path_factory.mktemp("decaying"))


def test_with_a_tiny_weight_decay_the_extrapolated_limit_is_the_kernel_limit(decaying, tmp_path):
    exact = run(DECAYING | {"finite.weight_decay": 0.0, "finite.widths": 16}, tmp_path)
    names = ["quantity", "split", "layer"]
    both = pd.merge(
        decaying.results.query("ensemble == 'extrapolated'"),
        exact.results.query("ensemble == 'matched'"),
        on=names,
        suffixes=("", "_exact"),
    )
    assert set(both.quantity) > {"loss", "i_zx_lower", "i_zx_observed", "path_length", "gibbs_i_xt"}
    errors = np.hypot(both.stderr, both.stderr_exact.fillna(0))
    assert ((both.value - both.value_exact).abs() < 3 * errors).all(), both
    ours, theirs = decaying.predictions(), exact.predictions(ensemble="matched")
    assert ours.variance.mean() == pytest.approx(theirs.variance.mean(), rel=0.2)
    assert np.square(ours.mean - theirs.mean).mean() < 0.05 * theirs.variance.mean()


def test_under_weight_decay_the_summary_has_the_three_estimators_on_both_sides(decaying):
    assert_summarizes_the_estimators(decaying, "extrapolated")


def test_the_kernel_regime_has_a_verdict_on_averages_and_none_on_a_member(decaying):
    assert list(decaying.regimes.regime) == ["kernel"]
    gaps = set(decaying.results.quantity[decaying.results.ensemble == "gap"])
    assert "loss" in gaps and not gaps & {"output_rms", "feature_drift", "param_distance_sq"}
    assert "test loss comes within 5% of that of the extrapolated limit" in page(decaying)
    assert "feature-learning limit" not in page(decaying)


@pytest.mark.parametrize(
    ("regime", "widths", "setting"),
    [
        ("kernel", 3, "Add to finite.widths"),
        ("unclear", 4, "Raise finite.members"),
        ("diverging", 4, "finite.learning_rate in a new folder"),
    ],
)
def test_a_run_without_a_limit_names_the_setting_that_gives_one(regime, widths, setting):
    limit = plan(DECAYING).limits.by_name["extrapolated"].in_regime(regime)
    [solution] = limit.solve(mock.Mock(ensembles=[mock.Mock(members=4)] * widths))
    assert not solution.snapshots and setting in solution.notes[0]


def test_a_stricter_tolerance_needs_a_greater_width(rich):
    usual, strict = (rich.summary(tolerance).width_needed for tolerance in (None, 0.005))
    assert (strict > 5 * usual).any() and not (strict < usual).any()
