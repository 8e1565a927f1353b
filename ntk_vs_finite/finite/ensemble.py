"""The compiled programs that train and measure a group of members of one width.

A member is one network of an ensemble, and a group is as many members as are trained at once. A
block is a run of consecutive updates, which one compiled call takes.
"""

import dataclasses
from typing import Any, Self

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import Corpus, as_inputs
from ntk_vs_finite.finite import member, memory
from ntk_vs_finite.finite.devices import Devices, over_members
from ntk_vs_finite.finite.member import Member, SharedArrays
from ntk_vs_finite.measuring import measurement
from ntk_vs_finite.measuring.chunks import ChunkedData, ChunkedSplit
from ntk_vs_finite.measuring.network import NetworkSpec
from ntk_vs_finite.scaling.exponents import tensor_names
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.training.schedule import Block, Schedule
from ntk_vs_finite.training.setup import TrainingSetup

_init_one = jax.jit(member.init, static_argnums=0)  # `jit` remembers the shapes that it traced.


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """A group of members that train together. It holds no state itself.

    The `state` that its methods take and return is a `Member` whose arrays have a first axis over
    the members, which is spread over the devices.

    Attributes:
      spec: The networks, and how they are trained.
      shared: The data and the other arrays of all members, on every device.
      devices: The devices that the members are spread over.
      vectorized: Whether a device trains its members with `vmap`, or one after another.
      members: The indices of the members in the whole ensemble of this width.
      corpus: The text that batches are drawn from, if `shared` holds only a sample of it.
    """

    spec: NetworkSpec
    shared: SharedArrays
    devices: Devices
    vectorized: bool
    members: range
    corpus: Corpus | None = None

    @classmethod
    def build(
        cls,
        setup: TrainingSetup,
        data: Dataset,
        weight_variance: float,
        width: values.Width,
        devices: Devices,
    ) -> Self:
        """Puts the data on the devices, and returns a group of as many members as fit there.

        Raises:
          UserError: If not even one member fits in a device's memory.
        """
        recipe, finite = setup.recipe, setup.finite
        layout = memory.choose_layout(setup, data, width, devices)
        # Processes may find different amounts of memory free, and must still run one program.
        smallest = -devices.max_over_processes(-layout.members, -layout.chunk_size)
        per_device, chunk_size = map(int, smallest)
        path, path_rows = None, recipe.path_rows(len(data.train))
        if len(path_rows) < len(data.train):
            path = ChunkedSplit.from_split(data, data.train.take(path_rows), recipe, chunk_size)
        scalars: Any = np.float32(weight_variance), np.uint32(setup.seed)
        shared = SharedArrays(ChunkedData.from_dataset(data, recipe, chunk_size), path, *scalars)
        spec = NetworkSpec.for_data(setup.model, recipe, data, width)
        members = range(min(per_device * devices.mesh.size, finite.members))
        return cls(
            spec, devices.replicated(shared), devices, layout.vectorized, members, data.corpus
        )

    def with_rate(self, rate: float) -> Self:
        """Returns the ensemble whose optimiser has this learning rate."""
        spec = dataclasses.replace(self.spec, recipe=self.spec.recipe.at(rate))
        return dataclasses.replace(self, spec=spec)

    def for_group(self, group: Group) -> Self:
        """Returns the ensemble of another group of the same width, which shares this one's data."""
        spec = dataclasses.replace(self.spec, linearized=group.linearized)
        return dataclasses.replace(self, spec=spec, members=group.members)

    def init(self) -> Member:
        """Returns the state before training."""
        # One program for both makes a linearisation start from exactly its network's numbers.
        spec = dataclasses.replace(self.spec, linearized=False)
        program = over_members(self.devices, self.vectorized, member.init, spec)
        return program(self.devices.member_indices(self.members), self.shared)

    def abstract(self) -> Member:
        """Returns the state's shapes and sharding, to restore a checkpoint into."""
        size, sharding = self.devices.padded(len(self.members)), self.devices.member_sharding
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype, sharding=sharding),
            _init_one.eval_shape(self.spec, np.uint32(0), self.shared),
        )

    @property
    def training_program(self) -> jax.stages.Wrapped:
        """The compiled function from `(state, shared, block)` to the next state."""
        return over_members(self.devices, self.vectorized, member.advance, self.spec, trains=True)

    def advance(self, state: Member, block: Block) -> Member:
        """Takes the updates of `block`. The arrays of `state` are donated, and become invalid."""
        block = block._replace(batches=self._batches(block.batches))
        return self.training_program(state, self.shared, block)

    def check_curvature(
        self, state: Member, rows: np.ndarray, iterations: int
    ) -> tuple[Member, np.ndarray]:
        """Estimates each member's largest curvature by power iteration.

        Args:
          state: The members. The iteration starts from their `eigenvector`.
          rows: The training examples to take the objective on, or an empty array for all of them.
          iterations: The number of Hessian-vector products.

        Returns:
          The state with its improved eigenvectors, and the curvatures, `(members,)`.
        """
        program = over_members(self.devices, self.vectorized, member.check_curvature, self.spec)
        batch = self._batches(rows)
        eigenvector, curvatures = program(state, self.shared, batch, np.int32(iterations))
        return state._replace(eigenvector=eigenvector), self.fetch(curvatures)

    def measure(self, state: Member, costly: frozenset[str]) -> Measurement:
        """Takes the usual measurements of every member, and also those named in `costly`."""
        measured = self._measure(state, costly | {"outputs", "param_distance_sq"})
        return measured if self.spec.linearized else measured | self._measure_features(state)

    def first_steps(self, schedule: Schedule) -> Measurement:
        """Runs the coordinate check: how far each of a few updates moves newly drawn members.

        Args:
          schedule: The updates, as `Schedule.coord_check_steps` gives them.

        Returns:
          `first_moves`, `(members, updates)`. With hidden layers, also `first_drifts`,
          `(members, updates, layers)`. Also the arrays of `effects.tensor_effects` after the last
          update, with the `tensor_names`.
        """
        state, history = self.init(), []
        for step in schedule.eval_steps:
            state = self.advance(state, schedule.block(step - 1, step))
            history.append(self._measure_features(state))
        effects = self._measure(state, frozenset({"effects"}))
        names = fields.encode_names(tensor_names(state.delta), len(self.members))
        return measurement.coordinate_check(history) | effects | {"tensor_names": names}

    def fetch(self, tree: object) -> Any:
        """Returns a tree of arrays over the members in NumPy, without the members that pad it."""
        return self.devices.fetch(tree, len(self.members))

    def _batches(self, rows: np.ndarray) -> Any:
        """Returns what the compiled programs take for these indices of training examples."""
        if self.corpus is None:
            return rows
        assert self.corpus.sequences is not None, "Training needs the text itself."
        return jax.tree.map(as_inputs, self.corpus.sequences.take(rows))

    def _measure_features(self, state: Member) -> Measurement:
        """Has a program of its own, so that the coordinate check can run it without the rest."""
        with_decay = {"learned_drift"} if self.spec.recipe.may_decay else set()
        return self._measure(state, frozenset({"movement", "kernel_alignment", *with_decay}))

    def _measure(self, state: Member, names: frozenset[str]) -> Measurement:
        # One member's measurement fills a CPU's cache, and leaves an accelerator nearly idle.
        vectorized = not self.devices.on_cpu
        program = over_members(self.devices, vectorized, member.measure, self.spec, names)
        return self.fetch(program(state, self.shared))
