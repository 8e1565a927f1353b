"""An ensemble as a Gaussian at each point, and the figures that follow directly from it."""

import math
from typing import NamedTuple

import numpy as np

_STREAM = 0xD2A5  # Keeps the draws independent of outputs that a user made with the same seed.
ROUNDING = 1e-10  # A variance below this share of the untrained one is rounding.


class Gaussian(NamedTuple):
    """`N(mean, variance · I)` at each point.

    Attributes:
      mean: `(points, k)`.
      variance: `(points,)`, the same for each output, and unbiased.
      members: How many networks these moments came from.
    """

    mean: np.ndarray
    variance: np.ndarray
    members: float = math.inf


def without_rounding(variance: np.ndarray, untrained: np.ndarray | float) -> np.ndarray:
    """Zero where `variance` is rounding, and NaN where it is too far below zero to be that."""
    cleaned = np.where(variance < ROUNDING * untrained, 0.0, variance)
    return np.where(variance < -math.sqrt(ROUNDING) * untrained, np.nan, cleaned)


def from_members(outputs: np.ndarray, untrained: np.ndarray | float = 0.0) -> Gaussian:
    """The moments of `outputs`, `(members, points, k)`, with the variance pooled over outputs."""
    variance = outputs.var(0, ddof=1).mean(-1)
    return Gaussian(outputs.mean(0), without_rounding(variance, untrained), len(outputs))


def loss(z: Gaussian, y: np.ndarray) -> float:
    """The mean of `½‖y − z‖²` over points and members."""
    spread = y.shape[1] * z.variance * (1 - 1 / z.members)
    return float(np.mean(np.square(y - z.mean).sum(1) + spread) / 2)


def marginal_log_likelihood(z: Gaussian, y: np.ndarray) -> float:
    """The mean of `log N(y; μ, (1 + Σ) I)`: Shwartz-Ziv and Alemi, eq. 9."""
    variance = 1 + z.variance
    misfit = np.square(y - z.mean).sum(1) / variance
    return float(-np.mean(misfit + y.shape[1] * np.log(2 * np.pi * variance)) / 2)


def divergence(z: Gaussian, untrained: Gaussian) -> float:
    """The mean of `KL(z ‖ untrained)`: Shwartz-Ziv and Alemi, eq. 14. NaN if a variance is 0."""
    if not (z.variance.all() and untrained.variance.all()):
        return math.nan
    ratio = z.variance / untrained.variance
    shift = np.square(z.mean - untrained.mean).sum(1) / untrained.variance
    return float(np.mean(shift + z.mean.shape[1] * (ratio - 1 - np.log(ratio))) / 2)


def noise(shape: tuple[int, int], seed: int) -> np.ndarray:
    """`(draws, points, k)` standard normals, with more draws where there are fewer points."""
    draws = max(8, 2**13 // shape[0])
    return np.random.default_rng([_STREAM, seed]).standard_normal((draws, *shape))
