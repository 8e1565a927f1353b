"""What a solver returns: the infinite ensemble and the members' twins, at a series of times.

A member is one finite network. Its twin is the infinitely wide network that starts from the same
outputs and takes the same steps.
"""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian

T = TypeVar("T")
SplitOutputs = Mapping[str, np.ndarray]  # `(networks, points, outputs)` for `train` and `test`.

NARROWER = 4  # A sampled limit is solved again from draws that are this many times narrower.
DIVERGED = 4.0  # Training has diverged once a residual has grown by this factor.


class Diverges(Exception):
    """The steps are unstable at infinite width, where training cannot lower the curvature."""


class Moments(NamedTuple):
    """The infinite ensemble at one time, where its outputs are Gaussian.

    Attributes:
      outputs: The mean and variance on each split. Times between which nothing has moved share
        this object, so that it is scored only once.
      untrained: The mean and variance on the test split before training.
      totals: The quantities that do not follow from the outputs, such as the path length.
      replicates: If the variances are estimated from draws, their jackknife replicates,
        `(groups, points)` for each split.
    """

    outputs: Mapping[str, Gaussian]
    untrained: Gaussian
    totals: Mapping[str, Estimate]
    replicates: Mapping[str, np.ndarray] | None = None


class NetworkSample(NamedTuple):
    """Some infinitely wide networks at one time.

    Attributes:
      train, test: Their outputs, `(networks, points, outputs)`.
      path_length: `(networks,)`, the Fisher length of the path that each has taken.
      param_distance_sq: `(networks,)`, `‖θ − θ₀‖²`.
      untrained: Their test outputs before training.
      fisher_trace: `(networks,)`, under an objective for which it depends on the outputs.
    """

    train: np.ndarray
    test: np.ndarray
    path_length: np.ndarray
    param_distance_sq: np.ndarray
    untrained: np.ndarray
    fisher_trace: np.ndarray | None = None

    def part(self, networks: slice | np.ndarray) -> "NetworkSample":
        """Returns the sample of the networks that a slice or an array of indices selects."""
        return jax.tree.map(lambda array: array[networks], self)


class SolverSnapshot(NamedTuple):
    """The infinite ensemble and the twins after some steps.

    Attributes:
      ensemble: Its moments if they are known, and otherwise a random sample of its networks. If
        all its networks are equal, as centred ones are, the sample has only one.
      twins: One network for each member, which began at that member's outputs.
    """

    ensemble: Moments | NetworkSample
    twins: NetworkSample


class Solved(NamedTuple, Generic[T]):
    """A solver's answer.

    Attributes:
      snapshots: One for each time that was asked for. If the solver does not converge at some
        time, the list ends before it.
      notes: What the reader of the table should know. If times are missing, the last says why.
    """

    snapshots: list[T]
    notes: tuple[str, ...] = ()
