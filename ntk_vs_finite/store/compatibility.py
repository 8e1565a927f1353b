"""Checks that a command's settings and data are compatible with the run that a folder holds.

A run may grow by more widths, members (networks in each ensemble), weight variances and later
times. Any other change would mix two experiments in one table, and is refused.
"""

from typing import Any

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config.values import Code, plain
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.setup import TrainingSetup, is_timed

# These keys may change freely, since they affect no number that the folder holds. The data is
# compared by its contents, and not by its path.
_FREE = {
    "data.path",
    "data.test_path",
    "finite.measure",
    "finite.memory_gb",
    "infinite.draws",
    "infinite.kernel",
    "infinite.nngp",
    "infinite.solver",
    "report.tolerance",
}
# These lists may gain values, and the numbers in `_RISING` may increase.
_GROWING = {"taus", "model.weight_variances", "finite.widths", "finite.steps"}
_RISING = {"finite.max_tau", "finite.members"}


def check_settings(folder: Folder, new: config.Settings) -> None:
    """Checks that the settings `new` are those of the folder's run, or only add to them.

    Raises:
      UserError: Naming each key that has changed in another way.
    """
    if changes := refused_changes(folder.settings(), new):
        raise UserError(
            f"{folder.path} holds a run with other settings: {'; '.join(changes)}.\nA run can only "
            "gain widths, members, weight variances and later times, so a list must keep its old "
            "values. For anything else use a new --workdir."
        )


def refused_changes(old: config.Settings, new: config.Settings) -> list[str]:
    """Returns a clause for each key whose change from `old` to `new` a run cannot take.

    A clause reads "seed was 0 and is now 1". The list is empty if the run may go on.
    """
    keys = zip(config.walk(old), config.walk(new), strict=True)
    return [
        f"{name} was {_show(before)} and is now {_show(after)}"
        for (name, before, _), (_, after, _) in keys
        if not _allowed(name, before, after, old, new)
    ]


def check_same_members(folder: Folder, setup: TrainingSetup) -> None:
    """Checks that a command which trains nothing asks for as many members as the folder has.

    Raises:
      UserError: Otherwise, since the table would count members that were never trained.
    """
    before, after = folder.settings().finite.members, setup.finite.members
    if before != after:
        raise UserError(
            f"{folder.path} holds a run with other settings: finite.members was {before} and is "
            f"now {after}. Only --mode=all and --mode=train add members."
        )


def freeze_groups(folder: Folder, setup: TrainingSetup) -> None:
    """Saves where each width's groups of members end, if `setup` adds members to the run.

    A group is a range of members that are trained and saved together. Call this before
    `config.json` is updated. Until then, the old number of members in that file is the only record
    of where a last, smaller group ends.
    """
    if not folder.holds_run():
        return
    members = folder.settings().finite.members
    if members == setup.finite.members:
        return
    for variance, width in setup.grid():
        width_folder = WidthFolder(folder, variance, width)
        if (header := width_folder.header()) and not header.group_ends:
            width_folder.write_header(header.with_groups(members, header.group_size))


def _allowed(
    name: str, before: Any, after: Any, old: config.Settings, new: config.Settings
) -> bool:
    if name in _FREE or plain(before) == plain(after):
        return True
    if name in _RISING:
        return after > before
    if name not in _GROWING or not set(before) <= set(after):
        return False
    # An earlier time would change the steps that lead to it, and its parameters are gone.
    if name == "taus" and old.finite.widths and is_timed(new):
        return new.trained_taus[: len(old.trained_taus)] == old.trained_taus
    return name != "finite.steps" or after[: len(before)] == before


def _show(value: Any) -> str:
    shown = str(value) if isinstance(value, Code) else plain(value)
    return f"({', '.join(map(str, shown))})" if isinstance(shown, list) else str(shown)


def check_data(folder: Folder, old: Dataset, new: Dataset) -> None:
    """Checks that the data which a command has loaded is the data that the run began with.

    Standardising rounds differently from one machine to the next, so the last bits may differ.

    Args:
      folder: The run's folder, for the message.
      old: The folder's copy of the data.
      new: The data that was just loaded, before it is fitted to the run's module.

    Raises:
      UserError: If the arrays differ, or the target's name or units do.
    """

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        tolerance = 16 * np.finfo(a.dtype).eps if a.dtype.kind == "f" else 0
        return a.shape == b.shape and (
            np.array_equal(a, b) or np.allclose(a, b, tolerance, tolerance * np.abs(a).mean(0))
        )

    if old.train.x.ndim < new.train.x.ndim:  # The run's module takes no channel axis.
        new = new.without_added_axis()
    new = new.with_vocabulary_size(len(old.vocabulary))
    for name in ("train", "test"):
        before, after = old.split(name), new.split(name)
        same_rest = old.classes == new.classes and old.corpus == new.corpus
        if not (same_rest and same(before.x, after.x) and same(before.y, after.y)):
            raise UserError(
                f"The contents of the data, {new.name}, have changed since the run in "
                f"{folder.path} began: its {name} set differs. Use a new --workdir."
            )
    if change := _change_of_target(old, new):
        raise UserError(
            f"The target of the data, {new.name}, has changed since the run in {folder.path} "
            f"began: {change}. Use a new --workdir."
        )


def _change_of_target(old: Dataset, new: Dataset) -> str | None:
    """Describes a change of the target's name or units, which standardised arrays would hide."""
    if old.targets != new.targets:
        return f"its name was {_show(old.targets)} and is now {_show(new.targets)}"
    rounding = 1e-9 * np.array(old.target_deviation)
    for what, before, after in (
        ("mean", old.target_mean, new.target_mean),
        ("deviation", old.target_deviation, new.target_deviation),
    ):
        if len(before) != len(after) or not np.allclose(before, after, 1e-13, rounding):
            return f"its {what} was {_show(before)} and is now {_show(after)}"
    return None
