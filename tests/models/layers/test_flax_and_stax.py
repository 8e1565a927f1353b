"""Every architecture and activation is the same network in Flax and in stax."""

import functools
import math

import flax
import jax
import numpy as np
import pytest
from support import images, settings, training_setup

from ntk_vs_finite import (
    ACTIVATIONS,
    Activation,
    Attention,
    AvgPool,
    Conv,
    Dense,
    LayerNorm,
    Residual,
)
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.models.layers import (
    LayerContext,
    architectures,
    sequential,
)

RELU, GELU = Activation("relu"), Activation("gelu")
MIXED = (Conv(3, 1), Residual(RELU, Conv(3, 1)), GELU, Dense(), Residual(GELU, Dense()), RELU)
POOLED = (Conv((3, 1), (2, 1)), RELU, AvgPool((1, 2)), LayerNorm(), Attention(2))
BLOCK = (Conv(3, 3), Residual(LayerNorm(), Attention(3)))
# Every architecture with ReLU, and every activation on images, where its kernel has most axes.
MODELS = (
    {f"{kind}-relu": {"model.kind": kind} for kind in architectures.KINDS}
    | {f"cnn-{name}": {"model.kind": "cnn", "model.activation": name} for name in ACTIVATIONS}
    | {
        "resnet-tanh": {"model.kind": "resnet", "model.activation": "tanh"},
        "mixed layers": {"model.layers": MIXED},
        "attention block": {"model.layers": BLOCK},
        "pooling-lecun": {"model.layers": POOLED, "model.parameterization": "lecun"},
        "attention-pytorch": {"model.layers": (Attention(2),), "model.parameterization": "pytorch"},
    }
)


@functools.cache
def shapes_of(module, shape):
    return jax.eval_shape(module.init, jax.random.key(0), np.ones(shape, np.float32))["params"]


def draw(module, x, rng, rule="ntk"):
    """Draws parameters for σw² = 1.5 and σb² = 0.2, without the package's initialisers."""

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
    given, rng = training_setup(keys | {"model.bias_variance": 0.2}), np.random.default_rng(0)
    model, data = (
        given.model,
        data_lib.load(settings(keys).data, images(6, side=5), images(2, side=5)),
    )
    x, rule = data.train.x, keys.get("model.parameterization", "ntk")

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
        analytic = AnalyticKernel(model, 1.5, width).on_train(x).ntk
        drawn = [empirical_ntk(wide, draw(wide, x, rng, rule), x) - analytic for _ in range(16)]
        errors.append(np.linalg.norm(drawn, axis=(1, 2)).mean() / np.linalg.norm(analytic))
    assert errors[1] < 0.5 * errors[0]
    assert np.linalg.norm(np.mean(drawn, axis=0)) < 0.12 * np.linalg.norm(analytic)


def test_a_network_refuses_the_parameters_of_another_width():
    model, x = training_setup({}).model, np.ones((2, 3), np.float32)
    params = draw(model.network(8, 1, 1.5), x, np.random.default_rng(0))
    with pytest.raises(flax.errors.ScopeParamShapeError):
        model.network(4, 1, 1.5).apply({"params": params}, x)
