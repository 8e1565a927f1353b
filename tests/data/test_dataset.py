"""The methods of `Dataset` and `Split`."""

import numpy as np
from numpy.testing import assert_array_equal

from ntk_vs_finite.data import Dataset, Split


def make_dataset(order):
    """Returns six points in that order. Points 0 and 1 have the same input and unlike labels."""
    x = np.random.default_rng(0).normal(size=(6, 3))[[0, 0, 2, 3, 4, 5]]
    labels = np.array([0, 1, 2, 0, 1, 2])
    split = Split(x, np.eye(3)[labels] - 1 / 3, labels).take(np.array(order))
    return Dataset(split, split, "six points", classes=("a", "b", "c"))


def test_the_canonical_order_does_not_depend_on_the_order_of_the_rows():
    one, other = (make_dataset(order).canonical() for order in (range(6), [4, 1, 5, 0, 3, 2]))
    for name in ("train", "test"):
        assert_array_equal(one.split(name).x, other.split(name).x)
        assert_array_equal(one.split(name).labels, other.split(name).labels)
        assert_array_equal(one.split(name).y.argmax(axis=1), one.split(name).labels)


def test_one_hot_counts_regression_as_one_class():
    data = make_dataset([2, 0])
    assert data.one_hot(data.train).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert data.one_hot(Split(data.train.x, data.train.y)).tolist() == [[1], [1]]
