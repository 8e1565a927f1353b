"""The interface through which infinitely wide networks follow the real networks' own steps.

`Matched` and `Lazy` both train such networks. A kernel can do that if the optimiser is linear, and
sampled features can if it treats each entry by itself.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. An eval step is a step at which the networks are
measured.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite.solution import SolverSnapshot, SplitOutputs
from ntk_vs_finite.limits import config_agreement, kernel_errors
from ntk_vs_finite.limits.base import LimitSnapshot, LimitSolution
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.limits.problem import LimitProblem
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.record import TrainedEnsemble
from ntk_vs_finite.training.schedule import Schedule


class StepRequest(NamedTuple):
    """What a limit asks a `StepMethod` to solve.

    Attributes:
      solver: Gives the data, the kernel and the cache.
      width: An entry of `finite.widths` that the limit belongs to.
      rate: The learning rate.
      schedule: The updates to take, and the steps at which to measure.
      starts: The twins' initial outputs, `(twins, points, outputs)` for each split.
      to_snapshots: Turns the networks at each eval step into the limit's snapshots.
      wanted: What is wanted besides the outputs, among `errors`, `fisher_trace`, `gibbs`, `ntk` and
        `modes`.
    """

    solver: KernelSolver
    width: values.Width
    rate: float
    schedule: Schedule
    starts: SplitOutputs
    to_snapshots: Callable[[Sequence[SolverSnapshot]], list[LimitSnapshot]]
    wanted: frozenset[str]


@dataclasses.dataclass(frozen=True)
class StepMethod(abc.ABC):
    """A way to train a run's infinitely wide networks without feature learning."""

    problem: LimitProblem

    @abc.abstractmethod
    def why_not(self) -> str | None:
        """Returns why it cannot follow the run's optimiser, as a clause, or None if it can."""

    @property
    @abc.abstractmethod
    def by_width(self) -> bool:
        """Whether each width has its own limit."""

    @abc.abstractmethod
    def solve(self, request: StepRequest) -> LimitSolution:
        """Trains the infinite ensemble and the twins.

        Raises:
          Diverges: If the steps are unstable at infinite width.
        """

    def compute_share(self, data: Dataset, cache: DiskCache, part: job.Part) -> None:
        """Does one process's share of any work that `solve` can then read from the cache."""
        return

    def checked_against_record(
        self, solution: LimitSolution, ensembles: Sequence[TrainedEnsemble]
    ) -> LimitSolution:
        """Adds a note to the solution if networks that the user trained do not start as its twins.

        Args:
          solution: The limit, with twins for each of the `ensembles`.
          ensembles: The recorded networks, narrowest first.
        """
        if (first := config_agreement.first_twins(ensembles[-1], solution.snapshots)) is None:
            return solution
        notes = config_agreement.check_first_steps(ensembles[-1], *first)
        return dataclasses.replace(solution, notes=[*solution.notes, *notes])


class KernelSteps(StepMethod):
    """Follows a linear optimiser, which acts on the outputs through the NTK alone."""

    def why_not(self) -> str | None:
        """Returns None, since this method raises no objection to the optimiser of a run."""
        return None

    @property
    def by_width(self) -> bool:
        """Whether each width has its own limit, because its learning rate or its NTK differs."""
        own_rates = self.problem.rate_by_member or self.problem.setup.rates_differ
        return own_rates or self.problem.kernel_varies("ntk")

    def solve(self, request: StepRequest) -> LimitSolution:
        """Trains the infinite ensemble and the twins, with sampling errors if they are wanted."""
        solve = functools.partial(self._solve, request)
        if "errors" not in request.wanted:
            return solve(request.solver)
        return kernel_errors.solve_with_errors(solve, request.solver)

    def _solve(self, request: StepRequest, solver: KernelSolver) -> LimitSolution:
        wanted, whole = request.wanted, request.solver
        dynamics = solver.under_steps(request.width, request.rate)
        solved = dynamics.solve(request.schedule, request.starts)
        constants = whole.gibbs(request.width) if "gibbs" in wanted else {}
        gibbs_notes = whole.gibbs_notes(request.width) if "gibbs" in wanted else []
        fisher_trace = solver.fisher_trace(dynamics) if "fisher_trace" in wanted else {}
        rows = jacobian.ntk_rows(len(solver.data.train))
        return LimitSolution(
            request.to_snapshots(solved.snapshots),
            constants=constants | fisher_trace,
            ntk=dynamics.ntk(rows) if "ntk" in wanted else None,
            modes=dynamics.eigenmodes() if "modes" in wanted else None,
            notes=[*solver.method.notes, *solved.notes, *gibbs_notes],
        )
