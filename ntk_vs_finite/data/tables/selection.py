"""Chooses which columns of a table are inputs, which are targets, and which are left out."""

import dataclasses
import logging
from collections.abc import Sequence

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.messages import quote_names, raise_problems
from ntk_vs_finite.data.raw import RawDataset
from ntk_vs_finite.data.tables import bookkeeping, cleaning
from ntk_vs_finite.data.tables.cleaning import ColumnSplit
from ntk_vs_finite.data.tables.column import RawColumn
from ntk_vs_finite.data.tables.table import RawTable, is_unnamed
from ntk_vs_finite.errors import UserError

log = logging.getLogger(__name__)


def to_raw_dataset(
    name: str, train: RawTable, test: RawTable | None, settings: DataSettings
) -> RawDataset:
    """Picks the inputs and the targets of a table, and checks and converts their cells.

    The target is the last column unless `data.target` names others.

    Args:
      name: What the report calls the data.
      train: The training table, in which the columns are chosen.
      test: The test table, if there is one. Its columns are matched by name.
      settings: The `data` section of the config.

    Raises:
      UserError: If the settings name no usable columns, or if any cell is faulty.
    """
    usable, notes, problems = usable_columns(train, settings.drop)
    targets = train.resolve_names(settings.target, "data.target names") or usable[-1:]
    if len(set(targets)) < len(targets) or not set(targets) <= set(usable):
        raise_problems(problems)
        raise UserError("data.target names a column twice, or one that is left out. Mend it.")
    inputs = [column for column in usable if column not in targets]
    if not inputs:
        raise_problems(problems)
        raise UserError(
            f"{train.origin.name} has no input column beside {quote_names(targets)}. Check "
            "data.drop and data.target or, if the columns ran together, set 'sep' in "
            "data.read_options."
        )
    reason = "as data.target says" if settings.target else "its last column; see data.target"
    log.info(f"{name}: predicting {quote_names(targets)} ({reason}) from {quote_names(inputs)}.")

    train = train.with_categorical(settings.categorical)
    split_columns = [train.select(inputs + targets)]
    if test:
        split_columns.append(matching_test_columns(test, train, inputs + targets))
    splits = [
        ColumnSplit(columns[: len(inputs)], columns[len(inputs) :], columns[0].origin)
        for columns in split_columns
    ]
    raw = cleaning.clean(name, splits, settings, problems)
    totals = bookkeeping.totals_row_problems
    raise_problems(
        bookkeeping.leaking_id_problems(raw.train) + totals(raw.train) + totals(raw.test_source)
    )

    notes += train.notes + bookkeeping.counter_notes(splits[0].input_columns)
    if not settings.target:
        notes += bookkeeping.id_target_notes(raw.train)
    if test:
        notes += test.notes + extra_column_notes(test, train)
    return raw.with_notes(notes)


def usable_columns(
    table: RawTable, drop: Sequence[str]
) -> tuple[list[str], tuple[str, ...], list[str]]:
    """Leaves out the columns in `drop`, blank margins, and the index that `to_csv` writes.

    Returns:
      The names of the other columns, a note if an index was left out, and an error message for
      each other column that has no name.
    """
    dropped = table.resolve_names(drop, "data.drop names")
    usable, notes, problems = [], [], []
    for position, (name, column) in enumerate(table.columns.items()):
        if name in dropped or _is_blank_margin(column):
            continue
        if not is_unnamed(name):
            usable.append(name)
        elif position == 0 and bookkeeping.could_be_index(column):
            notes.append(f"{table.origin.name}: the unnamed first column, an index, is left out.")
        else:
            problems.append(
                f"{table.origin.name}: column {position + 1} has no name. Name it in the header, "
                f"or leave it out with data.drop={name!r}."
            )
    return usable, tuple(notes), problems


def matching_test_columns(test: RawTable, train: RawTable, names: Sequence[str]) -> list[RawColumn]:
    """Returns the named columns of `test`, declared categorical where those of `train` are."""
    return [
        dataclasses.replace(column, declared_categorical=train.columns[name].declared_categorical)
        for name, column in zip(names, test.select(names), strict=True)
    ]


def extra_column_notes(test: RawTable, train: RawTable) -> tuple[str, ...]:
    """Returns a note if the test table has columns that the training table lacks."""
    extra = [
        name
        for name, column in test.columns.items()
        if not train.names_matching(name) and not _is_blank_margin(column)
    ]
    note = f"{test.origin.name}: left out {quote_names(extra)}, which the training set lacks."
    return (note,) if extra else ()


def _is_blank_margin(column: RawColumn) -> bool:
    """A spreadsheet often saves columns with no name and no values beside its table."""
    return is_unnamed(column.name) and not any(column.distinct_texts)
