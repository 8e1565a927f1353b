"""Trains a group of members from its last checkpoint, and stops it if it turns unstable.

A member is one network of an ensemble, and a group is as many members as are trained at once. The
eval steps are those at which they are measured.
"""

import bisect
import dataclasses
import logging
import math
import time

import numpy as np

from ntk_vs_finite.errors import Terminated
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.monitor import Monitor
from ntk_vs_finite.runtime import job
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import checkpoints, fields
from ntk_vs_finite.store.widths import Group, Stop
from ntk_vs_finite.training.schedule import BLOCK, Schedule

log = logging.getLogger(__name__)

SAVE_SECONDS = 120.0  # The longest time between two checkpoints.
_CALL_SECONDS = 2.0  # A compiled call returns about this often, to save or to see a signal.
_UNSTABLE = 0.9  # A width stops when its curvature reaches this share of the largest stable one.
# Power iterations in the first check of the curvature, and in those that reuse its eigenvector.
COLD_ITERATIONS, WARM_ITERATIONS = 12, 3


@dataclasses.dataclass
class Trainer:
    """Takes one group of members through a schedule. All processes of a job run it together.

    Attributes:
      ensemble: The group's compiled programs.
      schedule: Every update to take.
      group: Where the group's checkpoints and measurements are stored.
      monitor: Takes the scalars for TensorBoard, and says when to save and end.
      costly: The names of the optional measurements to take.
      keep_all: Whether to keep the parameters at every measured step, or only at the last.
    """

    ensemble: Ensemble
    schedule: Schedule
    group: Group
    monitor: Monitor
    costly: frozenset[str]
    keep_all: bool

    def train(self, eval_steps: list[int]) -> Stop | None:
        """Trains up to the last of `eval_steps`, and saves a measurement at each.

        Args:
          eval_steps: Increasing numbers of updates, of which the first is 0.

        Returns:
          The step and the cause, if training turned unstable before the end. Otherwise None.

        Raises:
          Terminated: If the monitor asks for an early end, once the state has been saved.
        """
        check_steps = self.schedule.curvature_check_steps()
        checks, events = set(check_steps), sorted({*check_steps, *eval_steps})
        step, state = self._resume(eval_steps)
        if state is None:
            state = self.ensemble.init()
            if 0 in checks:
                state, _ = self._check_curvature(state, 0, COLD_ITERATIONS)
            if stop := self._record(state, 0):
                return stop
            self._save(state, 0, eval_steps)

        steps_per_call, saved_at = 1, time.monotonic()
        with Progress(self.group.title, eval_steps[-1], step) as progress:
            while step < eval_steps[-1]:
                began = time.monotonic()
                target = min(events[bisect.bisect_right(events, step)], step + steps_per_call)
                state = self.ensemble.advance(state, self.schedule.block(step, target))
                losses, rose = self.ensemble.fetch((state.losses[:, -1], state.loss_rose))
                step_seconds, step = (time.monotonic() - began) / (target - step), target
                scalars = {"objective": losses.mean() / self.ensemble.spec.gain**2}

                sharpest = 0.0
                if step in checks:
                    with progress.other_work("checks", _count_after(step, check_steps)):
                        state, curvature = self._check_curvature(state, step, WARM_ITERATIONS)
                    sharpest = curvature.max() / self.schedule.max_curvature
                    scalars["curvature_over_limit"] = sharpest
                stop = self._judge(step, sharpest, losses, rose)
                if not stop and step in eval_steps:
                    with progress.other_work("measuring", _count_after(step, eval_steps)):
                        stop = self._record(state, step)
                if stop:
                    return stop
                self.monitor.write(self.group.name, step, scalars)
                progress.advance(step - progress.done)

                step_seconds, waited, terminated = self.ensemble.devices.max_over_processes(
                    step_seconds, time.monotonic() - saved_at, self.monitor.terminated
                )
                steps_per_call = int(np.clip(_CALL_SECONDS / step_seconds, 1, BLOCK))
                if step in eval_steps or waited > SAVE_SECONDS or terminated:
                    with progress.other_work("saving", _count_after(step, eval_steps)):
                        self._save(state, step, eval_steps)
                    saved_at = time.monotonic()
                if terminated:
                    log.info("%s: saved at step %d.", self.group.title, step)
                    raise Terminated(143)
        self._prune(step, eval_steps)
        return None

    def _check_curvature(
        self, state: Member, step: int, iterations: int
    ) -> tuple[Member, np.ndarray]:
        """Estimates each member's largest curvature on the batch of the next update."""
        rows = self.schedule.rows(step, step + 1)[0]
        return self.ensemble.check_curvature(state, rows, iterations)

    def _judge(
        self, step: int, sharpest: float, losses: np.ndarray, rose: np.ndarray
    ) -> Stop | None:
        """Returns a reason to stop, or None. `sharpest` is the curvature over its stable limit."""
        if not (np.isfinite(losses).all() and math.isfinite(sharpest)):
            return Stop(step, "diverged", 0.0)
        if sharpest > _UNSTABLE:
            return Stop(step, "curvature", float(sharpest))
        # Stable descent never climbs, so a rise shows an instability that came and went.
        if rose.any() and self.schedule.monotone:
            return Stop(step, "rose", float(sharpest))
        return None

    def _record(self, state: Member, step: int) -> Stop | None:
        """Measures the members and saves the result. If they have overflowed, returns a `Stop`."""
        measured = self.ensemble.measure(state, self.costly)
        if step == 0 and not self.group.linearized:
            measured |= self.ensemble.first_steps(self.schedule.coord_check_steps)
        if not all(
            np.isfinite(array).all()
            for name, array in measured.items()
            if name not in fields.MAY_BE_UNDEFINED
        ):
            return Stop(step, "diverged", 0.0)
        fields.save_measurement(self.group.measurement(step), measured)
        scalars = {name: array.mean() for name, array in measured.items() if array.ndim == 1}
        self.monitor.write(self.group.name, step, scalars)
        return None

    def _save(self, state: Member, step: int, eval_steps: list[int]) -> None:
        fields.save_state(self.group.state(step), state)
        self._prune(step, eval_steps)

    def _prune(self, step: int, eval_steps: list[int]) -> None:
        """Deletes old states. While training, the previous one stays in case this is damaged."""

        def prune() -> None:
            measured = [eval_step for eval_step in eval_steps if eval_step <= step]
            earlier = [saved for saved in self.group.states() if saved < step]
            keep = {step, *(measured if self.keep_all else measured[-1:])}
            self.group.keep_states(keep | set(earlier[-1:] if step < eval_steps[-1] else ()))

        job.on_first(prune)

    def _resume(self, eval_steps: list[int]) -> tuple[int, Member | None]:
        """Returns the last undamaged state with all measurements before it, or `(0, None)`."""
        ensemble, group = self.ensemble, self.group
        # One process looks and tells the others, whose view of a shared folder may lag.
        for step in reversed(job.on_first(lambda: self._resumable_steps(eval_steps))):
            state = fields.restore_state(
                group.state(step), ensemble.abstract(), len(ensemble.members)
            )
            if not ensemble.devices.any_process(state is None):
                if step < eval_steps[-1]:
                    log.info("%s: resuming from step %d.", group.title, step)
                return step, state
        return 0, None

    def _resumable_steps(self, eval_steps: list[int]) -> list[int]:
        """Returns the steps with a saved state, up to the first missing or damaged measurement."""
        lacking = (m for m in eval_steps if checkpoints.read(self.group.measurement(m)) is None)
        first_missing = next(lacking, eval_steps[-1] + 1)
        return [step for step in self.group.states() if step < first_missing]


def _count_after(step: int, steps: list[int]) -> int:
    """Returns how many of the increasing `steps` come after `step`."""
    return len(steps) - bisect.bisect_right(steps, step)
