"""Finding the training file and the test file, and errors in how they are named."""

import gzip

import numpy as np
import pandas as pd
import pytest
from data_samples import CLEAN, CLEAN_BODY, CLEAN_FRAME, with_labels
from numpy.testing import assert_array_equal
from support import DATA

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError


def test_the_reference_table():
    paths = [DATA / "reference" / name for name in ("train.csv", "test.csv")]
    data = load(DataSettings("file", *map(str, paths), standardize=False))
    for split, path in zip((data.train, data.test), paths, strict=True):
        assert_array_equal(
            np.hstack([split.x, split.y]), np.loadtxt(path, delimiter=",", skiprows=1)
        )


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        (
            with_labels(*"ab"),
            {"test": with_labels(*"abc")},
            "u.csv, line 4, column 'kind': the class 'c'",
        ),
        (
            CLEAN,
            {"test": "a,c,y\n" + CLEAN_BODY},
            "u.csv has no column 'b', which the training set has",
        ),
        ("x,X,y\n" + CLEAN_BODY, {"test": "x,b,y\n" + CLEAN_BODY}, "u.csv has one column for two"),
        (CLEAN, {"target": ("y",), "drop": ("y",)}, "data.target names .* left out"),
        (CLEAN, {"options": {"on_bad_lines": "skip"}}, "cannot set 'on_bad_lines'"),
        (CLEAN, {"path": "absent.csv"}, "absent.csv does not exist. Check data.path"),
        (CLEAN, {"test_path": "absent.csv"}, "absent.csv does not exist. Check data.test_path"),
        (CLEAN, {"path": None}, "needs data.path"),
        (CLEAN, {"file": "t.xlsx"}, "not an Excel workbook"),
        (gzip.compress(CLEAN.encode())[:-12], {"file": "t.csv.gz"}, "t.csv.gz is truncated"),
        (CLEAN_FRAME.to_parquet()[:-30], {"file": "t.parquet"}, "t.parquet is truncated"),
        (CLEAN_FRAME.to_parquet(), {"file": "t.pq", "options": {"sep": ";"}}, "data.read_options"),
        (
            CLEAN_FRAME.replace(3, np.nan).to_parquet(),
            {"file": "t.pq"},
            "t.pq, row index 1, column 'a'",
        ),
        (
            CLEAN_FRAME.assign(a=pd.to_datetime(["2020-01-01"] * 4)).to_parquet(),
            {"file": "t.pq"},
            "column 'a': '2020-01-01 00:00:00' is not a number",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_faults_of_files_and_settings(read_table, train, keys, message):
    with pytest.raises(UserError, match=message):
        read_table(train, **keys)


def test_a_file_in_a_bucket_is_not_called_missing():
    with pytest.raises(UserError, match=r"data\.path=gs://made-up/t\.csv is not on this machine"):
        load(DataSettings("file", "gs://made-up/t.csv"))
