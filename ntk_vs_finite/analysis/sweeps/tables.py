"""Joins the tables of a sweep's runs into the sweep's own.

A run's verdict says at which width its networks come within the tolerance of their limit, and its
regime says whether they learn features or behave as a fixed kernel.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ntk_vs_finite import config
from ntk_vs_finite.analysis.conclusions import Conclusions, RunDescription
from ntk_vs_finite.analysis.sweeps import averaging, groups
from ntk_vs_finite.analysis.sweeps.combinations import RATE_KEY, SEED_KEYS, Combination, SweptValues
from ntk_vs_finite.analysis.sweeps.finished_run import FinishedRun
from ntk_vs_finite.analysis.sweeps.growth import WidthGrowth
from ntk_vs_finite.analysis.sweeps.transfer import RateTransfer
from ntk_vs_finite.analysis.sweeps.units import SweepUnits, Unit
from ntk_vs_finite.analysis.tables.rows import COLUMNS

_WIDTHS = ["width_needed", "width_low", "width_high"]
_VERDICT_COLUMNS = ["weight_variance", "regime", "quantity", "tau", "step", *_WIDTHS, "verdict"]


@dataclasses.dataclass(frozen=True)
class SweepTables:
    """The tables of a sweep, each made when it is first asked for: all that its report reads.

    Attributes:
      over: The values of each swept key.
      combinations: Every run that the sweep should have. The last key changes fastest.
      finished: The runs whose rows go into the tables, in the same order.
      errors: The error message of each run that failed, by the name of its folder.
    """

    over: SweptValues
    combinations: Sequence[Combination]
    finished: Sequence[FinishedRun]
    errors: Mapping[str, str]

    @property
    def seed_keys(self) -> list[str]:
        """The swept keys that are seeds."""
        return [key for key in self.over if key in SEED_KEYS]

    @property
    def other_keys(self) -> list[str]:
        """The swept keys that are not seeds."""
        return [key for key in self.over if key not in SEED_KEYS]

    @property
    def failures(self) -> dict[str, str]:
        """The error message of each run that failed, by its title."""
        failed = (run for run in self.combinations if run.name in self.errors)
        return {run.title: self.errors[run.name] for run in failed}

    @property
    def descriptions(self) -> list[RunDescription]:
        """The config, the model and the limits of each finished run."""
        return [run.conclusions.run for run in self.finished]

    @functools.cached_property
    def units(self) -> SweepUnits:
        """The units that the finished runs are converted to."""
        return SweepUnits([run.data for run in self.finished])

    @functools.cached_property
    def results(self) -> pd.DataFrame:
        """`results.csv`: every run's rows in the sweep's units, which a column `unit` names."""
        parts = []
        for run in self.finished:
            table = run.folder.results()
            units = {quantity: self._unit(run, quantity) for quantity in set(table.quantity)}
            factors = table.quantity.map({quantity: u.factor for quantity, u in units.items()})
            names = table.quantity.map({quantity: u.name for quantity, u in units.items()})
            scaled = {c: (table[c] * factors).astype(float) for c in ("value", "stderr")}
            parts.append((run.combination, table.assign(**scaled, unit=names)))
        return self._joined(parts, [*COLUMNS, "unit"])

    @functools.cached_property
    def averaged(self) -> pd.DataFrame | None:
        """`averaged.csv`: the means of `results` over seeds, or None if no seed is swept."""
        if not self.seed_keys:
            return None
        return averaging.over_seeds(self.results, self.other_keys, self.seed_keys)

    @functools.cached_property
    def overview(self) -> pd.DataFrame:
        """`runs.csv`: each run's status, regime and leading verdict, at each weight variance."""
        finished = {run.combination.name: run for run in self.finished}
        parts = []
        for combination in self.combinations:
            name = combination.name
            if name in finished:
                status, rows = "done", list(_leading_verdicts(finished[name].conclusions))
            else:
                status, rows = "failed" if name in self.errors else "unfinished", []
            table = pd.DataFrame(rows or [{}]).reindex(columns=_VERDICT_COLUMNS)
            table = table.assign(folder=name, status=status, error=self.errors.get(name))
            parts.append((combination, table))
        table = self._joined(parts, ["folder", "status", *_VERDICT_COLUMNS, "error"])
        return table.astype(dict.fromkeys(["step", *_WIDTHS], "Int64"))

    @functools.cached_property
    def forecast(self) -> pd.DataFrame | None:
        """`forecast.csv`: the runs' forecasts in the sweep's units, or None if no run has one."""
        parts = []
        for run in self.finished:
            if (table := run.folder.table("forecast")) is not None:
                name, factor = self._unit(run, "output_rms")
                scaled = {column: table[column] * factor for column in ("coefficient", "stderr")}
                parts.append((run.combination, table.assign(**scaled, unit=name)))
        return self._joined(parts, list(parts[0][1])) if parts else None

    @functools.cached_property
    def transfers(self) -> list[RateTransfer]:
        """Whether the best rate transfers, for each group of runs that differ only in the rate."""
        return groups.rate_transfers(self.over, self.finished, lambda run: self._unit(run, "loss"))

    @functools.cached_property
    def growths(self) -> list[WidthGrowth]:
        """How the width needed grows, for each group of runs that differ in one other number."""
        return groups.width_growths(self.over, self.finished)

    @functools.cached_property
    def transfer(self) -> pd.DataFrame | None:
        """`transfer.csv`: the best rate at each width, or None if the rate is not swept."""
        return self._by_group([(group.cells, group.table) for group in self.transfers])

    @functools.cached_property
    def rate_losses(self) -> pd.DataFrame | None:
        """`rate_losses.csv`: the mean last training losses that the best rates are found from."""
        parts = [
            (group.cells, group.curves.assign(step=group.steps, unit=group.unit))
            for group in self.transfers
            if group.best
        ]
        return self._by_group(parts)

    @functools.cached_property
    def growth(self) -> pd.DataFrame | None:
        """`growth.csv`: the exponent of the width needed in each other swept number, or None."""
        return self._by_group([(group.cells, group.table) for group in self.growths])

    @functools.cached_property
    def notes(self) -> list[str]:
        """The sweep's `warnings`, and then each warning of its runs once, with their titles."""
        titles_by_note = collections.defaultdict(list)
        for run in self.finished:
            for note in dict.fromkeys([*run.folder.notes(), *run.data.notes]):
                titles_by_note[note].append(run.combination.title)
        run_notes = (f"{self._naming(titles)}: {note}" for note, titles in titles_by_note.items())
        return [*self.warnings, *run_notes]

    @functools.cached_property
    def warnings(self) -> list[str]:
        """The warnings about the sweep as a whole: its units, missing runs, and its averages."""
        warnings, total = self.units.warnings(), len(self.combinations)
        if unfinished := total - len(self.finished) - len(self.failures):
            warnings.append(
                f"{unfinished} of {total} runs are unfinished and left out. The training "
                "command resumes them."
            )
        if RATE_KEY in self.over:
            warnings += _about_rates(self.combinations)
        if self.averaged is None:
            return warnings
        settings = {tuple(run.cells[key] for key in self.other_keys) for run in self.combinations}
        runs_per_mean = total // max(1, len(settings))
        losses = self.averaged[self.averaged.quantity == "loss"]
        if (losses.runs < runs_per_mean).any():
            warnings.append(
                f"Some means are over fewer than {runs_per_mean} runs, since a run or one of its "
                "widths did not get there, and may flatter it. averaged.csv counts the runs."
            )
        errors = losses.stderr.dropna()
        if len(errors) and (errors <= 1e-12 * losses.value[errors.index].abs()).all():
            warnings.append(
                f"{' and '.join(self.seed_keys)} changed no loss, so an error of zero says "
                "nothing. data.seed matters only where a split, a subset, batches or the data are "
                "drawn, and seed only where there are finite networks."
            )
        return warnings

    def _unit(self, run: FinishedRun, quantity: str) -> Unit:
        return self.units.convert(run.unit(quantity), run.data)

    def _joined(
        self, parts: list[tuple[Combination, pd.DataFrame]], columns: list[str]
    ) -> pd.DataFrame:
        """Stacks those columns of the runs' tables, after a column for each swept key."""
        frames = [rows[columns] for _, rows in parts if len(rows)] or [
            pd.DataFrame(columns=columns)
        ]
        table = pd.concat(frames, ignore_index=True)
        for position, key in enumerate(self.over):
            table.insert(position, key, _column([(c.cells[key], len(rows)) for c, rows in parts]))
        return table

    def _by_group(self, parts: list[tuple[dict[str, Any], pd.DataFrame]]) -> pd.DataFrame | None:
        """Stacks the tables of groups of runs, after a column for each key that defines a group."""
        if not parts:
            return None
        table = pd.concat([rows for _, rows in parts], ignore_index=True)
        keys = [k for k in (*self.over, "weight_variance") if any(k in cells for cells, _ in parts)]
        for position, key in enumerate(keys):
            table.insert(position, key, _column([(c.get(key), len(rows)) for c, rows in parts]))
        return table

    def _naming(self, titles: list[str]) -> str:
        """Returns the words that say which runs a note is of."""
        if len(titles) == len(self.finished) > 1:
            return "In every run"
        more = f" and {len(titles) - 2} more" if len(titles) > 2 else ""
        return f"With {'; '.join(titles[:2])}{more}"


def _about_rates(runs: Sequence[Combination]) -> Iterator[str]:
    """Yields a warning for each setting that a sweep over the learning rate has no use for."""
    if any(run.values[RATE_KEY] is None for run in runs):
        yield (
            f"The runs with {RATE_KEY}=None choose their own rate, and are left out of the search "
            "for the best one."
        )
    default_steps = config.FiniteSettings().steps
    if any(
        r.settings.finite.count_steps and r.settings.finite.steps == default_steps for r in runs
    ):
        yield (
            f"The rates are compared after {default_steps[-1]:,} steps, the default of "
            "finite.steps. Set that key for another length of training, since taus and "
            "finite.max_tau would give each rate a different number of steps, and are not used."
        )


def _column(counted: list[tuple[Any, int]]) -> pd.Series:
    """Returns a column in which each cell is repeated by its count."""
    cells = [cell for cell, _ in counted]
    # Among whole numbers or truth values, NumPy would make floats or objects of a None.
    column = pd.Series(pd.array(cells) if None in cells else cells)
    return column.repeat([count for _, count in counted]).reset_index(drop=True)


def _leading_verdicts(conclusions: Conclusions) -> Iterator[dict[str, Any]]:
    """Yields the regime and the verdict that a run's page leads with, for each weight variance."""
    regimes = conclusions.regimes
    regime_by_variance = dict(zip(regimes.weight_variance.fillna(0), regimes.regime, strict=True))
    for variance, final in conclusions.final_verdicts.items():
        verdict = final.rows[final.lead]._asdict() if final.lead else {}
        regime = regime_by_variance.get(variance)
        yield verdict | {"weight_variance": variance or None, "regime": regime}
