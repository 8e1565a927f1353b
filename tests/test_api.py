"""The public Python interface."""

import functools

import flax.linen as nn
import numpy as np
import pytest
from support import SMALL, assert_same_table, contents, rows, run, slope

import ntk_vs_finite
from ntk_vs_finite import Activation, Dense, Residual, UserError, estimators

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(21, 30))  # The shapes of `SMALL`, whose programs are compiled already.
Y = np.sin(X[:, 0]) + X[:, 1]


def test_predictions_and_members_are_in_the_order_of_the_data(tmp_path):
    keys = SMALL | {"data.train_size": None, "data.test_size": None, "data.standardize": False}
    run(keys, tmp_path, train=(X[:12], Y[:12]), test=(X[12:], Y[12:]))
    before, result = contents(tmp_path), ntk_vs_finite.load(tmp_path)
    np.testing.assert_array_equal(result.data.test.x, X[12:])
    np.testing.assert_allclose(result.predictions(split="train").mean[:, 0], Y[:12], atol=1e-6)

    module, variables = result.member(16, 3)
    outputs = result.predictions(16, tau=1.0).members
    np.testing.assert_allclose(module.apply(variables, X[12:]), outputs[3], atol=1e-5)
    lower = rows(result.results, "trained", "i_zx_lower", tau=1.0).value.item()
    assert estimators.i_zx(outputs).lower == pytest.approx(lower)
    assert contents(tmp_path) == before

    for call, message in [
        (lambda: result.predictions(17), r"one of this run's: \[16\]"),
        (lambda: result.predictions(16, tau=0.7), "measured only at"),
        (lambda: result.member(16, 4), "from 0 to 3"),
        (lambda: result.member(16, tau=0.3), r"finite.keep=all"),
        (lambda: run(keys, tmp_path, train=(X[:12], -Y[:12])), "contents of the data"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


def test_your_own_layers_have_both_sides(tmp_path):
    layers = (Dense(), Residual(Activation("tanh"), Dense()), Activation("sin"))
    keys = SMALL | {"model.layers": layers, "finite.widths": (8, 128), "finite.members": 8}
    run(keys | {"taus": 1}, tmp_path)
    result = ntk_vs_finite.load(tmp_path)
    assert result.config.model.layers == layers
    distances = rows(result.results, "gap", "output_rms", "test")
    assert -0.8 < slope(distances.width, distances.value) < -0.3
    assert set(rows(result.results, "infinite", "gibbs_i_xt").layer) == {1, 2}


class Gated(nn.Module):
    width: int
    outputs: int = 1
    gate: float = 1.0

    @nn.compact
    def __call__(self, x):
        h = nn.Dense(self.width)(x) * nn.sigmoid(self.gate * nn.Dense(self.width)(x))
        return nn.Dense(self.outputs)(h)


def test_a_module_without_a_sampled_kernel_is_compared_with_its_linearisation(tmp_path):
    keys = SMALL | {"model.module": Gated, "taus": 0.3, "infinite.kernel": "analytic"}
    run(keys, tmp_path)
    result = ntk_vs_finite.load(tmp_path)
    assert set(result.results.ensemble) == {"trained", "linearized", "gap"}
    assert 0 < rows(result.results, "gap", "output_rms", "test").value.item() < 0.5
    assert "compared with its own linearisation" in (tmp_path / "report.html").read_text()
    assert "Flax module Gated" in (tmp_path / "report.html").read_text()
    with pytest.raises(UserError, match="your own module, Gated"):
        result.member(16)
    assert ntk_vs_finite.load(tmp_path, module=Gated).member(16)[0] == Gated(16)


def test_a_module_of_the_same_name_must_be_the_same_network(tmp_path):
    def train(gate, more=()):
        keys = SMALL | {"model.module": lambda width: Gated(width, gate=gate), "taus": 0.3}
        keys |= {"finite.measure": (), "infinite.kernel": "analytic"}
        run(keys | dict(more), tmp_path, mode="train")

    train(1.0)
    train(1.0)
    before = contents(tmp_path)
    with pytest.raises(UserError, match="its gradients, hidden layers and outputs differ"):
        train(2.0)
    with pytest.raises(UserError, match="limit of 20,000,000 steps"):
        train(1.0, {"taus": (0.3, 1e9), "finite.max_tau": 1e9})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.module": functools.partial(Gated, outputs=2)}, r"shape \(2,\) .* needs \(1,\)"),
        ({"model.module": nn.Dense}, "unexpected keyword argument 'width'"),
        ({"model.module": Gated(8)}, r"model.module\(width=16\) .* failed"),
        ({"model.layers": (ntk_vs_finite.Conv((3, 0)),)}, "one positive integer each"),
    ],
)
def test_a_slip_in_your_own_network_is_named(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        run(SMALL | keys, tmp_path)


def test_an_activation_can_be_added_and_redefined(tmp_path, monkeypatch):
    known = ntk_vs_finite.ACTIVATIONS
    keys = SMALL | {"taus": 0.3, "finite.measure": (), "model.depth": 1}
    expected = run(keys, tmp_path / "erf").results
    for name in ("relu", "erf"):
        monkeypatch.setitem(known, "mine", known[name])
        result = run(keys | {"model.activation": "mine"}, tmp_path / f"as {name}").results
    assert_same_table(result, expected)


def test_standardised_targets_can_be_converted_back(tmp_path):
    result = run({"finite.widths": ()}, tmp_path, train=(X, 100 + 7 * Y), test=(X, Y))
    fitted = result.predictions(split="train").mean
    back = result.data.target_mean + result.data.target_deviation * fitted
    np.testing.assert_allclose(back[:, 0], 100 + 7 * Y)
    assert "target SD²" in result.plot("loss").axes[0].get_ylabel()


def test_a_run_with_no_time_reports_its_linearisation(tmp_path):
    keys = SMALL | {"finite.optimizer": "adam", "finite.steps": (2, 9), "finite.linearized": True}
    result = run(keys | {"finite.measure": (), "model.parameterization": "lecun"}, tmp_path)
    early, late = rows(result.results, "gap", "output_rms_drift", "test").value
    assert 0 < early < late
    assert 'id="gap_output_rms"' in (tmp_path / "report.html").read_text()
