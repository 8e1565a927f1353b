"""Fisher length. The metric is `JᵀJ`, so a path's length is that of the training outputs."""

import numpy as np

from ntk_vs_finite.estimators.array import Array


def distance(before: Array, after: Array) -> Array:
    return ((after - before) ** 2).sum() ** 0.5


def sphere(probabilities: Array) -> Array:
    """`2√p`: the coordinates in which the Fisher metric of class probabilities is Euclidean."""
    return 2 * probabilities**0.5


def distances(moves: np.ndarray, power: np.ndarray) -> np.ndarray:
    """`distance` in an orthonormal basis, for many steps of many paths at once.

    Args:
      moves: `(steps, modes)`, the share of each mode's residual that a step removes.
      power: `(paths, modes)`, each path's squared initial residual in each mode.

    Returns:
      `(steps, paths)`.
    """
    return np.sqrt(np.square(moves) @ power.T)
