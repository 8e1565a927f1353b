"""CSV and TSV files. pandas cuts them into cells, and is left to guess nothing."""

import csv
import dataclasses
import io
import itertools
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ntk_vs_finite.data import disk, layout, tables
from ntk_vs_finite.data.examples import Origin
from ntk_vs_finite.errors import UserError

SAMPLE = 200  # The lines from which the layout is told.
APPLIED_HERE = ("encoding", "encoding_errors", "skiprows", "header", "decimal", "thousands")
REFUSED = ("on_bad_lines", "chunksize", "iterator", "skip_blank_lines", "compression", "dtype")


def read(path: Path, options: dict[str, Any]) -> tables.Table:
    for key in REFUSED:
        if key in options:
            raise UserError(
                f"data.read_options cannot set {key!r}: every cell is checked. Unset it."
            )
    options = {"sep" if key == "delimiter" else key: value for key, value in options.items()}
    try:
        return _read(path, options)
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, csv.Error) as error:
        raise UserError(
            f"{path} cannot be read as a table: {disk.first_line(error)}. Check that it is whole, "
            "that its quotes are closed, and data.read_options."
        ) from None


def _read(path: Path, options: dict[str, Any]) -> tables.Table:
    lines, notes = _data_lines(path, options)
    sample = list(itertools.islice(lines.items(), SAMPLE))
    if not sample:
        raise UserError(f"{path} holds no table. It needs a header and rows of data.")
    options = {"sep": layout.separator([line for _, line in sample]), **options}
    rows = _cut(dict(sample), options)

    names, first, header_notes = _header(rows, path, options)
    notation = layout.notation(
        {line: row for line, row in rows.items() if line >= first},
        options["sep"],
        options,
        str(path),
    )
    body = {number: line for number, line in lines.items() if number >= first}
    if not body:
        raise UserError(f"{path} has a header, but no rows of data below it.")
    frame = _parse(body, names, path, options)
    origin = Origin(str(path), _first_lines(frame, list(body)), "line")
    _check_ending(body, len(names), path, options)
    table = tables.from_frame(frame, origin, notation)
    return dataclasses.replace(table, notes=notes + header_notes)


def _data_lines(path: Path, options: dict[str, Any]) -> tuple[dict[int, str], tuple[str, ...]]:
    """Lines by their numbers, without empty rows, comments, and those that the user skips."""
    with disk.reading(path, "a text table"):
        data = io.BytesIO(disk.contents(path))
    encoding = options.get("encoding", "utf-8-sig")
    try:
        lines = dict(enumerate(io.TextIOWrapper(data, encoding, options.get("encoding_errors")), 1))
    except UnicodeError:
        raise UserError(
            f"{path} is not {options.get('encoding', 'UTF-8')} text. Save it as UTF-8, or name its "
            "encoding in data.read_options, as in {'encoding': 'cp1252'} or {'encoding': 'utf-16'}."
        ) from None
    skip = options.get("skiprows") or 0
    skipped = range(skip) if isinstance(skip, int) else set(skip)
    comment = options.get("comment") or ()
    kept = {
        number: line.removeprefix("\ufeff")
        for number, line in lines.items()
        if number - 1 not in skipped and line.strip() and not line.lstrip().startswith(comment)
    }
    empty = [number for number, line in kept.items() if re.fullmatch(r'(?:[\s,;|]|"")*', line)]
    for number in empty:
        del kept[number]
    note = f"{path}: skipped {len(empty)} row(s) of empty cells, from line {min(empty, default=0)}."
    return kept, (note,) if empty else ()


def _cut(lines: dict[int, str], options: dict[str, Any]) -> dict[int, list[str]]:
    """A few rows of any widths, by the line on which each starts."""
    sep = options["sep"]
    if len(sep) > 1:
        return {number: re.split(sep, line.strip()) for number, line in lines.items()}
    numbers, rows, start = list(lines), {}, 0
    quote = options.get("quotechar", '"')
    reader = csv.reader(lines.values(), delimiter=sep, quotechar=quote, skipinitialspace=True)
    for row in reader:
        rows[numbers[start]] = row
        start = reader.line_num
    return rows


def _header(
    rows: dict[int, list[str]], path: Path, options: dict[str, Any]
) -> tuple[list[str], int, tuple[str, ...]]:
    """The columns' names, the line on which the data starts, and notes."""
    numbers, cells = [*rows, max(rows) + 1], [*rows.values(), []]
    position = options.get("header", None if "names" in options else "infer")
    notes = []
    if position is None:
        names = options.get("names") or range(max(map(layout.width, cells)))
        return tables.column_names(names, str(path)), numbers[0], ()
    if position == "infer":
        position = layout.title_rows(cells[:-1])
        if not layout.is_header(cells[position], cells[position + 1]):
            raise _no_header(path, numbers, cells, position)
        if position or any(map(layout.is_number, cells[position])):
            above = ", and what is above it as a title" if position else ""
            notes.append(f"{path}: line {numbers[position]} is read as the header{above}.")
    place = f"{path}, line {numbers[position]}"
    names = tables.column_names(options.get("names") or cells[position], place)
    return names, numbers[position + 1], tuple(notes)


def _no_header(path: Path, numbers: list[int], cells: list[list[str]], position: int) -> UserError:
    cure = "{'header': None} if there is none, or to {'header': 0} if those numbers are names"
    if position:
        return UserError(
            f"{path}, line {numbers[position]}: this row of data has "
            f"{layout.width(cells[position])} cells, but line {numbers[position - 1]} above it has "
            f"only {layout.width(cells[position - 1])}. Give every column a name in a header, or "
            "set 'skiprows' and 'names' in data.read_options."
        )
    return UserError(
        f"{path} has no header: line {numbers[0]} holds numbers. Add one, or set "
        f"data.read_options to {cure}."
    )


def _parse(body: dict[int, str], names: list[str], path: Path, options: dict[str, Any]) -> Any:
    """A DataFrame with every cell as text."""
    import pandas as pd

    # Lines that are not data become blank, so that pandas' own messages count lines rightly.
    text = "".join(body.get(number, "\n") for number in range(1, max(body) + 1))
    passed = {key: value for key, value in options.items() if key not in APPLIED_HERE}
    defaults = {"index_col": False, "keep_default_na": False, "skipinitialspace": True}
    arguments = {**defaults, **passed, "names": names, "header": None, "dtype": object}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.ParserWarning)
            warnings.filterwarnings("error", "Length of header", pd.errors.ParserWarning)
            return pd.read_csv(io.BytesIO(text.encode()), **arguments)
    except (pd.errors.ParserError, pd.errors.ParserWarning):
        for line, row in _cut(body, options).items():
            if layout.width(row) > len(names):
                raise UserError(
                    f"{path}, line {line}: the row has {layout.width(row)} cells, but the header "
                    f"has {len(names)}. Mend it, or set 'sep' or 'skiprows' in data.read_options."
                ) from None
        raise


def _first_lines(frame: Any, numbers: list[int]) -> list[int]:
    """The line on which each row starts: a quoted cell may run over several."""
    if len(frame) == len(numbers):
        return numbers
    spans = [1 + "".join(map(str, row)).count("\n") for row in frame.to_numpy()]
    return [numbers[start] for start in np.cumsum([0, *spans], dtype=int)[:-1]]


def _check_ending(body: dict[int, str], columns: int, path: Path, options: dict[str, Any]) -> None:
    last = max(body)
    if body[last].endswith("\n") or "skipfooter" in options or "nrows" in options:
        return
    line, row = _cut(dict(list(body.items())[-SAMPLE:]), options).popitem()
    if len(row) < columns:
        raise UserError(
            f"{path} ends in the middle of line {line}, after {len(row)} of {columns} cells. "
            "It may be truncated: save or copy it again."
        )
