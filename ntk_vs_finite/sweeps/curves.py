"""What a figure shows: one quantity against one swept key, at one time."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.lookup import When
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.sweeps import keys
from ntk_vs_finite.sweeps.tables import Tables

# In the order of preference, each with its name in a legend.
LIMITS = {"extrapolated": "extrapolated", "infinite": "infinite", "matched": "infinite, same steps"}
_TIME_KEYS = {"taus", "finite.max_tau", "finite.steps"}
_DRAWN = ["place", "panel", "unit", "ensemble", "width", "value", "stderr", "short"]


class Across(NamedTuple):
    """The key along the x axis. `places` has the position of each of its `labels`."""

    key: str
    labels: list[str]
    places: list[float]
    numeric: bool


@dataclasses.dataclass(frozen=True)
class Curves:
    """`name` is a quantity, or `gap_` and a quantity. Without a `split`, the test set if it can."""

    tables: Tables
    name: str
    split: str | None = None
    when: When = When()

    @property
    def quantity(self) -> str:
        return self.name.removeprefix("gap_")

    @property
    def is_gap(self) -> bool:
        return self.name != self.quantity

    @functools.cached_property
    def across(self) -> Across:
        """The first key that varies and is no seed; one of numbers comes before any other."""
        over = self.tables.plan.over
        ranked = sorted(
            over, key=lambda k: (len(over[k]) < 2, k in keys.SEEDS, _numbers(over[k]) is None)
        )
        swept = over[ranked[0]]
        numbers = None if ranked[0] in keys.SEEDS else _numbers(swept)
        places = numbers or [float(place) for place in range(len(swept))]
        return Across(ranked[0], [keys.text(value) for value in swept], places, bool(numbers))

    @property
    def is_averaged(self) -> bool:
        """Where only seeds vary, each run is shown by itself."""
        over = self.tables.plan.over
        varied = any(len(over[seed]) > 1 for seed in self.tables.seeds)
        return varied and self.across.key not in keys.SEEDS

    @property
    def adds_members_error(self) -> bool:
        """Runs that share one `seed` share their members' luck, which their spread leaves out."""
        return self.is_averaged and len(self.tables.plan.over.get("seed", ())) < 2

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """`_DRAWN`, with `when` in words. A limit has no `width`. `short` marks too few seeds."""
        if self._found.empty:
            raise UserError(
                f"This sweep has no figure {self.name!r}"
                f"{f' on the {self.split} split' if self.split else ''}. "
                f"It has {', '.join(names(self.tables))}."
            )
        settings = [own for _, own in self._found.groupby(["place", "panel"], sort=False)]
        corrected = all(
            (own.ensemble == "corrected").any() for own in settings if own.width.notna().any()
        )
        finite = "gap" if self.is_gap else "corrected" if corrected else "trained"
        times = self._times([_times_of(own, finite) for own in settings])
        parts = [
            part.assign(when=when)
            for own, when in zip(settings, times, strict=True)
            for part in self._shown(own[own.when == when], finite)
        ]
        if not any(len(part) for part in parts):
            raise UserError(f"No run of this sweep has {self.name} at {times[0]}.")
        return pd.concat(parts)[[*_DRAWN, "when"]].sort_values("place", kind="stable")

    @functools.cached_property
    def place(self) -> str:
        """The split or the layer."""
        first = self._found.iloc[0]
        return first.split if pd.isna(first.layer) else f"layer {first.layer}"

    @functools.cached_property
    def _found(self) -> pd.DataFrame:
        averaged = self.tables.averaged if self.is_averaged else None
        table = self.tables.results if averaged is None else averaged
        rows = table[(table.quantity == self.quantity) & ((table.ensemble == "gap") == self.is_gap)]
        rows = rows[
            rows.split == (self.split or ("test" if "test" in set(rows.split) else "train"))
        ]
        rows = rows[rows.ensemble != "nngp"]
        if rows.layer.notna().any():
            rows = rows[rows.layer == rows.layer.max()]
        if rows.empty:
            return rows
        over, across = self.tables.plan.over, self.across
        places = dict(zip(map(keys.cell, over[across.key]), across.places, strict=True))
        apart = [key for key in over if key in rows and key != across.key and len(over[key]) > 1]
        if "model.weight_variances" not in over or any(
            len(swept or ()) > 1 for swept in over["model.weight_variances"]
        ):
            apart += ["weight_variance"] * (rows.weight_variance.nunique() > 1)
        if self.adds_members_error:
            rows = rows.assign(stderr=np.hypot(rows.stderr, rows.run_stderr.fillna(0)))
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        return rows.assign(
            place=[places[row[across.key]] for row in records],
            panel=[", ".join(f"{key}={row[key]}" for key in apart) for row in records],
            when=[_spelled(When(row["tau"], row["step"])) for row in records],
            time=rows.tau.fillna(rows.step.astype(float)),
            short=False if averaged is None else rows.runs < averaged.runs.max(),
        )

    def _times(self, each: list[list[str]]) -> list[str]:
        """The last time that all settings share, unless time itself is swept."""
        if self.when != When():
            return [_spelled(self.when)] * len(each)
        shared = [when for when in each[0] if all(when in own for own in each)]
        if shared and not _TIME_KEYS & set(self.tables.plan.over):
            return [shared[-1]] * len(each)
        return [own[-1] for own in each]

    def _shown(self, rows: pd.DataFrame, finite: str) -> Iterator[pd.DataFrame]:
        yield rows[rows.ensemble == finite]
        flows = all(point.follows_flow for point in self.tables.points)
        for name in LIMITS if flows else ("extrapolated", "matched", "infinite"):
            if len(limit := rows[rows.ensemble == name]):
                yield limit.sort_values("width").tail(1).assign(width=pd.NA)
                return


def names(tables: Tables) -> list[str]:
    table = tables.results
    is_gap = table.ensemble == "gap"
    drawn = table.quantity[~is_gap & (table.ensemble != "nngp")]
    return [*drawn.unique(), *(f"gap_{name}" for name in table.quantity[is_gap].unique())]


def _times_of(rows: pd.DataFrame, finite: str) -> list[str]:
    """In order: those of the finite networks, if there are any."""
    networks = rows[rows.ensemble == finite]
    return list((networks if len(networks) else rows).sort_values("time").when.unique())


def _spelled(when: When) -> str:
    return f"step {when.step}" if when.tau is None else f"τ = {when.tau:g}".replace("inf", "∞")


def _numbers(swept: tuple[Any, ...]) -> list[float] | None:
    """A list of one number counts as that number."""
    single = [
        value[0] if isinstance(value, tuple) and len(value) == 1 else value for value in swept
    ]
    if all(type(value) in (int, float) and np.isfinite(value) for value in single):
        return [float(value) for value in single]
    return None
