"""Every update of a run, laid out before the first is taken."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite.config.limits import MAX_STEPS
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.training.batches import Batches

FIRST_STEPS = 3  # The updates that show a network's regime.
BLOCK = 256  # The most updates in one call of a compiled program.


class Block(NamedTuple):
    """The next `length` updates, in arrays padded to `BLOCK` rows.

    `on_path` is before each, and has one more for after the last. `batches` has no columns where
    every update takes the whole training set.
    """

    rates: np.ndarray
    decays: np.ndarray
    on_path: np.ndarray
    batches: np.ndarray
    length: np.ndarray


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The same for every member, twin and linearisation of a width.

    Attributes:
      rates, decays: `(steps,)`, each update's learning rate, and its momentum under `flow`.
      on_path: `(steps + 1,)`, whether the parameters after that many updates are a point of the
        path. The stages inside a `flow` step are not.
      marks: The steps at which to measure, each with its τ, or with NaN in a run that has none.
      limit: The curvature up to which the steps are stable. Infinite where none is watched.
      monotone: Whether a rise of the objective shows that the steps are unstable.
      batches: None for the whole training set.
      rate: The learning rate, which a run that must hit times τ shortens.
    """

    rates: np.ndarray
    decays: np.ndarray
    on_path: np.ndarray
    marks: dict[int, float]
    limit: float
    monotone: bool = False
    batches: Batches | None = None
    rate: float = math.nan

    @property
    def opening(self) -> "Schedule":
        """The first few updates at the whole learning rate, each with a mark."""
        n, marks = FIRST_STEPS, dict.fromkeys(range(1, FIRST_STEPS + 1), math.nan)
        rates, on_path = np.full(n, self.rate), np.ones(n + 1, bool)
        return dataclasses.replace(
            self, rates=rates, decays=np.zeros(n), on_path=on_path, marks=marks
        )

    def watches(self) -> list[int]:
        """When to look at the curvature: often while it moves fast, and at every mark."""
        if math.isinf(self.limit):
            return []
        steps, whole = [0], np.flatnonzero(self.on_path)
        for mark in self.marks:
            while steps[-1] < mark:
                due = min(steps[-1] + np.clip(steps[-1], 4, 128), mark)
                steps.append(int(whole[np.searchsorted(whole, due)]))
        return steps

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first and the last step of blocks that lead through every mark."""
        step = 0
        for mark in self.marks:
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
            padded(self.decays[start:stop].astype(dtype)),
            padded(self.on_path[start : stop + 1]),
            padded(self.rows(start, stop)),
            np.asarray(stop - start, np.int32),
        )


def allowed(steps: float, cure: str) -> int:
    if steps > MAX_STEPS:
        raise UserError(f"Training would take more than the limit of {MAX_STEPS:,} steps. {cure}")
    return int(steps)
