"""Evaluates a network on a few points, to recognise it later and to find faults in it.

The parameters are perturbed first, because an initialisation can hide a great deal: with a
read-out of zeros, for example, every network gives the same outputs.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params

# A few numbers for each aspect of a computation, by a name that can stand in an error message.
Fingerprint = dict[str, list[float]]

_POINTS = 8


def fingerprint(network: nn.Module, x: np.ndarray) -> Fingerprint:
    """Summarises what a network computes, so that a later change to its code can be noticed.

    A run's folder stores the result. It does not depend on how the code is written, and depends
    on the device only through rounding.

    Args:
      network: The Flax module.
      x: The training inputs, `(points, *shape)`. Only the first eight are used.

    Returns:
      Numbers that change with the network's outputs in either mode, with its gradients and with
      its hidden layers.
    """

    @jax.jit
    def compute(x: jax.Array) -> dict[str, jax.Array]:
        params, statistics = perturbed_init(network, x)
        apply = functools.partial(forward.apply_eval, network, x=x, statistics=statistics)
        z, vjp_fn, hidden = jax.vjp(apply, params, has_aux=True)
        [grads] = vjp_fn(pseudorandom_like(z))
        in_training: object = ()
        if forward.takes_train_argument(network):
            in_training = forward.apply_train(network, params, x, statistics, jax.random.key(0))
        return {
            "outputs in training": _summarize(in_training),
            "outputs": z.ravel(),
            "gradients": _summarize(grads),
            "hidden layers": _summarize(hidden),
        }

    parts = compute(as_inputs(x[:_POINTS]))
    return {name: np.nan_to_num(numbers).tolist() for name, numbers in parts.items()}


def differences(one: Fingerprint, other: Fingerprint) -> list[str]:
    """Returns the names of the parts in which two fingerprints differ by more than rounding."""
    return [name for name in one if not close(np.array(one[name]), np.array(other[name]))]


def close(array: np.ndarray, reference: np.ndarray, rtol: float = 2e-4) -> bool:
    """Returns whether two arrays have one shape and `‖array − reference‖ ≤ rtol ‖reference‖`.

    The default tolerance allows for the float32 rounding of another device.
    """
    return array.shape == reference.shape and bool(
        np.linalg.norm(array - reference) <= rtol * np.linalg.norm(reference)
    )


def mixes_points(network: nn.Module, x: np.ndarray) -> bool:
    """Returns whether a point's outputs or hidden layers depend on the rest of its batch.

    Args:
      network: The Flax module, which is called in evaluation mode.
      x: The training inputs, `(points, *shape)`. Only the first eight are used.
    """

    @jax.jit
    def compute(x: jax.Array) -> list[list[jax.Array]]:
        params, statistics = perturbed_init(network, x)
        apply = functools.partial(forward.apply_eval, network, params, statistics=statistics)
        return [jax.tree.leaves(apply(x)), jax.tree.leaves(jax.vmap(apply)(x[:, None]))]

    in_one_batch, one_by_one = jax.device_get(compute(as_inputs(x[:_POINTS])))
    return not all(
        close(alone.ravel(), batched.ravel(), 1e-3) or not np.isfinite(batched).all()
        for alone, batched in zip(one_by_one, in_one_batch, strict=True)
    )


def pseudorandom_like(array: jax.Array) -> jax.Array:
    """Returns fixed, patternless values in [−1, 1], in the shape of `array`.

    They come from a hash of each entry's index, so they need no key and are the same on every
    device and in every version of JAX.
    """
    i = jnp.arange(1, array.size + 1, dtype=jnp.uint32).reshape(array.shape)
    return (i * i * np.uint32(2654435761) >> 8) / 2**23 - 1


def perturbed_init(network: nn.Module, x: jax.Array) -> tuple[Params, forward.Statistics]:
    """Initialises a network, and adds noise to each parameter array, even to one of zeros."""

    def perturb(array: jax.Array) -> jax.Array:
        rms = jnp.sqrt(jnp.mean(array**2))
        return array + 0.5 * jnp.where(rms > 0, rms, array.size**-0.5) * pseudorandom_like(array)

    params, statistics = forward.init(network, jax.random.key(0), x)
    return jax.tree.map(perturb, params), statistics


def _summarize(tree: object) -> jax.Array:
    """Returns two numbers for each array of a tree: its norm, and one fixed projection of it."""

    def norm_and_projection(array: jax.Array) -> jax.Array:
        norm = jnp.linalg.norm(array.ravel())
        return jnp.stack([norm, jnp.sum(array * pseudorandom_like(array))])

    return jnp.array([norm_and_projection(leaf) for leaf in jax.tree.leaves(tree)]).ravel()
