"""Arrays `x` and `y`, from memory or from a file, as examples."""

from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import cells, tables
from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.examples import Examples, Origin, Source, refuse_unused
from ntk_vs_finite.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[ArrayLike, ArrayLike]


def from_memory(train: Pair, test: Pair | None, settings: DataSettings) -> Source:
    """Two DataFrames' columns are matched by name, as two files' are."""
    for pair in (train, test):
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise UserError("Data in memory is a pair of arrays: pass (x, y).")
    refuse_unused(settings, ("target", "read_options"), "the data is given as arrays (x, y)")
    train_origin, test_origin = Origin("the training data"), Origin("the test data")
    notes = _index_notes(train, train_origin) + (_index_notes(test, test_origin) if test else ())
    if _is_frame(train[0]):
        table = tables.from_frame(train[0], train_origin)
        features, left_out = tables.kept_columns(table, settings.drop)
        notes += left_out
        if not features:
            raise UserError("The training data has no input column left. Check data.drop.")
        if test is not None and _is_frame(test[0]):
            test_table = tables.from_frame(test[0], test_origin)
            notes += tables.surplus(test_table, table)
            test = (tables.inputs(tables.select(test_table, features)), test[1])
        train = (tables.inputs(tables.select(table, features)), train[1])
    else:
        refuse_unused(settings, ("drop",), "x has no named columns")
    examples = to_examples(train, train_origin, settings.task)
    test_examples = to_examples(test, test_origin, settings.task, like=examples) if test else None
    return Source("arrays", examples, test_examples, notes=notes)


def to_examples(
    pair: Pair, origin: Origin, task: str | None, like: Examples | None = None
) -> Examples:
    """Checks `(x, y)`. A test set is read `like` its training set."""
    x, columns = _inputs(pair[0], origin), _target_columns(pair[1], origin, like)
    if len(x) != len(columns[0].cells):
        raise UserError(
            f"{origin.name}: x has {len(x)} rows and y has {len(columns[0].cells)}. "
            "Each needs one row for each point."
        )
    y = cells.targets(columns, task, None if like is None else like.has_text_labels)
    return Examples(x, y, origin, tuple(column.name for column in columns))


def _is_pandas(value: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    """By its looks, so that the libraries that imitate pandas count too."""
    return hasattr(value, "iloc")


def _is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    return _is_pandas(value) and hasattr(value, "columns")


def _index_notes(pair: Pair, origin: Origin) -> tuple[str, ...]:
    x, y = pair
    if _is_pandas(x) and _is_pandas(y) and not x.index.equals(y.index):
        return (f"In {origin.name}, x and y have different indexes. Rows are paired by position.",)
    return ()


def _array(value: ArrayLike, name: str, origin: Origin, ranks: range) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.where(value.mask, np.array(None), value.data)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise UserError(
            f"{origin.name}: {name} is not an array. Its rows must all have one shape."
        ) from None
    if array.ndim not in ranks or array.size == 0:
        raise UserError(
            f"{origin.name}: {name} has shape {array.shape}. x must be (N, features) or images "
            "(N, height, width[, channels]), and y must be (N,) or (N, targets)."
        )
    if array.dtype.kind in "cmM" or array.dtype.names:
        raise UserError(f"{origin.name}: {name} holds {array.dtype}. Convert it to real numbers.")
    return array[:, None] if array.ndim == 1 else array


def _inputs(value: ArrayLike, origin: Origin) -> np.ndarray:
    x = _array(value, "x", origin, range(1, 5))
    if x.ndim == 4 and x.shape[1] in (1, 3) and x.shape[3] > 4:
        raise UserError(
            f"{origin.name}: x has shape {x.shape}, which looks like channels first. Images are "
            "(N, height, width, channels): use x.transpose(0, 2, 3, 1)."
        )
    if x.dtype.kind not in "biuf" or (x.dtype.kind == "f" and not np.isfinite(x).all()):
        columns = [
            Column(f"x[{', '.join(map(str, (':', *index)))}]", x[:, *index], origin)
            for index in np.ndindex(x.shape[1:])
        ]
        found = [cells.numbers(column, "Inputs must be numbers.") for column in columns]
        x = np.stack(found, axis=1).reshape(x.shape)
    return x[..., None] if x.ndim == 3 else x


def _target_columns(value: ArrayLike, origin: Origin, like: Examples | None) -> list[Column]:
    if _is_pandas(value) and value.size:
        frame = value if _is_frame(value) else value.to_frame(value.name or "y")
        table = tables.from_frame(frame, origin)
        if like is not None and len(like.targets) > 1:
            return tables.select(table, like.targets)
        return list(table.columns.values())
    y = _array(value, "y", origin, range(1, 3))
    names = ["y"] if y.shape[1] == 1 else [f"y{i}" for i in range(y.shape[1])]
    return [Column(name, column, origin) for name, column in zip(names, y.T, strict=True)]
