"""Networks back from a run's checkpoints, on this process's devices."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.models import forward, jacobian
from ntk_vs_finite.models.forward import Statistics
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.training.setup import TrainingSetup


class Centered(nn.Module):
    """A network's outputs under the variables' `params`, less those under their `start`."""

    network: Callable[..., Any]

    def __call__(self, x: jax.Array) -> jax.Array:
        now, start = (self.variables[name] for name in ("params", "start"))
        z, layers = self.network(now, x)
        for layer in layers:
            self.sow("intermediates", "hidden", layer)
        return z - self.network(start, x)[0]


@dataclasses.dataclass(frozen=True)
class Restorer:
    setup: TrainingSetup
    data: Dataset
    _ensembles: dict[str, Ensemble] = dataclasses.field(default_factory=dict, init=False)

    def measure(self, group: Group, step: int, costly: frozenset[str]) -> Measurement | None:
        """None if the parameters of that step are gone."""
        state = self.state(group, step)
        return None if state is None else self.ensemble(group).measure(state, costly)

    def member(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, dict[str, Params]]:
        network, start, params, statistics = self._variables(record, index, step)
        if self.setup.recipe.center:
            outputs = functools.partial(forward.apply_eval, network, statistics=statistics)
            return Centered(outputs), {"params": params, "start": start}
        return network, {"params": params, **statistics}

    def kernels(
        self, record: WidthRecord, index: int, step: int, x1: np.ndarray, x2: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """That member's NNGP kernel, if its model has one, and its NTK."""
        _, _, params, statistics = self._variables(record, index, step)
        model, folder = self.setup.model, record.folder
        place = (model, folder.width, self.setup.recipe.objective.outputs(self.data))
        single = (x.astype(np.float32) for x in (x1, x2))
        return jax.device_get(_kernels(*place, folder.weight_variance, params, statistics, *single))

    def _variables(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, Params, Params, Statistics]:
        """The member's network, its parameters at the start, and all that it has at `step`."""
        groups = record.groups()
        group = next((group for group in groups if index in group.members), None)
        if group is None:
            raise UserError(f"index must be from 0 to {groups[-1].members[-1]}.")
        self.setup.model.check_code()
        saved = step or max(group.states(), default=0)  # Every state holds the start.
        if (state := self.state(group, saved)) is None:
            raise UserError(
                f"{record.folder.title} has no sound parameters at step {step}. "
                "Only finite.keep=all keeps those before the last."
            )
        own = operator.itemgetter(index - group.members.start)
        ensemble, statistics = self.ensemble(group), state.running["statistics"]
        if statistics and not step:
            statistics = ensemble.init().running["statistics"]
        start, shift, statistics = jax.tree.map(
            own, jax.device_get((state.start, state.shift, statistics))
        )
        params = jax.tree.map(np.add, start, shift) if step else start
        network = ensemble.learner.network(record.folder.weight_variance)
        start, params, statistics = jax.device_put((start, params, statistics))
        return network, start, params, statistics

    def state(self, group: Group, step: int) -> Member | None:
        if step not in group.states():
            return None
        like = self.ensemble(group).abstract()
        return fields.restore_state(group.state(step), like, len(group.members))

    def ensemble(self, group: Group) -> Ensemble:
        folder, devices = group.folder, Devices.from_devices(jax.local_devices())
        if folder.name not in self._ensembles:
            self._ensembles.clear()  # Each holds a copy of the data.
            self._ensembles[folder.name] = Ensemble.build(
                self.setup, self.data, folder.weight_variance, folder.width, devices
            )
        return self._ensembles[folder.name].of_group(group)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _kernels(
    model: Model,
    width: values.Width,
    outputs: int,
    weight_variance: jax.Array,
    params: Params,
    statistics: Statistics,
    x1: jax.Array,
    x2: jax.Array,
) -> tuple[jax.Array | None, jax.Array]:
    network = model.network(width, outputs, weight_variance)

    def gained(params: Params, x: jax.Array) -> jax.Array:
        return model.gain(width) * forward.apply_eval(network, params, x, statistics)[0].reshape(
            len(x), -1
        )

    ntk = jacobian.for_model(model, gained, params, outputs).ntk(x1, x2)
    return model.empirical_nngp(network, params, x1, x2), ntk
