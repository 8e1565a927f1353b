"""Chooses how many members and examples to take at once, so that training fits in memory.

A member is one network of an ensemble, and a chunk is the examples that it evaluates together.
"""

import functools
import logging
import math
from typing import NamedTuple

import jax
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import features
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.measuring.network import NetworkSpec
from ntk_vs_finite.models import forward, jacobian
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.runtime import host
from ntk_vs_finite.training.optimizers import InitContext
from ntk_vs_finite.training.setup import TrainingSetup

log = logging.getLogger(__name__)


class MemoryLayout(NamedTuple):
    """How the training of one width is divided up.

    Attributes:
      members: The number of members that each device holds at once.
      chunk_size: The largest number of examples that go through a network together.
      vectorized: Whether a device trains its members with `vmap`, or one after another.
      share: The share of a device's budget that it would take to hold all its members at once.
    """

    members: int
    chunk_size: int
    vectorized: bool
    share: float = 1.0


def choose_layout(
    setup: TrainingSetup, data: Dataset, width: values.Width, devices: Devices
) -> MemoryLayout:
    """Chooses the largest chunk that leaves room for members, and then as many members as fit.

    Raises:
      UserError: If not even one network of this width fits on a device, together with the data.
    """
    model, batch_size = setup.model, setup.recipe.batch_size
    spec = NetworkSpec.for_data(model, setup.recipe, data, width)
    train_size, test_size = len(data.train), len(data.test)
    pair = forward.abstract_batch(data.train.x, 2)
    parameters, state, activations = _count(spec, pair, train_size, test_size)
    examples, outputs = train_size + test_size, spec.prediction_size
    available, on_cpu = budget(devices, setup.finite.memory_gb), devices.on_cpu
    vectorized = not on_cpu or (parameters * train_size < 2**20 and not model.spatial)

    data_bytes = 4 * examples * (data.train.x[0].size + 2 * outputs)
    # A member's state is held twice while it is replaced or saved.
    state_bytes = 8 * (state + 2 * examples * outputs)
    measuring = (outputs if setup.jacobian_is_affordable else 1) * parameters
    if not on_cpu:  # Members are measured together too: rows of a Jacobian, and Gram matrices.
        measuring *= jacobian.points_at_once(measuring)
        measuring += 3 * min(train_size, features.ALIGNMENT_POINTS) ** 2
    # A Hessian-vector product needs the most: gradients and activations, each with its tangent.
    work_bytes, bytes_per_example = 4 * (6 * parameters + measuring), 4 * 8 * activations
    fixed_bytes = data_bytes + state_bytes + work_bytes

    # On a CPU, a chunk whose activations stay in the cache is also the faster one.
    chunk_size = min(max(train_size, test_size), max(256, 2**21 // activations) if on_cpu else 8192)
    if batch_size:  # A step's memory should follow the size of the batch, and not that of the data.
        chunk_size = min(chunk_size, max(256, batch_size))
    while chunk_size > 1 and bytes_per_example * chunk_size > (available - fixed_bytes) / 2:
        chunk_size = math.ceil(chunk_size / 2)
    # Training mode may mix the examples of an update, so there they all go at once.
    unchunked = (batch_size or train_size) if model.has_train_mode else 0
    first_member = fixed_bytes + bytes_per_example * max(chunk_size, unchunked)
    if first_member > available:
        cure = "Use a larger device" if setup.finite.memory_gb is None else "Raise finite.memory_gb"
        raise UserError(
            f"One network of width {width} ({parameters:,} parameters) needs "
            f"{first_member / 1e9:,.3g} GB with the data, and a device has {available / 1e9:.3g} "
            f"GB to spare. {cure}, or lower finite.widths or data.train_size."
        )
    further_member = first_member - data_bytes if vectorized else state_bytes
    fitting = 1 + (available - first_member) // further_member
    wanted = math.ceil(setup.finite.members / devices.mesh.size)
    share = (first_member + (wanted - 1) * further_member) / available
    return MemoryLayout(int(min(fitting, wanted)), chunk_size, vectorized, share)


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
        all_stats = [device.memory_stats() or {} for device in local]
        if all(stats.get("bytes_limit") for stats in all_stats):
            free = (stats["bytes_limit"] - stats.get("bytes_in_use", 0) for stats in all_stats)
            return 0.9 * min(free)
        _warn_once_of_unknown_memory(local[0].device_kind)
    return 0.7 * host.free_memory() / len(local)


@functools.cache
def _warn_once_of_unknown_memory(kind: str) -> None:
    log.warning(
        "The device %s does not say how much memory it has, so it is taken to share the host's. "
        "If training runs out, set finite.memory_gb.",
        kind,
    )


@functools.lru_cache
def _count(
    spec: NetworkSpec, pair: jax.ShapeDtypeStruct, train_size: int, test_size: int
) -> tuple[int, int, int]:
    """Counts the entries of the parameters, a member's state, and one example's activations."""
    optimizer = spec.recipe.optimizer

    def trace(x: jax.Array) -> tuple[Params, optax.OptState, object]:
        module, key = spec.module(1.0), jax.random.key(0)
        params, statistics = forward.init(module, key, x)
        state = optimizer.init(params, InitContext((key, key), train_size, test_size))
        variables, mode = {"params": params, **statistics}, forward.eval_kwargs(module)
        return params, state, module.apply(variables, x, capture_intermediates=True, **mode)[1]

    traced = jax.eval_shape(trace, pair)
    parameters, state, activations = (sum(a.size for a in jax.tree.leaves(t)) for t in traced)
    copies = 3 if optimizer.checks_curvature else 2  # `init_params`, `delta` and any `eigenvector`
    return parameters, copies * parameters + state, activations // 2
