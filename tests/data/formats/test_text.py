"""Text tables: the ways in which they are saved, `data.read_options`, and faulty rows."""

import numpy as np
import pandas as pd
import pytest
from data_samples import (
    CLEAN,
    CLEAN_BODY,
    CLEAN_FRAME,
    EUROPEAN,
    PLOTS_TEXTS,
    assert_clean,
    with_cell,
)
from numpy.testing import assert_array_equal

from ntk_vs_finite.errors import UserError

WAYS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "upper case": str.upper,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "title": lambda text: "Plots, spring\n\n" + text,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("file", PLOTS_TEXTS)
def test_ways_to_save_text(assert_reads_as_csv, file, way):
    assert_reads_as_csv(WAYS[way](PLOTS_TEXTS[file]), file)


@pytest.mark.parametrize("file", ["t.data", "t.arff"])
def test_other_text_formats_give_the_arrays_of_the_csv(assert_reads_as_csv, file):
    assert not assert_reads_as_csv(PLOTS_TEXTS[file], file).notes


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("file", PLOTS_TEXTS)
def test_another_encoding_needs_its_setting(read_file, assert_reads_as_csv, file, encoding):
    with pytest.raises(UserError, match=r"data\.read_options.*'encoding'"):
        read_file(PLOTS_TEXTS[file].encode(encoding), file)
    assert_reads_as_csv(PLOTS_TEXTS[file].encode(encoding), file, {"encoding": encoding})


def test_a_very_wide_table(read_file):
    rows = [[f"gene number {i:0140}" for i in range(1000)], *([i] * 1000 for i in range(5))]
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert read_file(text, "t.csv").train.x.shape == (3, 999)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CLEAN_BODY, {"header": None}),
        (CLEAN_BODY, {"names": ["a", "b", "y"]}),
        ("1,2,3\n" + CLEAN_BODY, {"header": 0}),
        ("one,two,three\n" + CLEAN, {"header": 1}),
        ("one,two,three\n" + CLEAN, {"skiprows": 1}),
        ("a,b,y\nmm,kg,s\n" + CLEAN_BODY, {"skiprows": [1]}),
        (CLEAN + "total\n", {"skipfooter": 1}),
        (CLEAN + "total\n", {"nrows": 4}),
        ("# a,b,c,d\n" + CLEAN.replace("-1\n", "-1# odd, no?\n"), {"comment": "#"}),
        (CLEAN.replace(",", "   "), {"sep": r"\s+"}),
        (CLEAN.replace(",", ":"), {"delimiter": ":"}),
        (CLEAN.replace("a", "é").encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (EUROPEAN.replace("1e3", "1.000"), {"decimal": ",", "thousands": "."}),
        (CLEAN_FRAME.assign(z="text").to_csv(index=False), {"usecols": ["a", "b", "y"]}),
        (CLEAN_FRAME.to_csv(index_label="id"), {"index_col": 0}),
    ],
)
def test_read_options(read_table, text, options):
    assert_clean(read_table(text, options=options))


@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}])
def test_every_float_reads_back_exactly(read_table, marks):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 3)) * 10.0 ** rng.integers(-20, 20, (300, 3))
    data = read_table(pd.DataFrame(values, columns=list("aby")).to_csv(index=False, **marks))
    assert_array_equal(np.hstack([data.train.x, data.train.y]), values)


FAULTS = [
    (with_cell("4,5"), {}, "line 6: the row has 4 cell.* header has 3"),
    (with_cell("4\0" + "5"), {}, "line 6 holds a zero byte"),
    (CLEAN[:-3], {}, "line 5: the row has 2 cell.*before column 'y'.*truncated"),
    (CLEAN.replace("9\n", '"9'), {}, "cannot be read as a table.*quotes are closed"),
    ("a,y,id\n1,2,3\n4,6\n7,8,9\n", {"drop": ("id",)}, "line 3: the row has 2 cell"),
    (CLEAN.replace("0.25", "0.25,1"), {}, "line 2: the row has 4 cell"),
    ("", {}, "holds no table"),
    ("a,b,y\n", {}, "no rows of data"),
    (CLEAN.replace("a", "é").encode("cp1252"), {}, "not UTF-8 text.*data.read_options"),
    (CLEAN, {"options": {"sepp": ";"}}, "sepp.*data.read_options"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
