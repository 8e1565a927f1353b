"""What analysis may ask of a limit, whichever way it is solved."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.training.schedule import Schedule

Outputs = Mapping[str, np.ndarray]  # `(networks, points, k)` for each split.

DIVERGED = 4.0


class Diverges(Exception):
    """The steps are unstable at infinite width, where no network can grow less sharp."""


class Moments(NamedTuple):
    """The infinite ensemble at one time, where it is Gaussian.

    Attributes:
      outputs: On each split. Times at which nothing has moved share this very object.
      untrained: On the test split, before training.
      totals: The quantities that do not follow from the outputs.
      replicates: Where the variances are from draws, the jackknife's: `(groups, points)` for each
        split.
    """

    outputs: Mapping[str, Gaussian]
    untrained: Gaussian
    totals: Mapping[str, Estimate]
    replicates: Mapping[str, np.ndarray] | None = None


class NetworkSample(NamedTuple):
    """Some infinitely wide networks at one time. Each array's first axis is the networks.

    `untrained` is their test outputs at the start.
    """

    train: np.ndarray
    test: np.ndarray
    path_length: np.ndarray
    param_distance_sq: np.ndarray
    untrained: np.ndarray

    def part(self, networks: slice) -> "NetworkSample":
        return NetworkSample(*(array[networks] for array in self))


class SolverSnapshot(NamedTuple):
    """Where some steps have led the whole infinite ensemble, and the twins.

    Where its moments are not known, the ensemble is a random sample, or else one network like all.
    """

    ensemble: Moments | NetworkSample
    twins: NetworkSample


class Dynamics(abc.ABC):
    """One infinitely wide network, on one data set, under one recipe."""

    @abc.abstractmethod
    def solve(self, schedule: Schedule, starts: Outputs) -> Iterator[SolverSnapshot]:
        """At each of the schedule's eval_steps. A twin is the network that begins at one of `starts`.

        A solver that does not converge at some mark stops before it, and leaves a note.

        Raises:
          Diverges: Once some residual has grown `DIVERGED` times over.
        """

    @abc.abstractmethod
    def ntk(self, rows: np.ndarray) -> np.ndarray:
        """Θ among those training points."""

    @abc.abstractmethod
    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Θ's eigenvalues, rising, and its `(N, modes)` eigenvectors. Null modes are left out.

        None from a solver that never has them all.
        """

    @property
    @abc.abstractmethod
    def fisher_trace(self) -> float:
        """`k Tr Θ`."""


class FlowDynamics(Dynamics):
    """A limit that is also known under gradient flow, at any τ."""

    @abc.abstractmethod
    def flow(self, taus: Sequence[float]) -> Iterator[Moments]:
        """At each of the rising `taus`. What diverges with τ is absent at infinity.

        A solver that does not converge at some τ stops before it, and leaves a note.
        """

    @abc.abstractmethod
    def predict(self, tau: float, split: str) -> Gaussian: ...

    @property
    @abc.abstractmethod
    def lost_modes(self) -> int:
        """How many modes, beyond those of repeated inputs, are rounding and never train."""
