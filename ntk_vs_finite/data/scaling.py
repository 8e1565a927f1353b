"""Centring and scaling by the training set."""

from typing import NamedTuple

import numpy as np

BLOCK = 256  # Images are in float64 only this many at a time.


class Scale(NamedTuple):
    """Values within `rounding` of the mean become zero. It is zero unless they are constant."""

    mean: np.ndarray
    deviation: np.ndarray
    rounding: np.ndarray

    def __call__(self, values: np.ndarray) -> np.ndarray:
        centred = values.astype(np.float64) - self.mean
        centred[np.abs(centred) <= self.rounding] = 0
        return centred / self.deviation


def _extent(values: np.ndarray, axis: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The least value, the greatest, and how far apart rounding alone could put them."""
    low, high = values.min(axis).astype(np.float64), values.max(axis).astype(np.float64)
    precision = 4 * float(np.finfo(np.float32).eps) if values.dtype == np.float32 else 1e-13
    return low, high, precision * np.maximum(np.abs(low), np.abs(high))


def constant_columns(table: np.ndarray) -> np.ndarray:
    """`(columns,)`: whether each column of `(N, columns)` is constant up to rounding."""
    low, high, rounding = _extent(table, 0)
    return high - low <= rounding


def _scale(values: np.ndarray, axis: int | None, mean: np.ndarray, deviation: np.ndarray) -> Scale:
    """What is constant up to rounding is only centred: scaling would blow the rounding up."""
    low, high, rounding = _extent(values, axis)
    constant = high - low <= rounding
    return Scale(
        mean=np.where(constant, low, mean),
        deviation=np.where(constant, 1.0, deviation),
        rounding=np.where(constant, rounding, 0.0),
    )


def fit_columns(table: np.ndarray) -> Scale:
    """A mean and a deviation for each column of `(N, columns)`."""
    values = table.astype(np.float64)
    _, exponent = np.frexp(np.abs(values).max(axis=0))
    values = np.ldexp(values, -exponent)  # Exact, and then no square overflows or vanishes.
    mean, deviation = np.ldexp([values.mean(axis=0), values.std(axis=0)], exponent)
    return _scale(table, 0, mean, deviation)


def fit_pixels(images: np.ndarray) -> Scale:
    """One mean and one deviation for all of `(N, height, width, channels)`."""
    mean = images.mean(dtype=np.float64)
    squares = sum(np.square(images[block] - mean).sum() for block in _blocks(images))
    return _scale(images, None, np.asarray(mean), np.sqrt(squares / images.size))


def _blocks(images: np.ndarray) -> list[slice]:
    return [slice(start, start + BLOCK) for start in range(0, len(images), BLOCK)]


def _scale_images(scale: Scale, images: np.ndarray) -> np.ndarray:
    scaled = np.empty(images.shape, np.float32)
    for block in _blocks(images):
        scaled[block] = scale(images[block])
    return scaled


def to_float(train: np.ndarray, test: np.ndarray, standardize: bool) -> list[np.ndarray]:
    """Tables in float64 and images in float32, standardised or as they are."""
    is_table = train.ndim == 2
    if not standardize:
        return [np.asarray(x, np.float64 if is_table else np.float32) for x in (train, test)]
    if is_table:
        scale = fit_columns(train)
        return [scale(x) for x in (train, test)]
    scale = fit_pixels(train)
    return [_scale_images(scale, x) for x in (train, test)]
