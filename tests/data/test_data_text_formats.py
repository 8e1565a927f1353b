"""One table with text in it, in each format and as people save it."""

import gzip
import io
import zipfile

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from support import DATA

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError

CSV = (DATA / "cases" / "categories.csv").read_text().replace("loam", "löss")
FRAME = pd.read_csv(io.StringIO(CSV))
ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
ALIGNED = FRAME.to_string(index=False) + "\n"
ARFF = (
    "@relation plots\n@attribute soil {sand,löss,clay}\n@attribute shaded string\n"
    "@attribute 'rain mm' numeric\n@attribute\tph\tinteger\n@attribute yield real\n@data\n"
) + CSV.partition("\n")[2]
TEXTS = {"t.csv": CSV, "t.data": ALIGNED, "t.arff": ARFF}


@pytest.fixture
def read(tmp_path):
    def read(contents, file, options=None, **keys):
        path = tmp_path / file
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        options = tuple((options or {}).items())
        return load(DataSettings("file", str(path), read_options=options, **keys))

    return read


@pytest.fixture
def same(read):
    """Asserts that a file gives the clean CSV's arrays."""

    def same(*arguments, **keys):
        ours, clean = read(*arguments, **keys), read(CSV, "clean.csv")
        for split in ("train", "test"):
            assert_array_equal(ours.split(split).x, clean.split(split).x)
            assert_array_equal(ours.split(split).y, clean.split(split).y)
        return ours

    return same


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


WAYS = {
    "clean": str,
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "title": lambda text: "Plots, spring\n\n" + text,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("file", TEXTS)
def test_ways_to_save_text(same, file, way):
    same(WAYS[way](TEXTS[file]), file)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("file", TEXTS)
def test_another_encoding_needs_its_setting(read, same, file, encoding):
    with pytest.raises(UserError, match=r"data\.read_options.*'encoding'"):
        read(TEXTS[file].encode(encoding), file)
    same(TEXTS[file].encode(encoding), file, {"encoding": encoding})


@pytest.mark.parametrize(
    ("text", "file"),
    [
        (CSV.replace(",", ";").replace(".", ","), "t.csv"),
        (CSV.replace(",", "\t").replace("sand", "sand and grit"), "t.txt"),
        (CSV.replace(",", " "), "t.txt"),
        (ALIGNED.replace(".", ","), "t.txt"),
        (ALIGNED.replace("sand", '"sand and grit"'), "t.txt"),
        (ALIGNED.replace("    yes", "\tyes").replace("     no", "\tno"), "t.txt"),
        (CSV.replace(",", "\t").replace("sand\tyes", "sand\t\tyes"), "t.txt"),
        ("# " + CSV.replace(",", " "), "t.txt"),
        (ARFF.replace("sand", "'sand, 5%'").replace(",yes,", " , yes , "), "t.arff"),
        (ARFF.replace("\nsand", "\n% A remark.\nsand"), "t.arff"),
        (ARFF.replace(",yes,", "\tyes\t"), "t.arff"),
    ],
    ids=range(11),
)
def test_separators_and_quotes(same, text, file):
    same(text, file)


@pytest.mark.parametrize("file", TEXTS)
def test_gzipped_truncated_and_too_large(read, same, monkeypatch, file):
    text = TEXTS[file]
    same(gzip.compress(text.encode()), f"{file}.gz")
    with pytest.raises(UserError, match="truncated"):
        read(text[:-11], file)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 5000)
    with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
        read(gzip.compress((text + "\n" * 5000).encode()), f"{file}.gz")


def test_a_table_of_words_with_no_header_keeps_its_first_row(read):
    text = FRAME[["soil", "shaded"]].to_csv(index=False, header=False)
    with pytest.raises(UserError, match="has no header"):
        read(text, "t.data")
    data = read(text, "t.data", {"header": None})
    assert len(data.train) + len(data.test) == len(FRAME)


@pytest.mark.parametrize("file", ["t.csv", "t.data"])
def test_a_title_above_rows_with_no_header(read, same, file):
    text = "|Plots in spring\n" + TEXTS[file].partition("\n")[2]
    with pytest.raises(UserError, match="'header': None"):
        read(text, file)
    assert "above line 2" in same(text, file, {"header": None}).notes[0]


@pytest.mark.parametrize(
    ("first", "message"), [("sand,no,,,", "line 1, column '4'"), ("sand,no,5", "line 1: the row")]
)
def test_a_first_row_that_lacks_cells_is_no_title(read, first, message):
    with pytest.raises(UserError, match=message):
        read(first + CSV[CSV.index("\n") :], "t.csv", {"header": None})


def test_a_row_of_sums_is_noted(read, same):
    text = CSV + "Total,,{:.0f},{:.1f},{:.2f}\n".format(*FRAME.iloc[:, 2:].sum())
    assert "line 42 looks like the sum" in read(text, "t.csv", missing="mean").notes[0]
    assert not same(text, "t.csv", {"skipfooter": 1}).notes


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (FRAME.to_json(orient="records", lines=True), "JSON"),
        (FRAME.to_json(orient="records", indent=2), "JSON"),
        ("<!DOCTYPE html>\n" + FRAME.to_html(), "a web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 9\n", "a Git LFS"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 0.5\n", "a Matrix Market"),
        ("% Plots\n\n" + ARFF, r"ARFF.*\.arff"),
    ],
    ids=range(6),
)
def test_other_text_is_refused_by_its_real_name(read, text, name):
    with pytest.raises(UserError, match=f"t.csv is {name}"):
        read(text, "t.csv")


def test_a_very_wide_table(read):
    rows = [[f"gene number {i:0140}" for i in range(1000)], *([i] * 1000 for i in range(5))]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert read(text, "t.csv").train.x.shape == (3, 999)


SPARSE = "@relation r\n@attribute a real\n@attribute b {1,2,3}\n@attribute c {10,2}\n@data\n"


def test_arff_s_sparse_rows_and_nominal_numbers(read, tmp_path, monkeypatch):
    rows = "{0 1.5}\n{1 3, 2 2}\n{0 -1, 1 2}\n{2 2}\n"
    data = read(SPARSE + rows, "t.arff", test_path=str(tmp_path / "t.arff"), standardize=False)
    assert data.train.x.tolist() == [[1.5, 1, 0, 0], [0, 0, 0, 1], [-1, 0, 1, 0], [0, 1, 0, 0]]
    assert (data.classes, data.train.labels.tolist()) == (("2", "10"), [1, 0, 1, 0])
    monkeypatch.setattr(disk, "SIZE_LIMIT", 1000)
    with pytest.raises(UserError, match="unpacks to"):
        read(SPARSE + "{}\n" * 100, "t.arff")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARFF.replace("sand,yes,593", "?,yes,?"), r"(?s)line 9, column 'soil'.*'rain mm'.*missing"),
        (ARFF.replace("sand,yes,593", "5%,yes,593"), "line 9"),
        (ARFF.replace("sand,yes,593", "sand,yes,593,1"), "line 9"),
        (ARFF[:60], "truncated"),
    ],
    ids=range(4),
)
def test_arff_faults(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text, "t.arff")


def test_workbooks(read, same):
    assert not same(workbook(plots=ROWS), "t.xlsx").notes
    framed = [["Plots, spring"], [], *([None, *row] for row in ROWS[:9]), []]
    same(workbook(plots=framed + [[None, *map(str, row)] for row in ROWS[9:]]), "T.XLSX")
    same(workbook(plots=ROWS), "t.xlsx", {"decimal": ",", "thousands": "."})
    two = workbook(plots=ROWS, old=ROWS[:9])
    assert "'sheet_name'" in same(two, "t.xlsx").notes[0]
    for sheet in ("old", 1):
        assert len(read(two, "t.xlsx", {"sheet_name": sheet}).train) == 6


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


def test_a_workbook_that_states_a_wrong_extent(same):
    same(edited(workbook(plots=ROWS), {"A1:E41": "A1:E9"}), "t.xlsx")


def test_a_text_that_a_workbook_stores_once_counts_in_each_cell(read, same, monkeypatch):
    edits = {
        '"inlineStr"><is><t>sand</t></is>': '"s"><v>0</v>',
        "</Types>": f'<Override PartName="/texts.xml" ContentType="{SHARED_STRINGS}"/></Types>',
    }
    texts = f'<sst xmlns="{SHEET_MAIN_NS}"><si><t>{"s" * 30_000}</t></si></sst>'
    book = edited(workbook(plots=ROWS), edits, {"texts.xml": texts})
    same(book, "t.xlsx")
    monkeypatch.setattr(disk, "SIZE_LIMIT", 100_000)
    with pytest.raises(UserError, match="unpacks to at least"):
        read(book, "t.xlsx")


def test_workbook_faults(read, monkeypatch):
    whole = workbook(plots=ROWS * 20)
    for contents, options, message in (
        (whole[:-50], {}, "truncated"),
        (whole, {"sheet_name": "x"}, "no sheet 'x'.*'plots'"),
        (workbook(a=[], b=ROWS), {}, "'a' holds no table.*'sheet_name'"),
        (workbook(a=[["About"], ["these plots"]], b=ROWS), {}, "'a' holds no table"),
        (workbook(a=[[], *ROWS, ["sand", "no", "#N/A", 1, 2]]), {}, "line 43, column 'rain_mm'"),
    ):
        with pytest.raises(UserError, match=message):
            read(contents, "t.xlsx", options)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 2 * len(whole))
    with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
        read(whole, "t.xlsx")
