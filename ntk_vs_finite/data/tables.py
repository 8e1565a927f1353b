"""Named columns as inputs and targets."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import cells, checking, ids
from ntk_vs_finite.data.cells import Column, Notation
from ntk_vs_finite.data.checking import Part
from ntk_vs_finite.data.examples import Origin, Source, listing, refuse_all
from ntk_vs_finite.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

ReadOptions = dict[str, Any]  # Keyword arguments of a pandas reader.


@dataclasses.dataclass(frozen=True)
class Table:
    columns: dict[str, Column]
    origin: Origin
    notes: tuple[str, ...] = ()

    def matching(self, name: str) -> list[str]:
        """The column of that very name, or else those that differ only in case and spaces."""
        if name in self.columns:
            return [name]
        return [own for own in self.columns if _fold(own) == _fold(name)]

    def find(self, names: Sequence[str], wanted_by: str) -> list[str]:
        found = [self.matching(name) for name in names]
        if lacking := [name for name, own in zip(names, found, strict=True) if len(own) != 1]:
            raise UserError(
                f"{self.origin.name} has no column {listing(lacking)}, which {wanted_by}. Its "
                f"columns are {listing(list(self.columns))}."
            )
        return [own for [own] in found]


def _fold(name: str) -> str:
    return "".join(cells.tidy(name).casefold().split())


def column_names(header: Iterable[object], place: str) -> list[str]:
    """Tidy and distinct names. A column with none is called as pandas calls it."""
    names = [" ".join(cells.tidy(name).split()) or f"Unnamed: {i}" for i, name in enumerate(header)]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise UserError(f"{place}: {count} columns are named {name!r}. Rename all but one.")
    return names


def from_frame(frame: "pd.DataFrame", origin: Origin, notation: Notation | None = None) -> Table:
    """A pandas DataFrame's columns, without its index."""
    columns = {}
    for i, name in enumerate(column_names(frame.columns, origin.name)):
        columns[name] = Column(name, _cells(frame.iloc[:, i]), origin, notation or Notation())
    return Table(columns, origin)


def _cells(series: "pd.Series") -> np.ndarray:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return series.astype(object).to_numpy(na_value=None)


def to_source(name: str, train: Table, test: Table | None, settings: DataSettings) -> Source:
    """Chooses inputs and targets in the training table, and finds them by name in the other."""
    kept, notes, problems = kept_columns(train, settings)
    targets = train.find(settings.target, "data.target names") or kept[-1:]
    if len(set(targets)) < len(targets) or not set(targets) <= set(kept):
        refuse_all(problems)
        raise UserError("data.target names a column twice, or one that is left out. Mend it.")
    features = [column for column in kept if column not in targets]
    if not features:
        refuse_all(problems)
        raise UserError(
            f"{train.origin.name} has no input column beside {listing(targets)}. Check data.drop "
            "and data.target or, if the columns ran together, set 'sep' in data.read_options."
        )
    chosen_by = "as data.target says" if settings.target else "its last column; see data.target"
    log.info(f"{name}: predicting {listing(targets)} ({chosen_by}) from {listing(features)}.")

    train = declare(train, settings.categorical)
    found = [like(train, table, features + targets) for table in (train, test) if table]
    parts = [Part(each[: len(features)], each[len(features) :], each[0].origin) for each in found]
    source = checking.to_source(name, parts, settings, problems)
    notes += train.notes + ids.among_inputs(found[0][: len(features)])
    notes += tuple(note for columns in found for note in _totals(columns))
    if not settings.target:
        notes += ids.as_target(source.train)
    if test:
        notes += test.notes + surplus(test, train)
    return source.noting(notes)


def _totals(columns: Sequence[Column]) -> tuple[str, ...]:
    """A note if the last row is a spreadsheet's sums, which would be one far-off point."""
    rows = len(columns[0].cells)
    numbers = [c.parsed for c in columns if rows > ids.FEWEST_ROWS and np.isfinite(c.parsed[-1])]
    sums = [
        np.isclose(x[-1], np.nansum(x[:-1]), rtol=1e-3, atol=0) and x[-1] > np.nanmax(x[:-1])
        for x in numbers
        if np.isfinite(x[:-1]).any()
    ]
    if 2 * sum(sums) <= len(sums):
        return ()
    origin = columns[0].origin
    return (
        f"{origin.name}, {origin.row(rows - 1)} looks like the sum of the rows above it. If it is "
        "no data, remove it, or set data.read_options to {'skipfooter': 1}.",
    )


def declare(table: Table, categorical: Sequence[str]) -> Table:
    """The table, in which those columns hold categories."""
    declared = {
        name: dataclasses.replace(table.columns[name], nominal=True)
        for name in table.find(categorical, "data.categorical names")
    }
    return dataclasses.replace(table, columns=table.columns | declared)


def like(train: Table, table: Table, names: Sequence[str]) -> list[Column]:
    """Those columns of `table`, nominal where the training table's are."""
    columns = select(table, names)
    if table is train:
        return columns
    return [
        dataclasses.replace(column, nominal=train.columns[name].nominal)
        for name, column in zip(names, columns, strict=True)
    ]


def select(table: Table, names: Sequence[str]) -> list[Column]:
    found = table.find(names, "the training set has")
    if len(set(found)) < len(found):
        raise UserError(
            f"{table.origin.name} has one column for two of the training set's, whose names "
            "differ only in case or spaces. Give both the same header."
        )
    return [table.columns[name] for name in found]


def kept_columns(
    table: Table, settings: DataSettings
) -> tuple[list[str], tuple[str, ...], list[str]]:
    """All but the dropped columns, margins and the index that `to_csv` writes; notes; problems."""
    dropped = table.find(settings.drop, "data.drop names")
    kept, notes, problems = [], [], []
    for position, (name, column) in enumerate(table.columns.items()):
        if name in dropped or _is_margin(column):
            continue
        if not is_unnamed(name):
            kept.append(name)
        elif position == 0 and _is_index(column):
            notes.append(f"{table.origin.name}: the unnamed first column, an index, is left out.")
        else:
            problems.append(
                f"{table.origin.name}: column {position + 1} has no name. Name it in the header, "
                f"or leave it out with data.drop={name!r}."
            )
    return kept, tuple(notes), problems


def surplus(test: Table, train: Table) -> tuple[str, ...]:
    extra = [
        name
        for name, column in test.columns.items()
        if not train.matching(name) and not _is_margin(column)
    ]
    note = f"{test.origin.name}: left out {listing(extra)}, which the training set lacks."
    return (note,) if extra else ()


def is_unnamed(name: str) -> bool:
    return re.fullmatch(r"Unnamed: \d+", name) is not None


def _is_margin(column: Column) -> bool:
    return is_unnamed(column.name) and not any(column.distinct[0])


def _is_index(column: Column) -> bool:
    """A different word or whole number in each row."""
    all_differ = len(column.distinct[0]) == len(column.cells)
    return all_differ and not np.any(np.nan_to_num(column.parsed) % 1)
