"""The activations: for each, the function that Flax applies and the stax layer of its kernel."""

import collections
import functools
from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ntk_vs_finite.models import positions
from ntk_vs_finite.models.tangents import StaxLayer


class Nonlinearity(NamedTuple):
    """`function` maps a JAX array elementwise. `stax` builds its layer, given that module."""

    function: Callable[[jax.Array], jax.Array]
    stax: Callable[[ModuleType], StaxLayer]


@functools.cache
def erf_mixture() -> tuple[np.ndarray, np.ndarray]:
    """Weights `c` and slopes `a` with `Σ c erf(a u) = tanh(u)` to 1e-7, by least squares."""
    slopes = np.geomspace(0.34, 2.0, 8)
    u = np.linspace(0, 20, 2001)
    return np.linalg.lstsq(special.erf(np.outer(u, slopes)), np.tanh(u))[0], slopes


def _tanh_kernel(covariance: jax.Array, variance1: jax.Array, variance2: jax.Array) -> jax.Array:
    """`E tanh(u) tanh(v)`, from the arcsine law of each pair of terms in `erf_mixture`.

    Unlike Gauss–Hermite quadrature, this is positive semi-definite and holds at every variance.
    """
    weights, slopes = erf_mixture()
    scale1, scale2 = ((0.5 / slopes**2 + variance) ** -0.5 for variance in (variance1, variance2))
    return 2 / np.pi * weights @ jnp.arcsin(covariance * jnp.outer(scale1, scale2)) @ weights


def _tanh_kernel_in_turn(covariance: jax.Array, *variances: jax.Array) -> jax.Array:
    """The same, a pair of terms at a time. Between all positions there is no room for all 64."""
    weights, slopes = map(jnp.asarray, erf_mixture())

    def add(total: jax.Array, pair: jax.Array) -> tuple[jax.Array, None]:
        blur1, blur2 = 0.5 / slopes[pair] ** 2
        scale = (blur1 + variances[0]) ** -0.5 * (blur2 + variances[1]) ** -0.5
        return total + weights[pair].prod() * jnp.arcsin(covariance * scale), None

    pairs = jnp.array(list(np.ndindex(len(weights), len(weights))))
    return 2 / np.pi * jax.lax.scan(add, jnp.zeros_like(covariance), pairs)[0]


def _tanh(stax: ModuleType) -> StaxLayer:
    in_turn = stax.Elementwise(jax.lax.tanh, _tanh_kernel_in_turn, jax.jacfwd(_tanh_kernel_in_turn))
    return positions.by_form(stax.Elementwise(jax.lax.tanh, _tanh_kernel), in_turn)


class _Registry(collections.UserDict[str, Nonlinearity]):
    def __setitem__(self, name: str, nonlinearity: Nonlinearity) -> None:
        if name in self:  # Compiled programs know an activation only by its name.
            jax.clear_caches()
        super().__setitem__(name, nonlinearity)


ACTIVATIONS = _Registry(
    relu=Nonlinearity(jax.nn.relu, lambda stax: stax.Relu()),
    erf=Nonlinearity(jax.lax.erf, lambda stax: stax.Erf()),
    gelu=Nonlinearity(lambda u: jax.nn.gelu(u, approximate=False), lambda stax: stax.Gelu()),
    tanh=Nonlinearity(jax.lax.tanh, _tanh),
    leaky_relu=Nonlinearity(
        lambda u: jax.nn.leaky_relu(u, 0.01), lambda stax: stax.LeakyRelu(0.01)
    ),
    sin=Nonlinearity(jax.lax.sin, lambda stax: stax.Sin()),
)
BUILT_IN = dict(ACTIVATIONS)
