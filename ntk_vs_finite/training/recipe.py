"""How a network is trained, and the rule that chooses its learning rate."""

import dataclasses
import math
from typing import Self

import jax
import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.scaling.factors import OptimizerFactors, OptimizerScaling
from ntk_vs_finite.training import optimizers
from ntk_vs_finite.training.objectives import OBJECTIVES, Objective
from ntk_vs_finite.training.optimizers import Optimizer, introspection
from ntk_vs_finite.training.schedule import Schedule
from ntk_vs_finite.training.task import OnePrediction, Task

PATH_POINTS = 4096  # With batches, the path length is measured on at most this many examples.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What training minimises, and how. The finite networks and their limits both follow it.

    It is a static argument of compiled programs, so it must be hashable.

    Attributes:
      objective: The loss of one prediction.
      optimizer: The rule that turns gradients into updates.
      batch_size: The number of examples in each update, or None for the whole training set.
      ridge: The objective gains `½ ridge ‖θ − θ₀‖²`.
      weight_decay: The objective gains `½ weight_decay ‖θ‖²`, unless the optimiser decouples it.
      center: Whether a network's initial outputs are subtracted from its outputs.
      task: Which predictions an example makes.
      scaling: How an optimiser that is not linear is rescaled with width, if that was measured.
      corpus_predictions: The number of predictions in the whole training text, if the networks are
        measured on only a sample of it, and otherwise 0.
    """

    objective: Objective
    optimizer: Optimizer
    batch_size: int | None = None
    ridge: float = 0.0
    weight_decay: float = 0.0
    center: bool = False
    task: Task = OnePrediction()
    scaling: OptimizerScaling | None = None
    corpus_predictions: int = 0

    @classmethod
    def from_config(
        cls, settings: config.FiniteSettings, rules: config.Rules, center: bool, task: Task
    ) -> Self:
        """Builds the recipe from the keys under `finite`, the rules, the centring and the task.

        Raises:
          UserError: For an unknown name, or for batches under an optimiser that cannot take them.
        """
        objective = config.chosen("finite.objective", settings.objective, OBJECTIVES)()
        optimizer = optimizers.from_config(settings, rules)
        if settings.batch_size and optimizer.needs_whole_set:
            raise UserError(
                f"finite.optimizer={settings.optimizer} {optimizer.needs_whole_set}, so it takes "
                "no finite.batch_size. Unset that, or use sgd."
            )
        ridge, decay = settings.ridge, settings.weight_decay
        return cls(objective, optimizer, settings.batch_size, ridge, decay, center, task)

    def at(self, rate: float) -> Self:
        """Returns the recipe whose optimiser has this learning rate."""
        return dataclasses.replace(self, optimizer=self.optimizer.with_rate(rate))

    def optimizer_factors(
        self, model: Model, width: values.Width, params: Params, x: jax.Array, outputs: int
    ) -> OptimizerFactors | None:
        """Returns the factors that rescale the optimiser with width and depth, or None.

        The gradient's factor applies to the gradient of γ² times the objective, where γ is the
        `Model.gain` by which the network divides its outputs.

        Args:
          model: The family of networks.
          width: An entry of `finite.widths`.
          params: Parameters of that width, of which only the structure matters.
          x: Any batch of inputs, `(batch, *shape)`.
          outputs: The number of outputs for each point.
        """
        if self.optimizer.linear:  # The parameters' units, and the objective's γ², scale it.
            return None
        factors = self._width_factors(model, width, params, x, outputs)
        if not model.branches or self.optimizer.noisy:  # Langevin's steps are those of descent.
            return factors
        relative_steps = self.scaling is not None and self.scaling.exponents.relative_steps
        factors = factors or OptimizerFactors.ones_like(params)
        return factors.with_branches(model.branches, relative_steps)

    def _width_factors(
        self, model: Model, width: values.Width, params: Params, x: jax.Array, outputs: int
    ) -> OptimizerFactors | None:
        if self.scaling is not None:
            gain, units = model.gain(width), model.parameter_units(width, params)
            factors = self.scaling.factors(values.last_width(width), gain, units)
            return factors._replace(gradient=jax.tree.map(lambda f: f / gain**2, factors.gradient))
        if (rates := model.adaptive_rates(width, outputs, x)) is None:
            return None
        inverse = jax.tree.map(lambda rate: 1 / rate, rates)
        return OptimizerFactors(gradient=inverse, update=rates, initial=inverse)

    def divisor(self, points: int, train_size: int) -> float:
        """Returns what a batch's summed loss is divided by, to estimate the whole objective.

        Args:
          points: The number of predictions in the batch.
          train_size: The number in the training set. If that is only a sample of a text, the
            objective is still that of the whole text.
        """
        summed = self.objective.summed and not self.optimizer.averaged
        return points / (self.corpus_predictions or train_size) if summed else points

    def curvature(self, largest_eigenvalue: float, points: int, train_size: int) -> float:
        """Returns the largest curvature that an infinitely wide network's objective can have.

        Args:
          largest_eigenvalue: That of the NTK among the predictions of a batch.
          points: The number of predictions in the batch.
          train_size: The number in the whole training set.
        """
        from_loss = self.objective.curvature * largest_eigenvalue / self.divisor(points, train_size)
        return from_loss + self.ridge + self.weight_decay

    @property
    def may_decay(self) -> bool:
        """Whether training may shrink the parameters, as a user's AdamW does by itself."""
        opaque = self.optimizer.has_user_code and not self.optimizer.linear
        return bool(self.weight_decay) or opaque

    def decay_share(self, schedule: Schedule) -> float:
        """Returns the fraction by which weight decay alone would shrink the parameters.

        The fraction is that over the whole schedule. It is NaN if it is not known.
        """
        share = -math.expm1(-self.weight_decay * schedule.rates.sum() / self.optimizer.friction)
        if self.optimizer.has_user_code and self.may_decay:
            share += introspection.decay_share(self.optimizer, len(schedule.rates), schedule.rate)
        return share

    def path_rows(self, train_size: int) -> np.ndarray:
        """Returns the training examples on which the length of the outputs' path is measured."""
        return evenly_spaced(train_size, PATH_POINTS if self.batch_size else train_size)


@dataclasses.dataclass(frozen=True)
class StepRule:
    """Chooses a learning rate from the objective's initial curvature, unless one is fixed.

    Attributes:
      fixed: The learning rate of all widths, or None to choose one for each.
      headroom: The factor by which the curvature may grow before a chosen rate turns unstable.
      stability: The optimiser's largest stable product of learning rate and curvature.
    """

    fixed: float | None
    headroom: float
    stability: float

    @classmethod
    def from_config(cls, settings: config.FiniteSettings, optimizer: Optimizer) -> Self:
        """Builds the rule for this optimiser from the keys under `finite`."""
        fixed = settings.learning_rate or optimizer.default_rate
        return cls(fixed, settings.headroom, optimizer.stability)

    def rate(self, curvature: float) -> float:
        """Returns the learning rate, given the largest initial curvature of the objective."""
        return self.fixed or self.stability / (self.headroom * curvature)

    def check(self, curvature: float, where: str) -> None:
        """Raises UserError if the rate is unstable at this initial curvature.

        Args:
          curvature: The largest eigenvalue of the objective's Hessian before training.
          where: Which networks have it, in words for the message, such as "σw² = 2".
        """
        largest = self.stability / curvature
        if self.rate(curvature) >= largest:
            raise UserError(
                f"finite.learning_rate={self.fixed:g} is unstable from the start: the largest "
                f"stable rate is {largest:.4g} at {where}. Leave it unset, or try "
                f"{largest / self.headroom:.2g}, since the curvature of the loss grows in "
                "training. To see what finite networks do beyond it, set "
                "finite.allow_unstable=True."
            )

    def shorter(self, rate: float, sharpest: float) -> str:
        """Returns, in words for a message, the setting to try after training turned unstable.

        Args:
          rate: The learning rate that was unstable.
          sharpest: The curvature that was reached, over the largest stable one at that rate.
        """
        factor = 2 ** math.ceil(math.log2(2 * max(sharpest, 2)))
        if self.fixed:
            return f"finite.learning_rate={rate / factor:.3g}"
        return f"finite.headroom={factor * self.headroom:g}"
