"""Selects the rows for a figure of a sweep: one quantity against one swept key, at one time.

A quantity's gap is its value in the finite networks minus its value in their limit.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.conclusions import LimitLine
from ntk_vs_finite.analysis.sweeps.combinations import (
    RATE_KEY,
    SEED_KEYS,
    TIME_KEYS,
    as_cell,
    as_number,
    as_text,
)
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.errors import UserError

_COLUMNS = ["x", "setting", "unit", "ensemble", "width", "value", "stderr", "fewer_seeds", "when"]


class SweptAxis(NamedTuple):
    """The swept key along a figure's x axis.

    Attributes:
      key: Its dotted name.
      labels: Each of its values, as text.
      positions: Where each value lies on the axis.
      numeric: Whether the positions are the values themselves, and not just 0, 1, 2 and so on.
    """

    key: str
    labels: list[str]
    positions: list[float]
    numeric: bool


@dataclasses.dataclass(frozen=True)
class SweepCurves:
    """The curves of one figure: one for each width, and one for the limit.

    Attributes:
      tables: The sweep.
      name: A quantity, or `gap_` and a quantity. Of the hidden layers, the last is taken.
      split: `train` or `test`. By default it is `test`, if the quantity has it.
      tau: The time to show. By default it is the last that all runs share.
      step: The step to show instead, for runs that have no τ.
    """

    tables: SweepTables
    name: str
    split: str | None = None
    tau: float | None = None
    step: int | None = None

    @property
    def quantity(self) -> str:
        """The name without any `gap_`."""
        return self.name.removeprefix("gap_")

    @property
    def is_gap(self) -> bool:
        """Whether the curves are the quantity's gaps, and not its values."""
        return self.name != self.quantity

    @functools.cached_property
    def x_axis(self) -> SweptAxis:
        """The first swept key that varies and is not a seed. A key of numbers comes first."""
        over = self.tables.over
        key = min(over, key=lambda k: (len(over[k]) < 2, k in SEED_KEYS, not _as_numbers(over[k])))
        numbers = None if key in SEED_KEYS else _as_numbers(over[key])
        positions = numbers or [float(i) for i in range(len(over[key]))]
        return SweptAxis(key, [as_text(value) for value in over[key]], positions, bool(numbers))

    @property
    def varied_seeds(self) -> list[str]:
        """The seed keys that have more than one value."""
        return [key for key in SEED_KEYS if len(self.tables.over.get(key, ())) > 1]

    @property
    def is_averaged(self) -> bool:
        """Whether the points are means over seeds. If only seeds vary, each run is a point."""
        return bool(self.varied_seeds) and self.x_axis.key not in SEED_KEYS

    @property
    def adds_members_error(self) -> bool:
        """Whether the errors include the runs' own.

        Runs with the same `seed` have the same initial weights, so the spread between them leaves
        out the error that comes from having a finite number of networks in each ensemble.
        """
        return self.is_averaged and "seed" not in self.varied_seeds

    @functools.cached_property
    def limits(self) -> dict[str, LimitLine]:
        """The limits that the curves may show, by name. Each setting shows the first that it has.

        A fitted limit comes first. The limit under gradient flow comes before that of the networks'
        own steps only if every run approaches it, so that one curve does not mix the two.
        """
        by_run = [run.main_limits for run in self.tables.descriptions]
        all_follow_flow = all(
            any(limit.approached and not limit.takes_steps for limit in limits) for limits in by_run
        )
        ordered = sorted(
            (limit for limits in by_run for limit in limits),
            key=lambda limit: (not limit.fitted, limit.takes_steps == all_follow_flow),
        )
        return {limit.name: limit for limit in ordered}

    @functools.cached_property
    def rows(self) -> pd.DataFrame:
        """A row for each point of each curve, from left to right.

        Beside `ensemble`, `width`, `value`, `stderr` and `unit`, a row has its position `x`, the
        `setting` of the other swept keys and its time `when`, both as text, and whether it is a
        mean over `fewer_seeds` than others are. A limit's rows have no `width`.

        Raises:
          UserError: If the sweep has no such quantity, split or time.
        """
        if self._all_times.empty:
            raise UserError(
                f"This sweep has no figure {self.name!r}"
                f"{f' on the {self.split} split' if self.split else ''}. "
                f"It has {', '.join(figure_names(self.tables))}."
            )
        groups = [rows for _, rows in self._all_times.groupby(["x", "setting"], sort=False)]
        corrected = all(
            (rows.ensemble == "corrected").any() for rows in groups if rows.width.notna().any()
        )
        finite_ensemble = "gap" if self.is_gap else "corrected" if corrected else "trained"
        times = self._choose_times([_measured_times(rows, finite_ensemble) for rows in groups])
        parts = [
            part
            for rows, when in zip(groups, times, strict=True)
            for part in self._networks_and_limit(rows[rows.when == when], finite_ensemble)
        ]
        if not any(len(part) for part in parts):
            raise UserError(f"No run of this sweep has {self.name} at {times[0]}.")
        return pd.concat(parts)[_COLUMNS].sort_values("x", kind="stable")

    @functools.cached_property
    def split_or_layer(self) -> str:
        """The split or the layer that is shown, as `test` or `layer 2`."""
        first = self._all_times.iloc[0]
        return first.split if pd.isna(first.layer) else f"layer {first.layer}"

    @functools.cached_property
    def _all_times(self) -> pd.DataFrame:
        """The quantity's rows at every time, with the columns that `rows` adds."""
        averaged = self.tables.averaged if self.is_averaged else None
        table = self.tables.results if averaged is None else averaged
        rows = table[(table.quantity == self.quantity) & ((table.ensemble == "gap") == self.is_gap)]
        split = self.split or ("test" if "test" in set(rows.split) else "train")
        rows = rows[(rows.split == split) & ~rows.ensemble.isin(_contrasts(self.tables))]
        if rows.layer.notna().any():
            rows = rows[rows.layer == rows.layer.max()]
        if rows.empty:
            return rows
        if self.adds_members_error:
            rows = rows.assign(stderr=np.hypot(rows.stderr, rows.run_stderr.fillna(0)))
        key, setting_columns = self.x_axis.key, self._setting_columns(rows)
        cells = map(as_cell, self.tables.over[key])
        positions = dict(zip(cells, self.x_axis.positions, strict=True))
        records = rows.astype(object).where(rows.notna(), None).to_dict("records")
        return rows.assign(
            x=[positions[row[key]] for row in records],
            setting=[", ".join(f"{c}={row[c]}" for c in setting_columns) for row in records],
            when=[_time_label(row["tau"], row["step"]) for row in records],
            time=rows.tau.fillna(rows.step.astype(float)),
            fewer_seeds=False if averaged is None else rows.runs < averaged.runs.max(),
        )

    def _setting_columns(self, rows: pd.DataFrame) -> list[str]:
        """Returns the columns, other than that of the x axis, whose values need separate curves."""
        over = self.tables.over
        columns = [k for k in over if k in rows and k != self.x_axis.key and len(over[k]) > 1]
        swept_variances = over.get("model.weight_variances")
        one_per_run = swept_variances and all(len(v or ()) <= 1 for v in swept_variances)
        if not one_per_run and rows.weight_variance.nunique() > 1:
            columns.append("weight_variance")
        return columns

    def _choose_times(self, measured: list[list[str]]) -> list[str]:
        """Returns each group's time: the last that all share, unless time itself is swept."""
        if self.tau is not None or self.step is not None:
            return [_time_label(self.tau, self.step)] * len(measured)
        if any(key in self.tables.over for key in TIME_KEYS):
            return [times[-1] for times in measured]
        if RATE_KEY in self.tables.over:  # A rate that diverged must not cut the others short.
            return [max(measured, key=len)[-1]] * len(measured)
        shared = [when for when in measured[0] if all(when in times for times in measured)]
        return [shared[-1]] * len(measured) if shared else [times[-1] for times in measured]

    def _networks_and_limit(
        self, rows: pd.DataFrame, finite_ensemble: str
    ) -> Iterator[pd.DataFrame]:
        """Yields the finite networks' rows, and then the row of the first limit that has one."""
        yield rows[rows.ensemble == finite_ensemble]
        for name in self.limits:
            if len(limit := rows[rows.ensemble == name]):
                yield limit.sort_values("width").tail(1).assign(width=pd.NA)  # The widest's.
                return


def figure_names(tables: SweepTables) -> list[str]:
    """Returns every `name` for which the sweep has curves."""
    table = tables.results
    is_gap = table.ensemble == "gap"
    values = table.quantity[~is_gap & ~table.ensemble.isin(_contrasts(tables))]
    return [*values.unique(), *(f"gap_{name}" for name in table.quantity[is_gap].unique())]


def _contrasts(tables: SweepTables) -> set[str]:
    """Returns the ensembles that are other predictors, which a sweep's figures leave out."""
    return {limit.name for run in tables.descriptions for limit in run.contrast_limits}


def _measured_times(rows: pd.DataFrame, finite_ensemble: str) -> list[str]:
    """Returns the times of the finite networks in order, or the limit's if there are none."""
    networks = rows[rows.ensemble == finite_ensemble]
    return list((networks if len(networks) else rows).sort_values("time").when.unique())


def _time_label(tau: float | None, step: int | None) -> str:
    return f"step {step}" if tau is None else f"τ = {tau:g}".replace("inf", "∞")


def _as_numbers(values: tuple[Any, ...]) -> list[float] | None:
    """Returns the values as floats if all are finite numbers or lists of one, or else None."""
    numbers = [as_number(value) for value in values]
    return numbers if np.isfinite(numbers).all() else None
