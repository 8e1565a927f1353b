"""Reads text tables: CSV, TSV, and columns aligned with spaces.

pandas cuts the text into cells, but is told the separator and the header, which `text_layout`
works out. The `csv` module checks the rows first, because pandas silently pads or shifts a row that
has the wrong number of cells, and cannot say which line a row came from.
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

import pandas as pd

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats import text_layout, unsupported
from ntk_vs_finite.data.messages import raise_problems
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables.table import RawTable, ReadOptions, is_unnamed
from ntk_vs_finite.errors import UserError, first_line

NumberedLines = dict[int, str]  # The text of each line, by its number as an editor shows it.

SAMPLE_ROWS = 200  # The number of rows used to detect the separator, header and decimal mark.
# These entries of `data.read_options` are given to the `csv` module as well as to pandas.
CSV_OPTIONS = ("quotechar", "escapechar", "doublequote", "quoting")
# These are applied by this module, and so are withheld from pandas.
LOCAL_OPTIONS = ("encoding", "encoding_errors", "skiprows", "skipfooter", "decimal", "thousands")
# These would let pandas skip or convert cells unchecked.
FORBIDDEN_OPTIONS = (
    "on_bad_lines",
    "chunksize",
    "iterator",
    "skip_blank_lines",
    "compression",
    "dtype",
)


def read(path: Path, options: ReadOptions) -> RawTable:
    """Reads a text file, gzipped or not, as a table whose cells are all text.

    Args:
      path: The file.
      options: The value of `data.read_options`: keyword arguments of `pandas.read_csv`.

    Raises:
      UserError: If the file is not a table, or a row has more or fewer cells than the header.
    """
    with _explaining_parse_errors(path):
        return parse_lines(read_lines(path, options), path, options)


def read_lines(path: Path, options: ReadOptions) -> NumberedLines:
    """Returns a file's lines, decoded as UTF-8 unless `options` names another encoding."""
    data = io.BytesIO(disk.read_bytes(path))
    encoding = options.get("encoding", "utf-8-sig")
    try:
        lines = dict(enumerate(io.TextIOWrapper(data, encoding, options.get("encoding_errors")), 1))
    except UnicodeError:
        raise UserError(
            f"{path} is not {options.get('encoding', 'UTF-8')} text. Save it as UTF-8, or name its "
            "encoding in data.read_options, as in {'encoding': 'cp1252'} or {'encoding': 'utf-16'}."
        ) from None
    for number, line in lines.items():
        if "\0" in line:  # pandas would silently end the cell there.
            raise UserError(
                f"{path}, line {number} holds a zero byte, so the file is damaged or not text. "
                "Save it again, or name its encoding in data.read_options."
            )
    return lines


def parse_lines(lines: NumberedLines, path: Path, options: ReadOptions) -> RawTable:
    """Parses lines of text as a table whose cells are all text.

    Args:
      lines: The text of each line by its number, as `read_lines` returns it.
      path: The file that they came from, for messages.
      options: The value of `data.read_options`: keyword arguments of `pandas.read_csv`.

    Raises:
      UserError: As `read` does, or if `options` has one of `FORBIDDEN_OPTIONS`.
    """
    for key in FORBIDDEN_OPTIONS:
        if key in options:
            raise UserError(
                f"data.read_options cannot set {key!r}: every row is checked. Unset it."
            )
    options = {"sep" if key == "delimiter" else key: value for key, value in options.items()}
    with _explaining_parse_errors(path):
        return _parse_table(lines, path, options)


@contextlib.contextmanager
def _explaining_parse_errors(path: Path) -> Iterator[None]:
    """Turns the errors of pandas and of the `csv` module into `UserError`s."""
    try:
        yield
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, csv.Error, re.error) as error:
        raise UserError(
            f"{path} cannot be read as a table: {first_line(error)}. Check that it is whole, "
            "that its quotes are closed, and data.read_options."
        ) from None


def _parse_table(lines: NumberedLines, path: Path, options: ReadOptions) -> RawTable:
    lines, blank_notes = _drop_blank_lines(_drop_skipped_lines(lines, options), path)
    if not lines:
        raise UserError(f"{path} holds no table. It needs a header and rows of data.")
    if not options.get("sep"):
        first_lines = list(itertools.islice(lines.values(), SAMPLE_ROWS))
        unsupported.check_text(path, first_lines)
        options = {**options, "sep": text_layout.detect_separator(first_lines)}
    sample = dict(itertools.islice(_split_rows(lines, options), SAMPLE_ROWS))
    header = text_layout.detect_header(sample, path, options)
    body = {number: line for number, line in lines.items() if number >= header.first_data_line}
    if not body:
        raise UserError(f"{path} has a header, but no rows of data below it.")

    row_lengths = _check_row_lengths(body, header.names, path, options)
    row_lines = list(row_lengths)
    body_sample = {number: row for number, row in sample.items() if number in body}
    table = RawTable.from_frame(
        _to_frame(body, header.names, max(row_lengths.values()), options),
        RowOrigin(str(path), row_lines, "line"),
        text_layout.detect_number_format(body_sample, path, options),
    )
    notes = blank_notes + header.notes + _multiline_cell_notes(body, row_lines, path, options)
    return dataclasses.replace(table, notes=notes)


def _drop_skipped_lines(lines: NumberedLines, options: ReadOptions) -> NumberedLines:
    """Applies 'skiprows', 'skipfooter' and 'comment'. The other lines keep their numbers."""
    skiprows = options.get("skiprows") or 0
    skipped = range(skiprows) if isinstance(skiprows, int) else set(skiprows)
    last = max(lines, default=0) - options.get("skipfooter", 0)
    comment = options.get("comment") or ()
    return {
        number: line.removeprefix("\ufeff")
        for number, line in lines.items()
        if number - 1 not in skipped and number <= last and not line.lstrip().startswith(comment)
    }


def _drop_blank_lines(lines: NumberedLines, path: Path) -> tuple[NumberedLines, tuple[str, ...]]:
    """Returns the lines that hold a value, and a note if any others were rows of empty cells."""
    filled = {n: line for n, line in lines.items() if not re.fullmatch(r'(?:[\s,;|]|"")*', line)}
    empty = [n for n, line in lines.items() if n not in filled and line.strip(" \n")]
    if not empty:
        return filled, ()
    return filled, (f"{path}: skipped {len(empty)} row(s) of empty cells, from line {empty[0]}.",)


def _split_rows(lines: NumberedLines, options: ReadOptions) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's first line number and its cells. A quoted cell may span several lines."""
    separator, comment = options["sep"], options.get("comment")
    texts = (line.partition(comment)[0] if comment else line for line in lines.values())
    if separator == text_layout.WHITESPACE:
        separator, texts = " ", (text_layout.tabs_to_spaces(text) for text in texts)
    if len(separator) > 1:  # As in pandas, a longer separator is a regular expression.
        yield from zip(lines, (re.split(separator, text.strip()) for text in texts), strict=True)
        return
    dialect = {key: options[key] for key in CSV_OPTIONS if key in options}
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True, **dialect)
    line_numbers, lines_read = list(lines), 0
    for row in reader:
        yield line_numbers[lines_read], row
        lines_read = reader.line_num


def _check_row_lengths(
    body: NumberedLines, names: list[str], path: Path, options: ReadOptions
) -> dict[int, int]:
    """Checks the rows against the header, and returns their cell counts by line number."""
    header_width = text_layout.filled_width(["" if is_unnamed(name) else name for name in names])
    lengths, problems, last_line = {}, [], max(body)
    for line, row in itertools.islice(_split_rows(body, options), options.get("nrows")):
        too_short = len(row) < header_width
        if too_short or text_layout.filled_width(row[len(names) :]):
            ending = f", and ends before column {names[len(row)]!r}" if too_short else ""
            advice = "Mend it, or set 'sep' or 'skiprows' in data.read_options."
            if too_short and line == last_line:
                advice = "The file may be truncated. If that line is a footer, remove it."
            problems.append(
                f"{path}, line {line}: the row has {len(row)} cell(s) where the header has "
                f"{header_width}{ending}. {advice}"
            )
        lengths[line] = len(row)
    raise_problems(problems, at_most=5)
    return lengths


def _multiline_cell_notes(
    body: NumberedLines, row_lines: list[int], path: Path, options: ReadOptions
) -> tuple[str, ...]:
    """Returns a note if a cell spans lines, since two stray quotes swallow the rows between."""
    inside = body.keys() - row_lines
    if not inside or "nrows" in options:
        return ()
    return (f"{path}: {len(inside)} line(s), from line {min(inside)}, lie inside a quoted cell.",)


def _to_frame(
    body: NumberedLines, names: list[str], num_columns: int, options: ReadOptions
) -> pd.DataFrame:
    """Has pandas cut the rows of data into `num_columns` columns of text."""
    # Lines that are not data become blank, so that pandas' own messages count lines rightly.
    text = "".join(body.get(number, "\n") for number in range(1, max(body) + 1))
    defaults = {"index_col": False, "keep_default_na": False, "skipinitialspace": True}
    names = names[:num_columns] + [f"Unnamed: {i}" for i in range(len(names), num_columns)]
    user_options = {key: value for key, value in options.items() if key not in LOCAL_OPTIONS}
    arguments = {**defaults, **user_options, "names": names, "header": None, "dtype": object}
    with warnings.catch_warnings(action="ignore", category=pd.errors.ParserWarning):
        return pd.read_csv(io.BytesIO(text.encode()), **arguments)
