"""Gibbs layers on both sides, and the two Langevin bounds."""

import math

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import images, rows, run, settings, value

from ntk_vs_finite import data as data_lib
from ntk_vs_finite import estimators
from ntk_vs_finite.finite import optimizers, schedule, sweep
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.infinite import neurons


@pytest.mark.parametrize(("variance", "expected"), [(1, 0.15861), (4, 0.51571), (16, 0.69243)])
def test_two_opposite_inputs(variance, expected):
    covariance = variance * np.array([[[1.0, -1], [-1, 1]]])
    i_xt, i_yt, rest = neurons.information(covariance, jax.nn.relu, np.eye(2), seed=0)
    assert i_xt.value == pytest.approx(expected, rel=0.01)
    assert (i_yt.value, rest.value) == pytest.approx((i_xt.value, 0))


@pytest.mark.parametrize(
    ("kind", "activation", "widths"),
    [("mlp", "relu", (4, 512)), ("cnn", "relu", (1, 128)), ("resnet", "gelu", (4, 512))],
)
def test_finite_layers_converge_to_the_limit(tmp_path, kind, activation, widths):
    keys = {"model.kind": kind, "model.activation": activation, "model.weight_variances": 1.0}
    keys |= {"finite.widths": widths, "finite.members": 48, "finite.measure": "gibbs", "taus": 0}
    data = {"train": images(12, classes=3), "test": images(3, classes=3, seed=1)}
    table = run(keys, tmp_path, **data).results
    for quantity in ("gibbs_i_xt", "gibbs_i_yt", "gibbs_i_xbar_t"):
        for layer in (1, 2):
            narrow, wide = rows(table, "gap", quantity, layer=layer).itertuples()
            limit = value(table, "infinite", quantity, layer=layer)
            assert abs(wide.value) < 0.02 * limit + 3 * wide.stderr < 0.15 * limit
            assert quantity != "gibbs_i_xt" or abs(wide.value) < abs(narrow.value)


def test_gibbs_information_against_a_joint_table():
    rng = np.random.default_rng(0)
    t, labels = 2 * rng.normal(size=(30, 2, 4)), rng.choice(list("abc"), 30, p=[0.6, 0.3, 0.1])
    p = special.softmax(t.reshape(30, 8), axis=1)
    i_xt = stats.entropy(p.mean(0)) - stats.entropy(p, axis=1).mean()
    given = sum(np.mean(labels == c) * stats.entropy(p[labels == c].mean(0)) for c in "abc")
    i_yt = stats.entropy(p.mean(0)) - given
    assert estimators.gibbs_information(t, labels) == pytest.approx((i_xt, i_yt, i_xt - i_yt))


def test_activations_in_the_thousands_do_not_overflow(tmp_path):
    t = 5000 * np.eye(4, dtype=np.float32)[np.arange(40) % 4]
    found = estimators.gibbs_information(t, np.arange(40) % 2)
    assert found == pytest.approx((math.log(4), math.log(2), math.log(2)))

    x, labels = images(12)
    keys = {"data.standardize": False, "finite.widths": 64, "finite.members": 3, "taus": 0}
    table = run(keys, tmp_path, train=(3000 * x, labels), test=(3000 * x, labels)).results
    limit = value(table, "infinite", "gibbs_i_xt", layer=1)
    assert limit == pytest.approx(math.log(12), rel=1e-3)
    assert 1 < value(table, "trained", "gibbs_i_xt", layer=1) <= math.log(12) + 1e-5


LANGEVIN = {
    "model.depth": 0,
    "model.parameterization": "standard",
    "finite.objective": "cross_entropy",
    "finite.optimizer": "langevin",
    "finite.learning_rate": 0.002,
    "finite.widths": 1,
    "finite.members": 3,
    "finite.steps": tuple(range(0, 61, 60)),
}


def test_the_langevin_bounds_worked_out_for_logistic_regression(tmp_path):
    """Only the weights along the way are taken from the trainer. The rest is NumPy."""
    data = {"train": images(6, side=2), "test": images(4, side=2, seed=1)}
    table = run(LANGEVIN, tmp_path, **data).results

    given, rate, n = settings(LANGEVIN), 0.002, 6
    data = data_lib.load(given.data, **data).canonical()
    ensemble = sweep.ensemble(given, data, 1.5, 1, Devices.of(jax.devices()))
    state, steps, path = ensemble.init(), schedule.build(given, rate), []
    for step in range(61):
        start, shift = (jax.device_get(p["read_out"]) for p in (state.start, state.shift))
        kernel, bias = (np.float64(start[name]) + shift[name] for name in ("kernel", "bias"))
        path.append(np.concatenate([kernel, bias[:, None]], axis=1))
        if step < 60:
            state = ensemble.advance(state, optimizers.block(steps, step, step + 1))

    def gradients(w, split):
        x = np.column_stack([split.x.reshape(-1, 4), np.ones(len(split))])
        return x[:, :, None] * (special.softmax(x @ w, 1) - np.eye(2)[split.labels])[:, None]

    sums, noises = np.zeros(2), []
    for member, (i, j) in enumerate(np.asarray(state.bounds.points)):
        evidence = 0.0
        for step in range(60):
            w, v = path[step][member], 1e-8 + (3e-6 - 1e-8) * math.exp(-0.5 * (step // 50))
            beta, each = 2 * rate / v, gradients(w, data.train)
            noise = (path[step + 1][member] - w + rate * each.mean(0)) / math.sqrt(2 * rate / beta)
            xi = (each[i] - np.delete(each, i, 0).mean(0)) / n
            zeta = gradients(w, data.test)[j] - each[i]
            doubt = 0.5 - 0.5 * math.erf(evidence)
            sums += beta * rate * np.array([np.sum(xi**2), np.sum(zeta**2) * doubt**2]) / 3
            evidence += beta * rate * np.sum(zeta**2) / (4 * n**2)
            evidence += math.sqrt(beta * rate / 2) * np.sum(zeta * noise) / n
            noises.append(noise)
    assert np.std(noises) == pytest.approx(1, abs=0.05)
    found = [value(table, "trained", f"gen_bound_{by}", step=60) for by in ("negrea", "haghifam")]
    assert found == pytest.approx([(sums[0] / 8) ** 0.5, (sums[1] / 2) ** 0.5 / n], rel=1e-3)


def test_the_estimate_and_both_bounds_on_a_langevin_run(tmp_path):
    keys = LANGEVIN | {"model.depth": 1, "finite.widths": 8, "finite.members": 16}
    keys |= {"finite.learning_rate": 0.01, "finite.steps": 200}
    table = run(keys, tmp_path, train=images(200, side=2), test=images(400, 2, seed=1)).results
    found = table[table.split == "test"].set_index("quantity").value
    assert min(found.gen_bound_negrea, found.gen_bound_haghifam) > abs(found.gen_gap)
    assert found.gen_gap == pytest.approx(
        value(table, "trained", "accuracy", "train") - found.accuracy
    )
    i_sw = value(table, "trained", "gibbs_i_xbar_t") + value(table, "trained", "i_y_yhat")
    assert value(table, "trained", "i_sw_estimate") == pytest.approx(i_sw)
    assert found.gen_estimate == pytest.approx(math.sqrt(i_sw / 400))
