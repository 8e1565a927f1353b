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

# How long to wait for a tensor's first update, which a warm-up, gradient accumulation or gradual
# unfreezing may delay. One that has not moved by then is taken to be frozen.
_MOST_IDLE_STEPS = 20_000
# Clipping acts only above its threshold, so gradients of very different sizes are tried.
_GRADIENT_SIZES = (1e-8, 1e-3, 1.0, 1e8)


class OptimizerKind(NamedTuple):
    """The properties of an optimiser that decide how its updates are scaled with width.

    Attributes:
      entrywise: Whether an entry's update depends only on that entry's gradients and value.
      relative_steps: Whether the part of an update that comes from the gradient depends on the
        parameters, other than entry by entry. LAMB, for one, scales it by a tensor's norm.
      decayed: The names of the tensors that it moves even without a gradient, as weight decay does.
      delay: The step in which the last tensor to move takes its first update.
    """

    entrywise: bool
    relative_steps: bool
    decayed: tuple[str, ...]
    delay: int = 1


def first_update(
    optimizer: optax.GradientTransformation, grads: Params, params: Params, delay: int = 1
) -> Params:
    """Returns each tensor's first nonzero update, in the form of `params`.

    The optimiser starts from a fresh state, and gets the same `grads` and `params` at every step.
    Once any tensor has moved, the others have until step `delay`, and are then left at zero.
    """
    return _first_updates(optimizer, grads, params, delay)[0]


def classify(optimizer: optax.GradientTransformation, params: Params) -> OptimizerKind:
    """Returns an optimiser's kind, found by comparing its updates on made-up inputs.

    Args:
      optimizer: The optimiser to try.
      params: A network's parameters. Their values are not used.
    """
    *results, delay = jax.device_get(_trials(optimizer, params))
    entrywise = additive = True
    decayed = []
    for name, updates, half in zip(tensor_names(params), *results, strict=True):
        full, others_changed, no_params, no_gradient = np.split(updates, 4)
        entrywise &= _close(full[:, half], others_changed[:, half])
        additive &= _close(full, no_params + no_gradient)
        decayed += [name] * bool(no_gradient.any())
    return OptimizerKind(entrywise, not (additive or entrywise), tuple(decayed), int(delay))


def _close(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Returns whether two arrays agree row by row, up to rounding."""
    ours, theirs = (rows.reshape(len(rows), -1).astype(np.float64) for rows in (ours, theirs))
    difference, size = (np.linalg.norm(rows, axis=1) for rows in (ours - theirs, ours))
    return bool((difference <= 1e-4 * size).all())


@functools.partial(jax.jit, static_argnums=0)
def _trials(
    optimizer: optax.GradientTransformation, like: Params
) -> tuple[list[jax.Array], list[jax.Array], jax.Array]:
    """Runs the optimiser in four trials, each at every size in `_GRADIENT_SIZES`.

    The first trial has made-up gradients and parameters in the shapes of `like`. The second keeps
    them on a pseudorandom half of each tensor's entries, and changes them on the rest. The third
    sets the parameters to zero, and the fourth sets the gradients to zero.

    Returns:
      Two lists with an entry for each tensor: its updates summed over a few steps, `(4 · sizes,
        *shape)`, and the boolean mask of the half that the second trial keeps. The third
        value is `OptimizerKind.delay`.
    """
    pattern = jax.tree.map(lambda leaf: pseudorandom_like(leaf).astype(leaf.dtype), like)
    params = jax.tree.map(lambda leaf: 0.25 + jnp.sin(50 * leaf), pattern)
    half = jax.tree.map(lambda leaf: jnp.sin(1000 * leaf) > 0, pattern)
    idle_steps = _first_updates(optimizer, pattern, params, _MOST_IDLE_STEPS)[1]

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
    return jax.tree.leaves(updates), jax.tree.leaves(half), idle_steps


def _update(
    optimizer: optax.GradientTransformation, grads: Params, state: optax.OptState, params: Params
) -> tuple[Params, optax.OptState]:
    """Takes one update, with a dummy loss for optimisers that need one, such as Polyak's."""
    return optax.with_extra_args_support(optimizer).update(grads, state, params, value=jnp.ones(()))


class _Waiting(NamedTuple):
    """The state of the loop in `_first_updates`."""

    first: Params  # Each tensor's first nonzero update, or zeros while it has had none.
    state: optax.OptState
    steps: jax.Array
    delay: jax.Array  # The last step in which a tensor moved for the first time.


def _first_updates(
    optimizer: optax.GradientTransformation, grads: Params, params: Params, patience: int
) -> tuple[Params, jax.Array]:
    """Returns `first_update` with a `delay` of `patience`, and the delay that was needed."""

    def moved(tree: Params) -> jax.Array:
        return jnp.array([leaf.any() for leaf in jax.tree.leaves(tree)])

    def waits(now: _Waiting) -> jax.Array:
        most_steps = jnp.where(moved(now.first).any(), patience, _MOST_IDLE_STEPS)
        return ~moved(now.first).all() & (now.steps < most_steps)

    def step(now: _Waiting) -> _Waiting:
        updates, state = _update(optimizer, grads, now.state, params)
        first = jax.tree.map(lambda old, new: jnp.where(old.any(), old, new), now.first, updates)
        delay = jnp.where((moved(first) != moved(now.first)).any(), now.steps + 1, now.delay)
        return _Waiting(first, state, now.steps + 1, delay)

    zero = jnp.int32(0)
    start = _Waiting(optax.tree.zeros_like(grads), optimizer.init(params), zero, zero)
    end = jax.lax.while_loop(waits, step, start)
    return end.first, end.delay
