"""Interprets the text of a single cell: as a number, a missing value or a name."""

import dataclasses
import re
import unicodedata

# The texts, in lower case, that stand for a missing value. "None" or "-" can be the name of a
# category, so they count only in a column of numbers.
MISSING_AMONG_WORDS = {"", "na", "n/a", "<na>", "nan", "null", "?", "#n/a", "#div/0!"}
MISSING_AMONG_NUMBERS = MISSING_AMONG_WORDS | {"none", "-", "."}
MISSING_IN_DECLARED_CATEGORIES = {"", "?"}
# "NA" can be the name of a class, as of North America. These marks cannot.
MISSING_AMONG_LABELS = {"", "?", "<na>", "#n/a", "#div/0!"}

BOOLEANS = {"false": 0.0, "true": 1.0}


@dataclasses.dataclass(frozen=True)
class NumberFormat:
    """How a file writes its numbers.

    Attributes:
      decimal: The decimal mark.
      thousands: The mark between groups of three digits, if the file has one.
    """

    decimal: str = "."
    thousands: str | None = None

    def parse(self, text: str) -> float | None:
        """Returns the number that `text` spells, correctly rounded, or None if it spells none."""
        if self.thousands and self.thousands in text:
            if not re.match(rf"[-+−]?\d{{1,3}}({re.escape(self.thousands)}\d{{3}})+(?!\d)", text):
                return None
            text = text.replace(self.thousands, "")
        if "_" in text or (self.decimal != "." and "." in text):  # Python reads 1_0 as ten.
            return None
        try:
            return float(text.replace(self.decimal, ".").replace("−", "-"))
        except ValueError:
            return None


PLAIN_NUMBERS = NumberFormat()  # A decimal point, and no mark between thousands.


def to_text(cell: object) -> str:
    """Returns a cell as text, stripped, and with one Unicode form for each accented letter."""
    text = cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)
    return unicodedata.normalize("NFC", text).strip()


def comparison_key(text: str) -> str:
    """Returns `text` without its case, spaces or final full stop, for matching names loosely."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def means_missing(text: str) -> bool:
    """Returns whether `text` would stand for a missing value in a column of numbers."""
    return text.casefold() in MISSING_AMONG_NUMBERS


def resembles_number(text: str) -> bool:
    """Returns whether `text` is digits with only marks and signs, as `1,5` and `$3.10` are."""
    return re.fullmatch(r"[-+$€£ ]*\d[\d.,' \xa0\u202f]*[%$€£]?", text) is not None


def format_number(number: float) -> str:
    """Returns the name of a numeric class or category: "2" for 2.0, and "0" for −0.0."""
    return repr(number + 0.0).removesuffix(".0")
