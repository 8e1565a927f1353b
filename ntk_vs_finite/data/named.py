"""Which of a file's named arrays are the inputs and the targets."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data.arrays import Arrays
from ntk_vs_finite.data.examples import Origin, listing, refuse_unused
from ntk_vs_finite.errors import UserError

# Keras's names, MedMNIST's and their like, whatever the case and the underscores.
CONVENTIONS = (("x{}", "y{}"), ("{}images", "{}labels"), ("{}x", "{}y"))


@dataclasses.dataclass(frozen=True)
class Archive:
    """`load` reads those arrays and no others. In MATLAB's, points may lie along the last axis."""

    path: Path
    names: Sequence[str]
    load: Callable[[Sequence[str]], list[np.ndarray]]
    may_be_transposed: bool = False


class Found(NamedTuple):
    """A training set and perhaps a test set, or one set of points."""

    splits: list[Arrays]
    notes: tuple[str, ...] = ()
    label_names: tuple[str, ...] = ()


def choose(archive: Archive, settings: DataSettings, split: str) -> Found:
    """`split` is what the file was given as. A training file may hold a test set too."""
    path = archive.path
    refuse_unused(settings, ("read_options", "categorical"), f"{path} holds arrays, and no table")
    if split == "train" and (lacking := [n for n in settings.drop if n not in archive.names]):
        raise UserError(f"{path} has no array {listing(lacking)}, which data.drop names.")
    names = [name for name in archive.names if name not in settings.drop]
    groups = _by_target(path, names, settings.target) or _by_convention(path, names, split)
    used = [name for group in groups for name in group]
    loaded = dict(zip(used, archive.load(used), strict=True))
    unused = [name for name in names if name not in used]
    notes = [f"{path}: read {listing(used)}, and left out {listing(unused)}."] if unused else []
    splits = []
    for inputs, *targets in groups:
        x, ys = loaded[inputs], [loaded[name] for name in targets]
        if archive.may_be_transposed:
            ends = {len(x), x.shape[-1]} - {1}
            ys = [y.T if len(y) not in ends and y.shape[-1] in ends else y for y in ys]
            if len(x) != len(ys[0]) == x.shape[-1]:
                x = np.moveaxis(x, -1, 0)
                notes.append(f"{path}: the last axis of {inputs!r} is read as its points.")
        origin = Origin(f"{path} ({inputs}, {targets[0]})" if groups[1:] else str(path))
        splits.append(Arrays(x, ys[0] if len(ys) == 1 else _joined(ys, origin), origin))
    return Found(splits, tuple(notes))


def _joined(ys: list[np.ndarray], origin: Origin) -> np.ndarray:
    try:
        return np.column_stack(ys)
    except ValueError:
        shapes = ", ".join(str(y.shape) for y in ys)
        raise UserError(f"{origin.name}: the targets have unlike shapes, {shapes}.") from None


def _find(names: Sequence[str], wanted: str) -> str | None:
    alike = (name for name in names if name.lower().replace("_", "") == wanted)
    return wanted if wanted in names else next(alike, None)


def _by_target(path: Path, names: list[str], wanted: Sequence[str]) -> list[list[str]]:
    if not wanted:
        return []
    targets = [name if name in names else _find(names, name.lower()) or name for name in wanted]
    others = [name for name in names if name not in targets]
    if not set(targets) <= set(names) or len(others) != 1:
        raise UserError(
            f"{path} holds {listing(names)}, and data.target names {listing(wanted)}. Beside the "
            "targets there must be one array, the input. Name any others in data.drop."
        )
    return [[*others, *targets]]


def _by_convention(path: Path, names: list[str], split: str) -> list[list[str]]:
    def pair(patterns: tuple[str, str], part: str) -> list[str]:
        return [name for pattern in patterns if (name := _find(names, pattern.format(part)))]

    if len(plain := pair(("x", "y"), "")) == 2:
        return [plain]
    for patterns in CONVENTIONS:
        pairs = [pair(patterns, part) for part in dict.fromkeys((split, "test"))]
        if len(pairs[0]) == 2 and len(pairs[-1]) != 1:
            return [found for found in pairs if found]
    raise UserError(
        f"{path} holds {listing(names) or 'nothing'}, but it needs x and y, or x_train, y_train, "
        "x_test and y_test. Name the targets in data.target, and the one other array is the input."
    )
