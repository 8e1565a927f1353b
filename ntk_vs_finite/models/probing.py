"""What a network computes, tried on a few points, at parameters where nothing is special.

A start can hide much: behind a read-out of zeros every network gives the same outputs.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.models import hidden, modes
from ntk_vs_finite.models.model import Params

Fingerprint = dict[str, list[float]]

POINTS = 8


def fingerprint(network: nn.Module, x: np.ndarray) -> Fingerprint:
    """A few numbers that change with its outputs, its gradients or its hidden layers."""

    @jax.jit
    def compute(x: jax.Array) -> dict[str, jax.Array]:
        params, statistics = _generic_variables(network, x)
        apply = functools.partial(hidden.apply, network, x=x, statistics=statistics)
        z, pull, layers = jax.vjp(apply, params, has_aux=True)
        [grads] = pull(irregular(z))
        trained: object = ()
        if modes.has_switch(network):
            trained = modes.train(network, params, x, statistics, jax.random.key(0))
        return {
            "outputs in training": jnp.array(
                [_signature(a) for a in jax.tree.leaves(trained)]
            ).ravel(),
            "outputs": z.ravel(),
            "gradients": jnp.array([_signature(leaf) for leaf in jax.tree.leaves(grads)]).ravel(),
            "hidden layers": jnp.array([_signature(layer) for layer in layers]).ravel(),
        }

    found = compute(x[:POINTS].astype(np.float32))
    return {part: np.nan_to_num(numbers).tolist() for part, numbers in found.items()}


def differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    """The parts that differ by more than another device's rounding could explain."""
    return [part for part in one if not close(np.array(one[part]), np.array(other[part]))]


def close(one: np.ndarray, other: np.ndarray, share: float = 2e-4) -> bool:
    return one.shape == other.shape and bool(
        np.linalg.norm(one - other) <= share * np.linalg.norm(other)
    )


def mixes_points(network: nn.Module, x: np.ndarray) -> bool:
    """Whether a point's outputs or hidden layers depend on the other points of its batch."""

    @jax.jit
    def compute(x: jax.Array) -> list[list[jax.Array]]:
        params, statistics = _generic_variables(network, x)
        apply = functools.partial(hidden.apply, network, params, statistics=statistics)
        return [jax.tree.leaves(apply(x)), jax.tree.leaves(jax.vmap(apply)(x[:, None]))]

    together, alone = jax.device_get(compute(x[:POINTS].astype(np.float32)))
    return not all(
        close(one.ravel(), other.ravel(), 1e-3) or not np.isfinite(other).all()
        for one, other in zip(alone, together, strict=True)
    )


def _generic_variables(network: nn.Module, x: jax.Array) -> tuple[Params, modes.Statistics]:
    """A start, with noise of half each array's own size, or of a usual size where that is zero."""

    def perturbed(array: jax.Array) -> jax.Array:
        size = jnp.sqrt(jnp.mean(array**2))
        return array + 0.5 * jnp.where(size > 0, size, array.size**-0.5) * irregular(array)

    params, statistics = modes.init(network, jax.random.key(0), x)
    return jax.tree.map(perturbed, params), statistics


def _signature(array: jax.Array) -> jax.Array:
    return jnp.stack([jnp.linalg.norm(array.ravel()), jnp.sum(array * irregular(array))])


def irregular(like: jax.Array) -> jax.Array:
    """Irregular values in [−1, 1], in integer arithmetic that is the same on every device."""
    i = jnp.arange(1, like.size + 1, dtype=jnp.uint32).reshape(like.shape)
    return (i * i * np.uint32(2654435761) >> 8) / 2**23 - 1
