"""The files at the top of a run's folder. Each is replaced whole or not at all."""

import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from etils import epath

from ntk_vs_finite import config
from ntk_vs_finite.config.values import plain
from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.errors import UserError, first_line
from ntk_vs_finite.store import bucket, lock, migrations, older_tables, paths, tables
from ntk_vs_finite.store.files import RESTORE, reading, write, write_json

if TYPE_CHECKING:
    import pandas as pd

SWEEP_HEADER = "sweep.json"
SMALLER_TABLES = ("widths", "first_steps", "modes")
_OURS = ("checkpoints", "data.npz", "results.csv", "convergence.csv", "report.html", "figures")
_HEADER = ("config", "rules", "data", "versions", "devices")
_STALE = f"The run's settings have changed since this table was made. {tables.ANALYZE}"
_WHOLE_NUMBERS = {"width": "Int64", "step": "Int64", "layer": "Int64"}


@dataclasses.dataclass(frozen=True)
class DataSummary:
    """What the report needs to know of the data, without the arrays."""

    name: str
    targets: list[str]
    classes: list[str]
    train_size: int
    test_size: int
    target_rms: float
    target_variance: float | None
    noise_variance: float | None
    target_mean: list[float]
    target_deviation: list[float]
    notes: list[str]

    @classmethod
    def from_dataset(cls, data: Dataset) -> "DataSummary":
        return cls(
            data.name,
            list(data.targets),
            list(data.classes),
            len(data.train),
            len(data.test),
            float(np.sqrt(np.mean(np.square(data.train.y)))),
            data.target_variance,
            data.noise_variance,
            list(data.target_mean),
            list(data.target_deviation),
            list(data.notes),
        )


@dataclasses.dataclass(frozen=True)
class Folder:
    """A `brief` one gets a report with only its leading figure, as each run of a sweep does."""

    path: epath.Path
    brief: bool = False

    @classmethod
    def at(cls, workdir: str | os.PathLike) -> "Folder":
        return cls(paths.resolve(workdir))

    @property
    def checkpoints(self) -> epath.Path:
        return self.path / "checkpoints"

    @property
    def tensorboard(self) -> epath.Path:
        return self.path / "tensorboard"

    @property
    def report(self) -> epath.Path:
        return self.path / "report.html"

    def locked(self, wait_seconds: float = 0) -> contextlib.AbstractContextManager[None]:
        """Holds the folder for this job. A job that dies lets go of it."""
        return lock.holding(self.path, wait_seconds)

    def holds_run(self) -> bool:
        with bucket.explaining_errors(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise UserError(f"{self.path} is a file. --workdir needs a folder.")
        if (self.path / "config.json").exists():
            return True
        if (self.path / SWEEP_HEADER).exists():
            raise UserError(
                f"{self.path} holds a sweep, and its runs are the folders inside it. Go on with "
                "it by --workdir alone or with its --sweep flags, or open it with Sweep.load."
            )
        if found := [name for name in _OURS if (self.path / name).exists()]:
            raise UserError(
                f"{self.path} has no config.json, but holds {found[0]}, which a run would "
                "replace. Use another --workdir."
            )
        return False

    def header(self) -> dict[str, Any]:
        """All of `config.json`."""
        if not self.holds_run():
            raise UserError(f"{self.path} holds no run. Start one there with --config.")
        with reading(self.path / "config.json") as file:
            header = json.load(file)
        if not isinstance(header, dict) or not isinstance(header.get("format_version"), int):
            raise UserError(f"{self.path}/config.json is not a run's. Use another --workdir.")
        if header["format_version"] > migrations.RUN_FORMAT:
            raise UserError(
                f"{self.path} has format version {header['format_version']}, which is newer than "
                f"this program's {migrations.RUN_FORMAT}. Upgrade ntk-vs-finite to open it."
            )
        header = migrations.migrate_run(header)
        if missing := [key for key in _HEADER if key not in header]:
            raise UserError(f"{self.path}/config.json has no {missing[0]!r}. {RESTORE}")
        return header

    def settings(self) -> config.Settings:
        return config.parse_stored(self.header()["config"])

    def rules(self) -> config.Rules:
        """Returns the rules that this run was begun with, or today's if there is no run yet."""
        return config.Rules(**self.header()["rules"]) if self.holds_run() else config.Rules()

    def summary(self) -> DataSummary:
        return DataSummary(**self.header()["data"])

    def write_header(
        self,
        settings: config.Settings,
        rules: config.Rules,
        summary: DataSummary,
        job: dict[str, object],
    ) -> None:
        """`job` holds the library versions and the devices. Those of earlier jobs are kept."""
        old = self.header() if self.holds_run() else {}
        jobs = [*old.get("earlier_jobs", []), {key: old[key] for key in job}] if old else []
        header = {
            "format_version": migrations.RUN_FORMAT,
            "config": plain(config.to_dict(settings)),
            "rules": dataclasses.asdict(rules),
            "data": dataclasses.asdict(summary),
            **job,
            "earlier_jobs": [earlier for earlier in jobs if earlier != job],
        }
        grown = old and plain(config.to_dict(self.settings())) != header["config"]
        if grown and _STALE not in (notes := self.notes()):
            write_json(self.path / "notes.json", [_STALE, *notes])
        if header != old:
            write_json(self.path / "config.json", header)
        self.checkpoints.mkdir(parents=True, exist_ok=True)

    def has_data(self) -> bool:
        return (self.path / "data.npz").exists()

    def has_checkpoints(self) -> bool:
        return self.checkpoints.exists() and any(self.checkpoints.iterdir())

    def data(self) -> Dataset:
        """The very arrays that the run was given, in the order in which it was given them."""
        about = self.summary()
        with reading(self.path / "data.npz") as file, np.load(file) as arrays:
            train, test = (
                Split(arrays[f"{name}_x"], arrays[f"{name}_y"], arrays.get(f"{name}_labels"))
                for name in ("train", "test")
            )
        return Dataset(
            train,
            test,
            about.name,
            tuple(about.targets),
            tuple(about.classes),
            about.target_variance,
            about.noise_variance,
            tuple(about.target_mean),
            tuple(about.target_deviation),
            tuple(about.notes),
        )

    def write_data(self, data: Dataset) -> None:
        arrays = {
            f"{name}_{field}": array
            for name in ("train", "test")
            for field, array in vars(data.split(name)).items()
            if array is not None
        }
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write(self.path / "data.npz", buffer.getvalue())

    def batches(self) -> np.ndarray | None:
        """Those that a recorder was given, as rows of the training set in `Split.order`."""
        if not (self.path / "batches.npy").exists():
            return None
        with reading(self.path / "batches.npy") as file:
            return np.load(file)

    def write_batches(self, rows: np.ndarray) -> None:
        buffer = io.BytesIO()
        np.save(buffer, rows)
        write(self.path / "batches.npy", buffer.getvalue())

    def results(self) -> "pd.DataFrame":
        if (table := self.table("results")) is None:
            raise UserError(f"{self.path} has no results.csv yet. Run --mode=analyze there first.")
        return table

    def notes(self) -> list[str]:
        """Returns the warnings that go with the table, and what is wrong in an older one."""
        notes, results = self._saved_notes(), tables.text(self.path, "results")
        if results is None or tables.has_digest(self.path, "results"):
            return notes
        objective = self.header()["config"]["finite"]["objective"]
        return list(dict.fromkeys([*older_tables.corrections(results, objective), *notes]))

    def _saved_notes(self) -> list[str]:
        if not (self.path / "notes.json").exists():
            return []
        with reading(self.path / "notes.json", tables.ANALYZE) as file:
            return json.load(file)

    def table(self, name: str) -> "pd.DataFrame | None":
        """Reads the table `NAME.csv`, or returns None if the run has none.

        Raises:
          UserError: If the file is cut short, changed or lost. The message names the cure.
        """
        import pandas as pd

        if (saved := tables.read(self.path, name)) is None:
            return None
        if not saved.verified:
            run = older_tables.Run(self.path, self.header()["config"], self._saved_notes())
            older_tables.check(run, name, saved.content)
        try:
            return pd.read_csv(io.BytesIO(saved.content), dtype=_WHOLE_NUMBERS)
        except (TypeError, ValueError) as error:
            raise tables.damaged(self.path, name, first_line(error)) from None

    def write_results(
        self, table: "pd.DataFrame", notes: list[str], smaller: dict[str, "pd.DataFrame"]
    ) -> None:
        """Saves an analysis, and removes those of `SMALLER_TABLES` that it did not make."""
        write_json(self.path / "notes.json", notes)
        texts = {name: _as_csv(frame) for name, frame in (smaller | {"results": table}).items()}
        tables.write(self.path, dict.fromkeys(SMALLER_TABLES) | texts)

    def write_table(self, name: str, table: "pd.DataFrame") -> None:
        """Saves the table as `NAME.csv`, with the digest that `table` checks it against."""
        tables.write(self.path, {name: _as_csv(table)})

    def write_report(self, page: str, figures: dict[str, bytes], stale: Iterable[str]) -> None:
        """`stale` names the files that earlier reports may have left in `figures/`."""
        folder = self.path / "figures"
        for name, content in figures.items():
            write(folder / name, content)
        write(self.report, page)
        for name in {path.name for path in folder.glob("*")}.intersection(stale) - figures.keys():
            (folder / name).unlink()


def _as_csv(table: "pd.DataFrame") -> str:
    whole = {column: kind for column, kind in _WHOLE_NUMBERS.items() if column in table}
    return table.astype(whole).to_csv(index=False)
