"""The steps, in order, that turn the points of any source into a training set and a test set."""

import dataclasses
import itertools
import math

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.dataset import Dataset, Split
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.preparing import inputs, labels, sampling, standardizing, token_inputs
from ntk_vs_finite.data.raw import RawDataset, RawSplit, check_same_shape
from ntk_vs_finite.errors import UserError


def prepare(
    raw: RawDataset, settings: DataSettings, takes_tokens: token_inputs.TakesTokens | None = None
) -> Dataset:
    """Assigns classes, splits the rows, takes subsets, and encodes and standardises them.

    Means, deviations and categories are all taken from the chosen training rows alone, so nothing
    about the test set leaks into training.

    Args:
      raw: The points, as their source read them.
      settings: The `data` section of the config.
      takes_tokens: Says whether the network reads integer inputs as token ids.

    Raises:
      UserError: If the data is too small for the settings, or its targets cannot be learned.
    """
    _check_enough_rows(raw)
    if settings.image_shape:
        raw = _reshape_to_images(raw, settings.image_shape)
    if settings.task == "classification" and len(raw.train.targets) > 1:
        raw = labels.collapse_one_hot(raw)
    train, test = raw.train, raw.test_source
    check_same_shape("inputs", train.x.shape[1:], test.x.shape[1:], train.origin, test.origin)
    assigned = labels.assign_classes(raw, settings.task)
    classes = assigned.classes
    train_rows, test_rows = _choose_rows(raw, assigned, settings)
    notes = raw.notes + assigned.notes
    if not classes:
        notes += _check_targets_vary(train, train_rows)

    standardize = settings.standardize is not False
    train_x, test_x = train.x[train_rows], test.x[test_rows]
    if tokens := token_inputs.encode(raw, train_x, test_x, settings, takes_tokens):
        train_x, test_x, vocabulary = tokens
    else:
        train_x, test_x, input_notes = inputs.encode(train.inputs, train_x, test_x, standardize)
        notes, vocabulary = notes + input_notes, ()
    if settings.random_labels:  # The inputs are already taken, so this shuffles only the targets.
        train_rows = sampling.seeded_rng(settings.seed, "train labels").permutation(train_rows)
        test_rows = sampling.seeded_rng(settings.seed, "test labels").permutation(test_rows)
    if classes:
        train_split = _classification_split(train_x, assigned.train[train_rows], len(classes))
        test_split = _classification_split(test_x, assigned.test[test_rows], len(classes))
    else:
        train_y, test_y = standardizing.to_float(
            train.y[train_rows], test.y[test_rows], standardize
        )
        train_split, test_split = Split(train_x, train_y), Split(test_x, test_y)

    notes = tuple(dict.fromkeys(notes))
    data = Dataset(
        train_split, test_split, raw.name, train.targets, classes, vocabulary, notes=notes
    )
    if raw.added_channel_axis and not (settings.image_shape or tokens):
        data = dataclasses.replace(data, added_channel_axis=True)
    if classes or not standardize:
        return data
    standardizer = standardizing.fit_columns(train.y[train_rows])
    return dataclasses.replace(
        data,
        target_mean=tuple(standardizer.mean.tolist()),
        target_deviation=tuple(standardizer.deviation.tolist()),
    )


def _check_enough_rows(raw: RawDataset) -> None:
    min_rows = 4 if raw.test is None else 2
    for split in (raw.train, raw.test):
        if split is not None and len(split) < min_rows:
            raise UserError(
                f"{split.origin.name} has too few rows of data ({len(split)}). The training "
                "set and the test set need two each."
            )


def _reshape_to_images(raw: RawDataset, image_shape: tuple[int, ...]) -> RawDataset:
    """Applies `data.image_shape`, which has one channel unless it gives three sizes."""
    wanted_shape, point_shape = (*image_shape, 1)[:3], raw.train.x.shape[1:]
    if point_shape == wanted_shape:
        return raw
    name = raw.train.origin.name
    if len(point_shape) > 1:
        raise UserError(
            f"{name} already holds images, of shape {point_shape}. Unset data.image_shape."
        )
    if point_shape[0] != math.prod(wanted_shape):
        raise UserError(
            f"data.image_shape={image_shape} takes {math.prod(wanted_shape)} inputs, but {name} "
            f"has {point_shape[0]}. Mend it, or name the other columns in data.drop or data.target."
        )
    return raw.as_images(wanted_shape)


def _choose_rows(
    raw: RawDataset, assigned: labels.ClassAssignment, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Returns indices into `raw.train` for training, and into `raw.test_source` for testing."""
    seed, name = settings.seed, raw.name
    if raw.test is None:
        train, test = sampling.hold_out(assigned.train, seed)
    else:
        train, test = np.arange(len(raw.train)), np.arange(len(raw.test))
    return (
        train[sampling.subset(assigned.train[train], settings.train_size, seed, "train", name)],
        test[sampling.subset(assigned.test[test], settings.test_size, seed, "test", name)],
    )


def _check_targets_vary(train: RawSplit, rows: np.ndarray) -> tuple[str, ...]:
    """Raises if all real targets are constant in `rows`, and returns a note if only some are."""
    constant = standardizing.constant_columns(train.y[rows])
    if not constant.any():
        return ()
    names = quote_names(list(itertools.compress(train.targets, constant)))
    if standardizing.constant_columns(train.y)[constant].all():
        where, advice = "", "Check that it is the column to predict; data.target names another."
    else:
        where = f" in the {len(rows)} rows chosen for training"
        advice = "Train on more rows, or change data.seed."
    problem = f"{train.origin.name}: the target {names} is constant{where}"
    if constant.all():
        raise UserError(f"{problem}, so there is nothing to learn. {advice}")
    return (f"{problem}, so only the others can be learned. {advice}",)


def _classification_split(x: np.ndarray, class_indices: np.ndarray, num_classes: int) -> Split:
    return Split(x, labels.squared_loss_targets(class_indices, num_classes), class_indices)
