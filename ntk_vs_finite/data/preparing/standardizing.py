"""Centres and scales values by the mean and the standard deviation of the training set."""

from typing import NamedTuple

import numpy as np

IMAGES_PER_BLOCK = 256  # To save memory, only this many images are in float64 at a time.


class Standardizer(NamedTuple):
    """A function that subtracts a mean and divides by a standard deviation, in float64.

    Each attribute is `(columns,)` for a table, and a scalar for images.

    Attributes:
      mean: What is subtracted.
      deviation: What the result is divided by. It is 1 where the training values are constant.
      tolerance: Values this close to the mean become exactly zero. It is the rounding error where
        the training values are constant, and zero elsewhere.
    """

    mean: np.ndarray
    deviation: np.ndarray
    tolerance: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        centred = values.astype(np.float64) - self.mean
        centred[np.abs(centred) <= self.tolerance] = 0
        return centred / self.deviation


def to_float(train: np.ndarray, test: np.ndarray, standardize: bool) -> list[np.ndarray]:
    """Converts tables to float64 and images to float32, and optionally standardises them.

    Args:
      train: `(points, columns)`, or images `(points, height, width, channels)`.
      test: The test points, of the same kind.
      standardize: Whether to centre and scale both by `train`. A table's columns are scaled one by
        one, and all the pixels of images together.

    Returns:
      The converted `train` and `test`, with their shapes unchanged.
    """
    is_table = train.ndim == 2
    if not standardize:
        return [np.asarray(x, np.float64 if is_table else np.float32) for x in (train, test)]
    if is_table:
        standardizer = fit_columns(train)
        return [standardizer(x) for x in (train, test)]
    standardizer = _fit_pixels(train)
    return [_standardize_images(standardizer, x) for x in (train, test)]


def fit_columns(table: np.ndarray) -> Standardizer:
    """Returns the standardiser that gives each column of `(rows, columns)` mean 0, variance 1."""
    values = table.astype(np.float64)
    # Dividing by a power of two is exact, and keeps the squares from overflowing or vanishing.
    _, exponent = np.frexp(np.abs(values).max(axis=0))
    values = np.ldexp(values, -exponent)
    mean, deviation = np.ldexp([values.mean(axis=0), values.std(axis=0)], exponent)
    return _make_standardizer(table, 0, mean, deviation)


def constant_columns(table: np.ndarray) -> np.ndarray:
    """Returns a mask of the columns of `(rows, columns)` that are constant up to rounding."""
    low, high, rounding = _range_and_rounding(table, 0)
    return high - low <= rounding


def _fit_pixels(images: np.ndarray) -> Standardizer:
    mean = images.mean(dtype=np.float64)
    squares = sum(np.square(images[block] - mean).sum() for block in _blocks(images))
    return _make_standardizer(images, None, np.asarray(mean), np.sqrt(squares / images.size))


def _range_and_rounding(
    values: np.ndarray, axis: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the least value, the greatest, and how far apart rounding alone could put them."""
    low, high = values.min(axis).astype(np.float64), values.max(axis).astype(np.float64)
    precision = 4 * float(np.finfo(np.float32).eps) if values.dtype == np.float32 else 1e-13
    return low, high, precision * np.maximum(np.abs(low), np.abs(high))


def _make_standardizer(
    values: np.ndarray, axis: int | None, mean: np.ndarray, deviation: np.ndarray
) -> Standardizer:
    """Only centres what is constant up to rounding, since scaling would magnify the rounding."""
    low, high, rounding = _range_and_rounding(values, axis)
    constant = high - low <= rounding
    return Standardizer(
        mean=np.where(constant, low, mean),
        deviation=np.where(constant, 1.0, deviation),
        tolerance=np.where(constant, rounding, 0.0),
    )


def _blocks(images: np.ndarray) -> list[slice]:
    starts = range(0, len(images), IMAGES_PER_BLOCK)
    return [slice(start, start + IMAGES_PER_BLOCK) for start in starts]


def _standardize_images(standardizer: Standardizer, images: np.ndarray) -> np.ndarray:
    standardized = np.empty(images.shape, np.float32)
    for block in _blocks(images):
        standardized[block] = standardizer(images[block])
    return standardized
