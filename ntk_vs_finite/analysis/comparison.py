"""The rows of the trained networks, and of everything that they are compared with."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntk_vs_finite import config, values
from ntk_vs_finite.analysis import members, quantities
from ntk_vs_finite.analysis.limit import Solution
from ntk_vs_finite.analysis.members import Record
from ntk_vs_finite.analysis.quantities import Figures
from ntk_vs_finite.analysis.recorded import Recorded
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.finite import learner, optimizers
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.store.track import Track


class Matched(NamedTuple):
    """The closed form at one step: its figures, its progress, and each width's twins' lengths."""

    figures: Figures
    progress: np.ndarray
    lengths: np.ndarray


@dataclasses.dataclass(frozen=True)
class Comparison:
    """All widths at one weight variance. `solution` is None in a run with no closed form."""

    settings: config.Settings
    data: Dataset
    weight_variance: float
    solution: Solution | None
    notes: list[str]

    def rows(self, folder: Folder) -> Iterator[Rows]:
        begun = list(self._begun(folder))
        if not begun:
            return
        marks = begun[0][0].schedule.marks
        matched = self._matched(self.solution, begun) if self.solution else {}
        for step, closed in matched.items():
            yield Rows("matched", self.weight_variance, None, step, marks[step], closed.figures)

        for i, (recorded, start) in enumerate(begun):
            width, missing = values.first_width(recorded.track.width), 0
            for step in recorded.marks:
                now = recorded.measurement(step)
                linear = recorded.measurement(step, True) if self.settings.linearized else None
                missing += now is None or (self.settings.linearized and linear is None)
                if now is None:
                    continue
                closed_at = (
                    matched[step]._replace(lengths=matched[step].lengths[i]) if matched else None
                )
                for ensemble, figures in self._compare(start, now, linear, closed_at).items():
                    tau = recorded.schedule.marks[step]
                    yield Rows(ensemble, self.weight_variance, width, step, tau, figures)
            if missing:
                self.notes.append(
                    f"{recorded.track.title} is unfinished: it lacks {missing} of "
                    f"{len(recorded.marks)} measurements. The training command resumes it."
                )

    def _begun(self, folder: Folder) -> Iterator[tuple[Recorded, Record]]:
        """Each width whose members have all been started, with its measurement at step 0."""
        for width in self.settings.finite.widths:
            track, start = Track(folder, self.weight_variance, width), None
            if setup := track.setup():
                recorded = Recorded(self.settings, self.data, track, setup, self.notes)
                if setup.stop:
                    self.notes.append(track.explain(setup, self.settings, recorded.schedule.marks))
                start = recorded.measurement(0)
            if start is not None:
                yield recorded, start
            elif not (setup and setup.stop):
                self.notes.append(f"{track.title} is unfinished. The training command resumes it.")

    def _matched(
        self, solution: Solution, begun: list[tuple[Recorded, Record]]
    ) -> dict[int, Matched]:
        finite, schedule = self.settings.finite, begun[0][0].schedule
        marks, eigenvalues = list(schedule.marks), solution.spectrum.values
        visits = optimizers.replay(finite.optimizer, finite.momentum, schedule, eigenvalues, marks)
        progress, walked = solution.walk(visits, marks, [start for _, start in begun])
        found = zip(marks, solution.figures(progress, walked), progress, walked, strict=True)
        return {
            step: Matched(self._derive(figures), h, path.twins.reshape(len(begun), -1))
            for step, figures, h, path in found
        }

    def _compare(
        self, start: Record, now: Record, linear: Record | None, matched: Matched | None
    ) -> dict[str, Figures]:
        """Every ensemble of one width at one step."""
        trained = self._figures(now, start)
        rows = learner.ntk_rows(len(self.data.train))
        infinite_ntk = self.solution.ntk(rows) if self.solution else None
        found = {"trained": trained | members.ntk_distances(now, start, infinite_ntk)}
        distances: Figures = {}
        if linear is not None:
            found["linearized"] = self._figures(linear, start)
            distances = members.rms("output_rms_drift", now, linear)

        if self.solution is None or matched is None:
            if linear is not None:
                distances |= members.rms("output_rms", now, linear)
                found["gap"] = distances | _minus(trained, found["linearized"])
            return found

        twins = self.solution.twins(start, matched.progress, matched.lengths)
        twin = self._figures(twins, start, self.solution.constants)
        if linear is not None:
            distances |= members.rms("output_rms_init", linear, twins)
        gap = _minus(trained, twin)
        return found | {
            "twin": {key: twin[key] for key in twin if key.quantity not in quantities.NO_TWIN},
            "gap": members.rms("output_rms", now, twins) | distances | gap,
            "corrected": {key: matched.figures[key] + gap[key] for key in gap},
        }

    def _figures(self, now: Record, start: Record, constants: Figures | None = None) -> Figures:
        objective, seed = self.settings.finite.objective, self.settings.seed
        return self._derive(
            members.figures(now, start, self.data, objective, seed) | (constants or {})
        )

    def _derive(self, figures: Figures) -> Figures:
        return quantities.with_derived(figures, len(self.data.train))


def _minus(one: Figures, other: Figures) -> Figures:
    return {key: one[key] - other[key] for key in one if key in other}
