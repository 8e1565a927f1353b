"""Names the width from which one quantity's gap is within a target, or says why it cannot.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. The width comes from the law that theory predicts for the gap, and each function here
returns that law with a verdict in words for the user.
"""

import math

import numpy as np

from ntk_vs_finite.analysis.verdicts import sampling
from ntk_vs_finite.width_fits import gap_laws, least_squares, power_law, scatter
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.power_law import PowerLaw, PredictedExponent
from ntk_vs_finite.width_fits.series import WidthSeries

_MAX_INTERVAL_RATIO = 100  # No width is named if the ends of its interval differ by more.
NO_FIT = "The theory's law does not fit the gaps at these widths."
_STILL_GROWING = " But the gap still grows with width, so wider networks may exceed the tolerance."


def fit_predicted_law(
    gaps: WidthSeries,
    free_fit: PowerLaw,
    theory: PredictedExponent,
    target: float,
    shared: sampling.SharedError | None,
) -> tuple[GapLaw, str]:
    """Returns the theory's law and the verdict. The law is empty if no width can be named."""
    if len(gaps) < least_squares.MIN_WIDTHS:
        return GapLaw(), power_law.TOO_FEW
    if not (gaps.errors > 0).all():
        return (
            GapLaw(),
            "The members are all alike, so the gap has no standard error and cannot be fitted.",
        )
    if (np.abs(gaps.values) + least_squares.margins(gaps) <= target).all():
        enough, verdict = name_width(GapLaw(width_needed=0, width_low=0, width_high=0), gaps)
        return enough, verdict + (_STILL_GROWING if _still_grows(gaps) else "")
    if theory.exponent == -1:
        law = gap_laws.fit_average(gaps, target)
    else:
        law = gap_laws.fit_distance(gaps, target, (0.5, 1.0) if theory.or_faster else (0.5,))
    if free_fit.verdict == power_law.NOT_FALLING and not (law and law.second):
        return GapLaw(), free_fit.verdict
    if law is None:
        return GapLaw(), free_fit.verdict or NO_FIT
    if not least_squares.clearly_nonzero(gaps).any():
        return GapLaw(), power_law.NOISE
    return name_width(shared.widened(law, gaps) if shared else law, gaps)


def _still_grows(gaps: WidthSeries) -> bool:
    """Whether the widest networks have the largest gap, and clearly a larger one than some have."""
    excess = least_squares.excess_over_widest(gaps)
    return excess.max() < 0 and excess.min() < -1


def fit_by_scatter(
    gaps: WidthSeries,
    theory: PredictedExponent,
    target: float,
    shared: sampling.SharedError | None,
) -> tuple[PowerLaw, GapLaw, str]:
    """Returns the two laws and the verdict, for ensembles that are too small to have errors."""
    if len(gaps) < least_squares.MIN_WIDTHS:
        return PowerLaw(), GapLaw(), power_law.TOO_FEW
    if theory.exponent == -1:  # One network's gap is mostly noise, whose exponent tests nothing.
        free_fit, law = PowerLaw(power_law.NOISE), scatter.fit_average(gaps, target)
    else:
        free_fit, law = scatter.fit_power_law(gaps), scatter.fit_distance(gaps, target, theory)
    if law is None:
        return free_fit, GapLaw(), free_fit.verdict or NO_FIT
    return free_fit, *name_width(shared.widened(law, gaps) if shared else law, gaps)


def name_width(law: GapLaw, gaps: WidthSeries) -> tuple[GapLaw, str]:
    """Makes the law's widths whole, and at least the narrowest trained, and words the verdict."""
    narrowest = gaps.widths[0]
    needed, high = (math.ceil(max(w, narrowest)) for w in (law.width_needed, law.width_high))
    low = math.floor(max(law.width_low, narrowest))
    if high > _MAX_INTERVAL_RATIO * low:
        return GapLaw(), power_law.UNCERTAIN
    law = law._replace(width_needed=needed, width_low=low, width_high=high)
    if high <= narrowest:
        return law, f"The narrowest trained width, {narrowest:.0f}, is enough."
    verdict = "Within the trained widths."
    if needed > gaps.widths[-1]:
        verdict = "Extrapolation: no network this wide was trained."
    if law.second:
        verdict += " The gap changes sign or turns, so it is fitted as a/width + b/width²."
    if law.fitted_from > narrowest:
        verdict += f" The theory's law fits only from width {law.fitted_from:.0f} on."
    return law, verdict
