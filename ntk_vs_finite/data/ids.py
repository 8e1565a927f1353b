"""Columns that name the rows, and say nothing about them."""

import re
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.examples import Examples

FEWEST_ROWS = 5  # In fewer, any column may look like an id by chance.
FEWEST_SHUFFLED_ROWS = 20  # In fewer, measured whole numbers may all differ by chance.
ID_NAME = re.compile(
    r"(?i:(\b|_)(id|idx|index|key|no|nr|row([ ._]?(names?|num|number))?)\W*$)|[a-z]I[dD]$"
)


def among_inputs(columns: Sequence[Column]) -> tuple[str, ...]:
    """A note for each input that counts the rows."""
    return tuple(
        f"The input {column.name!r} counts the rows. If it is an id, leave it out with data.drop."
        for column in columns
        if _counts_rows(column.name, column.parsed[np.isfinite(column.parsed)])
    )


def _counts_rows(name: str, values: np.ndarray) -> bool:
    """Whether the values number the rows, even if rows were since removed or shuffled."""
    if len(values) < FEWEST_ROWS or np.any(values % 1) or len(np.unique(values)) < len(values):
        return False
    steps = np.diff(values)
    in_order = np.all(steps > 0) or np.all(steps < 0)
    mostly_consecutive = np.mean(np.diff(np.sort(values)) == 1) >= 0.5
    is_no_accident = in_order or len(values) >= FEWEST_SHUFFLED_ROWS
    return bool(ID_NAME.search(name) or (mostly_consecutive and is_no_accident))


def as_target(examples: Examples) -> tuple[str, ...]:
    """A note if the last column, which nobody chose as the target, looks like an id."""
    [name] = examples.targets
    if len(examples) < FEWEST_ROWS or not _looks_like_id(name, examples.y[:, 0]):
        return ()
    return (
        f"The target is {name!r}, the last column, which looks like an id: it differs in every "
        f"row. Name the column to predict in data.target, and leave {name!r} out with data.drop.",
    )


def _looks_like_id(name: str, values: np.ndarray) -> bool:
    """Distinct text, or distinct whole numbers that are in order, have no gaps or are so named."""
    if len(np.unique(values)) < len(values):
        return False
    if values.dtype.kind == "U":
        return True
    if np.any(values % 1):
        return False
    steps = np.diff(values)
    in_order = np.all(steps > 0) or np.all(steps < 0)
    return bool(in_order or np.ptp(values) == len(values) - 1 or _counts_rows(name, values))
