"""The synthetic data sets have the distributions that the manual states."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import GENERATED, load
from ntk_vs_finite.errors import UserError


def test_gaussian_defaults():
    data = load(DataSettings())
    assert data.train.x.shape == data.test.x.shape == (1000, 30)
    assert data.train.y.shape == (1000, 1)
    assert (data.target_variance, data.noise_variance) == (1.0, 0.2)
    assert data.classes == data.notes == ()
    assert data.train.labels is None


def test_gaussian_has_the_variances_that_it_states():
    data = load(DataSettings(train_size=40_000, test_size=10_000))
    a = np.linalg.lstsq(data.train.x, data.train.y)[0]
    assert_allclose(np.cov(data.train.x.T), np.eye(30), atol=0.03)
    assert data.train.y.var() == pytest.approx(1, abs=0.02)
    assert np.sum(a**2) == pytest.approx(0.8, abs=0.02)
    assert np.var(data.test.y - data.test.x @ a) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("name", GENERATED)
def test_only_the_seed_changes_the_test_set(name):
    small, large, other = (
        load(DataSettings(name=name, train_size=size, test_size=8, seed=seed))
        for size, seed in [(8, 0), (50, 0), (8, 1)]
    )
    assert_array_equal(small.test.x, large.test.x)
    assert_array_equal(small.test.y, large.test.y)
    assert_array_equal(small.train.y, large.train.y[:8])
    assert not np.allclose(small.test.x, other.test.x)
    assert not np.allclose(small.test.x, small.train.x)


def test_standardised_gaussian_rescales_its_variances():
    raw = load(DataSettings(train_size=20))
    data = load(DataSettings(train_size=20, standardize=True))
    assert data.train.y.var() == pytest.approx(1)
    assert data.target_variance == pytest.approx(1 / raw.train.y.var())
    assert data.noise_variance == pytest.approx(0.2 / raw.train.y.var())


def test_random_labels_shuffle_within_each_split():
    plain, shuffled = load(DataSettings()), load(DataSettings(random_labels=True))
    assert shuffled.target_variance is shuffled.noise_variance is None
    for split in ("train", "test"):
        before, after = plain.split(split), shuffled.split(split)
        assert_array_equal(before.x, after.x)
        assert_array_equal(np.sort(before.y, axis=0), np.sort(after.y, axis=0))
        assert abs(np.corrcoef(before.y.T, after.y.T)[0, 1]) < 0.1


def test_rotations():
    data = load(DataSettings(name="rotations"))
    x = data.train.x
    assert x.shape == data.test.x.shape == (512, 32, 32, 1)
    assert x.dtype == np.float32
    assert data.classes == ("0", "1")
    assert data.train.y[:4, 0].tolist() == [-1, 1, -1, 1]
    assert_allclose(x.mean(axis=(1, 2, 3)), 0, atol=1e-6)
    assert_allclose(x.std(axis=(1, 2, 3)), 1, atol=1e-6)
    base = np.array([[32 * min(r, c) / (32 - abs(r - c)) for c in range(32)] for r in range(32)])
    base = (base - base.mean()) / np.sqrt(base.var() + 1)
    for j, image in enumerate([base, np.flip(base), np.fliplr(base), np.flipud(base)]):
        assert_allclose(x[j::4, :, :, 0].mean(axis=0), image, atol=0.05)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "parity"}, "gaussian has real targets"),
        ({"task": "classification"}, "gaussian has real targets"),
        ({"path": "a.csv"}, "data.path is set.*data.name=file"),
        ({"name": "rotations", "test_path": "a.csv"}, "data.test_path is set.*data.name=file"),
        ({"target": ("y",)}, "Unset data.target"),
    ],
)
def test_settings_that_cannot_apply(keys, message):
    with pytest.raises(UserError, match=message):
        load(DataSettings(**keys))


def test_single_index_is_a_quadratic_of_one_direction():
    train = load(DataSettings("single_index", train_size=40_000)).train
    x, y = train.x, train.y[:, 0]
    # By Stein's lemma, the mean of y·x·xᵀ is √2·a·aᵀ.
    eigenvalues, eigenvectors = np.linalg.eigh((x.T * y) @ x / len(x))
    assert_allclose(eigenvalues, [0] * 15 + [np.sqrt(2)], atol=0.1)
    signal = (np.square(x @ eigenvectors[:, -1]) - 1) / np.sqrt(2)
    assert np.var(y - signal) == pytest.approx(0.05, abs=0.01)
