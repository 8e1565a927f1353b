"""Where one width's checkpoints lie, and what was settled about its training."""

import dataclasses
import itertools
import json
import math
import re
from typing import NamedTuple

from etils import epath

from ntk_vs_finite.config import values
from ntk_vs_finite.models.probing import Fingerprint
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.training.batches import GivenBatches
from ntk_vs_finite.training.optimizers import OptimizerTraits
from ntk_vs_finite.training.setup import Observed, TrainingSetup


class Stop(NamedTuple):
    """Training was found unsound at `step`. `sharpest` is the curvature over its stable limit."""

    step: int
    cause: str
    sharpest: float


@dataclasses.dataclass(frozen=True)
class WidthHeader:
    """`setup.json`: fixed when a width first trains, so that it resumes on the same steps.

    Attributes:
      fingerprint, optimizer: What tells the user's network, and their optimiser, from any other.
        Each is None where the run has no such code.
      traits: What a trial showed of that optimiser.
      has_train_mode: Whether the network is trained in a mode of its own.
      group_ends: Once the ensemble has grown, where each group ends. Until then all groups but
        the last have `group_size` members.
    """

    learning_rate: float
    group_size: int
    stop: Stop | None = None
    fingerprint: Fingerprint | None = None
    optimizer: Fingerprint | None = None
    traits: OptimizerTraits = OptimizerTraits()
    group_ends: tuple[int, ...] = ()
    has_train_mode: bool = False

    def groups(self, members: int) -> list[range]:
        ends = self.with_groups(members, self.group_size).group_ends
        return [range(*edges) for edges in itertools.pairwise((0, *ends))]

    def with_groups(self, members: int, size: int) -> "WidthHeader":
        """With groups of that size for the members that have none. No earlier group changes."""
        firsts = range(max(self.group_ends, default=0), members, size)
        added = (min(first + size, members) for first in firsts)
        return dataclasses.replace(self, group_ends=(*self.group_ends, *added))

    def before_stop(self, eval_steps: list[int]) -> list[int]:
        return [mark for mark in eval_steps if self.stop is None or mark < self.stop.step]


@dataclasses.dataclass(frozen=True)
class WidthFolder:
    """One width at one weight variance."""

    run: Folder
    weight_variance: float
    width: values.Width

    @property
    def name(self) -> str:
        return f"variance_{self.weight_variance!r}/width_{values.first_width(self.width)}"

    @property
    def title(self) -> str:
        scale = "" if math.isnan(self.weight_variance) else f" at σw² = {self.weight_variance:g}"
        return f"Width {values.first_width(self.width)}{scale}"

    def header(self) -> WidthHeader | None:
        """None until training has begun."""
        if not self._header_path.exists():
            return None
        with files.reading(self._header_path) as file:
            saved = json.load(file)
            stop = saved["stop"] and Stop(*(saved["stop"][name] for name in _STOP))
            traits = OptimizerTraits(*(saved.get(name, False) for name in OptimizerTraits._fields))
            code = saved.get("fingerprint"), saved.get("optimizer"), traits
            rate, group_size = saved["learning_rate"], saved["group_size"]
            later = tuple(saved.get("group_ends", ())), saved.get("modal", False)
            return WidthHeader(rate, group_size, stop, *code, *later)

    def write_header(self, header: WidthHeader) -> None:
        saved = {
            "learning_rate": header.learning_rate,
            "group_size": header.group_size,
            "stop": header.stop and dict(zip(_STOP, header.stop, strict=True)),
            "fingerprint": header.fingerprint,
            "optimizer": header.optimizer,
            **header.traits._asdict(),
            "group_ends": header.group_ends,
            "modal": header.has_train_mode,
        }
        files.write_json(self._header_path, saved)

    @property
    def _header_path(self) -> epath.Path:
        return self.run.checkpoints / self.name / "setup.json"


_STOP = ("step", "cause", "sharpest")


def headers(setup: TrainingSetup, run: Folder) -> list[WidthHeader]:
    """Of the setup's widths that have begun."""
    places = setup.grid()
    return [header for place in places if (header := WidthFolder(run, *place).header())]


def observed(setup: TrainingSetup, run: Folder) -> Observed:
    """Returns what training noted of the user's code, and the batches that a Recorder was given."""
    begun = headers(setup, run) if setup.has_user_code else []
    rows = run.batches() if setup.recorded else None
    return Observed(
        OptimizerTraits(
            all(h.traits.linear for h in begun), all(h.traits.memoryless for h in begun)
        ),
        has_train_mode=any(h.has_train_mode for h in begun),
        batches=None if rows is None else GivenBatches(rows),
    )


@dataclasses.dataclass(frozen=True)
class Group:
    """Members that are trained and saved together, out of an ensemble of `ensemble_size`."""

    folder: WidthFolder
    members: range
    ensemble_size: int
    linearized: bool

    @property
    def name(self) -> str:
        kind = "linearized" if self.linearized else "trained"
        return f"{self.folder.name}/{kind}_{self.members.start}"

    @property
    def title(self) -> str:
        parts = [self.folder.title]
        if self.linearized:
            parts.append("linearized")
        if len(self.members) < self.ensemble_size:
            parts.append(f"members {self.members[0]}–{self.members[-1]}")
        return ", ".join(parts)

    def measurement(self, step: int) -> epath.Path:
        return self._path / f"measurement_{step}"

    def state(self, step: int) -> epath.Path:
        return self._path / f"state_{step}"

    def states(self) -> list[int]:
        """The steps whose state was saved to the end."""
        found = (re.fullmatch(r"state_(\d+)", path.name) for path in self._contents())
        steps = sorted(int(match[1]) for match in found if match)
        return [step for step in steps if files.is_committed(self.state(step))]

    def keep_states(self, steps: set[int]) -> None:
        """Removes every other state, and whatever an interrupted save left behind."""
        kept = {self.state(step).name for step in steps}
        for path in self._contents():
            if path.name not in kept and re.fullmatch(r"state_\d+|.*checkpoint-tmp.*", path.name):
                path.rmtree()

    @property
    def _path(self) -> epath.Path:
        return self.folder.run.checkpoints / self.name

    def _contents(self) -> list[epath.Path]:
        return list(self._path.iterdir()) if self._path.exists() else []
