"""The files at the top of a sweep's folder. Each is replaced whole or not at all."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Self

import pandas as pd
from etils import epath

from ntk_vs_finite import config
from ntk_vs_finite.config.values import plain
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket, files, lock, migrations, tables
from ntk_vs_finite.store.folder import SWEEP_HEADER, Folder
from ntk_vs_finite.sweeps import keys
from ntk_vs_finite.sweeps.plan import Point, SweepPlan

_OURS = ("averaged.csv", "runs.csv", "forecast.csv")  # Beside those that a run's folder has.


@dataclasses.dataclass(frozen=True)
class Record:
    """`sweep.json`.

    Attributes:
      finished: The `SweepFolder.seal` of each run that went through every stage, by its name.
      failed: Why, for each run whose last attempt failed.
    """

    plan: SweepPlan
    finished: dict[str, str] = dataclasses.field(default_factory=dict)
    failed: dict[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class SweepFolder:
    path: epath.Path

    @classmethod
    def at(cls, workdir: str | os.PathLike) -> Self:
        return cls(Folder.at(workdir).path)

    @property
    def report(self) -> epath.Path:
        return self.path / "report.html"

    def run(self, point: Point, brief: bool = False) -> Folder:
        return Folder(self.path / point.name, brief)

    def has_begun(self, point: Point) -> bool:
        return (self.run(point).path / "config.json").exists()

    def is_analyzed(self, point: Point) -> bool:
        """Whether the run has a table, and the point's settings."""
        run = self.run(point)
        if not (self.has_begun(point) and (run.path / "results.csv").exists()):
            return False
        return plain(config.to_dict(run.settings())) == plain(config.to_dict(point.settings))

    def seal(self, point: Point) -> str | None:
        """Returns a digest of the point's settings, and of the run's own and its tables.

        It is None for a run that must be analysed again: one that is unfinished, has a damaged
        table, or has the tables of an earlier release.
        """
        run = self.run(point)
        parts = [run.path / name for name in ("config.json", "results.csv", "convergence.csv")]
        if not all(path.exists() for path in (*parts, run.report)):
            return None
        if not tables.all_verified(run.path):
            return None
        asked = keys.identity(config.to_dict(point.settings)).encode()
        return keys.digest(b"".join([asked, *(path.read_bytes() for path in parts)]))

    def locked(self) -> contextlib.AbstractContextManager[None]:
        return lock.holding(self.path)

    def holds_sweep(self) -> bool:
        with bucket.explaining_errors(self.path):
            return (self.path / SWEEP_HEADER).exists()

    def check_free(self) -> None:
        """A new sweep must replace nothing."""
        if Folder(self.path).holds_run():
            raise UserError(f"{self.path} holds a single run. Give the sweep another --workdir.")
        if found := [name for name in _OURS if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} has no {SWEEP_HEADER}, but holds {found[0]}, which a sweep would "
                "replace. Use another --workdir."
            )

    def record(self) -> Record:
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
                )
                return Record(plan, saved["finished"], saved["failed"])
        raise UserError(
            f"{self.path} holds a sweep of format version {saved['format_version']}, which is "
            f"newer than this program's {migrations.SWEEP_FORMAT}. Upgrade ntk-vs-finite to open "
            "it."
        )

    def write_record(self, record: Record) -> None:
        saved = {
            "format_version": migrations.SWEEP_FORMAT,
            "over": plain(record.plan.over),
            "unnamed": record.plan.unnamed,
            "config": plain(config.to_dict(record.plan.base)),
            "rules": dataclasses.asdict(record.plan.rules),
            "finished": record.finished,
            "failed": record.failed,
        }
        files.write_json(self.path / SWEEP_HEADER, saved)

    def write_table(self, name: str, table: pd.DataFrame | None) -> None:
        self.write({f"{name}.csv": None if table is None else table.to_csv(index=False)})

    def write(self, contents: Mapping[str, bytes | str | None]) -> None:
        """By relative path. None removes what an earlier command may have left there."""
        for name, content in contents.items():
            if content is None:
                (self.path / name).unlink(missing_ok=True)
            else:
                files.write(self.path / name, content)
