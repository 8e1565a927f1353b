"""Seeded choices of rows. `labels` are class indices, and all zero where there are no classes."""

import numpy as np

from ntk_vs_finite.errors import UserError


def stream(seed: int, purpose: str) -> np.random.Generator:
    """A generator for each purpose, so that no draw depends on the size of another."""
    return np.random.default_rng([seed, *purpose.encode()])


def stratified_order(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random order of the rows, any start of which holds the classes in their shares.

    Each class is spread evenly over [0, 1], but for one of its rows, which goes to the front.
    """
    shuffled = rng.permutation(len(labels))
    place = np.empty(len(labels))
    for label in np.unique(labels):
        members = np.flatnonzero(labels[shuffled] == label)
        place[members] = (np.arange(len(members)) + 0.5) / len(members)
        place[members[0]] = 0
    return shuffled[np.argsort(place, kind="stable")]


def hold_out(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Training rows, and a fifth as test rows. A class of two rows or more is in both."""
    size = max(round(len(labels) / 5), len(np.unique(labels)), 2)
    order = stratified_order(labels, stream(seed, "split"))
    return np.sort(order[size:]), np.sort(order[:size])


def subset(labels: np.ndarray, size: int | None, seed: int, split: str, name: str) -> np.ndarray:
    """`size` rows in their own order. A larger subset contains a smaller one."""
    if size is None:
        return np.arange(len(labels))
    key, classes = f"data.{split}_size", len(np.unique(labels))
    if size > len(labels):
        raise UserError(
            f"{key}={size} is more than the {len(labels)} rows in the {split} split of {name}. "
            "Lower it, or unset it to take them all."
        )
    if size < classes:
        raise UserError(
            f"{key}={size} cannot hold all {classes} classes of {name}. Raise it to {classes} "
            "or more."
        )
    return np.sort(stratified_order(labels, stream(seed, f"{split} subset"))[:size])
