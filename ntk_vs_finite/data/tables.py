"""Named columns as inputs and targets."""

import collections
import dataclasses
import logging
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import cells, ids
from ntk_vs_finite.data.cells import Column, Notation
from ntk_vs_finite.data.examples import Examples, Origin, Source, listing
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

    def find(self, name: str, wanted_by: str) -> str:
        found = self.matching(name)
        if len(found) != 1:
            raise UserError(
                f"{self.origin.name} has no column {name!r}, which {wanted_by}. Its columns are "
                f"{listing(found or list(self.columns))}."
            )
        return found[0]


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
    kept, notes = kept_columns(train, settings.drop)
    targets = [train.find(target, "data.target names") for target in settings.target] or kept[-1:]
    if len(set(targets)) < len(targets) or not set(targets) <= set(kept):
        raise UserError("data.target names a column twice, or one that is left out. Mend it.")
    features = [column for column in kept if column not in targets]
    if not features:
        raise UserError(
            f"{train.origin.name} has no input column beside {listing(targets)}. Check data.drop "
            "and data.target or, if the columns ran together, set 'sep' in data.read_options."
        )
    chosen_by = "as data.target says" if settings.target else "its last column; see data.target"
    log.info(f"{name}: predicting {listing(targets)} ({chosen_by}) from {listing(features)}.")

    def examples(table: Table, as_text: bool | None) -> Examples:
        found = select(table, features + targets)
        x = inputs(found[: len(features)])
        y = cells.targets(found[len(features) :], settings.task, as_text)
        return Examples(x, y, table.origin, tuple(targets))

    train_examples = examples(train, None)
    notes += train.notes + ids.among_inputs(features, train_examples)
    if not settings.target:
        notes += ids.as_target(train_examples)
    if test is None:
        return Source(name, train_examples, notes=notes)
    test_examples = examples(test, train_examples.has_text_labels)
    notes += test.notes + surplus(test, train)
    return Source(name, train_examples, test_examples, notes=notes)


def select(table: Table, names: Sequence[str]) -> list[Column]:
    found = [table.find(name, "the training set has") for name in names]
    if len(set(found)) < len(found):
        raise UserError(
            f"{table.origin.name} has one column for two of the training set's, whose names "
            "differ only in case or spaces. Give both the same header."
        )
    return [table.columns[name] for name in found]


def inputs(columns: Sequence[Column]) -> np.ndarray:
    """`(N, columns)` in float64, or in float32 if all are: scaling must know their rounding."""
    cure = "Inputs must be numbers: mend it, or name the column in data.drop or data.target."
    x = np.stack([cells.numbers(column, cure) for column in columns], axis=1)
    return x.astype(np.float32) if all(c.cells.dtype == np.float32 for c in columns) else x


def kept_columns(table: Table, drop: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    """All but the dropped columns, empty margins, and the index that `to_csv` writes."""
    dropped = {table.find(name, "data.drop names") for name in drop}
    kept, notes = [], []
    for position, (name, column) in enumerate(table.columns.items()):
        if name in dropped or _is_margin(column):
            continue
        if not is_unnamed(name):
            kept.append(name)
        elif position == 0 and _is_index(column):
            notes.append(f"{table.origin.name}: the unnamed first column, an index, is left out.")
        else:
            raise UserError(
                f"{table.origin.name}: column {position + 1} has no name. Name it in the header, "
                f"or leave it out with data.drop={name!r}."
            )
    return kept, tuple(notes)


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
    return is_unnamed(column.name) and not any(column.texts())


def _is_index(column: Column) -> bool:
    """A different word or whole number in each row."""
    texts = column.texts()
    return len(set(texts)) == len(texts) and not np.any(np.nan_to_num(column.parsed()) % 1)
