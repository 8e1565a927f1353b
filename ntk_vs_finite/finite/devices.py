"""Spreads an ensemble's networks, its members, over devices. They train independently."""

import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")

_MEMBERS = PartitionSpec("members")

# On a CPU these XLA options halve the time to compile, and the code runs about a quarter slower.
_QUICK_COMPILE = {
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_cpu_use_fusion_emitters": False,
}
_trying_options = threading.Lock()  # Two threads must not write one entry of JAX's cache at once.


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices that train, as a mesh with one axis, over which the members are sharded.

    In a job of several processes, all of them must call `fetch`, `max_over_processes` and
    `any_process` together, since each waits for the others.
    """

    mesh: Mesh

    @classmethod
    def from_devices(cls, devices: Sequence[jax.Device]) -> "Devices":
        """Builds the mesh of these devices, such as `jax.devices()`."""
        return cls(Mesh(np.array(devices), ("members",)))

    @property
    def on_cpu(self) -> bool:
        """Whether the devices are CPUs."""
        return self.mesh.local_devices[0].platform == "cpu"

    @property
    def member_sharding(self) -> NamedSharding:
        """The sharding of an array whose first axis is over the members."""
        return NamedSharding(self.mesh, _MEMBERS)

    def padded(self, members: int) -> int:
        """Rounds a number of members up to divide evenly. The extra ones train and are ignored."""
        return members + -members % self.mesh.size

    def member_indices(self, members: range) -> jax.Array:
        """Returns the indices of `members`, padded and sharded over the devices."""
        indices = np.arange(self.padded(len(members)), dtype=np.uint32) + members.start
        return jax.make_array_from_callback(
            indices.shape, self.member_sharding, indices.__getitem__
        )

    def replicated(self, tree: Tree) -> Tree:
        """Copies a tree of NumPy arrays to every device."""
        sharding = NamedSharding(self.mesh, PartitionSpec())
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(a.shape, sharding, np.asarray(a).__getitem__),
            tree,
        )

    def fetch(self, tree: Any, members: int) -> Any:
        """Returns the first `members` rows of each sharded array, in NumPy on every process."""
        if self.mesh.is_multi_process:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda array: np.asarray(array)[:members], tree)

    def max_over_processes(self, *numbers: float) -> np.ndarray:
        """Returns the largest value that any process has for each of the numbers, in float32."""
        local = np.array(numbers, np.float32)
        if not self.mesh.is_multi_process:
            return local
        return multihost_utils.process_allgather(local).max(0)

    def any_process(self, condition: bool) -> bool:
        """Returns whether the condition holds on any process."""
        return bool(self.max_over_processes(condition)[0])


@functools.lru_cache(maxsize=256)
def over_members(
    devices: Devices,
    vectorized: bool,
    function: Callable[..., Any],
    *static: Hashable,
    trains: bool = False,
) -> jax.stages.Wrapped:
    """Compiles a function of one member into a function of all the members.

    Args:
      devices: The devices that the members are sharded over.
      vectorized: Whether a device takes its members with `vmap`, or one after another.
      function: Is called as `function(*static, member, *shared)`.
      *static: The arguments that are fixed at compile time.
      trains: Whether this is the training loop. Its result then reuses the members' memory, and it
        is fully optimised. Other programs run so seldom that a CPU compiles them quickly instead.

    Returns:
      A function of `(members, *shared)`. The arrays of `members`, and those of its result, have a
      first axis over the members. Those of `shared` are the same on every device.
    """

    def on_device(members: Any, shared: tuple[Any, ...]) -> Any:
        def for_member(member: Any) -> Any:
            return function(*static, member, *shared)

        return jax.vmap(for_member)(members) if vectorized else jax.lax.map(for_member, members)

    sharded = jax.shard_map(
        on_device,
        mesh=devices.mesh,
        in_specs=(_MEMBERS, PartitionSpec()),
        out_specs=_MEMBERS,
        check_vma=False,
    )

    def program(members: Any, *shared: Any) -> Any:
        return sharded(members, shared)

    program.__name__ = function.__name__
    if trains:
        return jax.jit(program, donate_argnums=0)
    with _trying_options:
        return jax.jit(program, compiler_options=_quick_options() if devices.on_cpu else None)


@functools.cache
def _quick_options() -> dict[str, int]:
    """Returns the options of `_QUICK_COMPILE` that this XLA has, and that `XLA_FLAGS` leaves open.

    Newer versions of XLA have dropped some of them.
    """
    options: dict[str, int] = {}
    for name, value in _QUICK_COMPILE.items():
        if f"--{name}=" in os.environ.get("XLA_FLAGS", ""):
            continue
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
            options[name] = value
    return options
