"""Converts the chosen columns of each split to arrays, after checking all their cells."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.messages import quote_names, raise_problems
from ntk_vs_finite.data.raw import InputColumn, RawDataset, RawSplit, RowOrigin
from ntk_vs_finite.data.tables import bookkeeping, categories, validation
from ntk_vs_finite.data.tables.column import RawColumn
from ntk_vs_finite.errors import UserError


class ColumnSplit(NamedTuple):
    """The inputs and the targets of one split, before their cells are checked.

    Attributes:
      x: The input columns, or an array of inputs that is known to hold only finite numbers.
      y: The target columns.
      origin: Where the rows came from.
    """

    x: list[RawColumn] | np.ndarray
    y: list[RawColumn]
    origin: RowOrigin

    @property
    def input_columns(self) -> list[RawColumn]:
        """The input columns that need checking: none if `x` is an array."""
        return self.x if isinstance(self.x, list) else []

    def take(self, rows: np.ndarray) -> "ColumnSplit":
        """Returns the rows with those indices, which messages still call by their old ids."""
        origin = self.origin.take(rows)
        y = [column.take(rows, origin) for column in self.y]
        if isinstance(self.x, list):
            return ColumnSplit([column.take(rows, origin) for column in self.x], y, origin)
        return ColumnSplit(self.x[rows], y, origin)


def clean(
    name: str,
    splits: Sequence[ColumnSplit],
    settings: DataSettings,
    earlier_problems: Sequence[str] = (),
) -> RawDataset:
    """Checks every cell, applies `data.missing=drop`, and converts the columns to arrays.

    The training set decides whether a column holds numbers or text, for both splits.

    Args:
      name: What the report calls the data.
      splits: The training set, followed by the test set if there is one.
      settings: The `data` section of the config.
      earlier_problems: Error messages from choosing the columns, to be reported with those here.

    Raises:
      UserError: A single one, which lists the problems of all the columns of both splits.
    """
    train = splits[0]
    is_categorical = [categories.holds_categories(column) for column in train.input_columns]
    problems = list(earlier_problems)
    for column in itertools.compress(train.input_columns, is_categorical):
        problems += bookkeeping.text_id_problems(column)

    notes: list[str] = []
    if settings.missing == "drop":
        complete = [_drop_incomplete_rows(split, is_categorical, settings.task) for split in splits]
        splits = [split for split, _ in complete]
        notes = [note for _, split_notes in complete for note in split_notes]

    text_labels = _has_text_labels(splits[0], settings.task)
    for split in splits:
        for column, categorical in zip(split.input_columns, is_categorical, strict=True):
            problems += validation.input_problems(column, categorical, settings.missing)
        problems += validation.target_problems(split.y, text_labels, settings)
    raise_problems(problems)

    inputs, input_arrays, category_notes = _input_arrays(splits, is_categorical)
    targets = tuple(column.name for column in train.y)
    declares_classes = train.y[0].declared_categorical
    raw = [
        RawSplit(
            x, _target_array(split, text_labels), split.origin, targets, inputs, declares_classes
        )
        for x, split in zip(input_arrays, splits, strict=True)
    ]
    test = raw[1] if len(raw) > 1 else None
    return RawDataset(name, raw[0], test, notes=(*notes, *category_notes))


def _has_text_labels(train: ColumnSplit, task: str | None) -> bool:
    can_be_text = len(train.y) == 1 and task in (None, "classification")
    return can_be_text and categories.holds_text_labels(train.y[0], task)


def _drop_incomplete_rows(
    split: ColumnSplit, is_categorical: list[bool], task: str | None
) -> tuple[ColumnSplit, tuple[str, ...]]:
    """Returns the rows that have no missing cell, and a note if there were others."""
    inputs = list(zip(split.input_columns, is_categorical, strict=True))
    targets = [(y, categories.holds_categories(y) and task != "regression") for y in split.y]
    incomplete, names = np.zeros(len(split.y[0]), bool), []
    for column, among_words in inputs + targets:
        if (missing := column.is_missing(among_words)).any():
            incomplete |= missing
            names.append(column.name)
    if not names:
        return split, ()
    if incomplete.all():
        raise UserError(
            f"{split.origin.name}: every row lacks a value in one of {quote_names(names)}. Name "
            "the emptiest columns in data.drop, or set data.missing=mean."
        )
    first_row = split.origin.describe_row(int(incomplete.argmax()))
    note = (
        f"{split.origin.name}: dropped {incomplete.sum()} of {len(incomplete)} rows, from "
        f"{first_row}, for missing values in {quote_names(names)}."
    )
    return split.take(np.flatnonzero(~incomplete)), (note,)


def _target_array(split: ColumnSplit, text_labels: bool) -> np.ndarray:
    """Returns `(rows, 1)` text or `(rows, targets)` numbers."""
    if text_labels:
        return split.y[0].map_texts(str, str)[:, None]
    return np.stack([column.numbers() for column in split.y], axis=1)


def _input_arrays(
    splits: Sequence[ColumnSplit], is_categorical: list[bool]
) -> tuple[tuple[InputColumn, ...], list[np.ndarray], list[str]]:
    """Returns a description of each input, each split's `(rows, inputs)` array, and notes."""
    if not splits[0].input_columns:
        return (), [np.asarray(split.x) for split in splits], []
    inputs, values_by_input, notes = [], [], []
    for i, categorical in enumerate(is_categorical):
        columns = [split.input_columns[i] for split in splits]
        if categorical:
            description, values, column_notes = categories.encode(columns)
            notes += column_notes
        else:
            description = InputColumn(columns[0].name)
            values = [column.numbers() for column in columns]
        inputs.append(description)
        values_by_input.append(values)
    arrays: list[np.ndarray] = [
        np.stack(values, axis=1).astype(_input_dtype(split, is_categorical))
        for split, values in zip(splits, zip(*values_by_input, strict=True), strict=True)
    ]
    return tuple(inputs), arrays, notes


def _input_dtype(split: ColumnSplit, is_categorical: list[bool]) -> type:
    """Keeps float32 inputs in float32, so that standardising knows how coarsely they round."""
    dtypes = {
        column.values.dtype.name
        for column, categorical in zip(split.input_columns, is_categorical, strict=True)
        if not categorical
    }
    return np.float32 if dtypes == {"float32"} else np.float64
