"""Every architecture and activation is one network in Flax and in stax."""

import functools
import math
import types

import flax
import jax
import numpy as np
import pytest
from scipy import special
from support import images, study

from ntk_vs_finite import (
    ACTIVATIONS,
    Activation,
    Attention,
    AvgPool,
    Conv,
    Dense,
    GlobalAvgPool,
    LayerNorm,
    Residual,
    UserError,
)
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import measure, task
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.infinite.kernels import InfiniteNetwork
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.models.layers import LayerContext, activations, architectures, sequential

RELU, GELU = Activation("relu"), Activation("gelu")
OWN = (Conv(3, 1), Residual(RELU, Conv(3, 1)), GELU, Dense(), Residual(GELU, Dense()), RELU)
POOLED = (Conv((3, 1), (2, 1)), RELU, AvgPool((1, 2)), LayerNorm(), Attention(2))
BLOCK = (Conv(3, 3), Residual(LayerNorm(), Attention(3)))
MODELS = {
    f"{kind}-{name}": {"model.kind": kind, "model.activation": name}
    for kind in architectures.KINDS
    for name in ACTIVATIONS
    if kind != "pooled_cnn" or name == "relu"
} | {
    "own layers": {"model.layers": OWN},
    "attention block": {"model.layers": BLOCK},
    "pooling-lecun": {"model.layers": POOLED, "model.parameterization": "lecun"},
    "attention-pytorch": {"model.layers": (Attention(2),), "model.parameterization": "pytorch"},
}


@functools.cache
def shapes_of(module, shape):
    return jax.eval_shape(module.init, jax.random.key(0), np.ones(shape, np.float32))["params"]


def draw(module, x, rng, rule="ntk"):
    """At σw² = 1.5 and σb² = 0.2."""

    def affine(kernel, bias):
        fan_in = math.prod(kernel.shape[:-1])
        of_kernel, of_bias = {
            "ntk": (1, 1),
            "lecun": (1.5 / fan_in, 0.2),
            "pytorch": (1.5 / fan_in, 0.2 / fan_in),
        }[rule]
        return {
            "bias": of_bias**0.5 * rng.standard_normal(bias.shape, np.float32),
            "kernel": of_kernel**0.5 * rng.standard_normal(kernel.shape, np.float32),
        }

    return {name: affine(**shapes) for name, shapes in shapes_of(module, x.shape).items()}


@functools.partial(jax.jit, static_argnums=0)
def empirical_ntk(module, params, x):
    def outputs(params, x):
        return module.apply({"params": params}, x)

    return jacobian.Jacobian(outputs, params, outputs(params, x).shape[1]).ntk(x, x)


@pytest.mark.filterwarnings("ignore:Using JAX autodiff", "ignore:`FanIn` layers assume")
@pytest.mark.parametrize("keys", MODELS.values(), ids=MODELS)
def test_flax_and_stax_are_one_network(keys):
    given, rng = study(keys | {"model.bias_variance": 0.2}), np.random.default_rng(0)
    model, data = (
        given.model,
        data_lib.load(given.settings.data, images(6, side=5), images(2, side=5)),
    )
    x, rule = data.train.x, given.settings.model.parameterization

    module = model.network(7, 1, 1.5)
    params = draw(module, x, rng, rule)
    context = LayerContext(x.shape[1:], model.widths(7, 1))
    init, apply, _ = sequential.to_stax(model.layers, context, model.scaling(1.5))
    shapes, tree = jax.tree.flatten(
        jax.eval_shape(lambda k: init(k, x.shape)[1], jax.random.key(0))
    )
    in_order = sorted(params, key=lambda name: f"{name}_z")  # Keys and values before their layer.
    weights = [params[affine][name] for affine in in_order for name in ("kernel", "bias")]
    theirs = tree.unflatten(w.reshape(s.shape) for w, s in zip(weights, shapes, strict=True))
    ours = jax.jit(module.apply)({"params": params}, x)
    np.testing.assert_allclose(ours, jax.jit(apply)(theirs, x), atol=2e-5)

    errors = []
    for width in (8, 128):
        wide = model.network(width, 1, 1.5)
        analytic = InfiniteNetwork.of(model, 1.5, width).train(x).ntk
        drawn = [empirical_ntk(wide, draw(wide, x, rng, rule), x) - analytic for _ in range(16)]
        errors.append(np.linalg.norm(drawn, axis=(1, 2)).mean() / np.linalg.norm(analytic))
    assert errors[1] < 0.5 * errors[0]
    assert np.linalg.norm(np.mean(drawn, axis=0)) < 0.12 * np.linalg.norm(analytic)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("variance", [0.3, 9.0])
def test_each_kernel_against_a_double_integral(name, variance):
    """One hidden layer: `K = σw² E φ(u)φ(v)` and `Θ = K + σw² cov(u, v) E φ′(u)φ′(v)`."""
    x = np.array([[1.0, 1.0], [1.6, -0.4]])
    model = study({"model.depth": 1, "model.activation": name, "model.bias_variance": 0}).model
    found = InfiniteNetwork(model, variance).train(x)

    covariance = variance * x @ x.T / 2
    grid = np.linspace(-7, 7, 1200)
    normals = np.stack(np.meshgrid(grid, grid)).reshape(2, -1)
    weights = np.exp(-np.square(normals).sum(0) / 2)
    u = (np.linalg.cholesky(covariance) @ normals).astype(np.float32)
    phi, slope = jax.jvp(ACTIVATIONS[name].function, (u,), (np.ones_like(u),))
    nngp, gain = (variance * np.average(np.prod(a, axis=0), weights=weights) for a in (phi, slope))
    assert found.nngp[0, 1] == pytest.approx(nngp, rel=1e-4, abs=1e-5)
    # The grid resolves a step in φ′ less well.
    assert found.ntk[0, 1] == pytest.approx(nngp + covariance[0, 1] * gain, rel=5e-4, abs=1e-5)


def test_the_erf_mixture_is_tanh():
    u = np.random.default_rng(0).normal(size=5000) * np.geomspace(0.01, 100, 5000)
    weights, slopes = activations.erf_mixture()
    np.testing.assert_allclose(special.erf(np.outer(u, slopes)) @ weights, np.tanh(u), atol=2e-7)


@pytest.mark.parametrize(
    "keys",
    [
        {"model.kind": "cnn"},
        {"model.layers": (Dense(), LayerNorm(), Residual(GELU, Dense()), RELU)},
        {"model.parameterization": "standard", "model.bias_variance": 0.0},
        {"model.parameterization": "mup"},
    ],
    ids=["convolutions", "dense layers", "no hidden bias", "mup"],
)
def test_the_empirical_ntk_and_the_fisher_trace_against_a_full_jacobian(keys):
    given = study({"model.bias_variance": 0.2} | keys)
    data = data_lib.load(given.settings.data, images(7, classes=3), images(3, classes=3))
    one = Learner.of(given.model, given.recipe, data, 4)
    arrays = jax.device_put(task.of(data, given.recipe, 1.5, 0, chunk=3))
    module = one.network(1.5)
    rng, shapes = np.random.default_rng(0), shapes_of(module, data.train.x.shape)
    params = jax.tree.map(lambda leaf: rng.standard_normal(leaf.shape, np.float32), shapes)
    blocks = jax.jit(jax.jacrev(lambda p: module.apply({"params": p}, data.train.x)))(params)
    full = one.gain * np.concatenate(
        [b.reshape(7, 3, -1) for b in jax.tree.leaves(blocks)], axis=-1
    )
    member = types.SimpleNamespace(params=params)
    ntk, trace = jax.jit(
        lambda: [f(one, member, arrays) for f in (measure.ntk, measure.fisher_trace)]
    )()
    np.testing.assert_allclose(ntk, np.einsum("ikp,jkp->ij", full, full) / 3, rtol=1e-4)
    assert trace == pytest.approx(np.square(full).sum(), rel=1e-4)


def test_tiles_of_any_size_give_one_kernel(monkeypatch):
    limit = InfiniteNetwork(study({"model.kind": "cnn", "model.activation": "erf"}).model, 1.5)
    x, x_test = images(11)[0], images(6, seed=1)[0]
    whole = (*limit.train(x), *limit.test(x_test, x), *limit.hidden(x))
    monkeypatch.setattr(InfiniteNetwork, "_tile_size", lambda *_: 4)
    tiled = (*limit.train(x), *limit.test(x_test, x), *limit.hidden(x))
    for ours, theirs in zip(tiled, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-13)


def test_the_standard_parameterisation_is_glorot_with_no_hidden_bias():
    model = study({"model.parameterization": "standard", "model.bias_variance": 0}).model
    module = model.network((50, 6), 2, 1.0)
    params = jax.jit(module.init)(jax.random.key(0), np.ones((1, 100)))["params"]
    assert [name for name, affine in params.items() if "bias" in affine] == ["read_out"]
    assert params["layer_2"]["kernel"].shape == (50, 6)
    assert np.abs(params["layer_1"]["kernel"]).max() == pytest.approx((6 / 150) ** 0.5, rel=0.01)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((RELU,), "must follow a Dense"),
        ((Dense(), RELU, RELU), "must follow a Dense"),
        ((Dense(), RELU, Conv()), "no Dense before it"),
        ((Conv(), Residual(RELU, Conv())), "must keep the shape"),
        ((Dense(), Residual(Dense(), RELU)), "must end with a Dense"),
        (({"layer": "Conv", "sides": 3},), "does not describe a Conv"),
        (("dense",), "is not a Dense"),
        ((Conv((3, 0)),), "or a pair of them"),
        ((AvgPool((2, 2, 2)),), "or a pair of them"),
        ((Attention(0),), "a positive integer for heads"),
        ((Dense(), Attention()), "no Dense before it"),
        ((Conv(), GlobalAvgPool(), AvgPool()), "no GlobalAvgPool"),
        ((AvgPool(), LayerNorm()), r"LayerNorm\(\) must come after a Dense"),
        ((Dense(), RELU, LayerNorm(), RELU), "Gaussian inputs only"),
        ((Conv(), Residual(AvgPool(2, 1), Conv(3, 1))), "must keep the shape"),
    ],
)
def test_layers_with_no_limit_are_refused(given, message):
    with pytest.raises(UserError, match=f"model.layers: .*{message}"):
        study({"model.layers": given})


def test_a_network_refuses_the_parameters_of_another_width():
    model, x = study({}).model, np.ones((2, 3), np.float32)
    params = draw(model.network(8, 1, 1.5), x, np.random.default_rng(0))
    with pytest.raises(flax.errors.ScopeParamShapeError):
        model.network(4, 1, 1.5).apply({"params": params}, x)
