"""The edge, where a config's names become objects. Code below asks those, and compares no name."""

import dataclasses
import math
from typing import Self

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.parameterizations import Ntk
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.training.batches import Batches, Shuffled
from ntk_vs_finite.training.optimizers import Descent, Traits
from ntk_vs_finite.training.recipe import Recipe, StepRule
from ntk_vs_finite.training.schedule import Schedule
from ntk_vs_finite.training.timetable import AtSteps, AtTimedSteps, AtTimes, Timetable

RECORDED = "recorded"  # The data.name of a run that the user trains.


@dataclasses.dataclass(frozen=True)
class Study:
    """What a run trains, how, and what it is compared with.

    Building one runs none of the user's code, so that a folder opens without it.
    """

    settings: config.Settings
    model: Model
    recipe: Recipe
    timetable: Timetable
    rules: config.Rules
    given_batches: Batches | None = None

    @classmethod
    def of(cls, settings: config.Settings, rules: config.Rules = config.Rules()) -> Self:  # noqa: B008
        settings = config.with_variances(settings, rules)
        model = _model(settings.model)
        center = model.rich if settings.model.center is None else settings.model.center
        recipe = Recipe.of(settings.finite, center)
        study = cls(settings, model, recipe, _timetable(settings, model, recipe), rules)
        study._check_together()
        return study

    def settled(self, traits: Traits, has_train_mode: bool = False) -> Self:
        """Once it is known what the optimiser does, and if the module has a training mode."""
        recipe = dataclasses.replace(self.recipe, optimizer=self.recipe.optimizer.settled(traits))
        study = dataclasses.replace(self, recipe=recipe, model=self.model.resolved(has_train_mode))
        study._check_modes()
        return study

    @property
    def recorded(self) -> bool:
        return self.settings.data.name == RECORDED

    @property
    def sparse_path(self) -> bool:
        """Whether the path is known only at some steps, so that its length is a lower bound."""
        steps = self.settings.finite.steps
        return self.recorded and len(steps) <= steps[-1]

    @property
    def weight_variances(self) -> tuple[float, ...]:
        return self.model.weight_variances(self.settings.model.weight_variances or ())

    @property
    def step_rule(self) -> StepRule:
        return StepRule.of(self.settings.finite, self.recipe.optimizer)

    def batches(self, train_size: int) -> Batches | None:
        if self.recorded or not (size := self.recipe.batch_size):
            return self.given_batches
        return Shuffled(size, train_size, self.settings.data.seed)

    def schedule(self, rate: float, train_size: int) -> Schedule:
        schedule, batches = self.timetable.schedule(rate), self.batches(train_size)
        if self.settings.finite.allow_unstable:
            return dataclasses.replace(schedule, batches=batches, limit=math.inf)
        monotone = (
            self.recipe.optimizer.monotone and batches is None and not self.model.has_train_mode
        )
        schedule = dataclasses.replace(schedule, batches=batches, monotone=monotone)
        return schedule.with_chords() if self.descends and self.rules.path_chords else schedule

    @property
    def descends(self) -> bool:
        """Whether training is stable full-batch descent, whose steps stand for gradient flow."""
        stable = not self.settings.finite.allow_unstable
        noisy = bool(self.recipe.batch_size) or self.model.has_train_mode
        return self.recipe.optimizer.memoryless and stable and not noisy

    @property
    def approaches_flow(self) -> bool:
        """Whether wide networks approach `infinite`, the closed form under gradient flow.

        With batches, momentum or unstable steps they approach only `matched`.
        """
        flows = self.descends or self.recipe.optimizer.needs_time
        return self.closed_form and (flows or not self.settings.finite.widths)

    @property
    def why_no_twins(self) -> str | None:
        """Why wide networks follow no fixed kernel, and the nearest setting where they do."""
        if self.model.analytic is None:
            return self.model.why_no_kernel
        if self.model.rich:
            return "under mup wide networks learn features, and leave their kernel; ntk keeps it"
        if not self.recipe.optimizer.linear:
            return (
                f"finite.optimizer={self.settings.finite.optimizer} is not one linear rule for "
                "every parameter's gradients; sgd and momentum are, on any schedule"
            )
        if self.recipe.weight_decay:
            return "finite.weight_decay shrinks the kernel as it goes; finite.ridge does not"
        if self.recorded and self.recipe.batch_size and self.given_batches is None:
            return "twins must take the very batches of your loop; give the Recorder its `batches`"
        return None

    @property
    def has_twins(self) -> bool:
        return self.why_no_twins is None

    @property
    def lazy(self) -> Self | None:
        """Under `mup`, the same training with no feature learning, if a kernel describes that."""
        if not self.model.rich or (model := self.model.analytic) is None:
            return None
        model = dataclasses.replace(model, parameterization=Ntk())
        recipe = dataclasses.replace(self.recipe, center=True)
        lazy = dataclasses.replace(self, model=model, recipe=recipe)
        return lazy if lazy.has_twins else None

    @property
    def closed_form(self) -> bool:
        """Whether the infinite ensemble is known under gradient flow, at every τ."""
        return self.timetable.timed and self.has_twins

    @property
    def has_user_code(self) -> bool:
        """Whether the model or the optimiser is the user's code."""
        return self.model.has_user_code or self.recipe.optimizer.has_user_code

    @property
    def rate_from_kernel(self) -> bool:
        """Whether the kernel's curvature sizes the steps, and not the first member's."""
        recipe, model = self.recipe, self.model.analytic
        if model is None or not recipe.optimizer.linear:
            return False
        if self.rules.cross_entropy_rate_from_kernel:
            return True
        plain = recipe == Recipe(recipe.objective, recipe.optimizer)
        by_member = model.timed and not model.rich and plain and not recipe.objective.quadratic
        return recipe.optimizer.has_user_code or not by_member

    @property
    def rate_by_member(self) -> bool:
        """Whether each width has the rate of its first member."""
        return not self.step_rule.fixed and not self.rate_from_kernel

    @property
    def matched_by_width(self) -> bool:
        """Whether the limit's kernel or its steps depend on the width."""
        model = self.model.analytic
        return self.rate_by_member or (model is not None and model.parameterization.ntk_by_width)

    @property
    def linearized(self) -> bool:
        """Whether each member's linearisation is trained too."""
        unasked = (
            self.timetable.timed and self.model.compared_with_linearization and not self.recorded
        )
        return self.settings.finite.linearized or unasked

    def asked(self, of_linearization: bool) -> frozenset[str]:
        """The costly measurements asked for. A linearisation has no layers, and a fixed NTK."""
        if of_linearization:
            return frozenset()
        names = set(self.settings.finite.measure)
        if self.linearized:
            names.add("ntk")
        if not self.recipe.objective.quadratic:  # Only there is `JᵀJ` the Fisher information.
            names.discard("fisher_trace")
        return frozenset(names)

    def costly(self, of_linearization: bool) -> frozenset[str]:
        """Those, and the sharpness wherever the watch makes it cheap or the run is about it."""
        cheap = self.recipe.optimizer.watched and not self.recipe.batch_size
        if not of_linearization and (cheap or self.settings.finite.allow_unstable):
            return self.asked(of_linearization) | {"sharpness"}
        return self.asked(of_linearization)

    def _check_modes(self) -> None:
        finite = self.settings.finite
        refused = {
            "finite.linearized": finite.linearized,
            "model.center": self.recipe.center,
            f"finite.optimizer={finite.optimizer}": self.recipe.optimizer.needs_whole_set,
        }
        for name, asked in refused.items():
            if asked and self.model.has_train_mode:
                raise UserError(
                    f"{name} needs one fixed function of the parameters, and model.module acts "
                    "otherwise in training, as with BatchNorm or Dropout. Leave one of them out."
                )

    def _check_together(self) -> None:
        finite = self.settings.finite
        if not self.closed_form and not finite.widths:
            raise UserError(
                "finite.widths is empty, and there is no closed form but under the ntk "
                "parameterisation, the squared objective and sgd, momentum or flow. Give a width."
            )
        if self.recipe.optimizer.needs_time and not self.timetable.timed:
            raise UserError(
                f"finite.optimizer={finite.optimizer} needs the ntk parameterisation and the "
                "squared objective."
            )
        if finite.widths and self.timetable.timed and not self.settings.trained_taus:
            raise UserError(
                f"No finite one of taus is at most finite.max_tau={finite.max_tau:g}, so the "
                "networks would never be measured. Raise finite.max_tau, or set finite.widths=()."
            )
        if self.settings.model.richness != 1 and not self.model.rich:
            raise UserError("model.richness acts only under model.parameterization=mup.")
        if self.model.rich and self.recipe.optimizer.noisy:
            raise UserError(
                f"finite.optimizer={finite.optimizer} adds noise that has no rule for "
                "model.parameterization=mup. Use sgd, momentum, flow or adam."
            )
        if self.model.rich and self.settings.infinite.nngp:
            raise UserError(
                "infinite.nngp needs a prior of a fixed size, and under mup that vanishes with "
                "width. Use model.parameterization=ntk."
            )
        if self.settings.infinite.nngp and self.model.analytic is None:
            raise UserError(f"infinite.nngp needs a kernel, and {self.model.why_no_kernel}.")
        if self.settings.infinite.nngp and not self.recipe.objective.quadratic:
            raise UserError(
                "infinite.nngp is the posterior under Gaussian noise, so it needs "
                "finite.objective=squared."
            )


def _model(settings: config.ModelSettings) -> Model:
    layered = Layered.from_config(settings)
    if settings.module is None:
        return layered
    if settings.layers is not None:
        raise UserError("model.module and model.layers both describe the network. Set only one.")
    return UserModule(settings.module)


def _timetable(settings: config.Settings, model: Model, recipe: Recipe) -> Timetable:
    if model.timed and recipe.objective.quadratic and isinstance(recipe.optimizer, Descent):
        if settings.data.name == RECORDED:
            return AtTimedSteps(recipe.optimizer, settings.finite.steps)
        return AtTimes(recipe.optimizer, settings.trained_taus)
    return AtSteps(recipe.optimizer, settings.finite.steps)
