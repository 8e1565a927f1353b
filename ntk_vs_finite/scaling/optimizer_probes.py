"""Finds out what kind of rule an Optax optimiser is, by giving it made-up gradients."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.probing import pseudorandom_like
from ntk_vs_finite.scaling.exponents import tensor_names

# A warm-up, or the accumulation of gradients, may hold back so many updates.
_MOST_IDLE_STEPS = 2000
_GRADIENT_SIZES = (1e-8, 1e-3, 1.0, 1e8)  # A clip shows only on one side of its threshold.


class OptimizerKind(NamedTuple):
    """What decides how an optimiser is scaled with width.

    Attributes:
      entrywise: Whether an entry's update depends only on that entry's gradients and value.
      relative_steps: Whether the part of an update that comes from the gradient depends on the
        parameters, other than entry by entry. LAMB, for one, scales it by a tensor's norm.
      decayed: The tensors that it moves even without a gradient, as weight decay does.
    """

    entrywise: bool
    relative_steps: bool
    decayed: tuple[str, ...]


def first_update(optimizer: optax.GradientTransformation, grads: Params, params: Params) -> Params:
    """Returns the first update that is not zero, from a fresh state and a fixed gradient."""
    return _until_it_moves(optimizer, grads, params)[0]


def classify(optimizer: optax.GradientTransformation, params: Params) -> OptimizerKind:
    """Tries an optimiser on a network's parameters, of which only the names and shapes matter."""
    results = jax.device_get(_trials(optimizer, params))
    entrywise = additive = True
    decayed = []
    for name, updates, half in zip(tensor_names(params), *results, strict=True):
        full, others_changed, no_params, no_gradient = np.split(updates, 4)
        entrywise &= _close(full[:, half], others_changed[:, half])
        additive &= _close(full, no_params + no_gradient)
        decayed += [name] * bool(no_gradient.any())
    return OptimizerKind(entrywise, not (additive or entrywise), tuple(decayed))


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether each row of one array is that of the other, to rounding."""
    ours, theirs = (rows.reshape(len(rows), -1).astype(np.float64) for rows in (ours, theirs))
    difference, size = (np.linalg.norm(rows, axis=1) for rows in (ours - theirs, ours))
    return bool((difference <= 1e-4 * size).all())


@functools.partial(jax.jit, static_argnums=0)
def _trials(
    optimizer: optax.GradientTransformation, like: Params
) -> tuple[list[jax.Array], list[jax.Array]]:
    """For each tensor: its updates in four trials at each gradient size, and half of its entries.

    The first trial has a gradient and parameters. The second changes both outside that half. The
    third has no parameters, and the fourth no gradient.
    """
    pattern = jax.tree.map(lambda leaf: pseudorandom_like(leaf).astype(leaf.dtype), like)
    params = jax.tree.map(lambda leaf: 0.25 + jnp.sin(50 * leaf), pattern)
    half = jax.tree.map(lambda leaf: jnp.sin(1000 * leaf) > 0, pattern)
    idle_steps = _until_it_moves(optimizer, pattern, params)[1]

    def trial(factors: jax.Array) -> Params:
        gradient_size, params_size, outside = factors

        def scaled(size: jax.Array, tree: Params) -> Params:
            return jax.tree.map(lambda x, own: size * jnp.where(own, x, outside * x), tree, half)

        def step(t: jax.Array, carry: tuple[Params, optax.OptState]) -> tuple[Params, Params]:
            # Adam ignores a gradient's scale, so a clip shows only if that scale varies.
            grads = jax.tree.map(
                lambda g, own: jnp.where(own | (t % 2 == 0), g, outside * g),
                scaled(gradient_size * (1 + t % 2), pattern),
                half,
            )
            updates, state = _update(optimizer, grads, carry[1], shown)
            return optax.tree.add(carry[0], updates), state

        shown = scaled(params_size, params)
        start = optax.tree.zeros_like(like), optimizer.init(shown)
        return jax.lax.fori_loop(0, idle_steps + 2, step, start)[0]

    settings = ((1, 1, 1), (1, 1, 3), (1, 0, 1), (0, 1, 1))
    factors = [(size * g, p, outside) for g, p, outside in settings for size in _GRADIENT_SIZES]
    updates = jax.lax.map(trial, jnp.array(factors, jnp.float32))
    return jax.tree.leaves(updates), jax.tree.leaves(half)


def _update(
    optimizer: optax.GradientTransformation, grads: Params, state: optax.OptState, params: Params
) -> tuple[Params, optax.OptState]:
    """One update. Some optimisers also want the loss, as Polyak's step size does."""
    return optax.with_extra_args_support(optimizer).update(grads, state, params, value=jnp.ones(()))


def _until_it_moves(
    optimizer: optax.GradientTransformation, grads: Params, params: Params
) -> tuple[Params, jax.Array]:
    """The first update that is not zero, and the number of steps up to and including it."""

    def idle(carry: tuple[Params, optax.OptState, jax.Array]) -> jax.Array:
        moved = jnp.array([leaf.any() for leaf in jax.tree.leaves(carry[0])]).any()
        return ~moved & (carry[2] < _MOST_IDLE_STEPS)

    def step(carry: tuple[Params, optax.OptState, jax.Array]) -> tuple[Params, Params, jax.Array]:
        return *_update(optimizer, grads, carry[1], params), carry[2] + 1

    start = optax.tree.zeros_like(grads), optimizer.init(params), jnp.int32(0)
    updates, _, steps = jax.lax.while_loop(idle, step, start)
    return updates, steps
