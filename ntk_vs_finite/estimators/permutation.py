"""Permutation tests of whether two arrays describe the same points in the same row order.

Each statistic is compared with its exact mean and variance over all orders of the rows, so nothing
is sampled and the same arrays always give the same answer.
"""

import dataclasses
import math

import numpy as np
from scipy import stats

SIGNIFICANT = 3.5  # Standard deviations by which an order must beat random ones to count as right.
MIN_POINTS = 8  # Fewer rows have too few orders for any of them to stand out.
_SHORTFALL = 5.0  # Standard errors by which a correlation must fall short to count as missing.
_TRUSTED = 0.8  # The least correlation on reference points at which a prediction is relied on.
_MAX_CORRELATION = 0.99  # No expectation is trusted beyond this.


@dataclasses.dataclass(frozen=True)
class Agreement:
    """How well two arrays agree row by row.

    Attributes:
      correlation: Their correlation, pooled over the columns.
      samples: The effective number of independent values. Over random orders of the rows, the
        correlation has mean 0 and variance `1 / samples`.
      points: The number of rows. A correlation that is known from theory has infinitely many.
    """

    correlation: float
    samples: float = math.inf
    points: float = math.inf

    @property
    def significant(self) -> bool:
        """Whether random orders would hardly ever give so large a correlation, of either sign."""
        return abs(self.correlation) * math.sqrt(self.samples) > SIGNIFICANT

    def falls_short_of(self, expected: "Agreement") -> bool:
        """Whether the order looks random although the right one would have given `expected`.

        A weak correlation alone proves nothing, so it must also lie significantly below `expected`.
        The difference is measured after Fisher's transformation, under which a correlation has
        variance `1 / (samples - 3)`.
        """
        if min(self.points, expected.points) < MIN_POINTS:
            return False
        observed, wanted = abs(self.correlation), min(expected.correlation, _MAX_CORRELATION)
        if self.significant or observed >= wanted / 2 or min(self.samples, expected.samples) <= 3:
            return False
        error = math.sqrt(1 / (self.samples - 3) + 1 / (expected.samples - 3))
        return math.atanh(wanted) - math.atanh(observed) > _SHORTFALL * error


def agreement(a: np.ndarray, b: np.ndarray) -> Agreement:
    """Returns Pearson's correlation of two `(points, columns)` arrays, pooled over the columns."""
    a, b = centered(a), centered(b)
    # The two forms are equal, and the one with the smaller matrices is taken.
    variance = np.vdot(a.T @ a, b.T @ b) if a.shape[1] < len(a) else np.vdot(a @ a.T, b @ b.T)
    if not variance > 0:
        return Agreement(0.0, 0.0, len(a))
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    samples = min((len(a) - 1) * norms**2 / variance, a.size)
    return Agreement(float(np.vdot(a, b) / norms), float(samples), len(a))


def rank_agreement(a: np.ndarray, b: np.ndarray) -> Agreement:
    """Spearman's version of `agreement`, which a few outlying points cannot dominate."""
    return agreement(ranks(a), ranks(b))


def best_correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Returns an upper bound on the correlation of `agreement` over all orders of the rows.

    No order does better than sorting each column by itself, or than rotating the rows freely.
    """
    a, b = centered(a), centered(b)
    by_sorting = np.vdot(np.sort(a, axis=0), np.sort(b, axis=0))
    by_rotating = np.linalg.norm(np.linalg.qr(a).R @ np.linalg.qr(b).R.T, "nuc")
    return float(min(by_sorting, by_rotating) / (np.linalg.norm(a) * np.linalg.norm(b)))


def misses_prediction(
    observed: np.ndarray,
    predicted: np.ndarray,
    reference_observed: np.ndarray,
    reference_predicted: np.ndarray,
) -> bool:
    """Whether values are unrelated to their prediction, although it holds on reference points.

    Args:
      observed, predicted: `(points, columns)`, on the points whose order is in doubt.
      reference_observed, reference_predicted: The same on other points.
    """
    reference = agreement(reference_observed, reference_predicted)
    size, predicted_size, reference_size, reference_predicted_size = (
        float(np.linalg.norm(centered(values)))
        for values in (observed, predicted, reference_observed, reference_predicted)
    )
    if reference.correlation < _TRUSTED or not size or not predicted_size:
        return False
    # Values of another size than predicted hold something else too, in whichever order they are.
    ratio = size / predicted_size * reference_predicted_size / reference_size
    expected = Agreement(reference.correlation * min(ratio, 1 / ratio))
    return agreement(observed, predicted).falls_short_of(expected)


def mantel_score(similarity: np.ndarray, values: np.ndarray) -> float:
    """Mantel's test of whether similar points have similar values.

    Args:
      similarity: A symmetric `(points, points)` matrix.
      values: `(points, columns)`.

    Returns:
      By how many standard deviations the given order of the rows beats random orders.
    """
    n = len(values)
    if n < 4:
        return 0.0
    values = centered(values)
    a, b = _u_centered(similarity), _u_centered(values @ values.T)
    norms = np.linalg.norm(a) * np.linalg.norm(b)
    return float(np.vdot(a, b) / norms * math.sqrt(n * (n - 3) / 2)) if norms else 0.0


def ranks(values: np.ndarray) -> np.ndarray:
    """Returns the rank of each value within its column. Ties share their mean rank."""
    return stats.rankdata(values, axis=0)


def centered(values: np.ndarray) -> np.ndarray:
    """Subtracts the mean from each column, in float64."""
    return values - values.mean(0, dtype=np.float64)


def _u_centered(matrix: np.ndarray) -> np.ndarray:
    """Removes the diagonal, and makes the rest of each row and column sum to zero."""
    n = len(matrix)
    matrix = matrix - np.diag(np.diag(matrix))
    sums = matrix.sum(0)
    matrix = matrix - (sums[:, None] + sums) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(matrix, 0)
    return matrix
