"""A sweep from start to finish: one run after another, then what is made of them all."""

import dataclasses
import logging
from collections.abc import Callable
from typing import NamedTuple

from numpy.typing import ArrayLike

from ntk_vs_finite import config, experiment
from ntk_vs_finite.errors import UserError, explaining_disk_errors, first_line
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import compatibility
from ntk_vs_finite.sweeps import page
from ntk_vs_finite.sweeps.folder import Record, SweepFolder
from ntk_vs_finite.sweeps.plan import Point, SweepPlan
from ntk_vs_finite.sweeps.tables import Tables

log = logging.getLogger(__name__)

NO_JOBS = (
    "A sweep runs in one process, on all of its devices, and cannot join a jax.distributed job. "
    "Leave out --distributed and --coordinator, or give each run its own command."
)


class Arrays(NamedTuple):
    train: tuple[ArrayLike, ArrayLike] | None = None
    test: tuple[ArrayLike, ArrayLike] | None = None


class Mode(NamedTuple):
    """What a run's mode means for a sweep.

    Attributes:
      conclude: Writes what is made of all runs, and returns the terminal's last lines.
      begins: Whether it starts new runs, and so saves the settings that it is given.
      finishes: Whether it takes a run through every stage. A finished run is then passed over.
      brief: Whether each run's page gets only its leading figure.
    """

    conclude: Callable[[Tables, SweepFolder], str]
    begins: bool = False
    finishes: bool = False
    brief: bool = True


def _trained(tables: Tables, folder: SweepFolder) -> str:
    return f"Trained. For the report: --workdir={folder.path} --mode=analyze"


_MODES = {
    "all": Mode(page.write, begins=True, finishes=True),
    "train": Mode(_trained, begins=True),
    "forecast": Mode(page.write_forecast, begins=True),
    "analyze": Mode(page.write),
    "report": Mode(page.write, brief=False),
}


def execute(
    plan: SweepPlan, folder: SweepFolder, mode: str, arrays: Arrays, rereads: bool = True
) -> tuple[Tables, str]:
    """Takes every run through `mode`. Returns the tables, and the terminal's last lines.

    With `rereads`, as for a command that names a config, the data is compared with its source.
    """
    how = config.chosen("mode", mode, _MODES)
    if job.size() > 1:
        raise UserError(NO_JOBS)
    plan.check(needs_code=how.begins)
    _agreed(plan, folder, how)
    with folder.locked():
        record = _agreed(plan, folder, how)  # Another job may have written since the first look.
        runner = _Runner(record, folder, mode, how, arrays)
        runner.run_all(rereads)
        tables = Tables(record.plan, folder, runner.failed, runner.done)
        return tables, how.conclude(tables, folder)


def _agreed(plan: SweepPlan, folder: SweepFolder, how: Mode) -> Record:
    if how.begins and not folder.holds_sweep():
        folder.check_free()
        return Record(plan)
    old = folder.record()
    begun = {point.name for point in old.plan.points if folder.has_begun(point)}
    plan = plan.after(old.plan, begun, folder.path)
    names = {point.name for point in plan.points}
    failed = {name: why for name, why in old.failed.items() if name in names}
    return Record(plan, old.finished, failed)


@dataclasses.dataclass(frozen=True)
class _Runner:
    """`done` names the runs that went through the mode, and `failed` says why others did not."""

    record: Record
    folder: SweepFolder
    mode: str
    how: Mode
    arrays: Arrays
    done: set[str] = dataclasses.field(default_factory=set)

    @property
    def failed(self) -> dict[str, str]:
        return self.record.failed

    def run_all(self, rereads: bool) -> None:
        points = self.record.plan.points
        begun = [point for point in points if self.folder.has_begun(point)]
        # New runs read the source, which must then still be what the earlier ones were given.
        rereads = self.how.begins and (rereads or len(begun) < len(points))
        sound = {point.name for point in begun if self._has_its_data(point, rereads)}
        self._save()
        for number, point in enumerate(points, start=1):
            place = f"Run {number} of {len(points)}, {point.title}"
            if point.name in sound and self._is_finished(point):
                log.info("%s: already finished.", place)
                self.done.add(point.name)
                self.failed.pop(point.name, None)
            elif self.how.begins or point in begun:
                log.info("%s.", place)
                self._attempt(point, starts=self.how.begins and point.name not in sound)
                self._save()
        self._save()

    def _has_its_data(self, point: Point, rereads: bool) -> bool:
        """False where that cannot be seen. Data that has changed is refused for the whole sweep."""
        run = self.folder.run(point)
        try:
            data = experiment.load_data(point.plan, run, rereads, *self.arrays)
            if data is None or not run.has_data():
                return run.has_data()
            saved = run.data()
        except UserError:  # The run will fail by itself, and say why.
            return False
        compatibility.check_data(run, saved, data)
        return True

    def _is_finished(self, point: Point) -> bool:
        """A user's code may have changed under the same name, and only the run can tell."""
        plan, seal = point.plan, self.record.finished.get(point.name)
        sealed = self.how.finishes and not plan.setup.has_user_code and bool(seal)
        return sealed and seal == self.folder.seal(point)

    def _attempt(self, point: Point, starts: bool) -> None:
        run = self.folder.run(point, self.how.brief)
        try:
            with explaining_disk_errors():
                data = experiment.load_data(point.plan, run, starts, *self.arrays)
                experiment.execute(point.plan, run, self.mode, data)
        except Exception as error:
            expected = isinstance(error, UserError)
            why = str(error) if expected else f"{type(error).__name__}: {first_line(error)}."
            log.warning("The run %s failed: %s", point.title, why, exc_info=not expected)
            self.failed[point.name] = why
            return
        self.done.add(point.name)
        self.failed.pop(point.name, None)
        if self.how.finishes and (seal := self.folder.seal(point)):
            self.record.finished[point.name] = seal

    def _save(self) -> None:
        if self.how.begins:
            self.folder.write_record(self.record)
