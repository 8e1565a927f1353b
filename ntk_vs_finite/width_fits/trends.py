"""Tells whether a positive quantity grows with width, holds (stays constant) or falls.

The exponents that theory predicts are multiples of ½, so the thresholds lie halfway, at ±¼.
"""

import math
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.width_fits import least_squares
from ntk_vs_finite.width_fits.series import WidthSeries


class Exponent(NamedTuple):
    """The `b` of `width^b`, with its 95% interval.

    If it could not be fitted, all three numbers are NaN and every test below is false.
    """

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @property
    def falls(self) -> bool:
        """Whether the whole interval lies below −¼."""
        return self.high < -0.25

    @property
    def grows(self) -> bool:
        """Whether the whole interval lies above ¼."""
        return self.low > 0.25

    @property
    def likely_grows(self) -> bool:
        """Whether the exponent is above ¼ and its interval above 0: a weaker test than `grows`."""
        return self.value > 0.25 and self.low > 0

    @property
    def holds(self) -> bool:
        """Whether the interval excludes ±½, and also contains 0 or lies within ±¼."""
        reach = max(-self.low, self.high)
        return reach <= 0.25 or (reach < 0.5 and self.low <= 0 <= self.high)

    @property
    def spelled_out(self) -> str:
        """The exponent as text, such as "−0.50 (95% interval: −0.55 to −0.45)"."""
        return str(self).replace("(", "(95% interval: ")

    def __str__(self) -> str:
        return "{:z.2f} ({:z.2f} to {:z.2f})".format(*self).replace("-", "−")


def fit(series: WidthSeries) -> Exponent:
    """Fits a straight line to the log of the values against the log of the width.

    The slope's error is propagated from the values' errors, or taken from their scatter about the
    line if that is larger or they have none. The result is NaN with fewer than three widths, or a
    value of 0 or less.
    """
    if len(series) < least_squares.MIN_WIDTHS or not (series.values > 0).all():
        return Exponent()
    x, y = np.log(series.widths), np.log(series.values)
    x, y = x - x.mean(), y - y.mean()
    basis, unweighted = x[:, None], np.ones(len(series))
    [weights] = least_squares.linear_weights(basis, unweighted)
    [from_scatter] = least_squares.errors_from_scatter(basis, unweighted, y)
    # On a log scale the lower error bar is the longer one, so it is the one that is used. That
    # matters where a single member outweighs the rest.
    with np.errstate(divide="ignore", invalid="ignore"):
        log_errors = np.log1p(-np.minimum(series.errors / series.values, 1))
        propagated = np.linalg.norm(weights * log_errors)
    # Two ensembles, the narrowest and the widest, carry most of the slope's error.
    margin = least_squares.t_multiplier(series.members, ensembles=2) * max(propagated, from_scatter)
    if not series.has_errors:
        margin = least_squares.scatter_multiplier(series) * from_scatter
    slope = weights @ y
    return Exponent(float(slope), float(slope - margin), float(slope + margin))
