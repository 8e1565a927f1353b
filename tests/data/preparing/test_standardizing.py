"""Centring and scaling by the training set."""

import tracemalloc

import numpy as np
import pytest
from data_samples import X, Y, load_arrays
from numpy.testing import assert_allclose

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load


def test_standardisation_is_by_the_training_subset():
    raw, data = load_arrays(X, Y, train_size=3, standardize=False), load_arrays(X, Y, train_size=3)
    assert_allclose(data.test.x, (X - raw.train.x.mean(axis=0)) / raw.train.x.std(axis=0))
    assert_allclose(data.test.y[:, 0], (Y - raw.train.y.mean()) / raw.train.y.std())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 0.3, 1e20])
def test_a_column_that_is_constant_up_to_rounding_becomes_zero(value, dtype):
    x = np.full((4, 2), value, dtype)
    x[0, 1] *= 1 + np.finfo(dtype).eps
    assert not load_arrays(x, Y).train.x.any()


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 1.7e9)])
def test_units_do_not_matter(unit, offset):
    assert_allclose(
        load_arrays(X * unit + offset, Y).train.x, load_arrays(X, Y).train.x, atol=1e-12
    )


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
