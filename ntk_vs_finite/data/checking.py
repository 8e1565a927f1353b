"""Columns of cells as examples. All the problems of both splits are gathered into one error."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import categories, cells
from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.examples import Examples, Input, Origin, Source, listing, refuse_all
from ntk_vs_finite.errors import UserError

EMPTY = "The column holds no value, so leave it out with data.drop."
NOT_A_NUMBER = (
    "Mend it, name the column in data.drop or data.categorical or, if the line holds no data, "
    "set 'skiprows' in data.read_options."
)


class Part(NamedTuple):
    """One split. `x` is its input columns, or an array that is known to hold finite numbers."""

    x: list[Column] | np.ndarray
    y: list[Column]
    origin: Origin


def to_source(
    name: str, parts: Sequence[Part], settings: DataSettings, problems: Sequence[str] = ()
) -> Source:
    """`parts` is the training set, and perhaps a test set, whose columns are read as its are."""
    train = parts[0]
    columns = train.x if isinstance(train.x, list) else []
    is_text = [categories.are_in(column) for column in columns]
    problems = list(problems)
    for column in itertools.compress(columns, is_text):
        problems += categories.as_id(column)
    notes: list[str] = []
    if settings.missing == "drop":
        parts = [_complete_rows(part, is_text, settings.task, notes) for part in parts]
    labelled = _has_labels(parts[0], settings.task)
    for part in parts:
        problems += _input_faults(part, is_text, settings.missing)
        problems += _target_faults(part, labelled, settings)
    refuse_all(problems)

    inputs, xs = _inputs(parts, is_text, notes)
    targets = tuple(column.name for column in train.y)
    examples = [
        Examples(x, _targets(part, labelled), part.origin, targets, inputs, train.y[0].nominal)
        for x, part in zip(xs, parts, strict=True)
    ]
    return Source(name, examples[0], examples[1] if examples[1:] else None, notes=tuple(notes))


def _columns(part: Part, is_text: list[bool]) -> list[tuple[Column, bool]]:
    return list(zip(part.x, is_text, strict=True)) if isinstance(part.x, list) else []


def _has_labels(part: Part, task: str | None) -> bool:
    can_be_text = len(part.y) == 1 and task in (None, "classification")
    return can_be_text and cells.holds_labels(part.y[0], task)


def _complete_rows(part: Part, is_text: list[bool], task: str | None, notes: list[str]) -> Part:
    lacks, names = np.zeros(len(part.y[0].cells), bool), []
    targets = [(column, categories.are_in(column) and task != "regression") for column in part.y]
    for column, text in _columns(part, is_text) + targets:
        if (missing := column.missing(text)).any():
            lacks |= missing
            names.append(column.name)
    if not names:
        return part
    if lacks.all():
        raise UserError(
            f"{part.origin.name}: every row lacks a value in one of {listing(names)}. Name the "
            "emptiest columns in data.drop, or set data.missing=mean."
        )
    notes.append(
        f"{part.origin.name}: dropped {lacks.sum()} of {len(lacks)} rows, from "
        f"{part.origin.row(int(lacks.argmax()))}, for missing values in {listing(names)}."
    )
    rows = np.flatnonzero(~lacks)
    numbers = rows if part.origin.numbers is None else np.asarray(part.origin.numbers)[rows]
    origin = dataclasses.replace(part.origin, numbers=numbers.tolist())
    x = [c.take(rows, origin) for c in part.x] if isinstance(part.x, list) else part.x[rows]
    return Part(x, [column.take(rows, origin) for column in part.y], origin)


def _input_faults(part: Part, is_text: list[bool], policy: str) -> list[str]:
    problems = []
    for column, text in _columns(part, is_text):
        missing = column.missing(text)
        if policy == "error":
            cure = "Fill it in, or set data.missing to drop or mean."
            problems += column.faults(missing, EMPTY if missing.all() else cure)
        if not text:
            problems += column.number_faults(
                ~np.isfinite(column.numbers()) & ~missing,
                NOT_A_NUMBER,
                "name the column in data.categorical if each value is a category",
            )
    return problems


def _target_faults(part: Part, labelled: bool, settings: DataSettings) -> list[str]:
    cure = "Mend it."
    if len(part.y) == 1 and settings.task != "classification":
        cure = "Mend it or, for classes, set data.task=classification."
    problems = []
    for column in part.y:
        bad = cells.bad_labels(column) if labelled else ~np.isfinite(column.numbers())
        missing = bad & column.missing(among_words=False)
        if settings.missing != "drop":
            problems += column.faults(missing, "Give the target, or set data.missing=drop.")
            bad &= ~missing
        problems += column.number_faults(
            bad, cure, "set data.task=classification if each value is a class"
        )
    return problems


def _targets(part: Part, labelled: bool) -> np.ndarray:
    """`(N, k)` numbers or `(N, 1)` text."""
    if labelled:
        return part.y[0].each(str, str)[:, None]
    return np.stack([column.numbers() for column in part.y], axis=1)


def _inputs(
    parts: Sequence[Part], is_text: list[bool], notes: list[str]
) -> tuple[tuple[Input, ...], list[np.ndarray]]:
    """Each split in float64, or in float32 if all its numbers are: scaling needs their rounding."""
    if not is_text:
        return (), [np.asarray(part.x) for part in parts]
    inputs, values = [], []
    for i, text in enumerate(is_text):
        columns = [part.x[i] for part in parts]
        if text:
            described, coded, doubts = categories.code(columns)
            notes += doubts
        else:
            described, coded = Input(columns[0].name), [column.numbers() for column in columns]
        inputs.append(described)
        values.append(coded)
    xs = []
    for part, split in zip(parts, zip(*values, strict=True), strict=True):
        types = {column.cells.dtype.name for column, text in _columns(part, is_text) if not text}
        xs.append(np.stack(split, axis=1).astype("f4" if types == {"float32"} else "f8"))
    return tuple(inputs), xs
