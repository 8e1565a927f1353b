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

from ntk_vs_finite.models import moments
from ntk_vs_finite.models.positions import by_moments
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


def _relu(stax: ModuleType) -> StaxLayer:
    return by_moments(stax.Relu(), moments.of_rectifier(0.0))


def _leaky_relu(stax: ModuleType) -> StaxLayer:
    return by_moments(stax.LeakyRelu(0.01), moments.of_rectifier(0.01))


def _erf(stax: ModuleType) -> StaxLayer:
    return by_moments(stax.Erf(), moments.of_erfs(np.ones(1), np.ones(1)))


def _tanh(stax: ModuleType) -> StaxLayer:
    return by_moments(stax.Elementwise(jax.lax.tanh, _tanh_kernel), moments.of_erfs(*erf_mixture()))


class _Registry(collections.UserDict[str, Nonlinearity]):
    def __setitem__(self, name: str, nonlinearity: Nonlinearity) -> None:
        if name in self:  # Compiled programs know an activation only by its name.
            jax.clear_caches()
        super().__setitem__(name, nonlinearity)


ACTIVATIONS = _Registry(
    relu=Nonlinearity(jax.nn.relu, _relu),
    erf=Nonlinearity(jax.lax.erf, _erf),
    gelu=Nonlinearity(lambda u: jax.nn.gelu(u, approximate=False), lambda stax: stax.Gelu()),
    tanh=Nonlinearity(jax.lax.tanh, _tanh),
    leaky_relu=Nonlinearity(lambda u: jax.nn.leaky_relu(u, 0.01), _leaky_relu),
    sin=Nonlinearity(jax.lax.sin, lambda stax: stax.Sin()),
)
BUILT_IN = dict(ACTIVATIONS)
