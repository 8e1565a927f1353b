"""What is known of a run's limits before any data is loaded or any network is trained.

A member is one network of an ensemble. Data in canonical order is sorted by `Dataset.canonical`, so
that the order of a file's rows does not matter.
"""

import dataclasses
from typing import Self

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import kernels
from ntk_vs_finite.infinite.kernels import Field, Kernel, SampledKernel
from ntk_vs_finite.limits import surveying
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.kernel_survey import KernelSurvey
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
      rate_from_kernel: Whether the curvature of the kernel's formula sets the learning rate, even
        if the limit samples the kernel. Otherwise the config sets it, or a module's mean kernel, or
        the curvature of each width's first member.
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
        kernel = kernels.choose(setup.model, *_kernel_choice(settings, setup))
        rate_from_kernel = kernels.choose(setup.model) is not None and setup.recipe.optimizer.linear
        if not rules.cross_entropy_rate_from_kernel and _is_plain_cross_entropy(setup):
            rate_from_kernel = False
        return cls(settings, setup, kernel, rate_from_kernel)

    @property
    def why_no_kernel(self) -> str | None:
        """Why the model has no kernel at infinite width, or None if it has one."""
        if self.kernel:
            return None
        return kernels.why_none(self.setup.model, *_kernel_choice(self.settings, self.setup))

    @property
    def may_sample(self) -> bool:
        """Whether the choice of the kernel depends on a survey of untrained networks."""
        model, (name, _) = self.setup.model, _kernel_choice(self.settings, self.setup)
        uniform = model.analytic is not None and model.analytic.parameterization.uniform
        return kernels.choose(model, name) is SampledKernel or (name == "auto" and uniform)

    @property
    def rate_by_member(self) -> bool:
        """Whether each width takes its learning rate from its own first member."""
        from_kernel = self.rate_from_kernel or self.setup.rate_from_module_kernel
        return not self.setup.step_rule.fixed and not from_kernel

    def build_kernel(
        self,
        weight_variance: float,
        width: values.Width = 1,
        cache: DiskCache = NO_CACHE,
        data: Dataset | None = None,
    ) -> Kernel:
        """Returns the run's kernel, which is one among the points of `Dataset.by_prediction`.

        Args:
          weight_variance: σw².
          width: An entry of `finite.widths`. It matters only where each width has its own kernel.
          cache: Where costly work is kept between commands.
          data: The data, in canonical order. A sampled kernel has no values without it.

        Raises:
          UserError: If the model has no kernel, or if its code has not been given.
        """
        if self.kernel is None:
            raise UserError(f"This run has no kernel: {self.why_no_kernel}.")
        setup, settings = self.setup.by_prediction(), self.settings
        kernel = self.kernel.from_model(setup.model, weight_variance, width, cache, settings)
        if not isinstance(kernel, SampledKernel):
            setup.model.check_code()
            return kernel
        if data is None:
            return kernel
        survey = setup.kernel_survey or surveying.survey(settings, self.setup, data)
        if survey.obstacle:
            raise UserError(f"This run's kernel cannot be sampled, because {survey.obstacle}.")
        points = data.by_prediction()
        return kernel.on_data(points, setup.recipe.objective.outputs(points), survey, settings)

    def build_rate_kernel(
        self, weight_variance: float, width: values.Width, cache: DiskCache
    ) -> Kernel:
        """Returns the kernel that sets the learning rate in a run with `rate_from_kernel`."""
        model, kind = self.setup.model, kernels.choose(self.setup.model)
        assert kind is not None
        model.check_code()
        return kind.from_model(model, weight_variance, width, cache, self.settings)

    def kernel_varies(self, field: Field) -> bool:
        """Whether each width has its own `ntk`, or its own `nngp` kernel."""
        return self.kernel is not None and self.kernel.varies_with_width(self.setup.model, field)


def _kernel_choice(settings: config.Settings, setup: TrainingSetup) -> tuple[str, KernelSurvey]:
    """Returns the `infinite.kernel` that applies to the run, and what is known of the kernel."""
    name, survey = settings.infinite.kernel, setup.kernel_survey or KernelSurvey()
    if name == "auto" and not setup.rules.sampled_kernels:
        name = "analytic"
    by_layer = any(not isinstance(width, int) for width in setup.finite.widths)
    if by_layer and not setup.model.scaled_with_width:
        obstacle = "sampling varies a single width, and finite.widths gives one for each layer"
        survey = survey._replace(obstacle=obstacle)
    return name, survey


def _is_plain_cross_entropy(setup: TrainingSetup) -> bool:
    """Whether a built-in optimiser trains under `ntk` on the whole set, with no penalty."""
    recipe, model = setup.recipe, setup.model
    plain = recipe == Recipe(recipe.objective, recipe.optimizer) and not recipe.objective.quadratic
    return plain and model.timed and not model.rich and not recipe.optimizer.has_user_code
