"""The interface of a limit.

A limit is anything that finite networks are compared with. Each one says whether it applies to a
run, and yields outputs of the same kind as real networks do. Analysis scores them with the same
estimators, and neither it nor the report needs to know which limit they came from.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. A gap is a quantity's value at a finite width minus its
value in the limit, or the distance between their outputs. The time τ is the sum of the learning
rates so far. Data in canonical order is sorted by `Dataset.canonical`, so that the order of a
file's rows does not matter.
"""

import abc
import dataclasses
import enum
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.limits.problem import LimitProblem
from ntk_vs_finite.runtime import job
from ntk_vs_finite.scoring import sampled
from ntk_vs_finite.scoring.quantities import Estimates
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble


class Role(enum.IntEnum):
    """How a limit relates to the networks. The figures draw the lowest role in black."""

    APPROACHED = 0  # Ever wider networks tend to it.
    IDEALIZED = 1  # They would tend to it if their steps followed gradient flow.
    SAME_WIDTH = 2  # It has the networks' own width, so it is no limit of theirs and is not drawn.
    CONTRAST = 3  # It is another predictor, which is drawn beside them.


class Wording(NamedTuple):
    """What the report says of a limit from which the gaps are taken.

    Attributes:
      title: The page's title.
      phrase: Its name in a sentence such as "within 5% of …".
      meaning: An explanation for a reader who meets it for the first time.
      distance: The label of `output_rms`.
    """

    title: str
    phrase: str = ""
    meaning: str = ""
    distance: str = ""


class FittedOutputs(NamedTuple):
    """A limit at one time, where it is fitted to the trained networks and not solved.

    Attributes:
      outputs: The mean and variance of the limit's outputs on each split.
      estimates: The limit's quantities, which the fit has already scored.
      steps: For each width in the fit, the step at which it reached this time.
      distances: For each width, how far its members' outputs lie from the mean. It is empty where
        single members do not approach the mean.
    """

    outputs: Mapping[str, Gaussian]
    estimates: Estimates
    steps: Mapping[int, int]
    distances: Mapping[int, Estimates]


@dataclasses.dataclass(frozen=True)
class LimitSnapshot:
    """A limit at one time.

    Attributes:
      step: The number of updates so far, or None for a limit that takes no steps.
      tau: The time, or NaN in a run that has none.
      ensemble: The infinite ensemble, as Gaussian moments, as a sample of networks or as a fit.
        It is None for a limit that has only counterparts.
      counterparts: For each width, a measurement with one network for each member, such as the
        members' twins. A member and its counterpart share their noise, which cancels in the gap.
    """

    step: int | None
    tau: float
    ensemble: Moments | NetworkSample | FittedOutputs | None = None
    counterparts: Mapping[int, Measurement] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class LimitSolution:
    """A limit through time.

    Attributes:
      snapshots: The limit at each time that it reaches.
      width: The width that it belongs to, or None if it is the same for all.
      constants: Quantities that never change in this limit, such as its Gibbs information.
      ntk: Its NTK among the points on which the members' own NTKs are recorded.
      modes: The NTK's eigenvalues and `(points, modes)` eigenvectors, for the table of modes.
      notes: What the reader of the table should know, such as why a time is missing.
      groups: For a limit that is estimated from draws of untrained networks, the same solution from
        each of several independent and equally large groups of those draws. Analysis takes the
        limit's errors from them. They need only `snapshots`, `ntk`, and those `constants` that have
        no error of their own. A time that one of them does not reach gets no rows.
      narrower: The same solution from other draws, `sampled.NARROWER` times narrower. It gives the
        error that is due to the draws' finite width.
      draws: The number of draws in all `groups` together.
      has_floor: Whether the networks stay random at any width, and so never reach this limit.
    """

    snapshots: Sequence[LimitSnapshot] = ()
    width: int | None = None
    constants: Estimates = dataclasses.field(default_factory=dict)
    ntk: np.ndarray | None = None
    modes: tuple[np.ndarray, np.ndarray] | None = None
    notes: Sequence[str] = ()
    groups: Sequence["LimitSolution"] = ()
    narrower: "LimitSolution | None" = None
    draws: int = 0
    has_floor: bool = False

    @property
    def replicates(self) -> "sampled.Replicates[LimitSolution] | None":
        """The solution as each set of draws gives it, or None if it is not sampled."""
        return sampled.Replicates(self, self.groups, self.narrower) if self.groups else None


@dataclasses.dataclass(frozen=True)
class LimitInputs:
    """What a limit is solved from, at one weight variance.

    Attributes:
      data: The data, in canonical order and with one point for each prediction.
      solver: Solves kernel limits. All limits share it, and so share one eigendecomposition.
      widths: The entries of `finite.widths` that are asked for.
      ensembles: The widths whose training has begun, narrowest first.
      taus: The times for a limit that is known at any τ.
      only_step: If set, only the outputs at that step are wanted, and not a whole table.
      trained: The real networks' quantities by step, and then by width.
    """

    data: Dataset
    solver: KernelSolver
    widths: Sequence[values.Width]
    ensembles: Sequence[TrainedEnsemble]
    taus: Sequence[float]
    only_step: int | None = None
    trained: Mapping[int, Mapping[int, Estimates]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Limit(abc.ABC):
    """One thing that networks are compared with. To add one, subclass it and add it to `LIMITS`.

    Attributes:
      problem: The run.
      name: The `ensemble` of its rows in `results.csv`.
      label: Its name in a figure's legend.
      caption: A sentence that explains its line in a figure's caption.
      counterpart: The `ensemble` of its counterparts' rows, if it has counterparts.
      fitted: Whether it is fitted to the trained networks, and so needs their regime.
      takes_steps: Whether it is known at the networks' steps, and not at any τ.
      uses_solver: Whether it solves a kernel, which must then fit in memory.
    """

    name: ClassVar[str]
    label: ClassVar[str]
    caption: ClassVar[str] = ""
    counterpart: ClassVar[str | None] = None
    fitted: ClassVar[bool] = False
    takes_steps: ClassVar[bool] = True
    uses_solver: ClassVar[bool] = False

    problem: LimitProblem

    @abc.abstractmethod
    def why_not(self) -> str | None:
        """Returns why it does not apply to the run, as a clause, or None if it does."""

    @abc.abstractmethod
    def solve(self, inputs: LimitInputs) -> Iterator[LimitSolution]:
        """Yields one solution, or one for each width if the limit depends on the width."""

    @property
    def requested_by(self) -> str | None:
        """The config key that asks for it, if one does. It is then an error if it cannot apply."""
        return None

    @property
    def wanted(self) -> bool:
        """Whether the table gets its rows wherever it applies."""
        return True

    @property
    def role(self) -> Role:
        """How it relates to the networks of this run."""
        return Role.CONTRAST

    @property
    def wording(self) -> Wording | None:
        """The report's words for gaps from it, or None if no gap is ever taken from it."""
        return None

    @property
    def by_width(self) -> bool:
        """Whether each width has its own limit."""
        return False

    def in_regime(self, regime: str | None) -> Self:
        """Returns the limit for networks in that measured regime. Only a `fitted` one differs."""
        return self

    def why_not_quantity(self, quantity: str) -> str | None:
        """Returns why it may lack a quantity that the networks have, as a clause, or None."""
        return None

    def compute_share(self, data: Dataset, cache: DiskCache, part: job.Part) -> None:
        """Does one process's share of any work that `solve` can then read from the cache.

        Only the first process of a job solves a limit, but each of them calls this beforehand.
        """
        return

    def snapshot(self, inputs: LimitInputs) -> LimitSnapshot:
        """Returns the limit at the one time that `inputs` asks for.

        Raises:
          UserError: If it has no value there. The message is the note that says why.
        """
        notes: list[str] = []
        for solution in self.solve(inputs):
            if solution.snapshots:
                return solution.snapshots[-1]
            notes += solution.notes
        raise UserError(notes[-1] if notes else f"This run has no {self.name} at that time.")
