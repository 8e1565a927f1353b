"""Single things out of a run's folder: an ensemble's predictions, or one member's network."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from ntk_vs_finite import config, values
from ntk_vs_finite.analysis.recorded import Recorded
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.infinite import closed_form, kernels, spectrum
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.track import Track


class Predictions(NamedTuple):
    """`mean` is `(points, k)` and `variance` `(points,)`. `members` is `(members, points, k)`."""

    mean: np.ndarray
    variance: np.ndarray
    members: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Lookup:
    """`data` is in the user's order, and so are the predictions."""

    settings: config.Settings
    data: Dataset
    folder: Folder
    weight_variance: float

    @classmethod
    def of(
        cls, settings: config.Settings, data: Dataset, folder: Folder, weight_variance: float | None
    ) -> "Lookup":
        swept = settings.weight_variances
        if weight_variance is None and len(swept) == 1:
            return cls(settings, data, folder, swept[0])
        if weight_variance not in swept:
            raise UserError(f"weight_variance must be one of this run's: {swept}.")
        return cls(settings, data, folder, float(weight_variance))

    def predictions(
        self, width: int | None, tau: float | None, step: int | None, split: str
    ) -> Predictions:
        if split not in ("train", "test"):
            raise UserError(f"split must be train or test, not {split!r}.")
        rows = np.argsort(self.data.split(split).order())
        if width is None:
            z = self._infinite(tau, step, split)
            return Predictions(z.mean[rows], z.variance[rows])
        recorded, step = self._measured(width, tau, step)
        record = recorded.measurement(step)
        if record is None:
            raise UserError(f"{recorded.track.title} has no sound measurement at step {step}.")
        outputs = record[split][:, rows]
        return Predictions(*gaussian.of_members(outputs)[:2], outputs)

    def member(
        self, width: int, index: int, tau: float | None, step: int | None
    ) -> tuple[Any, Any]:
        recorded, step = self._measured(width, tau, step)
        group = next((group for group in recorded.groups() if index in group.members), None)
        if group is None:
            raise UserError(f"index must be from 0 to {self.settings.finite.members - 1}.")
        state = recorded.state(group, step)
        if state is None:
            raise UserError(
                f"{recorded.track.title} has no sound parameters at step {step}. "
                "Only finite.keep=all keeps those before the last."
            )
        i = index - group.members.start
        params = jax.tree.map(lambda start, shift: start[i] + shift[i], state.start, state.shift)
        learner = Learner.of(self.settings, self.data, recorded.track.width)
        return learner.module(self.weight_variance), {"params": params}

    def _infinite(self, tau: float | None, step: int | None, split: str) -> gaussian.Gaussian:
        if not self.settings.closed_form:
            raise UserError("This run has no closed form. Name one of its widths.")
        tau = self.settings.taus[-1] if tau is None else tau
        if step is not None or not tau >= 0:
            raise UserError("The infinite ensemble takes no step, and a tau of 0 or more.")
        limit = kernels.Limit(self.settings.model, self.weight_variance)
        modes = spectrum.decompose(limit, self.data.canonical())
        return closed_form.moments(modes, getattr(modes, split), closed_form.flow(modes, [tau]))[0]

    def _measured(self, width: int, tau: float | None, step: int | None) -> tuple[Recorded, int]:
        """That width's checkpoints, and the step that `tau` or `step` names."""
        widths = {values.first_width(entry): entry for entry in self.settings.finite.widths}
        if width not in widths:
            raise UserError(f"width must be one of this run's: {list(widths)}.")
        track = Track(self.folder, self.weight_variance, widths[width])
        if (setup := track.setup()) is None:
            raise UserError(f"{track.title} has not been trained yet.")
        recorded = Recorded(self.settings, self.data.canonical(), track, setup, [])
        marks = {
            mark: time
            for mark, time in ({0: 0.0} | recorded.schedule.marks).items()
            if all(group.measurement(mark).exists() for group in recorded.groups())
        }
        fitting = [
            mark
            for mark, time in marks.items()
            if step in (None, mark) and (tau is None or math.isclose(tau, time))
        ]
        if not fitting:
            when = f"τ = {list(marks.values())}" if self.settings.timed else f"steps {list(marks)}"
            raise UserError(f"{track.title} was measured only at {when}.")
        return recorded, fitting[-1]
