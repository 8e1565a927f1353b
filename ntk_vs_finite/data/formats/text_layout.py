"""Works out a text table's separator, header and decimal mark from its first rows."""

import collections
import csv
import re
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ntk_vs_finite.data.tables.cells import NumberFormat, means_missing
from ntk_vs_finite.data.tables.table import ReadOptions, column_names
from ntk_vs_finite.errors import UserError

NumberedRows = dict[int, list[str]]  # The cells of each row, by the number of its first line.

SEPARATORS = ("\t", ";", ",", "|")  # On a tie the first wins, since commas may be decimal marks.
WHITESPACE = r"\s+"  # The separator of aligned columns, as pandas spells it.
DECIMAL_COMMA = re.compile(r"(?<!\S)([-+−]?\d+),(\d+([eE][-+]?\d+)?)(?!\S)")
PADDED_NUMBERS = re.compile(r"(?<!\S)[-\d.]+  +[-\d.]+\s")


class TextHeader(NamedTuple):
    """A table's column names, the line on which its data begins, and notes for the user."""

    names: list[str]
    first_data_line: int
    notes: tuple[str, ...] = ()


def detect_separator(lines: Sequence[str]) -> str:
    """Returns the separator that cuts the most lines into equally many cells.

    The result is one of `SEPARATORS`, or `WHITESPACE`. `csv.Sniffer` is not used, since it finds no
    separator in a short table with a title, or with a trailing comma on some rows.
    """
    best = max(SEPARATORS, key=lambda separator: _consistent_lines(lines, separator))
    spaced = [tabs_to_spaces(line) for line in lines]
    spaces_score = _consistent_lines(spaced, " ", skipinitialspace=True)
    # Between spaces, the comma of 1,5 is a decimal mark, and must not count as a separator.
    dotted = [DECIMAL_COMMA.sub(r"\1.\2", line) if " " in line.strip() else line for line in lines]
    best_score = _consistent_lines(dotted, best)
    if best == "\t" and spaces_score >= best_score:
        # Tabs count as padding, like spaces, if some are doubled to align the columns, or if
        # most lines also pad their numbers with spaces.
        has_spaces = any(" " in line for line in lines)
        doubled_tabs = best_score < spaces_score == len(lines) and not has_spaces
        padded_lines = sum(bool(PADDED_NUMBERS.search(line)) for line in lines)
        if doubled_tabs or 2 * padded_lines > len(lines):
            return WHITESPACE
    return WHITESPACE if spaces_score > best_score and 2 * best_score <= len(lines) else best


def detect_header(sample: NumberedRows, path: Path, options: ReadOptions) -> TextHeader:
    """Finds the column names and the first line of data, below any title.

    Args:
      sample: The table's first rows.
      path: The file, for messages.
      options: The value of `data.read_options`, with 'sep' filled in. 'header' and 'names' mean
        what they do in `pandas.read_csv`.

    Raises:
      UserError: If the table seems to have no header and `options` does not say so.
    """
    # An empty row is added, so that even the last row has one below it.
    lines, rows = [*sample, max(sample) + 1], [*sample.values(), []]
    header_row = options.get("header", None if "names" in options else "infer")
    if header_row is None:
        return _without_header(sample, path, options)
    notes = []
    if header_row == "infer":
        usual = _usual_width(rows[:-1])
        header_row = next(i for i, row in enumerate(rows) if filled_width(row) >= usual)
        if not _is_header(rows[header_row], rows[header_row + 1 :]):
            raise _no_header_error(path, lines, rows, header_row)
        if header_row or any(map(_is_number, rows[header_row])):
            title = ", and what is above it as a title" if header_row else ""
            notes.append(f"{path}: line {lines[header_row]} is read as the header{title}.")
    header = rows[header_row]
    starts_with_hash = options["sep"] == WHITESPACE and header[:1] == ["#"]
    if starts_with_hash and len(header) > len(rows[header_row + 1]):
        header = header[1:]  # numpy.savetxt writes a "#" before its header.
    names = column_names(options.get("names") or header, f"{path}, line {lines[header_row]}")
    return TextHeader(names, lines[header_row + 1], tuple(notes))


def detect_number_format(sample: NumberedRows, path: Path, options: ReadOptions) -> NumberFormat:
    """Returns the number format that `options` gives, or else the one most cells in `sample` use.

    Raises:
      UserError: If the only evidence is cells such as `1,234`, where the mark may be thousands.
    """
    if "decimal" in options or "thousands" in options:
        thousands = options.get("thousands")
        return NumberFormat(options.get("decimal", "," if thousands == "." else "."), thousands)
    votes: collections.Counter[str] = collections.Counter()
    ambiguous = []
    for line, row in sample.items():
        for cell in map(str.strip, row):
            if match := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", cell):
                if match[1] == "," or options["sep"] == ";":
                    ambiguous.append((line, cell, match[1]))
                else:
                    votes["."] += 1
            elif match := re.fullmatch(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?", cell):
                votes[match[1]] += 1
    if ambiguous and not votes:
        line, cell, mark = ambiguous[0]
        raise UserError(
            f"{path}, line {line}: the {mark!r} in {cell!r} may mark decimals or thousands. Set "
            f"data.read_options to {{'decimal': {mark!r}}} or to {{'thousands': {mark!r}}}."
        )
    return NumberFormat("," if votes[","] > votes["."] else ".")


def tabs_to_spaces(line: str) -> str:
    """Returns a line of aligned columns in a form that the `csv` module can cut at spaces."""
    return line.replace("\t", " ").strip()


def filled_width(row: Sequence[str]) -> int:
    """Returns a row's length without its trailing empty cells, which spreadsheets add."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def _consistent_lines(lines: Sequence[str], separator: str, skipinitialspace: bool = False) -> int:
    """Counts the lines that `separator` cuts into the commonest number of cells above one."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=skipinitialspace)
    try:
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:  # The wrong separator makes one huge cell of a wide table's row.
        return 0
    return max(widths.values(), default=0)


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Returns the commonest `filled_width` of the rows, or the largest of those that tie."""
    return max(statistics.multimode(map(filled_width, rows)))


def _is_number(cell: str) -> bool:
    return any(NumberFormat(mark).parse(cell.strip()) is not None for mark in ".,")


def _without_header(sample: NumberedRows, path: Path, options: ReadOptions) -> TextHeader:
    """Returns the `TextHeader` of a table that has no header row.

    The columns are numbered, unless `options` names them. Short rows at the top that hold no number
    are taken as a title.
    """
    lines, rows = list(sample), list(sample.values())
    usual = _usual_width(rows)
    first = next(i for i, row in enumerate(rows) if len(row) >= usual or any(map(_is_number, row)))
    notes = (f"{path}: what is above line {lines[first]} is read as a title.",) if first else ()
    width = max(filled_width(rows[first]), usual)
    names = column_names(options.get("names") or range(width), str(path))
    return TextHeader(names, lines[first], notes)


def _is_header(row: Sequence[str], rows_below: Sequence[Sequence[str]]) -> bool:
    """Returns whether a row names the columns, and is not data.

    A header has a word above a number, as `0,1,2,y` has. Failing that, it must hold no number, and
    at most half of its words may come again lower in their columns.
    """
    if any(
        _is_number(below) and not _is_number(cell) and not means_missing(cell.strip())
        for cell, below in zip(row, rows_below[0], strict=False)
    ):
        return True
    repeated = {
        i
        for other in rows_below
        for i, cell in enumerate(other[: len(row)])
        if cell and cell == row[i]
    }
    return not any(map(_is_number, row)) and 2 * len(repeated) <= filled_width(row)


def _no_header_error(path: Path, lines: list[int], rows: list[list[str]], row: int) -> UserError:
    """Returns the error for a table whose first full row, with index `row`, holds data."""
    if row:
        return UserError(
            f"{path}, line {lines[row]}: this row of data has {filled_width(rows[row])} cells, but "
            f"line {lines[row - 1]} above it has only {filled_width(rows[row - 1])}. Give every "
            "column a name in a header, or set 'skiprows' and 'names' in data.read_options, or "
            "{'header': None} if that line is a title."
        )
    return UserError(
        f"{path} has no header: line {lines[0]} looks like data. Add one, or set "
        "data.read_options to {'header': None} if there is none, or to {'header': 0} if that line "
        "holds names."
    )
