"""The held-out test set, subsets, and shuffled labels."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load


def split_labels(labels, **keys):
    """Loads and splits points with those labels, whose one input is their row number."""
    settings = DataSettings(**{"standardize": False, "task": "classification", **keys})
    return load(settings, (np.arange(len(labels)), labels))


def row_numbers(part):
    return part.x[:, 0].astype(int).tolist()


def test_a_seeded_fifth_is_held_out():
    y = np.linspace(0, 1, 50)
    data, again, other = (split_labels(y, task=None, seed=seed) for seed in (0, 0, 1))
    assert (len(data.train), len(data.test)) == (40, 10)
    assert sorted(row_numbers(data.train) + row_numbers(data.test)) == list(range(50))
    assert_array_equal(data.test.y[:, 0], y[row_numbers(data.test)])
    assert row_numbers(data.test) == row_numbers(again.test) != row_numbers(other.test)


@pytest.mark.parametrize("seed", range(20))
def test_every_class_is_in_both_splits_and_every_subset(seed):
    rng = np.random.default_rng(seed)
    counts = rng.choice([2, 2, 3, 7, 40], size=rng.integers(2, 7))
    labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
    for size in (None, len(counts)):
        data = split_labels(labels, seed=seed, train_size=size, test_size=size)
        assert not set(row_numbers(data.train)) & set(row_numbers(data.test))
        for part in (data.train, data.test):
            assert set(part.labels) == set(labels)
            assert_array_equal(part.labels, labels[row_numbers(part)])


def test_subsets_keep_the_class_shares_and_are_nested():
    labels = np.repeat([0, 1, 2], [300, 150, 50])
    small, large = (split_labels(labels, train_size=size, test_size=10) for size in (20, 100))
    assert np.bincount(small.train.labels).tolist() == [12, 6, 2]
    assert np.bincount(large.train.labels).tolist() == [60, 30, 10]
    assert set(row_numbers(small.train)) < set(row_numbers(large.train))
    assert row_numbers(small.test) == row_numbers(large.test)


def test_random_labels_keep_labels_and_outputs_together():
    labels = np.repeat([0, 1], 50)
    plain, shuffled = split_labels(labels), split_labels(labels, random_labels=True)
    assert row_numbers(plain.train) == row_numbers(shuffled.train)
    assert (
        shuffled.train.labels.tolist() != sorted(shuffled.train.labels) == list(plain.train.labels)
    )
    assert_array_equal(shuffled.train.y[:, 0], 2 * shuffled.train.labels - 1)
