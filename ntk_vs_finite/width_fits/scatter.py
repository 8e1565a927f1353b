"""Fits the laws of a gap where the ensembles are too small to have errors, as with one seed.

A gap is the difference between finite networks and their infinite-width limit. Each width is still
an independent draw, so the scatter of the widths about a law shows how well that law is known. The
95% intervals use Student's t, with as many degrees of freedom as there are widths to spare.
"""

import math

import numpy as np

from ntk_vs_finite.width_fits import least_squares, power_law, trends
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.power_law import PowerLaw, PredictedExponent
from ntk_vs_finite.width_fits.series import WidthSeries


def fit_power_law(gaps: WidthSeries) -> PowerLaw:
    """Fits `A · width^b` to gaps that all have one sign, or says why it cannot be seen to fall."""
    if len(gaps) < least_squares.MIN_WIDTHS:
        return PowerLaw(power_law.TOO_FEW)
    sign = np.sign(gaps.values[0])
    exponent = trends.fit(WidthSeries(gaps.widths, sign * gaps.values, gaps.errors, gaps.members))
    if not exponent.high < 0:
        return PowerLaw(power_law.NOT_FALLING if exponent.low > -0.25 else power_law.UNCERTAIN)
    amplitude = sign * math.exp(np.log(sign * gaps.values / gaps.widths**exponent.value).mean())
    return PowerLaw("", *exponent, amplitude)


def fit_distance(gaps: WidthSeries, target: float, theory: PredictedExponent) -> GapLaw | None:
    """Fits `C/√width` to single networks' distances from their limit.

    Args:
      gaps: The distances, at three widths or more.
      target: The largest distance that the user accepts, in the same units.
      theory: The predicted exponent, which is −½.

    Returns:
      The law, or None unless the distances' own exponent allows it and lies nearer to it than to 0.
      Narrow widths are left out one by one until that is so.
    """
    for count in range(len(gaps) - least_squares.MIN_WIDTHS + 1):
        series = gaps.without_narrowest(count)
        exponent = trends.fit(series)
        if not (exponent.value < -0.25 and theory.allows(PowerLaw("", *exponent))):
            continue
        # An ensemble's distance is a root mean square, so it is the squares that are averaged.
        squares = np.square(series.values) * series.widths
        error = np.log(squares).std(ddof=1) / math.sqrt(len(series))
        factor = math.exp(least_squares.scatter_multiplier(series, parameters=1) * error)
        needed = squares.mean() / target**2
        widths = needed, needed / factor, needed * factor
        law = GapLaw(math.sqrt(squares.mean()), 0.0, 0.5, 0.0, series.widths[0], *widths)
        return law.respecting(gaps, target)
    return None


def fit_average(gaps: WidthSeries, target: float) -> GapLaw | None:
    """Fits `a/width` to single networks' gaps in a quantity such as the loss.

    The noise in such a gap is taken to fall as 1/√width, as it does beside a limit with the same
    start. Where it does not fall, this makes the interval wider than it need be.

    Args:
      gaps: The networks' values minus those of their limit, at three widths or more.
      target: The largest absolute gap that the user accepts, in the same units.

    Returns:
      The law. It is None if the gap could still matter at these widths, and either `a` is lost in
      the scatter or a gap that does not fall describes the widths better.
    """
    deviations = gaps.widths**-0.5
    [weights] = least_squares.linear_weights(1 / gaps.widths[:, None], deviations)
    a = float(weights @ gaps.values)
    variance = np.square((gaps.values - a / gaps.widths) / deviations).sum() / (len(gaps) - 1)
    error = math.sqrt(variance) * float(np.linalg.norm(weights * deviations))
    margin = least_squares.scatter_multiplier(gaps, parameters=1) * error
    needed, low, high = ((abs(a) + side * margin) / target for side in (0, -1, 1))
    level = np.average(gaps.values, weights=deviations**-2)
    is_level = np.square((gaps.values - level) / deviations).sum() / (len(gaps) - 1) < variance
    if (low <= 0 or is_level) and high > gaps.widths[0]:
        return None
    return GapLaw(a, 0.0, 1.0, 0.0, gaps.widths[0], needed, low, high)
