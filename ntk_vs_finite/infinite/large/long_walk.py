"""The stepped limit on a kernel too large for one program: each update is handed what it needs."""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite import stepped, walk
from ntk_vs_finite.infinite.large import gram, wide
from ntk_vs_finite.infinite.large.gram import Gram
from ntk_vs_finite.infinite.large.iterative import FromProducts
from ntk_vs_finite.infinite.solution import NetworkSample, Outputs, SolverSnapshot
from ntk_vs_finite.infinite.walk import Problem, State, Walked
from ntk_vs_finite.runtime.precision import in_float64
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import BLOCK, Block, Schedule

SAVE_SECONDS = 120.0
_ROWS = 512  # Of the kernel, fetched together for the next few batches.
_ALPHAS = (
    2**27
)  # Entries of `α`, over several eval_steps, that are carried to the test points together.


class LongStepped(FromProducts):
    def solve(self, schedule: Schedule, starts: Outputs) -> Iterator[SolverSnapshot]:
        count, points, k = starts["train"].shape
        if self.recipe.center:  # All networks start at zero, so one stands for them all.
            for one in self._walk(schedule, {split: starts[split][:1] for split in SPLITS}):
                yield SolverSnapshot(
                    one, NetworkSample(*(np.repeat(array, count, axis=0) for array in one))
                )
            return
        drawn = wide.outputs(self.network, self.data, stepped.draws(points, k), k, self.seed)
        both = {split: np.concatenate([starts[split], drawn[split]]) for split in SPLITS}
        for networks in self._walk(schedule, both):
            yield SolverSnapshot(networks.part(slice(count, None)), networks.part(slice(count)))

    def _walk(self, schedule: Schedule, starts: Outputs) -> Iterator[NetworkSample]:
        targets = self.recipe.objective.targets(self.data, self.data.train)
        walker = Walker(self.recipe, schedule, self.gram, targets, starts["train"].swapaxes(0, 1))
        walked = stepped.stable(walker.eval_steps(), self.recipe, starts["train"] - targets)
        while few := list(itertools.islice(walked, math.ceil(_ALPHAS / starts["train"].size))):
            alpha = np.stack([now.alpha for now in few], axis=1)
            test = self.gram.times_from(self.data.test.x, alpha.reshape(len(alpha), -1))
            for now, moved in zip(few, np.split(test, len(few), axis=1), strict=True):
                yield stepped.arrived(starts, now, moved.reshape(-1, *now.alpha.shape[1:]))


@dataclasses.dataclass(frozen=True)
class Walker:
    """As `walk.walk`. A long walk keeps its state on the way to each mark, and resumes there."""

    recipe: Recipe
    schedule: Schedule
    ntk: Gram
    targets: np.ndarray
    start: np.ndarray

    def eval_steps(self) -> Iterator[Walked]:
        cache, meter = (
            self.ntk.network.cache.unfinished,
            Progress("The limit's steps", max(self.schedule.eval_steps)).__enter__(),
        )
        with in_float64():
            state = walk.begin(self.recipe, self._problem)
        step, saved = 0, time.monotonic()
        for mark in self.schedule.eval_steps:
            if cache.in_use() and (found := cache.get(self._name(mark))):
                meter.skip(int(found[0]) - step)
                with in_float64():
                    leaves = [jnp.array(leaf) for leaf in found[1:]]
                step, state = int(found[0]), jax.tree.unflatten(jax.tree.structure(state), leaves)
            for update in self._updates(step, mark):
                with in_float64():
                    step, state = step + 1, jax.block_until_ready(update(state))
                meter.advance()
                long = step == mark and meter.seconds_per_piece * meter.total > SAVE_SECONDS
                if cache.writable and (long or time.monotonic() - saved > SAVE_SECONDS):
                    cache.put(
                        self._name(mark), [np.array(step), *map(np.asarray, jax.tree.leaves(state))]
                    )
                    saved = time.monotonic()
            yield walk.reached(self.recipe, self._problem, state)

    @functools.cached_property
    def _problem(self) -> Problem:
        with in_float64():
            return Problem(jnp.asarray(self.targets), jnp.asarray(self.start))

    def _updates(self, first: int, last: int) -> Iterator[Callable[[State], State]]:
        size = self.recipe.batch_size
        stride = min(BLOCK, max(1, _ROWS // size)) if size else BLOCK
        for start in range(first, last, stride):
            block = self.schedule.block(start, min(last, start + stride), np.float64)
            if not size:
                yield from (functools.partial(self._whole, block, i) for i in range(block.length))
                continue
            rows = self._rows(block.batches[: block.length].ravel())
            for i, own in enumerate(np.split(rows, int(block.length))):
                yield functools.partial(on_batch, self.recipe, self._problem, block, i, own)

    def _whole(self, block: Block, i: int, state: State) -> State:
        pull = _pull(self.recipe, self._problem, state, block, i)
        spread = self.ntk.times(np.asarray(pull), rough=True, keep=False)
        return on_all_points(self.recipe, self._problem, state, block, i, pull, spread)

    def _rows(self, wanted: np.ndarray) -> np.ndarray:
        """A plain kernel's rows cost less than the update that uses them, so it is never held."""
        x, needed = self.ntk.x, max(self.schedule.eval_steps) * (self.recipe.batch_size or 0)
        if self.ntk.network.model.spatial and 2 * needed > len(x):
            return self.ntk.rows(wanted)
        return gram.between(self.ntk.source._replace(cache=disk_cache.NO_CACHE), x[wanted], x)

    @functools.cached_property
    def _digest(self) -> str:
        """With the very program of an update, which has any optimiser of the user's in it."""
        recipe, block = self.recipe, self.schedule.block(0, 0, np.float64)
        with in_float64():
            state = jax.eval_shape(functools.partial(walk.begin, recipe), self._problem)
            pull = jax.eval_shape(functools.partial(_pull, recipe), self._problem, state, block, 0)
            programs = (
                _pull.lower(recipe, self._problem, state, block, 0),
                on_all_points.lower(recipe, self._problem, state, block, 0, pull, state.pair[1]),
            )
        texts = (program.as_text() for program in programs)
        return disk_cache.digest(*texts, self.ntk.digest, self.targets, self.start)

    def _name(self, mark: int) -> str:
        rates, decays, on_path = self.schedule.rates, self.schedule.momentum, self.schedule.on_path
        batches = repr(self.schedule.batches)
        return disk_cache.digest(
            self._digest, batches, rates[:mark], decays[:mark], on_path[: mark + 1]
        )


@functools.partial(jax.jit, static_argnums=0, donate_argnums=5)
def on_batch(
    recipe: Recipe, problem: Problem, block: Block, i: jax.Array, rows: jax.Array, state: State
) -> State:
    """The block's update `i`, given the batch's `rows` of `Θ`."""
    pull = walk.pull_on(recipe, problem, state, block, i)
    return walk.step(recipe, problem, state, block, i, pull, rows.T @ pull)


_pull = jax.jit(walk.pull_on, static_argnums=0)
on_all_points = jax.jit(walk.step, static_argnums=0, donate_argnums=2)
