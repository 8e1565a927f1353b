"""Categories become 0/1 columns, and missing numbers become the training mean."""

import numpy as np
import pytest
from data_samples import ONE_HOT, SOIL, TARGETS
from numpy.testing import assert_allclose

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError


def test_categories_are_not_scaled_and_keep_their_place(read_columns):
    data = read_columns({"a": TARGETS, "soil": SOIL, "b": -TARGETS})
    scaled = (TARGETS - TARGETS.mean()) / TARGETS.std()
    assert_allclose(data.train.x, np.column_stack([scaled, ONE_HOT, -scaled]))
    assert not data.notes


def test_categories_are_learned_from_the_training_rows(read_columns):
    data = read_columns({"soil": SOIL}, {"soil": ["loam", "chalk", "sand"]})
    assert data.test.x.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert "'chalk' in 1 test row" in data.notes[0]
    assert read_columns({"soil": SOIL}, train_size=2).train.x.any(axis=0).all()


def test_too_many_categories_are_refused(read_columns, monkeypatch):
    monkeypatch.setattr(disk, "SIZE_LIMIT", 10_000)
    with pytest.raises(UserError, match=r"50 categories of 'a'.*over the limit"):
        read_columns({"a": [f"c{i % 50}" for i in range(100)]})


def test_the_mean_is_the_training_set_s(read_columns):
    train = {"a": [1, "NA", 2, 6], "soil": ["sand", "?", "clay", None]}
    test = {"a": [100, None], "soil": ["NA", "clay"]}
    data = read_columns(train, test, missing="mean", standardize=False)
    assert data.train.x.tolist() == [[1, 0, 1, 0], [3, 0, 0, 1], [2, 1, 0, 0], [6, 0, 0, 1]]
    assert data.test.x.tolist() == [[100, 0, 0, 1], [3, 1, 0, 0]]
    assert any("2 missing value(s) of 'a'" in note for note in data.notes)


def test_held_out_rows_do_not_reach_the_mean():
    x = np.where(np.arange(30) % 3, np.arange(30.0) ** 2, np.nan)
    data = load(DataSettings(missing="mean", standardize=False), (x, np.arange(30) / 2))
    rows = (2 * data.train.y[:, 0]).astype(int)
    assert_allclose(data.train.x[rows % 3 == 0], np.nanmean(x[rows]))


def test_a_column_that_is_constant_in_training_can_blow_up(read_columns):
    [note] = read_columns(
        {"a": TARGETS, "edge": 0 * TARGETS}, {"a": TARGETS, "edge": [0, 0, 255, 0, 0, 0]}
    ).notes
    assert "of 'edge' as large as 255" in note
