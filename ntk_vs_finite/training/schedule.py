"""The schedule of a width's training: every update, laid out before the first is taken.

Real networks and their limits follow the same schedule, so they can be compared step by step.

A member is one real network of the ensemble, and its twin is the infinitely wide network that
starts from the same outputs. An eval step is a step at which they are measured. The path is the
curve that a network's outputs trace during training, whose length is one of the measurements.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite.config.size_limits import MAX_STEPS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.training.batches import Batches

# The number of updates in the coordinate check, a short trial that shows whether features move.
FIRST_STEPS = 3
CHORDS_PER_DECADE = 20  # Segments of a path in each factor of ten of training time.
BLOCK = 256  # The most updates in one call of a compiled program.


class Block(NamedTuple):
    """Consecutive updates of a `Schedule`, as the input of one call of a compiled training loop.

    The arrays are padded to `BLOCK` updates, so that one compiled program serves every block.

    Attributes:
      rates: Each update's learning rate, `(BLOCK,)`.
      momentum: Each update's momentum, `(BLOCK,)`.
      completes_step: As in `Schedule`, before each update and after the last, `(BLOCK + 1,)`.
      on_path: As in `Schedule`, before each update and after the last, `(BLOCK + 1,)`.
      batches: Each update's rows of the training set, `(BLOCK, batch size)`. It has no columns in
        full-batch training.
      length: The number of updates that are not padding.
    """

    rates: np.ndarray
    momentum: np.ndarray
    completes_step: np.ndarray
    on_path: np.ndarray
    batches: np.ndarray
    length: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The updates of one width, which its members, twins and linearisations all take.

    Attributes:
      rates: Each update's learning rate, `(steps,)`.
      momentum: Each update's momentum, `(steps,)`. Only the `flow` optimiser uses it.
      completes_step: Whether the network is at the end of a step after that many updates, `(steps +
        1,)`. It is false only between the stages of a `flow` step.
      on_path: The steps that the path length joins by straight lines, `(steps + 1,)`. The length at
        any other step is that up to the last of them, plus one line from there.
      eval_steps: The steps at which the networks are measured, each with its time τ, which is NaN
        in a run that has no time.
      max_curvature: The largest curvature of the objective at which the steps are stable. It is
        infinite if the curvature is not checked.
      monotone: Whether a rise of the objective shows that the steps are unstable.
      batches: The minibatches, or None for full-batch training.
      rate: The nominal learning rate. `rates` may be lower, so as to hit each time τ exactly.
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
        """The coordinate check's schedule: a few updates at the nominal rate, each measured."""
        n, eval_steps = FIRST_STEPS, dict.fromkeys(range(1, FIRST_STEPS + 1), math.nan)
        rates, complete = np.full(n, self.rate), np.ones(n + 1, bool)
        return dataclasses.replace(
            self,
            rates=rates,
            momentum=np.zeros(n),
            completes_step=complete,
            on_path=complete,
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
        """Returns the steps at which training checks the curvature against `max_curvature`.

        The curvature changes fastest early on, so the interval doubles from 4 updates to 128. Every
        eval step is included. The list is empty if the curvature is not checked.
        """
        if math.isinf(self.max_curvature):
            return []
        steps, complete = [0], np.flatnonzero(self.completes_step)
        for eval_step in self.eval_steps:
            while steps[-1] < eval_step:
                due = min(steps[-1] + np.clip(steps[-1], 4, 128), eval_step)
                steps.append(int(complete[np.searchsorted(complete, due)]))
        return steps

    def block_ranges(self) -> Iterator[tuple[int, int]]:
        """Yields `(start, stop)` steps that split training into blocks of at most `BLOCK` updates.

        Every eval step after 0 is the `stop` of a block.
        """
        step = 0
        for eval_step in self.eval_steps:
            while step < eval_step:
                start, step = step, min(eval_step, step + BLOCK)
                yield start, step

    def rows(self, start: int, stop: int) -> np.ndarray:
        """Returns the batches from step `start` to step `stop`, `(stop − start, batch size)`.

        The array has no columns in full-batch training.
        """
        if self.batches is None:
            return np.zeros((stop - start, 0), np.int32)
        return self.batches.rows(start, stop)

    def block(self, start: int, stop: int, dtype: DTypeLike = np.float32) -> Block:
        """Returns the updates from step `start` to step `stop`, of which there are at most `BLOCK`.

        The learning rates and momenta are cast to `dtype`.
        """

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
    """Returns `steps` as an integer, if a run may take that many.

    Raises:
      UserError: If it is above `MAX_STEPS`. The message ends with the sentence `cure`.
    """
    if steps > MAX_STEPS:
        raise UserError(f"Training would take more than the limit of {MAX_STEPS:,} steps. {cure}")
    return int(steps)
