"""The rows of the trained networks, and of everything that they are compared with."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.analysis import quantities, scoring
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.quantities import Estimates
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.limit import Networks
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord


class Begun(NamedTuple):
    """A width whose members have all been started, with its measurement at step 0."""

    record: WidthRecord
    start: Measurement


class Paired(NamedTuple):
    """What one width's networks are compared with at one step."""

    matched: Estimates
    twins: Networks
    ntk: np.ndarray
    constants: Estimates


@dataclasses.dataclass(frozen=True)
class Comparison:
    """All widths at one weight variance."""

    limits: Limits
    scorer: Scorer
    notes: list[str]

    def rows(self, begun: list[Begun]) -> Iterator[Rows]:
        paired: list[dict[int, Paired]] = [{} for _ in begun]
        if begun and self.limits.study.closed_form:
            paired = self._pair(begun)
            for step, tau in begun[0].record.schedule.marks.items():
                matched = paired[0][step].matched
                yield Rows("matched", self.limits.weight_variance, None, step, tau, matched)
        for one, its_own in zip(begun, paired, strict=True):
            yield from self._of_width(one, its_own)

    def _pair(self, begun: list[Begun]) -> list[dict[int, Paired]]:
        """For each of these widths, which took the same steps, its twins at each mark."""
        limit, constants = self.limits.closed_form, self.limits.constants
        schedule, members = begun[0].record.schedule, len(begun[0].start["train"])
        starts = {split: np.concatenate([one.start[split] for one in begun]) for split in SPLITS}
        reached = list(limit.follow(schedule, starts))
        matched = list(self.scorer.of_moments((at.ensemble for at in reached), constants))
        ntk = limit.ntk(jacobian.ntk_rows(len(self.limits.data.train)))
        return [
            {
                step: Paired(found, at.twins.part(slice(first, first + members)), ntk, constants)
                for step, found, at in zip(schedule.marks, matched, reached, strict=True)
            }
            for first in range(0, len(starts["train"]), members)
        ]

    def _of_width(self, begun: Begun, paired: dict[int, Paired]) -> Iterator[Rows]:
        record, linearized, missing = begun.record, self.limits.study.linearized, 0
        width = values.first_width(record.folder.width)
        for step in record.marks:
            now = record.measurement(step)
            linear = record.measurement(step, linearized=True) if linearized else None
            if now is None or (linearized and linear is None):
                missing += 1
            if now is None:
                continue
            for name, found in self._compare(begun.start, now, linear, paired.get(step)).items():
                tau = record.schedule.marks[step]
                yield Rows(name, self.limits.weight_variance, width, step, tau, found)
        if missing:
            self.notes.append(
                f"{record.folder.title} is unfinished: it lacks {missing} of "
                f"{len(record.marks)} measurements. The training command resumes it."
            )

    def _compare(
        self,
        start: Measurement,
        now: Measurement,
        linear: Measurement | None,
        paired: Paired | None,
    ) -> dict[str, Estimates]:
        """Every ensemble of one width at one step."""
        trained = self.scorer.of_members(now, start)
        infinite_ntk = paired.ntk if paired else None
        found = {"trained": trained | scoring.ntk_distances(now, start, infinite_ntk)}
        distances: Estimates = {}
        if linear is not None:
            found["linearized"] = self.scorer.of_members(linear, start)
            distances = scoring.rms("output_rms_drift", now, linear)

        if paired is None:
            if linear is not None:
                distances |= scoring.rms("output_rms", now, linear)
                found["gap"] = distances | _minus(trained, found["linearized"])
            return found

        twins = paired.twins._asdict()
        twin = self.scorer.of_members(twins, start, paired.constants)
        if linear is not None:
            distances |= scoring.rms("output_rms_init", linear, twins)
        gap = _minus(trained, twin)
        return found | {
            "twin": {key: twin[key] for key in twin if key.quantity not in quantities.NO_TWIN},
            "gap": scoring.rms("output_rms", now, twins) | distances | gap,
            "corrected": {key: paired.matched[key] + gap[key] for key in gap},
        }


def _minus(one: Estimates, other: Estimates) -> Estimates:
    return {key: one[key] - other[key] for key in one if key in other}
