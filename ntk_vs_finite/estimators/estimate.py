"""A number together with its errors, and the jackknife that estimates them.

A member is one network of an ensemble. The jackknife computes a value again with each group of
members left out, and the spread of those replicates gives the value's error.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

MAX_GROUPS = 16  # The jackknife leaves out members in at most this many groups.
MIN_MEMBERS = 3  # A smaller ensemble has no standard errors.


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value with its errors kept apart by source.

    Estimates can be added, subtracted and scaled. If two come from the same members, as a finite
    ensemble's value and that of its infinitely wide counterparts do, the error that they share
    cancels in their difference.

    Attributes:
      value: The estimate itself.
      members: `(groups,)`, the signed error that each of the jackknife's groups of members
        contributes. It is 0 for a value that does not come from members.
      draws: The standard error from random sampling, such as a Monte Carlo integral's.
      limit: `(parts,)`, the signed parts of the error of a limit that is estimated from draws of
        untrained networks. It is 0 for a value that does not depend on such a limit.
      error_unknown: Whether the value depends on members that are too few to show their spread.
        The other errors are then only a part of the whole, and are not reported.
    """

    value: float
    members: np.ndarray | float = 0.0
    draws: float = 0.0
    limit: np.ndarray | float = 0.0
    error_unknown: bool = False

    @property
    def stderr(self) -> float:
        """The standard error from all sources, or NaN if it is unknown or the value is exact."""
        is_exact = np.ndim(self.members) == np.ndim(self.limit) == 0 and not self.draws
        if is_exact or self.error_unknown:
            return math.nan
        return math.hypot(np.linalg.norm(self.members), self.draws, np.linalg.norm(self.limit))

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value + other.value,
            self.members + other.members,
            self.draws + other.draws,
            self.limit + other.limit,
            self.error_unknown or other.error_unknown,
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(
            self.value * factor,
            self.members * factor,
            self.draws * factor,
            self.limit * factor,
            self.error_unknown,
        )

    def unpaired(self) -> "Estimate":
        """Returns the same value and error, of which no part can cancel against other members'."""
        draws = math.hypot(np.linalg.norm(self.members), self.draws)
        return dataclasses.replace(self, members=0.0, draws=draws)

    def sqrt(self) -> "Estimate":
        """Returns the square root, with errors to first order. It is NaN for a negative value."""
        root = math.sqrt(self.value) if self.value >= 0 else math.nan
        return dataclasses.replace(self * (0.5 / root if root else 0.0), value=root)


UNDEFINED = Estimate(math.nan)


def from_draws(draws: np.ndarray) -> Estimate:
    """Returns the mean of `(draws,)` independent draws. A single value counts as exact."""
    error = draws.std(ddof=1) / math.sqrt(len(draws)) if len(draws) > 1 else 0.0
    return Estimate(float(draws.mean()), draws=float(error))


def leave_out(members: int) -> np.ndarray:
    """Returns a `(groups, members)` mask of the members that each jackknife replicate keeps."""
    groups = min(members, MAX_GROUPS)
    return np.arange(members) % groups != np.arange(groups)[:, None]


def jackknife(whole: Estimate, replicates: Sequence[float], members: int) -> Estimate:
    """Returns an estimate with its errors from the members filled in.

    A replicate that leaves out `m` of `M` members has the weight `(M − m) / (m · groups)`. For
    equal groups that is the usual `(groups − 1) / groups`.

    Args:
      whole: The estimate from all members.
      replicates: Its value on each subset of `leave_out(members)`.
      members: The size of the ensemble.
    """
    sizes = leave_out(members).sum(1)
    deviations = np.subtract(replicates, np.average(replicates, weights=sizes))
    weights = sizes / ((members - sizes) * len(sizes))
    return dataclasses.replace(whole, members=deviations * np.sqrt(weights))


def debiased_jackknife(whole: Estimate, replicates: Sequence[float], members: int) -> Estimate:
    """Takes the arguments of `jackknife`, and also removes the bias that falls as 1/members.

    For groups of one member the value is `M · whole − (M − 1) · mean(replicates)`. The remaining
    bias is about the correction divided by `M − 1`, and is added to the error.
    """
    # The bias of a replicate, relative to that of the whole ensemble.
    bias_ratio = np.mean(members / leave_out(members).sum(1))
    bias = float((np.mean(replicates) - whole.value) / (bias_ratio - 1))
    return dataclasses.replace(
        jackknife(whole, replicates, members),
        value=whole.value - bias,
        draws=math.hypot(whole.draws, bias / (members - 1)),
    )


def from_members(values: np.ndarray) -> Estimate:
    """Returns the mean of `(members,)` values, with its jackknife errors if there are enough."""
    values = values.astype(np.float64)
    if len(values) < MIN_MEMBERS:
        return Estimate(float(values.mean()), error_unknown=True)
    replicates = [values[subset].mean() for subset in leave_out(len(values))]
    return jackknife(Estimate(float(values.mean())), replicates, len(values))


def from_sample(whole: Estimate, replicates: Sequence[float], draws: int, debias: bool) -> Estimate:
    """Returns an estimate from random draws, with the jackknife's error as its sampling error.

    Args:
      whole: The estimate from all draws.
      replicates: Its value on each subset of `leave_out(draws)`.
      draws: The number of draws.
      debias: Whether to remove the bias that falls as 1/draws.
    """
    error = np.linalg.norm(jackknife(whole, replicates, draws).members)
    bias = (len(replicates) - 1) * (np.mean(replicates) - whole.value) if debias else 0.0
    return Estimate(float(whole.value - bias), draws=math.hypot(error, whole.draws))
