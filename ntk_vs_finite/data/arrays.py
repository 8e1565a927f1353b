"""Arrays `x` and `y`, from memory or from a file, as examples."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import checking, tables
from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.checking import Part
from ntk_vs_finite.data.examples import Origin, Source, check_alike, refuse_unused
from ntk_vs_finite.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[ArrayLike, ArrayLike]


class Arrays(NamedTuple):
    """One split, not yet checked. `nominal` declares that `y` names classes."""

    x: ArrayLike
    y: ArrayLike
    origin: Origin
    nominal: bool = False


def from_memory(train: Pair, test: Pair | None, settings: DataSettings) -> Source:
    """Two DataFrames' columns are matched by name, as two files' are."""
    for pair in (train, test):
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise UserError("Data in memory is a pair of arrays: pass (x, y).")
    refuse_unused(settings, ("target", "read_options"), "the data is given as arrays (x, y)")
    splits = [Arrays(*train, Origin("the training data"))]
    if test is not None:
        splits.append(Arrays(*test, Origin("the test data")))
    notes = tuple(note for split in splits for note in _index_notes(split))
    if not _is_frame(train[0]):
        refuse_unused(settings, ("drop", "categorical"), "x has no named columns")
        return to_source("arrays", splits, settings).noting(notes)

    table = tables.declare(tables.from_frame(train[0], splits[0].origin), settings.categorical)
    features, left_out, problems = tables.kept_columns(table, settings)
    if not features:
        raise UserError("The training data has no input column left. Check data.drop.")
    xs: list[list[Column] | np.ndarray] = [tables.select(table, features)]
    for x, _, origin, _ in splits[1:]:
        if _is_frame(x):
            test_table = tables.from_frame(x, origin)
            notes += tables.surplus(test_table, table)
            xs.append(tables.like(table, test_table, features))
        else:
            array = _inputs(x, origin)
            check_alike("inputs", (len(features),), array.shape[1:], table.origin, origin)
            xs.append(_columns(array, origin))
    source = checking.to_source("arrays", _parts(xs, splits), settings, problems)
    return source.noting(notes + left_out)


def to_source(name: str, splits: Sequence[Arrays], settings: DataSettings) -> Source:
    """`splits` is the training set, and perhaps a test set."""
    xs = [_inputs(split.x, split.origin) for split in splits]
    shape = xs[0].shape[1:]
    check_alike("inputs", shape, xs[-1].shape[1:], splits[0].origin, splits[-1].origin)
    if all(x.dtype.kind in "biu" or (x.dtype.kind == "f" and np.isfinite(x).all()) for x in xs):
        return checking.to_source(name, _parts(xs, splits), settings)
    columns = [_columns(x, split.origin) for x, split in zip(xs, splits, strict=True)]
    source = checking.to_source(name, _parts(columns, splits), settings)
    return source if len(shape) == 1 else source.as_images(shape)


def _parts(xs: Sequence[list[Column] | np.ndarray], splits: Sequence[Arrays]) -> list[Part]:
    parts: list[Part] = []
    for x, (_, y, origin, nominal) in zip(xs, splits, strict=True):
        names = [column.name for column in parts[0].y] if parts else []
        targets = _target_columns(y, origin, names)
        targets = [dataclasses.replace(column, nominal=nominal) for column in targets]
        rows = len(x[0].cells) if isinstance(x, list) else len(x)
        if rows != len(targets[0].cells):
            raise UserError(
                f"{origin.name}: x has {rows} rows and y has {len(targets[0].cells)}. "
                "Each needs one row for each point."
            )
        if parts:
            check_alike("targets", (len(names),), (len(targets),), parts[0].origin, origin)
        parts.append(Part(x, targets, origin))
    return parts


def _is_pandas(value: object) -> "TypeGuard[pd.Series | pd.DataFrame]":
    """By its looks, so that the libraries that imitate pandas count too."""
    return hasattr(value, "iloc")


def _is_frame(value: object) -> "TypeGuard[pd.DataFrame]":
    return _is_pandas(value) and hasattr(value, "columns")


def _index_notes(split: Arrays) -> tuple[str, ...]:
    x, y, origin, _ = split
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
    return x[..., None] if x.ndim == 3 else x


def _columns(x: np.ndarray, origin: Origin) -> list[Column]:
    return [
        Column(f"x[{', '.join(map(str, (':', *index)))}]", x[:, *index], origin)
        for index in np.ndindex(x.shape[1:])
    ]


def _target_columns(value: ArrayLike, origin: Origin, in_training: list[str]) -> list[Column]:
    if _is_pandas(value) and value.size:
        frame = value if _is_frame(value) else value.to_frame(value.name or "y")
        table = tables.from_frame(frame, origin)
        if len(in_training) > 1:
            return tables.select(table, in_training)
        return list(table.columns.values())
    y = _array(value, "y", origin, range(1, 3))
    names = ["y"] if y.shape[1] == 1 else [f"y{i}" for i in range(y.shape[1])]
    return [Column(name, column, origin) for name, column in zip(names, y.T, strict=True)]
