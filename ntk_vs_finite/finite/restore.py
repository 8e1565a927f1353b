"""Networks back from a run's checkpoints, on this process's devices."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.models import hidden, jacobian
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.study import Study


class Centered(nn.Module):
    """A network's outputs under the variables' `params`, less those under their `start`."""

    network: Callable[..., Any]

    def __call__(self, x: jax.Array) -> jax.Array:
        now, start = (self.variables[name] for name in ("params", "start"))
        return self.network({"params": now}, x) - self.network({"params": start}, x)


@dataclasses.dataclass(frozen=True)
class Restorer:
    study: Study
    data: Dataset
    _ensembles: dict[str, Ensemble] = dataclasses.field(default_factory=dict, init=False)

    def measure(self, group: Group, step: int, costly: frozenset[str]) -> Measurement | None:
        """None if the parameters of that step are gone."""
        state = self.state(group, step)
        return None if state is None else self.ensemble(group).measure(state, costly)

    def member(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, dict[str, Params]]:
        network, start, params = self._parameters(record, index, step)
        if self.study.recipe.center:
            return Centered(network.apply), {"params": params, "start": start}
        return network, {"params": params}

    def kernels(
        self, record: WidthRecord, index: int, step: int, x1: np.ndarray, x2: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """That member's NNGP kernel, if its model has one, and its NTK."""
        network, _, params = self._parameters(record, index, step)

        def outputs(params: Params, x: jax.Array) -> jax.Array:
            return hidden.apply(network, params, x)[0].reshape(len(x), -1)

        @jax.jit
        def both(
            params: Params, x1: jax.Array, x2: jax.Array
        ) -> tuple[jax.Array | None, jax.Array]:
            nngp = self.study.model.covariance(network, params, x1, x2)
            return nngp, jacobian.ntk(outputs, params, x1, x2)

        return jax.device_get(both(params, x1.astype(np.float32), x2.astype(np.float32)))

    def _parameters(
        self, record: WidthRecord, index: int, step: int
    ) -> tuple[nn.Module, Params, Params]:
        """The member's network, with its parameters at the start and at `step`."""
        groups = record.groups()
        group = next((group for group in groups if index in group.members), None)
        if group is None:
            raise UserError(f"index must be from 0 to {groups[-1].members[-1]}.")
        self.study.model.check_code()
        saved = step or max(group.states(), default=0)  # Every state holds the start.
        if (state := self.state(group, saved)) is None:
            raise UserError(
                f"{record.folder.title} has no sound parameters at step {step}. "
                "Only finite.keep=all keeps those before the last."
            )
        own = operator.itemgetter(index - group.members.start)
        start, params = jax.tree.map(own, (state.start, state.params if step else state.start))
        return self.ensemble(group).learner.network(record.folder.weight_variance), start, params

    def state(self, group: Group, step: int) -> Member | None:
        if step not in group.states():
            return None
        like = self.ensemble(group).abstract()
        return fields.restore_state(group.state(step), like, len(group.members))

    def ensemble(self, group: Group) -> Ensemble:
        folder, devices = group.folder, Devices.of(jax.local_devices())
        if folder.name not in self._ensembles:
            self._ensembles.clear()  # Each holds a copy of the data.
            self._ensembles[folder.name] = Ensemble.of(
                self.study, self.data, folder.weight_variance, folder.width, devices
            )
        return self._ensembles[folder.name].of_group(group)
