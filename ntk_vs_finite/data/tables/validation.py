"""Finds the cells of a column that cannot be used, and words an error message for them.

The functions here return their messages and raise nothing, so that the problems of all columns can
be reported together.
"""

import math
import re

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.tables import cells, units
from ntk_vs_finite.data.tables.column import RawColumn


def input_problems(column: RawColumn, is_categorical: bool, missing_policy: str) -> list[str]:
    """Returns a message for each kind of faulty cell in an input column.

    Args:
      column: The input in one split.
      is_categorical: Whether the input is read as categories, and not as numbers.
      missing_policy: The value of `data.missing`. A missing cell is faulty only under "error".
    """
    problems = []
    missing = column.is_missing(among_words=is_categorical)
    if missing_policy == "error":
        advice = "Fill it in, or set data.missing to drop or mean."
        if missing.all():
            advice = "The column holds no value, so leave it out with data.drop."
        problems += _describe_cells(column, missing, advice)
    if not is_categorical:
        problems += _describe_non_numbers(
            column,
            ~np.isfinite(column.numbers()) & ~missing,
            advice="Mend it, name the column in data.drop or data.categorical or, if the line "
            "holds no data, set 'skiprows' in data.read_options.",
            unit_advice="name the column in data.categorical if each value is a category",
        )
    return problems


def target_problems(
    targets: list[RawColumn], are_text_labels: bool, settings: DataSettings
) -> list[str]:
    """Returns a message for each kind of faulty cell in each target column.

    Args:
      targets: The target columns of one split.
      are_text_labels: Whether the targets are read as the names of classes, and not as numbers.
      settings: The `data` section of the config.
    """
    advice = "Mend it."
    if len(targets) == 1 and settings.task != "classification":
        advice = "Mend it or, for classes, set data.task=classification."
    problems = []
    for column in targets:
        faulty = _is_faulty_label(column) if are_text_labels else ~np.isfinite(column.numbers())
        if settings.missing != "drop":
            missing = faulty & column.is_missing(among_words=False)
            problems += _describe_cells(
                column, missing, "Give the target, or set data.missing=drop."
            )
            faulty &= ~missing
        unit_advice = "set data.task=classification if each value is a class"
        problems += _describe_non_numbers(column, faulty, advice, unit_advice)
    return problems


def _is_faulty_label(column: RawColumn) -> np.ndarray:
    """Returns a `(rows,)` mask. "NA" or "None" can name a class among words, but not numbers."""
    if column.declared_categorical:
        return column.is_missing(among_words=True)
    numbers = {text: column.number_format.parse(text) for text in column.distinct_texts}
    has_words = any(numbers[text] is None and not cells.means_missing(text) for text in numbers)
    among_numbers = not has_words and any(number is not None for number in numbers.values())

    def is_faulty(text: str) -> bool:
        if text.casefold() in cells.MISSING_AMONG_LABELS:
            return True
        number = numbers[text]
        return among_numbers if number is None else not math.isfinite(number)

    return column.map_texts(is_faulty)


def _describe_non_numbers(
    column: RawColumn, faulty: np.ndarray, advice: str, unit_advice: str
) -> list[str]:
    """Describes the faulty cells that are numbers with a unit apart from the other faulty cells."""
    if not faulty.any():
        return []
    has_unit = column.map_texts(lambda text: units.unit_of(text) is not None)
    unit_advice = f"Write plain numbers, all in one unit, or {unit_advice}."
    return [
        *_describe_cells(column, faulty & has_unit, unit_advice),
        *_describe_cells(column, faulty & ~has_unit, advice),
    ]


def _describe_cells(column: RawColumn, faulty: np.ndarray, advice: str) -> list[str]:
    """Returns one message, on the first cell in the `(rows,)` mask `faulty`, if there is any."""
    if not faulty.any():
        return []
    row, count = int(faulty.argmax()), int(faulty.sum())
    text = "" if column.values[row] is None else cells.to_text(column.values[row])
    number = column.number_format.parse(text)
    if not text:
        problem = "the cell is empty"
    elif cells.means_missing(text):
        among_words = np.isnan(column.parsed).all() and number is None
        not_finite = "" if among_words else "is not a finite number, and "
        problem = f"{text!r} {not_finite}counts as missing"
    elif number is not None:
        problem, advice = f"{text!r} is not a finite number", "Give the value, or remove the row."
    elif re.fullmatch(r"[-+]?\d[\d.,' \xa0\u202f]*\d", text):
        decimal = column.number_format.decimal
        problem = f"{text!r} is not a number with {decimal!r} as its decimal mark"
        advice = "Mend it, or set 'sep', 'decimal' or 'thousands' in data.read_options."
    elif units.unit_of(text):
        problem = f"{text[:40]!r} is not a number alone, but a number with a unit"
    else:
        problem = f"{text[:40]!r} is not a number"
    others = f" (the first of {count} such cells)" if count > 1 else ""
    return [f"{column.origin.describe_cell(row, column.name)}: {problem}{others}. {advice}"]
