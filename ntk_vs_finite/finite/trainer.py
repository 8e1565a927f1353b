"""Trains one width from wherever its checkpoints left off, and stops it if it turns unstable."""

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

SAVE_SECONDS = 120.0
_CALL_SECONDS = 2.0  # The host has its turn about this often, to save or to see a signal.
_UNSTABLE = 0.9  # The share of the stable limit at which a width stops.
COLD_ROUNDS, WARM_ROUNDS = 12, 3


@dataclasses.dataclass
class Trainer:
    """Takes one group of members through a schedule. Every process runs it in step.

    `costly` names the costly measurements, and `keep_all` keeps the parameters of each.
    """

    ensemble: Ensemble
    schedule: Schedule
    group: Group
    monitor: Monitor
    costly: frozenset[str]
    keep_all: bool

    def train(self, eval_steps: list[int]) -> Stop | None:
        """Measures at each of `eval_steps`, which start at 0. Returns why it could not, if so."""
        watches = set(self.schedule.curvature_check_steps())
        events = sorted({*watches, *eval_steps})
        step, state = self._resume(eval_steps)
        if state is None:
            state = self.ensemble.init()
            if 0 in watches:
                state, _ = self._watch(state, 0, COLD_ROUNDS)
            if stop := self._record(state, 0):
                return stop
            self._save(state, 0, eval_steps)

        pace, saved_at = 1, time.monotonic()
        with Progress(self.group.title, eval_steps[-1], step) as progress:
            while step < eval_steps[-1]:
                began = time.monotonic()
                target = min(events[bisect.bisect_right(events, step)], step + pace)
                state = self.ensemble.advance(state, self.schedule.block(step, target))
                losses, rose = self.ensemble.fetch((state.losses[:, -1], state.rose))
                each, step = (time.monotonic() - began) / (target - step), target
                scalars = {"objective": losses.mean() / self.ensemble.learner.gain**2}

                sharpest = 0.0
                if step in watches:
                    state, curvature = self._watch(state, step, WARM_ROUNDS)
                    sharpest = scalars["curvature_over_limit"] = (
                        curvature.max() / self.schedule.max_curvature
                    )
                stop = self._judge(step, sharpest, losses, rose)
                if stop or (step in eval_steps and (stop := self._record(state, step))):
                    return stop
                self.monitor.write(self.group.name, step, scalars)
                progress.advance(step - progress.done)

                each, waited, terminated = self.ensemble.devices.most(
                    each, time.monotonic() - saved_at, self.monitor.terminated
                )
                pace = int(np.clip(_CALL_SECONDS / each, 1, BLOCK))
                if step in eval_steps or waited > SAVE_SECONDS or terminated:
                    self._save(state, step, eval_steps)
                    saved_at = time.monotonic()
                if terminated:
                    log.info("%s: saved at step %d.", self.group.title, step)
                    raise Terminated(143)
        self._prune(step, eval_steps)
        return None

    def _watch(self, state: Member, step: int, rounds: int) -> tuple[Member, np.ndarray]:
        """On the batch that is to come."""
        return self.ensemble.watch(state, self.schedule.rows(step, step + 1)[0], rounds)

    def _judge(
        self, step: int, sharpest: float, losses: np.ndarray, rose: np.ndarray
    ) -> Stop | None:
        if not (np.isfinite(losses).all() and math.isfinite(sharpest)):
            return Stop(step, "diverged", 0.0)
        if sharpest > _UNSTABLE:
            return Stop(step, "curvature", float(sharpest))
        # Stable descent never climbs, so a rise betrays an instability that came and went.
        if rose.any() and self.schedule.monotone:
            return Stop(step, "rose", float(sharpest))
        return None

    def _record(self, state: Member, step: int) -> Stop | None:
        record = self.ensemble.measure(state, self.costly)
        if step == 0 and not self.group.linearized:
            record |= self.ensemble.first_steps(self.schedule.coord_check_steps)
        if not all(
            np.isfinite(array).all()
            for name, array in record.items()
            if name not in fields.MAY_BE_UNDEFINED
        ):
            return Stop(step, "diverged", 0.0)
        fields.save_measurement(self.group.measurement(step), record)
        scalars = {name: array.mean() for name, array in record.items() if array.ndim == 1}
        self.monitor.write(self.group.name, step, scalars)
        return None

    def _save(self, state: Member, step: int, eval_steps: list[int]) -> None:
        fields.save_state(self.group.state(step), state)
        self._prune(step, eval_steps)

    def _prune(self, step: int, eval_steps: list[int]) -> None:
        """Keeps this state and, while training, the one before it, to fall back on."""

        def prune() -> None:
            measured = [mark for mark in eval_steps if mark <= step]
            earlier = [saved for saved in self.group.states() if saved < step]
            keep = {step, *(measured if self.keep_all else measured[-1:])}
            self.group.keep_states(keep | set(earlier[-1:] if step < eval_steps[-1] else ()))

        job.on_first(prune)

    def _resume(self, eval_steps: list[int]) -> tuple[int, Member | None]:
        """The last sound state that has every measurement up to it."""
        ensemble, group = self.ensemble, self.group
        # One process looks and tells the others, whose view of a shared folder may lag.
        for step in reversed(job.on_first(lambda: self._resumable_steps(eval_steps))):
            state = fields.restore_state(
                group.state(step), ensemble.abstract(), len(ensemble.members)
            )
            if not ensemble.devices.anywhere(state is None):
                if step < eval_steps[-1]:
                    log.info("%s: resuming from step %d.", group.title, step)
                return step, state
        return 0, None

    def _resumable_steps(self, eval_steps: list[int]) -> list[int]:
        """The saved states that come before the first measurement that is missing or damaged."""
        lacking = (m for m in eval_steps if checkpoints.read(self.group.measurement(m)) is None)
        horizon = next(lacking, eval_steps[-1] + 1)
        return [step for step in self.group.states() if step < horizon]
