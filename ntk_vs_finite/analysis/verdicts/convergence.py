"""Makes `convergence.csv`: how fast each gap falls with width, and how wide is wide enough.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. A verdict says from which width on a gap is within the tolerance, or why no width can
be named. A member is one network of an ensemble, and its twin is the infinitely wide network that
starts from the same outputs and takes the same steps. The time τ is the sum of the learning rates
so far.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.verdicts import regimes, sampling, tolerance, width_needed
from ntk_vs_finite.analysis.verdicts.tolerance import ResultRow, ResultsIndex, ToleranceScale
from ntk_vs_finite.limits import extrapolation
from ntk_vs_finite.scoring.quantities import DISTANCES, Key
from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.width_fits import gap_laws, least_squares, power_law
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.power_law import PowerLaw, PredictedExponent
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

# The columns of the file. `verdicts` returns the further columns too, for the report.
COLUMNS = ["weight_variance", "tau", "split", "layer", "quantity"]
COLUMNS += ["exponent", "exponent_low", "exponent_high"]
COLUMNS += ["width_needed", "step", "width_low", "width_high"]
_FURTHER_COLUMNS = ["time", "theory", "or_faster", "amplitude"]
_FURTHER_COLUMNS += ["coefficient", "offset", "power", "second", "fitted_from", "scale"]
_FURTHER_COLUMNS += ["extrapolated", "narrowest", "narrowest_will_do", "contradicts_theory"]
_FURTHER_COLUMNS += ["doubted", "step_error", "verdict"]

_ROUNDING = 1e-5  # A gap below this share of its quantity's scale is rounding error.
MISMATCHED = (
    "The config does not describe these networks, as a warning explains, so its limit is not "
    "theirs."
)


class GapSources(NamedTuple):
    """The limits behind a table's gaps, by the names of their rows.

    Attributes:
      scales: Those whose values the tolerance is a share of. The first that has a quantity counts.
      fitted: The one that is fitted to the widths as `a + b/width`, if there is one.
      flow: The one under gradient flow, if the networks approach it as their steps shorten.
      same_width: Whether the gaps are from networks of the same width, such as linearisations.
      solved: Whether the gaps are from a limit that is solved, such as that of the twins.
      unpaired: Whether they are from that limit's whole ensemble, since step 0 was not saved.
      mismatched: Whether that limit is of other networks, since the config failed its check.
      i_zx_cap: The largest value of `i_zx_lower`: the log of the number of points that it uses.
    """

    scales: tuple[str, ...] = ("matched",)
    fitted: str | None = None
    flow: str | None = "infinite"
    same_width: bool = False
    solved: bool = True
    unpaired: bool = False
    mismatched: bool = False
    i_zx_cap: float = math.inf


def verdicts(
    results: pd.DataFrame,
    members: int,
    tolerance: float,
    target_rms: float,
    regime_table: pd.DataFrame | None = None,
    sources: GapSources = GapSources(),  # noqa: B008
    limit_errors: pd.DataFrame | None = None,
    advice: Advice = Advice(),  # noqa: B008
) -> pd.DataFrame:
    """Fits every gap against width, and finds the width at which it is within the tolerance.

    No width is given below the narrowest that was trained.

    Args:
      results: `results.csv`.
      members: The size of each ensemble.
      tolerance: The largest acceptable gap, as a share of the quantity's scale.
      target_rms: The root mean square of the training targets, which is the scale of a distance.
      regime_table: `regimes.csv`. No width is named in a regime that has no limit.
      sources: The limits that the gaps were taken from.
      limit_errors: `limit_errors.csv`, if the gaps are from a sampled limit.
      advice: What a verdict that names no width tells the user to do.

    Returns:
      A row for each weight variance, quantity and time. It has `COLUMNS`, the fields of the fitted
      `PowerLaw` and `GapLaw`, and these:

      - `time`: τ, or the step in a run that has no τ.
      - `theory`, `or_faster`: The `PredictedExponent`.
      - `scale`: What the tolerance is a share of.
      - `extrapolated`: Whether the width needed exceeds the widest that was trained.
      - `narrowest`: The narrowest width that has a gap at this time.
      - `narrowest_will_do`: Whether that width is enough, over the whole interval.
      - `contradicts_theory`: Whether the free exponent's interval excludes the theory's.
      - `doubted`: Whether the width is extrapolated although the exponent contradicts the theory,
        by enough to matter.
      - `step_error`: The limit under the networks' own steps minus that under gradient flow, where
        this exceeds the widest network's gap, and otherwise NaN.
      - `verdict`: The conclusion, in sentences for the user.
    """
    rows: list[dict[str, Any]] = []
    for variance, group in results.groupby("weight_variance", dropna=False):
        regime = None
        if regime_table is not None:
            matching = regime_table[regime_table.weight_variance.isin([variance])]
            regime = next(iter(matching.itertuples()), None)
        shared = {}
        if limit_errors is not None:
            matching = limit_errors[limit_errors.weight_variance.isin([variance])]
            shared = sampling.shared_errors(matching.itertuples())
        index = ResultsIndex(group)
        judge = _GapJudge(index, members, tolerance, target_rms, regime, sources, shared, advice)
        rows += ({"weight_variance": variance} | row for row in judge.rows())
    table = pd.DataFrame(rows, columns=COLUMNS + _FURTHER_COLUMNS)
    return table.astype({"layer": "Int64", "step": "Int64"})


@dataclasses.dataclass(frozen=True)
class _GapJudge:
    """Gives the verdicts at one weight variance. `regime` is its row of `regimes.csv`, or None."""

    index: ResultsIndex
    members: int
    tolerance: float
    target_rms: float
    regime: Any
    sources: GapSources
    shared_errors: dict[tuple[Key, float], sampling.SharedError]
    advice: Advice

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yields a row of the table for each quantity and time that has a gap."""
        for key in self.index.quantities("gap"):
            for time, rows in sorted(self.index.rows("gap", key).items()):
                labels: dict[str, Any] = {"tau": rows[-1].tau, "step": rows[-1].step, "time": time}
                labels |= key._asdict() | {"layer": key.layer or None}
                yield labels | self._judge(key, time, self._series(rows))

    def _judge(self, key: Key, time: float, gaps: WidthSeries) -> dict[str, Any]:
        """Returns the fits and the verdict for one quantity at one time, by column."""
        scale = tolerance.scale(self.index, self.sources.scales, key, time, self.target_rms)
        theory = self._predicted_exponent(key.quantity)
        free_fit, law, verdict = self._fit(key, time, gaps, scale)
        verdict = self._with_advice(verdict)
        widest, widest_gap_bound = gaps.widths[-1], abs(gaps.values[-1]) + 2 * gaps.errors[-1]
        shared, target = self.shared_errors.get((key, time)), self.tolerance * scale.value
        if self.sources.mismatched:
            free_fit, law, verdict = PowerLaw(), GapLaw(), MISMATCHED
        elif not self._approaches_a_limit:
            law = GapLaw()
            verdict = f"The regime is {self.regime.regime}, so no width can be named."
        elif tolerance.is_capped(key, scale.value, self.sources.i_zx_cap):
            free_fit, law, verdict = PowerLaw(), GapLaw(), tolerance.CAPPED
        elif math.isnan(law.width_needed) and widest_gap_bound < target and not scale.negligible:
            verdict += f" Width {widest:.0f} is within the tolerance all the same."
        elif shared and shared.has_floor and not law.width_needed <= widest:
            law, verdict = GapLaw(), sampling.HAS_FLOOR
        elif shared and math.isnan(law.width_needed) and not scale.negligible:
            verdict += shared.advice(gaps, target)
        extrapolated = law.width_needed > widest
        contradicts_theory = not (math.isnan(free_fit.exponent) or theory.allows(free_fit))
        # At its measured pace, would the gap still be too large well beyond the interval's end?
        too_slow = abs(free_fit.amplitude) * (1.25 * law.width_high) ** free_fit.exponent > target
        doubted = extrapolated and contradicts_theory and (too_slow or law.offset > widest / 2)
        if contradicts_theory:
            verdict += _against_theory(free_fit, theory)
        if doubted:
            verdict += " That may change in wider networks, and the width needed with it."
        if not math.isnan(step_error := self._step_error(key, time, gaps, scale.value)):
            verdict += (
                " Step-size error exceeds the gap, so the limit under these steps is not quite "
                f"that of gradient flow. {self.advice.shorter_steps}"
            )
        return {
            **free_fit._asdict(),
            **law._asdict(),
            "theory": theory.exponent,
            "or_faster": theory.or_faster,
            "scale": scale.value,
            "extrapolated": extrapolated,
            "narrowest": gaps.widths[0],
            "narrowest_will_do": law.width_high <= gaps.widths[0],
            "contradicts_theory": contradicts_theory,
            "doubted": doubted,
            "step_error": step_error,
            "verdict": verdict,
        }

    def _with_advice(self, verdict: str) -> str:
        """Adds what to do about a verdict that more members or widths would change."""
        members, wider = self.advice.more_members, self.advice.wider
        cures = {
            power_law.NOISE: [members],
            power_law.FEW_CLEAR: [members],
            power_law.UNCERTAIN: [members, wider],
            power_law.NOT_FALLING: [members, wider],
            power_law.TOO_FEW: [self.advice.more_widths],
            power_law.NO_POWER_LAW: [wider],
            width_needed.NO_FIT: [wider],
        }
        return " ".join([verdict, *cures.get(verdict, ())])

    def _fit(
        self, key: Key, time: float, gaps: WidthSeries, scale: ToleranceScale
    ) -> tuple[PowerLaw, GapLaw, str]:
        """Returns the power law with a free exponent, the theory's law, and the verdict."""
        target = self.tolerance * scale.value
        if scale.negligible:
            subject = "The limit's value" if self.sources.solved else "The value"
            return (
                PowerLaw(),
                GapLaw(),
                f"{subject} is near zero, so a tolerance that is a share of it means nothing.",
            )
        if np.abs(gaps.values).max() < _ROUNDING * scale.value:
            return PowerLaw(), GapLaw(), "The gap is only rounding error at every width."
        fitted = self.sources.fitted
        kernel_regime = self.regime is not None and self.regime.regime == regimes.KERNEL
        follows_law = extrapolation.follows_law(key.quantity, kernel_regime)
        if fitted and follows_law and time in self.index.rows(fitted, key):
            trained = self._series(self.index.rows("trained", key)[time])
            law = gap_laws.fit_extrapolated(trained, target, equal_weights=kernel_regime)
            law, verdict = width_needed.name_width(law, trained)
            if law.width_high > gaps.widths[0] and not least_squares.clearly_nonzero(gaps).any():
                verdict += " No gap differs clearly from zero, so rely on the interval's upper end."
            if self.sources.same_width:  # The law is then not that of the gaps, so is not drawn.
                law = law._replace(coefficient=math.nan)
                verdict += " This width is for the extrapolated limit, not the linearisation."
            # A free exponent would only recover the −1 that the extrapolation has assumed.
            return PowerLaw(), law, verdict
        theory, shared = self._predicted_exponent(key.quantity), self.shared_errors.get((key, time))
        if not gaps.has_errors:
            return width_needed.fit_by_scatter(gaps, theory, target, shared)
        free_fit = power_law.fit(gaps)
        return free_fit, *width_needed.fit_predicted_law(gaps, free_fit, theory, target, shared)

    @functools.cached_property
    def _approaches_a_limit(self) -> bool:
        """Whether the networks have a limit. It follows `regimes.csv`, so the two tables agree."""
        if self.regime is None or self.regime.regime in (regimes.KERNEL, regimes.FEATURES):
            return True
        falling = self.sources.solved and self.regime.distance_exponent_high < 0
        # Without step 0 nothing can show the regime, so each gap must be seen to fall by itself.
        return self.regime.regime == regimes.UNCLEAR and (falling or self.sources.unpaired)

    def _series(self, rows: list[ResultRow]) -> WidthSeries:
        widths, values, errors = np.array(rows).T[:3]
        return WidthSeries(widths, values, errors, self.members)

    def _predicted_exponent(self, quantity: str) -> PredictedExponent:
        """Returns −½ for a member's distance from its limit, and −1 for an ensemble average.

        The distance from its own linearisation is only bounded by −½ (Lee et al. 2019).
        """
        if quantity not in DISTANCES:
            return PredictedExponent(-1.0)
        from_linearization = quantity == "output_rms_drift" or self.sources.same_width
        return PredictedExponent(-0.5, or_faster=from_linearization)

    def _step_error(self, key: Key, time: float, gaps: WidthSeries, scale: float) -> float:
        """Returns how much finite steps change the limit, or NaN if the widest gap is larger."""
        if self.sources.flow is None:
            return math.nan
        stepped, flow = (
            self.index.limit_values(names, key).get(time, math.nan)
            for names in (self.sources.scales[:1], (self.sources.flow,))
        )
        threshold = max(abs(gaps.values[-1]), gaps.errors[-1], _ROUNDING * scale)
        return stepped - flow if abs(stepped - flow) > threshold else math.nan


def _against_theory(free_fit: PowerLaw, theory: PredictedExponent) -> str:
    """Returns the sentence that says that a gap's free exponent excludes the predicted one."""
    pace = "faster" if free_fit.exponent < theory.exponent else "more slowly"
    exponent = Exponent(free_fit.exponent, free_fit.exponent_low, free_fit.exponent_high)
    predicted = "−½" if theory.exponent == -0.5 else "−1"
    return f" The gap falls as width to the power {exponent}, {pace} than the theory's {predicted}."
