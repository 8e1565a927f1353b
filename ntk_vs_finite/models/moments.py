"""`E φ(u)φ(v)` and `E φ′(u)φ′(v)` for Gaussian `u` and `v`, in arithmetic that XLA vectorises.

On a CPU, XLA takes a float64 arctangent one number at a time, and that is most of the time of
stax's kernel between all positions. These are the same closed forms, to rounding.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

# From the covariance and the two variances, which broadcast against it.
Moments = Callable[[jax.Array, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]

_TERMS = 20  # The next is under 2e-17 of the first.


def angle(sine: jax.Array, cosine: jax.Array, radius: jax.Array) -> jax.Array:
    """`arctan2(sine, cosine)` for `cosine ≥ 0`: four times the series for a quarter of it."""
    half = cosine + radius
    quarter = half + jnp.sqrt(2 * radius * half)
    tangent = sine / jnp.where(quarter > 0, quarter, 1)
    series = jnp.zeros_like(tangent)
    for n in reversed(range(_TERMS)):
        series = 1 / (2 * n + 1) - series * tangent**2
    return 4 * tangent * series


def of_rectifier(leak: float) -> Moments:
    """The arc-cosine kernel, for a slope of `leak` below zero."""
    bend = (1 - leak) ** 2 / (2 * np.pi)

    def moments(cov: jax.Array, var1: jax.Array, var2: jax.Array) -> tuple[jax.Array, jax.Array]:
        rest = jnp.sqrt(jnp.maximum(var1 * var2 - cov**2, 0))
        slopes = (1 + leak) ** 2 / 4 + bend * angle(cov, rest, jnp.sqrt(var1) * jnp.sqrt(var2))
        return bend * rest + slopes * cov, slopes

    return moments


def of_erfs(weights: np.ndarray, slopes: np.ndarray) -> Moments:
    """The arcsine kernel, for `Σ weight · erf(slope · u)`, one pair of terms at a time."""
    first, second = np.indices((len(weights),) * 2).reshape(2, -1)
    blur = 0.5 / slopes**2
    terms = np.stack([2 / np.pi * weights[first] * weights[second], blur[first], blur[second]], 1)

    def moments(cov: jax.Array, var1: jax.Array, var2: jax.Array) -> tuple[jax.Array, jax.Array]:
        def add(sums: tuple[jax.Array, jax.Array], term: jax.Array) -> tuple[tuple, None]:
            weight, total1, total2 = term[0], var1 + term[1], var2 + term[2]
            rest = jnp.sqrt(total1 * total2 - cov**2)
            arcsine = angle(cov, rest, jnp.sqrt(total1) * jnp.sqrt(total2))
            return (sums[0] + weight * arcsine, sums[1] + weight / rest), None

        return jax.lax.scan(add, (jnp.zeros_like(cov),) * 2, jnp.asarray(terms, cov.dtype))[0]

    return moments
