"""How fast each gap falls with width, and how wide is wide enough.

A power law `A · width^b` is fitted to the gaps themselves, weighted by their jackknife errors. A
fit to their logarithms would have to drop the widths whose gap is near zero, and would be too flat.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from ntk_vs_finite.analysis.quantities import DISTANCES
from ntk_vs_finite.estimators.estimate import MAX_GROUPS

PLACE = ["weight_variance", "tau", "split", "layer", "quantity"]
COLUMNS = [*PLACE, "exponent", "exponent_low", "exponent_high", "width_needed", "step"]

_EXPONENTS = np.linspace(-3, 1, 2001)
_NEXT_ORDER = 0.05  # A power law is only the leading term. A gap may stray from it by this share.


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


def theory(quantity: str, twins: bool) -> Theory:
    """−½ for a member's distance from its twin, and −1 for an average over the ensemble.

    The distance from its own linearisation is only bounded by −½ (Lee et al. 2019).
    """
    if quantity not in DISTANCES:
        return Theory(-1.0)
    return Theory(-0.5, or_faster=quantity == "output_rms_drift" or not twins)


def fit(widths: np.ndarray, gaps: np.ndarray, errors: np.ndarray, members: int) -> Fit:
    """The interval holds the exponents whose misfit is within Student's t² of the least."""
    if len(widths) < 3:
        return Fit("Fewer than three widths: add to finite.widths.")
    t = special.stdtrit(min(members, MAX_GROUPS) - 1, 0.975)
    if np.sum(np.abs(gaps) > t * errors) < 3 or not errors.all():
        return Fit("Lost in its noise: raise finite.members.")

    # Every exponent at once. Given the exponent, the best amplitude is a weighted mean.
    shapes = (widths / widths[-1]) ** _EXPONENTS[:, None] / errors
    amplitudes = shapes @ (gaps / errors) / np.square(shapes).sum(1)
    misfits = np.square(gaps / errors - amplitudes[:, None] * shapes).sum(1)
    best, spare = np.argmin(misfits), len(widths) - 2

    residuals = gaps - amplitudes[best] * shapes[best] * errors
    strays = np.sum(residuals**2 / (errors**2 + (_NEXT_ORDER * gaps) ** 2))
    if special.fdtrc(spare, min(members, MAX_GROUPS) - 1, strays / spare) < 0.01:
        return Fit("Not a power law at these widths: raise finite.widths.")
    within = _EXPONENTS[misfits <= misfits[best] + t**2 * max(1, misfits[best] / spare)]
    if within[-1] >= 0:
        return Fit("Not seen to fall at these widths: raise finite.widths and finite.members.")
    if within[0] == _EXPONENTS[0]:
        return Fit("Lost in its noise: raise finite.members.")
    exponent = _EXPONENTS[best]
    return Fit("", exponent, within[0], within[-1], amplitudes[best] / widths[-1] ** exponent)


def verdicts(
    table: pd.DataFrame, members: int, tolerance: float, target_rms: float
) -> pd.DataFrame:
    """`COLUMNS`, then the `Theory`, `amplitude`, `scale`, `extrapolated`, `step_error`, `verdict`.

    `scale` is what the tolerance is a share of. `step_error` is `matched` minus `infinite` where
    that exceeds the widest gap.
    """
    extra = [
        "time",
        "theory",
        "or_faster",
        "amplitude",
        "scale",
        "extrapolated",
        "step_error",
        "verdict",
    ]
    return pd.DataFrame(_verdicts(table, members, tolerance, target_rms), columns=COLUMNS + extra)


def _verdicts(
    table: pd.DataFrame, members: int, tolerance: float, target_rms: float
) -> Iterator[dict]:
    timed = table.tau[table.ensemble == "gap"].notna().any()
    table = table.assign(time=table.tau if timed else table.step.astype(float))
    table = table.sort_values(["time", "width"])
    twins = "linearized" not in set(table.ensemble) or "twin" in set(table.ensemble)
    compared = table[table.quantity.isin(table.quantity[table.ensemble == "gap"])]
    for _, series in compared.groupby([c for c in PLACE if c != "tau"], dropna=False, sort=False):
        # With no closed form the widest linearisation stands in for the limit.
        values = {
            name: dict(zip(own.time, own.value, strict=True))
            for name, own in series.groupby("ensemble")
        }
        limit = next(
            (values[name] for name in ("infinite", "matched", "linearized") if name in values), {}
        )
        matched = values.get("matched", {})
        for tau, gaps in series[series.ensemble == "gap"].groupby("time"):
            widest = gaps.iloc[-1]
            scale = abs(limit.get(tau, math.nan if limit else target_rms))
            largest = max((abs(value) for time, value in limit.items() if time <= tau), default=0)
            widths = gaps.width.to_numpy(float)

            if not scale > max(0.01 * largest, 1e-9):
                law = Fit("The infinite value is near zero, so a share of it means nothing.")
            elif gaps.value.abs().max() < 1e-5 * scale:
                law = Fit("No gap beyond rounding at any width.")
            else:
                law = fit(widths, gaps.value.to_numpy(), gaps.stderr.to_numpy(), members)
            needed = np.ceil((tolerance * scale / abs(law.amplitude)) ** (1 / law.exponent))
            outside = needed < widths[0] or needed > widths[-1]

            verdict = law.verdict or ("Extrapolation." if outside else "Within the trained widths.")
            expected = theory(widest.quantity, twins)
            if outside and not expected.allows(law):
                verdict += " The exponent is not the theory's, and may still change with width."
            if law.verdict and abs(widest.value) + 2 * widest.stderr < tolerance * scale:
                verdict += f" Width {widest.width} is within the tolerance."
            step_error = matched.get(tau, math.nan) - limit.get(tau, math.nan)
            if abs(step_error) > max(abs(widest.value), widest.stderr, 1e-5 * scale):
                verdict += " Step-size error exceeds the gap: raise finite.headroom."
            else:
                step_error = math.nan
            yield {
                **widest[[*PLACE, "step", "time"]],
                **law._asdict(),
                "width_needed": needed,
                "theory": expected.exponent,
                "or_faster": expected.or_faster,
                "scale": scale,
                "extrapolated": outside,
                "step_error": step_error,
                "verdict": verdict,
            }
