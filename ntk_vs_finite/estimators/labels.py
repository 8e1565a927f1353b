"""Checks the labels that a user gives to `gibbs_information`, and numbers their classes."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming

log = logging.getLogger(__name__)

FEW_CLASSES = 20  # Fractional labels such as ±0.5 count as classes up to this many values.


def class_indices(labels: ArrayLike, points: int) -> np.ndarray:
    """Returns each point's index among the sorted classes, as `(points,)` integers.

    If every point has a label of its own, I(Y;T) equals I(X;T) whatever the labels say. So numbers
    that look like measurements are refused, and other labels that seldom repeat get a warning.

    Raises:
      UserError: If the labels are real-valued, if one is missing, or if there are not `points`.
    """
    array = _column(labels, points)
    with blaming("Sorting the labels"):
        classes, indices, counts = np.unique(array, return_inverse=True, return_counts=True)
    singletons = int(np.sum(counts == 1))
    seldom_repeat = singletons > points / 2
    if _has_fractions(classes) and (seldom_repeat or len(classes) > FEW_CLASSES):
        raise UserError(
            f"labels must name classes, but look real-valued: {points} points have {len(classes)} "
            "different values. Sort them into bins with numpy.digitize, or leave labels out. If "
            "they are classes, pass them as integers or text."
        )
    if seldom_repeat:
        log.warning(
            f"{singletons} of {points} labels occur only once, so I(Y;T) is close to I(X;T) "
            "whatever they are. If they are measurements or ids, sort them into bins or leave them "
            "out."
        )
    return indices


def _column(labels: ArrayLike, points: int) -> np.ndarray:
    """Returns the labels as a `(points,)` array, after checking that none is missing."""
    import pandas as pd  # Slow to import, and no other estimator needs it.

    with blaming("Reading labels as an array"):
        array = np.asarray(labels)
    if array.shape not in ((points,), (points, 1)):
        raise UserError(
            f"labels must have shape ({points},) or ({points}, 1), but has {array.shape}. Give one "
            "class for each point; for one-hot rows, labels.argmax(1)."
        )
    # They are read as objects, since NumPy would turn a NaN among text into the class "nan".
    objects = np.asarray(labels, object).ravel()
    missing = pd.isna(objects) | np.ma.getmask(labels).ravel()
    if missing.any():
        raise UserError(f"labels[{missing.argmax()}] is missing. Give it, or leave that point out.")
    return array.ravel()


def _has_fractions(classes: np.ndarray) -> bool:
    return any(isinstance(c, float | np.floating) and not c.is_integer() for c in classes.tolist())
