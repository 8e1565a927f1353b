"""Fits a power law to positive values, some of which are known only as bounds.

A best learning rate at the edge of a sweep's grid is such a bound, and so is a width needed of "32
or less". Leaving them out would bias the exponent, and so would taking them as measurements. Here a
bound counts against a law only where the law lies on its wrong side.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.width_fits.trends import Exponent

_EXPONENTS = np.linspace(-8, 8, 8001).round(3)
# A power law holds only to leading order, so a value may miss it by about this share of itself.
_HIGHER_ORDER_MARGIN = 0.1
_NORMAL_95 = 1.96


class Point(NamedTuple):
    """A positive value `y` at a positive `x`, with its 95% interval as margins in `log y`.

    Attributes:
      x, y: The point.
      below: The interval reaches down to `y · exp(−below)`. It is infinite for an upper bound.
      above: The interval reaches up to `y · exp(above)`. It is infinite for a lower bound.
    """

    x: float
    y: float
    below: float
    above: float


class BoundedLaw(NamedTuple):
    """The law `y = coefficient · x^exponent`.

    An end of the exponent's 95% interval is infinite if the points set no limit on that side. The
    exponent's value and the coefficient are then NaN. The law is `rejected` if the points clearly
    miss it by more than their own intervals allow.
    """

    exponent: Exponent = Exponent(math.nan, -math.inf, math.inf)
    coefficient: float = math.nan
    rejected: bool = False

    def at(self, x: float | np.ndarray) -> float | np.ndarray:
        """Returns the law's value at `x`."""
        return self.coefficient * x**self.exponent.value


def fit(points: Sequence[Point], repeats: int = 1) -> BoundedLaw:
    """Fits a straight line to `log y` against `log x`, by least squares.

    The interval covers every exponent for which some coefficient fits acceptably. It is widened in
    proportion if even the best line misses the points by more than their own intervals allow.

    Args:
      points: The values and bounds. Several may have the same `x`.
      repeats: How many points share each error, and so count as one.
    """
    if len({point.x for point in points}) < 2:
        return BoundedLaw()
    x, y, below, above = np.array(points, float).T
    weight_below, weight_above = (
        (_NORMAL_95 / np.hypot(margin, _HIGHER_ORDER_MARGIN)) ** 2 for margin in (below, above)
    )
    # For each exponent, the log of the coefficient with which the law would meet each point.
    offsets = np.log(y) - _EXPONENTS[:, None] * np.log(x)

    def weighted_misses(intercepts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        misses = intercepts[:, None] - offsets
        return misses, np.where(misses > 0, weight_above, weight_below) * misses

    # χ² is convex in the intercept, so bisection on its derivative finds the best one.
    low, high = offsets.min(1), offsets.max(1)
    for _ in range(50):
        intercepts = (low + high) / 2
        too_high = weighted_misses(intercepts)[1].sum(1) > 0
        low, high = np.where(too_high, low, intercepts), np.where(too_high, intercepts, high)
    terms = np.multiply(*weighted_misses(intercepts))
    chi2 = terms.sum(1)

    ties = np.flatnonzero(chi2 <= chi2.min() + 1e-9)
    best = ties[len(ties) // 2]
    constraining = np.isfinite(below + above) | (terms[best] > 1e-9)
    spare = constraining.sum() - 2
    inflation = max(repeats, chi2[best] / spare if spare > 0 else 0)
    acceptable = _EXPONENTS[chi2 <= chi2[best] + _NORMAL_95**2 * inflation]
    lowest = -math.inf if acceptable[0] == _EXPONENTS[0] else float(acceptable[0])
    highest = math.inf if acceptable[-1] == _EXPONENTS[-1] else float(acceptable[-1])
    if math.isinf(lowest) or math.isinf(highest):
        return BoundedLaw(Exponent(math.nan, lowest, highest))
    exponent = Exponent(float(_EXPONENTS[best]), lowest, highest)
    rejected = spare > 0 and special.chdtrc(spare, chi2[best]) < 0.05
    return BoundedLaw(exponent, math.exp(intercepts[best]), bool(rejected))
