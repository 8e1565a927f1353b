"""Seeded, stratified choices of rows: the held-out test set, and subsets of a given size.

Throughout, `labels` is the `(rows,)` array of class indices, which is all zeros for regression.
"""

import numpy as np

from ntk_vs_finite.errors import UserError


def seeded_rng(seed: int, purpose: str) -> np.random.Generator:
    """Returns an independent generator for each `purpose`, so that no draw affects another."""
    return np.random.default_rng([seed, *purpose.encode()])


def hold_out(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Splits the rows, with about a fifth for testing.

    Returns:
      The sorted indices of the training rows, and those of the test rows. Every class of two rows
      or more is in both.
    """
    test_size = max(round(len(labels) / 5), len(np.unique(labels)), 2)
    order = _stratified_order(labels, seeded_rng(seed, "split"))
    return np.sort(order[test_size:]), np.sort(order[:test_size])


def subset(labels: np.ndarray, size: int | None, seed: int, split: str, name: str) -> np.ndarray:
    """Chooses rows in which every class keeps its share. A larger subset contains a smaller one.

    Args:
      labels: The class index of each row of the split.
      size: How many rows to take, or None for all of them.
      seed: The value of `data.seed`.
      split: "train" or "test".
      name: The data's name, for error messages.

    Returns:
      The sorted indices of the chosen rows, `(size,)`.

    Raises:
      UserError: If `size` is more than the number of rows, or less than the number of classes.
    """
    if size is None:
        return np.arange(len(labels))
    key, num_classes = f"data.{split}_size", len(np.unique(labels))
    if size > len(labels):
        raise UserError(
            f"{key}={size} is more than the {len(labels)} rows in the {split} split of {name}. "
            "Lower it, or unset it to take them all."
        )
    if size < num_classes:
        raise UserError(
            f"{key}={size} cannot hold all {num_classes} classes of {name}. Raise it to "
            f"{num_classes} or more."
        )
    return np.sort(_stratified_order(labels, seeded_rng(seed, f"{split} subset"))[:size])


def _stratified_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns a random order of the rows, in any prefix of which the classes keep their shares.

    The rows of each class get evenly spaced positions in [0, 1], and all rows are sorted by
    position. One row of each class gets position 0, so that even a short prefix has every class.
    """
    shuffled = rng.permutation(len(labels))
    position = np.empty(len(labels))
    for label in np.unique(labels):
        rows = np.flatnonzero(labels[shuffled] == label)
        position[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
        position[rows[0]] = 0
    return shuffled[np.argsort(position, kind="stable")]
