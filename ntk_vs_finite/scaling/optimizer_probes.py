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

# How long to wait for a nonzero update, which a warm-up or gradient accumulation may delay.
_MOST_IDLE_STEPS = 2000
# Clipping acts only above its threshold, so gradients of very different sizes are tried.
_GRADIENT_SIZES = (1e-8, 1e-3, 1.0, 1e8)


class OptimizerKind(NamedTuple):
    """The properties of an optimiser that decide how its updates are scaled with width.

    Attributes:
      entrywise: Whether an entry's update depends only on that entry's gradients and value.
      relative_steps: Whether the part of an update that comes from the gradient depends on the
        parameters, other than entry by entry. LAMB, for one, scales it by a tensor's norm.
      decayed: The names of the tensors that it moves even without a gradient, as weight decay does.
    """

    entrywise: bool
    relative_steps: bool
    decayed: tuple[str, ...]


def first_update(optimizer: optax.GradientTransformation, grads: Params, params: Params) -> Params:
    """Returns an optimiser's first nonzero update, in the form of `params`.

    The optimiser starts from a fresh state, and gets the same `grads` and `params` at every step.
    The result is zero if it has not moved within `_MOST_IDLE_STEPS` steps.
    """
    return _until_it_moves(optimizer, grads, params)[0]


def classify(optimizer: optax.GradientTransformation, params: Params) -> OptimizerKind:
    """Returns an optimiser's kind, found by comparing its updates on made-up inputs.

    Args:
      optimizer: The optimiser to try.
      params: A network's parameters. Their values are not used.
    """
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
    """Returns whether two arrays agree row by row, up to rounding."""
    ours, theirs = (rows.reshape(len(rows), -1).astype(np.float64) for rows in (ours, theirs))
    difference, size = (np.linalg.norm(rows, axis=1) for rows in (ours - theirs, ours))
    return bool((difference <= 1e-4 * size).all())


@functools.partial(jax.jit, static_argnums=0)
def _trials(
    optimizer: optax.GradientTransformation, like: Params
) -> tuple[list[jax.Array], list[jax.Array]]:
    """Runs the optimiser in four trials, each at every size in `_GRADIENT_SIZES`.

    The first trial has made-up gradients and parameters in the shapes of `like`. The second keeps
    them on a pseudorandom half of each tensor's entries, and changes them on the rest. The third
    sets the parameters to zero, and the fourth sets the gradients to zero.

    Returns:
      Two lists with an entry for each tensor: its updates summed over a few steps, `(4 · sizes,
        *shape)`, and the boolean mask of the half that the second trial keeps.
    """
    pattern = jax.tree.map(lambda leaf: pseudorandom_like(leaf).astype(leaf.dtype), like)
    params = jax.tree.map(lambda leaf: 0.25 + jnp.sin(50 * leaf), pattern)
    half = jax.tree.map(lambda leaf: jnp.sin(1000 * leaf) > 0, pattern)
    idle_steps = _until_it_moves(optimizer, pattern, params)[1]

    def trial(factors: jax.Array) -> Params:
        gradient_size, params_size, outside = factors

        def scaled(size: jax.Array, tree: Params) -> Params:
            return jax.tree.map(lambda x, kept: size * jnp.where(kept, x, outside * x), tree, half)

        def step(t: jax.Array, carry: tuple[Params, optax.OptState]) -> tuple[Params, Params]:
            # Adam ignores a gradient's scale, so clipping is seen only if that scale varies.
            grads = jax.tree.map(
                lambda g, kept: jnp.where(kept | (t % 2 == 0), g, outside * g),
                scaled(gradient_size * (1 + t % 2), pattern),
                half,
            )
            updates, state = _update(optimizer, grads, carry[1], trial_params)
            return optax.tree.add(carry[0], updates), state

        trial_params = scaled(params_size, params)
        start = optax.tree.zeros_like(like), optimizer.init(trial_params)
        return jax.lax.fori_loop(0, idle_steps + 2, step, start)[0]

    settings = ((1, 1, 1), (1, 1, 3), (1, 0, 1), (0, 1, 1))
    factors = [(size * g, p, outside) for g, p, outside in settings for size in _GRADIENT_SIZES]
    updates = jax.lax.map(trial, jnp.array(factors, jnp.float32))
    return jax.tree.leaves(updates), jax.tree.leaves(half)


def _update(
    optimizer: optax.GradientTransformation, grads: Params, state: optax.OptState, params: Params
) -> tuple[Params, optax.OptState]:
    """Takes one update, with a dummy loss for optimisers that need one, such as Polyak's."""
    return optax.with_extra_args_support(optimizer).update(grads, state, params, value=jnp.ones(()))


def _until_it_moves(
    optimizer: optax.GradientTransformation, grads: Params, params: Params
) -> tuple[Params, jax.Array]:
    """Returns the first nonzero update, and the number of steps up to and including it."""

    def idle(carry: tuple[Params, optax.OptState, jax.Array]) -> jax.Array:
        moved = jnp.array([leaf.any() for leaf in jax.tree.leaves(carry[0])]).any()
        return ~moved & (carry[2] < _MOST_IDLE_STEPS)

    def step(carry: tuple[Params, optax.OptState, jax.Array]) -> tuple[Params, Params, jax.Array]:
        return *_update(optimizer, grads, carry[1], params), carry[2] + 1

    start = optax.tree.zeros_like(grads), optimizer.init(params), jnp.int32(0)
    updates, _, steps = jax.lax.while_loop(idle, step, start)
    return updates, steps
