"""Networks back from a run's checkpoints, on this process's devices."""

import dataclasses

import flax.linen as nn
import jax

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord
from ntk_vs_finite.store.widths import Group
from ntk_vs_finite.study import Study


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
        groups = record.groups()
        group = next((group for group in groups if index in group.members), None)
        if group is None:
            raise UserError(f"index must be from 0 to {groups[-1].members[-1]}.")
        self.study.model.check_code()
        if (state := self.state(group, step)) is None:
            raise UserError(
                f"{record.folder.title} has no sound parameters at step {step}. "
                "Only finite.keep=all keeps those before the last."
            )
        i = index - group.members.start
        params = jax.tree.map(lambda start, shift: start[i] + shift[i], state.start, state.shift)
        network = self.ensemble(group).learner.network(record.folder.weight_variance)
        return network, {"params": params}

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
