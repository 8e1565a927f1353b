"""Points as a source holds them: before the task, the split and the standardisation."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.errors import UserError


class Inputs(Protocol):
    """An array, or images that stay on disk until their rows are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where points came from, in the words of a message.

    Attributes:
      name: A file's path, or what stands for one.
      numbers: What the user calls each row; by default its index.
      unit: What those numbers count.
    """

    name: str
    numbers: Sequence[int] | None = None
    unit: str = "row index"

    def cell(self, row: int, column: str) -> str:
        number = row if self.numbers is None else self.numbers[row]
        return f"{self.name}, {self.unit} {number}, column {column!r}"


@dataclasses.dataclass(frozen=True)
class Examples:
    """One file's worth of points.

    Attributes:
      x: `(N, features)` or `(N, height, width, channels)`, finite, in the source's own type.
      y: `(N, k)` finite float64, or `(N, 1)` text.
      targets: A name for each column of `y`.
    """

    x: Inputs
    y: np.ndarray
    origin: Origin
    targets: tuple[str, ...] = ("y",)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_text_labels(self) -> bool:
        return self.y.dtype.kind == "U"


@dataclasses.dataclass(frozen=True)
class Source:
    """All that was read. `label_names` names the labels 0, 1, … where the source does."""

    name: str
    train: Examples
    test: Examples | None = None
    label_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def refuse_unused(settings: DataSettings, keys: Sequence[str], reason: str) -> None:
    """A setting that could have no effect is a mistake, and is not ignored."""
    for key in keys:
        if getattr(settings, key):
            raise UserError(f"data.{key} is set, but {reason}. Unset data.{key}.")


TABLE_KEYS = ("target", "drop", "read_options")


def listing(names: Sequence[str], at_most: int = 12) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:at_most])
    return shown if len(names) <= at_most else f"{shown} and {len(names) - at_most} more"
