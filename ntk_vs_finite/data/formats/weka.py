"""Reads Weka's ARFF files, dense or sparse.

The liac-arff library does the parsing. It accepts less than Weka does, so each line is first
rewritten into the form that it expects.
"""

import re
from pathlib import Path

import arff
import pandas as pd

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats import text
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables import cells
from ntk_vs_finite.data.tables.table import RawTable, ReadOptions
from ntk_vs_finite.errors import UserError, first_line

# Matches a line up to its comment, which starts at the first % that is not consumed here.
BEFORE_COMMENT = re.compile(
    r"""(?:
        '(?:\\.|[^'\\])*' | "(?:\\.|[^"\\])*"  # quoted text
        | \d%(?=\s*(?:[,}%]|$))                # the percent sign that ends a value such as 5%
        | [^%]
    )*""",
    re.VERBOSE,
)
ATTRIBUTE_NAME = r"""(?i)^(@attribute +('.*?'|".*?"|\S+) +)"""
# liac-arff cuts the fraction off an "integer", which Weka keeps, and it does not know dates.
TYPE_REPLACEMENTS = (
    (ATTRIBUTE_NAME + "integer.*", r"\1real"),
    (ATTRIBUTE_NAME + r"date\b.*", r"\1string"),
)


def read(path: Path, options: ReadOptions) -> RawTable:
    """Reads an ARFF file, gzipped or not. Its nominal attributes are declared categorical.

    Args:
      path: The file.
      options: The value of `data.read_options`. Anything beyond an encoding describes a text
        table, so the file is then read as one.

    Raises:
      UserError: If the file is truncated, or is not valid ARFF.
    """
    if options.keys() - {"encoding", "encoding_errors"}:
        return text.read(path, options)
    with disk.checked_read(path, "an ARFF file", LookupError):
        lines = {n: _normalize(line) for n, line in text.read_lines(path, options).items()}
    data_line = next(
        (n for n, line in lines.items() if line.lower().startswith("@data")), len(lines)
    )
    row_lines = [n for n, line in lines.items() if n > data_line and line]
    if not row_lines:
        raise UserError(f"{path} is truncated or not ARFF: it has no rows below a line @data.")
    num_columns = sum(line.lower().startswith("@attribute") for line in lines.values())
    disk.check_size(path, 8 * len(row_lines) * num_columns)  # Sparse rows become dense ones.
    try:
        contents = arff.load(iter(lines.values()))
    except (arff.ArffException, ValueError, LookupError) as error:
        raise UserError(
            f"{path} is truncated, damaged or not ARFF ({_describe_error(error)}). "
            "Mend or save it again."
        ) from None
    names, types = zip(*contents["attributes"], strict=True)
    frame = pd.DataFrame(contents["data"], columns=names)
    table = RawTable.from_frame(frame, RowOrigin(str(path), row_lines, "line"))
    return table.with_categorical(
        [name for name, kind in zip(table.columns, types, strict=True) if _is_categorical(kind)]
    )


def _is_categorical(attribute_type: str | list[str]) -> bool:
    """A nominal attribute's type lists its values. `{true, false}` is read as a boolean instead."""
    if not isinstance(attribute_type, list):
        return False
    return {str(value).lower() for value in attribute_type} != cells.BOOLEANS.keys()


def _normalize(line: str) -> str:
    """Removes a line's comment, and rewrites the spaces and types that liac-arff would misread."""
    if "%" in line and (content := BEFORE_COMMENT.match(line)):
        line = content[0]
    line = line.strip()
    if line.startswith("@"):
        line = re.sub(r"\s", " ", line)
        for pattern, replacement in TYPE_REPLACEMENTS:
            line = re.sub(pattern, replacement, line)
    elif not re.search("['\"{]", line):  # Weka treats a tab between cells as a comma.
        line = re.sub(r"\s*,\s*|\s*\t\s*", ",", line)
    return line


def _describe_error(error: Exception) -> str:
    """liac-arff puts the faulty cells in a format string, which fails if one holds a `%`."""
    try:
        return first_line(error)
    except (TypeError, ValueError):
        return f"{type(error).__name__} in line {getattr(error, 'line', '?')}"
