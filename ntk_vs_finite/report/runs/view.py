"""Looks up what the figures and the page of a run need in its tables.

A gap is a quantity's value at a finite width minus its value in the limit, or the distance between
their outputs. A verdict says from which width on a gap is within the tolerance, or why no width can
be named. A network's twin is the infinitely wide network that starts from the same outputs and
takes the same steps. The time τ is the sum of the learning rates so far.
"""

import collections
import dataclasses
import functools
from typing import Any, NamedTuple

import pandas as pd

from ntk_vs_finite.analysis.conclusions import Conclusions, LimitLine, RunDescription
from ntk_vs_finite.scoring.quantities import QUANTITIES, Key
from ntk_vs_finite.store.data_summary import DataSummary

_MAX_LAYERS = 4  # The most panels for one quantity of the hidden layers.


class PanelFilter(NamedTuple):
    """Which panels of a figure to draw. A field that is None allows every value."""

    split: str | None = None
    layer: int | None = None
    weight_variance: float | None = None


class _SeriesId(NamedTuple):
    """The columns of `results.csv` that stay the same along one curve against time."""

    ensemble: str
    quantity: str
    split: str
    layer: int
    weight_variance: float
    width: int


@dataclasses.dataclass(frozen=True)
class RunView:
    """A run's conclusions, indexed for drawing.

    Its methods take a `key`, which names a quantity with its split and layer, and a `variance`,
    which is one of `variances`. A width, layer or weight variance that a table leaves empty is 0
    here. A series is the rows of one curve, sorted by an added column `time`, which is τ, or the
    step in a run that has no τ.

    Attributes:
      conclusions: The run's tables and verdicts.
      panel_filter: Restricts `keys` and `variances`, and so the panels of every figure.
    """

    conclusions: Conclusions
    panel_filter: PanelFilter = PanelFilter()

    @property
    def run(self) -> RunDescription:
        """The run's config, model and limits."""
        return self.conclusions.run

    @property
    def data(self) -> DataSummary:
        """A summary of the run's data."""
        return self.conclusions.data

    @property
    def timed(self) -> bool:
        """Whether the run is measured at times τ, and not at steps."""
        return self.run.eval_times.timed

    @property
    def tolerance(self) -> float:
        """The share of a quantity that its gap may reach in a network that is wide enough."""
        return self.run.settings.report.tolerance

    @functools.cached_property
    def quantities(self) -> list[str]:
        """The names of the quantities to show, in the order of `QUANTITIES`."""
        names = set(self.ensembles)
        if self.run.gaps_from_same_width:  # The drift from the linearisation is then `output_rms`.
            names.discard("output_rms_drift")
        return [name for name in QUANTITIES if name in names]

    @functools.cached_property
    def ensembles(self) -> dict[str, set[str]]:
        """For each quantity, the ensembles that have rows of it."""
        ensembles = collections.defaultdict(set)
        for series_id in self._series:
            ensembles[series_id.quantity].add(series_id.ensemble)
        return dict(ensembles)

    @functools.cached_property
    def variances(self) -> list[float]:
        """The weight variances to show, in increasing order."""
        variances = sorted({series_id.weight_variance for series_id in self._series})
        return [v for v in variances if self.panel_filter.weight_variance in (None, v)]

    @functools.cached_property
    def widths(self) -> list[int]:
        """The widths that have rows, in increasing order."""
        return sorted({int(series_id.width) for series_id in self._series} - {0})

    @functools.cached_property
    def flow_limit(self) -> LimitLine | None:
        """The limit under gradient flow, which is known at any τ, if the run has it."""
        return next((limit for limit in self.run.main_limits if not limit.takes_steps), None)

    def keys(self, quantity: str) -> list[Key]:
        """Returns a quantity's splits or layers: of many layers, the first three and the last."""
        split, layer, _ = self.panel_filter
        keys = sorted(
            {
                Key(quantity, series_id.split, series_id.layer)
                for series_id in self._series
                if series_id.quantity == quantity
            },
            key=lambda key: (key.split == "test", key.layer),
        )
        keys = [key for key in keys if split in (None, key.split) and layer in (None, key.layer)]
        return keys if len(keys) <= _MAX_LAYERS else [*keys[: _MAX_LAYERS - 1], keys[-1]]

    def series(
        self, ensemble: str, key: Key, variance: float, width: int = 0
    ) -> pd.DataFrame | None:
        """Returns the series of that `ensemble` of `results.csv`, or None if there is none."""
        return self._series.get(_SeriesId(ensemble, *key, variance, width))

    def finite_series(self, key: Key, variance: float, width: int) -> pd.DataFrame | None:
        """Returns the best estimate at a width: corrected by the twins if it can be, or as trained.

        A distance from the limit has only its gap, which is returned instead.
        """
        for ensemble in ("corrected", "trained", "gap"):
            if (series := self.series(ensemble, key, variance, width)) is not None:
                return series
        return None

    def labelled_series(
        self, limit: LimitLine, key: Key, variance: float
    ) -> tuple[str, pd.DataFrame] | None:
        """Returns a limit's label and series. If each width has its own, they are the widest's."""
        for width in (0, *self.widths[::-1]):
            if (series := self.series(limit.name, key, variance, width)) is not None:
                return f"{limit.label}, at {width}" if width else limit.label, series
        return None

    def main_limit(self, key: Key, variance: float) -> tuple[str, pd.DataFrame] | None:
        """Returns the label and the series of the limit to draw in black, if any has that key."""
        candidates = (self.labelled_series(limit, key, variance) for limit in self.run.main_limits)
        return next(filter(None, candidates), None)

    def limit_series(self, key: Key, variance: float) -> pd.DataFrame | None:
        """Returns the series of `main_limit`, without its label."""
        limit = self.main_limit(key, variance)
        return None if limit is None else limit[1]

    def gaps(self, key: Key, variance: float) -> pd.DataFrame | None:
        """Returns the series of the gap at all widths in one table, narrowest first."""
        by_width = [self.series("gap", key, variance, width) for width in self.widths]
        return pd.concat(by_width) if any(series is not None for series in by_width) else None

    def verdict_time(self, variance: float) -> float:
        """Returns the time at which the run is judged, or NaN if it has no gaps."""
        return self.conclusions.final_verdicts[variance].time

    def verdicts(self, variance: float) -> dict[Key, Any]:
        """Returns the verdicts at `verdict_time` for the keys that are shown, in their order."""
        rows = self.conclusions.final_verdicts[variance].rows
        return {
            key: rows[key] for name in self.quantities for key in self.keys(name) if key in rows
        }

    def time_label(self, time: float) -> str:
        """Returns a time as text, such as `τ = 10` or `step 10`."""
        return f"{self.run.eval_times.symbol} {time:g}"

    def variance_label(self, template: str, variance: float) -> str:
        """Returns `template` formatted with the variance if several are shown, or else nothing."""
        return template.format(variance) if len(self.variances) > 1 else ""

    def panel_title(self, key: Key, variance: float) -> str:
        """Returns the key's split or layer, with the variance if several are shown."""
        return split_or_layer(key) + self.variance_label(",  σw² = {:g}", variance)

    def unit(self, quantity: str) -> str:
        """Returns a quantity's unit under the run's objective and its scaling of the targets."""
        unit = self.run.units.get(quantity, QUANTITIES[quantity].unit)
        return unit.replace("target units", "target SD") if self.data.target_deviation else unit

    def name(self, quantity: str) -> str:
        """Returns the quantity's name as this run's report shows it."""
        if quantity == "path_length" and self.run.sparse_path:
            return "Path length, lower bound"
        return self.run.wording.distance if quantity == "output_rms" else QUANTITIES[quantity].label

    def meaning(self, quantity: str) -> str:
        """Returns a sentence or two that explain the quantity."""
        if quantity == "output_rms":
            return f"How far a network's outputs lie from those of {self.run.wording.phrase}."
        return QUANTITIES[quantity].meaning

    def axis_label(self, quantity: str) -> str:
        """Returns the quantity's name with its unit."""
        return f"{self.name(quantity)}  [{self.unit(quantity)}]"

    @functools.cached_property
    def _series(self) -> dict[_SeriesId, pd.DataFrame]:
        table = self.conclusions.table.fillna({"weight_variance": 0, "width": 0, "layer": 0})
        table["time"] = table[self.run.eval_times.column].astype(float)
        table["out_of_range"] = self.conclusions.out_of_range
        groups = table.sort_values("time").groupby(list(_SeriesId._fields))
        return {_SeriesId(*columns): rows for columns, rows in groups}


def at_variance(table: pd.DataFrame | None, variance: float) -> pd.DataFrame:
    """Returns a table's rows at one weight variance. A table that is None has no rows."""
    if table is None:
        return pd.DataFrame()
    return table[table.weight_variance.fillna(0) == variance]


def split_or_layer(key: Key) -> str:
    """Returns what tells a key's panel from the others of its quantity, as `test` or `layer 2`."""
    return f"layer {key.layer}" if key.layer else key.split
