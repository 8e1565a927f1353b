"""What the first lines of a text table tell: its separator, its header and its decimal mark."""

import collections
import csv
import re
import statistics
from collections.abc import Sequence

from ntk_vs_finite.data.cells import Notation, means_missing
from ntk_vs_finite.data.tables import ReadOptions
from ntk_vs_finite.errors import UserError

SEPARATORS = ("\t", ";", ",", "|")  # On a tie the first wins: commas may be decimal marks.
SPACES = r"\s+"
DECIMAL_COMMA = re.compile(r"(?<!\S)([-+−]?\d+),(\d+([eE][-+]?\d+)?)(?!\S)")


def separator(lines: Sequence[str]) -> str:
    """The one that cuts the most lines into the same number of cells, or else spaces.

    `csv.Sniffer` finds none in a short table with a title, or with a trailing comma on some rows.
    """
    best = max(SEPARATORS, key=lambda sep: _agreement(lines, sep))
    in_spaces = _agreement([spaced(line) for line in lines], " ", skipinitialspace=True)
    # Between spaces, the comma of 1,5 is a decimal mark, and a tab may be only more padding.
    plain = [DECIMAL_COMMA.sub(r"\1.\2", line) if " " in line.strip() else line for line in lines]
    in_best = _agreement(plain, best)
    padded = sum(bool(re.search(r"(?<!\S)[-\d.]+  +[-\d.]+\s", line)) for line in lines)
    doubled = in_best < in_spaces == len(lines) and not any(" " in line for line in lines)
    if best == "\t" and in_spaces >= in_best and (doubled or 2 * padded > len(lines)):
        return SPACES
    return SPACES if in_spaces > in_best and 2 * in_best <= len(lines) else best


def _agreement(lines: Sequence[str], sep: str, skipinitialspace: bool = False) -> int:
    rows = csv.reader(lines, delimiter=sep, skipinitialspace=skipinitialspace)
    try:
        widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    except csv.Error:  # The wrong separator makes one huge cell of a wide table's row.
        return 0
    return max(widths.values(), default=0)


def spaced(line: str) -> str:
    """An aligned line as `csv` can cut it."""
    return line.replace("\t", " ").strip()


def width(row: Sequence[str]) -> int:
    """The cells up to the last that holds something: a spreadsheet pads its title with more."""
    return max((i + 1 for i, cell in enumerate(row) if cell.strip()), default=0)


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    return max(statistics.multimode(map(width, rows)))


def title_rows(rows: Sequence[Sequence[str]]) -> int:
    """How many rows come before the first that is as wide as the table."""
    usual = usual_width(rows)
    return next(i for i, row in enumerate(rows) if width(row) >= usual)


def title_rows_above_data(rows: Sequence[Sequence[str]]) -> int:
    """The same with no header, where a row with a number or with empty last cells is data."""
    usual = usual_width(rows)
    return next(i for i, row in enumerate(rows) if len(row) >= usual or any(map(is_number, row)))


def is_number(cell: str) -> bool:
    return any(Notation(mark).parse(cell.strip()) is not None for mark in ".,")


def is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A header has a word above a number, as `0,1,2,y` has, or else holds no number.

    In a table of words alone, a first row whose words mostly come again below it is data.
    """
    if any(
        is_number(under) and not is_number(cell) and not means_missing(cell.strip())
        for cell, under in zip(row, below[0], strict=False)
    ):
        return True
    again = {
        i for other in below for i, cell in enumerate(other[: len(row)]) if cell == row[i] != ""
    }
    return not any(map(is_number, row)) and 2 * len(again) <= width(row)


def notation(rows: dict[int, list[str]], options: ReadOptions, name: str) -> Notation:
    """The decimal mark that the cells show. `1,234` shows none, since it may be thousands."""
    if "decimal" in options or "thousands" in options:
        thousands = options.get("thousands")
        return Notation(options.get("decimal", "," if thousands == "." else "."), thousands)
    votes: collections.Counter[str] = collections.Counter()
    doubtful = []
    for line, row in rows.items():
        for cell in map(str.strip, row):
            if match := re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,])\d{3}", cell):
                if match[1] == "," or options["sep"] == ";":
                    doubtful.append((line, cell, match[1]))
                else:
                    votes["."] += 1
            elif match := re.fullmatch(r"[-+−]?\d*([.,])\d+([eE][-+]?\d+)?", cell):
                votes[match[1]] += 1
    if doubtful and not votes:
        line, cell, mark = doubtful[0]
        raise UserError(
            f"{name}, line {line}: the {mark!r} in {cell!r} may mark decimals or thousands. Set "
            f"data.read_options to {{'decimal': {mark!r}}} or to {{'thousands': {mark!r}}}."
        )
    return Notation("," if votes[","] > votes["."] else ".")
