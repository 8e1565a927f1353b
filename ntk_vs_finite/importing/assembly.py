"""Joins the logs of single networks into the measurements of ensembles, which analysis reads.

A log holds what was measured of one network, which is a member of its width's ensemble.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import path
from ntk_vs_finite.importing.arrays import RecordedArrays, RecordedNetwork
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.measuring import measurement
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.store import checkpoints, fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.widths import Group, WidthFolder, WidthHeader
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import FIRST_STEPS

# A log has these at every step, and an ensemble has those of one early step, stored with step 0.
_EFFECTS = ("effects", "effects_to_targets", "gradient_norms", "tensor_sizes", "tensor_names")


@dataclasses.dataclass(frozen=True)
class Assembler:
    """Writes the ensembles of one run.

    Attributes:
      recipe: How the members were trained.
      data: The data, with the rows sorted by `Dataset.canonical`, as the logs have them.
      effect_step: The step whose effects of single tensors go into the tables, or None.
    """

    recipe: Recipe
    data: Dataset
    effect_step: int | None

    def write(
        self,
        folder: WidthFolder,
        logs: Sequence[MemberLog],
        header: WidthHeader,
        on_path: np.ndarray,
    ) -> None:
        """Writes one width's measurements, with the path lengths, and then its header.

        Args:
          folder: Where that width is stored.
          logs: Its members. Either all of them have step 0, or none has.
          header: Its header, whose `steps` are those that any member has.
          on_path: For each number of updates from 0, whether the path runs through that step. The
            length at any other step is that up to the last such step, plus one chord from there.
        """
        assert header.steps is not None
        group = Group(folder, range(len(logs)), len(logs), linearized=False)
        anchors: dict[int, tuple[np.ndarray, float]] = {}  # Each member's position, and length.
        for step in header.steps:
            present = [i for i, log in enumerate(logs) if log.has(step)]
            measured = _stacked([logs[i] for i in present], step)
            measured = {name: measured[name] for name in measured if name not in _EFFECTS}
            if len(present) < len(logs):
                measured["member"] = np.array(present, np.int32)
            if logs[0].has(0):
                lengths = []
                for i, predictions in zip(present, measured["train"], strict=True):
                    position = self._path_position(predictions)
                    anchor, length = anchors.get(i, (position, 0.0))
                    lengths.append(length + path.distance(anchor, position))
                    if on_path[step]:
                        anchors[i] = position, lengths[-1]
                measured["path_length"] = np.array(lengths)
            if step == 0:
                measured |= self._coordinate_check(logs) | self._effects(logs)
            _save_if_changed(group, step, measured)
        folder.write_header(header)
        group.keep_measurements(set(header.steps))

    def _path_position(self, predictions: np.ndarray) -> np.ndarray:
        size = len(self.data.train)
        by_example = predictions.reshape(size, -1, predictions.shape[1])
        on_path = by_example[self.recipe.path_rows(size)].astype(np.float64)
        with on_host():
            return np.asarray(measurement.path_position(self.recipe.objective, on_path, size))

    def _coordinate_check(self, logs: Sequence[MemberLog]) -> Measurement:
        """Collects the movement after each of the first few updates, as far as all were saved."""

        def outputs(measured: Measurement) -> list[RecordedArrays]:
            return list(map(RecordedArrays, measured["train"], measured["test"]))

        def all_have(step: int) -> bool:
            return all(log.has(step) for log in logs)

        network = RecordedNetwork(self.data, self.recipe)
        initial, history = outputs(_stacked(logs, 0)), []
        for step in itertools.takewhile(all_have, range(1, FIRST_STEPS + 1)):
            measured = _stacked(logs, step)
            if "output_move" not in measured:
                pairs = zip(initial, outputs(measured), strict=True)
                moves = [network.measure(*pair, ["movement"]) for pair in pairs]
                measured |= {name: np.array([move[name] for move in moves]) for name in moves[0]}
            if np.isnan(measured["output_move"]).any():  # It was lost to rounding.
                break
            history.append(measured)
        return measurement.coordinate_check(history)

    def _effects(self, logs: Sequence[MemberLog]) -> Measurement:
        if self.effect_step is None or not all(log.has(self.effect_step) for log in logs):
            return {}
        measured = _stacked(logs, self.effect_step)
        return {name: measured[name] for name in _EFFECTS} if "effects" in measured else {}


def _stacked(logs: Sequence[MemberLog], step: int) -> Measurement:
    """Stacks the measurements that all the members have at a step."""
    members = [log.read(step) for log in logs]
    for log, member in zip(logs, members, strict=True):
        if len(member.get("gibbs", ())) != len(members[0].get("gibbs", ())):
            raise UserError(
                f"Members {logs[0].member} and {log.member} of width {log.width} were given "
                f"different numbers of hidden layers at step {step}. Give all of them the same."
            )
    shared = (name for name in members[0] if all(name in member for member in members))
    return {name: np.stack([member[name] for member in members]) for name in shared}


def _save_if_changed(group: Group, step: int, measured: Measurement) -> None:
    """Saves a measurement unless an earlier call has, since reading is far quicker than saving."""
    saved = checkpoints.read(group.measurement(step))
    if (
        saved is None
        or saved.keys() != measured.keys()
        or not all(np.array_equal(saved[k], measured[k], equal_nan=True) for k in saved)
    ):
        fields.save_measurement(group.measurement(step), measured)
