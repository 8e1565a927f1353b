"""What a linear optimiser does to each mode: it runs on `½λ(h − 1)² + ½ ridge h²` from `h = 0`."""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.infinite.solution import DIVERGED, Diverges
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import BLOCK, Block, Schedule

Carry = tuple[jax.Array, optax.OptState]


def visits(
    recipe: Recipe, schedule: Schedule, eigenvalues: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each step reached, eval_steps included, `h` there, and `h` at the path's points since the last.

    `h`, `(modes,)` at each point, is each mode's progress `λ g(λ)`.

    Raises:
      Diverges: Once some residual has grown `DIVERGED` times over.
    """
    with on_host():
        h = jnp.zeros(len(eigenvalues))
        carry = (h, recipe.optimizer.init(h))
    for start, stop in schedule.block_ranges():
        with on_host():
            carry, trail = _block(
                recipe, carry, eigenvalues, schedule.block(start, stop, np.float64)
            )
        progress, steps = np.asarray(trail)[: stop - start], slice(start + 1, stop + 1)
        if not (np.abs(progress[schedule.completes_step[steps]] - 1) < DIVERGED).all():
            raise Diverges
        yield stop, progress[-1], progress[schedule.on_path[steps]]


def at_marks(recipe: Recipe, schedule: Schedule, eigenvalues: np.ndarray) -> np.ndarray:
    """`(eval_steps, modes)`. The modes are padded, so that calls on a growing number seldom compile."""
    padded = np.resize(eigenvalues, 2 ** math.ceil(math.log2(max(len(eigenvalues), 256))))
    reached = {0: np.zeros(len(padded))}
    for step, now, _ in visits(recipe, schedule, padded):
        if step in schedule.eval_steps:
            reached[step] = now
    return np.array([reached[mark][: len(eigenvalues)] for mark in schedule.eval_steps])


@functools.partial(jax.jit, static_argnums=0)
def _block(
    recipe: Recipe, carry: Carry, eigenvalues: jax.Array, block: Block
) -> tuple[Carry, jax.Array]:
    def update(i: jax.Array, both: tuple[Carry, jax.Array]) -> tuple[Carry, jax.Array]:
        (h, state), trail = both
        this, grads = Update(block.rates[i], block.momentum[i]), eigenvalues * (h - 1)
        move, state = recipe.optimizer.apply(this, grads + recipe.ridge * h, state, h)
        return (h + move, state), trail.at[i].set(h + move)

    trail = jnp.zeros((BLOCK, len(eigenvalues)))
    return jax.lax.fori_loop(0, block.length, update, (carry, trail))
