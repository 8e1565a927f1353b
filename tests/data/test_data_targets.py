"""A target that cannot be what the user means to predict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
X = np.random.default_rng(0).normal(size=(8, 2))
SCATTERED = [907, 15, 4410, 262, 78, 1999, 531, 64]


def read(path, **keys):
    return load(DataSettings("file", str(path), str(path), **keys))


def with_last_column(folder, name, values):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], name: values}).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv"


@pytest.mark.parametrize("keys", [{}, {"standardize": False}, {"task": "regression"}])
def test_a_constant_target_is_refused(keys):
    with pytest.raises(UserError, match=r"constant-target\.csv: the target 'y' is constant, so"):
        read(CASES / "constant-target.csv", **keys)


def test_a_single_class_is_called_constant():
    with pytest.raises(UserError, match=r"column 'y'.*'4\.5'.*constant"):
        read(CASES / "constant-target.csv", task="classification")


@pytest.mark.parametrize("y", [np.zeros(8), [0.3] * 4 + [0.1 + 0.2] * 4, np.ones((8, 2))])
def test_constant_arrays_are_refused(y):
    with pytest.raises(UserError, match="is constant, so there is nothing to learn"):
        load(DataSettings(), (X, y))


def test_a_target_that_is_constant_only_in_the_subset_is_refused():
    x, y = np.arange(200.0), np.eye(200)[0] / 2
    with pytest.raises(UserError, match="constant in the 2 rows chosen for training"):
        load(DataSettings(train_size=2), (x, y), (x, y))


def test_one_constant_target_among_several_is_noted():
    [note] = read(CASES / "constant-target.csv", target=("c", "y")).notes
    assert "the target 'y' is constant" in note


def test_an_id_in_the_last_column_is_noted():
    [note] = read(CASES / "id-last.csv").notes
    assert "'sample_id'" in note
    assert "data.target" in note
    assert not read(CASES / "id-last.csv", drop=("sample_id",)).notes
    assert not read(CASES / "id-last.csv", target=("sample_id",)).notes


@pytest.mark.parametrize(
    ("name", "values", "is_id"),
    [
        ("n", range(8, 0, -1), True),
        ("n", sorted(SCATTERED), True),
        ("n", [3, 7, 0, 5, 1, 6, 2, 4], True),
        ("n", [f"S{i}" for i in SCATTERED], True),
        ("Patient ID", SCATTERED, True),
        ("patientId", SCATTERED, True),
        ("price", SCATTERED, False),
        ("paid", SCATTERED, False),
        ("price", np.sort(SCATTERED) / 7, False),
        ("kind_id", list("abababab"), False),
    ],
)
def test_other_ids(tmp_path, name, values, is_id):
    notes = read(with_last_column(tmp_path, name, values)).notes
    assert any("looks like an id" in note for note in notes) == is_id


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "predicting 'sample_id' (its last column"),
        ({"target": ("Response",), "drop": ("sample_id",)}, "predicting 'response' (as data"),
    ],
)
def test_reading_a_table_says_what_is_predicted(monkeypatch, keys, said):
    lines = []
    monkeypatch.setattr("logging.Logger.info", lambda _, message: lines.append(message))
    read(CASES / "id-last.csv", **keys)
    assert len(lines) == 1
    assert said in lines[0]
