"""Gibbs layers on both sides."""

import math

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import images, rows, run, value

from ntk_vs_finite import estimators
from ntk_vs_finite.infinite import neurons

pytestmark = pytest.mark.usefixtures("without_sharpness")


@pytest.mark.parametrize(("variance", "expected"), [(1, 0.15861), (4, 0.51571), (16, 0.69243)])
def test_two_opposite_inputs(variance, expected):
    covariance = variance * np.array([[[1.0, -1], [-1, 1]]])
    i_xt, i_yt, rest = neurons.information(covariance, jax.nn.relu, np.eye(2), seed=0)
    assert i_xt.value == pytest.approx(expected, rel=0.01)
    assert (i_yt.value, rest.value) == pytest.approx((i_xt.value, 0))


@pytest.mark.parametrize(
    ("kind", "activation", "widths"),
    [("mlp", "relu", (4, 192)), ("cnn", "relu", (1, 48)), ("resnet", "gelu", (4, 192))],
)
def test_finite_layers_converge_to_the_limit(tmp_path, kind, activation, widths):
    keys = {"model.kind": kind, "model.activation": activation, "model.weight_variances": 1.0}
    keys |= {"finite.widths": widths, "finite.members": 32, "finite.measure": "gibbs", "taus": 0}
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
    layer = estimators.gibbs_information(t, labels)
    assert (layer.i_xt, layer.i_yt, layer.i_xbar_t) == pytest.approx((i_xt, i_yt, i_xt - i_yt))


def test_activations_in_the_thousands_do_not_overflow(tmp_path):
    t = 5000 * np.eye(4, dtype=np.float32)[np.arange(40) % 4]
    found = estimators.gibbs_information(t, np.arange(40) % 2)
    assert (found.i_xt, found.i_yt, found.i_xbar_t) == pytest.approx(np.log([4, 2, 2]))

    x, labels = images(12)
    keys = {"data.standardize": False, "finite.widths": 64, "finite.members": 3, "taus": 0}
    table = run(keys, tmp_path, train=(3000 * x, labels), test=(3000 * x, labels)).results
    limit = value(table, "infinite", "gibbs_i_xt", layer=1)
    assert limit == pytest.approx(math.log(12), rel=1e-3)
    assert 1 < value(table, "trained", "gibbs_i_xt", layer=1) <= math.log(12) + 1e-5
