"""When a run is measured: at times τ, or at steps."""

import abc
import dataclasses
import math
from typing import ClassVar

import numpy as np

from ntk_vs_finite.training.optimizers import Descent, Optimizer
from ntk_vs_finite.training.schedule import Schedule, checked_step_count


class EvalTimes(abc.ABC):
    """`column` is the table's column for its time, and `symbol` stands before a value of that."""

    timed: ClassVar[bool]
    column: ClassVar[str]
    symbol: ClassVar[str]

    @abc.abstractmethod
    def schedule(self, rate: float) -> Schedule:
        """The updates that reach every measurement, at no more than that learning rate."""

    @abc.abstractmethod
    def time(self, step: int, tau: float) -> float:
        """Whichever of the two it goes by."""

    def describe(self, *times: float) -> str:
        return f"{self.symbol} {', '.join(f'{time:.12g}' for time in times)}"


@dataclasses.dataclass(frozen=True)
class AtSteps(EvalTimes):
    optimizer: Optimizer
    steps: tuple[int, ...]

    timed, column, symbol = False, "step", "step"

    def schedule(self, rate: float) -> Schedule:
        steps = checked_step_count(self.steps[-1], "Lower finite.steps.")
        eval_steps, limit = dict.fromkeys(self.steps, math.nan), self.optimizer.max_curvature(rate)
        rates, whole = np.full(steps, rate), np.ones(steps + 1, bool)
        return Schedule(rates, np.zeros(steps), whole, whole, eval_steps, limit, rate=rate)

    def time(self, step: int, tau: float) -> float:
        return step


@dataclasses.dataclass(frozen=True)
class AtTimedSteps(AtSteps):
    """A user's own loop takes whole steps, and τ follows from them."""

    optimizer: Descent

    timed, column, symbol = True, "tau", "τ ="

    def schedule(self, rate: float) -> Schedule:
        each = rate / self.optimizer.friction
        eval_steps = {step: float(f"{step * each:.12g}") for step in self.steps}
        return dataclasses.replace(super().schedule(rate), eval_steps=eval_steps)

    def time(self, step: int, tau: float) -> float:
        return tau


@dataclasses.dataclass(frozen=True)
class AtTimes(EvalTimes):
    """Steps are shortened evenly, so that each τ is hit exactly."""

    optimizer: Descent
    taus: tuple[float, ...]

    timed, column, symbol = True, "tau", "τ ="

    def schedule(self, rate: float) -> Schedule:
        rates, momentum, whole = [np.zeros(0)], [np.zeros(0)], [np.ones(1, bool)]
        eval_steps, steps, now = {}, 0, 0.0
        for tau in self.taus:
            for stride in self.optimizer.steps_between(now, tau, rate) if tau > now else ():
                stages = len(stride.rates)
                steps = checked_step_count(
                    steps + stages * stride.repeats, self.optimizer.fewer_steps
                )
                rates.append(np.tile(stride.rates, stride.repeats))
                momentum.append(np.tile(stride.momentum, stride.repeats))
                whole.append(np.tile(np.arange(stages) == stages - 1, stride.repeats))
            eval_steps[steps], now = tau, tau
        limit = self.optimizer.max_curvature(rate)
        return Schedule(
            np.concatenate(rates),
            np.concatenate(momentum),
            np.concatenate(whole),
            np.concatenate(whole),
            eval_steps,
            limit,
            rate=rate,
        )

    def time(self, step: int, tau: float) -> float:
        return tau
