"""Decides between regression and classification, and turns labels into class indices."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RawDataset, RawSplit
from ntk_vs_finite.data.tables import cells
from ntk_vs_finite.errors import UserError

# A regression target with no more different whole values than this may be meant as classes.
MAX_CLASS_LIKE_VALUES = 20


class ClassAssignment(NamedTuple):
    """The class of every row.

    Attributes:
      classes: The names of the classes, sorted by value or by text. It is empty for regression.
      train: Each training row's index into `classes`, `(rows,)`. It is all zeros for regression.
      test: The same for the rows of `RawDataset.test_source`.
      notes: Sentences that tell the user of doubtful labels.
    """

    classes: tuple[str, ...]
    train: np.ndarray
    test: np.ndarray
    notes: tuple[str, ...] = ()


def assign_classes(raw: RawDataset, task: str | None) -> ClassAssignment:
    """Finds the classes, and the class of every row.

    Args:
      raw: The points, as their source read them.
      task: "regression", "classification" or "parity". If it is None, then text labels, declared
        classes and images with whole labels are classified, and anything else is regressed.

    Raises:
      UserError: If the labels do not suit the task, or a class cannot be in both splits.
    """
    train, test = raw.train, raw.test_source
    if (task or _default_task(train)) == "regression":
        notes = () if task else _class_like_target_notes(train)
        return ClassAssignment((), np.zeros(len(train), int), np.zeros(len(test), int), notes)
    if len(train.targets) > 1:
        raise UserError(
            f"data.task={task} takes one column of labels, but {train.origin.name} has "
            f"{len(train.targets)} targets. Give one, or set data.task=regression."
        )
    return _classify(raw, parity=task == "parity")


def collapse_one_hot(raw: RawDataset) -> RawDataset:
    """Replaces one-hot target columns by one column of labels, with the columns as the classes.

    Raises:
      UserError: If a row is not a single 1 among zeros.
    """
    names = raw.train.targets
    unnamed = names == tuple(f"y{i}" for i in range(len(names)))

    def collapse(split: RawSplit) -> RawSplit:
        one_hot = _is_one_hot(split.y)
        if not one_hot.all():
            row = split.origin.describe_row(int(one_hot.argmin()))
            raise UserError(
                f"{split.origin.name} has {len(names)} targets, and {row} is not one-hot: a single "
                "1 among zeros. Mend it, give one column of labels, or set data.task=regression."
            )
        y = split.y.argmax(axis=1)[:, None].astype(np.float64)
        return dataclasses.replace(split, y=y, targets=("y" if unnamed else "/".join(names),))

    return dataclasses.replace(raw.map_splits(collapse), label_names=() if unnamed else names)


def squared_loss_targets(class_indices: np.ndarray, num_classes: int) -> np.ndarray:
    """Encodes `(points,)` class indices as the targets of the squared loss.

    Returns:
      For two classes, `(points, 1)` values of −1 and +1. For more, `(points, num_classes)` one-hot
      rows minus `1/num_classes`, so that each row sums to zero.
    """
    if num_classes == 2:
        return 2.0 * class_indices[:, None] - 1
    return (class_indices[:, None] == np.arange(num_classes)) - 1 / num_classes


def _is_one_whole_column(y: np.ndarray) -> bool:
    return y.shape[1] == 1 and bool(np.all(y % 1 == 0))


def _is_one_hot(y: np.ndarray) -> np.ndarray:
    """Returns a `(rows,)` mask of the rows that are a single 1 among zeros."""
    return np.isin(y, (0, 1)).all(axis=1) & (y.sum(axis=1) == 1)


def _default_task(train: RawSplit) -> str:
    if train.has_text_labels or (train.declares_classes and len(train.targets) == 1):
        return "classification"
    is_images = len(train.x.shape) == 4
    return "classification" if is_images and _is_one_whole_column(train.y) else "regression"


def _class_like_target_notes(train: RawSplit) -> tuple[str, ...]:
    """Returns a note if targets that are regressed by default look like classes."""
    advice = "If they are classes, set data.task=classification."
    if len(train.targets) > 1 and _is_one_hot(train.y).all():
        return (f"The {len(train.targets)} targets are one-hot, and are regressed. {advice}",)
    distinct = len(np.unique(train.y))
    if not _is_one_whole_column(train.y) or distinct > min(MAX_CLASS_LIKE_VALUES, len(train) / 2):
        return ()
    return (
        f"The target {train.targets[0]!r} holds only {distinct} whole values, and is regressed. "
        + advice,
    )


def _parity_labels(split: RawSplit) -> np.ndarray:
    """Returns "even" or "odd" for each row's label, which must be a whole number."""
    y = split.y[:, 0]
    fractional = y % 1 != 0
    if fractional.any():
        row = int(fractional.argmax())
        raise UserError(
            f"{split.origin.describe_cell(row, split.targets[0])}: {y[row]} is neither even nor "
            "odd. data.task=parity needs whole numbers."
        )
    return np.where(y % 2 == 0, "even", "odd")


def _class_name(label: float | str, label_names: tuple[str, ...]) -> str:
    if isinstance(label, str):
        return label
    return label_names[int(label)] if label_names else cells.format_number(label)


def _classify(raw: RawDataset, parity: bool) -> ClassAssignment:
    """Makes a class of each label in the training set, and checks that all can be learned."""
    train, test = raw.train, raw.test_source
    train_y, test_y = (
        _parity_labels(split) if parity else split.y[:, 0] for split in (train, test)
    )
    labels, train_indices, counts = np.unique(train_y, return_inverse=True, return_counts=True)
    test_y, notes = _respell_test_labels(labels, test_y)
    classes = tuple(_class_name(label, raw.label_names) for label in labels.tolist())
    if len(classes) == 1:
        raise UserError(
            f"{train.origin.name}, column {train.targets[0]!r}: every row has the class "
            f"{classes[0]!r}, so the target is constant. Classification needs two classes; "
            "check data.target and data.task."
        )
    unknown = ~np.isin(test_y, labels)
    if unknown.any():
        row = int(unknown.argmax())
        raise UserError(
            f"{test.origin.describe_cell(row, test.targets[0])}: the class "
            f"{_class_name(test_y[row].item(), raw.label_names)!r} is not in the training set, "
            f"which has {quote_names(classes)}. Mend the label, or add training rows of that class."
        )
    only_of_its_class = counts[train_indices] == 1
    if raw.test is None and only_of_its_class.any():
        row = int(only_of_its_class.argmax())
        raise UserError(
            f"{train.origin.describe_cell(row, train.targets[0])}: this is the only row of the "
            f"class {classes[train_indices[row]]!r}, so that class cannot be in both splits. Mend "
            "or remove it, give a test set, or check data.target and data.task."
        )
    notes += _doubtful_class_notes(classes)
    return ClassAssignment(classes, train_indices, np.searchsorted(labels, test_y), notes)


def _respell_test_labels(
    train_labels: np.ndarray, test_y: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Spells a test label as the one training label that differs only in case, spaces or a stop."""
    if test_y.dtype.kind != "U":
        return test_y, ()
    labels_by_key = collections.defaultdict(list)
    for label in train_labels.tolist():
        labels_by_key[cells.comparison_key(label)].append(label)
    respelled = {
        label: matches[0]
        for label in np.setdiff1d(test_y, train_labels).tolist()
        if len(matches := labels_by_key[cells.comparison_key(label)]) == 1
    }
    if not respelled:
        return test_y, ()
    before, after = quote_names(list(respelled)), quote_names(list(respelled.values()))
    note = f"The test labels {before} are read as {after}."
    return np.array([respelled.get(label, label) for label in test_y.tolist()]), (note,)


def _doubtful_class_notes(classes: tuple[str, ...]) -> tuple[str, ...]:
    """Returns notes on classes that may be missing values or slips of typing."""
    notes = [
        f"The label {name!r} is read as a class, not as a missing value."
        for name in classes
        if cells.means_missing(name)
    ]
    key_counts = collections.Counter(map(cells.comparison_key, classes))
    if similar := [name for name in classes if key_counts[cells.comparison_key(name)] > 1]:
        notes.append(
            f"The labels {quote_names(similar)} look alike, but are read as separate classes."
        )
    is_word = [cells.PLAIN_NUMBERS.parse(name) is None for name in classes]
    if any(is_word) and not all(is_word):
        notes.append(
            f"The labels mix numbers and text, and each is a class: {quote_names(classes)}."
        )
    return tuple(notes)
