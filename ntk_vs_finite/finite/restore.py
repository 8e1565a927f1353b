"""Restores networks from a run's checkpoints, onto this process's devices.

A member is one network of an ensemble, and a group is a range of members that share checkpoints.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.measuring.network import FlaxNetwork, NetworkSpec, RunningState
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.forward import Statistics
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.user import hidden_layers
from ntk_vs_finite.scaling.module import RescaledNetwork
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.training.setup import TrainingSetup


class Wrapped(nn.Module):
    """A module that gives a network's outputs as training used them: centred, or divided by γ.

    Its variables hold the current parameters as `params`. If they also hold the initial ones as
    `start`, the initial outputs are subtracted.

    Attributes:
      network: Maps parameters and a batch to the outputs and a list of the hidden layers.
      gain: What the outputs are divided by.
    """

    network: Callable[..., Any]
    gain: float

    def __call__(self, x: jax.Array) -> jax.Array:
        z, layers = self.network(self.variables["params"], x)
        for layer in layers:
            self.sow("intermediates", "hidden", layer)
        if "start" in self.variables:
            z = z - self.network(self.variables["start"], x)[0]
        return z / self.gain


@dataclasses.dataclass(frozen=True)
class Restorer:
    """Reads the saved states of one run, to measure them again or to hand them to the user.

    Attributes:
      setup: What the run trained.
      data: Its data, with the rows sorted by `Dataset.canonical`, as training had them.
    """

    setup: TrainingSetup
    data: Dataset
    _ensembles: dict[str, Ensemble] = dataclasses.field(default_factory=dict, init=False)

    def measure(self, group: Group, step: int, costly: frozenset[str]) -> Measurement | None:
        """Measures a group's saved state, with the optional measurements named in `costly`.

        Returns None if the parameters of that step were not kept, or are damaged.
        """
        state = self.state(group, step)
        return None if state is None else self.ensemble(group).measure(state, costly)

    def member(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, dict[str, Params]]:
        """Returns one member as a Flax module, with the variables to apply it to.

        Args:
          record: The width that it belongs to.
          index: Its number in the ensemble, from 0.
          step: The number of updates after which to take it.

        Raises:
          UserError: If there is no such member, or its parameters at that step were not kept.
        """
        network, initial, params, statistics = self._variables(record, index, step)
        gain = 1.0
        if isinstance(network, RescaledNetwork):  # The user gets parameters that fit their module.
            initial, params = network.module_params(initial), network.module_params(params)
            network, gain = network.module, network.gain
        if self.setup.recipe.center or gain != 1:
            outputs = functools.partial(forward.apply_eval, network, statistics=statistics)
            start = {"start": initial} if self.setup.recipe.center else {}
            return Wrapped(outputs, gain), {"params": params, **start}
        return hidden_layers.as_written(network), {"params": params, **statistics}

    def kernels(
        self, record: WidthRecord, index: int, step: int, x1: np.ndarray, x2: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """Computes the empirical kernels of the network that `member` would return.

        Args:
          record, index, step: Which network, as for `member`.
          x1, x2: `n1` and `n2` points from `Dataset.by_prediction`.

        Returns:
          The NNGP kernel, or None if the model has none, and the NTK. Each is `(n1, n2)`.
        """
        _, _, params, statistics = self._variables(record, index, step)
        folder = record.folder
        setup, data = self.setup.by_prediction(), self.data.by_prediction()
        spec = NetworkSpec.for_data(setup.model, setup.recipe, data, folder.width)
        x1, x2 = as_inputs(x1), as_inputs(x2)
        return jax.device_get(_kernels(spec, folder.weight_variance, params, statistics, x1, x2))

    def _variables(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, Params, Params, Statistics]:
        """Returns the module, its initial parameters, and its parameters and statistics then."""
        if self.setup.recorded:
            raise UserError(
                "You trained this run's networks, and its folder holds only their measurements. "
                "Load a network from your own checkpoint."
            )
        groups = record.groups()
        group = next((group for group in groups if index in group.members), None)
        if group is None:
            raise UserError(f"index must be from 0 to {groups[-1].members[-1]}.")
        self.setup.model.check_code()
        saved = step or max(group.states(), default=0)  # Any state holds the initial parameters.
        if (state := self.state(group, saved)) is None:
            raise UserError(
                f"{record.folder.title} has no usable parameters at step {step}. A run keeps only "
                "the last, unless it was begun with finite.keep=all."
            )
        take_member = operator.itemgetter(index - group.members.start)
        ensemble, statistics = self.ensemble(group), state.running["statistics"]
        if statistics and not step:
            statistics = ensemble.init().running["statistics"]
        initial, delta, statistics = jax.tree.map(
            take_member, jax.device_get((state.init_params, state.delta, statistics))
        )
        params = jax.tree.map(np.add, initial, delta) if step else initial
        network = ensemble.spec.module(record.folder.weight_variance)
        initial, params, statistics = jax.device_put((initial, params, statistics))
        return network, initial, params, statistics

    def state(self, group: Group, step: int) -> Member | None:
        """Returns a group's state at a step, or None if it was not kept or is damaged."""
        if step not in group.states():
            return None
        like = self.ensemble(group).abstract()
        return fields.restore_state(group.state(step), like, len(group.members))

    def ensemble(self, group: Group) -> Ensemble:
        """Returns the compiled programs of a group. Those of the latest width are cached."""
        folder, devices = group.folder, Devices.from_devices(jax.local_devices())
        if folder.name not in self._ensembles:
            self._ensembles.clear()  # Each holds a copy of the data.
            self._ensembles[folder.name] = Ensemble.build(
                self.setup, self.data, folder.weight_variance, folder.width, devices
            )
        return self._ensembles[folder.name].for_group(group)


@functools.partial(jax.jit, static_argnums=0)
def _kernels(
    spec: NetworkSpec,
    weight_variance: jax.Array,
    params: Params,
    statistics: Statistics,
    x1: jax.Array,
    x2: jax.Array,
) -> tuple[jax.Array | None, jax.Array]:
    network = FlaxNetwork(spec, weight_variance, RunningState(statistics=statistics))
    nngp = spec.model.empirical_nngp(network.module, params, x1, x2)
    return nngp, network.jacobian(params).ntk(x1, x2)
