"""Looks up single things in a run's folder, such as an ensemble's predictions or its kernels.

A member is one network of an ensemble. A limit's counterparts are one network for each member, such
as its linearisation, or the infinitely wide network that starts from the same outputs.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntk_vs_finite.config import values
from ntk_vs_finite.data.dataset import SPLITS, Dataset, prediction_rows
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.infinite import solvers
from ntk_vs_finite.infinite.solution import Moments, NetworkSample
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.limits import Limit, LimitChoice, LimitInputs, Role
from ntk_vs_finite.limits.base import FittedOutputs
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.record import Remeasure, TrainedEnsemble, WidthRecord
from ntk_vs_finite.store.widths import WidthFolder
from ntk_vs_finite.training.setup import TrainingSetup


class Predictions(NamedTuple):
    """An ensemble's outputs at each point of a split.

    Attributes:
      mean: `(points, k)`.
      variance: `(points,)`, between the members, averaged over the outputs.
      members: `(members, points, k)`, or None for an ensemble that is known only by its moments.
    """

    mean: np.ndarray
    variance: np.ndarray
    members: np.ndarray | None = None

    @classmethod
    def from_members(cls, outputs: np.ndarray) -> "Predictions":
        """Takes the moments of `(members, points, k)` outputs."""
        return cls(*gaussian.from_members(outputs)[:2], outputs)

    def take(self, rows: np.ndarray) -> "Predictions":
        """Returns the predictions at the points whose indices are `rows`."""
        members = None if self.members is None else self.members[:, rows]
        return Predictions(self.mean[rows], self.variance[rows], members)


class KernelPair(NamedTuple):
    """The two kernels, `(points, training points)` each. A user's module has no `nngp`."""

    nngp: np.ndarray | None
    ntk: np.ndarray


class When(NamedTuple):
    """A time of training, as τ or as a step. With neither, it is the last time."""

    tau: float | None = None
    step: int | None = None


@dataclasses.dataclass(frozen=True)
class Lookup:
    """Backs the methods of `Run` at one weight variance, with the points in the user's order.

    Attributes:
      setup: What the run trained.
      limits: What it is compared with.
      data: The data, in the user's order.
      run: The run's folder.
      weight_variance: σw².
      remeasure: Takes a measurement that a checkpoint lacks from the saved parameters.
    """

    setup: TrainingSetup
    limits: LimitChoice
    data: Dataset
    run: Folder
    weight_variance: float
    remeasure: Remeasure

    def predictions(
        self, ensemble: str | None, width: int | None, when: When, split: str
    ) -> Predictions:
        """Returns the outputs of the real networks, of a limit, or of a limit's counterparts.

        Args:
          ensemble: A name from the `ensemble` column of `results.csv`. None means `trained` if a
            width is given, and otherwise the limit that the networks approach.
          width: One of the run's widths. It may be None if the answer does not depend on it.
          when: The time of training.
          split: "train" or "test".

        Raises:
          UserError: If the run has no such ensemble, width or time.
        """
        rows = self._user_order(checked_split(split))
        if ensemble == "trained" or (ensemble is None and width is not None):
            self._width_entry(width, required=True)
            record, step = self.measured(width, when)
            if (now := record.measurement(step)) is None:
                raise UserError(
                    f"{record.folder.title} has no usable measurement at step {step}: it is "
                    "damaged, or training had turned unstable. Run.notes says which."
                )
            return Predictions.from_members(now[split]).take(rows)
        limit = self._limit(ensemble).in_regime(self._regime)
        paired = ensemble is not None and ensemble == limit.counterpart
        self._width_entry(width, required=paired or limit.by_width)
        try:
            snapshot = limit.snapshot(self._inputs(limit, width, when))
        finally:
            solvers.release()
        if not limit.takes_steps and when.tau not in (None, snapshot.tau):
            raise UserError(
                f"The {limit.name} ensemble exists only at tau={snapshot.tau:g}. Leave tau out."
            )
        if paired and not snapshot.counterparts:
            raise UserError(f"Width {width} has no {ensemble} ensemble, since it lacks step 0.")
        if paired:
            [counterparts] = snapshot.counterparts.values()
            return Predictions.from_members(counterparts[split]).take(rows)
        assert snapshot.ensemble is not None
        return _limit_predictions(snapshot.ensemble, split).take(rows)

    def kernels(self, split: str, width: int | None) -> KernelPair:
        """Returns the infinite network's kernels between a split and the training set.

        `width` is needed only if the kernel differs between the run's widths.
        """
        kernel = self._solver.kernel(
            self._width_entry(width, self.limits.problem.kernel_varies("ntk"))
        )
        memory.check_kernel(self._solver.data)
        ordered = self._solver.data  # The order in which a costly kernel was cached.
        if checked_split(split) == "train":
            pair = list(kernel.on_train(ordered.train.x)[:2])
        else:
            pair = list(kernel.on_test(ordered.test.x, ordered.train.x)[:2])
        user_order = np.ix_(self._user_order(split), self._user_order("train"))
        return KernelPair(*(pair.pop(0)[user_order] for _ in KernelPair._fields))

    def spectrum(self, width: int | None) -> pd.DataFrame:
        """Returns the NTK's eigenvalues, largest first, with the targets' power along each mode."""
        eigenvalues, vectors = np.linalg.eigh(self.kernels("train", width).ntk)
        power = np.square(vectors.T @ self.data.by_prediction().train.y).sum(1)
        return pd.DataFrame({"eigenvalue": eigenvalues[::-1], "target_power": power[::-1]})

    def batches(self) -> np.ndarray:
        """Returns the `(steps, batch size)` rows of the training set that the updates took."""
        if self.setup.recipe.batch_size is None:
            raise UserError("This run has no finite.batch_size: each update takes every point.")
        if self.data.corpus:
            raise UserError("This run's batches come from the whole text, and not from data.train.")
        if (schedule := self._record(None).schedule).batches is None:
            raise UserError("This run was not given the batches that your loop took.")
        return self.data.train.order()[schedule.rows(0, max(schedule.eval_steps))]

    def measured(self, width: int | None, when: When) -> tuple[WidthRecord, int]:
        """Returns a width's record, and the step of its measurement at that time.

        Raises:
          UserError: If the width was not trained, or not measured at that time.
        """
        record = self._record(width)
        saved = {
            step: tau
            for step, tau in ({0: 0.0} | record.schedule.eval_steps).items()
            if all(group.measurement(step).exists() for group in record.groups())
        }
        matching = [
            step
            for step, tau in saved.items()
            if when.step in (None, step) and (when.tau is None or math.isclose(when.tau, tau))
        ]
        if not matching:
            eval_times = self.setup.eval_times
            times = eval_times.describe(*(eval_times.time(*item) for item in saved.items()))
            raise UserError(f"{record.folder.title} was measured only at {times}.")
        return record, matching[-1]

    def _user_order(self, split: str) -> np.ndarray:
        """Returns where each of the user's predictions stands among the stored ones."""
        return prediction_rows(np.argsort(self.data.split(split).order()), self.data.context or 1)

    @functools.cached_property
    def _solver(self) -> KernelSolver:
        cache = DiskCache.in_folder(self.run, writable=False)
        return KernelSolver(self.limits.problem, self.data.canonical(), self.weight_variance, cache)

    def _limit(self, name: str | None) -> Limit:
        """Returns the limit that has rows of that name, or else the one the networks approach."""
        if name is None:
            approached = (x for x in self.limits.chosen if x.role == Role.APPROACHED)
            return next(approached)
        known = self.limits.by_name.values()
        named = {label: x for x in known for label in (x.name, x.counterpart) if label}
        if name not in named:
            raise UserError(f"ensemble must be one of trained, {', '.join(named)}, not {name!r}.")
        if reason := named[name].why_not():
            raise UserError(f"This run has no {name} ensemble: {reason}.")
        return named[name]

    def _inputs(self, limit: Limit, width: int | None, when: When) -> LimitInputs:
        """Makes the inputs that ask a limit for one time and, unless it is fitted, one width."""
        solver = self._solver
        widths = self.setup.finite.widths if limit.fitted else (self._width_entry(width),)
        if not limit.takes_steps:
            tau = self.limits.problem.settings.taus[-1] if when.tau is None else when.tau
            if when.step is not None or not tau >= 0:
                raise UserError(
                    f"The {limit.name} ensemble is solved in continuous time. Give it no step, and "
                    "a tau of 0 or more."
                )
            return LimitInputs(solver.data, solver, widths, (), (tau,))
        step = self.measured(None if limit.fitted else width, when)[1]
        ensembles = [self._ensemble(values.first_width(entry)) for entry in widths]
        return LimitInputs(solver.data, solver, widths, ensembles, (), step)

    @property
    def _regime(self) -> str | None:
        if (regimes := self.run.table("regimes")) is None:
            return None
        matching = regimes.regime[regimes.weight_variance.isin([self.weight_variance])]
        return next(iter(matching), None)

    def _width_entry(self, width: int | None, required: bool = False) -> values.Width:
        """Returns the entry of `finite.widths`. None picks the widest, unless it is `required`."""
        widths = {values.first_width(entry): entry for entry in self.setup.finite.widths}
        if width is None and (not required or len(widths) == 1):
            return widths[max(widths)] if widths else 1
        if width not in widths:
            raise UserError(f"width must be one of this run's: {list(widths)}.")
        return widths[width]

    def _record(self, width: int | None) -> WidthRecord:
        folder = WidthFolder(self.run, self.weight_variance, self._width_entry(width))
        if (header := folder.header()) is None:
            raise UserError(f"{folder.title} has not been trained yet.")
        return WidthRecord(self.setup, folder, header, self.remeasure)

    def _ensemble(self, width: int) -> TrainedEnsemble:
        record = self._record(width)
        if (ensemble := record.ensemble()) is None:
            raise UserError(
                f"{record.folder.title} has no usable measurement at step 0: it is damaged, "
                "unfinished or not finite. Run.notes says which."
            )
        return ensemble


def _limit_predictions(
    ensemble: Moments | NetworkSample | FittedOutputs, split: str
) -> Predictions:
    if isinstance(ensemble, Moments | FittedOutputs):
        return Predictions(*ensemble.outputs[split][:2])
    outputs = getattr(ensemble, split)
    if len(outputs) == 1:  # All members are one network.
        return Predictions(outputs[0], np.zeros(outputs.shape[1]))
    return Predictions.from_members(outputs)


def checked_split(split: str) -> str:
    """Returns a user's name of a split, or raises UserError if there is no such split."""
    if split not in SPLITS:
        raise UserError(f"split must be train or test, not {split!r}.")
    return split
