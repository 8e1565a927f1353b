"""The edge, where a config's names become objects. Code below asks those, and compares no name."""

import dataclasses
from typing import Self

from ntk_vs_finite import config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.own import OwnModule
from ntk_vs_finite.training.optimizers import Descent
from ntk_vs_finite.training.recipe import Recipe, StepRule
from ntk_vs_finite.training.timetable import AtSteps, AtTimes, Timetable


@dataclasses.dataclass(frozen=True)
class Study:
    """What a run trains, how, and what it is compared with.

    Building one runs none of the user's code, so that a folder opens without it.
    """

    settings: config.Settings
    model: Model
    recipe: Recipe
    step_rule: StepRule
    timetable: Timetable

    @classmethod
    def of(cls, settings: config.Settings) -> Self:
        model, recipe = _model(settings.model), Recipe.of(settings.finite)
        step_rule = StepRule.of(settings.finite, recipe.optimizer)
        study = cls(settings, model, recipe, step_rule, _timetable(settings, model, recipe))
        study._check_together()
        return study

    @property
    def weight_variances(self) -> tuple[float, ...]:
        return self.model.sweep(self.settings.model.weight_variances)

    @property
    def closed_form(self) -> bool:
        """Whether the infinite ensemble is known under gradient flow, at every τ."""
        return self.timetable.timed and self.model.analytic is not None

    @property
    def linearized(self) -> bool:
        """Whether each member's linearisation is trained too."""
        return self.settings.finite.linearized or (
            self.timetable.timed and self.model.own_reference
        )

    def costly(self, of_linearization: bool) -> frozenset[str]:
        """The costly measurements to take. A linearisation has no hidden layers and a fixed NTK."""
        if of_linearization:
            return frozenset()
        names = set(self.settings.finite.measure)
        if self.linearized:
            names.add("ntk")
        if not self.recipe.objective.quadratic:  # Only there is `JᵀJ` the Fisher information.
            names.discard("fisher_trace")
        return frozenset(names)

    def _check_together(self) -> None:
        finite = self.settings.finite
        if not self.closed_form and not finite.widths:
            raise UserError(
                "finite.widths is empty, and there is no closed form for the standard "
                "parameterisation, cross-entropy, adam, langevin or model.module. Give a width."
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


def _model(settings: config.ModelSettings) -> Model:
    layered = Layered.of(settings)
    if settings.module is None:
        return layered
    if settings.layers is not None:
        raise UserError("model.module and model.layers both describe the network. Set only one.")
    return OwnModule(settings.module)


def _timetable(settings: config.Settings, model: Model, recipe: Recipe) -> Timetable:
    if model.timed and recipe.objective.quadratic and isinstance(recipe.optimizer, Descent):
        return AtTimes(recipe.optimizer, settings.trained_taus)
    return AtSteps(recipe.optimizer, settings.finite.steps)
