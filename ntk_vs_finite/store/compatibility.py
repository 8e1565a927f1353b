"""Whether a command may go on in a folder that already holds a run."""

from typing import Any

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config.values import Code, plain
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.setup import TrainingSetup, is_timed

# These change no number that the folder holds. The data is compared by its contents instead.
_FREE = {
    "data.path",
    "data.test_path",
    "finite.measure",
    "finite.memory_gb",
    "infinite.nngp",
    "infinite.solver",
    "report.tolerance",
}
_GROWING = {"taus", "model.weight_variances", "finite.widths", "finite.steps"}
_RISING = {"finite.max_tau", "finite.members"}


def check_settings(folder: Folder, new: config.Settings) -> None:
    """Allows more widths, members, weight variances and times, and refuses the rest by name.

    `timed` says whether the run is measured at times τ.
    """
    if changes := refused_changes(folder.settings(), new):
        raise UserError(
            f"{folder.path} holds a run with other settings: {'; '.join(changes)}.\nA run can only "
            "gain widths, members, weight variances and later times. For anything else use a new "
            "--workdir."
        )


def refused_changes(old: config.Settings, new: config.Settings) -> list[str]:
    """In words, each way in which `new` is no growth of a run with the `old` settings."""
    keys = zip(config.walk(old), config.walk(new), strict=True)
    return [
        f"{name} was {_show(before)} and is now {_show(after)}"
        for (name, before, _), (_, after, _) in keys
        if not _allowed(name, before, after, old, new)
    ]


def check_same_members(folder: Folder, setup: TrainingSetup) -> None:
    """For a command that trains nothing. It would speak of members that are not there."""
    before, after = folder.settings().finite.members, setup.finite.members
    if before != after:
        raise UserError(
            f"{folder.path} holds a run with other settings: finite.members was {before} and is "
            f"now {after}. Only --mode=all and --mode=train add members."
        )


def freeze_groups(folder: Folder, setup: TrainingSetup) -> None:
    """Writes down each width's groups before `config.json` gains members.

    Its count is all that says where a last, smaller group ends.
    """
    if not folder.holds_run():
        return
    members = folder.settings().finite.members
    if members == setup.finite.members:
        return
    for place in setup.grid():
        width = WidthFolder(folder, *place)
        if (header := width.header()) and not header.group_ends:
            width.write_header(header.with_groups(members, header.group_size))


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
    """Standardising rounds differently from one machine to the next, so a few ulps may differ."""

    def same(a: np.ndarray, b: np.ndarray) -> bool:
        tolerance = 16 * np.finfo(a.dtype).eps
        return a.shape == b.shape and (
            np.array_equal(a, b) or np.allclose(a, b, tolerance, tolerance * np.abs(a).mean(0))
        )

    for name in ("train", "test"):
        before, after = old.split(name), new.split(name)
        if not (same(before.x, after.x) and same(before.y, after.y) and old.classes == new.classes):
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
    """What the standardised arrays do not show, and the folder would go on reporting."""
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
