"""Text tables: CSV, TSV, and columns aligned with spaces.

pandas cuts them into cells, and is left to guess nothing. `csv` goes over the rows first, since
pandas pads or shifts a ragged row without a word, and does not tell a row's line.
"""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ntk_vs_finite.data import disk, layout, tables, unread
from ntk_vs_finite.data.examples import Origin, refuse_all
from ntk_vs_finite.data.tables import ReadOptions
from ntk_vs_finite.errors import UserError

Lines = dict[int, str]  # By the numbers that an editor shows.

SAMPLE = 200  # The rows from which the layout is told.
DIALECT = ("quotechar", "escapechar", "doublequote", "quoting")
APPLIED_HERE = ("encoding", "encoding_errors", "skiprows", "skipfooter", "decimal", "thousands")
REFUSED = ("on_bad_lines", "chunksize", "iterator", "skip_blank_lines", "compression", "dtype")


class Header(NamedTuple):
    names: list[str]
    first_data_line: int
    notes: tuple[str, ...] = ()


def read(path: Path, options: ReadOptions) -> tables.Table:
    with _explaining(path):
        return from_lines(lines_of(path, options), path, options)


def from_lines(lines: Lines, path: Path, options: ReadOptions) -> tables.Table:
    for key in REFUSED:
        if key in options:
            raise UserError(
                f"data.read_options cannot set {key!r}: every row is checked. Unset it."
            )
    options = {"sep" if key == "delimiter" else key: value for key, value in options.items()}
    with _explaining(path):
        return _read(lines, path, options)


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, csv.Error, re.error) as error:
        raise UserError(
            f"{path} cannot be read as a table: {disk.first_line(error)}. Check that it is whole, "
            "that its quotes are closed, and data.read_options."
        ) from None


def _read(lines: Lines, path: Path, options: ReadOptions) -> tables.Table:
    lines, line_notes = _filled(_unskipped(lines, options), path)
    if not lines:
        raise UserError(f"{path} holds no table. It needs a header and rows of data.")
    if not options.get("sep"):
        start = list(itertools.islice(lines.values(), SAMPLE))
        unread.refuse_text(path, start)
        options = {**options, "sep": layout.separator(start)}
    sample = dict(itertools.islice(_rows(lines, options), SAMPLE))
    header = _header(sample, path, options)
    body = {number: line for number, line in lines.items() if number >= header.first_data_line}
    if not body:
        raise UserError(f"{path} has a header, but no rows of data below it.")

    lengths = _check_rows(body, header.names, path, options)
    starts = list(lengths)
    sample = {number: row for number, row in sample.items() if number in body}
    table = tables.from_frame(
        _parse(body, header.names, max(lengths.values()), options),
        Origin(str(path), starts, "line"),
        layout.notation(sample, options, str(path)),
    )
    notes = line_notes + header.notes + _joined_lines(body, starts, path, options)
    return dataclasses.replace(table, notes=notes)


def lines_of(path: Path, options: ReadOptions) -> Lines:
    data = io.BytesIO(disk.contents(path))
    encoding = options.get("encoding", "utf-8-sig")
    try:
        lines = dict(enumerate(io.TextIOWrapper(data, encoding, options.get("encoding_errors")), 1))
    except UnicodeError:
        raise UserError(
            f"{path} is not {options.get('encoding', 'UTF-8')} text. Save it as UTF-8, or name its "
            "encoding in data.read_options, as in {'encoding': 'cp1252'} or {'encoding': 'utf-16'}."
        ) from None
    for number, line in lines.items():
        if "\0" in line:  # pandas would end the cell there without a word.
            raise UserError(
                f"{path}, line {number} holds a zero byte, so the file is damaged or not text. "
                "Save it again, or name its encoding in data.read_options."
            )
    return lines


def _unskipped(lines: Lines, options: ReadOptions) -> Lines:
    """pandas' options that remove lines are applied here, so that the rest keep their numbers."""
    skip = options.get("skiprows") or 0
    skipped = range(skip) if isinstance(skip, int) else set(skip)
    last = max(lines, default=0) - options.get("skipfooter", 0)
    comment = options.get("comment") or ()
    return {
        number: line.removeprefix("\ufeff")
        for number, line in lines.items()
        if number - 1 not in skipped and number <= last and not line.lstrip().startswith(comment)
    }


def _filled(lines: Lines, path: Path) -> tuple[Lines, tuple[str, ...]]:
    """The lines that hold something, and a note if others held empty cells."""
    filled = {n: line for n, line in lines.items() if not re.fullmatch(r'(?:[\s,;|]|"")*', line)}
    empty = [n for n, line in lines.items() if n not in filled and line.strip(" \n")]
    if not empty:
        return filled, ()
    return filled, (f"{path}: skipped {len(empty)} row(s) of empty cells, from line {empty[0]}.",)


def _rows(lines: Lines, options: ReadOptions) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and cells."""
    sep, comment = options["sep"], options.get("comment")
    texts = (line.partition(comment)[0] if comment else line for line in lines.values())
    if sep == layout.SPACES:
        sep, texts = " ", (layout.spaced(text) for text in texts)
    if len(sep) > 1:
        yield from zip(lines, (re.split(sep, text.strip()) for text in texts), strict=True)
        return
    dialect = {key: options[key] for key in DIALECT if key in options}
    reader = csv.reader(texts, delimiter=sep, skipinitialspace=True, **dialect)
    numbers, start = list(lines), 0
    for row in reader:
        yield numbers[start], row
        start = reader.line_num


def _header(sample: dict[int, list[str]], path: Path, options: ReadOptions) -> Header:
    # One more row, an empty one, so that even the last has a row below it.
    numbers, rows = [*sample, max(sample) + 1], [*sample.values(), []]
    at = options.get("header", None if "names" in options else "infer")
    notes = []
    if at is None:
        if first := layout.title_rows_above_data(rows[:-1]):
            notes.append(f"{path}: what is above line {numbers[first]} is read as a title.")
        width = max(layout.width(rows[first]), layout.usual_width(rows[:-1]))
        names = tables.column_names(options.get("names") or range(width), str(path))
        return Header(names, numbers[first], tuple(notes))
    if at == "infer":
        at = layout.title_rows(rows[:-1])
        if not layout.is_header(rows[at], rows[at + 1 :]):
            raise _no_header(path, numbers, rows, at)
        if at or any(map(layout.is_number, rows[at])):
            above = ", and what is above it as a title" if at else ""
            notes.append(f"{path}: line {numbers[at]} is read as the header{above}.")
    is_marked = options["sep"] == layout.SPACES and rows[at][:1] == ["#"]
    if is_marked and len(rows[at]) > len(rows[at + 1]):
        rows[at] = rows[at][1:]  # numpy.savetxt starts its header so.
    names = tables.column_names(options.get("names") or rows[at], f"{path}, line {numbers[at]}")
    return Header(names, numbers[at + 1], tuple(notes))


def _no_header(path: Path, numbers: list[int], rows: list[list[str]], at: int) -> UserError:
    if at:
        return UserError(
            f"{path}, line {numbers[at]}: this row of data has {layout.width(rows[at])} cells, but "
            f"line {numbers[at - 1]} above it has only {layout.width(rows[at - 1])}. Give every "
            "column a name in a header, or set 'skiprows' and 'names' in data.read_options, or "
            "{'header': None} if that line is a title."
        )
    return UserError(
        f"{path} has no header: line {numbers[0]} looks like data. Add one, or set "
        "data.read_options to {'header': None} if there is none, or to {'header': 0} if that line "
        "holds names."
    )


def _check_rows(body: Lines, names: list[str], path: Path, options: ReadOptions) -> dict[int, int]:
    """Each row's length, by its first line. It must have a cell for each name, and no more."""
    named = layout.width(["" if tables.is_unnamed(name) else name for name in names])
    lengths, problems, last = {}, [], max(body)
    for line, row in itertools.islice(_rows(body, options), options.get("nrows")):
        if len(row) < named or layout.width(row[len(names) :]):
            short = f", and ends before column {names[len(row)]!r}" if len(row) < named else ""
            cure = "Mend it, or set 'sep' or 'skiprows' in data.read_options."
            if short and line == last:
                cure = "The file may be truncated. If that line is a footer, remove it."
            problems.append(
                f"{path}, line {line}: the row has {len(row)} cell(s) where the header has "
                f"{named}{short}. {cure}"
            )
        lengths[line] = len(row)
    refuse_all(problems, at_most=5)
    return lengths


def _joined_lines(
    body: Lines, starts: list[int], path: Path, options: ReadOptions
) -> tuple[str, ...]:
    """Two stray quotes make one cell of all the rows between them."""
    inside = body.keys() - starts
    if not inside or "nrows" in options:
        return ()
    return (f"{path}: {len(inside)} line(s), from line {min(inside)}, lie inside a quoted cell.",)


def _parse(body: Lines, names: list[str], widest: int, options: ReadOptions) -> pd.DataFrame:
    """A DataFrame of text, with a column for each cell of the `widest` row."""
    # Lines that are not data become blank, so that pandas' own messages count lines rightly.
    text = "".join(body.get(number, "\n") for number in range(1, max(body) + 1))
    defaults = {"index_col": False, "keep_default_na": False, "skipinitialspace": True}
    names = names[:widest] + [f"Unnamed: {i}" for i in range(len(names), widest)]
    passed = {key: value for key, value in options.items() if key not in APPLIED_HERE}
    arguments = {**defaults, **passed, "names": names, "header": None, "dtype": object}
    with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
        return pd.read_csv(io.BytesIO(text.encode()), **arguments)
