"""Every update of a run, laid out before the first is taken."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite.config.size_limits import MAX_STEPS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.training.batches import Batches

FIRST_STEPS = 3  # The updates that show a network's regime.
CHORDS_PER_DECADE = 20  # Of time, along the path of full-batch descent.
BLOCK = 256  # The most updates in one call of a compiled program.


class Block(NamedTuple):
    """The next `length` updates, in arrays padded to `BLOCK` rows.

    `whole` and `on_path` are before each, and have one more for after the last. `batches` has no
    columns where every update takes the whole training set.
    """

    rates: np.ndarray
    momentum: np.ndarray
    completes_step: np.ndarray
    on_path: np.ndarray
    batches: np.ndarray
    length: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The same for every member, twin and linearisation of a width.

    Attributes:
      rates, momentum: `(steps,)`, each update's learning rate, and its momentum under `flow`.
      whole: `(steps + 1,)`, whether that many updates complete a step. The stages inside a `flow`
        step do not.
      on_path: `(steps + 1,)`, the whole steps that the path length joins by straight lines. The
        length at any other step is that up to the last of them, plus one line from there.
      eval_steps: The steps at which to measure, each with its τ, or with NaN in a run that has none.
      limit: The curvature up to which the steps are stable. Infinite where none is watched.
      monotone: Whether a rise of the objective shows that the steps are unstable.
      batches: None for the whole training set.
      rate: The learning rate, which a run that must hit times τ shortens.
    """

    rates: np.ndarray
    momentum: np.ndarray
    completes_step: np.ndarray
    on_path: np.ndarray
    eval_steps: dict[int, float]
    max_curvature: float
    monotone: bool = False
    batches: Batches | None = None
    rate: float = math.nan

    @property
    def coord_check_steps(self) -> "Schedule":
        """The first few updates at the whole learning rate, each with a mark."""
        n, eval_steps = FIRST_STEPS, dict.fromkeys(range(1, FIRST_STEPS + 1), math.nan)
        rates, whole = np.full(n, self.rate), np.ones(n + 1, bool)
        return dataclasses.replace(
            self,
            rates=rates,
            momentum=np.zeros(n),
            completes_step=whole,
            on_path=whole,
            eval_steps=eval_steps,
        )

    def with_chords(self) -> "Schedule":
        """Returns this schedule with the points of its path spaced evenly in log time.

        A ReLU network zigzags across its kinks under gradient descent, by a length that does not
        shrink with the step. Chords over many steps leave that out, and measure the gradient flow.
        A point depends only on the steps before it, so later times can be added to a run.
        """
        # The small shift keeps round times, which steps hit up to rounding, off the boundaries.
        interval = np.floor(CHORDS_PER_DECADE * np.log10(np.cumsum(self.rates)) + 1e-6)
        return dataclasses.replace(
            self, on_path=np.append(True, np.diff(interval, prepend=-np.inf) > 0)
        )

    def curvature_check_steps(self) -> list[int]:
        """When to look at the curvature: often while it moves fast, and at every mark."""
        if math.isinf(self.max_curvature):
            return []
        steps, whole = [0], np.flatnonzero(self.completes_step)
        for mark in self.eval_steps:
            while steps[-1] < mark:
                due = min(steps[-1] + np.clip(steps[-1], 4, 128), mark)
                steps.append(int(whole[np.searchsorted(whole, due)]))
        return steps

    def block_ranges(self) -> Iterator[tuple[int, int]]:
        """The first and the last step of blocks that lead through every mark."""
        step = 0
        for mark in self.eval_steps:
            while step < mark:
                start, step = step, min(mark, step + BLOCK)
                yield start, step

    def rows(self, start: int, stop: int) -> np.ndarray:
        """`(stop − start, batch size)`, with no columns for the whole training set."""
        if self.batches is None:
            return np.zeros((stop - start, 0), np.int32)
        return self.batches.rows(start, stop)

    def block(self, start: int, stop: int, dtype: DTypeLike = np.float32) -> Block:
        def padded(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, BLOCK - (stop - start))] + [(0, 0)] * (array.ndim - 1))

        return Block(
            padded(self.rates[start:stop].astype(dtype)),
            padded(self.momentum[start:stop].astype(dtype)),
            padded(self.completes_step[start : stop + 1]),
            padded(self.on_path[start : stop + 1]),
            padded(self.rows(start, stop)),
            np.asarray(stop - start, np.int32),
        )


def checked_step_count(steps: float, cure: str) -> int:
    if steps > MAX_STEPS:
        raise UserError(f"Training would take more than the limit of {MAX_STEPS:,} steps. {cure}")
    return int(steps)
