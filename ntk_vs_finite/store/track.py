"""Where one width's checkpoints lie, and what was settled about its training."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from etils import epath

from ntk_vs_finite import config, values
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder


class Stop(NamedTuple):
    """Training was found unsound at `step`. `sharpest` is the curvature over its stable limit."""

    step: int
    cause: str
    sharpest: float


@dataclasses.dataclass(frozen=True)
class Setup:
    learning_rate: float
    group_size: int
    stop: Stop | None = None

    def sound(self, marks: list[int]) -> list[int]:
        return [mark for mark in marks if self.stop is None or mark < self.stop.step]


@dataclasses.dataclass(frozen=True)
class Group:
    """Members that are trained and saved together."""

    root: epath.Path
    name: str
    title: str
    members: range

    def measurement(self, step: int) -> epath.Path:
        return self.root / self.name / f"measurement_{step}"

    def state(self, step: int) -> epath.Path:
        return self.root / self.name / f"state_{step}"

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

    def _contents(self) -> list[epath.Path]:
        path = self.root / self.name
        return list(path.iterdir()) if path.exists() else []


@dataclasses.dataclass(frozen=True)
class Track:
    """One width at one weight variance."""

    folder: Folder
    weight_variance: float
    width: values.Width

    @property
    def name(self) -> str:
        return f"variance_{self.weight_variance!r}/width_{values.first_width(self.width)}"

    @property
    def title(self) -> str:
        scale = "" if math.isnan(self.weight_variance) else f" at σw² = {self.weight_variance:g}"
        return f"Width {values.first_width(self.width)}{scale}"

    def setup(self) -> Setup | None:
        """None until training has begun."""
        path = self.folder.checkpoints / self.name / "setup.json"
        if not path.exists():
            return None
        with files.reading(path) as file:
            saved = json.load(file)
            stop = Stop(**saved["stop"]) if saved["stop"] else None
            return Setup(saved["learning_rate"], saved["group_size"], stop)

    def write_setup(self, setup: Setup) -> None:
        saved = vars(setup) | {"stop": setup.stop and setup.stop._asdict()}
        files.write_json(self.folder.checkpoints / self.name / "setup.json", saved)

    def groups(self, setup: Setup, members: int, linearized: bool) -> list[Group]:
        kind = "linearized" if linearized else "trained"
        groups = []
        for first in range(0, members, setup.group_size):
            part = range(first, min(first + setup.group_size, members))
            details = [kind] * linearized + [f"members {first}–{part[-1]}"] * (len(part) < members)
            title = ", ".join([self.title, *details])
            groups.append(
                Group(self.folder.checkpoints, f"{self.name}/{kind}_{first}", title, part)
            )
        return groups

    def explain(self, setup: Setup, settings: config.Settings, marks: Mapping[int, float]) -> str:
        """Why this width stopped, and what to try."""
        assert setup.stop is not None
        step, cause, sharpest = setup.stop
        finite, sound = settings.finite, setup.sound(list(marks))
        fault = {
            "curvature": f"a member's curvature reached {sharpest:.0%} of the stable limit",
            "rose": "a member's loss rose, which stable steps never do",
            "diverged": "a member's numbers left the range of float32",
        }[cause]
        kept = "It has no sound measurement"
        if sound:
            when = f"τ = {marks[sound[-1]]:g}" if settings.timed else f"step {sound[-1]}"
            kept = f"Its last sound measurement is at {when}"
        factor = 2 ** math.ceil(math.log2(2 * max(sharpest, 2)))
        cure = f"finite.headroom={factor * finite.headroom:g}"
        if finite.learning_rate or finite.optimizer == "adam":
            cure = f"finite.learning_rate={setup.learning_rate / factor:.3g}, for more headroom,"
        if step == 0:
            cure = "standardised data, a lower model.depth or a lower weight variance"
        return f"{self.title} stopped at step {step}: {fault}. {kept}. Try {cure} in a new folder."
