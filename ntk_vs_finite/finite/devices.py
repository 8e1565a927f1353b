"""Members over devices. No member needs another's numbers, so nothing crosses between devices."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ntk_vs_finite.finite.effort import FULL, Effort, options

Tree = TypeVar("Tree")

_MEMBERS = PartitionSpec("members")


@dataclasses.dataclass(frozen=True)
class Devices:
    """A mesh with one axis, over the members."""

    mesh: Mesh

    @classmethod
    def from_devices(cls, devices: Sequence[jax.Device]) -> "Devices":
        return cls(Mesh(np.array(devices), ("members",)))

    @property
    def on_cpu(self) -> bool:
        return self.mesh.local_devices[0].platform == "cpu"

    @property
    def by_member(self) -> NamedSharding:
        return NamedSharding(self.mesh, _MEMBERS)

    def padded(self, members: int) -> int:
        """The next count that divides evenly. The extra members are trained and ignored."""
        return members + -members % self.mesh.size

    def numbers(self, members: range) -> jax.Array:
        numbers = np.arange(self.padded(len(members)), dtype=np.uint32) + members.start
        return jax.make_array_from_callback(numbers.shape, self.by_member, numbers.__getitem__)

    def replicated(self, tree: Tree) -> Tree:
        sharding = NamedSharding(self.mesh, PartitionSpec())
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(a.shape, sharding, np.asarray(a).__getitem__),
            tree,
        )

    def fetch(self, tree: Any, members: int) -> Any:
        """The first `members` of each array, as NumPy on every process."""
        if self.mesh.is_multi_process:
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda array: np.asarray(array)[:members], tree)

    def most(self, *numbers: float) -> np.ndarray:
        """The largest of each number over the processes. They all wait for one another here."""
        mine = np.array(numbers, np.float32)
        return (
            multihost_utils.process_allgather(mine).max(0) if self.mesh.is_multi_process else mine
        )

    def anywhere(self, condition: bool) -> bool:
        """Whether it holds on any process."""
        return bool(self.most(condition)[0])


@functools.lru_cache(maxsize=256)
def over_members(
    devices: Devices,
    together: bool,
    function: Callable[..., Any],
    *static: Hashable,
    donate: bool = False,
    effort: Effort = FULL,
) -> jax.stages.Wrapped:
    """Compiles `function(*static, member, *shared)` for members stacked along the first axis.

    A device takes its members `together`, vectorised, or else one after another.
    """

    def on_device(members: Any, shared: tuple[Any, ...]) -> Any:
        def one(member: Any) -> Any:
            return function(*static, member, *shared)

        return jax.vmap(one)(members) if together else jax.lax.map(one, members)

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
    return jax.jit(program, donate_argnums=(0,) if donate else (), compiler_options=options(effort))
