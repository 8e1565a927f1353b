"""One column of a table, with its cells as the reader found them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables import cells, units
from ntk_vs_finite.data.tables.cells import PLAIN_NUMBERS, NumberFormat


@dataclasses.dataclass(frozen=True)
class RawColumn:
    """A named column, whose cells can be viewed as text, as numbers or as missing values.

    Attributes:
      name: The column's name.
      values: The cells, `(rows,)`, as numbers or as objects. None is an empty cell.
      origin: Where the rows came from.
      number_format: How numbers are written in the cells that hold text.
      declared_categorical: Whether the user or the file says that the column holds categories,
        whatever its cells look like.
    """

    name: str
    values: np.ndarray
    origin: RowOrigin
    number_format: NumberFormat = PLAIN_NUMBERS
    declared_categorical: bool = False

    def __len__(self) -> int:
        return len(self.values)

    @functools.cached_property
    def _factorized(self) -> tuple[list[str], np.ndarray]:
        indices: dict[str, int] = {}
        texts = ("" if cell is None else cells.to_text(cell) for cell in self.values)
        codes = np.fromiter((indices.setdefault(text, len(indices)) for text in texts), np.int32)
        return list(indices), codes

    @property
    def distinct_texts(self) -> list[str]:
        """Each different text in the column, in the order of its first row."""
        return self._factorized[0]

    @property
    def text_codes(self) -> np.ndarray:
        """Each cell's index into `distinct_texts`, `(rows,)`."""
        return self._factorized[1]

    def texts_in(self, rows: np.ndarray) -> list[str]:
        """Returns the different texts in the rows that the boolean mask `rows` selects."""
        return [self.distinct_texts[code] for code in np.unique(self.text_codes[rows])]

    def map_texts(self, function: Callable[[str], object], dtype: type = bool) -> np.ndarray:
        """Returns `function` of each cell's text, `(rows,)`, calling it once for each text."""
        return np.array([function(text) for text in self.distinct_texts], dtype)[self.text_codes]

    @functools.cached_property
    def parsed(self) -> np.ndarray:
        """The cells as float64, `(rows,)`, with NaN wherever a cell is not a number."""
        if self.values.dtype.kind in "biuf":
            return self.values.astype(np.float64)
        if self.number_format == PLAIN_NUMBERS:
            # NumPy is far quicker on a clean column of text, but it would read 1_0 as ten.
            with contextlib.suppress(TypeError, ValueError):
                if "_" not in "".join(self.values):
                    return self.values.astype(np.float64)
        return self.map_texts(self.number_format.parse, np.float64)

    def numbers(self) -> np.ndarray:
        """Returns `parsed`, except that a column of True and False becomes one of 1 and 0."""
        if np.isnan(self.parsed).all():
            return self.map_texts(lambda text: cells.BOOLEANS.get(text.lower()), np.float64)
        return self.parsed

    def is_missing(self, among_words: bool) -> np.ndarray:
        """Returns a `(rows,)` mask of the cells that stand for a missing value.

        Args:
          among_words: Whether the column is read as categories or labels, and not as numbers.
            Fewer texts then count as missing, since "None" may be a name.
        """
        if self.values.dtype.kind in "biuf" or not np.isnan(self.parsed).any():
            return np.isnan(self.parsed)
        if among_words and self.declared_categorical:
            return self.map_texts(lambda text: text in cells.MISSING_IN_DECLARED_CATEGORIES)
        marks = cells.MISSING_AMONG_WORDS if among_words else cells.MISSING_AMONG_NUMBERS
        return self.map_texts(lambda text: text.casefold() in marks)

    def holds_quantities(self) -> bool:
        """Returns whether the cells are mostly numbers with a unit, such as `58 cm`."""
        return units.are_quantities(
            text for text in self.distinct_texts if not cells.means_missing(text)
        )

    def take(self, rows: np.ndarray, origin: RowOrigin) -> "RawColumn":
        """Returns the cells with the indices `rows`, whose own origin is `origin`."""
        return dataclasses.replace(self, values=self.values[rows], origin=origin)
