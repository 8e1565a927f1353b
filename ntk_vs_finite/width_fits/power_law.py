"""Fits `A · width^b` to a gap with the exponent left free, as a test of the theory.

A gap is the difference in some quantity between finite networks and their infinite-width limit. The
fit is to the gaps themselves, weighted by their errors. A fit to their logarithms would have to
drop the widths whose gap is near zero, and would come out too flat.
"""

import math
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.width_fits import least_squares
from ntk_vs_finite.width_fits.series import WidthSeries

# Why no law could be fitted, in sentences for the user.
NOISE = "The gap is too noisy to tell from zero."
FEW_CLEAR = "Fewer than three widths have a gap that is clearly not zero, which is too few to fit."
UNCERTAIN = "The gaps are too noisy to say how fast they fall with width."
NOT_FALLING = "The gap is not seen to fall steadily as the networks widen."
TOO_FEW = "Fewer than three widths were measured, which is too few to fit."
NO_POWER_LAW = "The gap does not fall as a power of the width at these widths."

_EXPONENTS = np.linspace(-3, 1, 2001).round(3)


class PowerLaw(NamedTuple):
    """`gap = amplitude · width^exponent`, with a 95% interval for the exponent.

    If no such law could be fitted, the numbers are NaN and `verdict` tells the user why. Otherwise
    `verdict` is empty.
    """

    verdict: str = ""
    exponent: float = math.nan
    exponent_low: float = math.nan
    exponent_high: float = math.nan
    amplitude: float = math.nan


class PredictedExponent(NamedTuple):
    """The exponent of width with which theory says that a gap falls.

    Attributes:
      exponent: For instance −½.
      or_faster: Whether theory gives only a bound, so that the gap may also fall faster.
    """

    exponent: float
    or_faster: bool = False

    def allows(self, law: PowerLaw) -> bool:
        """Whether the interval of a fitted exponent agrees with the prediction."""
        return law.exponent_low <= self.exponent and (
            self.or_faster or self.exponent <= law.exponent_high
        )


def fit(gaps: WidthSeries) -> PowerLaw:
    """Fits a falling power law to the gaps, or says why there is none.

    The interval covers every exponent for which some amplitude fits acceptably.
    """
    if len(gaps) < least_squares.MIN_WIDTHS:
        return PowerLaw(TOO_FEW)
    clear = least_squares.clearly_nonzero(gaps).sum()
    if clear < least_squares.MIN_WIDTHS or not gaps.errors.all():
        return PowerLaw(FEW_CLEAR if clear else NOISE)

    widest = gaps.widths[-1]
    curves = (gaps.widths / widest) ** _EXPONENTS[:, None]
    fits = least_squares.fit_amplitudes(gaps, curves)
    exponent, amplitude, chi2 = (x[fits.best] for x in (_EXPONENTS, fits.amplitudes, fits.chi2))
    if least_squares.rejects(gaps, amplitude * curves[fits.best]):
        return PowerLaw(NO_POWER_LAW)

    acceptable = _EXPONENTS[fits.chi2 <= chi2 + least_squares.chi2_margin(gaps, chi2)]
    if acceptable[-1] >= 0:
        return PowerLaw(NOT_FALLING)
    if acceptable[0] == _EXPONENTS[0]:
        return PowerLaw(UNCERTAIN)
    return PowerLaw("", exponent, acceptable[0], acceptable[-1], amplitude / widest**exponent)
