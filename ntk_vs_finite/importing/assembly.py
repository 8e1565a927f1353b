"""Joins the logs of single networks into the measurements of ensembles, which analysis reads.

A log holds what a Recorder was given of one network, which is a member of its width's ensemble.
"""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import path
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.measuring import measurement
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.widths import Group, WidthFolder, WidthHeader
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import FIRST_STEPS

MIN_MEMBERS = 3


def by_width(logs: Sequence[MemberLog]) -> dict[values.Width, list[MemberLog]]:
    """Groups the logs into an ensemble for each width.

    Raises:
      UserError: Unless every width has enough members, and all members have the same steps.
    """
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
    ensembles = collections.defaultdict(list)
    for log in logs:
        ensembles[log.width].append(log)
    for width, members in ensembles.items():
        if len(members) < MIN_MEMBERS:
            raise UserError(
                f"finish(): width {width} has {len(members)} of the {MIN_MEMBERS} members that "
                "standard errors need. Call add(…) for more."
            )
    return ensembles


def write(
    folder: WidthFolder,
    logs: Sequence[MemberLog],
    header: WidthHeader,
    recipe: Recipe,
    data: Dataset,
    on_path: np.ndarray,
) -> None:
    """Writes one width's measurements, with the path lengths, and then its header.

    Args:
      folder: Where that width is stored.
      logs: Its members, which all have the same steps.
      header: Its header.
      recipe: How the members were trained.
      data: The data, with the rows sorted by `Dataset.canonical`, as the logs have them.
      on_path: For each number of updates from 0, whether the path runs through that step. The
        length at any other step is that up to the last such step, plus one chord from there.
    """
    group, steps = Group(folder, range(len(logs)), len(logs), linearized=False), logs[0].steps()
    anchor, length = None, np.zeros(len(logs))
    for step in steps:
        measured = _stacked(logs, step)
        positions = [_path_position(z, recipe, len(data.train)) for z in measured["train"]]
        chord = 0.0 if anchor is None else np.array(list(map(path.distance, anchor, positions)))
        measured["path_length"] = length + chord
        if on_path[step]:
            anchor, length = positions, measured["path_length"]
        if step == 0:
            measured |= _coordinate_check(logs, RecordedNetwork(data, recipe))
        fields.save_measurement(group.measurement(step), measured)
    folder.write_header(header)


def _stacked(logs: Sequence[MemberLog], step: int) -> Measurement:
    """Stacks the measurements that all the members have at a step."""
    members = [log.read(step) for log in logs]
    for log, member in zip(logs, members, strict=True):
        if len(member.get("gibbs", ())) != len(members[0].get("gibbs", ())):
            raise UserError(
                f"finish(): {log.call(step)} and {logs[0].call(step)} were given different numbers "
                "of hidden layers. Add one of them again."
            )
    shared = (name for name in members[0] if all(name in member for member in members))
    return {name: np.stack([member[name] for member in members]) for name in shared}


def _path_position(predictions: np.ndarray, recipe: Recipe, train_size: int) -> np.ndarray:
    by_example = predictions.reshape(train_size, -1, predictions.shape[1])
    on_path = by_example[recipe.path_rows(train_size)].astype(np.float64)
    with on_host():
        return np.asarray(measurement.path_position(recipe.objective, on_path, train_size))


def _coordinate_check(logs: Sequence[MemberLog], network: RecordedNetwork) -> Measurement:
    """Collects the movement after each of the first few updates, as far as all were recorded."""

    def outputs(measured: Measurement) -> list[RecordedArrays]:
        return list(map(RecordedArrays, measured["train"], measured["test"]))

    initial, history = outputs(_stacked(logs, 0)), []
    for step in itertools.takewhile(logs[0].has, range(1, FIRST_STEPS + 1)):
        measured = _stacked(logs, step)
        pairs = zip(initial, outputs(measured), strict=True)
        moves = [network.measure(*pair, ["movement"])["output_move"] for pair in pairs]
        history.append(measured | {"output_move": np.array(moves)})
    return measurement.coordinate_check(history)
