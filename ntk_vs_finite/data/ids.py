"""Columns that name the rows, and say nothing about them."""

import re
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data.cells import Column
from ntk_vs_finite.data.examples import Examples

FEWEST_ROWS = 5  # In fewer, any column may look like an id by chance.
ID_NAME = re.compile(r"(?i:(\b|_)(id|idx|index|key|no|nr|row)\W*$)|[a-z]I[dD]$")


def among_inputs(columns: Sequence[Column]) -> tuple[str, ...]:
    """A note for each input that counts the rows."""
    return tuple(
        f"The input {column.name!r} counts the rows. If it is an id, leave it out with data.drop."
        for column in columns
        if len(column.cells) >= FEWEST_ROWS and np.all(np.diff(column.parsed) == 1)
    )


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
    return bool(in_order or np.ptp(values) == len(values) - 1 or ID_NAME.search(name))
