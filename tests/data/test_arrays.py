"""Arrays and DataFrames that are passed in Python."""

import numpy as np
import pandas as pd
import pytest
from data_samples import ONE_HOT, SOIL, TARGETS, X, Y, load_arrays
from numpy.testing import assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_arrays_are_the_data_whatever_the_name(form):
    data = load_arrays(form(X), form(Y), name="mnist", path="absent", standardize=False)
    assert_array_equal(data.train.x, X)
    assert_array_equal(data.test.y, Y[:, None])


def test_frames_are_matched_by_name():
    x = pd.DataFrame({"id": list("pqrs"), "a": X[:, 0], "b": X[:, 1]})
    y = pd.DataFrame({"u": Y, "v": -Y})
    settings = DataSettings(drop=("id",), standardize=False)
    data = load(settings, (x, y), (x[["b", "a"]], y[["v", "u"]]))
    assert data.targets == ("u", "v")
    assert_array_equal(data.test.x, X)
    assert_array_equal(data.test.y, y)
    assert "paired by position" in load(settings, (x, y["u"][::-1])).notes[0]


@pytest.mark.parametrize("form", [pd.DataFrame, lambda x: pd.DataFrame(x).to_numpy()])
def test_text_in_memory(form):
    x = form({"soil": pd.Categorical(SOIL), "a": TARGETS})
    data = load(DataSettings(standardize=False), (x, TARGETS), (x, TARGETS))
    assert_array_equal(data.test.x, np.column_stack([ONE_HOT, TARGETS]))


def ones_with(shape, index, value):
    x = np.ones(shape, type(value) if isinstance(value, float) else object)
    x[index] = value
    return x


@pytest.mark.parametrize(
    ("x", "y", "keys", "message"),
    [
        (ones_with((4, 2), (2, 1), np.nan), Y, {}, r"row index 2, column 'x\[:, 1\]': 'nan'"),
        (ones_with((4, 2, 2), (3, 1, 0), np.inf), Y, {}, r"row index 3, column 'x\[:, 1, 0, 0\]'"),
        (ones_with((4, 2), (1, 0), "tall"), Y, {}, "row index 1.*'tall' is not a number"),
        (np.ma.masked_equal(X, 3), Y, {}, "row index 2.*the cell is empty"),
        (pd.DataFrame({"a": [1, None, 2, 3]}, dtype="Int64"), Y, {}, "row index 1, column 'a'"),
        (X, [1, np.nan, 2, 3], {}, "row index 1, column 'y': 'nan'"),
        (X, ["a", None, "b", "a"], {}, "row index 1, column 'y': the cell is empty"),
        (X, Y[:3], {}, "x has 4 rows and y has 3"),
        ([[1, 2], [3]], Y, {}, "x is not an array"),
        (X[:0], Y[:0], {}, r"x has shape \(0, 2\)"),
        (X * 1j, Y, {}, "x holds complex128"),
        (np.ones((4, 3, 8, 8)), Y, {}, "channels first"),
        (X, Y, {"drop": ("a",)}, "Unset data.drop"),
        (X, Y, {"target": ("a",)}, "Unset data.target"),
        (X, Y, {"test_size": 5}, "data.test_size=5 is more than the 4 rows"),
        (X, list("abca"), {"train_size": 2}, "data.train_size=2 cannot hold all 3 classes"),
    ],
)
def test_faults_are_named(x, y, keys, message):
    with pytest.raises(UserError, match=message):
        load_arrays(x, y, **keys)


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (None, (X, Y), "no training arrays"),
        (X, None, "a pair of arrays"),
        ((X[:3], Y[:3]), None, "too few rows"),
        ((X, Y), (X[:, :1], Y), r"inputs of shape \(1,\), but .* has \(2,\)"),
        ((X, Y), (X, X), "targets of shape"),
    ],
)
def test_splits_that_do_not_fit_together(train, test, message):
    with pytest.raises(UserError, match=message):
        load(DataSettings(), train, test)
