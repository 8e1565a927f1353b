"""How a network is trained, and how long its steps are."""

import dataclasses
import math
from typing import Self

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.training import optimizers
from ntk_vs_finite.training.objectives import OBJECTIVES, Objective
from ntk_vs_finite.training.optimizers import Optimizer, introspection
from ntk_vs_finite.training.schedule import Schedule
from ntk_vs_finite.training.task import OnePrediction, Task

PATH_POINTS = 4096


@dataclasses.dataclass(frozen=True)
class Recipe:
    """It is hashable, and compiled programs depend on it.

    Attributes:
      batch_size: None for the whole training set.
      ridge, weight_decay: The objective gains `½ ridge ‖θ − θ₀‖² + ½ weight_decay ‖θ‖²`.
      center: Whether a network's outputs are taken less its initial ones.
    """

    objective: Objective
    optimizer: Optimizer
    batch_size: int | None = None
    ridge: float = 0.0
    weight_decay: float = 0.0
    center: bool = False
    task: Task = OnePrediction()

    @classmethod
    def from_config(cls, settings: config.FiniteSettings, center: bool) -> Self:
        objective = config.chosen("finite.objective", settings.objective, OBJECTIVES)()
        optimizer = optimizers.from_config(settings)
        if settings.batch_size and optimizer.needs_whole_set:
            raise UserError(
                f"finite.optimizer={settings.optimizer} {optimizer.needs_whole_set}, so it takes "
                "no finite.batch_size. Unset that, or use sgd."
            )
        ridge, decay = settings.ridge, settings.weight_decay
        return cls(objective, optimizer, settings.batch_size, ridge, decay, center)

    def at(self, rate: float) -> Self:
        """Once the learning rate is settled."""
        return dataclasses.replace(self, optimizer=self.optimizer.with_rate(rate))

    def divisor(self, points: int, train_size: int) -> float:
        """The objective is the losses of so many `points`, added up, over this."""
        summed = self.objective.summed and not self.optimizer.averaged
        return points / train_size if summed else points

    def curvature(self, largest_eigenvalue: float, points: int, train_size: int) -> float:
        """The most that the objective on some points can have, given that of the NTK among them."""
        of_loss = self.objective.curvature * largest_eigenvalue / self.divisor(points, train_size)
        return of_loss + self.ridge + self.weight_decay

    @property
    def may_decay(self) -> bool:
        """Whether training may shrink the parameters, as a user's AdamW does by itself."""
        opaque = self.optimizer.has_user_code and not self.optimizer.linear
        return bool(self.weight_decay) or opaque

    def decay_share(self, schedule: Schedule) -> float:
        """Returns the share by which decay alone would shrink the parameters. NaN if unknown."""
        share = -math.expm1(-self.weight_decay * schedule.rates.sum() / self.optimizer.friction)
        if self.optimizer.has_user_code and self.may_decay:
            share += introspection.decay_share(self.optimizer, len(schedule.rates))
        return share

    def path_rows(self, train_size: int) -> np.ndarray:
        """The training points whose outputs make the path: under batches, only so many."""
        return evenly_spaced(train_size, PATH_POINTS if self.batch_size else train_size)


@dataclasses.dataclass(frozen=True)
class StepRule:
    """The learning rate: the `fixed` one, or else one that leaves `headroom` for the curvature."""

    fixed: float | None
    headroom: float
    stability: float

    @classmethod
    def from_config(cls, settings: config.FiniteSettings, optimizer: Optimizer) -> Self:
        fixed = settings.learning_rate or optimizer.default_rate
        return cls(fixed, settings.headroom, optimizer.stability)

    def rate(self, curvature: float) -> float:
        """For a loss whose largest curvature starts at `curvature`."""
        return self.fixed or self.stability / (self.headroom * curvature)

    def check(self, curvature: float, where: str) -> None:
        largest = self.stability / curvature
        if self.rate(curvature) >= largest:
            raise UserError(
                f"finite.learning_rate={self.fixed:g} is unstable from the start: the largest "
                f"stable rate is {largest:.4g} at {where}. Leave it unset, or try "
                f"{largest / self.headroom:.2g}, since networks grow sharper as they train. To see "
                "what finite networks do beyond it, set finite.allow_unstable=True."
            )

    def shorter(self, rate: float, sharpest: float) -> str:
        """The setting to try after steps of `rate` met that share of their limit of curvature."""
        factor = 2 ** math.ceil(math.log2(2 * max(sharpest, 2)))
        if self.fixed:
            return f"finite.learning_rate={rate / factor:.3g}, for more headroom,"
        return f"finite.headroom={factor * self.headroom:g}"
