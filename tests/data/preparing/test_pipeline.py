"""Data that is too small or has nothing to learn, and rows that are read as images."""

import numpy as np
import pytest
from data_samples import CASES, CLEAN, SOIL, load_as_both_splits
from numpy.testing import assert_array_equal
from support import settings

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError


def test_rows_as_images():
    images, labels = np.arange(6 * 30).reshape(6, 2, 5, 3), [0, 1, 2] * 2
    flat = load(DataSettings(image_shape=(2, 5, 3)), (images.reshape(6, -1), labels))
    whole = load(DataSettings(), (images, labels))
    assert_array_equal(flat.train.x, whole.train.x)
    assert flat.classes == ("0", "1", "2")
    for x, message in (
        (images, "already holds images"),
        (images.reshape(6, -1), "takes 4 inputs, but .* has 30"),
        (np.transpose([SOIL] * 4), "holds text"),
    ):
        with pytest.raises(UserError, match=message):
            load(DataSettings(image_shape=(2, 2)), (x, labels))
    with pytest.raises(UserError, match=r"data\.image_shape.*height,width"):
        settings({"data.image_shape": "784"})


INPUTS = np.random.default_rng(0).normal(size=(8, 2))


@pytest.mark.parametrize("keys", [{}, {"standardize": False}, {"task": "regression"}])
def test_a_constant_target_is_refused(keys):
    with pytest.raises(UserError, match=r"constant-target\.csv: the target 'y' is constant, so"):
        load_as_both_splits(CASES / "constant-target.csv", **keys)


def test_a_single_class_is_called_constant():
    with pytest.raises(UserError, match=r"column 'y'.*'4\.5'.*constant"):
        load_as_both_splits(CASES / "constant-target.csv", task="classification")


@pytest.mark.parametrize("y", [np.zeros(8), [0.3] * 4 + [0.1 + 0.2] * 4, np.ones((8, 2))])
def test_constant_arrays_are_refused(y):
    with pytest.raises(UserError, match="is constant, so there is nothing to learn"):
        load(DataSettings(), (INPUTS, y))


def test_a_target_that_is_constant_only_in_the_subset_is_refused():
    x, y = np.arange(200.0), np.eye(200)[0] / 2
    with pytest.raises(UserError, match="constant in the 2 rows chosen for training"):
        load(DataSettings(train_size=2), (x, y), (x, y))


def test_one_constant_target_among_several_is_noted():
    [note] = load_as_both_splits(CASES / "constant-target.csv", target=("c", "y")).notes
    assert "the target 'y' is constant" in note


FAULTS = [
    ("a,y\n1,2\n", {}, "too few rows"),
    (CLEAN, {"train_size": 5}, "Lower it"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
