"""The files at the top of a run's folder: its config, data, tables and report."""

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
from ntk_vs_finite.store import bucket, lock, migrations, paths, tables
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.files import RESTORE, reading, write, write_json
from ntk_vs_finite.store.migrations import older_tables

if TYPE_CHECKING:
    import pandas as pd

    from ntk_vs_finite.scaling.exponents import Exponents
    from ntk_vs_finite.training.kernel_survey import KernelSurvey

_EXPONENTS = "exponents.json"
_KERNEL_SURVEY = "kernel.json"
_LAYERS = "layers.json"
SWEEP_HEADER = "sweep.json"
SMALLER_TABLES = ("widths", "first_steps", "modes", "limit_errors", "scaling", "member_losses")
_RUN_FILES = (
    "checkpoints",
    "recorded",
    "batches.npy",
    "data.npz",
    "results.csv",
    "convergence.csv",
    "summary.csv",
    "report.html",
    "figures",
)
_HEADER_KEYS = ("config", "rules", "data", "versions", "devices")
_STALE_NOTE = f"The run's settings have changed since this table was made. {tables.ANALYZE}"
_WHOLE_NUMBERS = {"width": "Int64", "step": "Int64", "layer": "Int64"}


@dataclasses.dataclass(frozen=True)
class Folder:
    """Reads and writes a run's folder, which need not exist yet. Every write is atomic.

    Attributes:
      path: The folder, on a disk or in a bucket.
      brief: Whether the run's report has only its leading figure, as in a sweep.
      sibling: Another run of the same sweep, which differs only in its learning rate and which this
        command has just checked and trained. What does not depend on the rate is read from it.
    """

    path: epath.Path
    brief: bool = False
    sibling: "Folder | None" = None

    @classmethod
    def at(cls, workdir: str | os.PathLike) -> "Folder":
        """Returns the folder at a path that the user gave. It does not create the folder.

        Raises:
          UserError: If checkpoints could not be stored under that name.
        """
        return cls(paths.resolve(workdir))

    @property
    def checkpoints(self) -> epath.Path:
        """The subfolder that holds each width's checkpoints."""
        return self.path / "checkpoints"

    @property
    def recorded(self) -> epath.Path:
        """The subfolder that holds what was measured of each network that the user trained."""
        return self.path / "recorded"

    @property
    def tensorboard(self) -> epath.Path:
        """The subfolder that holds TensorBoard's event files."""
        return self.path / "tensorboard"

    @property
    def report(self) -> epath.Path:
        """The path of the report's page."""
        return self.path / "report.html"

    def locked(self, wait_seconds: float = 0) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which no other job can use the folder. A job that dies releases it.

        Args:
          wait_seconds: How long to wait for another job, before raising a `UserError`.
        """
        return lock.holding(self.path, wait_seconds)

    def holds_run(self) -> bool:
        """Returns whether a run has been started in the folder.

        Raises:
          UserError: If the path is a file or a sweep, or holds files that a new run would replace.
        """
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
        if present := [name for name in _RUN_FILES if (self.path / name).exists()]:
            if (self.path / "config.json").exists():  # Another process has just begun the run.
                return True
            raise UserError(
                f"{self.path} has no config.json, but holds {present[0]}, which a run would "
                "replace. Use another --workdir."
            )
        return False

    def header(self) -> dict[str, Any]:
        """Returns the contents of `config.json`, migrated to the current format.

        Raises:
          UserError: If there is no run, or the file is damaged or from a newer release.
        """
        if not self.holds_run():
            raise UserError(f"{self.path} holds no run. Start one there with --config.")
        with reading(self.path / "config.json") as file:
            header = json.load(file)
        if not isinstance(header, dict) or not isinstance(header.get("format_version"), int):
            raise UserError(
                f"{self.path}/config.json was not written by ntk-vs-finite. Use another --workdir."
            )
        if header["format_version"] > migrations.RUN_FORMAT:
            raise UserError(
                f"{self.path} has format version {header['format_version']}, which is newer than "
                f"this program's {migrations.RUN_FORMAT}. Upgrade ntk-vs-finite to open it."
            )
        header = migrations.migrate_run(header)
        if missing := [key for key in _HEADER_KEYS if key not in header]:
            raise UserError(f"{self.path}/config.json has no {missing[0]!r}. {RESTORE}")
        return header

    def settings(self) -> config.Settings:
        """Returns the run's saved config. Of the user's own code, it has only the names."""
        return config.parse_stored(self.header()["config"])

    def rules(self) -> config.Rules:
        """Returns the training rules of the release that began the run, or else this release's."""
        return config.Rules(**self.header()["rules"]) if self.holds_run() else config.Rules()

    def summary(self) -> DataSummary:
        """Returns the summary of the run's data, without reading the arrays."""
        return DataSummary(**self.header()["data"])

    def write_header(
        self,
        settings: config.Settings,
        rules: config.Rules,
        summary: DataSummary,
        environment: dict[str, object],
    ) -> None:
        """Writes `config.json`. If the settings have grown, it notes that the table is out of date.

        Args:
          settings: The run's config.
          rules: The rules of the release that began the run.
          summary: The summary of its data.
          environment: This job's command, commit, versions and devices. Those of earlier jobs are
            kept too. A job that only resumes the run keeps the command that defined it.
        """
        old = self.header() if self.holds_run() else {}
        stored_config = plain(config.to_dict(settings))
        grown = old and plain(config.to_dict(self.settings())) != stored_config
        if old and not grown and self.has_checkpoints():
            environment = environment | {"command": old.get("command")}
        previous = {key: old.get(key) for key in environment}
        jobs = [*old.get("earlier_jobs", []), previous] if old else []
        header = {
            "format_version": migrations.RUN_FORMAT,
            "config": stored_config,
            "rules": dataclasses.asdict(rules),
            "data": dataclasses.asdict(summary),
            **environment,
            "earlier_jobs": [earlier for earlier in jobs if earlier != environment],
        }
        if grown and _STALE_NOTE not in (notes := self.notes()):
            write_json(self.path / "notes.json", [_STALE_NOTE, *notes])
        if header != old:
            write_json(self.path / "config.json", header)
        self.checkpoints.mkdir(parents=True, exist_ok=True)

    def write_report_settings(self, report: config.ReportSettings) -> None:
        """Saves the tolerance that the verdicts were made with, so that `load` gives the same."""
        if self.settings().report != report:
            header = self.header()
            header["config"]["report"] = dataclasses.asdict(report)
            write_json(self.path / "config.json", header)

    def is_stale(self) -> bool:
        """Returns whether the run has grown since its tables were made."""
        return _STALE_NOTE in self._saved_notes()

    def has_data(self) -> bool:
        """Returns whether the folder holds its copy of the data."""
        return (self.path / "data.npz").exists()

    def has_checkpoints(self) -> bool:
        """Returns whether any width has begun training."""
        return self.checkpoints.exists() and any(self.checkpoints.iterdir())

    def prepared(self) -> "Folder":
        """Returns the folder that knows what was measured of this run's untrained networks.

        That is its `sibling` if it has one and has not begun to train, and otherwise itself.
        """
        return self.sibling if self.sibling and not self.has_checkpoints() else self

    def data(self) -> Dataset:
        """Returns the data as the networks saw it, with the points in the user's order."""
        summary = self.summary()
        with reading(self.path / "data.npz") as file, np.load(file) as arrays:
            train, test = (
                Split(arrays[f"{name}_x"], arrays[f"{name}_y"], arrays.get(f"{name}_labels"))
                for name in ("train", "test")
            )
        return summary.to_dataset(train, test)

    def write_data(self, data: Dataset) -> None:
        """Saves the arrays of both splits as `data.npz`."""
        arrays = {
            f"{name}_{field}": array
            for name in ("train", "test")
            for field, array in vars(data.split(name)).items()
            if array is not None
        }
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write(self.path / "data.npz", buffer.getvalue())

    def exponents(self) -> "Exponents | None":
        """Returns the powers of width that rescaled the run's module or optimiser, if any did."""
        from ntk_vs_finite.scaling.exponents import Exponents  # It imports JAX.

        if not ((self.path / _EXPONENTS).exists() and self.has_checkpoints()):
            return None
        with reading(self.path / _EXPONENTS) as file:
            return Exponents.from_json(json.load(file))

    def write_exponents(self, exponents: "Exponents | None") -> None:
        """Saves the measured exponents, so that a resumed run cannot round them differently."""
        if exponents is None:
            (self.path / _EXPONENTS).unlink(missing_ok=True)
        else:
            write_json(self.path / _EXPONENTS, exponents.to_json())

    def kernel_survey(self) -> "KernelSurvey | None":
        """Returns what untrained networks have shown of the kernel, if it was surveyed."""
        from ntk_vs_finite.training.kernel_survey import KernelSurvey

        if not (self.path / _KERNEL_SURVEY).exists():
            return None
        with reading(self.path / _KERNEL_SURVEY, "Delete it, and run again.") as file:
            return KernelSurvey.from_json(json.load(file))

    def write_kernel_survey(self, survey: "KernelSurvey | None") -> None:
        """Saves the survey, so that the run has the same limits without the user's code."""
        if survey is None:
            (self.path / _KERNEL_SURVEY).unlink(missing_ok=True)
        else:
            write_json(self.path / _KERNEL_SURVEY, survey._asdict())

    def layer_names(self) -> list[str]:
        """Returns which array of a user's module each hidden layer is, if we chose them."""
        if not (self.path / _LAYERS).exists():
            return []
        with reading(self.path / _LAYERS, "Delete it.") as file:
            return json.load(file)

    def write_layer_names(self, names: list[str]) -> None:
        """Saves the list that `layer_names` returns, so that a report needs no code to show it."""
        if names:
            write_json(self.path / _LAYERS, names)

    def batches(self) -> np.ndarray | None:
        """Returns the batches that a `Recorder` was given, or None if it was given none.

        The array is `(steps, batch size)`, and indexes the training set as `Dataset.canonical`
        sorts it, which does not depend on the order of the user's rows.
        """
        if not (self.path / "batches.npy").exists():
            return None
        with reading(self.path / "batches.npy") as file:
            return np.load(file)

    def write_batches(self, rows: np.ndarray) -> None:
        """Saves the array that `batches` returns."""
        buffer = io.BytesIO()
        np.save(buffer, rows)
        write(self.path / "batches.npy", buffer.getvalue())

    def recorded_notes(self) -> list[str]:
        """Returns the warnings on what the user has saved of their networks, and what not."""
        if not (self.recorded / "notes.json").exists():
            return []
        with reading(self.recorded / "notes.json", "Delete it, and import again.") as file:
            return json.load(file)

    def write_recorded_notes(self, notes: list[str]) -> None:
        """Saves the list that `recorded_notes` returns."""
        write_json(self.recorded / "notes.json", notes)

    def discard_recorded_run(self) -> None:
        """Deletes what a first import has written before it failed, so that another can begin."""
        self.recorded.rmtree(missing_ok=True)
        self.checkpoints.rmdir()  # It is empty until an import has succeeded.
        for name in ("batches.npy", "data.npz", "config.json"):
            (self.path / name).unlink(missing_ok=True)

    def results(self) -> "pd.DataFrame":
        """Reads `results.csv`.

        Raises:
          UserError: If the run has not been analysed, or the file is damaged.
        """
        if (table := self.table("results")) is None:
            raise UserError(f"{self.path} has no results.csv yet. Run --mode=analyze there first.")
        return table

    def notes(self) -> list[str]:
        """Returns the warnings that go with the table, including known faults of an older one."""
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
            run = older_tables.OlderRun(self.path, self.header()["config"], self._saved_notes())
            older_tables.check(run, name, saved.content)
        try:
            return pd.read_csv(io.BytesIO(saved.content), dtype=_WHOLE_NUMBERS)
        except (TypeError, ValueError) as error:
            raise tables.damaged(self.path, name, first_line(error)) from None

    def write_results(
        self, table: "pd.DataFrame", notes: list[str], smaller: dict[str, "pd.DataFrame"]
    ) -> None:
        """Saves the results of analysis.

        Args:
          table: The contents of `results.csv`.
          notes: The warnings that go with it.
          smaller: The other tables, by their names without `.csv`. Any of `SMALLER_TABLES` that is
            not among them is removed from the folder.
        """
        write_json(self.path / "notes.json", notes)
        texts = {name: _as_csv(frame) for name, frame in (smaller | {"results": table}).items()}
        tables.write(self.path, dict.fromkeys(SMALLER_TABLES) | texts)

    def write_table(self, name: str, table: "pd.DataFrame") -> None:
        """Saves the table as `NAME.csv`, with the digest that `table` checks it against."""
        tables.write(self.path, {name: _as_csv(table)})

    def write_report(self, page: str, figures: dict[str, bytes], stale: Iterable[str]) -> None:
        """Saves the report.

        Args:
          page: The HTML of `report.html`.
          figures: The contents of the files in `figures/`, by file name.
          stale: The names that earlier reports may have given to figures. Those that are not in
            `figures` are deleted, and any other file is left alone.
        """
        folder = self.path / "figures"
        for name, content in figures.items():
            write(folder / name, content)
        write(self.report, page)
        for name in {path.name for path in folder.glob("*")}.intersection(stale) - figures.keys():
            (folder / name).unlink()


def _as_csv(table: "pd.DataFrame") -> str:
    dtypes = {column: kind for column, kind in _WHOLE_NUMBERS.items() if column in table}
    return table.astype(dtypes).to_csv(index=False)
