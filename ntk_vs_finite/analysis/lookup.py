"""Single things out of a run's folder, such as an ensemble's predictions."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite import values
from ntk_vs_finite.analysis import extrapolation
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.infinite import memory, solvers
from ntk_vs_finite.infinite.limit import Diverges, Moments, Reached
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.kept import Shelf
from ntk_vs_finite.store.record import Remeasure, WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.study import Study


class Predictions(NamedTuple):
    """`mean` is `(points, k)` and `variance` `(points,)`. `members` is `(members, points, k)`."""

    mean: np.ndarray
    variance: np.ndarray
    members: np.ndarray | None = None

    @classmethod
    def of_members(cls, outputs: np.ndarray) -> "Predictions":
        return cls(*gaussian.of_members(outputs)[:2], outputs)

    def take(self, rows: np.ndarray) -> "Predictions":
        members = None if self.members is None else self.members[:, rows]
        return Predictions(self.mean[rows], self.variance[rows], members)


class KernelPair(NamedTuple):
    """`(points, training points)` each. A user's module has no `nngp`."""

    nngp: np.ndarray | None
    ntk: np.ndarray


class When(NamedTuple):
    """With neither, the last time."""

    tau: float | None = None
    step: int | None = None


@dataclasses.dataclass(frozen=True)
class Lookup:
    """At one weight variance. `data` is in the user's order, and so is all that comes out."""

    study: Study
    data: Dataset
    run: Folder
    weight_variance: float
    remeasure: Remeasure

    def predictions(
        self, ensemble: str | None, width: int | None, when: When, split: str
    ) -> Predictions:
        known: dict[str, Callable[[int | None, When, str], Predictions]] = {
            "trained": self._trained,
            "infinite": self._infinite,
            "matched": self._matched,
            "twin": self._twins,
            "nngp": self._bayesian,
            "lazy": self._lazy,
            "extrapolated": self._extrapolated,
        }
        limit = "infinite" if self.study.approaches_flow else "matched"
        limit = "extrapolated" if self.study.model.rich else limit
        ensemble = ensemble or (limit if width is None else "trained")
        if ensemble not in known:
            raise UserError(f"ensemble must be one of {', '.join(known)}, not {ensemble!r}.")
        rows = np.argsort(self.data.split(checked_split(split)).order())
        try:
            return known[ensemble](width, when, split).take(rows)
        finally:
            solvers.release()

    def kernels(self, split: str, width: int | None) -> KernelPair:
        """The infinite network's."""
        by_width = self._limits.model.parameterization.ntk_by_width
        network = self._limits.network(self._entry(width, by_width))
        memory.check_kernel(self.data)
        ordered = self._limits.data  # The order in which a costly kernel was kept.
        if checked_split(split) == "train":
            found = list(network.train(ordered.train.x)[:2])
        else:
            found = list(network.test(ordered.test.x, ordered.train.x)[:2])
        back = np.ix_(*(np.argsort(self.data.split(name).order()) for name in (split, "train")))
        return KernelPair(*(found.pop(0)[back] for _ in KernelPair._fields))

    def spectrum(self, width: int | None) -> pd.DataFrame:
        eigenvalues, vectors = np.linalg.eigh(self.kernels("train", width).ntk)
        power = np.square(vectors.T @ self.data.train.y).sum(1)
        return pd.DataFrame({"eigenvalue": eigenvalues[::-1], "target_power": power[::-1]})

    def batches(self) -> np.ndarray:
        if self.study.recipe.batch_size is None:
            raise UserError("This run has no finite.batch_size: each update takes every point.")
        if (schedule := self._record(None).schedule).batches is None:
            raise UserError("This run's Recorder was given no batches.")
        return self.data.train.order()[schedule.rows(0, max(schedule.marks))]

    def measured(self, width: int | None, when: When) -> tuple[WidthRecord, int]:
        """That width's record, and the step that `when` names."""
        record, (tau, step) = self._record(width), when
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
            times = timetable.describe(*(timetable.time(*mark) for mark in marks.items()))
            raise UserError(f"{record.folder.title} was measured only at {times}.")
        return record, fitting[-1]

    @functools.cached_property
    def _limits(self) -> Limits:
        shelf = Shelf.of(self.run, writable=False)
        return Limits(self.study, self.data.canonical(), self.weight_variance, shelf)

    def _entry(self, width: int | None, matters: bool = False) -> values.Width:
        """That of `finite.widths`. Unless it `matters`, the widest if none is named."""
        widths = {values.first_width(entry): entry for entry in self.study.settings.finite.widths}
        if width is None and (not matters or len(widths) == 1):
            return widths[max(widths)] if widths else 1
        if width not in widths:
            raise UserError(f"width must be one of this run's: {list(widths)}.")
        return widths[width]

    def _record(self, width: int | None) -> WidthRecord:
        folder = WidthFolder(self.run, self.weight_variance, self._entry(width))
        if (header := folder.header()) is None:
            raise UserError(f"{folder.title} has not been trained yet.")
        return WidthRecord(self.study, folder, header, self.remeasure)

    def _outputs(self, record: WidthRecord, step: int) -> dict[str, np.ndarray]:
        if (measurement := record.measurement(step)) is None:
            raise UserError(f"{record.folder.title} has no sound measurement at step {step}.")
        return measurement

    def _trained(self, width: int | None, when: When, split: str) -> Predictions:
        self._entry(width, matters=True)
        return Predictions.of_members(self._outputs(*self.measured(width, when))[split])

    def _infinite(self, width: int | None, when: When, split: str) -> Predictions:
        if not self.study.closed_form:
            raise UserError("This run has no closed form. Name one of its widths.")
        tau = self.study.settings.taus[-1] if when.tau is None else when.tau
        if when.step is not None or not tau >= 0:
            raise UserError("The infinite ensemble takes no step, and a tau of 0 or more.")
        return Predictions(*self._limits.closed_form.predict(tau, split)[:2])

    def _matched(self, width: int | None, when: When, split: str) -> Predictions:
        ensemble = self._reached(width, when, self.study.matched_by_width).ensemble
        if isinstance(ensemble, Moments):
            return Predictions(*ensemble.outputs[split][:2])
        outputs = getattr(ensemble, split)
        if len(outputs) == 1:
            return Predictions(outputs[0], np.zeros(outputs.shape[1]))
        return Predictions.of_members(outputs)

    def _lazy(self, width: int | None, when: When, split: str) -> Predictions:
        if (lazy := self.study.lazy) is None:
            raise UserError("The lazy ensemble needs mup, a linear optimiser and no weight decay.")
        return dataclasses.replace(self, study=lazy)._matched(None, when, split)

    def _extrapolated(self, width: int | None, when: When, split: str) -> Predictions:
        """In that limit all members are one network, so it has no variance."""
        rows = self.run.results().query("ensemble == 'extrapolated'")
        if not rows.weight_variance.isin([self.weight_variance]).any():
            raise UserError("This run has no extrapolated limit. Its notes say why.")
        step, members = self.measured(None, when)[1], {}
        for each in map(values.first_width, self.study.settings.finite.widths):
            if step in (record := self._record(each)).marks:
                members[each] = self._outputs(record, step)[split]
        if len(members) < extrapolation.LEAST_WIDTHS:
            raise UserError(f"Too few widths reached step {step} to extrapolate from.")
        mean = extrapolation.outputs(members)
        return Predictions(mean, np.zeros(len(mean)))

    def _twins(self, width: int | None, when: When, split: str) -> Predictions:
        return Predictions.of_members(getattr(self._reached(width, when, True).twins, split))

    def _reached(self, width: int | None, when: When, width_matters: bool) -> Reached:
        if why := self._limits.why_no_twins:
            raise UserError(f"This run has no closed form and no twins: {why}. Name a width.")
        self._entry(width, width_matters)
        record, step = self.measured(width, when)
        schedule = dataclasses.replace(record.schedule, marks={step: math.nan})
        limit = self._limits.under_steps(record.folder.width, record.header.learning_rate)
        try:
            reached = next(limit.follow(schedule, self._starts(record)), None)
        except Diverges:
            raise UserError("At this learning rate the infinite network diverges.") from None
        if reached is None:
            raise UserError(self._limits.notes[-1])
        return reached

    def _starts(self, record: WidthRecord) -> dict[str, np.ndarray]:
        start = self._outputs(record, 0)
        return {
            s: np.zeros_like(start[s]) if self.study.recipe.center else start[s] for s in SPLITS
        }

    def _bayesian(self, width: int | None, when: When, split: str) -> Predictions:
        if when.step is not None or when.tau not in (None, math.inf):
            raise UserError("The nngp ensemble is a posterior, and takes no tau and no step.")
        if not self.study.recipe.objective.quadratic:
            raise UserError("The nngp ensemble needs finite.objective=squared.")
        entry = self._entry(width, self._limits.model.parameterization.nngp_by_width)
        if (posterior := self._limits.posterior(entry)) is None:
            raise UserError(self._limits.notes[-1])
        return Predictions(*posterior.outputs[split][:2])


def checked_split(split: str) -> str:
    if split not in SPLITS:
        raise UserError(f"split must be train or test, not {split!r}.")
    return split
