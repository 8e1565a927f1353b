"""The compiled programs of one width, for a group of members stacked along the first axis."""

import dataclasses
import functools
import math
from collections.abc import Callable, Hashable
from typing import Any, Self

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.finite import curvature, effort, measure, member, memory
from ntk_vs_finite.finite import task as task_lib
from ntk_vs_finite.finite.devices import Devices, over_members
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.movement import movement
from ntk_vs_finite.finite.task import Task
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.training.schedule import Block, Schedule
from ntk_vs_finite.training.setup import TrainingSetup

# Roughly what one call costs, in steps, over how many times longer than a step it takes to compile.
_INIT_PASSES, _WATCH_PASSES, _MEASURE_PASSES = 15, 3, 4


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """`numbers` is the work of one pass over the members, and `steps` and `eval_steps` what is ahead."""

    learner: Learner
    task: Task
    devices: Devices
    together: bool
    members: range
    numbers: float = math.inf
    steps: float = math.inf
    eval_steps: float = math.inf

    @classmethod
    def build(
        cls,
        setup: TrainingSetup,
        data: Dataset,
        weight_variance: float,
        width: values.Width,
        devices: Devices,
    ) -> Self:
        """One width on these devices. Its `members` are the first group: as many as fit."""
        finite, learner = setup.finite, Learner.build(setup.model, setup.recipe, data, width)
        plan = memory.plan(learner, data, devices, finite.memory_gb, finite.members)
        # Processes may find different amounts of memory free, and must still run one program.
        per_device, chunk = (int(-most) for most in devices.most(-plan.members, -plan.chunk))
        recipe, seed = setup.recipe, setup.seed
        task = devices.replicated(task_lib.of(data, recipe, weight_variance, seed, chunk))
        members = range(min(per_device * devices.mesh.size, finite.members))
        numbers = plan.numbers * len(setup.weight_variances)  # They all use the same programs.
        return cls(learner, task, devices, plan.together, members, numbers)

    def at(self, rate: float) -> Self:
        learner = dataclasses.replace(self.learner, recipe=self.learner.recipe.at(rate))
        return dataclasses.replace(self, learner=learner)

    def following(self, schedule: Schedule) -> Self:
        return dataclasses.replace(
            self, steps=len(schedule.rates), eval_steps=len(schedule.eval_steps) + 1
        )

    def of_group(self, group: Group) -> Self:
        learner = dataclasses.replace(self.learner, linearized=group.linearized)
        return dataclasses.replace(self, learner=learner, members=group.members)

    def init(self) -> Member:
        # A linearisation starts from the very same numbers as its network.
        learner = dataclasses.replace(self.learner, linearized=False)
        program = self._program(_INIT_PASSES, self.together, member.init, learner)
        return program(self.devices.numbers(self.members), self.task)

    def abstract(self) -> Member:
        """The state's shapes, on these devices, to restore a checkpoint into."""
        size, sharding = self.devices.padded(len(self.members)), self.devices.by_member
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype, sharding=sharding),
            jax.eval_shape(functools.partial(member.init, self.learner), np.uint32(0), self.task),
        )

    @property
    def stepper(self) -> jax.stages.Wrapped:
        """`(state, task, block) → state`, which uses up the state that it is given."""
        return self._program(self.steps, self.together, member.advance, self.learner, donate=True)

    def advance(self, state: Member, block: Block) -> Member:
        return self.stepper(state, self.task, block)

    def watch(self, state: Member, batch: np.ndarray, rounds: int) -> tuple[Member, np.ndarray]:
        """The state with its new probe, and each member's curvature on that batch."""
        passes = _WATCH_PASSES * (self.eval_steps + self.steps / 128)
        program = self._program(passes, self.together, curvature.watch, self.learner)
        probe, found = program(state, self.task, batch, np.int32(rounds))
        return state._replace(probe=probe), self.fetch(found)

    def measure(self, state: Member, costly: frozenset[str]) -> Measurement:
        passes = _MEASURE_PASSES * self.eval_steps
        program = self._reading(passes, measure.measure, self.learner, costly)
        found = self.fetch(program(state, self.task))
        return found if self.learner.linearized else found | self._movement(state)

    def first_steps(self, coord_check_steps: Schedule) -> Measurement:
        """How far each update of `coord_check_steps` takes members that are started for this alone."""
        state, moved = self.init(), []
        for step in coord_check_steps.eval_steps:
            state = self.advance(state, coord_check_steps.block(step - 1, step))
            moved.append(self._movement(state))
        names = {"first_moves": "output_move", "first_drifts": "feature_drift"}
        return {
            stacked: np.stack([each[name] for each in moved], axis=1)
            for stacked, name in names.items()
            if name in moved[0]
        }

    def _movement(self, state: Member) -> Measurement:
        program = self._reading(2 * self.eval_steps, movement, self.learner)
        return self.fetch(program(state, self.task))

    def _reading(
        self, passes: float, function: Callable[..., Any], *static: Hashable
    ) -> jax.stages.Wrapped:
        """One member's measurement fills a CPU's cache, and leaves an accelerator nearly idle."""
        return self._program(passes, not self.devices.on_cpu, function, *static)

    def _program(
        self,
        passes: float,
        together: bool,
        function: Callable[..., Any],
        *static: Hashable,
        donate: bool = False,
    ) -> jax.stages.Wrapped:
        suited = effort.suited_to(passes * self.numbers)
        return over_members(self.devices, together, function, *static, donate=donate, effort=suited)

    def fetch(self, tree: object) -> Any:
        """The same tree, in NumPy arrays and without any padding."""
        return self.devices.fetch(tree, len(self.members))
