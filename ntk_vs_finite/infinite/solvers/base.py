"""The interfaces of a solver, and of the training dynamics that it builds for a kernel."""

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

    Building one is free. Costly work is done when it is first needed, and then kept.

    Attributes:
      kernel: The networks' NNGP kernel and NTK.
      data: The data, in canonical order.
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
          Diverges: If a residual grows by the factor `DIVERGED`.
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
    """Dynamics that are also known under gradient flow, at any time τ."""

    @abc.abstractmethod
    def flow(self, taus: Sequence[float]) -> Solved[Moments]:
        """Returns the ensemble at each of the rising `taus`.

        A total that grows without bound is left out at τ = ∞.
        """

    @abc.abstractmethod
    def predict(self, tau: float, split: str) -> Gaussian:
        """Returns only the ensemble's outputs on one split at one time.

        Raises:
          UserError: If the solver does not converge there.
        """

    @property
    @abc.abstractmethod
    def lost_modes(self) -> int:
        """How many modes never train because their eigenvalue is lost in rounding.

        Those that repeated inputs explain are not counted.
        """


@dataclasses.dataclass(frozen=True)
class Solver(abc.ABC):
    """A way to solve the limit of any kernel on one data set.

    Attributes:
      data: The data, in canonical order.
      seed: Fixes the solver's draws.
      notes: Why this solver was chosen, if the user did not ask for it and should know.
      holds_whole_kernels: Whether its memory check leaves room for matrices over all points.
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
        """Returns the dynamics of the squared loss on the whole set, which are solved by modes."""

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
