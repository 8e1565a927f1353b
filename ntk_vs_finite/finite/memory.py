"""How many members and points to take at once, so that training fits in a device's memory."""

import functools
import logging
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import features
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.models import forward, jacobian
from ntk_vs_finite.models.layers import Shape
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.runtime import host
from ntk_vs_finite.training.optimizers import InitContext

log = logging.getLogger(__name__)


class Plan(NamedTuple):
    """Members on each device at once, points in a chunk, and whether members are vectorised.

    `share` is that of a device's memory which all its members would take at once.
    `numbers` is how many a CPU device goes over in one pass of all its members. Elsewhere infinite.
    """

    members: int
    chunk: int
    together: bool
    share: float = 1.0
    numbers: float = math.inf


class Sizes(NamedTuple):
    """Numbers in the parameters, in a member's whole state, and in one point's activations."""

    parameters: int
    state: int
    activations: int


@functools.lru_cache
def sizes(learner: Learner, shape: Shape) -> Sizes:
    """Traced once, for the checks, the lanes and each weight variance."""
    optimizer = learner.recipe.optimizer

    def trace(x: jax.Array) -> tuple[Params, optax.OptState, object]:
        network, key = learner.network(1.0), jax.random.key(0)
        params, statistics = forward.init(network, key, x)
        state = optimizer.init(
            params, InitContext((key, key), learner.train_size, learner.test_size)
        )
        variables, mode = {"params": params, **statistics}, forward.eval_kwargs(network)
        return params, state, network.apply(variables, x, capture_intermediates=True, **mode)[1]

    traced = jax.eval_shape(trace, jax.ShapeDtypeStruct((2, *shape), jnp.float32))
    parameters, state, activations = (sum(a.size for a in jax.tree.leaves(t)) for t in traced)
    copies = 3 if optimizer.checks_curvature else 2  # `start`, `shift` and any `probe`
    return Sizes(parameters, copies * parameters + state, activations // 2)


def budget(devices: Devices, memory_gb: float | None) -> float:
    """Returns the bytes that training may take on each device.

    Every device runs the same program, so the accelerator with the least memory free sets the
    budget. CPU devices share the host's memory.

    Args:
      devices: The devices that will train.
      memory_gb: The setting `finite.memory_gb`, which is taken as it is if it is given.
    """
    if memory_gb is not None:
        return memory_gb * 1e9
    local = devices.mesh.local_devices
    if not devices.on_cpu:
        stats = [device.memory_stats() or {} for device in local]
        if all(each.get("bytes_limit") for each in stats):
            return 0.9 * min(each["bytes_limit"] - each.get("bytes_in_use", 0) for each in stats)
        _warn_once_of_unknown_memory(local[0].device_kind)
    return 0.7 * host.free_memory() / len(local)


@functools.cache
def _warn_once_of_unknown_memory(kind: str) -> None:
    log.warning(
        "The device %s does not say how much memory it has, so it is taken to share the host's. "
        "If training runs out, set finite.memory_gb.",
        kind,
    )


def plan(
    learner: Learner, data: Dataset, devices: Devices, memory_gb: float | None, members: int
) -> Plan:
    """The largest chunk that leaves room for members, then as many of `members` as fit."""
    parameters, state, activations = sizes(learner, data.train.x.shape[1:])
    points, available = len(data.train) + len(data.test), budget(devices, memory_gb)
    on_cpu = devices.on_cpu
    together = not on_cpu or (parameters * len(data.train) < 2**20 and not learner.model.spatial)

    shared = 4 * points * (data.train.x[0].size + 2 * learner.outputs)
    # A member's state is held twice while it is replaced or saved.
    held = 8 * (state + 2 * points * learner.outputs)

    measuring = learner.outputs * parameters
    if not on_cpu:  # Members are measured together too: rows of a Jacobian, and Gram matrices.
        measuring *= jacobian.points_at_once(measuring)
        measuring += 3 * min(len(data.train), features.ALIGNMENT_POINTS) ** 2

    def working(chunk: int) -> int:
        """The watch needs most: gradients and activations, each with its tangent."""
        return 4 * (6 * parameters + measuring + 8 * activations * chunk)

    # On a CPU, a chunk whose activations stay in the cache is also the faster one.
    chunk = max(len(data.train), len(data.test))
    chunk = min(chunk, max(256, 2**21 // activations) if on_cpu else 8192)
    if learner.recipe.batch_size:  # So that a step's memory follows the batch, and not the data.
        chunk = min(chunk, max(256, learner.recipe.batch_size))
    while chunk > 1 and working(chunk) - working(0) > (available - shared - held - working(0)) / 2:
        chunk = math.ceil(chunk / 2)
    # Training mode may mix the points of an update, so there it takes them all at once.
    at_once = (learner.recipe.batch_size or len(data.train)) if learner.model.has_train_mode else 0
    least = shared + held + working(max(chunk, at_once))
    if least > available:
        raise UserError(
            f"One network of width {learner.width} ({parameters:,} parameters) needs "
            f"{least / 1e9:,.3g} GB with the data, and a device has {available / 1e9:.3g} GB to "
            "spare. Lower finite.widths or data.train_size, or raise finite.memory_gb."
        )
    each_more = least - shared if together else held
    fit = 1 + (available - least) // each_more
    each_device = math.ceil(members / devices.mesh.size)
    numbers = each_device * (parameters + activations * len(data.train)) if on_cpu else math.inf
    share = (least + (each_device - 1) * each_more) / available
    return Plan(int(min(fit, each_device)), chunk, together, share, numbers)
