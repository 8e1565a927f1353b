"""How fast a gap falls with width, with the exponent left free: a test of the theory.

`A · width^b` is fitted to the gaps themselves, weighted by their jackknife errors. A fit to their
logarithms would have to drop the widths whose gap is near zero, and would be too flat.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.estimators.estimate import MAX_GROUPS

NOISE = "Lost in its noise: raise finite.members."
FEW_CLEAR = "Fewer than three widths have a gap that is clearly not zero: raise finite.members."
UNCERTAIN = "The gaps fix their law too loosely: raise finite.members, and add to finite.widths."
NOT_FALLING = "Not seen to fall at these widths: raise finite.widths and finite.members."
TOO_FEW = "Fewer than three widths: add to finite.widths."

_EXPONENTS = np.linspace(-3, 1, 2001).round(3)
_NEXT_ORDER = 0.05  # Any law is only the leading terms. A gap may stray from it by this share.


class Fit(NamedTuple):
    """`gap = amplitude · width^exponent`, with a 95% interval, or else why there is no such law."""

    verdict: str
    exponent: float = math.nan
    exponent_low: float = math.nan
    exponent_high: float = math.nan
    amplitude: float = math.nan


class Theory(NamedTuple):
    """The exponent with which a gap falls, or else only one that it must reach."""

    exponent: float
    or_faster: bool = False

    def allows(self, law: Fit) -> bool:
        return law.exponent_low <= self.exponent and (
            self.or_faster or self.exponent <= law.exponent_high
        )


def student(members: int) -> float:
    """The standard errors on each side of a 95% interval."""
    return float(special.stdtrit(min(members, MAX_GROUPS) - 1, 0.975))


def strays(law: np.ndarray, gaps: np.ndarray, errors: np.ndarray, members: int) -> bool:
    """Whether the gaps reject these values of a law that has two free numbers."""
    spare = len(gaps) - 2
    misfit = np.sum((gaps - law) ** 2 / (errors**2 + (_NEXT_ORDER * gaps) ** 2))
    return special.fdtrc(spare, min(members, MAX_GROUPS) - 1, misfit / spare) < 0.01


def fit(widths: np.ndarray, gaps: np.ndarray, errors: np.ndarray, members: int) -> Fit:
    """The interval holds the exponents whose misfit is within Student's t² of the least."""
    if len(widths) < 3:
        return Fit(TOO_FEW)
    t = student(members)
    if (clear := np.sum(np.abs(gaps) > t * errors)) < 3 or not errors.all():
        return Fit(FEW_CLEAR if clear else NOISE)

    # Every exponent at once. Given the exponent, the best amplitude is a weighted mean.
    shapes = (widths / widths[-1]) ** _EXPONENTS[:, None] / errors
    amplitudes = shapes @ (gaps / errors) / np.square(shapes).sum(1)
    misfits = np.square(gaps / errors - amplitudes[:, None] * shapes).sum(1)
    best, spare = np.argmin(misfits), len(widths) - 2

    if strays(amplitudes[best] * shapes[best] * errors, gaps, errors, members):
        return Fit("Not a power law at these widths: raise finite.widths.")
    within = _EXPONENTS[misfits <= misfits[best] + t**2 * max(1, misfits[best] / spare)]
    if within[-1] >= 0:
        return Fit(NOT_FALLING)
    if within[0] == _EXPONENTS[0]:
        return Fit(UNCERTAIN)
    exponent = _EXPONENTS[best]
    return Fit("", exponent, within[0], within[-1], amplitudes[best] / widths[-1] ** exponent)
