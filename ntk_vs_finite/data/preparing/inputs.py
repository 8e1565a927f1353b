"""Encodes the inputs of the chosen rows as the floats that the networks receive."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.preparing import standardizing
from ntk_vs_finite.data.raw import InputColumn
from ntk_vs_finite.errors import UserError

log = logging.getLogger(__name__)

# A standardised test value is an outlier if it is larger than OUTLIER_SIZE, and also larger than
# OUTLIER_RATIO times the largest training value of its column.
OUTLIER_SIZE = 20
OUTLIER_RATIO = 3


class EncodedInputs(NamedTuple):
    """The training inputs, the test inputs, and notes for the user on how they were encoded."""

    train: np.ndarray
    test: np.ndarray
    notes: tuple[str, ...] = ()


def encode(
    columns: Sequence[InputColumn], train: np.ndarray, test: np.ndarray, standardize: bool
) -> EncodedInputs:
    """Fills in missing values, standardises numbers, and makes a 0/1 column of each category.

    Args:
      columns: A description of each input column. It is empty for a plain array of numbers.
      train: `(points, columns)` or images `(points, height, width, channels)`. NaN is a missing
        value, and a categorical column holds the indices of its categories.
      test: The test inputs, of the same kind. Means, deviations and categories come from `train`.
      standardize: Whether to centre and scale the numbers. The 0/1 columns are never scaled.

    Returns:
      Tables `(points, features)` in float64, or images of the same shape in float32.
    """
    notes: tuple[str, ...] = ()
    if columns:
        train, test, notes = _fill_missing(columns, train, test)
    scaled_train, scaled_test = standardizing.to_float(train, test, standardize)
    if train.ndim > 2:
        return EncodedInputs(scaled_train, scaled_test, notes)
    is_categorical = np.array([bool(c.categories) for c in columns] or [False] * train.shape[1])
    if standardize:
        notes += _outlier_notes(columns, ~is_categorical, scaled_train, scaled_test)
    if not is_categorical.any():
        return EncodedInputs(scaled_train, scaled_test, notes)
    names = quote_names([column.name for column in columns if column.categories])
    log.info(f"Each category of {names} becomes a 0/1 column.")
    train, test, unseen_notes = _expand_categories(
        columns,
        np.where(is_categorical, train, scaled_train),
        np.where(is_categorical, test, scaled_test),
    )
    return EncodedInputs(train, test, notes + unseen_notes)


def _fill_missing(
    columns: Sequence[InputColumn], train: np.ndarray, test: np.ndarray
) -> EncodedInputs:
    """Replaces each NaN by the mean of its column in the training set."""
    train_missing, test_missing = (np.isnan(x).reshape(len(x), -1) for x in (train, test))
    counts = train_missing.sum(axis=0) + test_missing.sum(axis=0)
    if not counts.any():
        return EncodedInputs(train, test)
    if empty := [columns[i].name for i in np.flatnonzero(train_missing.all(axis=0)).tolist()]:
        raise UserError(
            f"The input {quote_names(empty)} has no value in any training row, and so no mean. "
            "Leave it out with data.drop."
        )
    mean = np.nanmean(train, axis=0, dtype=np.float64)
    train, test = (np.where(np.isnan(x), mean, x).astype(x.dtype) for x in (train, test))
    names = quote_names([columns[i].name for i in np.flatnonzero(counts).tolist()])
    note = f"{counts.sum()} missing value(s) of {names} became the training mean."
    return EncodedInputs(train, test, (note,))


def _outlier_notes(
    columns: Sequence[InputColumn], is_scaled: np.ndarray, train: np.ndarray, test: np.ndarray
) -> tuple[str, ...]:
    """Returns a note if scaling made test values huge, as it does in a nearly constant column."""
    test_max, train_max = np.abs(test).max(axis=0), np.abs(train).max(axis=0)
    outlying = np.flatnonzero(
        is_scaled & (test_max > OUTLIER_SIZE) & (test_max > OUTLIER_RATIO * train_max)
    )
    if not len(outlying):
        return ()
    worst_first = outlying[np.argsort(-test_max[outlying])]
    names = [columns[i].name if columns else f"x[:, {i}]" for i in worst_first]
    return (
        f"Scaling by column makes test values of {quote_names(names)} as large as "
        f"{test_max[outlying].max():,.0f}, far beyond any in training, and they may swamp the test "
        "results. If the columns are pixels, set data.image_shape, which scales them together. "
        "Otherwise check those values, or use data.drop or data.standardize=False.",
    )


def _expand_categories(
    columns: Sequence[InputColumn], train: np.ndarray, test: np.ndarray
) -> EncodedInputs:
    """Replaces each categorical column by a 0/1 column for each category that `train` has."""
    seen = {i: np.unique(train[:, i]) for i, column in enumerate(columns) if column.categories}
    largest = max(seen, key=lambda i: len(seen[i]))
    features = len(columns) + sum(len(indices) - 1 for indices in seen.values())
    disk.check_size(
        f"With its {len(seen[largest])} categories of {columns[largest].name!r}, the table",
        8 * (len(train) + len(test)) * features,
        advice="Leave that column out with data.drop, or lower data.train_size and data.test_size.",
    )
    notes = []
    for i, indices in seen.items():
        if len(unseen := test[~np.isin(test[:, i], indices), i]):
            names = quote_names([columns[i].categories[int(index)] for index in np.unique(unseen)])
            notes.append(
                f"The input {columns[i].name!r} has {names} in {len(unseen)} test row(s), and in "
                "no training row. All its columns are 0 there."
            )

    def expand(x: np.ndarray) -> np.ndarray:
        blocks = [x[:, [i]] == seen[i] if i in seen else x[:, [i]] for i in range(len(columns))]
        return np.hstack(blocks, dtype=np.float64)

    return EncodedInputs(expand(train), expand(test), tuple(notes))
