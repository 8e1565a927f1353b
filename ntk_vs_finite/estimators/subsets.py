"""Fixed subsets of points, for estimates that would cost too much on all of them."""

import numpy as np


def evenly_spaced(points: int, most: int) -> np.ndarray:
    """Chooses row indices at even intervals, starting with the first row.

    Nothing is random, so finite networks and their limit are measured on the same rows.

    Args:
      points: The number of rows to choose from.
      most: The largest number of rows to choose.

    Returns:
      Increasing integer indices, of shape `(min(points, most),)`.
    """
    return np.linspace(0, points - 1, min(points, most)).round().astype(int)
