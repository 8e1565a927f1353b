"""The table as the figures read it."""

import collections
import dataclasses
import functools
import math
from typing import Any, NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.conclusions import Conclusions, LimitLine, RunDescription
from ntk_vs_finite.analysis.tables.rows import out_of_range
from ntk_vs_finite.limits import Role
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key
from ntk_vs_finite.store.folder import DataSummary

_MOST_LAYERS = 4


class Focus(NamedTuple):
    """Which panels to draw. None means all."""

    split: str | None = None
    layer: int | None = None
    weight_variance: float | None = None


@dataclasses.dataclass(frozen=True)
class RunView:
    """Here a missing width, layer or weight variance is 0, so that each can be a key."""

    conclusions: Conclusions
    focus: Focus = Focus()

    @property
    def run(self) -> RunDescription:
        return self.conclusions.run

    @property
    def table(self) -> pd.DataFrame:
        return self.conclusions.table

    @property
    def data(self) -> DataSummary:
        return self.conclusions.data

    @property
    def timed(self) -> bool:
        return self.run.eval_times.timed

    @property
    def tolerance(self) -> float:
        return self.run.settings.report.tolerance

    @property
    def has_fitted_limit(self) -> bool:
        return any(line.fitted for line in self.run.limits)

    @functools.cached_property
    def _series(self) -> dict[Any, pd.DataFrame]:
        table = self.table.fillna({"weight_variance": 0, "width": 0, "layer": 0})
        table["time"] = table[self.run.eval_times.column].astype(float)
        table["outside"] = out_of_range(table, self.data.test_size, len(self.data.classes))
        by = ["ensemble", "quantity", "split", "layer", "weight_variance", "width"]
        return dict(iter(table.sort_values("time").groupby(by)))

    def series(
        self, ensemble: str, key: Key, variance: float, width: int = 0
    ) -> pd.DataFrame | None:
        """The rows against `time`, which is τ, or the step in a run that has no τ."""
        return self._series.get((ensemble, *key, variance, width))

    def limit(self, key: Key, variance: float) -> tuple[LimitLine, pd.DataFrame] | None:
        """Returns the limit to draw in black, and its rows."""
        for line in self.run.limits:
            if line.role <= Role.IDEALIZED and (found := self.line(line, key, variance)):
                return found
        return None

    def line(
        self, line: LimitLine, key: Key, variance: float
    ) -> tuple[LimitLine, pd.DataFrame] | None:
        """Returns a limit's rows. Where each width has its own, they are those of the widest."""
        for width in (0, *self.widths[::-1]):
            if (series := self.series(line.name, key, variance, width)) is not None:
                return line._replace(label=f"{line.label}, at {width}") if width else line, series
        return None

    def limit_series(self, key: Key, variance: float) -> pd.DataFrame | None:
        """The rows of `limit` alone."""
        limit = self.limit(key, variance)
        return None if limit is None else limit[1]

    def at(self, table: pd.DataFrame | None, variance: float) -> pd.DataFrame:
        """The rows of one of the smaller tables at that weight variance, if the run has any."""
        if table is None:
            return pd.DataFrame()
        return table[table.weight_variance.fillna(0) == variance]

    def when(self, time: float) -> str:
        return f"{self.run.eval_times.symbol} {time:g}"

    def best(self, key: Key, variance: float, width: int) -> pd.DataFrame | None:
        """The best estimate at that width."""
        found = (
            self.series(name, key, variance, width) for name in ("corrected", "trained", "gap")
        )
        return next((series for series in found if series is not None), None)

    def gaps(self, key: Key, variance: float) -> pd.DataFrame | None:
        """The gap at all widths and times."""
        found = [self.series("gap", key, variance, width) for width in self.widths]
        return pd.concat(found) if any(series is not None for series in found) else None

    def keys(self, quantity: str) -> list[Key]:
        """Its splits or layers. Of a deep network's layers, the first three and the last."""
        found = {Key(*place[1:4]) for place in self._series if place[1] == quantity}
        keys = sorted(found, key=lambda key: (key.split == "test", key.layer))
        split, layer, _ = self.focus
        keys = [key for key in keys if split in (None, key.split) and layer in (None, key.layer)]
        return keys if len(keys) <= _MOST_LAYERS else [*keys[: _MOST_LAYERS - 1], keys[-1]]

    @functools.cached_property
    def ensembles(self) -> dict[str, set[str]]:
        """Those that have each quantity."""
        found = collections.defaultdict(set)
        for ensemble, quantity, *_ in self._series:
            found[quantity].add(ensemble)
        return found

    @functools.cached_property
    def quantities(self) -> list[str]:
        present = set(self.table.quantity)
        if self.run.reference == Role.SAME_WIDTH:  # There it is `output_rms` over again.
            present.discard("output_rms_drift")
        return [name for name in QUANTITIES if name in present]

    @functools.cached_property
    def variances(self) -> list[float]:
        swept = sorted({place[4] for place in self._series})
        return [variance for variance in swept if self.focus.weight_variance in (None, variance)]

    @functools.cached_property
    def widths(self) -> list[int]:
        return sorted({int(place[5]) for place in self._series} - {0})

    def last_time(self, variance: float) -> float:
        """The last time that three widths reached, or else the most. NaN if nothing has a gap."""
        return self._last_times[variance]

    @functools.cached_property
    def _last_times(self) -> dict[float, float]:
        found = dict.fromkeys(self.variances, math.nan)
        for variance in self.variances:
            if (gaps := self.gaps(Key("output_rms", "test"), variance)) is not None:
                reached = gaps.time.value_counts()
                found[variance] = reached.index[reached >= min(3, reached.max())].max()
        return found

    def verdicts_at(self, variance: float) -> dict[Key, Any]:
        """The verdicts at `last_time`, in the order of `QUANTITIES`."""
        found = self._last_verdicts[variance]
        return {
            key: found[key] for name in self.quantities for key in self.keys(name) if key in found
        }

    @functools.cached_property
    def _last_verdicts(self) -> dict[float, dict[Key, Any]]:
        found: dict[float, dict[Key, Any]] = {variance: {} for variance in self.variances}
        for row in self.conclusions.verdicts.fillna(
            {"weight_variance": 0, "layer": 0}
        ).itertuples():
            if row.time == self._last_times.get(row.weight_variance):
                found[row.weight_variance][Key(row.quantity, row.split, row.layer)] = row
        return found

    def if_swept(self, text: str, variance: float) -> str:
        """`text` with the weight variance put in, where the run has several. Otherwise nothing."""
        return text.format(variance) if len(self.variances) > 1 else ""

    def title(self, key: Key, variance: float) -> str:
        return place(key) + self.if_swept(",  σw² = {:g}", variance)

    def unit(self, quantity: str) -> str:
        unit = self.run.units.get(quantity, QUANTITIES[quantity].unit)
        return unit.replace("target units", "target SD") if self.data.target_deviation else unit

    def name(self, quantity: str) -> str:
        if quantity == "path_length" and self.run.sparse_path:
            return "Path length, lower bound"
        return self.run.wording.distance if quantity == "output_rms" else QUANTITIES[quantity].label

    def meaning(self, quantity: str) -> str:
        if quantity == "output_rms":
            return f"How far a network's outputs lie from those of {self.run.wording.phrase}."
        return QUANTITIES[quantity].meaning

    def label(self, quantity: str) -> str:
        return f"{self.name(quantity)}  [{self.unit(quantity)}]"


def place(key: Key) -> str:
    return f"layer {key.layer}" if key.layer else key.split
