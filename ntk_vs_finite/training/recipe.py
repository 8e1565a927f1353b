"""How a network is trained, and how long its steps are."""

import dataclasses
import math
from typing import Self

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.training.objectives import OBJECTIVES, Objective
from ntk_vs_finite.training.optimizers import OPTIMIZERS, Optimizer


@dataclasses.dataclass(frozen=True)
class Recipe:
    """It is hashable, and compiled programs depend on it."""

    objective: Objective
    optimizer: Optimizer

    @classmethod
    def of(cls, settings: config.FiniteSettings) -> Self:
        objective = config.chosen("finite.objective", settings.objective, OBJECTIVES)
        optimizer = config.chosen("finite.optimizer", settings.optimizer, OPTIMIZERS)
        return cls(objective(), optimizer.of(settings))

    def divisor(self, points: int, train_size: int) -> float:
        """The objective is the losses of so many `points`, added up, over this."""
        summed = self.objective.summed and not self.optimizer.averaged
        return points / train_size if summed else points


@dataclasses.dataclass(frozen=True)
class StepRule:
    """The learning rate: the `fixed` one, or else one that leaves `headroom` for the curvature."""

    fixed: float | None
    headroom: float
    stability: float

    @classmethod
    def of(cls, settings: config.FiniteSettings, optimizer: Optimizer) -> Self:
        fixed = settings.learning_rate or optimizer.default_rate
        return cls(fixed, settings.headroom, optimizer.stability)

    def rate(self, curvature: float) -> float:
        """For a loss whose largest curvature starts at `curvature`."""
        return self.fixed or self.stability / (self.headroom * curvature)

    def check(self, curvature: float, weight_variance: float) -> None:
        largest = self.stability / curvature
        if self.rate(curvature) >= largest:
            raise UserError(
                f"finite.learning_rate={self.fixed:g} would diverge: the largest stable rate "
                f"is {largest:.4g} at weight variance {weight_variance:g}. Leave it unset, or try "
                f"{largest / self.headroom:.2g}, since networks grow sharper as they train."
            )

    def shorter(self, rate: float, sharpest: float) -> str:
        """The setting to try after steps of `rate` met that share of their limit of curvature."""
        factor = 2 ** math.ceil(math.log2(2 * max(sharpest, 2)))
        if self.fixed:
            return f"finite.learning_rate={rate / factor:.3g}, for more headroom,"
        return f"finite.headroom={factor * self.headroom:g}"
