"""Finds the scale of each quantity, of which `report.tolerance` is a share.

It also holds the index through which the verdicts read `results.csv`.

The tolerance bounds a quantity's gap, which is how far finite networks lie from their limit. The
time τ is the sum of the learning rates so far.
"""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.scoring.quantities import DISTANCES, Key

# Each of these is minus the loss, or nearly, plus a constant that says nothing of the network.
_LIKE_THE_LOSS = ("marginal_log_likelihood", "i_zy_lower")
_ACCURACIES = ("accuracy", "ensemble_accuracy")


_NEAR_CAP = 1.0  # In nats.
CAPPED = (
    "This is a lower bound that cannot exceed the log of the number of test points, and it is "
    "within one nat of that, which squeezes any difference. Use more test points, or read "
    "i_zx_observed."
)


def is_capped(key: Key, value: float, i_zx_cap: float) -> bool:
    """Returns whether a value is the lower bound on I(Z;X|D), and near the most that it can be."""
    return key.quantity == "i_zx_lower" and value > i_zx_cap - _NEAR_CAP


class ResultRow(NamedTuple):
    """The numeric columns of one row of `results.csv`. An empty cell is NaN."""

    width: float
    value: float
    stderr: float
    tau: float
    step: float


class ResultsIndex:
    """The rows of `results.csv` at one weight variance, by ensemble, quantity and time.

    A row's time is its τ, or its step in a run that has no τ. The verdicts look up thousands of
    small groups of rows, which is far quicker in dictionaries than in a data frame.
    """

    def __init__(self, results: pd.DataFrame) -> None:
        numbers = results[[*ResultRow._fields, "layer"]].astype(float).fillna({"layer": 0})
        table = pd.concat([results[["ensemble", "quantity", "split"]], numbers], axis=1)
        self._rows: dict[str, dict[Key, dict[float, list[ResultRow]]]]
        self._rows = collections.defaultdict(dict)
        in_order = table.sort_values(["width", "tau", "step"]).itertuples(index=False)
        for ensemble, quantity, split, *fields, layer in in_order:
            row = ResultRow(*fields)
            by_time = self._rows[ensemble].setdefault(Key(quantity, split, int(layer)), {})
            by_time.setdefault(row.step if math.isnan(row.tau) else row.tau, []).append(row)

    def quantities(self, ensemble: str) -> list[Key]:
        """Returns the quantities for which the ensemble has rows."""
        return list(self._rows[ensemble])

    def rows(self, ensemble: str, key: Key) -> dict[float, list[ResultRow]]:
        """Returns an ensemble's rows of one quantity by time, each list narrowest first."""
        return self._rows[ensemble].get(key, {})

    def limit_values(self, limits: Sequence[str], key: Key) -> dict[float, float]:
        """Returns a quantity's value by time, in the first of the named limits that has it.

        Where that limit depends on the width, the value is that of the widest.
        """
        by_time = next(filter(None, (self.rows(name, key) for name in limits)), {})
        return {time: rows[-1].value for time, rows in by_time.items()}


class ToleranceScale(NamedTuple):
    """What the tolerance is a share of, for one quantity at one time.

    Attributes:
      value: The scale, in the quantity's units.
      negligible: Whether it is zero, or has all but vanished since an earlier time, so that a share
        of it means nothing.
    """

    value: float
    negligible: bool = False


def scale(
    index: ResultsIndex, limits: Sequence[str], key: Key, time: float, target_rms: float
) -> ToleranceScale:
    """Returns the scale against which the gap in one quantity is judged.

    For most quantities it is the size of the limit's own value. An accuracy is judged against the
    limit's error rate, and a distance between outputs against the size of the targets.

    Args:
      index: The run's results.
      limits: The names of the limits that can give the value, in order of preference.
      key: The quantity.
      time: The τ, or the step in a run that has no τ.
      target_rms: The root mean square of the training targets.
    """
    if key.quantity == "probability_rms":
        return ToleranceScale(1.0)
    if key.quantity in DISTANCES:
        return ToleranceScale(target_rms, not target_rms > 0)
    if key.quantity in _LIKE_THE_LOSS:
        key = Key("loss", key.split)
    if key.quantity == "gen_gap":
        key = Key("accuracy", "test")
    origin = 1 if key.quantity in _ACCURACIES else 0
    values = index.limit_values(limits, key)
    sizes = {at: abs(value - origin) for at, value in values.items() if at <= time}
    size = sizes.get(time, math.nan)
    return ToleranceScale(size, not size > max(0.01 * max(sizes.values(), default=0), 1e-9))
