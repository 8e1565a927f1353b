"""Brings the logs of a run up to date with the user's checkpoints, one checkpoint at a time.

Each step in a log remembers the checkpoint that it came from, so only what is new or has changed is
read. A step stays when its checkpoint is deleted, since many jobs keep only their latest few. But
if an earlier checkpoint has been written again, the job was restarted, and the step is not its own.
"""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from etils import epath

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.importing.checkpoints.errors import Misfit, Unreadable
from ntk_vs_finite.importing.checkpoints.loader import Loaded, Loader
from ntk_vs_finite.importing.checkpoints.pattern import Checkpoint
from ntk_vs_finite.importing.log import MemberLog, Source
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement

log = logging.getLogger(__name__)

_MAX_NAMED = 10  # The report names at most this many skipped checkpoints.


class NetworkReader:
    """Reads the checkpoints of one network into its log. Use it as a context manager.

    Args:
      member: The network's log.
      loader: Loads and measures a checkpoint of its width.
    """

    def __init__(self, member: MemberLog, loader: Loader) -> None:
        self._member, self._loader = member, loader
        self._sources = {step: member.source(step) for step in member.steps()}
        self._steps = {source.number: step for step, source in self._sources.items()}
        self._restarted_at = math.inf  # The steps after this one may be from an abandoned job.

    def update(self, checkpoint: Checkpoint) -> bool:
        """Reads a checkpoint unless the log has it already, and returns whether it was read.

        Call it for the network's checkpoints in the order of their steps.

        Raises:
          Unreadable: If the checkpoint is damaged or unfinished.
          Misfit: If it does not fit the config or the data.
        """
        signature, known = self._signature(checkpoint), self._steps.get(checkpoint.number)
        if known is not None and self._sources[known].signature == signature:
            return False
        before = None
        if known is not None and self._sources[known].signature.split()[0] != signature.split()[0]:
            self._restarted_at = min(self._restarted_at, known)
            before = self._member.read(known).get("train")
        # Step 0 stays until it is seen to differ, since all later steps rest on it.
        if known is not None and known > 0:
            self._member.remove(known)
            del self._sources[known], self._steps[checkpoint.number]
        loaded = self._loader.load(checkpoint)
        if self._signature(checkpoint) != signature:
            raise Unreadable("is still being written")
        step = loaded.step(checkpoint)
        if checkpoint.number == 0:
            self._begin(step, loaded)
        elif step in self._sources:
            raise Unreadable(f"has taken {step} updates, as {self._sources[step].path} has")
        measured = self._measure(checkpoint, step, loaded)
        if step > 0 and _same_outputs(before, measured.get("train")):
            self._restarted_at = math.inf  # The files were only copied, or trained again alike.
        rounded = np.isnan(measured.get("output_move", 0.0)).item()
        path, number = str(checkpoint.path), checkpoint.number
        source = Source(path, number, signature, loaded.counter, not measured, rounded)
        self._member.write(step, measured, source)
        self._sources[step], self._steps[number] = source, step
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Sets aside the steps that a restarted job has deleted, even if reading was cut short."""
        later = {step: s for step, s in self._sources.items() if step > self._restarted_at}
        if gone := [step for step, source in later.items() if not epath.Path(source.path).exists()]:
            log.warning(
                "Member %d of width %s was trained again from step %d, so its earlier run's steps "
                "%s are left out. What was measured of them is in %s.",
                *(self._member.member, self._member.width, self._restarted_at, gone),
                self._member.set_aside(gone),
            )

    def _signature(self, checkpoint: Checkpoint) -> str:
        try:
            return " ".join([checkpoint.signature(), *sorted(self._loader.measurements)])
        except FileNotFoundError:
            raise Unreadable("was deleted while it was being read") from None

    def _begin(self, step: int, loaded: Loaded) -> None:
        """Takes a network's first checkpoint. If that is another network, its log starts anew."""
        if step == 0 and loaded.state is None:
            raise Unreadable("has numbers that are not finite before any training")
        member, had_start = self._member, 0 in self._sources
        same = step == 0 and had_start and self._loader.is_start(member, loaded.state)
        if self._sources and not same and (had_start or step == 0):
            aside = member.set_aside(member.steps())
            self._sources, self._steps = {}, {}
            log.warning(
                "Member %d of width %s has a new step 0, so it is read anew from the checkpoints "
                "that exist now. What was measured of it before is in %s.",
                *(member.member, member.width, aside),
            )
        if step == 0:
            self._loader.save_start(member, loaded.state)

    def _measure(self, checkpoint: Checkpoint, step: int, loaded: Loaded) -> Measurement:
        """Returns a checkpoint's measurements, or none at all if they are not finite."""
        if loaded.state is None:
            return {}
        try:
            measured = self._loader.measure(self._member, step, loaded.state)
        except UserError:
            raise
        except ValueError as error:
            raise Misfit(f"{checkpoint.path} does not fit its network's step 0: {error}") from error
        defined = (array for name, array in measured.items() if name not in fields.MAY_BE_UNDEFINED)
        return measured if all(np.isfinite(array).all() for array in defined) else {}


def _same_outputs(before: np.ndarray | None, now: np.ndarray | None) -> bool:
    if before is None or now is None:
        return False
    return np.allclose(before, now, rtol=0, atol=1e-5 * np.abs(now).max())


@dataclasses.dataclass(frozen=True)
class Findings:
    """What the logs say of the checkpoints behind them, from this import and from earlier ones.

    Attributes:
      sources: For each network, the checkpoint behind each of its steps.
    """

    sources: Mapping[MemberLog, Mapping[int, Source]]

    @classmethod
    def from_logs(cls, logs: Sequence[MemberLog]) -> "Findings":
        """Reads the source of every step."""
        return cls({log: {step: log.source(step) for step in log.steps()} for log in logs})

    @property
    def overflows(self) -> dict[values.Width, int]:
        """For each width at which some network's numbers stop being finite, the first such step."""
        overflowed = ((step, width) for width, step, source in self._all() if source.overflowed)
        return {width: step for step, width in sorted(overflowed, reverse=True)}

    def notes(self) -> Iterator[str]:
        """Yields a warning on each way in which the checkpoints are not what they seem."""
        overflows = self.overflows
        for width, step, source in self._all():
            if source.overflowed and overflows.get(width) == step:
                del overflows[width]
                yield (
                    f"{source.path} has numbers that are not finite, so its training has diverged. "
                    f"All networks of width {width} are left out from step {step} on, since the "
                    "ones that survive are no fair sample."
                )
        counted = [s for _, _, s in self._all() if s.counter and s.counter != s.number]
        if ahead := [source for source in counted if (source.counter or 0) > source.number]:
            yield (
                f"{len(ahead)} checkpoints have taken more updates than their names say: "
                f"{ahead[0].path} has counted {ahead[0].counter}. The tables go by the count."
            )
        if behind := [source for source in counted if (source.counter or 0) < source.number]:
            yield (
                f"{len(behind)} checkpoints have counted fewer updates than their names say: "
                f"{behind[0].path} has counted {behind[0].counter}. The tables go by the names, so "
                "check that those are numbers of updates."
            )
        if rounded := [source for _, _, source in self._all() if source.rounded]:
            yield (
                f"{len(rounded)} checkpoints, such as {rounded[0].path}, were saved in 16 bits, "
                "which rounds the parameters by more than a tenth of their change. Their distance "
                "in parameters, drift and effects are left out, and their outputs and path lengths "
                "include that rounding. Next time, save the parameters in float32."
            )

    def _all(self) -> Iterator[tuple[values.Width, int, Source]]:
        for member, sources in self.sources.items():
            yield from ((member.width, step, source) for step, source in sources.items())


def skipped_notes(reasons: Sequence[str]) -> list[str]:
    """Returns the warnings on skipped checkpoints, given a clause on each with its cause."""
    notes = [f"Skipped: {reason}. The next import tries it again." for reason in reasons]
    if rest := reasons[_MAX_NAMED:]:
        notes[_MAX_NAMED:] = [f"{len(rest):,} more checkpoints were skipped. The log names them."]
        log.info("Also skipped: %s.", "; ".join(rest))
    return notes
