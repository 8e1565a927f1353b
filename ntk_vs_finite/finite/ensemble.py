"""The compiled programs of one width, for a group of members stacked along the first axis."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ntk_vs_finite.finite import measure, member, optimizers
from ntk_vs_finite.finite.devices import Devices, over_members
from ntk_vs_finite.finite.learner import Learner, Task
from ntk_vs_finite.finite.member import Member


@dataclasses.dataclass(frozen=True)
class Ensemble:
    learner: Learner
    task: Task
    devices: Devices
    together: bool
    members: range

    def init(self) -> Member:
        # A linearisation starts from the very same numbers as its network.
        learner = dataclasses.replace(self.learner, linearized=False)
        program = over_members(self.devices, self.together, member.init, learner)
        return program(self.devices.numbers(self.members), self.task)

    def abstract(self) -> Member:
        """The state's shapes, on these devices, to restore a checkpoint into."""
        size, sharding = self.devices.padded(len(self.members)), self.devices.by_member
        one = jax.eval_shape(lambda task: member.init(self.learner, np.uint32(0), task), self.task)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype, sharding=sharding),
            one,
        )

    @property
    def stepper(self) -> Any:
        """`(state, task, block) → state`, which uses up the state that it is given."""
        return over_members(self.devices, self.together, member.advance, self.learner, donate=True)

    def advance(self, state: Member, block: optimizers.Block) -> Member:
        return self.stepper(state, self.task, block)

    def watch(self, state: Member, rounds: int) -> tuple[Member, np.ndarray]:
        """The state with its new probe, and each member's curvature."""
        program = over_members(self.devices, self.together, member.watch, self.learner)
        probe, curvature = program(state, self.task, np.int32(rounds))
        return state._replace(probe=probe), self.fetch(curvature)

    def measure(self, state: Member, costly: frozenset[str]) -> dict[str, np.ndarray]:
        program = over_members(self.devices, False, measure.measure, self.learner, costly)
        return self.fetch(program(state, self.task))

    def fetch(self, tree: Any) -> Any:
        return self.devices.fetch(tree, len(self.members))
