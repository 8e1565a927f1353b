"""Excel workbooks."""

import io
import zipfile

import openpyxl
import pytest
from data_samples import PLOTS
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError

ROWS = [list(PLOTS), *PLOTS.to_numpy().tolist()]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_workbooks(read_file, assert_reads_as_csv):
    assert not assert_reads_as_csv(workbook(plots=ROWS), "t.xlsx").notes
    framed = [["Plots, spring"], [], *([None, *row] for row in ROWS[:9]), []]
    assert_reads_as_csv(
        workbook(plots=framed + [[None, *map(str, row)] for row in ROWS[9:]]), "T.XLSX"
    )
    assert_reads_as_csv(workbook(plots=ROWS), "t.xlsx", {"decimal": ",", "thousands": "."})
    two = workbook(plots=ROWS, old=ROWS[:9])
    assert "'sheet_name'" in assert_reads_as_csv(two, "t.xlsx").notes[0]
    for sheet in ("old", 1):
        assert len(read_file(two, "t.xlsx", {"sheet_name": sheet}).train) == 6


def edited(book, edits, added=()):
    saved, changed = zipfile.ZipFile(io.BytesIO(book)), io.BytesIO()
    parts = {name: saved.read(name).decode() for name in saved.namelist()} | dict(added)
    for old, new in edits.items():
        assert any(old in part for part in parts.values())
        parts = {name: part.replace(old, new) for name, part in parts.items()}
    with zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return changed.getvalue()


def test_a_workbook_that_states_a_wrong_extent(assert_reads_as_csv):
    assert_reads_as_csv(edited(workbook(plots=ROWS), {"A1:E41": "A1:E9"}), "t.xlsx")


def test_a_text_that_a_workbook_stores_once_counts_in_each_cell(
    read_file, assert_reads_as_csv, monkeypatch
):
    edits = {
        '"inlineStr"><is><t>sand</t></is>': '"s"><v>0</v>',
        "</Types>": f'<Override PartName="/texts.xml" ContentType="{SHARED_STRINGS}"/></Types>',
    }
    texts = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{"s" * 30_000}</t></si></sst>'
    book = edited(workbook(plots=ROWS), edits, {"texts.xml": texts})
    assert_reads_as_csv(book, "t.xlsx")
    monkeypatch.setattr(disk, "SIZE_LIMIT", 100_000)
    with pytest.raises(UserError, match="unpacks to at least"):
        read_file(book, "t.xlsx")


def test_workbook_faults(read_file, monkeypatch):
    whole = workbook(plots=ROWS * 20)
    for contents, options, message in (
        (whole[:-50], {}, "is truncated"),
        (whole, {"sheet_name": "x"}, "no sheet 'x'.*'plots'"),
        (workbook(a=[], b=ROWS), {}, "'a' holds no table.*'sheet_name'"),
        (workbook(a=[["About"], ["these plots"]], b=ROWS), {}, "'a' holds no table"),
        (workbook(a=[[], *ROWS, ["sand", "no", "#N/A", 1, 2]]), {}, "line 43, column 'rain_mm'"),
    ):
        with pytest.raises(UserError, match=message):
            read_file(contents, "t.xlsx", options)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 2 * len(whole))
    with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
        read_file(whole, "t.xlsx")
