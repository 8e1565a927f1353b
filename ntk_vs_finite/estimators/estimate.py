"""A number that carries its errors, and the jackknife that finds them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

MAX_GROUPS = 16


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A value with its errors by source, so that what two estimates share cancels between them.

    Attributes:
      members: `(groups,)`, the error that each group of members brings. 0 with no members.
      draws: The standard error of seeded sampling.
    """

    value: float
    members: np.ndarray | float = 0.0
    draws: float = 0.0

    @property
    def stderr(self) -> float:
        """NaN where the value is exact."""
        if np.ndim(self.members) == 0 and not self.draws:
            return math.nan
        return math.hypot(np.linalg.norm(self.members), self.draws)

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value + other.value, self.members + other.members, self.draws + other.draws
        )

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + other * -1.0

    def __mul__(self, factor: float) -> "Estimate":
        return Estimate(self.value * factor, self.members * factor, self.draws * factor)

    def sqrt(self) -> "Estimate":
        root = math.sqrt(self.value) if self.value >= 0 else math.nan
        return dataclasses.replace(self * (0.5 / root if root else 0.0), value=root)


UNDEFINED = Estimate(math.nan)


def from_draws(draws: np.ndarray) -> Estimate:
    """The mean of independent draws, `(draws,)`. A single one is a quadrature's exact value."""
    error = draws.std(ddof=1) / math.sqrt(len(draws)) if len(draws) > 1 else 0.0
    return Estimate(float(draws.mean()), draws=float(error))


def leave_out(members: int) -> np.ndarray:
    """`(groups, members)`: who remains in each of the jackknife's replicates."""
    groups = min(members, MAX_GROUPS)
    return np.arange(members) % groups != np.arange(groups)[:, None]


def jackknife(whole: Estimate, replicates: Sequence[float], members: int) -> Estimate:
    """`whole` with the errors that its `replicates`, one for each row of `leave_out`, imply.

    A replicate that leaves out `m` of `M` members has the weight `(M − m) / (m · groups)`. For
    equal groups that is the usual `(groups − 1) / groups`.
    """
    kept = leave_out(members).sum(1)
    deviations = np.subtract(replicates, np.average(replicates, weights=kept))
    weights = kept / ((members - kept) * len(kept))
    return dataclasses.replace(whole, members=deviations * np.sqrt(weights))


def debiased_jackknife(whole: Estimate, replicates: Sequence[float], members: int) -> Estimate:
    """Like `jackknife`, and also removes the part of the bias that falls as 1/members.

    For groups of one member the value is `M · whole − (M − 1) · mean(replicates)`. What remains of
    the bias is about the correction over `M − 1`, which is added to the error.
    """
    bias_ratio = np.mean(members / leave_out(members).sum(1))  # A replicate's, to the whole's.
    bias = float((np.mean(replicates) - whole.value) / (bias_ratio - 1))
    return dataclasses.replace(
        jackknife(whole, replicates, members),
        value=whole.value - bias,
        draws=math.hypot(whole.draws, bias / (members - 1)),
    )


def from_members(values: np.ndarray) -> Estimate:
    """The mean of one value for each member, `(members,)`."""
    values = values.astype(np.float64)
    replicates = [values[kept].mean() for kept in leave_out(len(values))]
    return jackknife(Estimate(float(values.mean())), replicates, len(values))


def from_sample(whole: Estimate, replicates: Sequence[float], draws: int, debias: bool) -> Estimate:
    """The value for infinitely many draws, from `whole` and the jackknife's `replicates`."""
    error = np.linalg.norm(jackknife(whole, replicates, draws).members)
    bias = (len(replicates) - 1) * (np.mean(replicates) - whole.value) if debias else 0.0
    return Estimate(float(whole.value - bias), draws=math.hypot(error, whole.draws))
