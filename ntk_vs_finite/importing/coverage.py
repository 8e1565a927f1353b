"""Decides which of a user's networks and steps can be analysed together.

A member is one of the networks that have the same width. Users save what suits their own work, so a
width may have one member, a member may lack step 0, and members may have different steps. All of
that is used as far as it goes, and a note says what to save next time for the rest.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

from ntk_vs_finite.config import values
from ntk_vs_finite.estimators.estimate import MIN_MEMBERS
from ntk_vs_finite.importing.log import MemberLog, PartialLog
from ntk_vs_finite.training.schedule import FIRST_STEPS


@dataclasses.dataclass(frozen=True)
class Coverage:
    """The members and steps that a run's tables are made from.

    Within a width, either all of these members have step 0 or none has.

    Attributes:
      ensembles: The members of each width, narrowest first, with the steps of theirs that count.
      overflows: For each width at which a member's numbers stopped being finite, the first such
        step. No member of that width counts from there on, since the survivors are no fair sample.
      left_out: Members that lack step 0 although most others of their width have it.
    """

    ensembles: Mapping[values.Width, Sequence[MemberLog]]
    overflows: Mapping[values.Width, int]
    left_out: Sequence[MemberLog]

    @classmethod
    def from_logs(
        cls, logs: Sequence[MemberLog], overflows: Mapping[values.Width, int] | None = None
    ) -> Self:
        """Groups logs, which are sorted by width, into ensembles. `overflows` is as above."""
        ensembles, overflows = {}, overflows or {}
        left_out: list[MemberLog] = []
        for width, members in itertools.groupby(logs, lambda log: log.width):
            end = overflows.get(width, math.inf)
            steps = {log: [step for step in log.steps() if step < end] for log in members}
            steps = {log: own for log, own in steps.items() if own}
            without_start = [log for log, own in steps.items() if own[0]]
            first = 1
            if len(without_start) <= len(steps) / 2:
                first, left_out = 0, left_out + without_start
            used = [
                PartialLog(log.run, width, log.member, tuple(s for s in own if s >= first))
                for log, own in steps.items()
                if first or log not in without_start
            ]
            if used := [log for log in used if log.used]:
                ensembles[width] = used
        return cls(ensembles, overflows, left_out)

    @functools.cached_property
    def counts(self) -> dict[values.Width, dict[int, int]]:
        """For each width, the number of members that have each step, in the order of the steps."""
        return {
            width: dict(sorted(collections.Counter(_all_steps(members)).items()))
            for width, members in self.ensembles.items()
        }

    @functools.cached_property
    def steps(self) -> tuple[int, ...]:
        """The steps that any member has, in increasing order."""
        return tuple(sorted(set(itertools.chain(*self.counts.values()))))

    @property
    def members(self) -> int:
        """The size of the smallest ensemble, at any step, that is large enough to have errors."""
        sizes = itertools.chain(*(counts.values() for counts in self.counts.values()))
        return min((size for size in sizes if size >= MIN_MEMBERS), default=MIN_MEMBERS)

    @functools.cached_property
    def path_steps(self) -> tuple[int, ...]:
        """The steps that every member has unless it ends before them.

        All paths are measured along straight lines between these, so that their lengths can be
        compared with each other and with the limit's.
        """
        owned = [(set(log.steps()), log.steps()[-1]) for log in self._with_start]
        shared = (s for s in self.steps if all(s in steps or s > last for steps, last in owned))
        return tuple(shared)

    @functools.cached_property
    def effect_step(self) -> int | None:
        """The step at which each tensor's part in training is judged, or None if none will do.

        All members must have it. It is the last such step among the first few, as in a run of our
        own, or else the earliest.
        """
        begun = [set(log.steps()) - {0} for log in self._with_start if len(log.steps()) > 1]
        shared = sorted(set.intersection(*begun)) if begun else []
        return max((s for s in shared if s <= FIRST_STEPS), default=next(iter(shared), None))

    def notes(self) -> Iterator[str]:
        """Yields a note on each thing that the tables lack, with what to save next time."""
        few = [width for width, logs in self.ensembles.items() if len(logs) < MIN_MEMBERS]
        if few:
            yield (
                f"{self._at(few)} there are fewer than {MIN_MEMBERS} networks. Those rows have no "
                "standard errors and nothing that needs the spread of an ensemble, such as "
                "I(Z;X|D), and the intervals come from the scatter about each fit. Next time, save "
                f"at least {MIN_MEMBERS} seeds for each width."
            )
        if no_start := [width for width, counts in self.counts.items() if 0 not in counts]:
            yield (
                f"{self._at(no_start)} step 0 is missing, so the networks are compared with the "
                "limit's whole ensemble and not with their twins. Distances, the path length, the "
                "drift of the layers and the check of the config all need it. Next time, save each "
                "network before its first update."
            )
        late = [w for w, counts in self.counts.items() if counts.get(1, 0) < counts.get(0, 0)]
        if late:
            yield (
                f"{self._at(late)} step 1 is missing, and without the first update networks cannot "
                "be seen to diverge or to freeze as they widen. Next time, save each network after "
                "its first update too."
            )
        for log in self.left_out:
            yield (
                f"Member {log.member} of width {log.width} is left out, because it lacks the step "
                "0 that the others have."
            )
        for width, counts in self.counts.items():
            size = len(self.ensembles[width])
            if partial := [step for step, count in counts.items() if count < size]:
                yield (
                    f"At width {width}, some of the {size} networks lack step {_listed(partial)}, "
                    "so those rows average over the others. Next time, save all networks at the "
                    "same steps."
                )

    @property
    def _with_start(self) -> list[MemberLog]:
        return [log for logs in self.ensembles.values() for log in logs if log.has(0)]

    def _at(self, widths: Sequence[values.Width]) -> str:
        every = len(widths) == len(self.ensembles)
        return "At every width" if every else f"At width {_listed(widths)}"


def _all_steps(members: Iterable[MemberLog]) -> Iterator[int]:
    return itertools.chain.from_iterable(log.steps() for log in members)


def _listed(items: Sequence[object]) -> str:
    """Lists the first few items, as in "1, 2 and 3"."""
    words = [*map(str, items[:5]), *([f"{len(items) - 5} more"] if items[5:] else [])]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
