"""Synthetic data sets, drawn from `data.seed`."""

import dataclasses
from collections.abc import Callable

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.dataset import Dataset
from ntk_vs_finite.data.messages import TABLE_KEYS, check_unset
from ntk_vs_finite.data.preparing.pipeline import prepare
from ntk_vs_finite.data.preparing.sampling import seeded_rng
from ntk_vs_finite.data.raw import RawDataset, RawSplit, RowOrigin
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.runtime import host

GAUSSIAN_DIMENSIONS = 30
GAUSSIAN_NOISE_VARIANCE = 0.2  # The target has variance 1, of which the inputs explain 0.8.
ROTATIONS_SIDE = 32  # In pixels.
SINGLE_INDEX_DIMENSIONS = 16
SINGLE_INDEX_NOISE_VARIANCE = 0.05
_COPIES = 5  # At most this many float64 copies of the points exist while they are prepared.


def load(settings: DataSettings) -> Dataset:
    """Draws the data set in `GENERATED` that `settings.name` names.

    Generated data is standardised only if `data.standardize` is set.

    Raises:
      UserError: If a setting is given that applies only to files.
    """
    if settings.path or settings.test_path:
        key = "data.path" if settings.path else "data.test_path"
        raise UserError(
            f"{key} is set, but data.name={settings.name} is generated and reads no file. "
            f"Set data.name=file to read it, or unset {key}."
        )
    check_unset(settings, TABLE_KEYS, f"data.name={settings.name} is generated")
    settings = dataclasses.replace(settings, standardize=bool(settings.standardize))
    return GENERATED[settings.name](settings)


def _check_regression(settings: DataSettings) -> None:
    if settings.task not in (None, "regression"):
        raise UserError(
            f"data.name={settings.name} has real targets, so data.task={settings.task} does not "
            "apply. Unset data.task, or take data.name=rotations for classes."
        )


def _draw_dataset(
    draw: Callable[[np.random.Generator, int], RawSplit],
    settings: DataSettings,
    default_size: int,
    values_per_point: int,
) -> Dataset:
    """Calls `draw(rng, size)` for each split, if both will fit in memory, and prepares them."""
    train_size, test_size = settings.train_size or default_size, settings.test_size or default_size
    bytes_per_point = _COPIES * 8 * values_per_point
    needed, free = (train_size + test_size) * bytes_per_point, host.free_memory()
    if needed > free:
        raise UserError(
            f"Generating {train_size:,} training and {test_size:,} test points of "
            f"data.name={settings.name} needs {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB is free. Lower data.train_size and data.test_size to "
            f"{free // bytes_per_point:,} points in all."
        )
    train = draw(seeded_rng(settings.seed, "train"), train_size)
    test = draw(seeded_rng(settings.seed, "test"), test_size)
    return prepare(RawDataset(settings.name, train, test), settings)


def _gaussian(settings: DataSettings) -> Dataset:
    """Draws `x ~ N(0, I)` and `y = a·x + noise` (Shwartz-Ziv and Alemi 2019, appendix B)."""
    _check_regression(settings)
    direction = seeded_rng(settings.seed, "direction").standard_normal(GAUSSIAN_DIMENSIONS)
    direction *= np.sqrt(1 - GAUSSIAN_NOISE_VARIANCE) / np.linalg.norm(direction)

    def draw(rng: np.random.Generator, size: int) -> RawSplit:
        normal = rng.standard_normal((size, GAUSSIAN_DIMENSIONS + 1))
        x, noise = normal[:, :-1], normal[:, -1]
        y = (x * direction).sum(axis=1) + np.sqrt(GAUSSIAN_NOISE_VARIANCE) * noise
        return RawSplit(x, y[:, None], RowOrigin("gaussian"))

    dataset = _draw_dataset(
        draw, settings, default_size=1000, values_per_point=GAUSSIAN_DIMENSIONS + 1
    )
    if settings.random_labels:
        return dataset
    scale = dataset.target_deviation[0] ** 2 if settings.standardize else 1.0
    return dataclasses.replace(
        dataset, target_variance=1 / scale, noise_variance=GAUSSIAN_NOISE_VARIANCE / scale
    )


def _rotations(settings: DataSettings) -> Dataset:
    """Draws one image in four orientations, with noise in each pixel (Lan and Barner 2021)."""
    side = ROTATIONS_SIDE
    row, column = np.indices((side, side))
    image = side * np.minimum(row, column) / (side - np.abs(row - column))
    orientations = np.stack([image, image[::-1, ::-1], image[:, ::-1], image[::-1]])

    def draw(rng: np.random.Generator, size: int) -> RawSplit:
        index = np.arange(size)
        x = orientations[index % 4] + rng.normal(image.mean(), 1, (size, side, side))
        x = (x - x.mean(axis=(1, 2), keepdims=True)) / x.std(axis=(1, 2), keepdims=True)
        return RawSplit(x[..., None], (index % 2.0)[:, None], RowOrigin("rotations"), ("label",))

    return _draw_dataset(draw, settings, default_size=512, values_per_point=side**2)


def _single_index(settings: DataSettings) -> Dataset:
    """Draws `x ~ N(0, I)` and `y = ((a·x)² − 1)/√2 + noise`, for a unit vector `a`.

    A kernel must learn every quadratic of `x`. A network that learns features need only find `a`.
    """
    _check_regression(settings)
    direction = seeded_rng(settings.seed, "direction").standard_normal(SINGLE_INDEX_DIMENSIONS)
    direction /= np.linalg.norm(direction)

    def draw(rng: np.random.Generator, size: int) -> RawSplit:
        normal = rng.standard_normal((size, SINGLE_INDEX_DIMENSIONS + 1))
        x, noise = normal[:, :-1], normal[:, -1]
        signal = (np.square((x * direction).sum(axis=1)) - 1) / np.sqrt(2)
        y = signal + SINGLE_INDEX_NOISE_VARIANCE**0.5 * noise
        return RawSplit(x, y[:, None], RowOrigin("single_index"))

    return _draw_dataset(
        draw, settings, default_size=1000, values_per_point=SINGLE_INDEX_DIMENSIONS + 1
    )


# The generator for each value of `data.name` that reads no file.
GENERATED = {"gaussian": _gaussian, "rotations": _rotations, "single_index": _single_index}
