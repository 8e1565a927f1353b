"""Columns of cells as numbers or labels, and the words for the cells at fault."""

import contextlib
import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Callable

import numpy as np

from ntk_vs_finite.data import units
from ntk_vs_finite.data.examples import Origin

MISSING_ANYWHERE = {"", "na", "n/a", "<na>", "nan", "null", "?", "#n/a", "#div/0!"}
MISSING = MISSING_ANYWHERE | {"none", "-", "."}  # Among words, these three may well be meant.
NOMINAL_MISSING = {"", "?"}
TRUTH = {"false": 0.0, "true": 1.0}


def tidy(cell: object) -> str:
    """Text with no spaces around it, and one spelling for each accented letter."""
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text).strip()


def letters(text: str) -> str:
    """What is left of a name without its case, its spaces and a last full stop."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def means_missing(text: str) -> bool:
    return text.casefold() in MISSING


def spell(number: float) -> str:
    return repr(number + 0.0).removesuffix(".0")


@dataclasses.dataclass(frozen=True)
class Notation:
    """How a file writes its numbers."""

    decimal: str = "."
    thousands: str | None = None

    def parse(self, text: str) -> float | None:
        """The number that `text` spells, correctly rounded; None if it spells none."""
        if self.thousands and self.thousands in text:
            if not re.match(rf"[-+−]?\d{{1,3}}({re.escape(self.thousands)}\d{{3}})+(?!\d)", text):
                return None
            text = text.replace(self.thousands, "")
        if "_" in text or (self.decimal != "." and "." in text):
            return None
        try:
            return float(text.replace(self.decimal, ".").replace("−", "-"))
        except ValueError:
            return None


@dataclasses.dataclass(frozen=True)
class Column:
    """`cells` is `(N,)`, of numbers or of objects, among which None is an empty cell.

    A `nominal` column is declared to hold categories, whatever its cells look like.
    """

    name: str
    cells: np.ndarray
    origin: Origin
    notation: Notation = Notation()
    nominal: bool = False

    @functools.cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different texts, and `(N,)` the place of each cell among them."""
        places: dict[str, int] = {}
        texts = ("" if cell is None else tidy(cell) for cell in self.cells)
        codes = np.fromiter((places.setdefault(text, len(places)) for text in texts), np.int32)
        return list(places), codes

    def each(self, function: Callable[[str], object], dtype: type = bool) -> np.ndarray:
        """`(N,)`: a function of each cell's text, called once for each different text."""
        texts, codes = self.distinct
        return np.array([function(text) for text in texts], dtype)[codes]

    @functools.cached_property
    def parsed(self) -> np.ndarray:
        """`(N,)` float64, with NaN wherever there is no number."""
        if self.cells.dtype.kind in "biuf":
            return self.cells.astype(np.float64)
        if self.notation == Notation():
            # NumPy is far quicker on a clean column of text, but it would read 1_0 as ten.
            with contextlib.suppress(TypeError, ValueError):
                if "_" not in "".join(self.cells):
                    return self.cells.astype(np.float64)
        return self.each(self.notation.parse, np.float64)

    def numbers(self) -> np.ndarray:
        """As `parsed`, but a column of True and False is one of 1 and 0."""
        if np.isnan(self.parsed).all():
            return self.each(lambda text: TRUTH.get(text.lower()), np.float64)
        return self.parsed

    def missing(self, among_words: bool) -> np.ndarray:
        """`(N,)`: whether each cell stands for no value."""
        if self.cells.dtype.kind in "biuf" or not np.isnan(self.parsed).any():
            return np.isnan(self.parsed)
        if among_words and self.nominal:
            return self.each(lambda text: text in NOMINAL_MISSING)
        marks = MISSING_ANYWHERE if among_words else MISSING
        return self.each(lambda text: text.casefold() in marks)

    def holds_quantities(self) -> bool:
        """Whether the cells are mostly numbers with a unit, such as `58 cm`."""
        return units.are_quantities(text for text in self.distinct[0] if not means_missing(text))

    def number_faults(self, at_fault: np.ndarray, cure: str, if_categories: str) -> list[str]:
        """As `faults`, with a line of its own for the numbers that have a unit."""
        if not at_fault.any():
            return []
        with_unit = at_fault & self.each(lambda text: units.unit_of(text) is not None)
        unit_cure = f"Write plain numbers, all in one unit, or {if_categories}."
        return self.faults(with_unit, unit_cure) + self.faults(at_fault & ~with_unit, cure)

    def take(self, rows: np.ndarray, origin: Origin) -> "Column":
        return dataclasses.replace(self, cells=self.cells[rows], origin=origin)

    def faults(self, at_fault: np.ndarray, cure: str) -> list[str]:
        """One line on the first cell that `at_fault`, `(N,)`, marks; none if it marks none."""
        if not at_fault.any():
            return []
        row, count = int(at_fault.argmax()), int(at_fault.sum())
        text = "" if self.cells[row] is None else tidy(self.cells[row])
        if not text:
            problem = "the cell is empty"
        elif means_missing(text):
            among_words = np.isnan(self.parsed).all() and self.notation.parse(text) is None
            no_number = "" if among_words else "is not a finite number, and "
            problem = f"{text!r} {no_number}counts as missing"
        elif self.notation.parse(text) is not None:
            problem, cure = f"{text!r} is not a finite number", "Give the value, or remove the row."
        elif re.fullmatch(r"[-+]?\d[\d.,' \xa0\u202f]*\d", text):
            problem = f"{text!r} is not a number with {self.notation.decimal!r} as its decimal mark"
            cure = "Mend it, or set 'sep', 'decimal' or 'thousands' in data.read_options."
        elif units.unit_of(text):
            problem = f"{text[:40]!r} is not a number alone, but a number with a unit"
        else:
            problem = f"{text[:40]!r} is not a number"
        more = f" (the first of {count} such cells)" if count > 1 else ""
        return [f"{self.origin.cell(row, self.name)}: {problem}{more}. {cure}"]


def bad_labels(column: Column) -> np.ndarray:
    """`(N,)`. `NA` or `None` can name a class among words, but not among numbers."""
    if column.nominal:
        return column.missing(among_words=True)
    parsed = {text: column.notation.parse(text) for text in column.distinct[0]}
    words = [text for text in parsed if parsed[text] is None and not means_missing(text)]
    among_numbers = not words and any(number is not None for number in parsed.values())

    def is_bad(text: str) -> bool:
        number = parsed[text]
        return not text or (among_numbers if number is None else not math.isfinite(number))

    return column.each(is_bad)


def holds_labels(column: Column, task: str | None) -> bool:
    """Text among numbers is a fault, unless the user asked for classes and it is no stray."""
    if column.cells.dtype.kind == "b":
        return True
    is_number = np.isfinite(column.parsed)
    if column.nominal:  # Names stay text, as 007 does, unless numbers would say the same.
        texts = [text for text in column.distinct[0] if text not in NOMINAL_MISSING]
        padded = any(re.match(r"0\d", text) for text in texts)
        return padded or len(np.unique(column.parsed[is_number])) < len(texts)
    if is_number.all():
        return False
    if task == "classification":
        return bool(np.sum(~is_number) > 1)
    if column.holds_quantities():
        return False
    return not is_number.any() and not any(map(resembles_number, column.distinct[0]))


def resembles_number(text: str) -> bool:
    """As `1,5`, `12%` and `$3.10` do. Each would otherwise quietly become a class."""
    return re.fullmatch(r"[-+$€£ ]*\d[\d.,' \xa0\u202f]*[%$€£]?", text) is not None
