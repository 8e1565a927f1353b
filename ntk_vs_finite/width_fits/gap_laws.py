"""The width at which a gap falls to a target, from the theory's law, with a 95% interval.

A distance follows `C/√(width + n₀)`, and an average `a/(width + n₀)` or, if it changes sign,
`a/width + b/width²`. The interval holds the widths of all laws whose misfit is within Student's t²
of the least, and it widens where even the best one misses by more than the errors.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.limits import extrapolation
from ntk_vs_finite.width_fits import power_law

_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)


class Gaps(NamedTuple):
    """At rising widths, with their standard errors."""

    widths: np.ndarray
    values: np.ndarray
    errors: np.ndarray
    members: int

    def without_narrowest(self, count: int) -> "Gaps":
        return Gaps(self.widths[count:], self.values[count:], self.errors[count:], self.members)

    def pooled(self) -> "Gaps":
        """For a distance. An ensemble that lacks a far member has a low value and a low error.

        It would weigh too much, so each width takes the typical relative error instead.
        """
        logs = np.log(self.widths)
        smooth = np.exp(np.polyval(np.polyfit(logs, np.log(self.values), 1), logs))
        relative = np.square(self.errors / self.values)
        return self._replace(errors=smooth * np.sqrt((relative + relative.mean()) / 2))

    def margin(self, misfit: float) -> float:
        """How far above the least `misfit` the interval reaches."""
        return power_law.student(self.members) ** 2 * max(1, misfit / (len(self.widths) - 2))


class GapLaw(NamedTuple):
    """`coefficient/(width + offset)^power + second/width²`, fitted from `fitted_from` on."""

    coefficient: float = math.nan
    offset: float = 0.0
    power: float = 1.0
    second: float = 0.0
    fitted_from: float = math.nan
    width_needed: float = math.nan
    width_low: float = math.nan
    width_high: float = math.nan

    def at(self, widths: np.ndarray) -> np.ndarray:
        return self.coefficient / (widths + self.offset) ** self.power + self.second / widths**2


def of_distance(gaps: Gaps, target: float, powers: Sequence[float]) -> GapLaw | None:
    """With the first of `powers` that fits. None if none does."""
    for own in _ever_wider(gaps.pooled()):
        for power in powers:
            if _fits(law := _with_offset(own, power, target), own):
                return law
    return None


def of_average(gaps: Gaps, target: float) -> GapLaw | None:
    clear = gaps.values[np.abs(gaps.values) > 2 * gaps.errors]
    changes_sign = len(set(np.sign(clear))) == 2
    for own in _ever_wider(gaps):
        if not changes_sign and _fits(law := _with_offset(own, 1.0, target), own):
            return law
        if _fits(law := _with_two_terms(own, target), own):
            return law
    return None


def of_extrapolation(trained: Gaps, target: float) -> GapLaw:
    """From the trained values themselves, since their gaps all share the error of the limit."""
    apart = np.diag(trained.errors)  # Each width's members are its own.
    found = [Estimate(*pair) for pair in zip(trained.values, apart, strict=True)]
    b = extrapolation.fit(list(trained.widths), found)[1]
    margin = power_law.student(trained.members) * b.stderr
    needed = ((abs(b.value) + side * margin) / target for side in (0, -1, 1))
    return GapLaw(b.value, 0.0, 1.0, 0.0, trained.widths[0], *needed)


def _ever_wider(gaps: Gaps) -> Iterator[Gaps]:
    """A law holds only from some width on. So the narrowest may go, as long as three remain."""
    return (gaps.without_narrowest(count) for count in range(len(gaps.widths) - 2))


def _fits(law: GapLaw, gaps: Gaps) -> bool:
    return not power_law.strays(law.at(gaps.widths), *gaps[1:])


def _with_offset(gaps: Gaps, power: float, target: float) -> GapLaw:
    """Every offset at once, from minus half the narrowest width to where the law is flat."""
    narrowest, scaled = gaps.widths[0], gaps.values / gaps.errors
    offsets = np.geomspace(narrowest / 2, 1e3 * gaps.widths[-1], 2000) - narrowest
    shapes = (gaps.widths + offsets[:, None]) ** -power / gaps.errors
    weights = np.square(shapes).sum(1)
    coefficients = shapes @ scaled / weights
    misfits = np.square(scaled - coefficients[:, None] * shapes).sum(1)
    best = np.argmin(misfits)

    room = misfits[best] + gaps.margin(misfits[best]) - misfits
    spread = np.sqrt(np.where(room >= 0, room, np.nan) / weights)
    needed, low, high = (
        (np.maximum(np.abs(coefficients) + side * spread, 0) / target) ** (1 / power) - offsets
        for side in (0, -1, 1)
    )
    interval = needed[best], np.nanmin(low), np.nanmax(high)
    return GapLaw(coefficients[best], offsets[best], power, 0.0, narrowest, *interval)


def _with_two_terms(gaps: Gaps, target: float) -> GapLaw:
    shapes, scaled = (
        gaps.widths[:, None] ** [-1, -2] / gaps.errors[:, None],
        gaps.values / gaps.errors,
    )
    q, r = np.linalg.qr(shapes)
    radius = math.sqrt(gaps.margin(np.square(scaled - q @ (q.T @ scaled)).sum()))
    rim = radius * np.stack([np.append(0, np.cos(_ANGLES)), np.append(0, np.sin(_ANGLES))])
    a, b = np.linalg.solve(r, (q.T @ scaled)[:, None] + rim)
    # The last width at which it is ±target: the largest root of ±target w² − a w − b.
    with np.errstate(invalid="ignore"):
        roots = [(s * a + np.sqrt(a**2 + 4 * s * target * b)) / (2 * target) for s in (1, -1)]
    needed = np.fmax(*roots)
    return GapLaw(a[0], 0.0, 1.0, b[0], gaps.widths[0], needed[0], needed.min(), needed.max())
