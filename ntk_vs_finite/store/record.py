"""Reads what was measured of one width's networks back from the run's folder.

The networks of one width are the members of an ensemble. They are saved in groups that train
together, and are measured at step 0 and at each of the eval steps.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import Group, WidthFolder, WidthHeader
from ntk_vs_finite.training.advice import Advice
from ntk_vs_finite.training.schedule import Schedule
from ntk_vs_finite.training.setup import TrainingSetup

# `remeasure(group, step, names)` measures a group again from its saved parameters, including the
# costly measurements in `names`. It returns None if those parameters are no longer on the disk.
Remeasure = Callable[[Group, int, frozenset[str]], Measurement | None]

_LARGE_TARGETS = 30  # From this RMS on, targets are large beside initial outputs of about 1.
_FAULTS = {
    "curvature": (
        "the curvature of one network's loss reached {sharpest:.0%} of the largest at which steps "
        "are stable"
    ),
    "rose": "one network's loss rose, which it never does under stable steps",
    "diverged": "one network's numbers overflowed float32",
}


def no_remeasure(group: Group, step: int, costly: frozenset[str]) -> None:
    """A `Remeasure` that measures nothing, for a reader that cannot rebuild the networks."""


def check_readable(setup: TrainingSetup, run: Folder) -> None:
    """Reads back every measurement that training has just saved, or found already saved.

    Analysis leaves out a damaged measurement, so without this a run whose checkpoints cannot be
    read would end as if it had succeeded.

    Raises:
      UserError: If a measurement is missing or damaged.
    """
    for variance, width in setup.grid():
        folder = WidthFolder(run, variance, width)
        if (header := folder.header()) is None:
            raise _unreadable(f"{run.checkpoints / folder.name}/setup.json")
        record = WidthRecord(setup, folder, header)
        linearized = record.groups(linearized=True) if setup.linearized else []
        steps = filter(header.has_step, header.before_stop([0, *record.eval_steps]))
        for group, step in itertools.product([*record.groups(), *linearized], steps):
            path = group.measurement(step)
            # A linearisation may overflow and end early, and so may any group of a stopped width.
            due = not (group.linearized or header.stop) or path.exists()
            if due and checkpoints.read(path) is None:
                raise _unreadable(str(path))


def _unreadable(path: str) -> UserError:
    return UserError(
        f"{path} was saved, but cannot be read back. Check the disk, or move the folder to another "
        "disk. The same command then trains again whatever is damaged."
    )


class Reading(NamedTuple):
    """What a run's folder holds of one width at one step.

    Attributes:
      measurement: The members' arrays in float64, or None unless every member has them.
      notes: Warnings for the reader of the table, such as that a checkpoint is damaged.
    """

    measurement: Measurement | None
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class WidthRecord:
    """The measurements of one width: at which steps they are due, and what the folder holds.

    Attributes:
      setup: What the run trains.
      folder: Where this width's checkpoints lie.
      header: What was fixed when this width began to train.
      remeasure: Takes a measurement that a checkpoint lacks from the saved parameters.
    """

    setup: TrainingSetup
    folder: WidthFolder
    header: WidthHeader
    remeasure: Remeasure = no_remeasure

    @functools.cached_property
    def schedule(self) -> Schedule:
        """The updates that this width takes, at its saved learning rate."""
        train_size = self.folder.run.summary().train_size
        return self.setup.schedule(self.header.learning_rate, train_size, self.header.clock)

    @functools.cached_property
    def eval_steps(self) -> list[int]:
        """The steps at which measurements are due, without any after training became unstable."""
        return self.header.before_stop(list(filter(self.header.has_step, self.schedule.eval_steps)))

    @property
    def width(self) -> int:
        """The first hidden layer's width, by which the tables know this ensemble."""
        return values.first_width(self.folder.width)

    def ensemble(self) -> "TrainedEnsemble | None":
        """Returns a reader of the members' measurements, or None until all have been started."""
        start = self.read_start().measurement
        return None if start is None else TrainedEnsemble(self, start)

    def read_start(self) -> Reading:
        """Reads all members at step 0. The measurement is empty if the user did not save that."""
        return self.read(0) if self.header.has_step(0) else Reading({})

    def groups(self, linearized: bool = False) -> list[Group]:
        """Returns the groups in which the members, or else their linearisations, are saved."""
        members = self.header.group_size if self.setup.recorded else self.setup.finite.members
        return [
            Group(self.folder, indices, members, linearized)
            for indices in self.header.groups(members)
        ]

    def read(self, step: int, linearized: bool = False) -> Reading:
        """Reads all members at one step, with notes on whatever is damaged or lacking.

        Args:
          step: The number of updates so far.
          linearized: Whether to read the members' linearisations, and not the members.
        """
        parts: list[Measurement] = []
        notes: tuple[str, ...] = ()
        for group in self.groups(linearized):
            part, group_notes = self._read_group(group, step)
            notes += group_notes
            if part is None:
                return Reading(None, notes)
            parts.append(part)
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        joined = {
            name: np.concatenate([part[name] for part in parts], dtype=np.float64)
            for name in shared
        }
        return Reading(joined, notes)

    def measurement(self, step: int, linearized: bool = False) -> Measurement | None:
        """Returns the measurement that `read` gives, without its notes."""
        return self.read(step, linearized).measurement

    def why_stopped(self) -> str:
        """Returns a note on why this width stopped early and what to try. It must have stopped."""
        assert self.header.stop is not None
        (step, cause, sharpest), eval_times = self.header.stop, self.setup.eval_times
        progress = "It has no usable measurement"
        if self.eval_steps:
            last = eval_times.time(
                self.eval_steps[-1], self.schedule.eval_steps[self.eval_steps[-1]]
            )
            progress = f"Its last usable measurement is at {eval_times.describe(last)}"
        cure = self.setup.step_rule.shorter(self.header.learning_rate, sharpest)
        if step == 0:
            cure = "standardised data, fewer layers or smaller initial weights"
        if (rms := self.folder.run.summary().target_rms) > _LARGE_TARGETS:
            progress += (
                f". The targets' RMS is {rms:.3g}, and the curvature grows greatly as a network "
                "fits targets that large"
            )
            cure = "data.standardize=True, or targets of order 1,"
        fault = _FAULTS[cause].format(sharpest=sharpest)
        return (
            f"{self.folder.title} stopped at step {step}: {fault}. {progress}. Try {cure} in a new "
            "folder."
        )

    def _read_group(self, group: Group, step: int) -> Reading:
        """Reads one group's measurement, and takes whatever it lacks from the saved parameters."""
        path = group.measurement(step)
        saved = checkpoints.read(path)
        wanted = (
            self.setup.costly_measurements(group.linearized)
            if saved is None
            else self.setup.requested_measurements(group.linearized)
        )
        lacking = wanted - set(saved or ())
        if saved is not None and not lacking:
            return Reading(saved)
        if (remeasured := self.remeasure(group, step, lacking)) is not None:
            return Reading(remeasured | (saved or {}))
        if saved is not None:
            note = (
                f"{self.folder.title}: {', '.join(sorted(lacking))} was not measured in training, "
                "and is left out wherever the parameters are no longer on disk."
            )
            if not self.setup.recorded:
                note += " A run in a new folder measures it."
        elif path.exists():
            note = (
                f"The checkpoint {group.name}/{path.name} is damaged, so its rows are left out. "
                f"{Advice.from_setup(self.setup).resume}"
            )
        elif step == 0 and self.header.stop and self.header.stop.step:
            note = f"{group.title}: not begun. {Advice.from_setup(self.setup).resume}"
        else:
            return Reading(None)
        return Reading(saved, (note,))


class TrainedEnsemble:
    """The real networks of one width, whose measurements are each read from the disk only once.

    Attributes:
      record: The width's record.
      start: The measurement at step 0. It is empty if the user trained the networks, and did not
        save them before training.
      width: The first hidden layer's width.
      members: The number of networks.
    """

    def __init__(self, record: WidthRecord, start: Measurement) -> None:
        self.record, self.start = record, start
        self.width, self.members = record.width, record.groups()[-1].members.stop
        self._readings = {0: Reading(start or None)}

    def measurement(self, step: int) -> Measurement | None:
        """Returns all members at `step`, or None if they have no usable measurement there."""
        return self._read(step).measurement

    def present(self, step: int) -> np.ndarray | slice:
        """Returns the members that the measurement at `step` holds. A user may save only some."""
        now = self.measurement(step) if self.record.setup.recorded else None
        return now["member"].astype(int) if now and "member" in now else slice(None)

    def start_of(self, step: int) -> Measurement:
        """Returns `start` for just those members that the measurement at `step` holds."""
        return {name: array[self.present(step)] for name, array in self.start.items()}

    def notes(self) -> list[str]:
        """Returns the warnings about damaged or incomplete measurements after step 0."""
        return [note for step in self.record.eval_steps for note in self._read(step).notes]

    def _read(self, step: int) -> Reading:
        if step not in self._readings:
            due = step in self.record.eval_steps
            self._readings[step] = self.record.read(step) if due else Reading(None)
        return self._readings[step]
