"""How far training has moved each eigenmode of the NTK.

Under the squared loss with full batches, a linear optimiser moves the modes independently. A mode's
progress `h` is the share of its initial residual that has been fitted, so it starts at 0 and tends
to 1, or to `λ / (λ + ridge)`. It follows the optimiser on `½ λ (h − 1)² + ½ ridge h²`.

An eval step is a step at which the networks are measured. The corners of the path are the steps
that `Schedule.on_path` marks, between which its length is measured along straight lines.
"""

import functools
import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.infinite.solution import DIVERGED, Diverges
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import BLOCK, Block, Schedule

_Carry = tuple[jax.Array, optax.OptState]


def under_flow(eigenvalues: np.ndarray, ridge: float, taus: Sequence[float]) -> np.ndarray:
    """Returns the progress under gradient flow at each of the `taus`, `(times, modes)`."""
    speeds = eigenvalues + ridge
    return -np.expm1(-np.outer(taus, speeds)) * (eigenvalues / speeds)


def under_steps(recipe: Recipe, schedule: Schedule, eigenvalues: np.ndarray) -> np.ndarray:
    """Returns the progress at each of the schedule's eval steps, `(eval steps, modes)`.

    Raises:
      Diverges: If a mode's residual grows by the factor `DIVERGED`.
    """
    # Lanczos calls this with ever more modes, and padding saves most of the compilations.
    padded = np.resize(eigenvalues, 2 ** math.ceil(math.log2(max(len(eigenvalues), 256))))
    by_step = {0: np.zeros(len(padded))}
    for step, now, _ in replay(recipe, schedule, padded):
        if step in schedule.eval_steps:
            by_step[step] = now
    return np.array([by_step[step][: len(eigenvalues)] for step in schedule.eval_steps])


def replay(
    recipe: Recipe, schedule: Schedule, eigenvalues: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Runs the optimiser on every mode, through one block of the schedule's updates at a time.

    Yields:
      The step after each block, the `(modes,)` progress there, and the `(corners, modes)` progress
      at the corners of the path within the block. Every eval step but 0 ends a block.

    Raises:
      Diverges: If a mode's residual grows by the factor `DIVERGED`.
    """
    with on_host():
        h = jnp.zeros(len(eigenvalues))
        carry = (h, recipe.optimizer.init(h))
    for start, stop in schedule.block_ranges():
        with on_host():
            carry, history = _run_block(
                recipe, carry, eigenvalues, schedule.block(start, stop, np.float64)
            )
        progress, steps = np.asarray(history)[: stop - start], slice(start + 1, stop + 1)
        if not (np.abs(progress[schedule.completes_step[steps]] - 1) < DIVERGED).all():
            raise Diverges
        yield stop, progress[-1], progress[schedule.on_path[steps]]


@functools.partial(jax.jit, static_argnums=0)
def _run_block(
    recipe: Recipe, carry: _Carry, eigenvalues: jax.Array, block: Block
) -> tuple[_Carry, jax.Array]:
    """Returns the new carry, and the progress after each of the block's updates."""

    def update(i: jax.Array, both: tuple[_Carry, jax.Array]) -> tuple[_Carry, jax.Array]:
        (h, state), history = both
        scheduled, grads = Update(block.rates[i], block.momentum[i]), eigenvalues * (h - 1)
        move, state = recipe.optimizer.apply(scheduled, grads + recipe.ridge * h, state, h)
        return (h + move, state), history.at[i].set(h + move)

    history = jnp.zeros((BLOCK, len(eigenvalues)))
    return jax.lax.fori_loop(0, block.length, update, (carry, history))
