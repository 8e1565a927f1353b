"""Stores what is measured of a user's networks, in `recorded/width_W/member_M/`, a file a step.

A member is one of the user's networks, numbered among those of its width.
"""

import dataclasses
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from etils import epath

from ntk_vs_finite.config import values
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder

_AGAIN = "Delete it, and add or import that step again."


class Source(NamedTuple):
    """The user's checkpoint from which a step was measured.

    Attributes:
      path: Where it lay.
      number: The step in its name.
      signature: Changes if it is written again, or if other measurements are asked for.
      counter: The number of updates that the checkpoint itself had counted, if any.
      overflowed: Whether the network's numbers were not finite. The step then has no measurements.
      rounded: Whether the parameters were saved too coarsely to show how far they had moved.
    """

    path: str
    number: int
    signature: str
    counter: int | None = None
    overflowed: bool = False
    rounded: bool = False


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
        for path in run.recorded.glob("width_*/member_*"):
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
            return {name: saved[name] for name in saved if name != "source"}

    def write(
        self, step: int, arrays: Mapping[str, np.ndarray], source: Source | None = None
    ) -> None:
        """Stores a step's measurements, in place of any earlier ones for that step."""
        origin = {"source": np.array(json.dumps(source._asdict()))} if source else {}
        self._write(f"step_{step}.npz", {**arrays, **origin})

    def remove(self, step: int) -> None:
        """Deletes a step's measurements."""
        (self._path / f"step_{step}.npz").unlink()

    def source(self, step: int) -> Source:
        """Returns the checkpoint behind a step, which must have been written with one."""
        with files.reading(self._path / f"step_{step}.npz", _AGAIN) as file, np.load(file) as saved:
            return Source(**json.loads(saved["source"].item()))

    def initial_tensors(self) -> list[np.ndarray]:
        """Returns what `write_initial_tensors` stored."""
        with files.reading(self._path / "initial.npz") as file, np.load(file) as saved:
            return list(saved.values())

    def write_initial_tensors(self, tensors: list[np.ndarray]) -> None:
        """Stores the parameters at step 0, since the user's job may delete that checkpoint."""
        self._write("initial.npz", {f"tensor_{i}": tensor for i, tensor in enumerate(tensors)})

    def first_layers(self) -> Iterator[np.ndarray]:
        """Yields the activations of each hidden layer at step 0, `(examples, ...)`."""
        with files.reading(self._path / "start.npz") as file, np.load(file) as saved:
            yield from saved.values()

    def write_first_layers(self, layers: list[np.ndarray]) -> None:
        """Stores the hidden activations at step 0, which later steps are compared with."""
        self._write("start.npz", {f"layer_{i}": h for i, h in enumerate(layers, start=1)})

    def set_aside(self, steps: Iterable[int]) -> epath.Path:
        """Moves stored steps into a new subfolder, which is ignored, and returns its path.

        Step 0 goes last, so that an interruption never leaves later steps without it.
        """
        aside = self._path / f"replaced_{len(list(self._path.glob('replaced_*'))) + 1}"
        aside.mkdir(parents=True)
        for step in sorted(steps, reverse=True):
            (self._path / f"step_{step}.npz").rename(aside / f"step_{step}.npz")
        return aside

    @property
    def _path(self) -> epath.Path:
        sizes = "_".join(map(str, np.atleast_1d(self.width)))
        return self.run.recorded / f"width_{sizes}" / f"member_{self.member}"

    def _write(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        files.write(self._path / name, buffer.getvalue())


@dataclasses.dataclass(frozen=True)
class PartialLog(MemberLog):
    """A log of which only the steps in `used` count."""

    used: tuple[int, ...]

    def steps(self) -> tuple[int, ...]:
        return self.used

    def has(self, step: int) -> bool:
        return step in self.used
