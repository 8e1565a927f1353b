"""Columns of cells as numbers or labels, with an error that names the first cell at fault."""

import contextlib
import dataclasses
import math
import re
import unicodedata

import numpy as np

from ntk_vs_finite.data.examples import Origin
from ntk_vs_finite.errors import UserError

MISSING = {"", "na", "n/a", "<na>", "nan", "none", "null", "?", "-", ".", "#n/a", "#div/0!"}
TRUTH = {"false": 0.0, "true": 1.0}


def tidy(cell: object) -> str:
    """Text with no spaces around it, and one spelling for each accented letter."""
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text).strip()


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
    """`cells` is `(N,)`, of numbers or of objects, among which None is an empty cell."""

    name: str
    cells: np.ndarray
    origin: Origin
    notation: Notation = Notation()

    def texts(self) -> list[str]:
        return ["" if cell is None else tidy(cell) for cell in self.cells]

    def parsed(self) -> np.ndarray:
        """`(N,)` float64, with NaN wherever there is no number."""
        if self.cells.dtype.kind in "biuf":
            return self.cells.astype(np.float64)
        if self.notation == Notation():
            # NumPy is far quicker on a clean column of text, but it would read 1_0 as ten.
            with contextlib.suppress(TypeError, ValueError):
                if "_" not in "".join(self.cells):
                    return self.cells.astype(np.float64)
        return np.array([self.notation.parse(text) for text in self.texts()], np.float64)

    def fault(self, row: int, cure: str) -> UserError:
        text = self.texts()[row]
        if not text:
            problem = "the cell is empty. Fill it in, or remove the row."
        elif means_missing(text) or self.notation.parse(text) is not None:
            problem = f"{text!r} is not a finite number. Give the value, or remove the row."
        elif re.fullmatch(r"[-+]?\d[\d.,' \xa0\u202f]*\d", text):
            problem = (
                f"{text!r} is not a number with {self.notation.decimal!r} as its decimal mark. "
                "Mend it, or set 'decimal' and 'thousands' in data.read_options."
            )
        else:
            problem = f"{text[:40]!r} is not a number. {cure}"
        return UserError(f"{self.origin.cell(row, self.name)}: {problem}")


def numbers(column: Column, cure: str) -> np.ndarray:
    """`(N,)` finite float64. A column of True and False is one of 1 and 0."""
    parsed = column.parsed()
    if np.isnan(parsed).all():
        parsed = np.array([TRUTH.get(text.lower()) for text in column.texts()], np.float64)
    finite = np.isfinite(parsed)
    if not finite.all():
        raise column.fault(int(finite.argmin()), cure)
    return parsed


def labels(column: Column) -> np.ndarray:
    """`(N,)` text. `NA` or `None` can name a class among words, but not among numbers."""
    texts = column.texts()
    parsed = {text: column.notation.parse(text) for text in set(texts)}
    words = [text for text in parsed if parsed[text] is None and not means_missing(text)]
    among_numbers = not words and any(number is not None for number in parsed.values())
    for row, text in enumerate(texts):
        number = parsed[text]
        is_label = not among_numbers if number is None else math.isfinite(number)
        if not text or not is_label:
            raise column.fault(row, "")
    return np.array(texts, str)


def targets(columns: list[Column], task: str | None, as_text: bool | None) -> np.ndarray:
    """`(N, k)` numbers or `(N, 1)` text. A test set follows its training set, by `as_text`."""
    can_be_text = len(columns) == 1 and task in (None, "classification")
    if as_text is None:
        as_text = can_be_text and _holds_labels(columns[0], task)
    if as_text:
        return labels(columns[0])[:, None]
    may_be_classes = len(columns) == 1 and task != "classification"
    cure = (
        "Mend it or, for classes, set data.task=classification." if may_be_classes else "Mend it."
    )
    return np.stack([numbers(column, cure) for column in columns], axis=1)


def _holds_labels(column: Column, task: str | None) -> bool:
    """Text among numbers is a fault, unless the user asked for classes and it is no stray."""
    if column.cells.dtype.kind == "b":
        return True
    is_number = np.isfinite(column.parsed())
    if is_number.all():
        return False
    if task == "classification":
        return bool(np.sum(~is_number) > 1)
    return not is_number.any() and not any(map(_resembles_number, column.texts()))


def _resembles_number(text: str) -> bool:
    """As `1,5`, `12%` and `$3.10` do. Each would otherwise quietly become a class."""
    return re.fullmatch(r"[-+$€£ ]*\d[\d.,' \xa0\u202f]*[%$€£]?", text) is not None
