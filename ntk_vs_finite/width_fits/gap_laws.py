"""Finds the width at which a gap falls to a target, by fitting the law that theory predicts.

A gap is the difference between finite networks and their infinite-width limit. A single network's
distance from its limit follows `C/√(width + n₀)`. The gap in an ensemble average follows `a/(width
+ n₀)` or, if it changes sign, `a/width + b/width²`. The 95% interval covers every width that a
statistically acceptable fit predicts.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.width_fits import expansion, least_squares
from ntk_vs_finite.width_fits.series import WidthSeries

_ANGLES = np.linspace(0, 2 * np.pi, 128, endpoint=False)


class GapLaw(NamedTuple):
    """`gap = coefficient/(width + offset)^power + second/width²`, and the width that it predicts.

    The default value, whose `coefficient` and widths are NaN, stands for no law.

    Attributes:
      fitted_from: The narrowest width that the fit used.
      width_needed: The width beyond which the gap stays within the target.
      width_low, width_high: The 95% interval of `width_needed`.
    """

    coefficient: float = math.nan
    offset: float = 0.0
    power: float = 1.0
    second: float = 0.0
    fitted_from: float = math.nan
    width_needed: float = math.nan
    width_low: float = math.nan
    width_high: float = math.nan

    def at(self, widths: np.ndarray) -> np.ndarray:
        """Returns the gap that the law predicts at each of the widths."""
        return self.coefficient / (widths + self.offset) ** self.power + self.second / widths**2

    def respecting(self, gaps: WidthSeries, target: float) -> "GapLaw":
        """Returns the law with widths that also allow for the narrow gaps that its fit left out.

        The law does not hold there. If such a gap exceeds the target, all that is known is that the
        width needed lies between its width and the next trained one, or beyond.
        """
        left_out = np.flatnonzero(gaps.widths < self.fitted_from)
        sizes = np.abs(gaps.values[left_out])
        margins = least_squares.margins(gaps)[left_out] if gaps.has_errors else 0
        own, following = gaps.widths[left_out], gaps.widths[left_out + 1]
        return self._replace(
            width_needed=following[sizes > target].max(initial=self.width_needed),
            width_low=(own + 1)[sizes - margins > target].max(initial=self.width_low),
            width_high=following[sizes + margins > target].max(initial=self.width_high),
        )


def fit_distance(gaps: WidthSeries, target: float, powers: Sequence[float]) -> GapLaw | None:
    """Fits `C/(width + n₀)^power` to the networks' distance from their limit.

    Args:
      gaps: The distances, which must be positive.
      target: The largest distance that the user accepts, in the same units.
      powers: The powers to try, in order.

    Returns:
      The first law that the gaps do not reject, or None if they reject all.
    """
    for series in _dropping_narrow_widths(_with_pooled_errors(gaps)):
        for power in powers:
            if _describes(law := _fit_with_offset(series, power, target), series):
                return law.respecting(gaps, target)
    return None


def fit_average(gaps: WidthSeries, target: float) -> GapLaw | None:
    """Fits `a/(width + n₀)`, or else `a/width + b/width²`, to the gap in an ensemble average.

    Args:
      gaps: The average of the finite networks minus that of their limit.
      target: The largest absolute gap that the user accepts, in the same units.

    Returns:
      The first law that the gaps do not reject, or None if they reject all.
    """
    significant = gaps.values[np.abs(gaps.values) > 2 * gaps.errors]
    changes_sign = len(set(np.sign(significant))) == 2
    # Two terms also fit a gap that only rises, and then predict a fall that nothing has shown.
    turns = changes_sign or (least_squares.excess_over_widest(gaps) > 1).any()
    for series in _dropping_narrow_widths(gaps):
        if not changes_sign and _describes(law := _fit_with_offset(series, 1.0, target), series):
            return law.respecting(gaps, target)
        # This second try bends to almost any few points, so it must pass a stricter test.
        law = _fit_two_terms(series, target)
        if turns and not least_squares.rejects(series, law.at(series.widths), level=0.05):
            return law.respecting(gaps, target)
    return None


def fit_extrapolated(trained: WidthSeries, target: float, equal_weights: bool = False) -> GapLaw:
    """Finds the gap's law `b/width` where the limit itself is extrapolated as `a + b/width`.

    Args:
      trained: The finite networks' own values. Their gaps cannot be fitted, since those all share
        the error of the limit.
      target: The largest absolute gap that the user accepts, in the same units.
      equal_weights: Whether the limit was fitted with the same weight for every width.
    """
    b = expansion.fit(trained, equal_weights).coefficient
    multiplier = least_squares.t_multiplier(trained.members)
    if not trained.has_errors:
        multiplier = least_squares.scatter_multiplier(trained)
    margin = multiplier * np.nan_to_num(b.stderr)
    needed, low, high = ((abs(b.value) + side * margin) / target for side in (0, -1, 1))
    return GapLaw(b.value, 0.0, 1.0, 0.0, trained.widths[0], needed, low, high)


def _with_pooled_errors(gaps: WidthSeries) -> WidthSeries:
    """Moves each distance's error towards the typical relative error of all widths.

    An ensemble that happens to lack a distant network has both a low value and a low error, and
    would otherwise weigh too much.
    """
    log_widths = np.log(gaps.widths)
    smoothed = np.exp(np.polyval(np.polyfit(log_widths, np.log(gaps.values), 1), log_widths))
    relative_variances = np.square(gaps.errors / gaps.values)
    errors = smoothed * np.sqrt((relative_variances + relative_variances.mean()) / 2)
    return dataclasses.replace(gaps, errors=errors)


def _dropping_narrow_widths(gaps: WidthSeries) -> Iterator[WidthSeries]:
    """Yields the series and then its ever shorter tails, since a law holds only in wide nets."""
    for count in range(len(gaps) - least_squares.MIN_WIDTHS + 1):
        yield gaps.without_narrowest(count)


def _describes(law: GapLaw, gaps: WidthSeries) -> bool:
    return not least_squares.rejects(gaps, law.at(gaps.widths))


def _fit_with_offset(gaps: WidthSeries, power: float, target: float) -> GapLaw:
    """Fits `C/(width + n₀)^power`, scanning `n₀` from −½ the narrowest width until it is flat."""
    narrowest = gaps.widths[0]
    offsets = np.geomspace(narrowest / 2, 1e3 * gaps.widths[-1], 2000) - narrowest
    fits = least_squares.fit_amplitudes(gaps, (gaps.widths + offsets[:, None]) ** -power)
    best = fits.best

    # At each offset, the coefficient may move until χ² has used up what is left of its margin.
    chi2_left = fits.chi2[best] + least_squares.chi2_margin(gaps, fits.chi2[best]) - fits.chi2
    spread = np.sqrt(np.where(chi2_left >= 0, chi2_left, np.nan) / fits.precisions)
    needed, low, high = (
        (np.maximum(np.abs(fits.amplitudes) + side * spread, 0) / target) ** (1 / power) - offsets
        for side in (0, -1, 1)
    )
    widths = needed[best], np.nanmin(low), np.nanmax(high)
    return GapLaw(fits.amplitudes[best], offsets[best], power, 0.0, narrowest, *widths)


def _fit_two_terms(gaps: WidthSeries, target: float) -> GapLaw:
    """Fits `a/width + b/width²`."""
    basis = gaps.widths[:, None] ** [-1, -2]
    best = least_squares.linear_weights(basis, gaps.errors) @ gaps.values
    chi2 = np.square((gaps.values - basis @ best) / gaps.errors).sum()

    # The acceptable pairs (a, b) fill an ellipse. Take its centre, and then points on its edge.
    radius = math.sqrt(least_squares.chi2_margin(gaps, chi2))
    circle = radius * np.stack([np.append(0, np.cos(_ANGLES)), np.append(0, np.sin(_ANGLES))])
    a, b = best[:, None] + np.linalg.solve(np.linalg.qr(basis / gaps.errors[:, None]).R, circle)
    # The last width at which the gap is ±target is the largest root of ±target w² − a w − b.
    with np.errstate(invalid="ignore"):
        roots = [(s * a + np.sqrt(a**2 + 4 * s * target * b)) / (2 * target) for s in (1, -1)]
    needed = np.fmax(*roots)
    return GapLaw(a[0], 0.0, 1.0, b[0], gaps.widths[0], needed[0], needed.min(), needed.max())
