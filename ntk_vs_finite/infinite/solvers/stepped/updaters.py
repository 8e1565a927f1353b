"""The two ways in which a simulation gets its NTK: as one matrix, or a few rows at a time.

An updater applies a schedule's updates to simulated infinitely wide networks. It takes them in
blocks, which are runs of consecutive updates. `Updater` documents the methods.
"""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite.solvers.distributed.gram import Gram
from ntk_vs_finite.infinite.solvers.stepped import simulation
from ntk_vs_finite.infinite.solvers.stepped.simulation import LimitState, SimulationData, Updater
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import BLOCK, Block, Schedule

_ROWS = 512  # Rows of a distributed kernel that are fetched together, for the next few batches.


@dataclasses.dataclass(frozen=True, eq=False)
class DenseUpdater(Updater):
    """Holds the `(points, points)` NTK beside the state, and takes many updates in each call."""

    ntk: np.ndarray

    @property
    def device_bytes(self) -> int:
        return 2 * self.ntk.nbytes  # An update may copy it.

    def advance(
        self,
        recipe: Recipe,
        schedule: Schedule,
        data: SimulationData,
        state: LimitState,
        steps: range,
    ) -> Iterator[tuple[int, LimitState]]:
        for first, block in _blocks(schedule, steps, BLOCK):
            state = update_block(recipe, self._on_device, data, state, block)
            yield first + int(block.length), state

    @functools.cached_property
    def _on_device(self) -> jax.Array:
        return jnp.asarray(self.ntk)


@dataclasses.dataclass(frozen=True)
class DistributedUpdater(Updater):
    """Hands each update only its batch's rows of a large NTK, or else one product with it.

    Attributes:
      ntk: The NTK on the training set.
      batch_size: The recipe's, or None for the whole training set.
    """

    ntk: Gram
    batch_size: int | None

    @property
    def device_bytes(self) -> int:
        return 2 * 8 * (self.batch_size or 0) * len(self.ntk.x)  # The rows, and their transpose.

    @property
    def cache(self) -> DiskCache:
        return self.ntk.kernel.cache.unfinished

    @property
    def ntk_digest(self) -> str:
        return self.ntk.digest

    def advance(
        self,
        recipe: Recipe,
        schedule: Schedule,
        data: SimulationData,
        state: LimitState,
        steps: range,
    ) -> Iterator[tuple[int, LimitState]]:
        size = self.batch_size
        stride = min(BLOCK, max(1, _ROWS // size)) if size else BLOCK
        for first, block in _blocks(schedule, steps, stride):
            length = int(block.length)
            if size:
                in_all = max(schedule.eval_steps) * size
                rows = np.split(self._rows(block.batches[:length].ravel(), in_all), length)
            for i in range(length):
                if size:
                    state = update_from_rows(recipe, data, state, block, i, rows[i])
                else:
                    grad = simulation.output_gradient(recipe, data, state, block, i)
                    product = self.ntk.times(np.asarray(grad), rough=True, keep=False)
                    state = simulation.apply_update(recipe, data, state, block, i, grad, product)
                yield first + i + 1, state

    def _rows(self, wanted: np.ndarray, rows_in_all: int) -> np.ndarray:
        """Returns rows of the NTK. It is held only if it is costly and most of it will be used."""
        x = self.ntk.x
        if self.ntk.kernel.costly and 2 * rows_in_all > len(x):
            return self.ntk.rows(wanted)
        return self.ntk.source.uncached().matrix(x[wanted], x)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def update_from_rows(
    recipe: Recipe,
    data: SimulationData,
    state: LimitState,
    block: Block,
    i: jax.Array,
    ntk_rows: jax.Array,
) -> LimitState:
    """Returns the state after one update, given the rows of the NTK that it needs.

    `ntk_rows` is the NTK between the update's batch and the training set, `(batch, points)`. The
    other arguments are those of `simulation.apply_update`.
    """
    grad = simulation.output_gradient(recipe, data, state, block, i)
    return simulation.apply_update(recipe, data, state, block, i, grad, ntk_rows.T @ grad)


@functools.partial(jax.jit, static_argnums=0)
def update_block(
    recipe: Recipe, ntk: jax.Array, data: SimulationData, state: LimitState, block: Block
) -> LimitState:
    """Returns the state after all the block's updates, given the `(points, points)` NTK."""

    def update(i: jax.Array, state: LimitState) -> LimitState:
        rows = ntk[simulation.batch_rows(recipe, block, i)]
        return update_from_rows(recipe, data, state, block, i, rows)

    return jax.lax.fori_loop(0, block.length, update, state)


def _blocks(schedule: Schedule, steps: range, stride: int) -> Iterator[tuple[int, Block]]:
    """Cuts the updates `steps` into blocks of at most `stride`, each with its first step."""
    for first in steps[::stride]:
        yield first, schedule.block(first, min(steps.stop, first + stride), np.float64)
