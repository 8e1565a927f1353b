"""The Gibbs information of an infinite layer, against known values and against wide networks."""

import math

import jax
import numpy as np
import pytest
from scipy import special, stats
from support import images, run, settings, training_setup, value

from ntk_vs_finite import data as data_lib
from ntk_vs_finite import estimators
from ntk_vs_finite.infinite import gibbs_limit
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.models import forward

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")


@pytest.mark.parametrize(("variance", "expected"), [(1, 0.15861), (4, 0.51571), (16, 0.69243)])
def test_two_opposite_inputs(variance, expected):
    covariance = variance * np.array([[[1.0, -1], [-1, 1]]])
    draws = gibbs_limit.from_covariance(covariance, jax.nn.relu, np.eye(2), seed=0)
    i_xt, i_yt, rest = gibbs_limit.LayerInformation.from_draws(draws)
    assert i_xt.value == pytest.approx(expected, rel=0.01)
    assert (i_yt.value, rest.value) == pytest.approx((i_xt.value, 0))


@pytest.mark.parametrize(
    ("kind", "activation", "widths"),
    [("mlp", "relu", (4, 192)), ("cnn", "relu", (1, 48)), ("resnet", "gelu", (4, 192))],
)
def test_finite_layers_converge_to_the_limit(kind, activation, widths):
    model = training_setup({"model.kind": kind, "model.activation": activation}).model
    data = data_lib.load(settings({}).data, images(12, classes=3), images(3, classes=3, seed=1))
    x, keys = data.train.x, jax.random.split(jax.random.key(0), 32)

    def of_members(width):
        """`(members, layers, 3)`: I(X;T), I(Y;T) and their difference."""
        network = model.network(width, 3, 1.0)

        def hidden(key):
            return forward.apply_eval(network, network.init(key, x)["params"], x)[1]

        layers = jax.device_get(jax.jit(lambda keys: jax.lax.map(hidden, keys))(keys))
        by_layer = [[estimators.gibbs_information(t, data.train.labels) for t in h] for h in layers]
        return np.swapaxes([[[i.i_xt, i.i_yt, i.i_xt - i.i_yt] for i in h] for h in by_layer], 0, 1)

    layers = AnalyticKernel(model, 1.0).gibbs_information(data, 0, whole_kernels=True)
    limit, limit_error = np.moveaxis([[(i.value, i.stderr) for i in h] for h in layers], -1, 0)
    narrow, wide = (of_members(width) - limit for width in widths)
    allowed = 0.02 * limit + 3 * np.hypot(stats.sem(wide), limit_error)
    assert limit.shape == (2, 3)
    assert (np.abs(wide.mean(0)) < allowed).all()
    assert (allowed < 0.15 * limit).all()
    assert (np.abs(wide.mean(0)) < np.abs(narrow.mean(0)))[:, 0].all()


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
    keys |= {"model.depth": 1, "finite.measure": "gibbs"}
    table = run(keys, tmp_path, train=(3000 * x, labels), test=(3000 * x, labels)).results
    limit = value(table, "infinite", "gibbs_i_xt", layer=1)
    assert limit == pytest.approx(math.log(12), rel=1e-3)
    assert 1 < value(table, "trained", "gibbs_i_xt", layer=1) <= math.log(12) + 1e-5
