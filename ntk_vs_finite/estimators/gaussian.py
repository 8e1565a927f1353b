"""Describes an ensemble by a Gaussian at each point, and computes what follows from that.

The Gaussian is the distribution of the outputs over the ensemble's networks, its members.
"""

import math
from typing import NamedTuple

import numpy as np

_STREAM = 0xD2A5  # Keeps the draws independent of outputs that a user made with the same seed.
ROUNDING = 1e-10  # A variance below this share of the untrained one is rounding.


class Gaussian(NamedTuple):
    """The distribution of an ensemble's `k` outputs: `N(mean, variance · I)` at each point.

    Attributes:
      mean: `(points, k)`.
      variance: `(points,)`, an unbiased estimate that all outputs share.
      members: How many networks these moments came from. It is infinite for exact moments.
    """

    mean: np.ndarray
    variance: np.ndarray
    members: float = math.inf


def without_rounding(variance: np.ndarray, untrained: np.ndarray | float) -> np.ndarray:
    """Sets variances that are only rounding error to 0, and clearly negative ones to NaN.

    Args:
      variance: `(points,)`.
      untrained: The variance before training, or another typical size to compare with.
    """
    cleaned = np.where(variance < ROUNDING * untrained, 0.0, variance)
    return np.where(variance < -math.sqrt(ROUNDING) * untrained, np.nan, cleaned)


def from_members(outputs: np.ndarray, untrained: np.ndarray | float = 0.0) -> Gaussian:
    """Returns the moments of `(members, points, k)` outputs, pooling the variance over `k`.

    `untrained` is the typical variance against which `without_rounding` judges the result. The
    variance of a single member is NaN.
    """
    if len(outputs) == 1:
        return Gaussian(outputs[0], np.full(outputs.shape[1], np.nan), 1)
    variance = outputs.var(0, ddof=1).mean(-1)
    return Gaussian(outputs.mean(0), without_rounding(variance, untrained), len(outputs))


def loss(z: Gaussian, y: np.ndarray) -> float:
    """Returns the mean of `½‖y − z‖²` over points and members, for `(points, k)` targets `y`."""
    spread = y.shape[1] * z.variance * (1 - 1 / z.members)
    return float(np.mean(np.square(y - z.mean).sum(1) + spread) / 2)


def marginal_log_likelihood(z: Gaussian, y: np.ndarray) -> float:
    """Returns the mean of `log N(y; μ, (1 + Σ) I)` over points: Shwartz-Ziv and Alemi, eq. 9."""
    variance = 1 + z.variance
    chi2 = np.square(y - z.mean).sum(1) / variance
    return float(-np.mean(chi2 + y.shape[1] * np.log(2 * np.pi * variance)) / 2)


def divergence(z: Gaussian, untrained: Gaussian) -> float:
    """Returns the mean of `KL(z ‖ untrained)` over points: Shwartz-Ziv and Alemi, eq. 14.

    It is in nats, and is NaN if any variance is 0.
    """
    if not (z.variance.all() and untrained.variance.all()):
        return math.nan
    ratio = z.variance / untrained.variance
    shift = np.square(z.mean - untrained.mean).sum(1) / untrained.variance
    return float(np.mean(shift + z.mean.shape[1] * (ratio - 1 - np.log(ratio))) / 2)


def noise(shape: tuple[int, int], seed: int) -> np.ndarray:
    """Draws `(draws, points, k)` standard normals for outputs of `shape`, `(points, k)`.

    There are at least 8 draws, and more if there are few points.
    """
    draws = max(8, 2**13 // shape[0])
    return np.random.default_rng([_STREAM, seed]).standard_normal((draws, *shape))
