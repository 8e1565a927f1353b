"""Decides which of a file's named arrays are the inputs and the targets of each split.

NumPy's and MATLAB's files share these rules.
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.arrays import ArraySplit, LoadedArrays
from ntk_vs_finite.data.messages import check_unset, quote_names
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.errors import UserError

# The usual names of inputs and targets, such as Keras's `x_train` and MedMNIST's `train_images`,
# in lower case and without underscores. `{}` stands for "train" or "test".
NAMING_CONVENTIONS = (("x{}", "y{}"), ("{}images", "{}labels"), ("{}x", "{}y"))


@dataclasses.dataclass(frozen=True)
class ArrayArchive:
    """A file or folder of named arrays, none of which has been loaded yet.

    Attributes:
      path: The file or folder.
      names: The names of its arrays.
      load: Takes some of the names, and returns those arrays in the same order.
      may_be_transposed: Whether points may lie along an array's last axis, as is common in MATLAB.
    """

    path: Path
    names: Sequence[str]
    load: Callable[[Sequence[str]], list[np.ndarray]]
    may_be_transposed: bool = False


def load_splits(archive: ArrayArchive, settings: DataSettings, split: str) -> LoadedArrays:
    """Loads the inputs and the targets, chosen by `data.target` or else by their usual names.

    Args:
      archive: The file's arrays.
      settings: The `data` section of the config.
      split: "train" if `data.path` names the file, and "test" if `data.test_path` does. A training
        file may hold a test set too.

    Raises:
      UserError: If it is not clear which arrays are the inputs and the targets.
    """
    path = archive.path
    check_unset(settings, ("read_options", "categorical"), f"{path} holds arrays, and no table")
    if split == "train" and (unknown := [n for n in settings.drop if n not in archive.names]):
        raise UserError(f"{path} has no array {quote_names(unknown)}, which data.drop names.")
    names = [name for name in archive.names if name not in settings.drop]
    # Each group is one split: the name of its inputs, followed by the names of its targets.
    if settings.target:
        groups = [_group_by_target(path, names, settings.target)]
    else:
        groups = _groups_by_convention(path, names, split)
    used = [name for group in groups for name in group]
    arrays = dict(zip(used, archive.load(used), strict=True))
    notes = []
    if unused := [name for name in names if name not in used]:
        notes.append(f"{path}: read {quote_names(used)}, and left out {quote_names(unused)}.")
    splits = []
    for input_name, *target_names in groups:
        x, targets = arrays[input_name], [arrays[name] for name in target_names]
        if archive.may_be_transposed:
            targets = [_with_points_first(y, x.shape) for y in targets]
            if len(x) != len(targets[0]) == x.shape[-1]:
                x = np.moveaxis(x, -1, 0)
                notes.append(f"{path}: the last axis of {input_name!r} is read as its points.")
        which_arrays = f" ({input_name}, {target_names[0]})" if len(groups) > 1 else ""
        origin = RowOrigin(f"{path}{which_arrays}")
        splits.append(ArraySplit(x, _stack_targets(targets, origin), origin))
    return LoadedArrays(splits, tuple(notes))


def _with_points_first(y: np.ndarray, x_shape: tuple[int, ...]) -> np.ndarray:
    """Transposes `y` if only its last axis is as long as the first or last axis of the inputs."""
    possible_lengths = {x_shape[0], x_shape[-1]} - {1}
    return y.T if len(y) not in possible_lengths and y.shape[-1] in possible_lengths else y


def _stack_targets(targets: list[np.ndarray], origin: RowOrigin) -> np.ndarray:
    if len(targets) == 1:
        return targets[0]
    try:
        return np.column_stack(targets)
    except ValueError:
        shapes = ", ".join(str(y.shape) for y in targets)
        raise UserError(f"{origin.name}: the targets have unlike shapes, {shapes}.") from None


def _match_name(names: Sequence[str], wanted: str) -> str | None:
    """Returns `wanted`, or else the first name that equals it but for case and underscores."""
    similar = (name for name in names if name.lower().replace("_", "") == wanted)
    return wanted if wanted in names else next(similar, None)


def _group_by_target(path: Path, names: list[str], wanted: Sequence[str]) -> list[str]:
    """Returns the one array that `data.target` does not name, followed by those that it does."""
    targets = [
        name if name in names else _match_name(names, name.lower()) or name for name in wanted
    ]
    others = [name for name in names if name not in targets]
    if not set(targets) <= set(names) or len(others) != 1:
        raise UserError(
            f"{path} holds {quote_names(names)}, and data.target names {quote_names(wanted)}. "
            "Beside the targets there must be one array, the input. Name any others in data.drop."
        )
    return [*others, *targets]


def _groups_by_convention(path: Path, names: list[str], split: str) -> list[list[str]]:
    """Returns `[inputs, targets]` for `split`, and also for the test set if the file has one."""

    def matching(patterns: tuple[str, str], split_name: str) -> list[str]:
        matches = (_match_name(names, pattern.format(split_name)) for pattern in patterns)
        return [name for name in matches if name]

    if len(plain := matching(("x", "y"), "")) == 2:
        return [plain]
    for patterns in NAMING_CONVENTIONS:
        groups = [matching(patterns, split_name) for split_name in dict.fromkeys((split, "test"))]
        if len(groups[0]) == 2 and len(groups[-1]) != 1:
            return [group for group in groups if group]
    raise UserError(
        f"{path} holds {quote_names(names) or 'nothing'}, but it needs x and y, or x_train, "
        "y_train, x_test and y_test. Name the targets in data.target, and the one other array is "
        "the input."
    )
