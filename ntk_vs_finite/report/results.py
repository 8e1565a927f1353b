"""The table as the figures read it."""

import dataclasses
import functools
import math
from typing import Any, Self

import pandas as pd

from ntk_vs_finite.analysis import convergence, ranges
from ntk_vs_finite.analysis.quantities import QUANTITIES, Key
from ntk_vs_finite.store.folder import Folder, Summary
from ntk_vs_finite.study import Study

_MOST_LAYERS = 4


@dataclasses.dataclass(frozen=True)
class Results:
    """Here a missing width, layer or weight variance is 0, so that each can be a key."""

    table: pd.DataFrame
    study: Study
    data: Summary
    training: pd.DataFrame | None = None
    modes: pd.DataFrame | None = None

    @classmethod
    def read(cls, study: Study, folder: Folder) -> Self:
        smaller = (folder.table(name) for name in ("widths", "modes"))
        return cls(folder.results(), study, folder.summary(), *smaller)

    @property
    def timed(self) -> bool:
        return self.study.timetable.timed

    @property
    def tolerance(self) -> float:
        return self.study.settings.report.tolerance

    @functools.cached_property
    def verdicts(self) -> pd.DataFrame:
        members = self.study.settings.finite.members
        found = convergence.verdicts(self.table, members, self.tolerance, self.data.target_rms)
        if self.study.rate_by_member and self.study.has_twins and self.training is not None:
            found["verdict"] += (
                " Each width has its own rate: finite.learning_rate="
                f"{self.training.learning_rate.min():.3g} would make them comparable."
            )
        return found

    @functools.cached_property
    def _series(self) -> dict[Any, pd.DataFrame]:
        table = self.table.fillna({"weight_variance": 0, "width": 0, "layer": 0})
        table["time"] = table[self.study.timetable.column].astype(float)
        table["outside"] = ranges.outside(table, self.data.test_size, len(self.data.classes))
        by = ["ensemble", "quantity", "split", "layer", "weight_variance", "width"]
        return dict(iter(table.sort_values("time").groupby(by)))

    def series(
        self, ensemble: str, key: Key, variance: float, width: int = 0
    ) -> pd.DataFrame | None:
        """The rows against `time`, which is τ, or the step in a run that has no τ."""
        return self._series.get((ensemble, *key, variance, width))

    def limit(self, key: Key, variance: float) -> tuple[str, pd.DataFrame] | None:
        """The limit's name and rows. Where each width has its own, those of the widest."""
        places = [("infinite", 0), ("matched", 0), *(("matched", w) for w in self.widths[::-1])]
        for ensemble, width in places:
            if (series := self.series(ensemble, key, variance, width)) is not None:
                return f"limit at {width}" if width else "infinite", series
        return None

    def when(self, time: float) -> str:
        return f"{self.study.timetable.symbol} {time:g}"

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
        return keys if len(keys) <= _MOST_LAYERS else [*keys[: _MOST_LAYERS - 1], keys[-1]]

    @functools.cached_property
    def quantities(self) -> list[str]:
        present = set(self.table.quantity)
        return [name for name in QUANTITIES if name in present]

    @functools.cached_property
    def variances(self) -> list[float]:
        return sorted({place[4] for place in self._series})

    @functools.cached_property
    def widths(self) -> list[int]:
        return sorted({int(place[5]) for place in self._series} - {0})

    def last_time(self, variance: float) -> float:
        """The last time that the most widths reached. NaN if nothing has a gap."""
        gaps = self.gaps(Key("output_rms", "test"), variance)
        if gaps is None:
            return math.nan
        return gaps.time.value_counts().sort_index()[::-1].idxmax()

    def verdicts_at(self, variance: float) -> dict[Key, Any]:
        """The verdicts at `last_time`, in the order of `QUANTITIES`."""
        rows = self.verdicts.fillna({"weight_variance": 0, "layer": 0})
        rows = rows[(rows.weight_variance == variance) & (rows.time == self.last_time(variance))]
        found = {Key(row.quantity, row.split, row.layer): row for row in rows.itertuples()}
        return {
            key: found[key] for name in self.quantities for key in self.keys(name) if key in found
        }

    def if_swept(self, text: str, variance: float) -> str:
        """`text` with the weight variance put in, where the run has several. Otherwise nothing."""
        return text.format(variance) if len(self.variances) > 1 else ""

    def unit(self, quantity: str) -> str:
        unit = self.study.recipe.objective.units.get(quantity, QUANTITIES[quantity].unit)
        return unit.replace("target units", "target SD") if self.data.target_deviation else unit

    def label(self, quantity: str) -> str:
        return f"{QUANTITIES[quantity].label}  [{self.unit(quantity)}]"


def place(key: Key) -> str:
    return f"layer {key.layer}" if key.layer else key.split
