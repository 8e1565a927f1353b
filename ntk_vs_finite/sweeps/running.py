"""Carries out a sweep: one run after another, and then the tables and the report of them all."""

import dataclasses
import logging
from collections.abc import Callable
from typing import NamedTuple

from numpy.typing import ArrayLike

from ntk_vs_finite import config, experiment, report
from ntk_vs_finite.analysis.sweeps.tables import SweepTables
from ntk_vs_finite.errors import UserError, explaining_disk_errors, first_line
from ntk_vs_finite.report.sweeps import words
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.sweeps.folder import SweepFolder, SweepRecord
from ntk_vs_finite.sweeps.plan import PlannedRun, SweepPlan

log = logging.getLogger(__name__)

NO_JOBS = (
    "A sweep runs in one process, on all of its devices, and cannot join a jax.distributed job. "
    "Leave out --distributed and --coordinator, or give each run its own command."
)


class UserArrays(NamedTuple):
    """The `(x, y)` arrays that a caller gives in place of the config's data source, if any."""

    train: tuple[ArrayLike, ArrayLike] | None = None
    test: tuple[ArrayLike, ArrayLike] | None = None


class SweepOutcome(NamedTuple):
    """What a command has made of a sweep.

    Attributes:
      plan: The plan that was carried out. Runs that an earlier command began keep their folders.
      tables: The tables of the runs that went through the command's stages.
      summary: The last lines for the terminal.
    """

    plan: SweepPlan
    tables: SweepTables
    summary: str


class _SweepMode(NamedTuple):
    """What a `--mode` means for a sweep.

    Attributes:
      conclude: Writes the sweep's own files after the last run, and returns its summary.
      begins_runs: Whether it starts new runs, and so saves the settings that it is given.
      finishes_runs: Whether it takes a run through every stage. It then skips finished runs.
      brief: Whether each run's page gets only its leading figure.
    """

    conclude: Callable[[SweepTables, SweepFolder], str]
    begins_runs: bool = False
    finishes_runs: bool = False
    brief: bool = True


def _write_tables_and_report(tables: SweepTables, folder: SweepFolder) -> str:
    folder.write_table("results", tables.results)
    folder.write_table("averaged", tables.averaged)
    folder.write_table("runs", tables.overview)
    folder.write_table("forecast", tables.forecast)
    folder.write_table("transfer", tables.transfer)
    folder.write_table("rate_losses", tables.rate_losses)
    folder.write_table("growth", tables.growth)
    return report.write_sweep(tables, Folder(folder.path))


def _write_forecast(tables: SweepTables, folder: SweepFolder) -> str:
    for warning in tables.units.warnings():
        log.warning(warning)
    folder.write_table("forecast", tables.forecast)
    if tables.forecast is None:
        return ""
    summary = words.forecast_summary(tables.forecast, list(tables.over))
    return f"\n{summary}\n\nEvery time: {folder.path / 'forecast.csv'}"


def _name_next_command(tables: SweepTables, folder: SweepFolder) -> str:
    return f"Trained. For the report: --workdir={folder.path} --mode=analyze"


_MODES = {
    "all": _SweepMode(_write_tables_and_report, begins_runs=True, finishes_runs=True),
    "train": _SweepMode(_name_next_command, begins_runs=True),
    "forecast": _SweepMode(_write_forecast, begins_runs=True),
    "analyze": _SweepMode(_write_tables_and_report),
    "report": _SweepMode(_write_tables_and_report, brief=False),
}


def execute(
    plan: SweepPlan, folder: SweepFolder, mode: str, arrays: UserArrays, reread_data: bool = True
) -> SweepOutcome:
    """Takes every run of a sweep through the stages of a mode. A run that fails stops no other.

    Args:
      plan: The sweep. If the folder holds one already, this must equal it or extend it.
      folder: The sweep's folder.
      mode: `all`, `train`, `analyze`, `report` or `forecast`.
      arrays: Any data that the caller gives in place of the config's source.
      reread_data: Whether to read the data's source again, to check that it has not changed. It is
        true for a command that is given a config, and false for one that only resumes.

    Raises:
      UserError: Before any work, if the plan is at fault or does not suit the folder.
    """
    sweep_mode = config.chosen("mode", mode, _MODES)
    if job.size() > 1:
        raise UserError(NO_JOBS)
    # A mistake is refused before the lock's file is made.
    _record_for(plan, folder, sweep_mode).plan.check(needs_code=sweep_mode.begins_runs)
    with folder.locked():
        record = _record_for(plan, folder, sweep_mode)  # Another job may have written meanwhile.
        finished = _SweepRunner(record, folder, mode, arrays).run_all(reread_data)
        _save_report_settings(record.plan.base.report, folder)
        tables = folder.sweep_tables(record, finished)
        return SweepOutcome(record.plan, tables, sweep_mode.conclude(tables, folder))


def _save_report_settings(report: config.ReportSettings, folder: SweepFolder) -> None:
    """Saves a new tolerance even in a mode that saves no other setting, as each run has done."""
    saved = folder.record()
    if saved.plan.base.report != report:
        plan = dataclasses.replace(
            saved.plan, base=dataclasses.replace(saved.plan.base, report=report)
        )
        folder.write_record(dataclasses.replace(saved, plan=plan))


def _record_for(plan: SweepPlan, folder: SweepFolder, mode: _SweepMode) -> SweepRecord:
    """Returns a new record for the plan, or the folder's own, continued by the plan."""
    if mode.begins_runs and not folder.holds_sweep():
        folder.check_free()
        return SweepRecord(plan)
    saved = folder.record()
    begun = {run.name for run in saved.plan.runs if folder.has_begun(run)}
    plan = plan.continuing(saved.plan, begun, folder.path)
    names = {run.name for run in plan.runs}
    failed = {name: error for name, error in saved.failed.items() if name in names}
    return SweepRecord(plan, saved.finished, failed)


@dataclasses.dataclass(frozen=True)
class _SweepRunner:
    """Carries out the runs, and notes in `record` which of them finished and which failed."""

    record: SweepRecord
    folder: SweepFolder
    mode_name: str
    arrays: UserArrays

    @property
    def mode(self) -> _SweepMode:
        return _MODES[self.mode_name]

    def run_all(self, reread_data: bool) -> set[str]:
        """Returns the names of the runs that have gone through the mode's stages."""
        runs, begins = self.record.plan.runs, self.mode.begins_runs
        begun = [run for run in runs if self.folder.has_begun(run)]
        # New runs read the source, which must then still be what the earlier ones were given.
        reread_data = begins and (reread_data or len(begun) < len(runs))
        with_data = {run.name for run in begun if self._has_its_data(run, reread_data)}
        self._save_record()
        finished: set[str] = set()
        for number, run in enumerate(runs, start=1):
            heading = f"Run {number} of {len(runs)}, {run.title}"
            if run.name in with_data and self._can_skip(run):
                log.info("%s: already finished.", heading)
                finished.add(run.name)
                self.record.failed.pop(run.name, None)
            elif begins or run in begun:
                log.info("%s.", heading)
                read_source = begins and run.name not in with_data
                if self._attempt(run, read_source, self._sibling(run, finished)):
                    finished.add(run.name)
                self._save_record()
        self._save_record()
        return finished

    def _has_its_data(self, run: PlannedRun, reread_data: bool) -> bool:
        """Returns whether the run's folder has a readable copy of its data.

        Raises:
          UserError: If the source now gives other data. That stops the whole sweep.
        """
        folder = self.folder.run_folder(run)
        try:
            data = experiment.load_data(run.plan, folder, reread_data, *self.arrays)
            if data is None or not folder.has_data():
                return folder.has_data()
            saved = folder.data()
        except UserError:  # The run will fail by itself, and say why.
            return False
        compatibility.check_data(folder, saved, data)
        return True

    def _can_skip(self, run: PlannedRun) -> bool:
        # A user's code may have changed under the same name, and only running it can tell.
        if not self.mode.finishes_runs or run.plan.setup.has_user_code:
            return False
        saved = self.record.finished.get(run.name)
        return saved is not None and saved == self.folder.fingerprint(run)

    def _sibling(self, run: PlannedRun, finished: set[str]) -> Folder | None:
        """Returns the folder of a trained run in `finished` that differs only in its rate."""
        for other in self.record.plan.runs:
            if other.name in finished and other.apart_from_rate == run.apart_from_rate:
                folder = self.folder.run_folder(other)
                return folder if folder.has_checkpoints() else None
        return None

    def _attempt(self, run: PlannedRun, read_source: bool, sibling: Folder | None) -> bool:
        """Takes one run through the mode's stages, and returns whether it got through them."""
        folder = dataclasses.replace(self.folder.run_folder(run, self.mode.brief), sibling=sibling)
        try:
            with explaining_disk_errors():
                data = experiment.load_data(run.plan, folder, read_source, *self.arrays)
                experiment.execute(run.plan, folder, self.mode_name, data)
        except Exception as error:
            expected = isinstance(error, UserError)
            message = str(error) if expected else f"{type(error).__name__}: {first_line(error)}."
            log.warning("The run %s failed: %s", run.title, message, exc_info=not expected)
            self.record.failed[run.name] = message
            return False
        self.record.failed.pop(run.name, None)
        if self.mode.finishes_runs and (fingerprint := self.folder.fingerprint(run)):
            self.record.finished[run.name] = fingerprint
        return True

    def _save_record(self) -> None:
        if self.mode.begins_runs:
            self.folder.write_record(self.record)
