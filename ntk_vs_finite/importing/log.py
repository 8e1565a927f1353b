"""What a recorder has been handed: `recorded/width_W/member_M/`, with a file for each step."""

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
    """Each file is written whole or not at all, so several processes may add different members."""

    run: Folder
    width: values.Width
    member: int

    @classmethod
    def all_in(cls, run: Folder) -> list["MemberLog"]:
        """By width, and then by number."""
        found = []
        for path in (run.path / "recorded").glob("width_*/member_*"):
            if match := re.fullmatch(
                r"width_([\d_]+)/member_(\d+)", f"{path.parent.name}/{path.name}"
            ):
                sizes = tuple(map(int, match[1].split("_")))
                found.append(cls(run, sizes if len(sizes) > 1 else sizes[0], int(match[2])))
        begun = (log for log in found if log.steps())
        return sorted(begun, key=lambda log: (values.first_width(log.width), log.member))

    def call(self, step: int) -> str:
        return f"add(width={self.width}, member={self.member}, step={step})"

    def steps(self) -> tuple[int, ...]:
        names = (re.fullmatch(r"step_(\d+)\.npz", path.name) for path in self._path.glob("*.npz"))
        return tuple(sorted(int(match[1]) for match in names if match))

    def has(self, step: int) -> bool:
        return (self._path / f"step_{step}.npz").exists()

    def read(self, step: int) -> dict[str, np.ndarray]:
        with files.reading(self._path / f"step_{step}.npz", _AGAIN) as file, np.load(file) as saved:
            return dict(saved)

    def write(self, step: int, arrays: Mapping[str, np.ndarray]) -> None:
        self._write(f"step_{step}.npz", arrays)

    def first_layers(self) -> Iterator[np.ndarray]:
        """The hidden layers at step 0, one at a time."""
        with files.reading(self._path / "start.npz", _AGAIN) as file, np.load(file) as saved:
            yield from saved.values()

    def write_first_layers(self, layers: list[np.ndarray]) -> None:
        self._write("start.npz", {f"layer_{i}": h for i, h in enumerate(layers, start=1)})

    def set_aside(self) -> epath.Path:
        """Moves the steps so far out of the record, the last first. Gives where they now lie."""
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
