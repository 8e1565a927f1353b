"""Everything about a run's training that its config fixes, as objects in place of names.

A run trains one ensemble for each width and weight variance σw², and a member is one network of an
ensemble. The time τ is the sum of the learning rates so far.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.scaling.factors import OptimizerScaling
from ntk_vs_finite.scaling.module import RescaledModule
from ntk_vs_finite.training import task
from ntk_vs_finite.training.batches import Batches, Independent, Shuffled
from ntk_vs_finite.training.eval_times import AtSteps, AtTimedSteps, AtTimes, EvalTimes
from ntk_vs_finite.training.kernel_survey import KernelSurvey
from ntk_vs_finite.training.model_choice import model_from_config
from ntk_vs_finite.training.observed import DataSize, Observed
from ntk_vs_finite.training.optimizers import Descent
from ntk_vs_finite.training.recipe import Recipe, StepRule
from ntk_vs_finite.training.schedule import Schedule

MAX_JACOBIAN = 256  # The most outputs, over all positions of a sequence, for a Fisher trace.
RECORDED = "recorded"  # The `data.name` of a run whose networks the user trains.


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
      base_width: The width at which rescaling leaves the user's module or optimiser unchanged.
      exponents: How the network and the optimiser scale with width, if that was measured.
      rules: The rules of the release that began the run.
      recorded: Whether the user trains the networks, and we only see their outputs.
      given_batches: The batches of such a run, if they are known.
      data_size: The size of the data, once it is loaded.
      kernel_survey: What untrained networks have shown of the kernel, if it was surveyed.
      path_steps: The steps between which the paths of a recorded run are measured.
      ensemble_sizes: How many members each width has. It is `finite.members` unless recorded.
      rates_differ: Whether the widths of a recorded run took different learning rates.
      linearized: Whether each member's linearisation is trained too.
      pools_neurons: Whether a limit of the Gibbs information is fitted to the members' neurons.
    """

    model: Model
    recipe: Recipe
    eval_times: EvalTimes
    finite: config.FiniteSettings
    weight_variances: tuple[float, ...]
    seed: int
    batch_seed: int
    base_width: int
    exponents: Exponents | None
    rules: config.Rules
    recorded: bool
    given_batches: Batches | None
    data_size: DataSize | None = None
    kernel_survey: KernelSurvey | None = None
    path_steps: tuple[int, ...] = ()
    ensemble_sizes: tuple[int, ...] = ()
    rates_differ: bool = False
    linearized: bool = False
    pools_neurons: bool = False

    @classmethod
    def from_config(
        cls, settings: config.Settings, rules: config.Rules, observed: Observed
    ) -> Self:
        """Builds the setup from settings whose variances are filled in.

        Raises:
          UserError: For an unknown name, or for settings that cannot train together.
        """
        exponents, base_width = observed.exponents, settings.model.base_width
        size = observed.data_size
        outputs, vocabulary_size = (size.outputs, size.vocabulary_size) if size else (None, 0)
        model = model_from_config(settings, rules, exponents, outputs, vocabulary_size)
        model = model.resolved(observed.has_train_mode)
        center = settings.model.center
        if center is None:  # With a training mode, there is no one initial function to subtract.
            center = model.rich and not model.has_train_mode
        recipe = Recipe.from_config(
            settings.finite, rules, center, task.from_config(settings.data.task)
        )
        optimizer = recipe.optimizer.resolved(observed.optimizer)
        scaling = OptimizerScaling(exponents, base_width) if exponents else None
        recipe = dataclasses.replace(
            recipe,
            optimizer=optimizer,
            scaling=None if optimizer.linear else scaling,
            corpus_predictions=size.corpus * size.predictions if size else 0,
        )
        setup = cls(
            model=model,
            recipe=recipe,
            eval_times=_eval_times(settings, model, recipe),
            finite=settings.finite,
            weight_variances=model.weight_variances(settings.model.weight_variances or ()),
            seed=settings.seed,
            batch_seed=settings.data.seed,
            base_width=base_width,
            exponents=exponents,
            rules=rules,
            recorded=settings.data.name == RECORDED,
            given_batches=observed.batches,
            data_size=observed.data_size,
            kernel_survey=observed.kernel_survey,
            path_steps=observed.path_steps or settings.finite.steps,
            ensemble_sizes=observed.ensemble_sizes or (settings.finite.members,),
            rates_differ=observed.rates_differ,
        )
        _check_together(setup, settings)
        return setup

    def by_prediction(self) -> Self:
        """Returns the same training as it acts on the points of `Dataset.by_prediction`.

        The kernels and their solvers take this view, in which every point makes one prediction.
        """
        if (size := self.data_size) is None or isinstance(self.recipe.task, task.OnePrediction):
            return self
        each, batch_size = size.predictions, self.recipe.batch_size
        return dataclasses.replace(
            self,
            model=self.recipe.task.by_prediction(self.model),
            recipe=dataclasses.replace(
                self.recipe, task=task.OnePrediction(), batch_size=batch_size and batch_size * each
            ),
            data_size=DataSize(size.train * each, size.test * each, size.outputs),
        )

    def grid(self) -> Iterator[tuple[float, values.Width]]:
        """Yields the weight variance and the width of each ensemble."""
        return itertools.product(self.weight_variances, self.finite.widths)

    @property
    def trial_width(self) -> values.Width:
        """A width that the model is known to accept, at which to trace or try it."""
        return self.finite.widths[0] if self.finite.widths else self.base_width

    @property
    def step_rule(self) -> StepRule:
        """The rule that gives each width its learning rate."""
        return StepRule.from_config(self.finite, self.recipe.optimizer)

    @property
    def has_user_code(self) -> bool:
        """Whether the model or the optimiser is the user's code."""
        return self.model.has_user_code or self.recipe.optimizer.has_user_code

    @property
    def scales_optimizer(self) -> bool:
        """Whether the optimiser needs factors of its own to act alike at every width."""
        optimizer = self.recipe.optimizer
        scalable = not (optimizer.linear or optimizer.noisy)
        return scalable and self.model.scaled_with_width and self.rules.measured_scaling

    @property
    def rate_from_module_kernel(self) -> bool:
        """Whether the mean kernel of a user's module sets the learning rates."""
        unset = self.recipe.optimizer.linear and not self.step_rule.fixed
        return unset and isinstance(self.model, UserModule) and self.rules.measured_scaling

    @property
    def lacks_start(self) -> bool:
        """Whether the user trained the networks, and saved none of them at step 0."""
        return self.recorded and self.finite.steps[0] > 0

    @property
    def sparse_path(self) -> bool:
        """Whether the outputs are known only at some steps, which understates their path length."""
        return self.recorded and len(self.path_steps) <= self.finite.steps[-1]

    @property
    def jacobian_is_affordable(self) -> bool:
        """Whether there is time for a backward pass from each output, for the Fisher trace."""
        size = self.data_size
        return not size or size.predictions == 1 or size.predictions * size.outputs <= MAX_JACOBIAN

    @property
    def descends(self) -> bool:
        """Whether training is stable full-batch descent, whose steps stand for gradient flow."""
        noisy = bool(self.recipe.batch_size) or self.model.has_train_mode
        return self.recipe.optimizer.memoryless and not (noisy or self.finite.allow_unstable)

    def batches(self, train_size: int) -> Batches | None:
        """Returns the rows that each update takes, or None if every update takes all of them."""
        if self.recorded or not (size := self.recipe.batch_size):
            return self.given_batches
        if self.data_size and self.data_size.corpus:
            return Independent(size, self.data_size.corpus, self.batch_seed)
        return Shuffled(size, train_size, self.batch_seed)

    def schedule(self, rate: float, train_size: int, clock: float = 1.0) -> Schedule:
        """Lays out every update of one width.

        Args:
          rate: The width's learning rate.
          train_size: The number of training examples.
          clock: The time τ that a sum of learning rates of 1 stands for at this width.
        """
        schedule = self._schedule(rate * clock, train_size)
        if self.sparse_path:  # The limit's path is cut into the same chords as the networks' is.
            on_path = np.isin(np.arange(len(schedule.on_path)), self.path_steps)
            schedule = dataclasses.replace(schedule, on_path=on_path)
        return dataclasses.replace(
            schedule,
            rates=schedule.rates / clock,
            max_curvature=schedule.max_curvature * clock,
            rate=rate,
        )

    def _schedule(self, rate: float, train_size: int) -> Schedule:
        batches = self.batches(train_size)
        schedule = dataclasses.replace(self.eval_times.schedule(rate), batches=batches)
        if self.finite.allow_unstable:
            return dataclasses.replace(schedule, max_curvature=math.inf)
        noisy = batches is not None or self.model.has_train_mode
        schedule = dataclasses.replace(
            schedule, monotone=self.recipe.optimizer.monotone and not noisy
        )
        return schedule.with_chords() if self.descends and self.rules.path_chords else schedule

    def requested_measurements(self, of_linearization: bool) -> frozenset[str]:
        """Returns the costly measurements that the table should have.

        A linearisation needs none, since it has no layers and its NTK is fixed.
        """
        if of_linearization:
            return frozenset()
        names = set(self.finite.measure)
        if self.linearized:
            names.add("ntk")
        if not (self.recipe.objective.quadratic or self.rules.fisher_trace_for_any_objective):
            names.discard("fisher_trace")
        if not self.jacobian_is_affordable:
            names.discard("fisher_trace")
        return frozenset(names)

    def costly_measurements(self, of_linearization: bool) -> frozenset[str]:
        """Returns the costly measurements to take during training.

        They are the requested ones and the sharpness, if that is cheap because the curvature is
        watched anyway, or if the run studies unstable steps. A sample of the neurons goes with the
        Gibbs information, if a limit will pool them.
        """
        requested = self.requested_measurements(of_linearization)
        if self.pools_neurons and "gibbs" in requested:
            requested |= {"neuron_sample"}
        cheap = self.recipe.optimizer.checks_curvature and not self.recipe.batch_size
        if not of_linearization and (cheap or self.finite.allow_unstable):
            return requested | {"sharpness"}
        return requested


def is_timed(settings: config.Settings) -> bool:
    """Returns whether a run with these settings is measured at times τ, and not at steps."""
    rules = config.Rules(measured_scaling=False)
    recipe = Recipe.from_config(settings.finite, rules, center=False, task=task.OnePrediction())
    model = model_from_config(settings, rules)
    return _eval_times(settings, model, recipe).timed


def _eval_times(settings: config.Settings, model: Model, recipe: Recipe) -> EvalTimes:
    has_tau = model.timed and recipe.objective.quadratic and not settings.finite.count_steps
    if has_tau and isinstance(recipe.optimizer, Descent):
        if settings.data.name == RECORDED:
            return AtTimedSteps(recipe.optimizer, settings.finite.steps)
        return AtTimes(recipe.optimizer, settings.trained_taus)
    return AtSteps(recipe.optimizer, settings.finite.steps)


def _check_together(setup: TrainingSetup, settings: config.Settings) -> None:
    """Refuses settings that are each valid, and cannot be combined."""
    finite, optimizer = setup.finite, setup.recipe.optimizer
    if optimizer.needs_time and finite.count_steps:
        raise UserError(
            f"finite.optimizer={finite.optimizer} follows the same path at any learning rate, so "
            "it has no steps to count and no best rate. Use sgd, or set finite.count_steps=False."
        )
    if optimizer.needs_time and not setup.eval_times.timed:
        raise UserError(
            f"finite.optimizer={finite.optimizer} follows gradient flow to a time τ, which a run "
            "has only under finite.objective=squared and with the ntk or mup parameterisation or a "
            "module. Use those, or finite.optimizer=sgd."
        )
    if finite.widths and setup.eval_times.timed and not settings.trained_taus:
        raise UserError(
            "The networks would never be measured, since no finite one of taus is at most "
            f"finite.max_tau={finite.max_tau:g}. Add such a time to taus."
        )
    if settings.model.richness != 1 and not setup.model.rich:
        raise UserError(
            "model.richness acts only under model.parameterization=mup. Set that too, or leave "
            "model.richness at 1."
        )
    if optimizer.noisy and (setup.model.rich or isinstance(setup.model, RescaledModule)):
        raise UserError(
            f"finite.optimizer={finite.optimizer} adds noise, for which "
            f"model.parameterization={settings.model.parameterization} has no scaling with width. "
            "Unset model.parameterization, or use sgd, momentum or adam."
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
                "differently in training, as with BatchNorm or Dropout. Unset that key, or take "
                "those layers out of the module."
            )
