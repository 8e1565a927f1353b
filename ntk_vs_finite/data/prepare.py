"""What happens to the points of every source: task, split, subsets and standardisation."""

import dataclasses
import itertools
import math

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import encoding, sampling, scaling, tasks
from ntk_vs_finite.data.dataset import Dataset, Split
from ntk_vs_finite.data.examples import Examples, Source, check_alike, listing
from ntk_vs_finite.errors import UserError


def prepare(source: Source, settings: DataSettings) -> Dataset:
    _check_sizes(source)
    if settings.image_shape:
        source = _as_images(source, settings.image_shape)
    if settings.task == "classification" and len(source.train.targets) > 1:
        source = tasks.from_one_hot(source)
    train = source.train
    test = train if source.test is None else source.test
    check_alike("inputs", train.x.shape[1:], test.x.shape[1:], train.origin, test.origin)
    labels = tasks.assign(source, settings.task)
    train_rows, test_rows = _choose_rows(source, labels, settings)
    notes = source.notes + labels.notes
    if not labels.classes:
        notes += _check_targets_vary(train, train_rows)

    standardize = settings.standardize is not False
    train_x, test_x, input_notes = encoding.encode(
        train.inputs, train.x[train_rows], test.x[test_rows], standardize
    )
    notes += input_notes
    if settings.random_labels:
        train_rows = sampling.stream(settings.seed, "train labels").permutation(train_rows)
        test_rows = sampling.stream(settings.seed, "test labels").permutation(test_rows)
    if labels.classes:
        train_split = _labelled(train_x, labels.train[train_rows], len(labels.classes))
        test_split = _labelled(test_x, labels.test[test_rows], len(labels.classes))
    else:
        train_y, test_y = scaling.to_float(train.y[train_rows], test.y[test_rows], standardize)
        train_split, test_split = Split(train_x, train_y), Split(test_x, test_y)

    notes = tuple(dict.fromkeys(notes))
    data = Dataset(train_split, test_split, source.name, train.targets, labels.classes, notes=notes)
    if labels.classes or not standardize:
        return data
    mean, deviation, _ = (tuple(a.tolist()) for a in scaling.fit_columns(train.y[train_rows]))
    return dataclasses.replace(data, target_mean=mean, target_deviation=deviation)


def _as_images(source: Source, image_shape: tuple[int, ...]) -> Source:
    shape, own = (*image_shape, 1)[:3], source.train.x.shape[1:]
    if own == shape:
        return source
    name = source.train.origin.name
    if len(own) > 1:
        raise UserError(f"{name} already holds images, of shape {own}. Unset data.image_shape.")
    if own[0] != math.prod(shape):
        raise UserError(
            f"data.image_shape={image_shape} takes {math.prod(shape)} inputs, but {name} has "
            f"{own[0]}. Mend it, or name the other columns in data.drop or data.target."
        )
    return source.as_images(shape)


def _labelled(x: np.ndarray, labels: np.ndarray, classes: int) -> Split:
    return Split(x, tasks.outputs(labels, classes), labels)


def _choose_rows(
    source: Source, labels: tasks.Labels, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    seed, name = settings.seed, source.name
    if source.test is None:
        train, test = sampling.hold_out(labels.train, seed)
    else:
        train, test = np.arange(len(source.train)), np.arange(len(source.test))
    return (
        train[sampling.subset(labels.train[train], settings.train_size, seed, "train", name)],
        test[sampling.subset(labels.test[test], settings.test_size, seed, "test", name)],
    )


def _check_sizes(source: Source) -> None:
    least = 4 if source.test is None else 2
    for examples in (source.train, source.test):
        if examples is not None and len(examples) < least:
            raise UserError(
                f"{examples.origin.name} has too few rows of data ({len(examples)}). The training "
                "set and the test set need two each."
            )


def _check_targets_vary(train: Examples, rows: np.ndarray) -> tuple[str, ...]:
    """Refuses real targets that are all constant in those rows. Returns a note if some are."""
    constant = scaling.constant_columns(train.y[rows])
    if not constant.any():
        return ()
    names = listing(list(itertools.compress(train.targets, constant)))
    if scaling.constant_columns(train.y)[constant].all():
        where, cure = "", "Check that it is the column to predict; data.target names another."
    else:
        where = f" in the {len(rows)} rows chosen for training"
        cure = "Train on more rows, or change data.seed."
    problem = f"{train.origin.name}: the target {names} is constant{where}"
    if constant.all():
        raise UserError(f"{problem}, so there is nothing to learn. {cure}")
    return (f"{problem}, so only the others can be learned. {cure}",)
