"""The interfaces of a solver, and of the training dynamics that it builds for a kernel.

A solver computes how infinitely wide networks train, which is the limit of the finite ones. The
infinite ensemble is the distribution of such networks over random initialisations. A member is one
finite network, and its twin is the infinitely wide network that starts from the same outputs and
takes the same steps. A mode is an eigenvector of the NTK on the training set, and an eval step is a
step at which the networks are measured. `Dataset.canonical` sorts the data, so that the order of a
file's rows does not matter.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.infinite.solution import Moments, Solved, SolverSnapshot, SplitOutputs
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule


@dataclasses.dataclass(frozen=True)
class Dynamics(abc.ABC):
    """How infinitely wide networks with one kernel train on one data set under one recipe.

    Constructing one computes nothing. Costly work is done when it is first needed, and is cached.

    Attributes:
      kernel: The networks' NNGP kernel and NTK.
      data: The data, in the order of `Dataset.canonical`.
      recipe: The objective, the ridge and an optimiser that is linear in the gradients.
      seed: Fixes any draws from the ensemble.
    """

    kernel: Kernel
    data: Dataset
    recipe: Recipe
    seed: int

    @abc.abstractmethod
    def solve(self, schedule: Schedule, starts: SplitOutputs) -> Solved[SolverSnapshot]:
        """Trains the infinite ensemble and the twins, with a snapshot at each of the eval steps.

        Args:
          schedule: The updates that the finite networks took.
          starts: The members' initial outputs, `(members, points, outputs)` for each split. A twin
            begins at each.

        Raises:
          Diverges: If a residual (targets minus outputs) grows by the factor `solution.DIVERGED`.
        """

    @abc.abstractmethod
    def ntk(self, rows: np.ndarray) -> np.ndarray:
        """Returns the NTK among the training points with those indices."""

    @abc.abstractmethod
    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Returns the NTK's nonzero eigenvalues, rising, and its `(points, modes)` eigenvectors.

        A solver that never has the whole spectrum returns None.
        """

    @property
    @abc.abstractmethod
    def fisher_trace(self) -> float:
        """The trace of the NTK on the training set, times the number of outputs."""


class FlowDynamics(Dynamics):
    """Dynamics that can also be solved under gradient flow, at any training time τ."""

    @abc.abstractmethod
    def flow(self, taus: Sequence[float]) -> Solved[Moments]:
        """Returns the infinite ensemble's moments at each of the times `taus`, which must increase.

        At τ = ∞, a quantity in `Moments.totals` is left out if it grows without bound.
        """

    @abc.abstractmethod
    def predict(self, tau: float, split: str) -> Gaussian:
        """Returns the mean and variance of the ensemble's outputs, without `flow`'s other results.

        Args:
          tau: The training time.
          split: `train` or `test`.

        Raises:
          UserError: If the solver does not converge at that time.
        """

    @property
    @abc.abstractmethod
    def lost_modes(self) -> int:
        """How many modes never train because their eigenvalue is lost in rounding.

        Zero eigenvalues that come from duplicate training inputs are not counted.
        """


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """A way to solve the limit of any kernel on one data set.

    Attributes:
      data: The data, in the order of `Dataset.canonical`.
      seed: Fixes the solver's draws.
      notes: Why this solver was chosen, if the user did not ask for it and should know.
      holds_whole_kernels: Whether its memory check leaves room for whole `(points, points)`
        kernel matrices.
    """

    holds_whole_kernels: ClassVar[bool]

    data: Dataset
    seed: int
    notes: tuple[str, ...] = ()

    @abc.abstractmethod
    def check_analysis(self, kernel: Kernel) -> None:
        """Raises UserError unless this machine has the memory to solve that kernel's limit."""

    @abc.abstractmethod
    def check_curvature(self) -> None:
        """Raises UserError unless this machine has the memory for `largest_eigenvalue`."""

    @abc.abstractmethod
    def under_flow(self, kernel: Kernel, recipe: Recipe) -> FlowDynamics:
        """Returns the dynamics of full-batch training on the squared loss.

        Each mode then trains independently of the others, so no update has to be simulated.
        """

    @abc.abstractmethod
    def step_by_step(self, kernel: Kernel, recipe: Recipe) -> Dynamics:
        """Returns dynamics that simulate each update, for any objective and any batches."""

    @abc.abstractmethod
    def posterior(self, kernel: Kernel, noise: float) -> Solved[Moments]:
        """Returns the Bayesian network's posterior, given Gaussian noise of that variance.

        It has one snapshot, or none if the solver does not converge.
        """

    @abc.abstractmethod
    def largest_eigenvalue(self, kernel: Kernel) -> float:
        """Returns the NTK's largest eigenvalue on the training set."""

    def under_steps(self, kernel: Kernel, recipe: Recipe) -> Dynamics:
        """Returns the cheapest dynamics that follow the recipe's own updates."""
        return (self.step_by_step if needs_simulation(recipe) else self.under_flow)(kernel, recipe)


def needs_simulation(recipe: Recipe) -> bool:
    """Whether the recipe mixes the NTK's modes, so that each update must be simulated."""
    return bool(recipe.batch_size) or not recipe.objective.quadratic
