"""Single things out of a run's folder, such as an ensemble's predictions."""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import Remeasure, WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study


class Predictions(NamedTuple):
    """`mean` is `(points, k)` and `variance` `(points,)`. `members` is `(members, points, k)`."""

    mean: np.ndarray
    variance: np.ndarray
    members: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class Lookup:
    """At one weight variance. `data` is in the user's order, and so is all that comes out."""

    study: Study
    data: Dataset
    run: Folder
    weight_variance: float
    remeasure: Remeasure

    def predictions(
        self, width: int | None, tau: float | None, step: int | None, split: str
    ) -> Predictions:
        rows = self._rows(split)
        if width is None:
            z = self._infinite(tau, step, split)
            return Predictions(z.mean[rows], z.variance[rows])
        record, step = self.measured(width, tau, step)
        if (measurement := record.measurement(step)) is None:
            raise UserError(f"{record.folder.title} has no sound measurement at step {step}.")
        outputs = measurement[split][:, rows]
        return Predictions(*gaussian.of_members(outputs)[:2], outputs)

    def measured(self, width: int, tau: float | None, step: int | None) -> tuple[WidthRecord, int]:
        """That width's record, and the step that `tau` or `step` names."""
        widths = {values.first_width(entry): entry for entry in self.study.settings.finite.widths}
        if width not in widths:
            raise UserError(f"width must be one of this run's: {list(widths)}.")
        folder = WidthFolder(self.run, self.weight_variance, widths[width])
        if (header := folder.header()) is None:
            raise UserError(f"{folder.title} has not been trained yet.")
        record = WidthRecord(self.study, folder, header, self.remeasure)
        marks = {
            mark: time
            for mark, time in ({0: 0.0} | record.schedule.marks).items()
            if all(group.measurement(mark).exists() for group in record.groups())
        }
        fitting = [
            mark
            for mark, time in marks.items()
            if step in (None, mark) and (tau is None or math.isclose(tau, time))
        ]
        if not fitting:
            timetable = self.study.timetable
            when = timetable.describe(*(timetable.time(*mark) for mark in marks.items()))
            raise UserError(f"{folder.title} was measured only at {when}.")
        return record, fitting[-1]

    @functools.cached_property
    def _limits(self) -> Limits:
        return Limits(self.study, self.data.canonical(), self.weight_variance)

    def _rows(self, split: str) -> np.ndarray:
        """Where each of the user's points stands in canonical order."""
        if split not in SPLITS:
            raise UserError(f"split must be train or test, not {split!r}.")
        return np.argsort(self.data.split(split).order())

    def _infinite(self, tau: float | None, step: int | None, split: str) -> gaussian.Gaussian:
        if not self.study.closed_form:
            raise UserError("This run has no closed form. Name one of its widths.")
        tau = self.study.settings.taus[-1] if tau is None else tau
        if step is not None or not tau >= 0:
            raise UserError("The infinite ensemble takes no step, and a tau of 0 or more.")
        return self._limits.closed_form.predict(tau, split)
