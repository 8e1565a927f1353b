"""The activation layer, and the functions that it can apply, each with its kernel."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ntk_vs_finite.models.layers import normalization, tangents
from ntk_vs_finite.models.layers.base import (
    HiddenLayer,
    InputProperties,
    Layer,
    LayerContext,
)
from ntk_vs_finite.models.layers.tangents import StaxKernel, StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling


@dataclasses.dataclass(frozen=True)
class Activation(Layer):
    """An elementwise nonlinearity. Its output is a hidden layer, which a run measures.

    Attributes:
      name: A key of `ACTIVATIONS`, such as `"relu"`.
    """

    name: str

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        h = ACTIVATIONS[self.name].function(h)
        parent.sow("intermediates", "hidden", h)
        return h

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        activation = ACTIVATIONS[self.name].stax(tangents.load("stax"))
        return normalization.subtract_mean(activation) if context.centered else activation

    def propagate(self, inputs: InputProperties) -> InputProperties:
        inputs.require_gaussian(self)
        return inputs._replace(gaussian=False)

    def hidden_layers(self) -> Iterator[HiddenLayer]:
        yield HiddenLayer((), self.name)


class Nonlinearity(NamedTuple):
    """An activation function, for finite networks and for their kernel.

    An example is `Nonlinearity(jnp.abs, lambda stax: stax.Abs())`.

    Attributes:
      function: Maps a JAX array elementwise.
      stax: Takes the module `neural_tangents.stax`, and returns its layer for the same function.
    """

    function: Callable[[jax.Array], jax.Array]
    stax: Callable[[ModuleType], StaxLayer]


@functools.cache
def erf_mixture() -> tuple[np.ndarray, np.ndarray]:
    """Approximates tanh, whose kernel has no closed form, by a sum of error functions.

    Returns:
      Weights `c` and slopes `a`, each `(8,)`, such that `Σ c erf(a u)` is `tanh(u)` to about 1e-7.
    """
    slopes = np.geomspace(0.34, 2.0, 8)
    u = np.linspace(0, 20, 2001)
    return np.linalg.lstsq(special.erf(np.outer(u, slopes)), np.tanh(u))[0], slopes


def _tanh_kernel(covariance: jax.Array, variance1: jax.Array, variance2: jax.Array) -> jax.Array:
    """Returns `E[tanh(u) tanh(v)]` for Gaussian `u` and `v` with these three scalar moments.

    It sums the arcsine kernel of erf over each pair of terms in `erf_mixture`. Unlike
    Gauss–Hermite quadrature, this is positive semi-definite and is accurate at every variance.
    """
    weights, slopes = erf_mixture()
    scale1, scale2 = ((0.5 / slopes**2 + variance) ** -0.5 for variance in (variance1, variance2))
    return 2 / np.pi * weights @ jnp.arcsin(covariance * jnp.outer(scale1, scale2)) @ weights


def _tanh_kernel_low_memory(covariance: jax.Array, *variances: jax.Array) -> jax.Array:
    """Computes `_tanh_kernel` in a loop, which holds one of its 64 terms at a time."""
    weights, slopes = map(jnp.asarray, erf_mixture())

    def add_term(total: jax.Array, pair: jax.Array) -> tuple[jax.Array, None]:
        offset1, offset2 = 0.5 / slopes[pair] ** 2
        scale = (offset1 + variances[0]) ** -0.5 * (offset2 + variances[1]) ** -0.5
        return total + weights[pair].prod() * jnp.arcsin(covariance * scale), None

    pairs = jnp.array(list(np.ndindex(len(weights), len(weights))))
    return 2 / np.pi * jax.lax.scan(add_term, jnp.zeros_like(covariance), pairs)[0]


def _tanh_layer(stax: ModuleType) -> StaxLayer:
    """Builds stax's tanh. Kernels between all pairs of positions are large, and use the loop."""
    init_fn, apply_fn, fast = stax.Elementwise(jax.lax.tanh, _tanh_kernel)
    _, _, low_memory = stax.Elementwise(
        jax.lax.tanh, _tanh_kernel_low_memory, jax.jacfwd(_tanh_kernel_low_memory)
    )

    @stax.requires(diagonal_spatial=stax.Diagonal())
    def kernel_fn(k: StaxKernel, **keywords: object) -> StaxKernel:
        is_small = k.diagonal_spatial or k.nngp.ndim == 2
        return (fast if is_small else low_memory)(k, **keywords)

    return init_fn, apply_fn, kernel_fn


class _ActivationRegistry(collections.UserDict[str, Nonlinearity]):
    """Activations by name. Redefining one drops compiled programs, which know only its name."""

    def __setitem__(self, name: str, nonlinearity: Nonlinearity) -> None:
        if name in self:
            jax.clear_caches()
        super().__setitem__(name, nonlinearity)


ACTIVATIONS = _ActivationRegistry(
    relu=Nonlinearity(jax.nn.relu, lambda stax: stax.Relu()),
    erf=Nonlinearity(jax.lax.erf, lambda stax: stax.Erf()),
    gelu=Nonlinearity(lambda u: jax.nn.gelu(u, approximate=False), lambda stax: stax.Gelu()),
    tanh=Nonlinearity(jax.lax.tanh, _tanh_layer),
    leaky_relu=Nonlinearity(
        lambda u: jax.nn.leaky_relu(u, 0.01), lambda stax: stax.LeakyRelu(0.01)
    ),
    sin=Nonlinearity(jax.lax.sin, lambda stax: stax.Sin()),
)
"""The `Nonlinearity` of each name that `Activation` and `model.activation` accept.

It holds `relu`, `erf`, `gelu`, `tanh`, `leaky_relu` and `sin`. You may add or replace entries.
"""

# The entries as they are shipped, by which a user's own can be told apart.
BUILT_IN = dict(ACTIVATIONS)
