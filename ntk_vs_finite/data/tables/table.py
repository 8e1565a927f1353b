"""A table of named columns, which is what every reader of a table format returns."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables import cells
from ntk_vs_finite.data.tables.cells import PLAIN_NUMBERS, NumberFormat
from ntk_vs_finite.data.tables.column import RawColumn
from ntk_vs_finite.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

ReadOptions = dict[str, Any]  # `data.read_options`: keyword arguments of a pandas reader.


@dataclasses.dataclass(frozen=True)
class RawTable:
    """Named columns whose cells have not been checked yet.

    Attributes:
      columns: The columns by name, in the file's order.
      origin: Where the rows came from.
      notes: Sentences that tell the user of any doubtful choice made in reading the table.
    """

    columns: dict[str, RawColumn]
    origin: RowOrigin
    notes: tuple[str, ...] = ()

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame", origin: RowOrigin, number_format: NumberFormat = PLAIN_NUMBERS
    ) -> "RawTable":
        """Makes a table of a DataFrame's columns, without its index.

        Args:
          frame: The cells, as numbers or as text.
          origin: Where the rows came from.
          number_format: How numbers are written in the cells that hold text.
        """
        columns = {
            name: RawColumn(name, _cell_values(frame.iloc[:, i]), origin, number_format)
            for i, name in enumerate(column_names(frame.columns, origin.name))
        }
        return cls(columns, origin)

    def names_matching(self, name: str) -> list[str]:
        """Returns `[name]` if it is a column, or else those that differ only in case and spaces."""
        if name in self.columns:
            return [name]
        return [column for column in self.columns if _name_key(column) == _name_key(name)]

    def resolve_names(self, names: Sequence[str], wanted_by: str) -> list[str]:
        """Returns the table's own spelling of each of `names`.

        Args:
          names: Column names, in any case and with any spaces.
          wanted_by: Completes the error "… has no column 'a', which …", as "data.drop names" does.

        Raises:
          UserError: If a name matches no column, or several.
        """
        matches = [self.names_matching(name) for name in names]
        if unknown := [name for name, match in zip(names, matches, strict=True) if len(match) != 1]:
            raise UserError(
                f"{self.origin.name} has no column {quote_names(unknown)}, which {wanted_by}. Its "
                f"columns are {quote_names(list(self.columns))}."
            )
        return [match for [match] in matches]

    def select(self, train_names: Sequence[str]) -> list[RawColumn]:
        """Returns the column that matches each of the training set's names, in their order."""
        names = self.resolve_names(train_names, "the training set has")
        if len(set(names)) < len(names):
            raise UserError(
                f"{self.origin.name} has one column for two of the training set's, whose names "
                "differ only in case or spaces. Give both the same header."
            )
        return [self.columns[name] for name in names]

    def with_categorical(self, names: Sequence[str]) -> "RawTable":
        """Returns a copy in which the named columns are declared to hold categories."""
        declared = {
            name: dataclasses.replace(self.columns[name], declared_categorical=True)
            for name in self.resolve_names(names, "data.categorical names")
        }
        return dataclasses.replace(self, columns=self.columns | declared)


def column_names(header: Iterable[object], location: str) -> list[str]:
    """Returns a header's names with their spaces tidied, and "Unnamed: i" for an empty one.

    Raises:
      UserError: If a name is repeated. The message begins with `location`.
    """
    names = [
        " ".join(cells.to_text(name).split()) or f"Unnamed: {i}" for i, name in enumerate(header)
    ]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise UserError(f"{location}: {count} columns are named {name!r}. Rename all but one.")
    return names


def is_unnamed(name: str) -> bool:
    """Returns whether `name` is what pandas and `column_names` call a column with no name."""
    return re.fullmatch(r"Unnamed: \d+", name) is not None


def _name_key(name: str) -> str:
    return "".join(cells.to_text(name).casefold().split())


def _cell_values(series: "pd.Series") -> np.ndarray:
    """Returns plain numbers as they are, and anything else as objects, with None if missing."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return series.astype(object).to_numpy(na_value=None)
