"""Says how the width needed grows with a swept number, such as the depth.

A run's width needed is the width from which its networks are within the tolerance of their limit.
It is fitted here by `coefficient · value^exponent`.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.summary import FinalVerdicts
from ntk_vs_finite.analysis.sweeps.combinations import TIME_KEYS, in_words
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.width_fits import bounded

COLUMNS = ["key", "quantity", "exponent", "exponent_low", "exponent_high", "coefficient", "verdict"]

_POINT_COLUMNS = ["value", "width_needed", "width_low", "width_high", "narrowest", "upper_bound"]


class JudgedRun(NamedTuple):
    """What one run says of the width needed, at one weight variance.

    Attributes:
      value: Its value of the swept key, or NaN if that is no number.
      label: That value as text.
      verdicts: Its verdicts at the time at which it is judged.
    """

    value: float
    label: str
    verdicts: FinalVerdicts


@dataclasses.dataclass(frozen=True)
class WidthGrowth:
    """The conclusion from runs that differ only in one swept number and in their seeds.

    Attributes:
      key: The swept key.
      cells: The values of the other swept keys, as a table has them.
      runs: The runs.
      data_seeds: The number of values of `data.seed`. Runs that differ only in it have the same
        initial weights, so their errors are not independent.
    """

    key: str
    cells: dict[str, Any]
    runs: Sequence[JudgedRun]
    data_seeds: int = 1

    @functools.cached_property
    def quantity(self) -> Key | None:
        """The quantity that the widths are for: the one that most runs' pages lead with."""
        leads = [run.verdicts for run in self.runs if run.verdicts.lead]
        named = [v for v in leads if v.lead and not math.isnan(v.rows[v.lead].width_needed)]
        counts = collections.Counter(verdicts.lead for verdicts in named or leads)
        return counts.most_common(1)[0][0] if counts else None

    @functools.cached_property
    def points(self) -> pd.DataFrame:
        """A row for each run that enters the fit, with its `value` and its width's interval.

        No verdict names a width below the `narrowest` that reached its time. So that width is only
        an `upper_bound`, since a smaller one might do.
        """
        rows = []
        for run in self.runs:
            if self.quantity and not self._why_left_out(run):
                row = run.verdicts.rows[self.quantity]
                widths = row.width_needed, row.width_low, row.width_high, row.narrowest
                rows.append((run.value, *widths, row.width_needed <= row.narrowest))
        return pd.DataFrame(rows, columns=_POINT_COLUMNS).sort_values("value", kind="stable")

    @functools.cached_property
    def law(self) -> bounded.BoundedLaw:
        """The width needed as a power of the swept number."""
        points = []
        for value, needed, low, high, narrowest, upper_bound in self.points.itertuples(index=False):
            below, above = math.log(needed / low), math.log(high / needed)
            if low <= narrowest:  # The interval was cut off there.
                below = math.inf if upper_bound else max(below, above)
            points.append(bounded.Point(value, needed, below, above))
        return bounded.fit(points, repeats=self.data_seeds)

    @property
    def table(self) -> pd.DataFrame:
        """The row of `growth.csv`, without the columns of the other swept keys."""
        exponent = self.law.exponent if np.isfinite(self.law.exponent).any() else (math.nan,) * 3
        quantity = self.quantity and self.quantity.quantity
        verdict = " ".join([self.verdict, *self.remarks])
        row = self.key, quantity, *exponent, self.law.coefficient, verdict
        return pd.DataFrame([row], columns=COLUMNS)

    @property
    def verdict(self) -> str:
        """One sentence on how the width needed changes, or on why the sweep cannot say."""
        exponent, values = self.law.exponent, self.points.value
        if not np.isfinite(exponent).any():
            return (
                f"This sweep cannot say how the width needed depends on {self.key}: {self._doubt}."
            )
        span = f"as {self.key} goes from {values.min():g} to {values.max():g}"
        if exponent.low <= 0 <= exponent.high:
            return (
                f"The width needed is not seen to change {span}: its exponent is "
                f"{in_words(exponent)}."
            )
        change = f"The width needed {'grows' if exponent.low > 0 else 'falls'} {span}"
        if math.isnan(exponent.value):
            return f"{change}, with an exponent of {in_words(exponent)}."
        return (
            f"{change}, with an exponent of {exponent.spelled_out}, so doubling {self.key} "
            f"multiplies it by {2**exponent.value:.2g}."
        )

    @property
    def remarks(self) -> list[str]:
        """Sentences on the runs that are left out of the fit or are bounds, and on how it fits."""
        labels = collections.defaultdict(list)
        for run in self.runs:
            if reason := self._why_left_out(run):
                labels[reason].append(run.label)
        sentences = [
            f"The fit leaves out {self._naming(names)}, where {reason}."
            for reason, names in labels.items()
        ]
        if bounds := [f"{value:g}" for value in self.points.value[self.points.upper_bound]]:
            sentences.append(
                f"At {self._naming(bounds)} the narrowest trained width is enough, which is only "
                "an upper bound on the width needed."
            )
        if self.points.value.nunique() == 2 and not math.isnan(self.law.exponent.value):
            sentences.append("Two values cannot show whether a power law holds.")
        if self.law.rejected:
            sentences.append(
                "The widths do not follow one power law, so the exponent is only an average over "
                "these values, and its interval is rough."
            )
        return sentences

    @property
    def _doubt(self) -> str:
        """Why there is no exponent, as a clause."""
        if self.points.value.nunique() < 2:
            return "fewer than two of its positive values have a width named"
        if self.points.upper_bound.any():
            return (
                "too many widths are only upper bounds, so lower report.tolerance or add narrower "
                "finite.widths"
            )
        return "the values lie too close together for the widths' intervals"

    @functools.cached_property
    def _time(self) -> float:
        """The last time at which any run is judged. One that stopped early has an earlier time."""
        times = (run.verdicts.time for run in self.runs if not math.isnan(run.verdicts.time))
        return max(times, default=math.nan)

    def _why_left_out(self, run: JudgedRun) -> str | None:
        row = run.verdicts.rows.get(self.quantity) if self.quantity else None
        if not 0 < run.value < math.inf:
            return "a power of the value means nothing"
        if row is None or math.isnan(row.width_needed):
            return "no width could be named"
        if self.key not in TIME_KEYS and run.verdicts.time != self._time:
            return "training stopped before that of the other runs"
        return None

    def _naming(self, labels: list[str]) -> str:
        """Names runs by their values, and says so if not all seeds of those values are meant."""
        distinct = dict.fromkeys(labels)
        all_seeds = sum(run.label in distinct for run in self.runs) <= len(labels)
        return f"{'' if all_seeds else 'some seeds of '}{self.key} = {', '.join(distinct)}"
