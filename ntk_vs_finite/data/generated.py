"""Synthetic data: that of the two papers, and a task on which features matter."""

import dataclasses

import numpy as np

from ntk_vs_finite import host
from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import sampling
from ntk_vs_finite.data.dataset import Dataset
from ntk_vs_finite.data.examples import TABLE_KEYS, Examples, Origin, Source, refuse_unused
from ntk_vs_finite.data.prepare import prepare
from ntk_vs_finite.errors import UserError

DIMENSIONS = 30
NOISE_VARIANCE = 0.2  # 1 − ρ², since var y = 1
SIDE = 32
_COPIES = 5  # At most this many float64 copies of the points exist while they are prepared.
INDEX_DIMENSIONS, INDEX_NOISE_VARIANCE = 16, 0.05


def load(settings: DataSettings) -> Dataset:
    if settings.path or settings.test_path:
        key = "data.path" if settings.path else "data.test_path"
        raise UserError(
            f"{key} is set, but data.name={settings.name} is generated and reads no file. "
            f"Set data.name=file to read it, or unset {key}."
        )
    refuse_unused(settings, TABLE_KEYS, f"data.name={settings.name} is generated")
    settings = dataclasses.replace(settings, standardize=bool(settings.standardize))
    return GENERATED[settings.name](settings)


def _check_regression(settings: DataSettings) -> None:
    if settings.task not in (None, "regression"):
        raise UserError(
            f"data.name={settings.name} has real targets, so data.task={settings.task} does not "
            "apply. Unset data.task, or take data.name=rotations for classes."
        )


def _sizes(settings: DataSettings, default: int, values_per_point: int) -> tuple[int, int]:
    """Returns the numbers of training and test points, or refuses them if they cannot fit."""
    train, test = settings.train_size or default, settings.test_size or default
    bytes_per_point = _COPIES * 8 * values_per_point
    needed, free = (train + test) * bytes_per_point, host.free_memory()
    if needed > free:
        raise UserError(
            f"Generating {train:,} training and {test:,} test points of data.name={settings.name} "
            f"needs {needed / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free. Lower "
            f"data.train_size and data.test_size to {free // bytes_per_point:,} points in all."
        )
    return train, test


def _gaussian(settings: DataSettings) -> Dataset:
    """`x ~ N(0, I)` and `y = a·x + noise` (Shwartz-Ziv and Alemi 2019, appendix B)."""
    _check_regression(settings)
    a = sampling.stream(settings.seed, "direction").standard_normal(DIMENSIONS)
    a *= np.sqrt(1 - NOISE_VARIANCE) / np.linalg.norm(a)

    def draw(split: str, size: int) -> Examples:
        normal = sampling.stream(settings.seed, split).standard_normal((size, DIMENSIONS + 1))
        x, noise = normal[:, :-1], normal[:, -1]
        y = (x * a).sum(axis=1) + np.sqrt(NOISE_VARIANCE) * noise
        return Examples(x, y[:, None], Origin("gaussian"))

    train, test = map(draw, ("train", "test"), _sizes(settings, 1000, DIMENSIONS + 1))
    dataset = prepare(Source("gaussian", train, test), settings)
    if settings.random_labels:
        return dataset
    unit = dataset.target_deviation[0] ** 2 if settings.standardize else 1.0
    return dataclasses.replace(
        dataset, target_variance=1 / unit, noise_variance=NOISE_VARIANCE / unit
    )


def _rotations(settings: DataSettings) -> Dataset:
    """One image in four orientations, with noise in each pixel (Lan and Barner 2021)."""
    r, c = np.indices((SIDE, SIDE))
    base = SIDE * np.minimum(r, c) / (SIDE - np.abs(r - c))
    orientations = np.stack([base, base[::-1, ::-1], base[:, ::-1], base[::-1]])

    def draw(split: str, size: int) -> Examples:
        j = np.arange(size)
        noise = sampling.stream(settings.seed, split).normal(base.mean(), 1, (size, SIDE, SIDE))
        x = orientations[j % 4] + noise
        x = (x - x.mean(axis=(1, 2), keepdims=True)) / x.std(axis=(1, 2), keepdims=True)
        return Examples(x[..., None], (j % 2.0)[:, None], Origin("rotations"), ("label",))

    train, test = map(draw, ("train", "test"), _sizes(settings, 512, SIDE**2))
    return prepare(Source("rotations", train, test), settings)


def _single_index(settings: DataSettings) -> Dataset:
    """`x ~ N(0, I)` and `y = ((a·x)² − 1)/√2 + noise`, for a unit vector `a`.

    A kernel must learn every quadratic of `x`. A network that learns features need only find `a`.
    """
    _check_regression(settings)
    a = sampling.stream(settings.seed, "direction").standard_normal(INDEX_DIMENSIONS)
    a /= np.linalg.norm(a)

    def draw(split: str, size: int) -> Examples:
        normal = sampling.stream(settings.seed, split).standard_normal((size, len(a) + 1))
        x, noise = normal[:, :-1], normal[:, -1]
        y = (np.square((x * a).sum(axis=1)) - 1) / np.sqrt(2) + INDEX_NOISE_VARIANCE**0.5 * noise
        return Examples(x, y[:, None], Origin("single_index"))

    train, test = map(draw, ("train", "test"), _sizes(settings, 1000, INDEX_DIMENSIONS + 1))
    return prepare(Source("single_index", train, test), settings)


GENERATED = {"gaussian": _gaussian, "rotations": _rotations, "single_index": _single_index}
