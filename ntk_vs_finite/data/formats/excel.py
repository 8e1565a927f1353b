"""Reads a sheet of an Excel workbook.

The sheet's rows are written out as lines of CSV and parsed as a text table, so that titles, headers
and `data.read_options` work in the same way for both.
"""

import csv
import dataclasses
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import openpyxl

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats import text, text_layout
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.tables.table import RawTable, ReadOptions
from ntk_vs_finite.errors import UserError


def read(path: Path, options: ReadOptions) -> RawTable:
    """Reads one sheet of a workbook. A formula gives the value that was saved with it.

    Args:
      path: The `.xlsx` or `.xlsm` file.
      options: The value of `data.read_options`. 'sheet_name' picks a sheet by name or by index,
        and by default the first visible one is read. The rest are as for a text table.

    Raises:
      UserError: If the workbook is damaged, or the sheet does not exist or holds no table.
    """
    options = dict(options)
    wanted = options.pop("sheet_name", None)
    with (
        disk.checked_read(path, "an Excel workbook", LookupError, SyntaxError, TypeError),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),  # openpyxl warns of styles, which hold no data.
    ):
        disk.check_size(path, sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()))
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        names = [sheet.title for sheet in sheets]
        if wanted is None:
            sheet = next((sheet for sheet in sheets if sheet.sheet_state == "visible"), sheets[0])
        elif wanted in names or wanted in range(len(names)):
            sheet = sheets[names.index(wanted) if wanted in names else wanted]
        else:
            raise UserError(f"{path} has no sheet {wanted!r}. Its sheets are {quote_names(names)}.")
        sheet.reset_dimensions()  # Some programs state a wrong extent, which would cut rows off.
        decimal = text_layout.detect_number_format({}, path, options).decimal
        lines = _to_csv_lines(sheet.values, path, decimal)

    notes: tuple[str, ...] = ()
    if wanted is None and len(names) > 1:
        advice = (
            f"Its sheets are {quote_names(names)}; 'sheet_name' in data.read_options names another."
        )
        if all(text_layout.filled_width(row) < 2 for row in csv.reader(lines.values())):
            raise UserError(f"{path}: the sheet {sheet.title!r} holds no table. {advice}")
        notes = (f"{path}: the sheet {sheet.title!r} is read. {advice}",)
    table = text.parse_lines(lines, path, {**options, "sep": ","})
    return dataclasses.replace(table, notes=notes + table.notes)


def _to_csv_lines(rows: Iterable[Sequence[object]], path: Path, decimal: str) -> text.NumberedLines:
    """Writes each filled row as CSV. Numbers get the `decimal` mark that cells of text use."""
    filled_rows, width, characters = {}, 0, 0
    for number, row in enumerate(rows, 1):
        if any(cell is not None for cell in row):
            filled_rows[number], width = row, max(width, len(row))
            # A workbook stores a text once, however many cells hold it, so its size tells little.
            characters += sum(len(cell) for cell in row if isinstance(cell, str))
            size = max(characters, 8 * len(filled_rows) * width)
            disk.check_size(path, size, "unpacks to at least")
    lines = {}
    for number, row in filled_rows.items():
        line = io.StringIO()
        cells = [repr(c).replace(".", decimal) if isinstance(c, float) else c for c in row]
        csv.writer(line, lineterminator="\n").writerow([*cells, *[None] * (width - len(row))])
        lines[number] = line.getvalue()
    return lines
