"""Solves a run's kernel limits at one weight variance, each only once.

A sampled kernel is the mean over draws, which are untrained networks. They are split into groups,
whose spread gives its error. Data in canonical order is sorted by `Dataset.canonical`, so that the
order of a file's rows does not matter.
"""

import dataclasses
import functools
from collections.abc import Iterator

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.infinite.gibbs_limit import LayerInformation
from ntk_vs_finite.infinite.kernels import Kernel, SampledKernel
from ntk_vs_finite.infinite.kernels.sampled.draws import GROUPS
from ntk_vs_finite.infinite.solution import Moments, Solved
from ntk_vs_finite.infinite.solvers import Dynamics, FlowDynamics
from ntk_vs_finite.limits.problem import LimitProblem
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class KernelSolver:
    """Joins a run's kernel, recipe and solver, and keeps what several limits have in common.

    A method's `width` matters only where each width has its own kernel.

    Attributes:
      problem: The run.
      examples: The data, in canonical order.
      weight_variance: σw².
      cache: Where costly work is kept between commands.
      subset: Which draws of a sampled kernel to solve, as in `SampledKernel`. None takes all.
    """

    problem: LimitProblem
    examples: Dataset
    weight_variance: float
    cache: DiskCache = NO_CACHE
    subset: int | str | None = None
    _kernels: dict[values.Width, Kernel] = dataclasses.field(default_factory=dict, init=False)
    _gibbs: dict[values.Width, list[LayerInformation | None]] = dataclasses.field(
        default_factory=dict, init=False
    )

    @functools.cached_property
    def data(self) -> Dataset:
        """The data with one point for each prediction, as the solvers and all outputs have it."""
        return self.examples.by_prediction()

    @functools.cached_property
    def recipe(self) -> Recipe:
        """The run's recipe, as it acts on those points."""
        return self.problem.setup.by_prediction().recipe

    def kernel(self, width: values.Width = 1) -> Kernel:
        """Returns the kernel of the infinitely wide network."""
        if width not in self._kernels:
            kernel = self.problem.build_kernel(
                self.weight_variance, width, self.cache, self.examples
            )
            if isinstance(kernel, SampledKernel):
                kernel = dataclasses.replace(kernel, subset=self.subset)
            if width != 1:  # One width's draws may take gigabytes, so the last one's are let go.
                for other in self._kernels.keys() - {1}:
                    del self._kernels[other]
            self._kernels[width] = kernel
        return self._kernels[width]

    def replicates(self) -> Iterator["KernelSolver"]:
        """Yields a solver for each group of a sampled kernel's draws, then for narrower ones."""
        for subset in (*range(GROUPS), "narrower"):
            yield dataclasses.replace(self, subset=subset)

    @functools.cached_property
    def method(self) -> solvers.Solver:
        """The exact or the iterative solver. Raises UserError if it does not fit in memory."""
        settings = self.problem.settings
        return solvers.for_analysis(
            settings.infinite.solver, self.kernel(), self.data, settings.seed
        )

    @functools.cached_property
    def under_flow(self) -> FlowDynamics:
        """The dynamics under gradient flow on the squared loss."""
        return self.method.under_flow(self.kernel(), self.recipe)

    def under_steps(self, width: values.Width, rate: float) -> Dynamics:
        """Returns the dynamics under the networks' own optimiser, at that learning rate."""
        setup = self.problem.setup
        by_modes = setup.eval_times.timed and not solvers.needs_simulation(setup.recipe)
        if by_modes and not self.problem.kernel_varies("ntk"):
            return self.under_flow  # Its eigendecomposition serves the steps too.
        return self.method.under_steps(self.kernel(width), self.recipe.at(rate))

    def posterior(self, width: values.Width = 1) -> Solved[Moments]:
        """Returns the Bayesian network's posterior, unless the solver does not converge."""
        return self.method.posterior(self.kernel(width), self.problem.setup.recipe.ridge)

    def fisher_trace(self, dynamics: Dynamics) -> Estimates:
        """Returns the Fisher trace, under an objective for which it is constant."""
        if not self.problem.setup.recipe.objective.quadratic:
            return {}
        return {Key("fisher_trace"): Estimate(dynamics.fisher_trace)}

    def gibbs(self, width: values.Width = 1) -> Estimates:
        """Returns the Gibbs information of each hidden layer, which never changes in training."""
        estimates: Estimates = {}
        for layer, information in enumerate(self._gibbs_by_layer(width), start=1):
            if information is not None:
                estimates |= quantities.gibbs_layer(layer, information, bool(self.data.classes))
        return estimates

    def gibbs_notes(self, width: values.Width = 1) -> list[str]:
        """Returns a note for each hidden layer whose Gibbs information has no limit."""
        return [
            (
                f"The Gibbs information of layer {layer} keeps rising with the number of neurons, "
                "as a gated layer's does, so it has no limit."
            )
            for layer, information in enumerate(self._gibbs_by_layer(width), start=1)
            if information is None
        ]

    def _gibbs_by_layer(self, width: values.Width) -> list[LayerInformation | None]:
        width = width if self.problem.kernel_varies("nngp") else 1
        if width not in self._gibbs:
            seed, whole_kernels = self.method.seed, self.method.holds_whole_kernels
            layers = self.kernel(width).gibbs_information(self.data, seed, whole_kernels)
            self._gibbs[width] = list(layers)
        return self._gibbs[width]
