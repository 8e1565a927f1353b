"""Which arrays become the hidden layers of a module that sows none."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from ntk_vs_finite.models import forward
from ntk_vs_finite.models.user.module import UserModule

POINTS, WIDTH = 3, 8


def linen(body):
    class Mine(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x, train):
            return body(self, x, train)

    return Mine


class Setup(nn.Module):
    width: int

    def setup(self):
        self.first, self.hidden, self.last = nn.Dense(self.width), nn.Dense(self.width), nn.Dense(1)

    def __call__(self, x):
        return self.last(nn.relu(self.hidden(nn.relu(self.hidden(nn.relu(self.first(x)))))))


class Block(nn.Module):
    @nn.compact
    def __call__(self, h, _=None):
        return h + nn.Dense(h.shape[-1])(nn.relu(nn.Dense(3 * h.shape[-1])(h))), None


def sequential(width):
    return nn.Sequential([nn.Dense(width), nn.relu, nn.Dense(2 * width), nn.relu, nn.Dense(1)])


def nnx_sequential(width, rngs):
    linear = functools.partial(nnx.Linear, rngs=rngs)
    return nnx.Sequential(
        linear(4, width), nnx.relu, linear(width, 2 * width), nnx.relu, linear(2 * width, 1)
    )


def only_at_two_widths(width):
    return sequential({4: 4, 8: 8}[width])


@linen
def gated(self, x, train):
    h = nn.Dense(self.width)(x)
    return nn.Dense(1)(nn.Dense(2)(nn.Dense(2 * self.width)(h) * nn.Dense(2 * self.width)(h)))


@linen
def blocks(self, x, train):
    return nn.Dense(1)(Block()(Block()(nn.Dense(self.width)(x))[0])[0])


@linen
def nested(self, x, train):
    return Setup(self.width)(x)


@linen
def lifted(self, x, train):
    h, _ = nn.remat(Block)()(nn.Dense(self.width)(x))
    scan = nn.scan(Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
    return nn.Dense(1)(scan()(h, None)[0])


@linen
def normed(self, x, train):
    h = nn.relu(nn.BatchNorm(use_running_average=not train)(nn.Dense(self.width)(x)))
    return nn.Dense(1)(nn.Dropout(0.5, deterministic=not train)(h))


@linen
def own_read_out(self, x, train):
    return nn.Dense(self.width)(x) @ self.param("v", nn.initializers.normal(), (self.width, 1))


@linen
def attention(self, x, train):
    h = nn.Embed(5, self.width)(jnp.abs(x).astype(int))
    return nn.Dense(1)(nn.MultiHeadAttention(2)(h, h).mean(1))


@linen
def recurrent(self, x, train):
    return nn.Dense(1)(nn.RNN(nn.GRUCell(self.width))(x[..., None])[:, -1])


@linen
def marked(self, x, train):
    self.sow("intermediates", "hidden", h := nn.Dense(2)(nn.Dense(self.width)(x)))
    return nn.Dense(1)(h)


class NnxLifted(nnx.Module):
    def __init__(self, width, rngs):
        self.first, self.last = nnx.Linear(4, width, rngs=rngs), nnx.Linear(width, 1, rngs=rngs)
        self.drop = nnx.Dropout(0.5, rngs=rngs)
        keys = jax.random.split(rngs.params(), 2)
        self.stack = nnx.vmap(lambda key: nnx.Linear(width, width, rngs=nnx.Rngs(key)))(keys)

    def __call__(self, x):
        scan = nnx.scan(lambda h, layer: layer(h), in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)
        h = scan(self.first(x), self.stack)
        h = nnx.vmap(lambda layer, h: layer(h), in_axes=(0, None))(self.stack, h).mean(0)
        return self.last(self.drop(h))


def networks(factory):
    """The network with inferred layers, and the module as written."""
    return (UserModule(factory, infers_layers=b).network(WIDTH, 1, math.nan) for b in (True, False))


def init_and_apply(network, x):
    params, statistics = forward.init(network, jax.random.key(0), x)
    return params, *forward.apply_eval(network, params, x, statistics)


CASES = {
    "sequential": (sequential, [(8,), (16,)]),
    "only some widths": (only_at_two_widths, [(8,), (16,)]),
    "shared": (Setup, [(8,)] * 3),
    "nested": (nested, [(8,)] * 3),
    "gated": (gated, [(8,), (16,)]),
    "blocks": (blocks, [(8,)] * 3),
    "lifted": (lifted, [(8,)]),
    "batch norm": (normed, [(8,), (8,)]),
    "own read-out": (own_read_out, [(8,)]),
    "attention": (attention, [(4, 8), (8,)]),
    "recurrent": (recurrent, [(8,)]),
    "marked": (marked, [(2,)]),
    "nnx sequential": (nnx_sequential, [(8,), (16,)]),
    "nnx lifted": (NnxLifted, [(8,)]),
}


@pytest.mark.parametrize(("factory", "shapes"), CASES.values(), ids=CASES)
def test_the_layers_are_the_wide_arrays_that_submodules_pass_on(factory, shapes):
    network, _ = networks(factory)
    x = jax.ShapeDtypeStruct((POINTS, 4), jnp.float32)
    layers = jax.eval_shape(functools.partial(init_and_apply, network), x)[2]
    assert [layer.shape for layer in layers] == [(POINTS, *shape) for shape in shapes]


@pytest.mark.parametrize(
    ("factory", "names"),
    [
        (nested, ["the input of Setup_0/hidden", "the input of Setup_0/hidden in its call 2"]),
        (own_read_out, ["the output of Dense_0"]),
        (nnx_sequential, ["the input of layers/2", "the input of layers/4"]),
        (marked, []),
    ],
)
def test_the_layers_are_named_by_their_place_in_the_module(factory, names):
    assert UserModule(factory).describe_layers(WIDTH, np.zeros((POINTS, 4)))[:2] == names


@pytest.mark.parametrize("factory", [Setup, nnx_sequential])
def test_an_mlp_keeps_its_parameters_and_outputs_and_gives_its_activations(factory):
    x = np.random.default_rng(0).normal(size=(POINTS, 4)).astype(np.float32)
    (params, z, layers), (own_params, own_z, no_layers) = (
        jax.jit(functools.partial(init_and_apply, network))(x) for network in networks(factory)
    )
    jax.tree.map(np.testing.assert_array_equal, (params, z), (own_params, own_z))
    assert no_layers == []
    if factory is Setup:
        kernels = [params[name]["kernel"] for name in ("first", "hidden", "hidden")]
    else:
        kernels = [params[f"layers/{i}/kernel"] for i in (0, 2)]
    for layer, kernel in zip(layers, kernels, strict=True):
        x = np.maximum(x @ kernel, 0)  # The biases start at zero.
        np.testing.assert_allclose(layer, x, atol=1e-5)


def test_a_sown_metric_is_not_taken_for_a_running_statistic():
    @linen
    def logging(self, x, train):
        self.sow("metrics", "size", jnp.abs(x).mean())
        return nn.Dense(1)(nn.BatchNorm(use_running_average=not train)(nn.Dense(self.width)(x)))

    (network, _), x = networks(logging), jax.ShapeDtypeStruct((POINTS, 4), jnp.float32)
    _, statistics = jax.eval_shape(functools.partial(forward.init, network), jax.random.key(0), x)
    assert list(statistics) == ["batch_stats"]


def test_training_mode_keeps_its_dropout_and_statistics():
    def train(network, x):
        params, statistics = forward.init(network, jax.random.key(0), x)
        return forward.apply_train(network, params, x, statistics, jax.random.key(1))

    x = np.random.default_rng(0).normal(size=(POINTS, 4)).astype(np.float32)
    both = (jax.jit(functools.partial(train, network))(x) for network in networks(normed))
    jax.tree.map(np.testing.assert_array_equal, *both)
