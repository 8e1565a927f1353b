"""The runs' tables, put together."""

import collections
import dataclasses
import functools
from collections.abc import Container, Iterator
from typing import Any

import pandas as pd

from ntk_vs_finite.analysis.conclusions import Conclusions
from ntk_vs_finite.analysis.tables.rows import COLUMNS
from ntk_vs_finite.api import Run
from ntk_vs_finite.report.runs import words
from ntk_vs_finite.report.runs.view import RunView
from ntk_vs_finite.store.folder import DataSummary
from ntk_vs_finite.sweeps import averaging, keys
from ntk_vs_finite.sweeps.folder import SweepFolder
from ntk_vs_finite.sweeps.plan import Point, SweepPlan
from ntk_vs_finite.sweeps.units import Unit, Units

_WIDTHS = ["width_needed", "width_low", "width_high"]
_VERDICT = ["weight_variance", "regime", "quantity", "tau", "step", *_WIDTHS, "verdict"]


@dataclasses.dataclass(frozen=True)
class Tables:
    """Of the runs that are `done`. `failed` says why others are not, by their folders' names."""

    plan: SweepPlan
    folder: SweepFolder
    failed: dict[str, str]
    done: Container[str]

    @property
    def seeds(self) -> list[str]:
        return [key for key in self.plan.over if key in keys.SEEDS]

    @property
    def others(self) -> list[str]:
        return [key for key in self.plan.over if key not in keys.SEEDS]

    @functools.cached_property
    def points(self) -> list[Point]:
        return [point for point in self.plan.points if point.name in self.done]

    @functools.cached_property
    def runs(self) -> dict[str, Run]:
        folders = ((point, self.folder.run(point)) for point in self.points)
        return {point.name: Run(run, point.plan.as_trained(run)) for point, run in folders}

    @property
    def failures(self) -> dict[str, str]:
        """By the runs' titles."""
        return {p.title: self.failed[p.name] for p in self.plan.points if p.name in self.failed}

    @functools.cached_property
    def data(self) -> dict[str, DataSummary]:
        return {point.name: self.folder.run(point).summary() for point in self.points}

    @functools.cached_property
    def units(self) -> Units:
        return Units(list(self.data.values()))

    def unit(self, point: Point, quantity: str) -> Unit:
        return self.units.of(quantity, point.plan.setup.recipe.objective, self.data[point.name])

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        parts = []
        for point in self.points:
            table = self.runs[point.name].results
            units = {quantity: self.unit(point, quantity) for quantity in set(table.quantity)}
            factor = table.quantity.map({name: unit.factor for name, unit in units.items()})
            named = table.quantity.map({name: unit.name for name, unit in units.items()})
            own = table.assign(value=table.value * factor, stderr=table.stderr * factor, unit=named)
            parts.append((point, own))
        return self.joined(parts, [*COLUMNS, "unit"])

    @functools.cached_property
    def averaged(self) -> pd.DataFrame | None:
        return averaging.over_seeds(self.results, self.others, self.seeds) if self.seeds else None

    @functools.cached_property
    def overview(self) -> pd.DataFrame:
        """A row for each run, or for each of its weight variances."""
        parts = []
        for point in self.plan.points:
            rows = list(self._verdicts(point)) if point.name in self.done else []
            missing = "failed" if point.name in self.failed else "unfinished"
            own = pd.DataFrame(rows or [{}]).reindex(columns=_VERDICT)
            status = "done" if point.name in self.done else missing
            error = self.failed.get(point.name)
            parts.append((point, own.assign(folder=point.name, status=status, error=error)))
        table = self.joined(parts, ["folder", "status", *_VERDICT, "error"])
        return table.astype(dict.fromkeys(["step", *_WIDTHS], "Int64"))

    def _verdicts(self, point: Point) -> Iterator[dict[str, Any]]:
        """Those that the run's own page leads with."""
        run = self.folder.run(point)
        results = RunView(Conclusions.read(point.plan.as_trained(run).limits, run))
        for variance in results.variances:
            row = {"weight_variance": variance or None}
            row["regime"] = next(
                iter(results.at(results.conclusions.regimes, variance).regime), None
            )
            lead = words.lead(results, variance)
            yield row if lead is None else lead[1]._asdict() | row

    @functools.cached_property
    def forecast(self) -> pd.DataFrame | None:
        """Of the runs that have one."""
        parts = []
        for point in self.points:
            if (table := self.folder.run(point).table("forecast")) is not None:
                name, factor = self.unit(point, "output_rms")
                scaled = {column: table[column] * factor for column in ("coefficient", "stderr")}
                parts.append((point, table.assign(**scaled, unit=name)))
        return self.joined(parts, list(parts[0][1])) if parts else None

    def joined(self, parts: list[tuple[Point, pd.DataFrame]], columns: list[str]) -> pd.DataFrame:
        """The runs' rows, after a column for each swept key."""
        frames = [own[columns] for _, own in parts] or [pd.DataFrame(columns=columns)]
        table = pd.concat(frames, ignore_index=True)
        for position, key in enumerate(self.plan.over):
            cells = [point.cells[key] for point, _ in parts]
            # Among whole numbers or truth values, NumPy would make floats or objects of a None.
            each = pd.Series(pd.array(cells) if None in cells else cells)
            column = each.repeat([len(own) for _, own in parts]).reset_index(drop=True)
            table.insert(position, key, column)
        return table

    @functools.cached_property
    def notes(self) -> list[str]:
        """The sweep's own warnings, then its runs', each once."""
        where = collections.defaultdict(list)
        for point in self.points:
            for note in dict.fromkeys(self.runs[point.name].notes):
                where[note].append(point.title)
        of_runs = [f"{self._which(titles)}: {note}" for note, titles in where.items()]
        return [*self.warnings, *of_runs]

    @functools.cached_property
    def warnings(self) -> list[str]:
        found, points = list(self.units.warnings()), self.plan.points
        if missing := len(points) - len(self.points) - len(self.failures):
            found.append(
                f"{missing} of {len(points)} runs are unfinished and left out. The training "
                "command resumes them."
            )
        if (averaged := self.averaged) is None:
            return found
        most = len(points) // max(1, len({tuple(p.cells[k] for k in self.others) for p in points}))
        losses = averaged[averaged.quantity == "loss"]
        if (losses.runs < most).any():
            found.append(
                f"Some means are over fewer than {most} runs, since a run or one of its widths "
                "did not get there, and may flatter it. averaged.csv counts the runs."
            )
        spread = losses.stderr.dropna()
        if len(spread) and (spread <= 1e-12 * losses.value[spread.index].abs()).all():
            found.append(
                f"{' and '.join(self.seeds)} changed no loss, so an error of zero says nothing. "
                "data.seed matters only where a split, a subset, batches or the data are drawn, "
                "and seed only where there are finite networks."
            )
        return found

    def _which(self, titles: list[str]) -> str:
        if len(titles) == len(self.points) > 1:
            return "In every run"
        more = f" and {len(titles) - 2} more" if len(titles) > 2 else ""
        return f"With {'; '.join(titles[:2])}{more}"
