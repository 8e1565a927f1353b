"""Measures the length of a training path in the Fisher metric.

Under the squared loss that metric is `JᵀJ`, so the length in parameter space equals the Euclidean
length of the path of the training outputs.

Here `J` is the Jacobian of those outputs in the parameters. A mode is an eigenvector of the NTK,
and the residual is the targets minus the outputs.
"""

import numpy as np

from ntk_vs_finite.estimators.array import Array


def distance(before: Array, after: Array) -> Array:
    """Returns the Euclidean distance between two arrays of outputs, over all their entries."""
    return ((after - before) ** 2).sum() ** 0.5


def sphere(probabilities: Array) -> Array:
    """Maps class probabilities to `2√p`, the coordinates in which their metric is Euclidean."""
    return 2 * probabilities**0.5


def distances(moves: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Returns the length of each step of many linear paths, from the NTK's orthonormal modes.

    Args:
      moves: `(steps, modes)`, the share of each mode's initial residual that a step removes.
      power: `(paths, modes)`, each path's squared initial residual in each mode.

    Returns:
      `(steps, paths)`.
    """
    return np.sqrt(np.square(moves) @ power.T)
