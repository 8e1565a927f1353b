"""Excel workbooks. A sheet's rows become lines of CSV, and are then read as a text table's are."""

import csv
import dataclasses
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import openpyxl

from ntk_vs_finite.data import delimited, disk, layout, tables
from ntk_vs_finite.data.examples import listing
from ntk_vs_finite.errors import UserError


def read(path: Path, options: tables.ReadOptions) -> tables.Table:
    options = dict(options)
    wanted = options.pop("sheet_name", None)
    with (
        disk.reading(path, "an Excel workbook", LookupError, SyntaxError, TypeError),
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),  # Of styles and extensions, which hold no data.
    ):
        disk.check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        names = [sheet.title for sheet in sheets]
        if wanted is None:
            sheet = next((sheet for sheet in sheets if sheet.sheet_state == "visible"), sheets[0])
        elif wanted in names or wanted in range(len(names)):
            sheet = sheets[names.index(wanted) if wanted in names else wanted]
        else:
            raise UserError(f"{path} has no sheet {wanted!r}. Its sheets are {listing(names)}.")
        sheet.reset_dimensions()  # Some programs state a wrong extent, which would cut rows off.
        lines = _lines(sheet.values, path, layout.notation({}, options, str(path)).decimal)
    others = f"Its sheets are {listing(names)}; 'sheet_name' in data.read_options names another."
    is_clear = wanted is not None or len(names) == 1
    notes = () if is_clear else (f"{path}: the sheet {sheet.title!r} is read. {others}",)
    if notes and all(layout.width(row) < 2 for row in csv.reader(lines.values())):
        raise UserError(f"{path}: the sheet {sheet.title!r} holds no table. {others}")
    table = delimited.from_lines(lines, path, {**options, "sep": ","})
    return dataclasses.replace(table, notes=notes + table.notes)


def _lines(rows: Iterable[Sequence[object]], path: Path, decimal: str) -> delimited.Lines:
    """Numbers get the `decimal` mark that the user gave for the cells of text."""
    filled, width, letters = {}, 0, 0
    for number, row in enumerate(rows, 1):
        if any(cell is not None for cell in row):
            filled[number], width = row, max(width, len(row))
            # A workbook stores a text once, however many cells hold it.
            letters += sum(len(cell) for cell in row if isinstance(cell, str))
            disk.check_size(path, max(letters, 8 * len(filled) * width), "unpacks to at least")
    lines = {}
    for number, row in filled.items():
        line = io.StringIO()
        cells = [repr(c).replace(".", decimal) if isinstance(c, float) else c for c in row]
        csv.writer(line, lineterminator="\n").writerow([*cells, *[None] * (width - len(row))])
        lines[number] = line.getvalue()
    return lines
