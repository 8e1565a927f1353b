"""Arrays in memory, and through them the tasks, the split, the subsets and the scaling."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError

X = np.array([[1.0, 10], [2, 30], [3, 20], [6, 60]])
Y = np.array([0.5, 1.5, 2.5, 7.5])


def both(x, y, **keys):
    return load(DataSettings(**keys), (x, y), (x, y))


def split(labels, **keys):
    """Each input is its row's number."""
    settings = DataSettings(**{"standardize": False, "task": "classification", **keys})
    return load(settings, (np.arange(len(labels)), labels))


def rows(part):
    return part.x[:, 0].astype(int).tolist()


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_arrays_are_the_data_whatever_the_name(form):
    data = both(form(X), form(Y), name="mnist", path="absent", standardize=False)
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


def test_classes_become_outputs():
    two = both(X, pd.Series(["yes", "no", "no", "yes"], dtype="category", name="sick"))
    assert (two.classes, two.targets) == (("no", "yes"), ("sick",))
    assert two.train.y.tolist() == [[1], [-1], [-1], [1]]
    three = both(X, [7, -1, 10, 7], task="classification")
    assert three.classes == ("-1", "7", "10")
    assert three.train.labels.tolist() == [1, 0, 2, 1]
    assert_allclose(three.train.y, np.eye(3)[[1, 0, 2, 1]] - 1 / 3)
    parity = both(X, [7, -1, 10, 0], task="parity")
    assert parity.classes == ("even", "odd")
    assert parity.train.y.tolist() == [[1], [1], [-1], [-1]]


def test_a_test_set_may_lack_a_class():
    data = load(DataSettings(), (X, list("abca")), (X[:2], list("cc")))
    assert data.test.labels.tolist() == [2, 2]


def test_images_are_classified_unless_their_targets_are_real():
    images = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    assert both(images, [0, 1, 2, 0]).classes == ("0", "1", "2")
    assert both(images, Y).classes == ()
    assert both(images, Y).train.x.shape == (4, 5, 6, 1)


def test_a_seeded_fifth_is_held_out():
    y = np.linspace(0, 1, 50)
    data, again, other = (split(y, task=None, seed=seed) for seed in (0, 0, 1))
    assert (len(data.train), len(data.test)) == (40, 10)
    assert sorted(rows(data.train) + rows(data.test)) == list(range(50))
    assert_array_equal(data.test.y[:, 0], y[rows(data.test)])
    assert rows(data.test) == rows(again.test) != rows(other.test)


@pytest.mark.parametrize("seed", range(20))
def test_every_class_is_in_both_splits_and_every_subset(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([2, 2, 3, 7, 40], size=rng.integers(2, 7))
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    for size in (None, len(counts)):
        data = split(labels, seed=seed, train_size=size, test_size=size)
        assert not set(rows(data.train)) & set(rows(data.test))
        for part in (data.train, data.test):
            assert set(part.labels) == set(labels)
            assert_array_equal(part.labels, labels[rows(part)])


def test_subsets_keep_the_class_shares_and_are_nested():
    labels = np.repeat([0, 1, 2], [300, 150, 50])
    small, large = (split(labels, train_size=size, test_size=10) for size in (20, 100))
    assert np.bincount(small.train.labels).tolist() == [12, 6, 2]
    assert np.bincount(large.train.labels).tolist() == [60, 30, 10]
    assert set(rows(small.train)) < set(rows(large.train))
    assert rows(small.test) == rows(large.test)


def test_random_labels_keep_labels_and_outputs_together():
    labels = np.repeat([0, 1], 50)
    plain, shuffled = split(labels), split(labels, random_labels=True)
    assert rows(plain.train) == rows(shuffled.train)
    assert (
        shuffled.train.labels.tolist() != sorted(shuffled.train.labels) == list(plain.train.labels)
    )
    assert_array_equal(shuffled.train.y[:, 0], 2 * shuffled.train.labels - 1)


def test_standardisation_is_by_the_training_subset():
    raw, data = both(X, Y, train_size=3, standardize=False), both(X, Y, train_size=3)
    assert_allclose(data.test.x, (X - raw.train.x.mean(axis=0)) / raw.train.x.std(axis=0))
    assert_allclose(data.test.y[:, 0], (Y - raw.train.y.mean()) / raw.train.y.std())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 0.3, 1e20])
def test_a_column_that_is_constant_up_to_rounding_becomes_zero(value, dtype):
    x = np.full((4, 2), value, dtype)
    x[0, 1] *= 1 + np.finfo(dtype).eps
    assert not both(x, Y).train.x.any()


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_units_do_not_matter(unit, offset):
    assert_allclose(both(X * unit + offset, Y).train.x, both(X, Y).train.x, atol=1e-12)


def test_images_share_one_mean_and_deviation_and_take_little_memory():
    images = np.random.default_rng(0).integers(0, 256, (10_000, 16, 16, 3), np.uint8)
    labels = np.arange(len(images)) % 2
    peaks = {}
    for size in (100, None):
        tracemalloc.start()
        data = load(DataSettings(train_size=size), (images, labels), (images[:4], labels[:4]))
        peaks[size] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peaks[100] < images.nbytes
    assert peaks[None] < 6.5 * images.nbytes  # The float32 result alone is 4.
    assert data.train.x.dtype == np.float32
    assert_allclose(data.test.x, (images[:4] - images.mean()) / images.std(), atol=1e-6)


def spoilt(shape, index, value):
    x = np.ones(shape, type(value) if isinstance(value, float) else object)
    x[index] = value
    return x


@pytest.mark.parametrize(
    ("x", "y", "keys", "message"),
    [
        (spoilt((4, 2), (2, 1), np.nan), Y, {}, r"row index 2, column 'x\[:, 1\]': 'nan'"),
        (spoilt((4, 2, 2), (3, 1, 0), np.inf), Y, {}, r"row index 3, column 'x\[:, 1, 0, 0\]'"),
        (spoilt((4, 2), (1, 0), "tall"), Y, {}, "row index 1.*'tall' is not a number"),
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
        both(x, y, **keys)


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
