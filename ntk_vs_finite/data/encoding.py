"""The chosen rows' inputs as floats. All that is learned is learned from the training rows."""

import logging
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data import categories, scaling
from ntk_vs_finite.data.examples import Input, listing
from ntk_vs_finite.errors import UserError

log = logging.getLogger(__name__)

# A scaled test value is blown up if it is past both FAR and FURTHER times its column's
# largest in training.
FAR, FURTHER = 20, 3

Encoded = tuple[np.ndarray, np.ndarray, tuple[str, ...]]  # Training inputs, test inputs, notes.


def encode(
    inputs: Sequence[Input], train: np.ndarray, test: np.ndarray, standardize: bool
) -> Encoded:
    """Fills in missing values, standardises the numbers, and expands the categories."""
    notes: tuple[str, ...] = ()
    if inputs:
        train, test, notes = _filled(inputs, train, test)
    scaled = scaling.to_float(train, test, standardize)
    if train.ndim > 2:
        return scaled[0], scaled[1], notes
    is_text = np.array([bool(column.categories) for column in inputs] or [False] * train.shape[1])
    if standardize:
        notes += _blown_up(inputs, ~is_text, *scaled)
    if not is_text.any():
        return scaled[0], scaled[1], notes
    text = listing([column.name for column in inputs if column.categories])
    log.info(f"Each category of {text} becomes a 0/1 column.")
    train, test, unseen = categories.expand(
        inputs, np.where(is_text, train, scaled[0]), np.where(is_text, test, scaled[1])
    )
    return train, test, notes + unseen


def _filled(inputs: Sequence[Input], train: np.ndarray, test: np.ndarray) -> Encoded:
    gaps = [np.isnan(x).reshape(len(x), -1) for x in (train, test)]
    counts = gaps[0].sum(axis=0) + gaps[1].sum(axis=0)
    if not counts.any():
        return train, test, ()
    if empty := [inputs[i].name for i in np.flatnonzero(gaps[0].all(axis=0)).tolist()]:
        raise UserError(
            f"The input {listing(empty)} has no value in any training row, and so no mean. "
            "Leave it out with data.drop."
        )
    mean = np.nanmean(train, axis=0, dtype=np.float64)
    train, test = (np.where(np.isnan(x), mean, x).astype(x.dtype) for x in (train, test))
    names = listing([inputs[i].name for i in np.flatnonzero(counts).tolist()])
    return train, test, (f"{counts.sum()} missing value(s) of {names} became the training mean.",)


def _blown_up(
    inputs: Sequence[Input], is_scaled: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[str, ...]:
    reach = np.abs(test).max(axis=0)
    blown = np.flatnonzero(
        is_scaled & (reach > FAR) & (reach > FURTHER * np.abs(train).max(axis=0))
    )
    if not len(blown):
        return ()
    names = [inputs[i].name if inputs else f"x[:, {i}]" for i in blown[np.argsort(-reach[blown])]]
    return (
        f"Scaling by column makes test values of {listing(names)} as large as "
        f"{reach[blown].max():,.0f}, far beyond any in training, and they may swamp the test "
        "results. If the columns are pixels, set data.image_shape, which scales them together. "
        "Otherwise check those values, or use data.drop or data.standardize=False.",
    )
