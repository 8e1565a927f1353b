"""Reads and writes the files at the top of a sweep's folder."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Container
from typing import Self

import pandas as pd
from etils import epath

from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.finished_run import FinishedRun
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.config.values import plain
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket, files, lock, migrations, tables
from ntk_vs_finite.store.folder import SWEEP_HEADER, Folder
from ntk_vs_finite.sweeps import keys
from ntk_vs_finite.sweeps.plan import PlannedRun, SweepPlan

# The tables that a sweep writes, beside those whose names a run's folder has too.
_SWEEP_TABLES = (
    "averaged.csv",
    "runs.csv",
    "forecast.csv",
    "transfer.csv",
    "rate_losses.csv",
    "growth.csv",
)


@dataclasses.dataclass(frozen=True)
class SweepRecord:
    """The contents of `sweep.json`.

    Attributes:
      plan: The sweep's config and swept values.
      finished: The `SweepFolder.fingerprint` of each run that went through every stage, by name.
      failed: The error message of each run whose last attempt failed, by name.
    """

    plan: SweepPlan
    finished: dict[str, str] = dataclasses.field(default_factory=dict)
    failed: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class SweepFolder:
    """A sweep's folder. Each of its files is replaced whole or not at all."""

    path: epath.Path

    @classmethod
    def at(cls, workdir: str | os.PathLike) -> Self:
        """Returns the folder at a user's path, which need not exist yet."""
        return cls(Folder.at(workdir).path)

    def run_folder(self, run: PlannedRun, brief: bool = False) -> Folder:
        """Returns a run's folder. The report in a `brief` one has only its leading figure."""
        return Folder(self.path / run.name, brief)

    def has_begun(self, run: PlannedRun) -> bool:
        """Returns whether the run's folder has a config."""
        return (self.run_folder(run).path / "config.json").exists()

    def is_analyzed(self, run: PlannedRun) -> bool:
        """Returns whether the run's folder has results for the settings that are now planned."""
        folder = self.run_folder(run)
        if (
            not (self.has_begun(run) and (folder.path / "results.csv").exists())
            or folder.is_stale()
        ):
            return False
        # The sweep fits its verdicts at its own tolerance, whatever a run was last reported at.
        saved = dataclasses.replace(folder.settings(), report=run.settings.report)
        return plain(config.to_dict(saved)) == plain(config.to_dict(run.settings))

    def fingerprint(self, run: PlannedRun) -> str | None:
        """Returns a digest of the run's planned settings, its saved ones and its tables.

        A run whose fingerprint has not changed since it finished can be skipped. It is None for a
        run that is unfinished, has a damaged table, or has the tables of an earlier release.
        """
        folder = self.run_folder(run)
        paths = [folder.path / name for name in ("config.json", "results.csv", "convergence.csv")]
        if not all(path.exists() for path in (*paths, folder.report)):
            return None
        if not tables.all_verified(folder.path):
            return None
        planned = keys.identity(config.to_dict(run.settings)).encode()
        return keys.digest(b"".join([planned, *(path.read_bytes() for path in paths)]))

    def sweep_tables(self, record: SweepRecord, finished: Container[str]) -> SweepTables:
        """Returns the sweep's tables, made from the runs whose names are in `finished`."""
        runs = []
        for run in record.plan.runs:
            if run.name in finished:
                folder = self.run_folder(run)
                runs.append(FinishedRun(run, folder, run.plan.as_trained(folder).limits))
        return SweepTables(record.plan.over, record.plan.runs, runs, record.failed)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Locks the folder for this job, and raises a `UserError` if another job has it."""
        return lock.holding(self.path)

    def holds_sweep(self) -> bool:
        """Returns whether the folder has a `sweep.json`."""
        with bucket.explaining_errors(self.path):
            return (self.path / SWEEP_HEADER).exists()

    def check_free(self) -> None:
        """Raises a `UserError` if a new sweep would replace a run or a file in the folder."""
        if Folder(self.path).holds_run():
            raise UserError(f"{self.path} holds a single run. Give the sweep another --workdir.")
        if existing := [name for name in _SWEEP_TABLES if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} has no {SWEEP_HEADER}, but holds {existing[0]}, which a sweep would "
                "replace. Use another --workdir."
            )

    def record(self) -> SweepRecord:
        """Reads `sweep.json`, as any release wrote it.

        Raises:
          UserError: If it is missing, damaged or of a newer format.
        """
        if not self.holds_sweep():
            self.check_free()
            raise UserError(f"{self.path} holds no sweep. Start one there with --config.")
        with files.reading(self.path / SWEEP_HEADER) as file:
            saved = json.load(file)
            if not isinstance(saved, dict) or not isinstance(saved["format_version"], int):
                raise ValueError("it is not a sweep's")
            if saved["format_version"] <= migrations.SWEEP_FORMAT:
                saved = migrations.migrate_sweep(saved)
                plan = SweepPlan(
                    config.parse_stored(saved["config"]),
                    keys.read_stored(saved["over"]),
                    saved["unnamed"],
                    config.Rules(**saved["rules"]),
                    saved["compares_rates"],
                )
                return SweepRecord(plan, saved["finished"], saved["failed"])
        raise UserError(
            f"{self.path} holds a sweep of format version {saved['format_version']}, which is "
            f"newer than this program's {migrations.SWEEP_FORMAT}. Upgrade ntk-vs-finite to open "
            "it."
        )

    def write_record(self, record: SweepRecord) -> None:
        """Saves the sweep's plan, and which of its runs finished or failed, as `sweep.json`."""
        saved = {
            "format_version": migrations.SWEEP_FORMAT,
            "over": plain(record.plan.over),
            "unnamed": record.plan.unnamed,
            "config": plain(config.to_dict(record.plan.base)),
            "rules": dataclasses.asdict(record.plan.rules),
            "compares_rates": record.plan.compares_rates,
            "finished": record.finished,
            "failed": record.failed,
        }
        files.write_json(self.path / SWEEP_HEADER, saved)

    def write_table(self, name: str, table: pd.DataFrame | None) -> None:
        """Writes `NAME.csv`. For None, it removes any that an earlier command has left."""
        path = self.path / f"{name}.csv"
        if table is None:
            path.unlink(missing_ok=True)
        else:
            files.write(path, table.to_csv(index=False))
