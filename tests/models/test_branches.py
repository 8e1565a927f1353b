"""Residual branches that are scaled with depth: their kernels, their updates and their keys."""

import math

import jax
import numpy as np
import optax
import pytest
import scipy.integrate
from support import plan, settings, training_setup

from ntk_vs_finite import Activation, Dense, LayerNorm, Residual, UserError, config
from ntk_vs_finite.finite.updates import ScaledOptimizer
from ntk_vs_finite.measuring.network import NetworkSpec, TrainedParams
from ntk_vs_finite.models import forward, jacobian
from ntk_vs_finite.models.layers import architectures, kernel
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.training.optimizers import Update

X = np.array([[1.0, 0.5, -0.3], [0.2, -1.0, 0.8]])
RELU, SIN = Activation("relu"), Activation("sin")
SINES = {"model.activation": "sin"}
W, B = 1.5, 0.01  # The default variances.


def resnet(depth, exponent, keys):
    named = {"model.kind": "resnet", "model.depth": depth, "model.branch_exponent": exponent}
    return training_setup(named | keys)


def kernel_at_infinite_depth(exponent):
    """Integrates the kernels of a `sin` network over its depth, with averages by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    grid, weights = np.stack(np.meshgrid(nodes, nodes)).reshape(2, -1), np.outer(weights, weights)

    def mean_product(function, covariance):
        values = function(np.linalg.cholesky(covariance) @ grid)
        return values * weights.ravel() @ values.T / (2 * math.pi)

    def layer(nngp, ntk):
        fresh = W * mean_product(np.sin, nngp) + B
        return fresh, W * mean_product(np.cos, nngp) * ntk

    def derivative(_, state):
        fresh, passed_on = layer(*state.reshape(2, 2, 2))
        # With an exponent of 1 the untrained branches fade, and only their learning remains.
        return np.ravel([fresh, fresh + passed_on] if exponent == 0.5 else [0 * fresh, fresh])

    first = W * X @ X.T / 3 + B
    end = scipy.integrate.solve_ivp(derivative, (0, 1), np.ravel([first, first]), rtol=1e-8).y[
        :, -1
    ]
    return sum(layer(*end.reshape(2, 2, 2)))


@pytest.mark.parametrize("exponent", [0.5, 1.0])
def analytic_ntk(model):
    return kernel.evaluate(model.layers, model.widths(1, 1), model.scaling(W), X, X, ("ntk",))[0]


@pytest.mark.parametrize("exponent", [0.5, 1.0])
def test_the_ntk_approaches_that_of_infinite_depth(exponent, monkeypatch):
    monkeypatch.setattr(kernel, "_SEGMENT_LENGTH", 1)  # All blocks then share one program.
    limit = kernel_at_infinite_depth(exponent)
    shallow, deep = (
        np.linalg.norm(analytic_ntk(resnet(depth, exponent, SINES).model) - limit)
        for depth in (32, 256)
    )
    assert deep < min(0.01 * np.linalg.norm(limit), shallow / 6)


def test_wide_networks_have_the_analytic_ntk_of_nested_branches():
    inner = Residual(SIN, Dense(), scale=2.0, rate=0.1)
    layers = (Dense(), Residual(RELU, Dense(), inner, SIN, Dense(), scale=0.5, rate=9.0), SIN)
    model = training_setup({"model.layers": layers}).model
    network, x = model.network(128, 1, W), X.astype(np.float32)

    @jax.jit
    def empirical(key):
        def outputs(params, x):
            return network.apply({"params": params}, x)

        params = forward.init(network, key, x)[0]
        return jacobian.for_model(model, outputs, params, 1).ntk(x, x)

    analytic = analytic_ntk(model)
    mean = np.mean([empirical(jax.random.key(seed)) for seed in range(200)], axis=0)
    assert np.linalg.norm(mean - analytic) < 0.03 * np.linalg.norm(analytic)


def first_steps(setup, unit):
    """How far one update moves each layer's weights, for the same gradient in all of them."""
    spec = NetworkSpec(setup.model, setup.recipe, 4, (1,))
    x = X.astype(np.float32)
    shapes = jax.eval_shape(spec.module(W).init, jax.random.key(0), x)["params"]
    units = {name: unit if name not in ("layer_1", "read_out") else 1.0 for name in shapes}
    params = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), shapes)
    grads = {name: optax.tree.scale(units[name], params[name]) for name in params}
    optimizer = ScaledOptimizer.for_network(spec, params, x)
    state = optimizer.init(params, None)
    now = TrainedParams.from_delta(params, optax.tree.zeros_like(params))
    changes = optimizer.apply(Update(0.01), grads, state, now)[0]
    return {name: units[name] * float(changes[name]["kernel"][0, 0]) for name in changes}


@pytest.mark.parametrize("scheme", ["lecun", "mup"])
@pytest.mark.parametrize(("exponent", "factor"), [(0.5, 1 / 2), (0.75, 4**-0.25), (1.0, 1.0)])
def test_adam_moves_a_branch_by_depth_to_the_exponent_minus_one(scheme, exponent, factor):
    keys = {"finite.optimizer": "adam", "model.parameterization": scheme}
    plain = first_steps(resnet(4, 0, keys), 1.0)
    scaled = first_steps(resnet(4, exponent, keys), 4 ** (exponent - 0.5))
    ratios = {name: scaled[name] / plain[name] for name in plain}
    branches = dict.fromkeys(("layer_2", "layer_3", "layer_4"), factor)
    assert ratios == pytest.approx({"layer_1": 1, "read_out": 1} | branches, rel=1e-4)


def cautions(keys):
    setup = training_setup(keys)
    return " ".join(setup.model.initialization_cautions((3,), setup.weight_variances))


def test_blocks_that_blow_up_the_outputs_are_named_with_their_cure():
    deep, block = {"model.kind": "resnet", "model.depth": 12}, Residual(RELU, Dense())
    assert "set model.branch_exponent=0.5" in cautions(deep)
    assert "scale=0.29" in cautions({"model.layers": (Dense(), *[block] * 12, RELU)})
    assert not cautions(deep | {"model.depth": 3})
    assert not cautions({"model.layers": (Dense(), *[block] * 12, LayerNorm(), RELU)})
    cured = deep | {"model.branch_exponent": 0.5}
    assert not cautions(cured)
    assert "Lower model.weight_variances" in cautions(cured | {"model.weight_variances": (1, 20)})


@pytest.mark.parametrize(
    "keys", [{}, {"model.kind": "resnet", "model.layers": (Dense(),)}, {"model.module": dict}]
)
def test_the_exponent_is_refused_where_it_would_be_ignored(keys):
    with pytest.raises(UserError, match=r"model\.branch_exponent acts only under"):
        plan(keys | {"model.branch_exponent": 0.5})


@pytest.mark.parametrize("scale", [0, -1.0, math.nan, math.inf, "0.5"])
def test_a_scale_must_be_a_positive_number(scale):
    with pytest.raises(UserError, match="positive number as its scale"):
        Residual(RELU, Dense(), scale=scale)


def test_a_block_that_was_saved_without_factors_still_matches_its_config():
    branch = [{"layer": "Activation", "name": "relu"}, {"layer": "Dense"}]
    saved = [{"layer": "Dense"}, {"layer": "Residual", "layers": branch}]
    old = config.parse_stored({"model": {"layers": saved}})

    def changes(block):
        return compatibility.refused_changes(old, settings({"model.layers": (Dense(), block)}))

    assert not changes(Residual(RELU, Dense()))
    scaled = Residual(RELU, Dense(), scale=0.5, rate=2)
    assert changes(scaled)
    assert architectures.read_layers([saved[0], scaled.to_json()])[1] == scaled
