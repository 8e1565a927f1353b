"""What is known of a run's limits before any data is loaded or any network is trained."""

import dataclasses
from typing import Self

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import kernels
from ntk_vs_finite.infinite.kernels import Field, Kernel
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.setup import TrainingSetup


@dataclasses.dataclass(frozen=True)
class LimitProblem:
    """A run as a limit sees it when it decides whether it applies.

    Attributes:
      settings: The run's config.
      setup: What the run trains, and how.
      kernel: The class that gives the kernels of the untrained networks at infinite width, or None
        if no class applies to this model.
      rate_from_kernel: Whether that kernel's curvature sets the learning rate. Otherwise the config
        sets it, or the curvature of each width's first member does.
    """

    settings: config.Settings
    setup: TrainingSetup
    kernel: type[Kernel] | None
    rate_from_kernel: bool

    @classmethod
    def from_config(
        cls, settings: config.Settings, rules: config.Rules, setup: TrainingSetup
    ) -> Self:
        """Chooses the kernel, and with it where the learning rate comes from."""
        kernel = kernels.choose(setup.model)
        rate_from_kernel = kernel is not None and setup.recipe.optimizer.linear
        if not rules.cross_entropy_rate_from_kernel and _is_plain_cross_entropy(setup):
            rate_from_kernel = False
        return cls(settings, setup, kernel, rate_from_kernel)

    @property
    def why_no_kernel(self) -> str | None:
        """Why the model has no kernel at infinite width, or None if it has one."""
        return None if self.kernel else kernels.why_none(self.setup.model)

    @property
    def rate_by_member(self) -> bool:
        """Whether each width takes its learning rate from its own first member."""
        return not self.setup.step_rule.fixed and not self.rate_from_kernel

    def build_kernel(
        self, weight_variance: float, width: values.Width = 1, cache: DiskCache = NO_CACHE
    ) -> Kernel:
        """Returns the run's kernel. The width matters only where each width has its own.

        Raises:
          UserError: If the model has no kernel, or if its code has not been given.
        """
        if self.kernel is None:
            raise UserError(f"This run has no kernel: {self.why_no_kernel}.")
        model = self.setup.model
        model.check_code()
        return self.kernel.from_model(model, weight_variance, width, cache, self.settings)

    def kernel_varies(self, field: Field) -> bool:
        """Whether each width has its own `ntk`, or its own `nngp` kernel."""
        return self.kernel is not None and self.kernel.varies_with_width(self.setup.model, field)


def _is_plain_cross_entropy(setup: TrainingSetup) -> bool:
    """Whether a built-in optimiser trains under `ntk` on the whole set, with no penalty."""
    recipe, model = setup.recipe, setup.model
    plain = recipe == Recipe(recipe.objective, recipe.optimizer) and not recipe.objective.quadratic
    return plain and model.timed and not model.rich and not recipe.optimizer.has_user_code
