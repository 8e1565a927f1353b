"""Checks arrays `x` and `y`, from memory or from a file, and makes a `RawDataset` of them."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.messages import check_unset
from ntk_vs_finite.data.raw import RawDataset, RowOrigin, check_same_shape
from ntk_vs_finite.data.tables import cleaning, selection
from ntk_vs_finite.data.tables.cleaning import ColumnSplit
from ntk_vs_finite.data.tables.column import RawColumn
from ntk_vs_finite.data.tables.table import RawTable
from ntk_vs_finite.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[ArrayLike, ArrayLike]  # The inputs and the targets of one split, `(x, y)`.


class ArraySplit(NamedTuple):
    """The arrays of one split, not yet checked.

    Attributes:
      x: The inputs, `(points, features)` or images `(points, height, width[, channels])`.
      y: The targets, `(points,)` or `(points, targets)`.
      origin: Where the rows came from.
      declares_classes: Whether the source says that `y` holds classes, even if they are numbers.
    """

    x: ArrayLike
    y: ArrayLike
    origin: RowOrigin
    declares_classes: bool = False


class LoadedArrays(NamedTuple):
    """What a reader of arrays or images found in one file or folder.

    Attributes:
      splits: One set of points, or a training set and then a test set.
      notes: Sentences that tell the user of any doubtful choice made in reading them.
      label_names: The names of the labels 0, 1, …, if the source gives them.
    """

    splits: list[ArraySplit]
    notes: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()


def from_memory(train: Pair, test: Pair | None, settings: DataSettings) -> RawDataset:
    """Checks the `(x, y)` arrays that a user passed in Python.

    If `x` is a DataFrame it is treated as a table from a file is: `data.drop` and
    `data.categorical` apply, and the test set's columns are matched by name.
    """
    for pair in (train, test):
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise UserError("Data in memory is a pair of arrays: pass (x, y).")
    check_unset(settings, ("target", "read_options"), "the data is given as arrays (x, y)")
    splits = [ArraySplit(*train, RowOrigin("the training data"))]
    if test is not None:
        splits.append(ArraySplit(*test, RowOrigin("the test data")))
    notes = tuple(note for split in splits for note in _index_notes(split))
    if _is_frame(train[0]):
        return _from_frame(train[0], splits, settings).with_notes(notes)
    check_unset(settings, ("drop", "categorical"), "x has no named columns")
    return to_raw_dataset("arrays", splits, settings).with_notes(notes)


def to_raw_dataset(name: str, splits: Sequence[ArraySplit], settings: DataSettings) -> RawDataset:
    """Checks the shapes and values of arrays whose columns have no names.

    Args:
      name: What the report calls the data.
      splits: The training set, followed by the test set if there is one.
      settings: The `data` section of the config.
    """
    inputs = [_input_array(split.x, split.origin) for split in splits]
    shape = inputs[0].shape[1:]
    check_same_shape("inputs", shape, inputs[-1].shape[1:], splits[0].origin, splits[-1].origin)
    if all(_is_finite_numeric(x) for x in inputs):
        raw = cleaning.clean(name, _with_targets(inputs, splits), settings)
    else:  # Text and missing values are handled column by column, as in a table.
        columns = [_input_columns(x, split.origin) for x, split in zip(inputs, splits, strict=True)]
        raw = cleaning.clean(name, _with_targets(columns, splits), settings)
        raw = raw if len(shape) == 1 else raw.as_images(shape)
    return dataclasses.replace(raw, added_channel_axis=np.ndim(splits[0].x) == 3)


def _from_frame(
    train_x: "pd.DataFrame", splits: Sequence[ArraySplit], settings: DataSettings
) -> RawDataset:
    """Checks splits whose training inputs are a DataFrame. The test inputs may be an array."""
    table = RawTable.from_frame(train_x, splits[0].origin).with_categorical(settings.categorical)
    names, column_notes, problems = selection.usable_columns(table, settings.drop)
    if not names:
        raise UserError("The training data has no input column left. Check data.drop.")
    inputs = [table.select(names)]
    test_notes: tuple[str, ...] = ()
    for x, _, origin, _ in splits[1:]:
        if _is_frame(x):
            test_table = RawTable.from_frame(x, origin)
            test_notes = selection.extra_column_notes(test_table, table)
            inputs.append(selection.matching_test_columns(test_table, table, names))
        else:
            array = _input_array(x, origin)
            check_same_shape("inputs", (len(names),), array.shape[1:], table.origin, origin)
            inputs.append(_input_columns(array, origin))
    raw = cleaning.clean("arrays", _with_targets(inputs, splits), settings, problems)
    return raw.with_notes(test_notes + column_notes)


def _with_targets(
    inputs: Sequence[list[RawColumn] | np.ndarray], splits: Sequence[ArraySplit]
) -> list[ColumnSplit]:
    """Pairs each split's checked inputs with its targets, which must have as many rows."""
    paired: list[ColumnSplit] = []
    for x, (_, y, origin, declares_classes) in zip(inputs, splits, strict=True):
        train_names = [column.name for column in paired[0].y] if paired else []
        targets = [
            dataclasses.replace(column, declared_categorical=declares_classes)
            for column in _target_columns(y, origin, train_names)
        ]
        rows = len(x[0]) if isinstance(x, list) else len(x)
        if rows != len(targets[0]):
            raise UserError(
                f"{origin.name}: x has {rows} rows and y has {len(targets[0])}. "
                "Each needs one row for each point."
            )
        if paired:
            train_origin = paired[0].origin
            check_same_shape("targets", (len(train_names),), (len(targets),), train_origin, origin)
        paired.append(ColumnSplit(x, targets, origin))
    return paired


def _is_pandas(value: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    """Tests an attribute, and not the type, so that pandas need not be imported."""
    return hasattr(value, "iloc")


def _is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    return _is_pandas(value) and hasattr(value, "columns")


def _is_finite_numeric(x: np.ndarray) -> bool:
    return x.dtype.kind in "biu" or (x.dtype.kind == "f" and bool(np.isfinite(x).all()))


def _index_notes(split: ArraySplit) -> tuple[str, ...]:
    """Returns a note if pandas would pair the rows of `x` and `y` otherwise than by position."""
    x, y, origin, _ = split
    if _is_pandas(x) and _is_pandas(y) and not x.index.equals(y.index):
        return (f"In {origin.name}, x and y have different indexes. Rows are paired by position.",)
    return ()


def _as_array(value: ArrayLike, name: str, origin: RowOrigin, max_ndim: int) -> np.ndarray:
    """Returns `value` as an array of two axes or more, with None for its masked entries."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.where(value.mask, np.array(None), value.data)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise UserError(
            f"{origin.name}: {name} is not an array. Its rows must all have one shape."
        ) from None
    if not 1 <= array.ndim <= max_ndim or array.size == 0:
        raise UserError(
            f"{origin.name}: {name} has shape {array.shape}. x must be (N, features) or images "
            "(N, height, width[, channels]), and y must be (N,) or (N, targets)."
        )
    if array.dtype.kind in "cmM" or array.dtype.names:
        raise UserError(f"{origin.name}: {name} holds {array.dtype}. Convert it to real numbers.")
    return array[:, None] if array.ndim == 1 else array


def _input_array(value: ArrayLike, origin: RowOrigin) -> np.ndarray:
    """Returns inputs as `(points, features)` or `(points, height, width, channels)`."""
    x = _as_array(value, "x", origin, max_ndim=4)
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise UserError(
            f"{origin.name}: x has shape {x.shape}, which looks like channels first. Images are "
            "(N, height, width, channels): use x.transpose(0, 2, 3, 1)."
        )
    return x[..., None] if x.ndim == 3 else x


def _input_columns(x: np.ndarray, origin: RowOrigin) -> list[RawColumn]:
    """Returns a column for each feature or pixel, named as it is indexed: `x[:, 2]`."""
    return [
        RawColumn(f"x[{', '.join(map(str, (':', *index)))}]", x[:, *index], origin)
        for index in np.ndindex(x.shape[1:])
    ]


def _target_columns(value: ArrayLike, origin: RowOrigin, train_names: list[str]) -> list[RawColumn]:
    """Returns a column for each target. A test DataFrame's are matched to `train_names`."""
    if _is_pandas(value) and value.size:
        frame = value if _is_frame(value) else value.to_frame(value.name or "y")
        table = RawTable.from_frame(frame, origin)
        if len(train_names) > 1:
            return table.select(train_names)
        return list(table.columns.values())
    y = _as_array(value, "y", origin, max_ndim=2)
    names = ["y"] if y.shape[1] == 1 else [f"y{i}" for i in range(y.shape[1])]
    return [RawColumn(name, column, origin) for name, column in zip(names, y.T, strict=True)]
