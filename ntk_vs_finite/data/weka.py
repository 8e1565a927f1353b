"""Weka's ARFF files."""

import re
from pathlib import Path

import arff
import pandas as pd

from ntk_vs_finite.data import cells, delimited, disk, tables
from ntk_vs_finite.data.examples import Origin
from ntk_vs_finite.errors import UserError

# liac-arff cuts the fraction off an "integer", which Weka keeps, and it knows no dates.
ATTRIBUTE = r"""(?i)^(@attribute +('.*?'|".*?"|\S+) +)"""
RETYPED = ((ATTRIBUTE + "integer.*", r"\1real"), (ATTRIBUTE + r"date\b.*", r"\1string"))
# A comment starts at a % outside quotes, unless that is the percent sign that ends a value.
BEFORE_COMMENT = re.compile(
    r"""(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\d%(?=\s*(?:[,}%]|$))|[^%])*"""
)


def read(path: Path, options: tables.ReadOptions) -> tables.Table:
    if options.keys() - {"encoding", "encoding_errors"}:  # They describe a text table.
        return delimited.read(path, options)
    with disk.reading(path, "an ARFF file", LookupError):
        lines = {n: _mended(line) for n, line in delimited.lines_of(path, options).items()}
    start = next((n for n, line in lines.items() if line.lower().startswith("@data")), len(lines))
    rows = [n for n, line in lines.items() if n > start and line]
    if not rows:
        raise UserError(f"{path} is truncated or not ARFF: it has no rows below a line @data.")
    width = sum(line.lower().startswith("@attribute") for line in lines.values())
    disk.check_size(path, 8 * len(rows) * width)  # A sparse row unpacks to all its cells.
    try:
        contents = arff.load(iter(lines.values()))
    except (arff.ArffException, ValueError, LookupError) as error:
        raise UserError(
            f"{path} is truncated, damaged or not ARFF ({_words(error)}). Mend or save it again."
        ) from None
    names, kinds = zip(*contents["attributes"], strict=True)
    frame = pd.DataFrame(contents["data"], columns=names)
    table = tables.from_frame(frame, Origin(str(path), rows, "line"))
    nominal = [
        name
        for name, kind in zip(table.columns, kinds, strict=True)
        if isinstance(kind, list) and {str(value).lower() for value in kind} != cells.TRUTH.keys()
    ]
    return tables.declare(table, nominal)


def _mended(line: str) -> str:
    if "%" in line and (content := BEFORE_COMMENT.match(line)):
        line = content[0]
    line = line.strip()
    if line.startswith("@"):
        line = re.sub(r"\s", " ", line)
        for pattern, replacement in RETYPED:
            line = re.sub(pattern, replacement, line)
    elif not re.search("['\"{]", line):  # To Weka, a tab between cells is a comma.
        line = re.sub(r"\s*,\s*|\s*\t\s*", ",", line)
    return line


def _words(error: Exception) -> str:
    """liac-arff puts the cells at fault in a format string, which a `%` among them breaks."""
    try:
        return disk.first_line(error)
    except (TypeError, ValueError):
        return f"{type(error).__name__} in line {getattr(error, 'line', '?')}"
