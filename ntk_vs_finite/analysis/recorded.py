"""What a run's checkpoints hold of one width, read on this process's devices."""

import dataclasses
import functools

import jax
import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.analysis.members import Record
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.finite import measure, schedule, sweep
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.track import Group, Setup, Track


@dataclasses.dataclass(frozen=True)
class Recorded:
    settings: config.Settings
    data: Dataset
    track: Track
    setup: Setup
    notes: list[str]

    @functools.cached_property
    def schedule(self) -> schedule.Schedule:
        return schedule.build(self.settings, self.setup.learning_rate)

    @property
    def marks(self) -> list[int]:
        """The steps at which sound measurements are due."""
        return self.setup.sound(list(self.schedule.marks))

    def groups(self, linearized: bool = False) -> list[Group]:
        return self.track.groups(self.setup, self.settings.finite.members, linearized)

    def measurement(self, step: int, linearized: bool = False) -> Record | None:
        """All members at `step`, in float64. None unless every group has reached it."""
        parts = []
        for group in self.groups(linearized):
            if (part := self._of_group(group, step, linearized)) is None:
                return None
            parts.append(part)
        shared = [name for name in parts[0] if all(name in part for part in parts)]
        return {name: np.concatenate([p[name] for p in parts], dtype=np.float64) for name in shared}

    def state(self, group: Group, step: int, linearized: bool = False) -> Member | None:
        if not group.state(step).exists():
            return None
        like = self._ensemble(group, linearized).abstract()
        return checkpoints.restore(group.state(step), like, len(group.members))

    def starts_as_recorded(self) -> bool:
        if (saved := checkpoints.read(self.groups()[0].measurement(0))) is None:
            return True
        first = dataclasses.replace(self._first, members=range(1))
        now, then = first.measure(first.init(), frozenset())["train"][0], saved["train"][0]
        return bool(np.linalg.norm(now - then) <= 1e-4 * np.linalg.norm(then))

    def _of_group(self, group: Group, step: int, linearized: bool) -> Record | None:
        """The saved measurement, with whatever it lacks measured from the saved parameters."""
        saved = checkpoints.read(group.measurement(step))
        lacking = measure.wanted(self.settings, linearized) - set(saved or ())
        if saved is not None and not lacking:
            return saved
        if (state := self.state(group, step, linearized)) is not None:
            return self._ensemble(group, linearized).measure(state, lacking) | (saved or {})
        if saved is not None:
            self.notes.append(
                f"{self.track.title}: {', '.join(sorted(lacking))} was not recorded, and is left "
                "out wherever the parameters are gone. finite.keep=all would have kept them."
            )
        elif group.measurement(step).exists():
            self.notes.append(
                f"The checkpoint {group.name}/{group.measurement(step).name} is damaged, so its "
                "rows are left out. Run the training command again to replace it."
            )
        return saved

    def _ensemble(self, group: Group, linearized: bool) -> Ensemble:
        learner = dataclasses.replace(self._first.learner, linearized=linearized)
        return dataclasses.replace(self._first, learner=learner, members=group.members)

    @functools.cached_property
    def _first(self) -> Ensemble:
        track, devices = self.track, Devices.of(jax.local_devices())
        return sweep.ensemble(self.settings, self.data, track.weight_variance, track.width, devices)


def check_module(settings: config.Settings, data: Dataset, folder: Folder) -> None:
    """Refuses a `model.module` that starts otherwise than the one that the folder was begun with.

    A folder holds no code, so the first member is started again and compared with its record.
    """
    for width in settings.finite.widths:
        track = Track(folder, settings.weight_variances[0], width)
        if setup := track.setup():
            recorded = Recorded(settings, data, track, setup, [])
            if recorded.marks and not recorded.starts_as_recorded():
                raise UserError(
                    f"model.module is not the network that {folder.path} was begun with: at width "
                    f"{width} its initial outputs differ. Use a new --workdir."
                )
