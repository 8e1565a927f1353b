"""The results that a run is summed up by: its verdicts at one time, and the coordinate check.

A run's page and a sweep's table of runs both quote them, so they are chosen here, once. The
dictionaries here use 0 for a weight variance or a layer that a table leaves empty.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. A verdict says from which width on a gap is within the tolerance, or why no width can
be named. The coordinate check measures how the moves in the first updates scale with width. A
member is one network of an ensemble. The time τ is the sum of the learning rates so far.
"""

import dataclasses
import math
from typing import Any

import pandas as pd

from ntk_vs_finite.estimators import growth
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

_OUTPUT_DISTANCES = (Key("probability_rms", "test"), Key("output_rms", "test"))
_TEST_LOSS = Key("loss", "test")


@dataclasses.dataclass(frozen=True)
class FinalVerdicts:
    """The verdicts at one weight variance, at the time at which the run is judged.

    Attributes:
      time: The last τ that three widths reached, or else the last that the most widths reached.
        It is a step in a run that has no τ, and NaN in a run that has no gaps.
      rows: The row of `Conclusions.verdicts` for each quantity at that time, as a named tuple.
      lead: The key in `rows` of the verdict to quote first, or None if there is none.
    """

    time: float
    rows: dict[Key, Any]
    lead: Key | None

    def law(self, key: Key) -> GapLaw:
        """Returns the theory's law that was fitted to that quantity's gaps."""
        return GapLaw(*(getattr(self.rows[key], name) for name in GapLaw._fields))

    def exponent(self, key: Key) -> Exponent:
        """Returns the exponent of width that was fitted freely to that quantity's gaps."""
        row = self.rows[key]
        return Exponent(row.exponent, row.exponent_low, row.exponent_high)


def final_verdicts(
    results: pd.DataFrame, verdicts: pd.DataFrame, time_column: str, fitted_limit: bool
) -> dict[float, FinalVerdicts]:
    """Chooses the time at which a run is judged, and the verdict that sums it up.

    The leading verdict is that of the test outputs' distance from their limit. Where the limit is
    fitted and that distance alone names no width, or if it is missing, it is that of the test loss.

    Args:
      results: The run's `results.csv`.
      verdicts: Its verdicts at every time, as in `Conclusions.verdicts`.
      time_column: `tau`, or `step` for a run that has no τ.
      fitted_limit: Whether the run's limit is fitted to its widths, and not solved.

    Returns:
      The verdicts for each weight variance in `results`, in increasing order.
    """
    verdicts = verdicts.fillna({"weight_variance": 0, "layer": 0})
    final = {}
    for variance, table in results.groupby(results.weight_variance.fillna(0)):
        time = _last_common_time(table, time_column)
        at_time = verdicts[(verdicts.weight_variance == variance) & (verdicts.time == time)]
        rows = {Key(row.quantity, row.split, row.layer): row for row in at_time.itertuples()}
        final[variance] = FinalVerdicts(time, rows, _lead(rows, fitted_limit))
    return final


def _last_common_time(results: pd.DataFrame, time_column: str) -> float:
    gaps = results.query("ensemble == 'gap' and split == 'test'")
    gaps = gaps[gaps.quantity == ("output_rms" if "output_rms" in set(gaps.quantity) else "loss")]
    if gaps.empty:
        return math.nan
    width_counts = gaps[time_column].astype(float).value_counts()
    return width_counts.index[width_counts >= min(3, width_counts.max())].max()


def _lead(rows: dict[Key, Any], fitted_limit: bool) -> Key | None:
    candidates = [key for key in _OUTPUT_DISTANCES if key in rows][:1]
    if (fitted_limit or not candidates) and _TEST_LOSS in rows:
        candidates.append(_TEST_LOSS)
    return min(candidates, key=lambda key: math.isnan(rows[key].width_needed), default=None)


def endless_growth(
    results: pd.DataFrame, time_column: str, time: float, members_agree: bool
) -> dict[Key, Estimate]:
    """Finds the estimators that grow without end, and the nats that each doubling of width adds.

    I(Z;X|D) does so where the members come to agree. The limit then has `i_zx_observed` but not
    `i_zx_lower`, whose growth is fitted to the trained widths. A layer's Gibbs information does so
    where its limit has the row `gibbs_growth`.

    Args:
      results: The rows of `results.csv` at one weight variance, of the real networks and of the
        limits that they approach.
      time_column: `tau`, or `step` for a run that has no τ.
      time: The time at which the run is judged.
      members_agree: Whether the members are known to come to agree. Otherwise I(Z;X|D) must be
        clearly seen to grow.
    """
    rows = results[results[time_column].astype(float) == time]
    trained, limit = rows[rows.ensemble == "trained"], rows[rows.ensemble != "trained"]
    rates = {
        Key("gibbs_i_xt", layer=int(row.layer)): Estimate(row.value, draws=row.stderr)
        for row in limit[limit.quantity == "gibbs_growth"].itertuples()
    }
    i_zx, in_limit = trained[trained.quantity == "i_zx_lower"], set(limit.quantity)
    if "i_zx_observed" in in_limit and "i_zx_lower" not in in_limit and len(i_zx) >= 3:
        columns = (i_zx[name].to_numpy(float) for name in ("width", "value", "stderr"))
        rate = growth.per_doubling(*columns)
        if members_agree or rate.value > 2 * rate.stderr:
            rates[Key("i_zx_lower", "test")] = rate
    return rates


def move_exponents(
    first_steps: pd.DataFrame, members: int
) -> dict[tuple[float, int, int], Exponent]:
    """Fits how the moves of the outputs and of each layer in the first updates scale with width.

    Args:
      first_steps: The run's `first_steps.csv`.
      members: The size of each ensemble.

    Returns:
      The exponent of width by `(weight variance, step, layer)`, where layer 0 is the outputs. There
      is one wherever at least three widths have moved.
    """
    moves = first_steps.query("quantity in ('feature_drift', 'output_move') and value > 0")
    moves = moves.fillna({"weight_variance": 0, "layer": 0})
    return {
        key: trends.fit(WidthSeries.from_rows(rows, members))
        for key, rows in moves.groupby(["weight_variance", "step", "layer"])
        if len(rows) >= 3
    }
