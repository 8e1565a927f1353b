import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError

DATA = Path(__file__).parents[1] / "fixtures"
CLEAN = "a,b,y\n1.5,-2,0.25\n3,4.125,-1\n0.1,1e3,2.5\n7,8,9\n"
BODY = CLEAN.partition("\n")[2]
X = [[1.5, -2], [3, 4.125], [0.1, 1000], [7, 8]]
Y = [[0.25], [-1], [2.5], [9]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture
def read(tmp_path):
    """Loads a file's contents as they are: as both splits, unless a test file is given."""

    def read(train, test=None, file="t.csv", options=None, **keys):
        paths = {
            "path": tmp_path / file,
            "test_path": tmp_path / (file if test is None else "u.csv"),
        }
        for path, text in zip(
            paths.values(), (train, train if test is None else test), strict=True
        ):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        keys = {key: str(path) for key, path in paths.items()} | keys
        options = tuple((options or {}).items())
        return load(DataSettings(name="file", standardize=False, read_options=options, **keys))

    return read


def assert_clean(data):
    for split in (data.train, data.test):
        assert (split.x.tolist(), split.y.tolist()) == (X, Y)
        assert split.x.dtype == split.y.dtype == np.float64


def labelled(*labels):
    return "a,kind\n" + "".join(f"{i / 2},{label}\n" for i, label in enumerate(labels))


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "quoted decimal commas": '"' + EUROPEAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "no last newline": CLEAN.strip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "spaces": CLEAN.replace(",", " , "),
    "upper case": CLEAN.upper(),
    "margin": CLEAN.replace("\n", ",,\n"),
    "margin in the header only": "a,b,y,\n" + BODY,
    "margin in the rows only": "a,b,y\n" + BODY.replace("\n", ",\n"),
    "margin in one row": CLEAN.replace("-1\n", "-1,,\n"),
    "wrapped name": '"a\n(mm)",b,y\n' + BODY,
}
NOTED = {
    "empty rows": (CLEAN.replace("\n3,", "\n,,\n3,"), "1 row(s) of empty cells, from line 3"),
    "title": ("Plot 3, spring\n\n" + CLEAN, "line 3 is read as the header"),
    "padded title": ("Plot 3, May, 2020;;\n" + EUROPEAN, "line 2 is read as the header"),
    "numbers as names": ("0,1,y\n" + BODY, "line 1 is read as the header"),
    "index": (FRAME.set_axis([9, 2, 4, 0]).to_csv(), "an index, is left out"),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, form):
    data = read(FORMS[form], target=("y",))
    assert_clean(data)
    assert (data.name, data.notes) == ("t.csv", ())


@pytest.mark.parametrize("form", NOTED)
def test_what_is_left_out_is_noted(read, form):
    text, note = NOTED[form]
    data = read(text)
    assert_clean(data)
    assert len(data.notes) == 1
    assert note in data.notes[0]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (BODY, {"header": None}),
        (BODY, {"names": ["a", "b", "y"]}),
        ("1,2,3\n" + BODY, {"header": 0}),
        ("one,two,three\n" + CLEAN, {"header": 1}),
        ("one,two,three\n" + CLEAN, {"skiprows": 1}),
        ("a,b,y\nmm,kg,s\n" + BODY, {"skiprows": [1]}),
        (CLEAN + "total\n", {"skipfooter": 1}),
        (CLEAN + "total\n", {"nrows": 4}),
        ("# a,b,c,d\n" + CLEAN.replace("-1\n", "-1# odd, no?\n"), {"comment": "#"}),
        (CLEAN.replace(",", "   "), {"sep": r"\s+"}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.replace("a", "é").encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (EUROPEAN.replace("1e3", "1.000"), {"decimal": ",", "thousands": "."}),
        (FRAME.assign(z="text").to_csv(index=False), {"usecols": ["a", "b", "y"]}),
        (FRAME.to_csv(index_label="id"), {"index_col": 0}),
    ],
)
def test_read_options(read, text, options):
    assert_clean(read(text, options=options))


def test_gzip_and_parquet(read):
    assert_clean(read(gzip.compress(CLEAN.encode()), file="t.csv.gz"))
    assert_clean(read(FRAME.to_parquet(), file="t.parquet"))
    assert_clean(read(FRAME.to_parquet(), test=EUROPEAN, file="t.parquet"))
    indexed = read(FRAME.set_axis(pd.Index(list("pqrs"), name="id")).to_parquet(), file="t.parquet")
    assert_clean(indexed)
    assert "the index, 'id', is left out" in indexed.notes[0]


@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}])
def test_every_float_reads_back_exactly(read, marks):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 3)) * 10.0 ** rng.integers(-20, 20, (300, 3))
    data = read(pd.DataFrame(values, columns=list("aby")).to_csv(index=False, **marks))
    assert_array_equal(np.hstack([data.train.x, data.train.y]), values)


def test_a_mark_that_may_be_thousands_needs_a_setting(read):
    text = "a\ty\n1,234\t5\n12,500\t6\n"
    with pytest.raises(UserError, match=r"line 2.*'1,234'.*'decimal'.*'thousands'"):
        read(text)
    assert read(text, options={"decimal": ","}).train.x.tolist() == [[1.234], [12.5]]
    assert read(text, options={"thousands": ","}).train.x.tolist() == [[1234], [12500]]


def test_test_columns_are_matched_by_name(read):
    test = FRAME.assign(remark="ok")[["y", "remark", "b", "a"]].rename(columns=str.upper)
    data = read(CLEAN, test=test.to_csv(index=False))
    assert_clean(data)
    assert "left out 'REMARK'" in data.notes[0]


def test_several_targets_and_dropped_columns(read):
    text = FRAME.assign(id=list("pqrs")).to_csv(index=False)
    data = read(text, test=CLEAN, target=("Y", "a"), drop=("ID",))
    assert data.targets == ("y", "a")
    assert data.train.x.tolist() == [[-2], [4.125], [1000], [8]]
    assert data.test.y.tolist() == [[0.25, 1.5], [-1, 3], [2.5, 0.1], [9, 7]]
    assert_clean(read(text, drop=("id",)))


def test_names_that_differ_in_case_are_two_columns(read):
    assert_clean(read("x,X,y\n" + BODY))


def test_true_and_false(read):
    data = read("a,y\nTRUE,True\nfalse,False\n")
    assert (data.train.x.tolist(), data.classes) == ([[1], [0]], ("False", "True"))


@pytest.mark.parametrize(
    ("labels", "task", "classes", "note"),
    [
        (("b", " a ", "a"), None, ("a", "b"), None),
        (("é", "e\u0301", "a"), None, ("a", "é"), None),
        (("10", "2", "2.0"), "classification", ("2", "10"), None),
        (("NA", "EU", "None"), None, ("EU", "NA", "None"), "not as a missing value"),
        (("oak", "Oak", "ash"), None, ("Oak", "ash", "oak"), "look alike"),
        (
            ("oak", "oak.", "ｏａｋ"),
            None,
            ("oak", "oak.", "ｏａｋ"),
            "'oak', 'oak.', 'ｏａｋ' look",
        ),
        (("1", "3+", "3+"), "classification", ("1", "3+"), "mix numbers and text"),
        (("0", "1", "0", "1"), None, (), "data.task=classification"),
        (("0", "1", "0", "1"), "regression", (), None),
        (('"a', 'b"', "c"), None, ("a\n0.5,b", "c"), "from line 3, lie inside a quoted cell"),
    ],
)
def test_labels(read, labels, task, classes, note):
    data = read(labelled(*labels), task=task)
    assert data.classes == classes
    assert note in data.notes[0] if note else not data.notes


def test_an_input_that_counts_the_rows_is_noted(read):
    data = read("id,y\n" + "".join(f"{i},{i / 7}\n" for i in range(1, 9)))
    assert "'id' counts the rows" in data.notes[0]


def with_cell(cell):
    """The second row's `b`, on line 6."""
    return "Title\n\n" + CLEAN.replace("\n3,4.125", f"\n\n3,{cell}")


FAULTS = [
    (with_cell(""), {}, "line 6, column 'b': the cell is empty"),
    (with_cell("many"), {}, "line 6, column 'b': 'many' is not a number"),
    (with_cell("1_0"), {}, "line 6, column 'b': '1_0' is not a number"),
    *[
        (with_cell(cell), {}, f"line 6, column 'b': '{cell}' is not a finite number")
        for cell in ("NaN", "-inf", "1e999", "NA")
    ],
    (with_cell("-99"), {"options": {"na_values": ["-99"]}}, "line 6, column 'b'"),
    (with_cell("4,5"), {}, "line 6: the row has 4 cell.* header has 3"),
    (with_cell("4\0" + "5"), {}, "line 6 holds a zero byte"),
    ('n,a,y\n"two\nlines",1,2\nok,x,3\n', {"drop": ("n",)}, "line 4, column 'a'"),
    (CLEAN.replace("2.5", "high"), {}, "line 4, column 'y': 'high'.*data.task=classification"),
    (EUROPEAN.replace("1e3", "1.000"), {}, "line 4, column 'b': '1.000'.*'thousands'"),
    ("a;y\n1.234;5\n2.500;6\n", {}, "line 2: the '.' in '1.234' may mark"),
    (labelled("10%", "20%", "10%"), {}, "line 2, column 'kind': '10%' is not a number"),
    (labelled("a", "", "b"), {}, "line 3, column 'kind': the cell is empty"),
    (labelled("a", "nan", "b"), {}, "line 3, column 'kind': 'nan' is not a finite"),
    (labelled(0, "?", 1, "?"), {"task": "classification"}, "line 3, column 'kind': '.' is not"),
    (labelled(0, 1, "l"), {"task": "classification"}, "line 4, column 'kind': 'l' is not"),
    (labelled("a", "b"), {"task": "regression"}, "line 2, column 'kind': 'a' is not a number"),
    (labelled(1, 2.5), {"task": "parity"}, "line 3, column 'kind': 2.5 is neither even nor odd"),
    (labelled("a", "a"), {}, "column 'kind': every row has the class 'a'"),
    (labelled(2, 4), {"task": "parity"}, "every row has the class 'even'"),
    (labelled(*"aabbc"), {"test_path": None}, "line 6, column 'kind'.*only row of the class 'c'"),
    (CLEAN[:-3], {}, "line 5: the row has 2 cell.*before column 'y'.*truncated"),
    (CLEAN.replace("9\n", '"9'), {}, "cannot be read as a table.*quotes are closed"),
    ("a,y,id\n1,2,3\n4,6\n7,8,9\n", {"drop": ("id",)}, "line 3: the row has 2 cell"),
    (CLEAN.replace("0.25", "0.25,1"), {}, "line 2: the row has 4 cell"),
    ("a,y\n" + BODY, {}, "line 2: this row of data has 3 cells, but line 1 above it has only 2"),
    (BODY, {}, "has no header: line 1.*'header': None"),
    ("1,NA,oak\n2,3,ash\n4,5,oak\n", {}, "has no header"),
    ("a,a ,y\n" + BODY, {}, "line 1: 2 columns are named 'a'"),
    ("a,,y\n" + BODY, {}, "column 2 has no name.*data.drop='Unnamed: 1'"),
    (",b,y\n" + BODY, {}, "column 1 has no name"),
    (CLEAN.replace(",", ":"), {}, "no input column.*'sep'"),
    ("", {}, "holds no table"),
    ("a,b,y\n", {}, "no rows of data"),
    ("a,y\n1,2\n", {}, "too few rows"),
    (CLEAN.replace("a", "é").encode("cp1252"), {}, "not UTF-8 text.*data.read_options"),
    (CLEAN, {"target": ("z",)}, "no column 'z', which data.target names.*'a', 'b', 'y'"),
    (CLEAN, {"drop": ("z",)}, "no column 'z', which data.drop names"),
    (CLEAN, {"target": ("a", "b"), "task": "classification"}, "has 2 targets"),
    (CLEAN, {"options": {"sepp": ";"}}, "sepp.*data.read_options"),
    (CLEAN, {"train_size": 5}, "Lower it"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_faults_are_named(read, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read(text, **keys)


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        (
            labelled(*"ab"),
            {"test": labelled(*"abc")},
            "u.csv, line 4, column 'kind': the class 'c'",
        ),
        (CLEAN, {"test": "a,c,y\n" + BODY}, "u.csv has no column 'b', which the training set has"),
        ("x,X,y\n" + BODY, {"test": "x,b,y\n" + BODY}, "u.csv has one column for two"),
        (CLEAN, {"target": ("y",), "drop": ("y",)}, "data.target names .* left out"),
        (CLEAN, {"options": {"on_bad_lines": "skip"}}, "cannot set 'on_bad_lines'"),
        (CLEAN, {"path": "absent.csv"}, "absent.csv does not exist. Check data.path"),
        (CLEAN, {"test_path": "absent.csv"}, "absent.csv does not exist. Check data.test_path"),
        (CLEAN, {"path": None}, "needs data.path"),
        (CLEAN, {"file": "t.xlsx"}, "not an Excel workbook"),
        (gzip.compress(CLEAN.encode())[:-12], {"file": "t.csv.gz"}, "t.csv.gz is truncated"),
        (FRAME.to_parquet()[:-30], {"file": "t.parquet"}, "t.parquet is truncated"),
        (FRAME.to_parquet(), {"file": "t.pq", "options": {"sep": ";"}}, "data.read_options"),
        (FRAME.replace(3, np.nan).to_parquet(), {"file": "t.pq"}, "t.pq, row index 1, column 'a'"),
        (
            FRAME.assign(a=pd.to_datetime(["2020-01-01"] * 4)).to_parquet(),
            {"file": "t.pq"},
            "column 'a': '2020-01-01 00:00:00' is not a number",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_faults_of_files_and_settings(read, train, keys, message):
    with pytest.raises(UserError, match=message):
        read(train, **keys)


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(UserError, match=r"t\.csv takes 3\.00 GiB.*limit of 2 GiB"):
        load(DataSettings(name="file", path=str(tmp_path / "t.csv")))


def test_what_unpacks_to_over_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(disk, "SIZE_LIMIT", 20_000)
    packed = gzip.compress((CLEAN + BODY * 1000).encode())
    for contents, file in [
        (packed, "t.csv.gz"),
        (packed + gzip.compress(b"\n"), "t.csv.gz"),
        (pd.concat([FRAME] * 1000, ignore_index=True).to_parquet(), "t.parquet"),
    ]:
        with pytest.raises(UserError, match=r"unpacks to.*over the limit"):
            read(contents, file=file)


def test_the_reference_table():
    paths = [DATA / "reference" / name for name in ("train.csv", "test.csv")]
    data = load(DataSettings("file", *map(str, paths), standardize=False))
    for split, path in zip((data.train, data.test), paths, strict=True):
        assert_array_equal(
            np.hstack([split.x, split.y]), np.loadtxt(path, delimiter=",", skiprows=1)
        )


def test_raw_units_sorted_by_class():
    data = load(DataSettings(name="file", path=str(DATA / "cases" / "raw-units.csv")))
    assert data.classes == ("alder", "birch", "cedar")
    assert np.bincount(data.train.labels).tolist() == [24, 24, 24]
    assert np.bincount(data.test.labels).tolist() == [6, 6, 6]
    assert_allclose(data.train.x.mean(axis=0), 0, atol=1e-12)
    assert_allclose(data.train.x.std(axis=0), [1, 1, 0, 1])
