"""Points as a source holds them: before the task, the split and the standardisation."""

import dataclasses
from collections.abc import Callable, Sequence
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
    numbers: Sequence[object] | None = None
    unit: str = "row index"

    def row(self, row: int) -> str:
        return f"{self.unit} {row if self.numbers is None else self.numbers[row]}"

    def cell(self, row: int, column: str) -> str:
        return f"{self.name}, {self.row(row)}, column {column!r}"


@dataclasses.dataclass(frozen=True)
class Input:
    """A column of a table. If it has `categories`, its cells are indices into them."""

    name: str
    categories: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Examples:
    """One file's worth of points.

    Attributes:
      x: `(N, features)` or `(N, height, width, channels)`, in the source's own type. It is
        finite, but for NaN where a missing value is yet to be filled in.
      y: `(N, k)` finite float64, or `(N, 1)` text.
      targets: A name for each column of `y`.
      inputs: What each column of `x` is, where it came from a table.
      nominal: Whether the source declares that `y` holds classes.
    """

    x: Inputs
    y: np.ndarray
    origin: Origin
    targets: tuple[str, ...] = ("y",)
    inputs: tuple[Input, ...] = ()
    nominal: bool = False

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

    def noting(self, notes: Sequence[str]) -> "Source":
        return dataclasses.replace(self, notes=(*notes, *self.notes))

    def with_each(self, change: Callable[[Examples], Examples]) -> "Source":
        test = None if self.test is None else change(self.test)
        return dataclasses.replace(self, train=change(self.train), test=test)

    def as_images(self, shape: tuple[int, ...]) -> "Source":
        """Each row as an image of `(height, width, channels)`."""
        if text := [column.name for column in self.train.inputs if column.categories]:
            raise UserError(
                f"{self.train.origin.name}: {listing(text)} holds text, which cannot be pixels. "
                "Name it in data.drop or data.target."
            )
        return self.with_each(
            lambda part: dataclasses.replace(part, x=np.asarray(part.x).reshape(len(part), *shape))
        )


def check_alike(
    what: str, in_train: tuple[int, ...], in_test: tuple[int, ...], train: Origin, test: Origin
) -> None:
    if in_train != in_test:
        raise UserError(
            f"{test.name} has {what} of shape {in_test}, but {train.name} has {in_train}. "
            "The test set must be of the same kind as the training set."
        )


def refuse_all(problems: Sequence[str], at_most: int = 30) -> None:
    """One error for all of them, so that one round of mending is enough."""
    problems = list(dict.fromkeys(problems))  # A file may be both the training and the test set.
    if len(problems) == 1:
        raise UserError(problems[0])
    if problems:
        shown = "".join(f"\n- {problem}" for problem in problems[:at_most])
        more = f"\n… and {len(problems) - at_most} more." if len(problems) > at_most else ""
        raise UserError(f"The data has {len(problems)} problems:{shown}{more}")


def refuse_unused(settings: DataSettings, keys: Sequence[str], reason: str) -> None:
    """A setting that could have no effect is a mistake, and is not ignored."""
    for key in keys:
        if getattr(settings, key):
            raise UserError(f"data.{key} is set, but {reason}. Unset data.{key}.")


TABLE_KEYS = ("target", "drop", "categorical", "read_options")


def listing(names: Sequence[str], at_most: int = 12) -> str:
    shown = ", ".join(repr(str(name)) for name in names[:at_most])
    return shown if len(names) <= at_most else f"{shown} and {len(names) - at_most} more"
