"""When a run's networks are measured: at training times τ, or after given numbers of steps.

The time τ is that of gradient flow. Under plain descent it is the sum of the learning rates.
"""

import abc
import dataclasses
import math
from typing import ClassVar

import numpy as np

from ntk_vs_finite.training.optimizers import Descent, Optimizer
from ntk_vs_finite.training.schedule import Schedule, checked_step_count


class EvalTimes(abc.ABC):
    """The moments at which a run is measured, and the unit in which its time is counted.

    Attributes:
      timed: Whether time is counted in τ, the time of gradient flow, and not in steps.
      column: The column of the tables that holds the time: `tau` or `step`.
      symbol: What stands before a time in a message, as in "τ = 3" or "step 3".
    """

    timed: ClassVar[bool]
    column: ClassVar[str]
    symbol: ClassVar[str]

    @abc.abstractmethod
    def schedule(self, rate: float) -> Schedule:
        """Returns the updates that reach every measurement, with learning rates up to `rate`.

        Raises:
          UserError: If that would take more steps than a run may have.
        """

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of measurements that the config asks for."""

    @abc.abstractmethod
    def time(self, step: int, tau: float) -> float:
        """Returns a measurement's time in the run's unit, given its step and its τ."""

    def describe(self, *times: float) -> str:
        """Returns times as words for a message, such as "τ = 0.1, 1" or "step 10"."""
        return f"{self.symbol} {', '.join(f'{time:.12g}' for time in times)}"


@dataclasses.dataclass(frozen=True)
class AtSteps(EvalTimes):
    """Measures after each number of updates in `steps`, at a constant learning rate."""

    optimizer: Optimizer
    steps: tuple[int, ...]

    timed, column, symbol = False, "step", "step"

    def __len__(self) -> int:
        return len(self.steps)

    def schedule(self, rate: float) -> Schedule:
        steps = checked_step_count(self.steps[-1], "Lower finite.steps.")
        eval_steps, max_curvature = (
            dict.fromkeys(self.steps, math.nan),
            self.optimizer.max_curvature(rate),
        )
        rates, complete = np.full(steps, rate), np.ones(steps + 1, bool)
        return Schedule(
            rates, np.zeros(steps), complete, complete, eval_steps, max_curvature, rate=rate
        )

    def time(self, step: int, tau: float) -> float:
        return step


@dataclasses.dataclass(frozen=True)
class AtTimedSteps(AtSteps):
    """Measures after each number of updates in `steps`, and reports the τ that they add up to.

    A recorded run uses it, since the user's own loop does not shorten its steps to hit a τ.
    """

    optimizer: Descent

    timed, column, symbol = True, "tau", "τ ="

    def schedule(self, rate: float) -> Schedule:
        tau_per_step = rate / self.optimizer.friction
        eval_steps = {step: float(f"{step * tau_per_step:.12g}") for step in self.steps}
        return dataclasses.replace(super().schedule(rate), eval_steps=eval_steps)

    def time(self, step: int, tau: float) -> float:
        return tau


@dataclasses.dataclass(frozen=True)
class AtTimes(EvalTimes):
    """Measures at each time in `taus`, and shortens the steps evenly to hit each one exactly."""

    optimizer: Descent
    taus: tuple[float, ...]

    timed, column, symbol = True, "tau", "τ ="

    def __len__(self) -> int:
        return len(self.taus)

    def schedule(self, rate: float) -> Schedule:
        rates, momentum, complete = [np.zeros(0)], [np.zeros(0)], [np.ones(1, bool)]
        eval_steps, steps, previous_tau = {}, 0, 0.0
        for tau in self.taus:
            for repeated in (
                self.optimizer.steps_between(previous_tau, tau, rate) if tau > previous_tau else ()
            ):
                stages = len(repeated.rates)
                steps = checked_step_count(
                    steps + stages * repeated.repeats, self.optimizer.fewer_steps
                )
                rates.append(np.tile(repeated.rates, repeated.repeats))
                momentum.append(np.tile(repeated.momentum, repeated.repeats))
                complete.append(np.tile(np.arange(stages) == stages - 1, repeated.repeats))
            eval_steps[steps], previous_tau = tau, tau
        max_curvature = self.optimizer.max_curvature(rate)
        return Schedule(
            np.concatenate(rates),
            np.concatenate(momentum),
            np.concatenate(complete),
            np.concatenate(complete),
            eval_steps,
            max_curvature,
            rate=rate,
        )

    def time(self, step: int, tau: float) -> float:
        return tau
