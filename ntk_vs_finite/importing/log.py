"""Stores what a Recorder is given, in `recorded/width_W/member_M/`, with a file for each step.

A member is one of the user's networks, numbered among those of its width.
"""

import dataclasses
import io
import re
from collections.abc import Iterator, Mapping

import numpy as np
from etils import epath

from ntk_vs_finite.config import values
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder

_AGAIN = "Add that step again."


@dataclasses.dataclass(frozen=True)
class MemberLog:
    """The recorded steps of one network, on disk.

    Each file is written whole or not at all, so several processes may add different members.

    Attributes:
      run: The run's folder.
      width: The network's width.
      member: Its number among the networks of that width.
    """

    run: Folder
    width: values.Width
    member: int

    @classmethod
    def all_in(cls, run: Folder) -> list["MemberLog"]:
        """Returns the logs in a folder that have any step, sorted by width and then by member."""
        logs = []
        for path in (run.path / "recorded").glob("width_*/member_*"):
            if match := re.fullmatch(
                r"width_([\d_]+)/member_(\d+)", f"{path.parent.name}/{path.name}"
            ):
                sizes = tuple(map(int, match[1].split("_")))
                logs.append(cls(run, sizes if len(sizes) > 1 else sizes[0], int(match[2])))
        begun = (log for log in logs if log.steps())
        return sorted(begun, key=lambda log: (values.first_width(log.width), log.member))

    def call(self, step: int) -> str:
        """Returns the user's call that adds this step, as text for a message."""
        return f"add(width={self.width}, member={self.member}, step={step})"

    def steps(self) -> tuple[int, ...]:
        """Returns the stored steps, in increasing order."""
        names = (re.fullmatch(r"step_(\d+)\.npz", path.name) for path in self._path.glob("*.npz"))
        return tuple(sorted(int(match[1]) for match in names if match))

    def has(self, step: int) -> bool:
        """Returns whether this step is stored."""
        return (self._path / f"step_{step}.npz").exists()

    def read(self, step: int) -> dict[str, np.ndarray]:
        """Returns a step's measurements, under the names of `store.fields.MEASURED`."""
        with files.reading(self._path / f"step_{step}.npz", _AGAIN) as file, np.load(file) as saved:
            return dict(saved)

    def write(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        """Stores a step's measurements, in place of any earlier ones for that step."""
        self._write(f"step_{step}.npz", arrays)

    def first_layers(self) -> Iterator[np.ndarray]:
        """Yields the activations of each hidden layer at step 0, `(examples, ...)`."""
        with files.reading(self._path / "start.npz", _AGAIN) as file, np.load(file) as saved:
            yield from saved.values()

    def write_first_layers(self, layers: list[np.ndarray]) -> None:
        """Stores the hidden activations at step 0, which later steps are compared with."""
        self._write("start.npz", {f"layer_{i}": h for i, h in enumerate(layers, start=1)})

    def set_aside(self) -> epath.Path:
        """Moves all stored steps into a new subfolder, which is ignored, and returns its path.

        Step 0 goes last, so that an interruption never leaves later steps without it.
        """
        aside = self._path / f"replaced_{len(list(self._path.glob('replaced_*'))) + 1}"
        aside.mkdir(parents=True)
        for step in reversed(self.steps()):
            (self._path / f"step_{step}.npz").rename(aside / f"step_{step}.npz")
        return aside

    @property
    def _path(self) -> epath.Path:
        sizes = "_".join(map(str, np.atleast_1d(self.width)))
        return self.run.path / "recorded" / f"width_{sizes}" / f"member_{self.member}"

    def _write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        files.write(self._path / name, buffer.getvalue())
