"""A recorder's logs into the checkpoints that analysis reads."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import path
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.widths import Group, WidthFolder, WidthHeader
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import FIRST_STEPS

LEAST_MEMBERS = 3


def by_width(logs: Sequence[MemberLog]) -> dict[values.Width, list[MemberLog]]:
    """Raises UserError unless they make whole ensembles, all measured at the same steps."""
    if not logs:
        raise UserError("finish(): nothing has been recorded. Call add(…) first.")
    steps = {log: set(log.steps()) for log in logs}
    for log, step in itertools.product(logs, sorted(set.union(*steps.values()))):
        if step not in steps[log]:
            other = next(other for other in logs if step in steps[other])
            raise UserError(
                f"finish(): members have different steps. There is an {other.call(step)}, but no "
                f"{log.call(step)}. Add it, and finish again."
            )
    if steps[logs[0]] == {0}:
        raise UserError("finish(): only step 0 has been recorded. Call add(…) at later steps too.")
    found = collections.defaultdict(list)
    for log in logs:
        found[log.width].append(log)
    for width, members in found.items():
        if len(members) < LEAST_MEMBERS:
            raise UserError(
                f"finish(): width {width} has {len(members)} of the {LEAST_MEMBERS} members that "
                "standard errors need. Call add(…) for more."
            )
    return found


def write(
    folder: WidthFolder,
    logs: Sequence[MemberLog],
    header: WidthHeader,
    recipe: Recipe,
    on_path: np.ndarray,
) -> None:
    """Writes one width's measurements. The path runs through the steps that `on_path` eval_steps."""
    group, steps = Group(folder, range(len(logs)), len(logs), linearized=False), logs[0].steps()
    last, length = None, np.zeros(len(logs))
    for step in steps:
        now = _together(logs, step)
        position = _positions(now["train"], recipe)
        chord = 0.0 if last is None else np.array(list(map(path.distance, last, position)))
        now["path_length"] = length + chord
        if on_path[step]:
            last, length = position, now["path_length"]
        if step == 0:
            now |= _first_steps(logs, steps, now["train"])
        fields.save_measurement(group.measurement(step), now)
    folder.write_header(header)


def _together(logs: Sequence[MemberLog], step: int) -> Measurement:
    """What all the members have."""
    each = [log.read(step) for log in logs]
    for log, own in zip(logs, each, strict=True):
        if len(own.get("gibbs", ())) != len(each[0].get("gibbs", ())):
            raise UserError(
                f"finish(): {log.call(step)} and {logs[0].call(step)} were given different numbers "
                "of hidden layers. Add one of them again."
            )
    shared = (name for name in each[0] if all(name in own for own in each))
    return {name: np.stack([own[name] for own in each]) for name in shared}


def _positions(z: np.ndarray, recipe: Recipe) -> np.ndarray:
    rows = recipe.path_rows(z.shape[1])
    with on_host():
        position = np.asarray(recipe.objective.position(z[:, rows].astype(np.float64)))  # type: ignore[arg-type]
    return position * math.sqrt(z.shape[1] / len(rows))


def _first_steps(logs: Sequence[MemberLog], steps: Sequence[int], start: np.ndarray) -> Measurement:
    moves, drifts = [], []
    for step in itertools.takewhile(steps.__contains__, range(1, FIRST_STEPS + 1)):
        now = _together(logs, step)
        moves.append(np.sqrt(np.square(now["train"] - start).mean((1, 2))))
        drifts.append(now.get("feature_drift"))
    found = {"first_moves": moves, "first_drifts": drifts}
    return {
        name: np.stack(each, axis=1)
        for name, each in found.items()
        if each and all(array is not None for array in each)
    }
