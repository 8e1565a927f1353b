"""Everything about a run's training that its config fixes, as objects in place of names."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.training.batches import Batches, Shuffled
from ntk_vs_finite.training.eval_times import AtSteps, AtTimedSteps, AtTimes, EvalTimes
from ntk_vs_finite.training.optimizers import Descent, OptimizerTraits
from ntk_vs_finite.training.recipe import Recipe, StepRule
from ntk_vs_finite.training.schedule import Schedule

RECORDED = "recorded"  # The `data.name` of a run whose networks the user trains.


class Observed(NamedTuple):
    """What a config cannot say, and only running the user's code or reading the folder can.

    Attributes:
      optimizer: The traits of the user's optimiser.
      has_train_mode: Whether the user's module acts differently in training, as with BatchNorm.
      batches: The batches that the user's own loop took, if a `Recorder` was given them.
    """

    optimizer: OptimizerTraits = OptimizerTraits()
    has_train_mode: bool = False
    batches: Batches | None = None


@dataclasses.dataclass(frozen=True)
class TrainingSetup:
    """Which networks a run trains, how it trains them, and when it measures them.

    The finite networks and their limits both follow it. Building one runs none of the user's code,
    so that a folder opens without that code.

    Attributes:
      model: The family of networks, one for each width.
      recipe: The objective, the optimiser and the penalties.
      eval_times: When the networks are measured.
      finite: The config's `finite` section, with the widths and the number of members.
      weight_variances: The values of σw² to train at. A user's module has the one value NaN.
      seed: Fixes the initialisations.
      batch_seed: Fixes the order of the batches.
      path_chords: Whether the path of full-batch descent is measured along chords.
      recorded: Whether the user trains the networks, and we only see their outputs.
      given_batches: The batches of such a run, if they are known.
      linearized: Whether each member's linearisation is trained too.
    """

    model: Model
    recipe: Recipe
    eval_times: EvalTimes
    finite: config.FiniteSettings
    weight_variances: tuple[float, ...]
    seed: int
    batch_seed: int
    path_chords: bool
    recorded: bool
    given_batches: Batches | None
    linearized: bool = False

    @classmethod
    def from_config(
        cls, settings: config.Settings, rules: config.Rules, observed: Observed
    ) -> Self:
        """Builds the setup from settings whose variances are filled in.

        Raises:
          UserError: For an unknown name, or for settings that cannot train together.
        """
        model = _model(settings.model, rules).resolved(observed.has_train_mode)
        center = model.rich if settings.model.center is None else settings.model.center
        recipe = Recipe.from_config(settings.finite, center)
        recipe = dataclasses.replace(
            recipe, optimizer=recipe.optimizer.resolved(observed.optimizer)
        )
        setup = cls(
            model=model,
            recipe=recipe,
            eval_times=_eval_times(settings, model, recipe),
            finite=settings.finite,
            weight_variances=model.weight_variances(settings.model.weight_variances or ()),
            seed=settings.seed,
            batch_seed=settings.data.seed,
            path_chords=rules.path_chords,
            recorded=settings.data.name == RECORDED,
            given_batches=observed.batches,
        )
        _check_together(setup, settings)
        return setup

    def grid(self) -> Iterator[tuple[float, values.Width]]:
        """Yields the weight variance and the width of each ensemble."""
        return itertools.product(self.weight_variances, self.finite.widths)

    @property
    def step_rule(self) -> StepRule:
        """The rule that gives each width its learning rate."""
        return StepRule.from_config(self.finite, self.recipe.optimizer)

    @property
    def has_user_code(self) -> bool:
        """Whether the model or the optimiser is the user's code."""
        return self.model.has_user_code or self.recipe.optimizer.has_user_code

    @property
    def sparse_path(self) -> bool:
        """Whether the path is known only at some steps, so that its length is a lower bound."""
        return self.recorded and len(self.finite.steps) <= self.finite.steps[-1]

    @property
    def descends(self) -> bool:
        """Whether training is stable full-batch descent, whose steps stand for gradient flow."""
        noisy = bool(self.recipe.batch_size) or self.model.has_train_mode
        return self.recipe.optimizer.memoryless and not (noisy or self.finite.allow_unstable)

    def batches(self, train_size: int) -> Batches | None:
        """Returns the rows that each update takes, or None if every update takes all of them."""
        if self.recorded or not (size := self.recipe.batch_size):
            return self.given_batches
        return Shuffled(size, train_size, self.batch_seed)

    def schedule(self, rate: float, train_size: int) -> Schedule:
        """Lays out every update of one width, whose learning rate is `rate`."""
        batches = self.batches(train_size)
        schedule = dataclasses.replace(self.eval_times.schedule(rate), batches=batches)
        if self.finite.allow_unstable:
            return dataclasses.replace(schedule, max_curvature=math.inf)
        noisy = batches is not None or self.model.has_train_mode
        schedule = dataclasses.replace(
            schedule, monotone=self.recipe.optimizer.monotone and not noisy
        )
        return schedule.with_chords() if self.descends and self.path_chords else schedule

    def requested_measurements(self, of_linearization: bool) -> frozenset[str]:
        """Returns the costly measurements that the table should have.

        A linearisation needs none, since it has no layers and its NTK is fixed.
        """
        if of_linearization:
            return frozenset()
        names = set(self.finite.measure)
        if self.linearized:
            names.add("ntk")
        if not self.recipe.objective.quadratic:  # Only there is `JᵀJ` the Fisher information.
            names.discard("fisher_trace")
        return frozenset(names)

    def costly_measurements(self, of_linearization: bool) -> frozenset[str]:
        """Returns the costly measurements to take during training.

        They are the requested ones and the sharpness, if that is cheap because the curvature is
        watched anyway, or if the run studies unstable steps.
        """
        requested = self.requested_measurements(of_linearization)
        cheap = self.recipe.optimizer.checks_curvature and not self.recipe.batch_size
        if not of_linearization and (cheap or self.finite.allow_unstable):
            return requested | {"sharpness"}
        return requested


def is_timed(settings: config.Settings) -> bool:
    """Returns whether a run with these settings is measured at times τ, and not at steps."""
    recipe = Recipe.from_config(settings.finite, center=False)
    return _eval_times(settings, _model(settings.model, config.Rules()), recipe).timed


def _model(settings: config.ModelSettings, rules: config.Rules) -> Model:
    layered = Layered.from_config(settings)
    if settings.module is None:
        return layered
    if settings.layers is not None:
        raise UserError("model.module and model.layers both describe the network. Set only one.")
    return UserModule(settings.module, infers_layers=rules.inferred_layers)


def _eval_times(settings: config.Settings, model: Model, recipe: Recipe) -> EvalTimes:
    if model.timed and recipe.objective.quadratic and isinstance(recipe.optimizer, Descent):
        if settings.data.name == RECORDED:
            return AtTimedSteps(recipe.optimizer, settings.finite.steps)
        return AtTimes(recipe.optimizer, settings.trained_taus)
    return AtSteps(recipe.optimizer, settings.finite.steps)


def _check_together(setup: TrainingSetup, settings: config.Settings) -> None:
    """Refuses settings that are each valid, and cannot be combined."""
    finite, optimizer = setup.finite, setup.recipe.optimizer
    if optimizer.needs_time and not setup.eval_times.timed:
        raise UserError(
            f"finite.optimizer={finite.optimizer} needs the ntk parameterisation and the "
            "squared objective."
        )
    if finite.widths and setup.eval_times.timed and not settings.trained_taus:
        raise UserError(
            f"No finite one of taus is at most finite.max_tau={finite.max_tau:g}, so the "
            "networks would never be measured. Raise finite.max_tau, or set finite.widths=()."
        )
    if settings.model.richness != 1 and not setup.model.rich:
        raise UserError("model.richness acts only under model.parameterization=mup.")
    if setup.model.rich and optimizer.noisy:
        raise UserError(
            f"finite.optimizer={finite.optimizer} adds noise that has no rule for "
            "model.parameterization=mup. Use sgd, momentum, flow or adam."
        )
    need_one_mode = {
        "finite.linearized": finite.linearized,
        "model.center": setup.recipe.center,
        f"finite.optimizer={finite.optimizer}": optimizer.needs_whole_set,
    }
    for name, is_set in need_one_mode.items():
        if is_set and setup.model.has_train_mode:
            raise UserError(
                f"{name} needs one fixed function of the parameters, and model.module acts "
                "otherwise in training, as with BatchNorm or Dropout. Leave one of them out."
            )
