"""Makes `summary.csv`, the table that opens the report.

It sets the widest networks beside their limit in five things: the distance of the outputs, the test
loss or accuracy, I(Z;X|D), the Fisher path length, and the Gibbs information of a hidden layer.

A member is one network of an ensemble, and its twin is the infinitely wide network that starts from
the same outputs and takes the same steps. A gap is a quantity's value at a finite width minus its
value in the limit, or the distance between their outputs. A `corrected` value is the limit plus the
members' gap from their twins.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ntk_vs_finite.analysis.summary import FinalVerdicts
from ntk_vs_finite.analysis.verdicts import convergence, tolerance
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import DISTANCES, Key

COLUMNS = ["quantity", "split", "layer", "weight_variance", "width", "tau", "step"]
COLUMNS += ["finite", "finite_stderr", "limit", "limit_stderr", "gap", "gap_stderr"]
COLUMNS += ["width_needed", "width_low", "width_high", "verdict"]

_WIDTH_COLUMNS = ("width_needed", "width_low", "width_high")
_I_ZX, _I_ZX_OBSERVED = Key("i_zx_lower", "test"), Key("i_zx_observed", "test")

_DISTANCE_LOST_IN_NOISE = (
    "At this width the noise of the sampled limit exceeds the distance. To measure it, raise "
    "infinite.draws."
)


@dataclasses.dataclass(frozen=True)
class SummaryInputs:
    """What the summary's rows at one weight variance are taken from.

    Attributes:
      results: The rows of `results.csv` at that weight variance.
      out_of_range: Whether each of those is a corrected value that its quantity cannot take.
      time_column: `tau`, or `step` for a run that has no τ.
      final: The verdicts at the time at which the run is judged.
      growth: The estimators that have no limit, with the nats that each doubling of width adds.
      limits: The names of the limits that may be quoted. The first that has a quantity counts.
      gaps_from_same_width: Whether the gaps in `results` are from linearisations, and not a limit.
      why_no_limit: Gives the reason why the limit lacks a quantity, as a clause, or None.
      mismatched: Whether the limit is that of other networks, since the config failed its check.
      score: The test score to show if the run has it, and otherwise the loss.
      i_zx_cap: The largest value that the lower bound on I(Z;X|D) can take on this test set.
    """

    results: pd.DataFrame
    out_of_range: pd.Series
    time_column: str
    final: FinalVerdicts
    growth: Mapping[Key, Estimate]
    limits: Sequence[str]
    gaps_from_same_width: bool
    why_no_limit: Callable[[str], str | None]
    mismatched: bool = False
    score: str = "accuracy"
    i_zx_cap: float = math.inf


def table(by_variance: Iterable[SummaryInputs]) -> pd.DataFrame:
    """Returns the summary, with `COLUMNS` and a few rows for each weight variance.

    `finite` is the `corrected` value where members have twins, so that `gap` is `finite` minus
    `limit`. A distance from the limit has the limit 0. Where a cell is empty, `verdict` says why.
    """
    rows = [row for inputs in by_variance for row in _Summarizer(inputs).rows()]
    types = dict.fromkeys(COLUMNS[3:-1], "float64")
    types |= dict.fromkeys(("layer", "width", "step"), "Int64")
    return pd.DataFrame(rows, columns=COLUMNS).astype(types)


@dataclasses.dataclass(frozen=True)
class _Summarizer:
    """Picks the summary's time, width and quantities at one weight variance, and fills its rows."""

    inputs: SummaryInputs

    def rows(self) -> list[dict[str, Any]]:
        if self._now.empty:
            return []
        labelled = self._now[self._now.ensemble == "trained"] if self._width else self._now
        labels = {name: labelled[name].iloc[0] for name in ("weight_variance", "tau", "step")}
        labels["width"] = self._width
        return [
            labels | key._asdict() | {"layer": key.layer or None} | self._cells(key)
            for key in self._keys()
        ]

    @functools.cached_property
    def _at_time(self) -> pd.DataFrame:
        """The rows at the time of the verdicts. A run with none is taken as late as it can be."""
        results = self.inputs.results.assign(out_of_range=self.inputs.out_of_range)
        times, time = results[self.inputs.time_column].astype(float), self.inputs.final.time
        if math.isnan(time) and (trained := results.ensemble == "trained").any():
            widths = results.width[trained].groupby(times).nunique()
            time = widths.index[widths >= min(3, widths.max())].max()
        elif math.isnan(time):
            time = times[results.ensemble.isin(self.inputs.limits)].max()
        return results[times == time]

    @functools.cached_property
    def _width(self) -> int | None:
        """The widest width that reached that time, or None if the run has no finite networks."""
        return max(self._at_time.width[self._at_time.ensemble == "trained"], default=None)

    @functools.cached_property
    def _now(self) -> pd.DataFrame:
        """The rows at that time of the widest networks, and of the limits that belong to them."""
        rows = self._at_time
        width = self._width or max(rows.width.dropna(), default=0)
        return rows[rows.width.fillna(width) == width]

    @functools.cached_property
    def _by_ensemble_and_key(self) -> dict[tuple[str, Key], Any]:
        rows = self._now.fillna({"layer": 0}).itertuples()
        return {(row.ensemble, Key(row.quantity, row.split, row.layer)): row for row in rows}

    @property
    def _lacks_start(self) -> bool:
        """Whether the widest networks were trained by the user, who did not save their step 0."""
        return not self._find(Key("path_length"), "trained")

    def _find(self, key: Key, *ensembles: str) -> Any:
        """Returns the row of the first of the ensembles that has the quantity, or None."""
        rows = (self._by_ensemble_and_key.get((name, key)) for name in ensembles)
        return next(filter(None, rows), None)

    def _keys(self) -> list[Key]:
        present, limits = {key for _, key in self._by_ensemble_and_key}, self.inputs.limits
        distance = "probability_rms" if Key("probability_rms", "test") in present else "output_rms"
        keys = [Key(distance, "test")] if self._width else []
        score = Key(self.inputs.score, "test")
        keys += [score if score in present else Key("loss", "test"), _I_ZX]
        both_sides = self._find(_I_ZX, *limits) and (
            not self._width or self._find(_I_ZX, "trained")
        )
        if (self._is_capped(_I_ZX) or not both_sides) and self._find(_I_ZX_OBSERVED, *limits):
            keys.append(_I_ZX_OBSERVED)
        layers = [key for key in present if key.quantity == "gibbs_i_xt"]
        with_limit = [key for key in layers if self._find(key, *limits)]
        return [*keys, Key("path_length"), max(with_limit or layers, default=Key("gibbs_i_xt"))]

    def _is_capped(self, key: Key) -> bool:
        row = self._find(key, *self.inputs.limits, "trained")
        return row is not None and tolerance.is_capped(key, row.value, self.inputs.i_zx_cap)

    def _cells(self, key: Key) -> dict[str, Any]:
        """Returns a quantity's values, the width that it needs, and its verdict, by column."""
        if self.inputs.mismatched:
            return _columns(finite=self._find(key, "trained")) | {"verdict": convergence.MISMATCHED}
        gap = self._find(key, "gap")
        if key.quantity in DISTANCES:
            if gap is None and self._find(Key("loss", "test"), "twin"):
                judged = self._verdict(key)
                return judged | {"verdict": f"{judged['verdict']} {_DISTANCE_LOST_IN_NOISE}"}
            if gap is None:
                return {"verdict": self._why_no_distance()}
            judged = self._verdict(key)
            if self.inputs.gaps_from_same_width:
                judged["verdict"] += " This distance is from each network's own linearisation."
            return _columns(finite=gap, gap=gap) | {"limit": 0.0} | judged
        finite = self._find(key, "corrected", "trained")
        limit = self._find(key, *self.inputs.limits)
        if finite is None or limit is None:
            verdict = self._why_one_side(key, has_finite=finite is not None)
            verdict += f" {tolerance.CAPPED}" if self._is_capped(key) else ""
            return _columns(finite=finite, limit=limit) | {"verdict": verdict}
        cells = _columns(finite=finite, limit=limit, gap=gap) | self._verdict(key)
        if self.inputs.gaps_from_same_width or gap is None:
            # The limit may be fitted to these networks, so this error is on the large side.
            error = math.hypot(finite.stderr, 0 if math.isnan(limit.stderr) else limit.stderr)
            cells |= {"gap": finite.value - limit.value, "gap_stderr": error}
        if finite.out_of_range:
            cells["verdict"] += (
                " The finite value is the limit plus a noisy gap, and is out of this quantity's "
                "range."
            )
        return cells

    def _verdict(self, key: Key) -> dict[str, Any]:
        if (row := self.inputs.final.rows.get(key)) is None:
            return {"verdict": "This gap was not fitted against width, so no width is named."}
        return {name: getattr(row, name) for name in (*_WIDTH_COLUMNS, "verdict")}

    def _why_no_distance(self) -> str:
        if self._lacks_start and self._find(Key("loss"), "gap"):
            return "There is no distance: a network needs its step 0 to have a twin."
        if any(name in self.inputs.limits for name, _ in self._by_ensemble_and_key):
            return (
                "There is no distance: the extrapolated limit gives averages over networks, but no "
                "outputs for one network to approach."
            )
        return self._why_no_limit("output_rms")

    def _why_one_side(self, key: Key, has_finite: bool) -> str:
        if rate := self.inputs.growth.get(key):
            at_least = "at least " if self._is_capped(key) else ""
            return (
                f"No limit is in sight: each doubling of the width adds {at_least}"
                f"{rate.value:.3g} ± {rate.stderr:.2g} nats."
            )
        if has_finite:
            return self._why_no_limit(key.quantity)
        if not self._width:
            has_limit = self._find(key, *self.inputs.limits)
            return "No finite networks were trained." if has_limit else "Not defined at this time."
        if key.quantity == "gibbs_i_xt":
            return "Not measured: it needs a hidden layer, and gibbs in finite.measure."
        if key in (_I_ZX, _I_ZX_OBSERVED):
            return "Not measured: it needs three members that differ."
        if key.quantity == "path_length" and self._lacks_start:
            return "Not measured: a path needs its start, at step 0."
        return "Not measured at this time."

    def _why_no_limit(self, quantity: str) -> str:
        reason = self.inputs.why_no_limit(quantity)
        return f"No limit: {reason}." if reason else "No limit was found. The warnings say why."


def _columns(**rows: Any) -> dict[str, Any]:
    """Spreads each named row of `results.csv`, unless it is None, over a value and an error."""
    return {
        column: value
        for name, row in rows.items()
        if row is not None
        for column, value in ((name, row.value), (f"{name}_stderr", row.stderr))
    }
