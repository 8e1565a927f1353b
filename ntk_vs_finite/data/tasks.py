"""From the targets that a source holds to a task, its classes and their outputs."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.data import cells
from ntk_vs_finite.data.examples import Examples, Source, listing
from ntk_vs_finite.errors import UserError

FEW_VALUES = 20  # A whole-valued target with no more than these may well hold classes.


class Labels(NamedTuple):
    """An index into `classes` for each row. Regression has no classes, and all zeros."""

    classes: tuple[str, ...]
    train: np.ndarray
    test: np.ndarray
    notes: tuple[str, ...] = ()


def assign(source: Source, task: str | None) -> Labels:
    train = source.train
    test = train if source.test is None else source.test
    if (task or _default_task(train)) == "regression":
        notes = () if task else _classes_in_disguise(train)
        return Labels((), np.zeros(len(train), int), np.zeros(len(test), int), notes)
    if len(train.targets) > 1:
        raise UserError(
            f"data.task={task} takes one column of labels, but {train.origin.name} has "
            f"{len(train.targets)} targets. Give one, or set data.task=regression."
        )
    return _classify(source, test, parity=task == "parity")


def from_one_hot(source: Source) -> Source:
    """Several targets, of which one is 1 in each row and the rest are 0, as one label."""
    names = source.train.targets
    numbered = names == tuple(f"y{i}" for i in range(len(names)))

    def labelled(part: Examples) -> Examples:
        one_hot = _is_one_hot(part.y)
        if not one_hot.all():
            row = part.origin.row(int(one_hot.argmin()))
            raise UserError(
                f"{part.origin.name} has {len(names)} targets, and {row} is not one-hot: a single "
                "1 among zeros. Mend it, give one column of labels, or set data.task=regression."
            )
        y = part.y.argmax(axis=1)[:, None].astype(np.float64)
        return dataclasses.replace(part, y=y, targets=("y" if numbered else "/".join(names),))

    return dataclasses.replace(source.with_each(labelled), label_names=() if numbered else names)


def outputs(labels: np.ndarray, classes: int) -> np.ndarray:
    """±1 for two classes; for more, one-hot rows minus `1/classes`."""
    if classes == 2:
        return 2.0 * labels[:, None] - 1
    return (labels[:, None] == np.arange(classes)) - 1 / classes


def _is_whole(y: np.ndarray) -> bool:
    return y.shape[1] == 1 and bool(np.all(y % 1 == 0))


def _is_one_hot(y: np.ndarray) -> np.ndarray:
    return np.isin(y, (0, 1)).all(axis=1) & (y.sum(axis=1) == 1)


def _default_task(train: Examples) -> str:
    declared = train.nominal and len(train.targets) == 1
    labelled = declared or train.has_text_labels or (len(train.x.shape) == 4 and _is_whole(train.y))
    return "classification" if labelled else "regression"


def _classes_in_disguise(train: Examples) -> tuple[str, ...]:
    cure = "If they are classes, set data.task=classification."
    if len(train.targets) > 1 and _is_one_hot(train.y).all():
        return (f"The {len(train.targets)} targets are one-hot, and are regressed. {cure}",)
    distinct = len(np.unique(train.y))
    if not _is_whole(train.y) or distinct > min(FEW_VALUES, len(train) / 2):
        return ()
    return (
        f"The target {train.targets[0]!r} holds only {distinct} whole values, and is regressed. "
        + cure,
    )


def _parity(examples: Examples) -> np.ndarray:
    y = examples.y[:, 0]
    fractional = y % 1 != 0
    if fractional.any():
        row = int(fractional.argmax())
        raise UserError(
            f"{examples.origin.cell(row, examples.targets[0])}: {y[row]} is neither even nor odd. "
            "data.task=parity needs whole numbers."
        )
    return np.where(y % 2 == 0, "even", "odd")


def _class_name(value: float | str, label_names: tuple[str, ...]) -> str:
    if isinstance(value, str):
        return value
    return label_names[int(value)] if label_names else cells.spell(value)


def _classify(source: Source, test: Examples, parity: bool) -> Labels:
    train = source.train
    train_y, test_y = (_parity(part) if parity else part.y[:, 0] for part in (train, test))
    values, labels, counts = np.unique(train_y, return_inverse=True, return_counts=True)
    test_y, notes = _spelled_as(values, test_y)
    classes = tuple(_class_name(value, source.label_names) for value in values.tolist())
    if len(classes) == 1:
        raise UserError(
            f"{train.origin.name}, column {train.targets[0]!r}: every row has the class "
            f"{classes[0]!r}, so the target is constant. Classification needs two classes; "
            "check data.target and data.task."
        )
    unknown = ~np.isin(test_y, values)
    if unknown.any():
        row = int(unknown.argmax())
        raise UserError(
            f"{test.origin.cell(row, test.targets[0])}: the class "
            f"{_class_name(test_y[row].item(), source.label_names)!r} is not in the training set, "
            f"which has {listing(classes)}. Mend the label, or add training rows of that class."
        )
    alone = counts[labels] == 1
    if source.test is None and alone.any():
        row = int(alone.argmax())
        raise UserError(
            f"{train.origin.cell(row, train.targets[0])}: this is the only row of the class "
            f"{classes[labels[row]]!r}, which so cannot be in both splits. Mend or remove it, "
            "give a test set, or check data.target and data.task."
        )
    notes += _doubtful_classes(classes)
    return Labels(classes, labels, np.searchsorted(values, test_y), notes)


def _spelled_as(classes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Test labels, where one is a single class but for its case, its spaces or a full stop."""
    if labels.dtype.kind != "U":
        return labels, ()
    spellings = collections.defaultdict(list)
    for name in classes.tolist():
        spellings[cells.letters(name)].append(name)
    respelled = {
        label: alike[0]
        for label in np.setdiff1d(labels, classes).tolist()
        if len(alike := spellings[cells.letters(label)]) == 1
    }
    if not respelled:
        return labels, ()
    note = f"The test labels {listing([*respelled])} are read as {listing([*respelled.values()])}."
    return np.array([respelled.get(label, label) for label in labels.tolist()]), (note,)


def _doubtful_classes(classes: tuple[str, ...]) -> tuple[str, ...]:
    notes = [
        f"The label {name!r} is read as a class, not as a missing value."
        for name in classes
        if cells.means_missing(name)
    ]
    spellings = collections.Counter(map(cells.letters, classes))
    if alike := [name for name in classes if spellings[cells.letters(name)] > 1]:
        notes.append(f"The labels {listing(alike)} look alike, but are read as separate classes.")
    is_word = [cells.Notation().parse(name) is None for name in classes]
    if any(is_word) and not all(is_word):
        notes.append(f"The labels mix numbers and text, and each is a class: {listing(classes)}.")
    return tuple(notes)
