"""Awkward files from `fixtures/cases`, against losses that this package did not compute.

A loss depends on every entry of the loaded arrays. It is worked out here with NumPy alone, so
these tests need no run.
"""

import math
import subprocess
import sys

import numpy as np
import pytest
from data_samples import CASES, load_as_both_splits, load_path
from numpy.testing import assert_allclose
from support import ROOT

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError

PIXELS = {
    "target": ("label",),
    "task": "classification",
    "test_path": str(CASES / "pixels-test.csv"),
}


def relu_kernels(x, weight_variance=1.5, bias_variance=0.01, depth=2):
    """Returns the NNGP kernel and the NTK of an infinitely wide ReLU MLP on the rows of `x`."""
    nngp = ntk = weight_variance * x @ x.T / x.shape[1] + bias_variance
    for _ in range(depth):
        norms = np.sqrt(np.outer(np.diag(nngp), np.diag(nngp)))
        angle = np.arccos(np.clip(nngp / norms, -1, 1))
        covariance = norms * (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / (2 * np.pi)
        nngp = weight_variance * covariance + bias_variance
        ntk = nngp + weight_variance * (np.pi - angle) / (2 * np.pi) * ntk
    return nngp, ntk


def infinite_loss(data, split, tau):
    """Returns the mean loss of infinitely wide networks after gradient flow for the time `tau`."""
    train, points = data.train, data.split(split)
    n = len(train)
    x = np.concatenate([train.x, points.x], dtype=np.float64).reshape(n + len(points), -1)
    nngp, ntk = relu_kernels(x)
    eigenvalues, eigenvectors = np.linalg.eigh(ntk[:n, :n])
    learned = -np.expm1(-tau * eigenvalues) / eigenvalues
    weights = ntk[n:, :n] @ (eigenvectors * learned) @ eigenvectors.T
    from_initial_outputs = np.hstack([-weights, np.eye(len(points))])
    variance = np.diag(from_initial_outputs @ nngp @ from_initial_outputs.T)
    return np.mean((np.square(points.y - weights @ train.y) + variance[:, None]).sum(axis=1)) / 2


@pytest.mark.parametrize(
    ("file", "keys", "rows", "loss"),
    [
        ("categories.csv", {}, 40, 0.00873818),
        ("missing-cells.csv", {"missing": "drop"}, 36, 0.00934547),
        ("aligned.data", {"read_options": (("header", None),)}, 30, 0.00392177),
        ("small.arff", {}, 24, 0.0708232),
    ],
)
def test_training_loss(file, keys, rows, loss):
    data = load_as_both_splits(CASES / file, **keys)
    assert len(data.train) == rows
    assert infinite_loss(data, "train", 1.0) == pytest.approx(loss, rel=1e-5)


def test_pixels_as_columns_are_warned_of():
    data = load_path(CASES / "pixels-train.csv", **PIXELS)
    assert infinite_loss(data, "test", math.inf) == pytest.approx(1331.02, rel=1e-5)
    [note] = data.notes
    assert all(part in note for part in ("'p0'", "1,722", "data.image_shape"))


def test_pixels_as_images():
    data = load_path(CASES / "pixels-train.csv", image_shape=(6, 6), **PIXELS)
    assert data.train.x.shape[1:] == (6, 6, 1)
    assert infinite_loss(data, "test", math.inf) == pytest.approx(0.0532535, rel=1e-5)
    assert not data.notes


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("missing-cells.csv", r"(?s)3 problems.*'soil'.*'rain_mm'.*'ph'.*data\.missing"),
        ("aligned.data", r"^(?!.*'sep').*has no header.*'header': None"),
        ("sparse.libsvm", "in the libsvm.*load_svmlight_file"),
    ],
)
def test_errors(file, message):
    with pytest.raises(UserError, match=message):
        load_as_both_splits(CASES / file)


def test_raw_units_sorted_by_class():
    data = load(DataSettings(name="file", path=str(CASES / "raw-units.csv")))
    assert data.classes == ("alder", "birch", "cedar")
    assert np.bincount(data.train.labels).tolist() == [24, 24, 24]
    assert np.bincount(data.test.labels).tolist() == [6, 6, 6]
    assert_allclose(data.train.x.mean(axis=0), 0, atol=1e-12)
    assert_allclose(data.train.x.std(axis=0), [1, 1, 0, 1])


def test_importing_the_package_imports_nothing_heavy():
    code = (
        "import sys, ntk_vs_finite.data\n"
        "assert not {'jax', 'pandas', 'tensorflow_datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
