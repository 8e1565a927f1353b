"""The part of a run's folder that belongs to one width: its `setup.json` and its checkpoints.

The networks of one width are the members of an ensemble. They are split into groups that fit in
memory, and each group is trained together and has its own checkpoints.
"""

import dataclasses
import itertools
import json
import math
import re
from typing import NamedTuple

from etils import epath

from ntk_vs_finite.config import values
from ntk_vs_finite.models.probing import Fingerprint
from ntk_vs_finite.store import files, migrations
from ntk_vs_finite.store.data_summary import DataSummary
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.batches import GivenBatches
from ntk_vs_finite.training.observed import DataSize, Observed
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import TrainingSetup

_STOP = ("step", "cause", "sharpest")  # The keys of a `Stop` in `setup.json`.


class Stop(NamedTuple):
    """Why a width stopped training early.

    Attributes:
      step: The step at which training was found to be unstable.
      cause: `curvature`, `rose` (the loss did) or `diverged`.
      sharpest: The members' largest curvature, as a multiple of the largest stable one.
    """

    step: int
    cause: str
    sharpest: float


@dataclasses.dataclass(frozen=True)
class WidthHeader:
    """The contents of `setup.json`, fixed when a width begins so that it resumes on the same steps.

    Attributes:
      learning_rate: The width's nominal learning rate.
      group_size: How many members are trained and saved together.
      stop: Why the width stopped early, or None if it has not.
      fingerprint: Numbers that identify the user's network, or None if the run has no such code.
      optimizer: Numbers that identify the user's optimiser, or None likewise.
      traits: Whether that optimiser was found to be linear, memoryless or entrywise.
      group_ends: The index after each group's last member. It is empty until the ensemble grows,
        since all groups but the last then have `group_size` members.
      has_train_mode: Whether the network is trained in a training mode, as with BatchNorm.
      clock: The time τ that a sum of learning rates of 1 stands for. It differs from 1 only for a
        user's module that is not rescaled with width, and so trains faster when it is wider.
      steps: The steps at which any member was measured, if the user trained the networks. None
        stands for all of the run's steps.
      path_steps: The steps between which the paths of such networks were measured, or None
        likewise.
    """

    learning_rate: float
    group_size: int
    stop: Stop | None = None
    fingerprint: Fingerprint | None = None
    optimizer: Fingerprint | None = None
    traits: OptimizerTraits = OptimizerTraits()
    group_ends: tuple[int, ...] = ()
    has_train_mode: bool = False
    clock: float = 1.0
    steps: tuple[int, ...] | None = None
    path_steps: tuple[int, ...] | None = None

    def groups(self, members: int) -> list[range]:
        """Returns the indices of each group's members, in an ensemble of that many members."""
        ends = self.with_groups(members, self.group_size).group_ends
        return [range(*edges) for edges in itertools.pairwise((0, *ends))]

    def with_groups(self, members: int, size: int) -> "WidthHeader":
        """Returns the header with groups of `size` added, until they cover `members` members.

        The groups in `group_ends` stay as they are, since they may have checkpoints.
        """
        firsts = range(max(self.group_ends, default=0), members, size)
        added = (min(first + size, members) for first in firsts)
        return dataclasses.replace(self, group_ends=(*self.group_ends, *added))

    def before_stop(self, eval_steps: list[int]) -> list[int]:
        """Returns those of the steps that come before the stop, or all if there was none."""
        return [step for step in eval_steps if self.stop is None or step < self.stop.step]

    def has_step(self, step: int) -> bool:
        """Returns False for a step at which the user has saved none of this width's networks."""
        return self.steps is None or step in self.steps


@dataclasses.dataclass(frozen=True)
class WidthFolder:
    """The subfolder of a run's checkpoints for one width at one weight variance."""

    run: Folder
    weight_variance: float
    width: values.Width

    @property
    def name(self) -> str:
        """Its path below `checkpoints/`."""
        return f"variance_{self.weight_variance!r}/width_{values.first_width(self.width)}"

    @property
    def title(self) -> str:
        """Its name at the start of a message, such as "Width 64 at σw² = 1.5"."""
        scale = "" if math.isnan(self.weight_variance) else f" at σw² = {self.weight_variance:g}"
        return f"Width {values.first_width(self.width)}{scale}"

    def header(self) -> WidthHeader | None:
        """Reads `setup.json`, or returns None if the width has not begun to train."""
        if not self._header_path.exists():
            return None
        with files.reading(self._header_path) as file:
            saved = migrations.migrate_width(json.load(file))
            return WidthHeader(
                learning_rate=saved["learning_rate"],
                group_size=saved["group_size"],
                stop=saved["stop"] and Stop(*(saved["stop"][name] for name in _STOP)),
                fingerprint=saved["fingerprint"],
                optimizer=saved["optimizer"],
                traits=OptimizerTraits(*(saved[name] for name in OptimizerTraits._fields)),
                group_ends=tuple(saved["group_ends"]),
                has_train_mode=saved["modal"],
                clock=saved["clock"],
                steps=saved["steps"] and tuple(saved["steps"]),
                path_steps=saved["path_steps"] and tuple(saved["path_steps"]),
            )

    def write_header(self, header: WidthHeader) -> None:
        """Saves the width's header as `setup.json`, replacing any earlier one."""
        saved = {
            "learning_rate": header.learning_rate,
            "group_size": header.group_size,
            "stop": header.stop and dict(zip(_STOP, header.stop, strict=True)),
            "fingerprint": header.fingerprint,
            "optimizer": header.optimizer,
            **header.traits._asdict(),
            "group_ends": header.group_ends,
            "modal": header.has_train_mode,
            "clock": header.clock,
            "steps": header.steps,
            "path_steps": header.path_steps,
        }
        files.write_json(self._header_path, saved)

    @property
    def _header_path(self) -> epath.Path:
        return self.run.checkpoints / self.name / "setup.json"


def headers(setup: TrainingSetup, run: Folder) -> list[WidthHeader]:
    """Returns the header of each of the setup's widths that has begun to train."""
    folders = (WidthFolder(run, variance, width) for variance, width in setup.grid())
    return [header for folder in folders if (header := folder.header())]


def observed(setup: TrainingSetup, run: Folder) -> Observed:
    """Reads from a run's folder what the config alone does not say about its training.

    That is how the user's optimiser and module behaved, the measured exponents of width, the size
    of the data, and the batches, ensembles, rates and path of networks that the user trained.
    """
    begun = headers(setup, run) if setup.has_user_code or setup.recorded else []
    rows = run.batches() if setup.recorded else None
    return Observed(
        OptimizerTraits(
            *(all(getattr(h.traits, name) for h in begun) for name in OptimizerTraits._fields)
        ),
        has_train_mode=any(h.has_train_mode for h in begun),
        batches=None if rows is None else GivenBatches(rows),
        exponents=run.exponents(),
        data_size=data_size(setup, run.summary()) if run.holds_run() else None,
        kernel_survey=run.kernel_survey(),
        path_steps=next((h.path_steps for h in begun), None),
        ensemble_sizes=tuple(h.group_size for h in begun) if setup.recorded else (),
        rates_differ=setup.recorded and len({h.learning_rate for h in begun}) > 1,
    )


def data_size(setup: TrainingSetup, data: DataSummary) -> DataSize:
    """Returns the numbers of points in the data, and of outputs under the setup's objective."""
    one_sign = len(data.classes) == 2 and not data.context and setup.recipe.objective.quadratic
    outputs = 1 if one_sign else len(data.classes or data.targets)
    tokens = data.vocabulary_size, data.context or 1, data.corpus_size
    return DataSize(data.train_size, data.test_size, outputs, *tokens)


@dataclasses.dataclass(frozen=True)
class Group:
    """Members that are trained together and share their checkpoints.

    Attributes:
      folder: The width that they belong to.
      members: Their indices in the ensemble.
      ensemble_size: The number of members in all groups.
      linearized: Whether the group holds the members' linearisations, and not the members.
    """

    folder: WidthFolder
    members: range
    ensemble_size: int
    linearized: bool

    @property
    def name(self) -> str:
        """Its path below `checkpoints/`."""
        kind = "linearized" if self.linearized else "trained"
        return f"{self.folder.name}/{kind}_{self.members.start}"

    @property
    def title(self) -> str:
        """Its name at the start of a message, such as "Width 64, members 0–7"."""
        parts = [self.folder.title]
        if self.linearized:
            parts.append("linearized")
        if len(self.members) < self.ensemble_size:
            parts.append(f"members {self.members[0]}–{self.members[-1]}")
        return ", ".join(parts)

    def measurement(self, step: int) -> epath.Path:
        """Returns the path of the checkpoint of what was measured at `step`."""
        return self._path / f"measurement_{step}"

    def state(self, step: int) -> epath.Path:
        """Returns the path of the checkpoint of the parameters and optimiser state at `step`."""
        return self._path / f"state_{step}"

    def states(self) -> list[int]:
        """Returns the steps that have a completely saved state, in rising order."""
        matches = (re.fullmatch(r"state_(\d+)", path.name) for path in self._contents())
        steps = sorted(int(match[1]) for match in matches if match)
        return [step for step in steps if files.is_committed(self.state(step))]

    def keep_states(self, steps: set[int]) -> None:
        """Deletes the states of all but these steps, and whatever an interrupted save left."""
        kept = {self.state(step).name for step in steps}
        for path in self._contents():
            if path.name not in kept and re.fullmatch(r"state_\d+|.*checkpoint-tmp.*", path.name):
                path.rmtree()

    def keep_measurements(self, steps: set[int]) -> None:
        """Deletes the measurements of all but these steps."""
        for path in self._contents():
            if (match := re.fullmatch(r"measurement_(\d+)", path.name)) and int(
                match[1]
            ) not in steps:
                path.rmtree()

    @property
    def _path(self) -> epath.Path:
        return self.folder.run.checkpoints / self.name

    def _contents(self) -> list[epath.Path]:
        return list(self._path.iterdir()) if self._path.exists() else []
