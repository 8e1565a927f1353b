"""A user's labels as classes."""

import logging

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming

log = logging.getLogger(__name__)

FEW_CLASSES = 20  # Fractions such as ±0.5 name classes if they take no more values than these.


def class_indices(labels: ArrayLike, points: int) -> np.ndarray:
    """`(points,)` indices into the sorted classes.

    Where each point has a label of its own, I(Y;T) is I(X;T) whatever the labels say. So numbers
    that look like a measurement are refused, and other labels that seldom repeat get a warning.
    """
    given = _column(labels, points)
    with blaming("Sorting the labels"):
        classes, indices, counts = np.unique(given, return_inverse=True, return_counts=True)
    alone = int(np.sum(counts == 1))
    seldom_repeat = alone > points / 2
    if _has_fractions(classes) and (seldom_repeat or len(classes) > FEW_CLASSES):
        raise UserError(
            f"labels must name classes, but look real-valued: {points} points have {len(classes)} "
            "different values. Sort them into bins with numpy.digitize, or leave labels out. If "
            "they are classes, pass them as integers or text."
        )
    if seldom_repeat:
        log.warning(
            f"{alone} of {points} labels occur only once, so I(Y;T) is close to I(X;T) whatever "
            "they are. If they are measurements or ids, sort them into bins or leave them out."
        )
    return indices


def _column(labels: ArrayLike, points: int) -> np.ndarray:
    import pandas as pd  # Slow to import, and no other estimator needs it.

    with blaming("Reading labels as an array"):
        given = np.asarray(labels)
    if given.shape not in ((points,), (points, 1)):
        raise UserError(
            f"labels must have shape ({points},) or ({points}, 1), but has {given.shape}. Give one "
            "class for each point; for one-hot rows, labels.argmax(1)."
        )
    # As objects, since NumPy would spell a NaN in a list of text as the class "nan".
    objects = np.asarray(labels, object).ravel()
    missing = pd.isna(objects) | np.ma.getmask(labels).ravel()
    if missing.any():
        raise UserError(f"labels[{missing.argmax()}] is missing. Give it, or leave that point out.")
    return given.ravel()


def _has_fractions(classes: np.ndarray) -> bool:
    return any(isinstance(c, float | np.floating) and not c.is_integer() for c in classes.tolist())
