"""Recognises the parts of a table that are bookkeeping and not data: ids, counters and totals.

A network would learn from them like from anything else, and give plausible but meaningless results.
"""

import re
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data.raw import RawSplit
from ntk_vs_finite.data.tables import cells
from ntk_vs_finite.data.tables.column import RawColumn

MIN_ROWS = 5  # In a shorter table, any column may look like an id by chance.
MIN_SHUFFLED_ROWS = 20  # In a shorter one, measured whole numbers may all differ by chance.
ID_NAME = re.compile(
    r"(?i:(\b|_)(id|idx|index|key|no|nr|row([ ._]?(names?|num|number))?)\W*$)|[a-z]I[dD]$"
)


def could_be_index(column: RawColumn) -> bool:
    """Returns whether each row has a different word or whole number, as a pandas index has."""
    all_differ = len(column.distinct_texts) == len(column)
    return all_differ and not np.any(np.nan_to_num(column.parsed) % 1)


def text_id_problems(column: RawColumn) -> list[str]:
    """Returns an error message if nearly every row of a text input would be its own category."""
    present = ~column.is_missing(among_words=True)
    rows = int(present.sum())
    distinct = len({cells.comparison_key(text) for text in column.texts_in(present)})
    if column.declared_categorical or rows < MIN_ROWS or distinct < 0.9 * rows:
        return []
    return [
        f"{column.origin.name}, column {column.name!r} looks like an id: it has {distinct} "
        f"different texts in {rows} rows. Leave it out with data.drop."
    ]


def counter_notes(inputs: Sequence[RawColumn]) -> tuple[str, ...]:
    """Returns a note for each input that numbers the rows."""
    return tuple(
        (
            f"The input {column.name!r} just numbers the rows. If it is an id, leave it out with "
            "data.drop."
        )
        for column in inputs
        if _counts_rows(column.name, column.parsed[np.isfinite(column.parsed)])
    )


def id_target_notes(train: RawSplit) -> tuple[str, ...]:
    """Returns a note if the target, which is the last column by default, looks like an id."""
    [name] = train.targets
    if len(train) < MIN_ROWS or not _looks_like_id(name, train.y[:, 0]):
        return ()
    return (
        f"The target is {name!r}, the last column, which looks like an id: it differs in every "
        f"row. Name the column to predict in data.target, and leave {name!r} out with data.drop.",
    )


def leaking_id_problems(train: RawSplit) -> list[str]:
    """Returns an error message for each id column whose order gives the target away.

    That is so where a table was sorted by its target and then numbered, as many copies of Iris are.
    A network would then predict the test rows from their ids alone.
    """
    return [
        f"{train.origin.name}: the input {name!r} numbers rows that are sorted by the target, so "
        f"it gives the target away. Leave it out with data.drop={name!r}, or rename it if it is a "
        "real input."
        for name, ids in _numeric_inputs(train).items()
        if len(train) >= MIN_SHUFFLED_ROWS
        and ID_NAME.search(name)
        and _counts_rows(name, ids[np.isfinite(ids)])
        and any(map(_is_sorted, train.y[np.argsort(ids)].T))
    ]


def totals_row_problems(split: RawSplit) -> list[str]:
    """Returns an error message if, in most columns of numbers, the last row sums the others."""
    if len(split) <= MIN_ROWS:
        return []
    columns = [*_numeric_inputs(split).values(), *([] if split.has_text_labels else split.y.T)]
    is_total = [
        np.isclose(x[-1], np.nansum(x[:-1]), rtol=1e-3, atol=0) and x[-1] > np.nanmax(x[:-1])
        for x in columns
        if np.isfinite(x[-1]) and np.isfinite(x[:-1]).any()
    ]
    if 2 * sum(is_total) <= len(is_total):
        return []
    return [
        f"{split.origin.name}, {split.origin.describe_row(len(split) - 1)} looks like the sum of "
        "the rows above it. Remove it, or set data.read_options to {'skipfooter': 1}. If it is a "
        "real point, move it up."
    ]


def _numeric_inputs(split: RawSplit) -> dict[str, np.ndarray]:
    columns = zip(split.inputs, np.asarray(split.x).T, strict=True)
    return {column.name: values for column, values in columns if not column.categories}


def _is_sorted(target: np.ndarray) -> bool:
    """Returns whether the values are in order, or are a few classes that each fill one stretch."""
    distinct, stretches = len(np.unique(target)), 1 + np.sum(target[1:] != target[:-1])
    in_order = np.all(target[1:] >= target[:-1]) or np.all(target[1:] <= target[:-1])
    return bool(distinct > 1 and (in_order or stretches == distinct <= len(target) // 4))


def _counts_rows(name: str, values: np.ndarray) -> bool:
    """Returns whether the values number the rows, even if rows were since removed or shuffled."""
    if len(values) < MIN_ROWS or np.any(values % 1) or len(np.unique(values)) < len(values):
        return False
    mostly_consecutive = np.mean(np.diff(np.sort(values)) == 1) >= 0.5
    unlikely_by_chance = _is_monotonic(values) or len(values) >= MIN_SHUFFLED_ROWS
    return bool(ID_NAME.search(name) or (mostly_consecutive and unlikely_by_chance))


def _looks_like_id(name: str, values: np.ndarray) -> bool:
    """Returns whether all values differ, and are text or else whole numbers that follow a rule."""
    if len(np.unique(values)) < len(values):
        return False
    if values.dtype.kind == "U":
        return True
    if np.any(values % 1):
        return False
    has_no_gaps = np.ptp(values) == len(values) - 1
    return bool(_is_monotonic(values) or has_no_gaps or _counts_rows(name, values))


def _is_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(np.all(steps > 0) or np.all(steps < 0))
