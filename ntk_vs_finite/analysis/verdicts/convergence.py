"""The verdicts: how fast each gap falls with width, and how wide is wide enough."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis import places
from ntk_vs_finite.analysis.places import Places, Row
from ntk_vs_finite.analysis.verdicts import regimes, tolerance
from ntk_vs_finite.analysis.verdicts.tolerance import Magnitude
from ntk_vs_finite.limits import extrapolation
from ntk_vs_finite.scoring.quantities import DISTANCES, Key
from ntk_vs_finite.width_fits import gap_laws, power_law
from ntk_vs_finite.width_fits.gap_laws import GapLaw, Gaps
from ntk_vs_finite.width_fits.power_law import Fit, Theory

PLACE = ["weight_variance", "tau", "split", "layer", "quantity"]
_FREE = ["exponent", "exponent_low", "exponent_high"]
_WIDTHS = ["width_needed", "width_low", "width_high"]
COLUMNS = [*PLACE, *_FREE, "width_needed", "step", "width_low", "width_high"]
_MORE = ["time", "theory", "or_faster", "amplitude", *GapLaw._fields[:5]]
_MORE += ["scale", "extrapolated", "narrowest_will_do", "doubted", "step_error", "verdict"]

_WIDEST_SPAN = 100  # An interval whose ends are further apart than this factor names no width.


class GapSources(NamedTuple):
    """The limits behind a table's gaps, by the names of their rows.

    Attributes:
      scales: Those whose values the tolerance is a share of. The first that has a quantity counts.
      fitted: The one that is fitted to the widths as `a + b/width`, if there is one.
      flow: The one under gradient flow, if the networks approach it as their steps shorten.
      same_width: Whether the gaps are from networks of the same width, such as linearisations.
      solved: Whether the gaps are from a limit that is solved, such as that of the twins.
    """

    scales: tuple[str, ...] = ("matched",)
    fitted: str | None = None
    flow: str | None = "infinite"
    same_width: bool = False
    solved: bool = True


def verdicts(
    table: pd.DataFrame,
    members: int,
    tolerance: float,
    target_rms: float,
    found_regimes: pd.DataFrame | None = None,
    sources: GapSources = GapSources(),  # noqa: B008
) -> pd.DataFrame:
    """`COLUMNS`, then the `Theory`, the free fit's `amplitude`, the `GapLaw`, and the `verdict`.

    `scale` is what the tolerance is a share of. `step_error` is `matched` minus `infinite` where
    that exceeds the widest gap, in a run that approaches the flow. No width is given below the
    narrowest that was trained.
    """
    rows: list[dict[str, Any]] = []
    for variance, own in table.groupby("weight_variance", dropna=False):
        named = (
            ()
            if found_regimes is None
            else found_regimes[found_regimes.weight_variance.isin([variance])].itertuples()
        )
        judge = _Judge(
            places.of(own), members, tolerance, target_rms, next(iter(named), None), sources
        )
        rows += ({"weight_variance": variance} | row for row in judge.rows())
    return pd.DataFrame(rows, columns=COLUMNS + _MORE).astype({"layer": "Int64", "step": "Int64"})


@dataclasses.dataclass(frozen=True)
class _Judge:
    """At one weight variance. `regime` is a row of `regimes.csv`, if there is one."""

    places: Places
    members: int
    tolerance: float
    target_rms: float
    regime: Any
    sources: GapSources

    def rows(self) -> Iterator[dict[str, Any]]:
        for key, by_time in self.places.get("gap", {}).items():
            for time, rows in sorted(by_time.items()):
                place: dict[str, Any] = {"tau": rows[-1].tau, "step": rows[-1].step, "time": time}
                place |= key._asdict() | {"layer": key.layer or None}
                yield place | self._row(key, time, self._gaps(rows))

    @functools.cached_property
    def _has_a_limit(self) -> bool:
        """It reads the regime's own evidence, so that the two never contradict each other."""
        if self.regime is None or self.regime.regime in (regimes.KERNEL, regimes.FEATURES):
            return True
        falling = self.sources.solved and self.regime.distance_exponent_high < 0
        return self.regime.regime == regimes.UNCLEAR and falling

    def _gaps(self, rows: list[Row]) -> Gaps:
        widths, values, errors = np.array(rows).T[:3]
        return Gaps(widths, values, errors, self.members)

    def _theory(self, quantity: str) -> Theory:
        """−½ for a member's distance from its limit, and −1 for an average over the ensemble.

        The distance from its own linearisation is only bounded by −½ (Lee et al. 2019).
        """
        if quantity not in DISTANCES:
            return Theory(-1.0)
        return Theory(-0.5, or_faster=quantity == "output_rms_drift" or self.sources.same_width)

    def _fit(self, key: Key, time: float, gaps: Gaps, scale: Magnitude) -> tuple[Fit, GapLaw, str]:
        """The free power law, the theory's law if it names a width, and the verdict."""
        target = self.tolerance * scale.value
        if scale.negligible:
            whose = "The infinite value" if self.sources.solved else "The value"
            return Fit(""), GapLaw(), f"{whose} is near zero, so a share of it means nothing."
        if np.abs(gaps.values).max() < 1e-5 * scale.value:
            return Fit(""), GapLaw(), "No gap beyond rounding at any width."
        extrapolated = time in self.places.get(self.sources.fitted or "", {}).get(key, ())
        if extrapolated and key.quantity in extrapolation.AVERAGES:
            trained = self._gaps(self.places["trained"][key][time])
            law, verdict = _named(gap_laws.of_extrapolation(trained, target), trained)
            if self.sources.same_width:
                law = law._replace(coefficient=math.nan)  # It is no law of these gaps.
                verdict += " This width is for the feature-learning limit, not the linearisation."
            return (
                Fit(""),
                law,
                verdict,
            )  # A free exponent would only find the one that was assumed.
        free = power_law.fit(*gaps)
        return free, *_from_the_law(gaps, free, self._theory(key.quantity), target)

    def _row(self, key: Key, time: float, gaps: Gaps) -> dict[str, Any]:
        scale, theory = (
            tolerance.scale(self.places, self.sources.scales, key, time, self.target_rms),
            self._theory(key.quantity),
        )
        free, law, verdict = self._fit(key, time, gaps, scale)
        widest, at_most = gaps.widths[-1], abs(gaps.values[-1]) + 2 * gaps.errors[-1]
        if not self._has_a_limit:
            law, verdict = (
                GapLaw(),
                f"The regime is {self.regime.regime}, so no width can be named.",
            )
        elif math.isnan(law.width_needed) and at_most < self.tolerance * scale.value:
            verdict += f" Width {widest:.0f} is within the tolerance."
        outside = law.width_needed > widest
        doubted = outside and law.offset > widest / 2 and not (free.verdict or theory.allows(free))
        if doubted:
            verdict += " The exponent is not the theory's, and may still change with width."
        if not math.isnan(step_error := self._step_error(key, time, gaps, scale.value)):
            verdict += " Step-size error exceeds the gap: raise finite.headroom."
        return {
            **free._asdict(),
            **law._asdict(),
            "theory": theory.exponent,
            "or_faster": theory.or_faster,
            "scale": scale.value,
            "extrapolated": outside,
            "narrowest_will_do": law.width_needed <= gaps.widths[0],
            "doubted": doubted,
            "step_error": step_error,
            "verdict": verdict,
        }

    def _step_error(self, key: Key, time: float, gaps: Gaps, scale: float) -> float:
        """NaN unless it exceeds the widest gap."""
        if self.sources.flow is None:
            return math.nan
        matched, infinite = (
            tolerance.limit(self.places, key, names).get(time, math.nan)
            for names in (self.sources.scales[:1], (self.sources.flow,))
        )
        least = max(abs(gaps.values[-1]), gaps.errors[-1], 1e-5 * scale)
        return matched - infinite if abs(matched - infinite) > least else math.nan


def _from_the_law(gaps: Gaps, free: Fit, theory: Theory, target: float) -> tuple[GapLaw, str]:
    """The law is empty where it names no width."""
    if len(gaps.widths) < 3:
        return GapLaw(), power_law.TOO_FEW
    if not (gaps.errors > 0).all():
        return GapLaw(), "The members do not differ, so the gap has no error to fit it by."
    most = np.abs(gaps.values) + power_law.student(gaps.members) * gaps.errors
    if (most <= target).all():
        return _named(GapLaw(width_needed=0, width_low=0, width_high=0), gaps)
    if theory.exponent == -1:
        law = gap_laws.of_average(gaps, target)
    else:
        law = gap_laws.of_distance(gaps, target, (0.5, 1.0) if theory.or_faster else (0.5,))
    if free.verdict == power_law.NOT_FALLING and not (law and law.second):
        return GapLaw(), free.verdict
    if law is None:
        return GapLaw(), free.verdict or "The exponent is not the theory's: raise finite.widths."
    if not (np.abs(gaps.values) > power_law.student(gaps.members) * gaps.errors).any():
        return GapLaw(), power_law.NOISE
    return _named(law, gaps)


def _named(law: GapLaw, gaps: Gaps) -> tuple[GapLaw, str]:
    """In whole widths, none of them below the narrowest that was trained."""
    narrowest = gaps.widths[0]
    needed, low, high = (math.ceil(max(getattr(law, name), narrowest)) for name in _WIDTHS)
    if high > _WIDEST_SPAN * low:
        return GapLaw(), power_law.UNCERTAIN
    law = law._replace(width_needed=needed, width_low=low, width_high=high)
    if needed <= narrowest:
        return law, f"The narrowest trained width, {narrowest:.0f}, is enough."
    verdict = "Extrapolation." if needed > gaps.widths[-1] else "Within the trained widths."
    if law.second:
        verdict += " The gap changes sign or turns, so its law has two terms."
    if law.fitted_from > narrowest:
        verdict += f" The law holds only from width {law.fitted_from:.0f} on."
    return law, verdict
