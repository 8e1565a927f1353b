"""Data as a source delivers it: checked, but not yet split, encoded or standardised."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.errors import UserError


class RowIndexable(Protocol):
    """An array, or an object that reads rows from disk only when they are indexed."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class RowOrigin:
    """Where rows came from, so that a message can point the user to one of them.

    Attributes:
      name: The file's path, or a phrase such as "the training data".
      row_ids: What the user knows each row by, such as its line number. By default, its index.
      row_word: The word that goes before a row's id, such as "line".
    """

    name: str
    row_ids: Sequence[object] | None = None
    row_word: str = "row index"

    def describe_row(self, row: int) -> str:
        """Returns a phrase such as "line 7" for the row with index `row`."""
        return f"{self.row_word} {row if self.row_ids is None else self.row_ids[row]}"

    def describe_cell(self, row: int, column: str) -> str:
        """Returns a phrase such as "plots.csv, line 7, column 'ph'"."""
        return f"{self.name}, {self.describe_row(row)}, column {column!r}"

    def take(self, rows: np.ndarray) -> "RowOrigin":
        """Returns the origin of the rows with those indices, which keep their ids."""
        row_ids = rows if self.row_ids is None else np.asarray(self.row_ids)[rows]
        return dataclasses.replace(self, row_ids=row_ids.tolist())


@dataclasses.dataclass(frozen=True)
class InputColumn:
    """Describes one input column of a table.

    Attributes:
      name: The column's name.
      categories: For a column of text, the names of its categories. The column's values are then
        indices into these. It is empty for a column of numbers.
    """

    name: str
    categories: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class RawSplit:
    """The points of one file or one pair of arrays.

    Attributes:
      x: The inputs, `(points, features)` or `(points, height, width, channels)`, in the source's
        dtype. They are finite, except for NaN where a missing value is still to be filled in.
      y: The targets: finite float64 of shape `(points, targets)`, or text of shape `(points, 1)`.
      origin: Where the rows came from.
      targets: A name for each column of `y`.
      inputs: A description of each column of `x`. It is empty unless `x` was read by column.
      declares_classes: Whether the source says that `y` holds classes, even if they are numbers.
    """

    x: RowIndexable
    y: np.ndarray
    origin: RowOrigin
    targets: tuple[str, ...] = ("y",)
    inputs: tuple[InputColumn, ...] = ()
    declares_classes: bool = False

    def __len__(self) -> int:
        return len(self.y)

    @property
    def has_text_labels(self) -> bool:
        """Whether `y` holds the names of classes, and not numbers."""
        return self.y.dtype.kind == "U"


@dataclasses.dataclass(frozen=True)
class RawDataset:
    """Everything that was read from a source.

    Attributes:
      name: What the report calls the data.
      train: The training set, or all the points if the source has no test set.
      test: The source's test set, if it has one.
      label_names: The names of the labels 0, 1, …, if the source gives them.
      notes: Sentences that tell the user of any doubtful choice made in reading the data.
      added_channel_axis: Whether the inputs had three axes, and were given a last one of size 1.
    """

    name: str
    train: RawSplit
    test: RawSplit | None = None
    label_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    added_channel_axis: bool = False

    @property
    def test_source(self) -> RawSplit:
        """The split that test rows are taken from: the test set, or else the training set."""
        return self.train if self.test is None else self.test

    def with_notes(self, notes: Sequence[str]) -> "RawDataset":
        """Returns a copy with `notes` in front of the notes that it has."""
        return dataclasses.replace(self, notes=(*notes, *self.notes))

    def map_splits(self, function: Callable[[RawSplit], RawSplit]) -> "RawDataset":
        """Returns a copy in which `function` has been applied to each split."""
        test = None if self.test is None else function(self.test)
        return dataclasses.replace(self, train=function(self.train), test=test)

    def as_images(self, shape: tuple[int, ...]) -> "RawDataset":
        """Returns a copy with each row of inputs reshaped to `(height, width, channels)`."""
        if text_columns := [column.name for column in self.train.inputs if column.categories]:
            raise UserError(
                f"{self.train.origin.name}: {quote_names(text_columns)} holds text, which cannot "
                "be pixels. Name it in data.drop or data.target."
            )
        return self.map_splits(
            lambda split: dataclasses.replace(
                split, x=np.asarray(split.x).reshape(len(split), *shape)
            )
        )


def check_same_shape(
    what: str,
    train_shape: tuple[int, ...],
    test_shape: tuple[int, ...],
    train_origin: RowOrigin,
    test_origin: RowOrigin,
) -> None:
    """Raises a `UserError` if one point's "inputs" or "targets" differ in shape between splits."""
    if train_shape != test_shape:
        raise UserError(
            f"{test_origin.name} has {what} of shape {test_shape}, but {train_origin.name} has "
            f"{train_shape}. The test set must be of the same kind as the training set."
        )
