"""Loads checkpoints into the config's Flax module, and measures them as our own networks are.

A checkpoint holds the parameters in the module's own units. Under `ntk` and `mup` we measure a
module in rescaled units, so each tensor is converted first.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError, first_line
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import SharedArrays
from ntk_vs_finite.importing.checkpoints import formats
from ntk_vs_finite.importing.checkpoints.errors import Unreadable
from ntk_vs_finite.importing.checkpoints.loader import Loaded, Loader
from ntk_vs_finite.importing.checkpoints.pattern import Checkpoint
from ntk_vs_finite.importing.checkpoints.tensors import TensorFinder, Variables
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.measuring import measurement
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, RunningState, TrainedParams
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.scaling.exponents import tensor_names
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.setup import TrainingSetup

# Rounding two copies of a number x leaves an RMS error of about this times eps·|x| in their
# difference, where eps is the spacing of their type at 1.
_ROUNDING_ERROR = 0.3
_MAX_ROUNDING_SHARE = 0.1  # A change of the parameters counts if rounding is at most this of it.
_STEPS_TO_FORGET = 100  # In fewer updates, no sensible weight decay wipes out the initial weights.
# The arrays that depend on the parameters' change since step 0.
_OF_THE_CHANGE = ("param_distance_sq", "feature_drift", "learned_drift", "effects")


class SavedNetwork(NamedTuple):
    """A module's variables as a checkpoint has them.

    Attributes:
      params: The parameters in the module's own units, in float32.
      statistics: Its other variables by collection, such as BatchNorm's running averages.
      rounding: The norm of the error that a 16-bit type has left in their change, or else 0.
    """

    params: Params
    statistics: forward.Statistics
    rounding: float


@dataclasses.dataclass(frozen=True)
class ModuleLoader(Loader[SavedNetwork]):
    """Loads and measures the checkpoints of one width.

    Attributes:
      spec: The networks, and how they were trained.
      shared: The data, on a device.
      finder: Takes the module's variables out of a checkpoint.
      measurements: What to measure of a network, if its step 0 is not known.
    """

    spec: NetworkSpec
    shared: SharedArrays
    finder: TensorFinder
    measurements: frozenset[str] = frozenset()

    @classmethod
    def for_width(
        cls, setup: TrainingSetup, data: Dataset, width: int, item: str | None
    ) -> "ModuleLoader":
        """Prepares to measure one width.

        Args:
          setup: How the networks were trained.
          data: The data, sorted by `Dataset.canonical`.
          width: The width.
          item: Where the parameters are in a checkpoint, if the user has said so.
        """
        devices = Devices.from_devices(jax.local_devices()[:1])
        ensemble = Ensemble.build(setup, data, setup.weight_variances[0], width, devices)
        spec, shared = ensemble.spec, ensemble.shared
        init = functools.partial(forward.init, spec.module(setup.weight_variances[0]))
        params, statistics = jax.eval_shape(init, jax.random.key(0), shared.data.train.first_input)
        module = f"the {setup.model.description} at width {width}"
        names = setup.costly_measurements(False) | {"outputs", "kernel_alignment"}
        # Whether a limit will pool the neurons is known only once the kernel has been surveyed.
        names |= {"neuron_sample"} if "gibbs" in names else set()
        return cls(
            spec, shared, TensorFinder({"params": params, **statistics}, module, item), names
        )

    def load(self, checkpoint: Checkpoint) -> Loaded[SavedNetwork]:
        try:
            saved = formats.open_checkpoint(checkpoint.path)
            variables, counter = self.finder.extract(saved, checkpoint.path)
        except (Unreadable, UserError, MemoryError):
            raise
        except Exception as error:  # Each library has its own errors for a damaged file.
            cause = f"{type(error).__name__}: {first_line(error.__cause__ or error)}"
            raise Unreadable(f"is damaged or still being written ({cause})") from error
        rounding = float(np.linalg.norm(list(_rounding_errors(variables["params"]))))
        converted: Variables = jax.tree.map(
            lambda array, like: array.astype(like.dtype), variables, self.finder.like
        )
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(converted)):
            return Loaded(None, counter)
        return Loaded(SavedNetwork(converted.pop("params"), converted, rounding), counter)

    def is_start(self, log: MemberLog, state: SavedNetwork) -> bool:
        return all(map(np.array_equal, log.initial_tensors(), jax.tree.leaves(state.params)))

    def save_start(self, log: MemberLog, state: SavedNetwork) -> None:
        log.write_initial_tensors(jax.tree.leaves(state.params))

    def measure(self, log: MemberLog, step: int, state: SavedNetwork) -> Measurement:
        """Leaves out what the parameters' change gives, if their rounding has drowned it.

        Raises:
          Unreadable: If the state does not come from the log's step 0, or needs one that it lacks.
        """
        names, initial = self.measurements, state.params
        if step == 0 or log.has(0):
            names |= {"param_distance_sq", "movement", "effects"}
            names |= {"learned_drift"} if self.spec.recipe.may_decay else set()
        elif self.spec.recipe.center:
            raise Unreadable("has no step 0, whose outputs model.center must subtract")
        if step and log.has(0):
            initial = jax.tree.unflatten(jax.tree.structure(initial), log.initial_tensors())
            may_forget = self.spec.recipe.may_decay and step > _STEPS_TO_FORGET
            if not may_forget and _is_unrelated(initial, state.params):
                raise Unreadable(
                    "has no trace of the parameters in its network's step 0, so the two come from "
                    "different seeds or runs"
                )
        measured = jax.device_get(
            _measure(self.spec, names, initial, state.params, state.statistics, self.shared)
        )
        if "effects" in measured:
            measured["tensor_names"] = fields.encode_names(tensor_names(initial), 1)[0]
            if step and is_lost_to_rounding(initial, state):
                measured = {name: a for name, a in measured.items() if name not in _OF_THE_CHANGE}
                measured["output_move"] = np.float32(np.nan)
        return measured


def is_lost_to_rounding(initial: Params, state: SavedNetwork) -> bool:
    """Returns whether a network's type is too coarse to show its change from `initial`."""
    pairs = zip(jax.tree.leaves(initial), jax.tree.leaves(state.params), strict=True)
    changes = (np.linalg.norm(after - before) for before, after in pairs)
    return bool(state.rounding) and state.rounding > _MAX_ROUNDING_SHARE * float(
        np.linalg.norm(list(changes))
    )


def _is_unrelated(initial: Params, current: Params) -> bool:
    """Returns whether trained parameters clearly do not contain the initial ones.

    Training adds to the initial values, so regressing the result on them gives a slope near 1.
    Another network's parameters give a slope near 0.
    """
    overlap, power, variance = 0.0, 0.0, 0.0
    for before, after in zip(jax.tree.leaves(initial), jax.tree.leaves(current), strict=True):
        before = before - before.mean()  # A tensor that starts constant tells nothing.
        square = float(np.vdot(before, before))
        overlap, power = overlap + float(np.vdot(before, after)), power + square
        variance += square * float(after.var())
    # The slope is `overlap / power`. It must be near 0, and four standard errors below ½.
    return abs(overlap) < 0.2 * power and overlap + 4 * variance**0.5 < 0.5 * power


def in_measured_units(spec: NetworkSpec, initial: Params, current: Params) -> TrainedParams:
    """Converts parameters at step 0 and at a later step from the module's own units to ours."""
    units = spec.model.parameter_units(spec.width, current)
    trees = initial, current, optax.tree.sub(current, initial)
    return TrainedParams(*(optax.tree.div(tree, units) for tree in trees))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _measure(
    spec: NetworkSpec,
    names: frozenset[str],
    initial: Params,
    current: Params,
    statistics: forward.Statistics,
    shared: SharedArrays,
) -> dict[str, jax.Array]:
    running = RunningState(statistics=statistics)
    if spec.model.has_train_mode:  # Gradients and curvatures are those of training mode.
        running["key"] = jax.random.key_data(jax.random.key(shared.seed))
    network = FlaxNetwork(spec, shared.weight_variance, running)
    params = in_measured_units(spec, initial, current)
    return measurement.measure(network, params, shared.data, names)


def _rounding_errors(params: Params) -> Iterator[float]:
    """Yields, for each tensor of a 16-bit type, the norm of the error in its change."""
    for tensor in jax.tree.leaves(params):
        if jnp.issubdtype(tensor.dtype, jnp.floating) and tensor.dtype.itemsize < 4:
            size = np.linalg.norm(tensor.astype(np.float32))
            yield _ROUNDING_ERROR * float(jnp.finfo(tensor.dtype).eps) * float(size)
