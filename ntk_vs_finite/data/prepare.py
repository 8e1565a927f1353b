"""What happens to the points of every source: task, split, subsets and standardisation."""

import dataclasses
import itertools

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import sampling, scaling, tasks
from ntk_vs_finite.data.dataset import Dataset, Split
from ntk_vs_finite.data.examples import Examples, Source, listing
from ntk_vs_finite.errors import UserError


def prepare(source: Source, settings: DataSettings) -> Dataset:
    train = source.train
    test = train if source.test is None else source.test
    _check_sizes(source)
    _check_alike(train, test)
    labels = tasks.assign(source, settings.task)
    train_rows, test_rows = _choose_rows(source, labels, settings)
    notes = source.notes + labels.notes
    if not labels.classes:
        notes += _check_targets_vary(train, train_rows)

    standardize = settings.standardize is not False
    train_x, test_x = scaling.to_float(train.x[train_rows], test.x[test_rows], standardize)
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


def _check_alike(train: Examples, test: Examples) -> None:
    for what, in_train, in_test in (
        ("inputs of shape", train.x.shape[1:], test.x.shape[1:]),
        ("targets of shape", train.y.shape[1:], test.y.shape[1:]),
    ):
        if in_train != in_test:
            raise UserError(
                f"{test.origin.name} has {what} {in_test}, but {train.origin.name} has {in_train}. "
                "The test set must be of the same kind as the training set."
            )
