"""The rows of the trained networks, and of everything that they are compared with."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.analysis import claims, movement, quantities, scoring
from ntk_vs_finite.analysis.findings import Findings
from ntk_vs_finite.analysis.limits import Limits
from ntk_vs_finite.analysis.modes import Modes
from ntk_vs_finite.analysis.quantities import Estimates
from ntk_vs_finite.analysis.rows import Rows
from ntk_vs_finite.analysis.scoring import Scorer
from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.infinite.limit import Diverges, Limit, Networks, Reached
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import WidthRecord

log = logging.getLogger(__name__)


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
    findings: Findings

    def rows(self, begun: list[Begun]) -> Iterator[Rows]:
        if not begun:
            return
        if self.limits.study.recorded:
            self.findings.notes.extend(claims.of_start(self.limits, *begun[-1]))
        if self.limits.why_no_twins:
            for one in begun:
                yield from self._of_width(one, {})
            return
        by_width = self.limits.study.matched_by_width
        for alike in [[one] for one in begun] if by_width else [begun]:
            record = alike[0].record
            paired = self._pair(alike, with_modes=alike[-1] is begun[-1])
            width = values.first_width(record.folder.width) if by_width else None
            for step, pair in paired[0].items():
                tau = record.schedule.marks[step]
                yield Rows("matched", self.limits.weight_variance, width, step, tau, pair.matched)
            for one, its_own in zip(alike, paired, strict=True):
                yield from self._of_width(one, its_own)
        if self.limits.study.recorded and (first := min(paired[-1].keys() - {0}, default=None)):
            self.findings.notes.extend(claims.of_steps(*begun[-1], first, paired[-1][first].twins))

    def _pair(self, alike: list[Begun], with_modes: bool) -> list[dict[int, Paired]]:
        """For each of these widths, which share a kernel and steps, its twins at each mark."""
        record, ends = alike[0].record, np.cumsum([len(one.start["train"]) for one in alike])
        schedule, width = record.schedule, record.folder.width
        if not self.limits.study.closed_form:
            log.info("%s: following the same steps at infinite width.", record.folder.title)
        limit = self.limits.under_steps(width, record.header.learning_rate)
        starts = {split: np.concatenate([one.start[split] for one in alike]) for split in SPLITS}
        try:
            reached = list(limit.follow(schedule, starts))
        except Diverges:
            self.findings.notes.append(
                f"At a learning rate of {record.header.learning_rate:.4g} and σw² = "
                f"{self.limits.weight_variance:g} the infinite network diverges, since its kernel "
                "cannot grow less sharp. So it has no rows: no matched, twin, gap or corrected."
            )
            return [{} for _ in alike]
        if with_modes:
            self._note_modes(limit, reached, alike[-1].record)
        constants = self.limits.constants(limit, width)
        matched = list(self.scorer.of_limit((at.ensemble for at in reached), constants))
        ntk = limit.ntk(jacobian.ntk_rows(len(self.limits.data.train)))
        return [
            {
                step: Paired(found, at.twins.part(slice(*members)), ntk, constants)
                for step, found, at in zip(schedule.marks, matched, reached, strict=False)
            }
            for members in itertools.pairwise((0, *ends))
        ]

    def _note_modes(self, limit: Limit, reached: list[Reached], widest: WidthRecord) -> None:
        modes, width = Modes.of(limit, self.scorer), values.first_width(widest.folder.width)
        if modes is None:
            return
        for (step, tau), at in zip(widest.schedule.marks.items(), reached, strict=True):
            learned = {"matched": modes.of_limit(at.ensemble)}
            if step in widest.marks and (now := widest.measurement(step)) is not None:
                learned["trained"] = modes.learned(now["train"])
            for ensemble, bands in learned.items():
                place = Rows(ensemble, self.limits.weight_variance, width, step, tau, {}).place
                self.findings.add("modes", bands, **place)

    def _of_width(self, begun: Begun, paired: dict[int, Paired]) -> Iterator[Rows]:
        record, linearized, missing = begun.record, self.limits.study.linearized, 0
        width = values.first_width(record.folder.width)
        for step in record.marks:
            now = record.measurement(step)
            linear = record.measurement(step, linearized=True) if linearized else None
            if linearized and linear is None and self.limits.study.settings.finite.allow_unstable:
                self.findings.notes.append(
                    f"{record.folder.title}: its linearisation has overflowed or is unfinished, so "
                    "the later rows of that are left out."
                )
            elif linearized and linear is None and now is not None:
                missing += 1
            missing += now is None
            if now is None:
                continue
            for name, found in self._compare(begun.start, now, linear, paired.get(step)).items():
                tau = record.schedule.marks[step]
                yield Rows(name, self.limits.weight_variance, width, step, tau, found)
        if missing:
            self.findings.notes.append(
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
        trained, objective = self.scorer.of_members(now, start), self.scorer.recipe.objective
        infinite_ntk = paired.ntk if paired else None
        moved = scoring.ntk_distances(now, start, infinite_ntk) | movement.so_far(
            objective, now, start
        )
        found = {"trained": trained | moved}
        distances: Estimates = {}
        if linear is not None:
            found["linearized"] = self.scorer.of_members(linear, start)
            distances = scoring.rms("output_rms_drift", objective, now, linear)

        if paired is None:
            if linear is not None and not self.limits.study.model.rich:
                distances |= scoring.distances(objective, now, linear)
                found["gap"] = distances | _minus(trained, found["linearized"])
            return found

        twins = paired.twins._asdict()
        if self.limits.study.sparse_path:
            del twins["path_length"]
        twin = self.scorer.of_members(twins, start, paired.constants)
        if linear is not None:
            distances |= scoring.rms("output_rms_init", objective, linear, twins)
        gap = _minus(trained, twin)
        return found | {
            "twin": {key: twin[key] for key in twin if key.quantity not in quantities.NO_TWIN},
            "gap": scoring.distances(objective, now, twins) | distances | gap,
            "corrected": {key: paired.matched[key] + gap[key] for key in gap},
        }


def _minus(one: Estimates, other: Estimates) -> Estimates:
    return {key: one[key] - other[key] for key in one if key in other}
