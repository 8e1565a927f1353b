"""A description read as a Flax module."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite import config, values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.activations import ACTIVATIONS
from ntk_vs_finite.models.layers import Activation, Conv, Dense, Layer, Residual, spread


class Affine(nn.Module):
    """A Dense or a Conv.

    Under `ntk` the parameters are N(0, 1), and σw/√fan_in and σb scale them as they are used.
    Under `standard` they start at their own scale: weights are σw times Glorot's uniform ones,
    and biases N(0, σb²). There σb² = 0 leaves only the read-out with a bias.
    """

    layer: Dense | Conv
    features: int
    weight_variance: Any
    bias_variance: float
    parameterization: str
    read_out: bool = False

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        window = (self.layer.size,) * 2 if isinstance(self.layer, Conv) else ()
        h = h if window else h.reshape(len(h), -1)
        shape = (*window, h.shape[-1], self.features)
        w_std, b_std = self.weight_variance**0.5, self.bias_variance**0.5
        normal = nn.initializers.normal

        if self.parameterization == "ntk":
            kernel = self.param("kernel", normal(1.0), shape, jnp.float32)
            bias = self.param("bias", normal(1.0), shape[-1:], jnp.float32)
            return w_std / math.sqrt(math.prod(shape[:-1])) * self.product(h, kernel) + b_std * bias

        glorot = nn.initializers.glorot_uniform()
        u = self.product(
            h, self.param("kernel", lambda key: w_std * glorot(key, shape, jnp.float32))
        )
        if b_std or self.read_out:
            u += self.param("bias", normal(b_std), shape[-1:], jnp.float32)
        return u

    def product(self, h: jax.Array, kernel: jax.Array) -> jax.Array:
        if isinstance(self.layer, Conv):
            h = windows(h, self.layer)
            self.sow("intermediates", "windows", h)  # So that the memory plan counts them.
        return jnp.matmul(h, kernel.reshape(-1, self.features), precision="highest")


def windows(h: jax.Array, conv: Conv) -> jax.Array:
    """`(N, H, W, C)` into `(N, H′, W′, size · size · C)`: what a `SAME` convolution sees.

    On a CPU, XLA's own convolution is over ten times slower inside a training loop than a matmul.
    """
    size, stride = conv.size, conv.stride
    padding = jax.lax.padtype_to_pads(h.shape[1:3], (size, size), (stride, stride), "SAME")
    h = jnp.pad(h, [(0, 0), *padding, (0, 0)])
    for axis in (2, 1):
        span = h.shape[axis] - size + 1
        shifted = [jax.lax.slice_in_dim(h, i, i + span, stride, axis) for i in range(size)]
        h = jnp.concatenate(shifted, axis=-1)
    return h


class Network(nn.Module):
    """The hidden `layers`, then a linear read-out. Sows each hidden layer as `hidden`."""

    layers: tuple[Layer, ...]
    widths: tuple[int, ...]
    outputs: int
    weight_variance: Any
    bias_variance: float
    parameterization: str = "ntk"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scales = (self.weight_variance, self.bias_variance, self.parameterization)
        numbers = itertools.count()

        def run(layers: Sequence[Layer], h: jax.Array) -> jax.Array:
            for layer in layers:
                match layer:
                    case Dense() | Conv():
                        i = next(numbers)
                        h = Affine(layer, self.widths[i], *scales, name=f"layer_{i + 1}")(h)
                    case Activation(name):
                        h = ACTIVATIONS[name].function(h)
                        self.sow("intermediates", "hidden", h)
                    case Residual(inner):
                        h = h + run(inner, h)
            return h

        h = run(self.layers, x)
        return Affine(Dense(), self.outputs, *scales, read_out=True, name="read_out")(h)


def build(
    model: config.ModelSettings, width: values.Width, outputs: int, weight_variance: Any
) -> nn.Module:
    """The module that the settings describe, at one width."""
    if isinstance(model.module, str):
        raise UserError(
            f"This run trains your own module, {model.module}, whose code its folder does not "
            "hold. Give it again: with --config, or as `module` to `load`."
        )
    if model.module is not None:
        return model.module(width=width)
    return Network(
        model.hidden,
        spread(width, model.hidden),
        outputs,
        weight_variance,
        model.bias_variance,
        model.parameterization,
    )
