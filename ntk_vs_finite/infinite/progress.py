"""How long some work will take, said in the log once it is seen to be long."""

import logging
import time

log = logging.getLogger(__name__)

LONG_SECONDS = 30.0


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Meter:
    """Counts up to `total` equal pieces. The first is not timed, since it may have to compile."""

    def __init__(self, what: str, total: int) -> None:
        self.what, self.total = what, total
        self.done = self.timed = 0
        self._began: float | None = None
        self._seconds = 0.0
        self._next_word = 2.0

    @property
    def pace(self) -> float:
        """Seconds for each piece. 0 until that is known."""
        return self._seconds / self.timed if self.timed else 0.0

    def skip(self, pieces: int) -> None:
        """Those that an earlier command has done."""
        self.done += pieces

    def advance(self) -> None:
        self.done += 1
        if self._began is None:
            self._began = time.monotonic()
            return
        self.timed, self._seconds = self.timed + 1, time.monotonic() - self._began
        left = self.pace * (self.total - self.done)
        if self._seconds >= self._next_word and left and self._seconds + left > LONG_SECONDS:
            share = self.done / self.total
            log.info("%s: %.0f%% done, about %s left.", self.what, 100 * share, in_words(left))
            self._next_word = self._seconds + min(600, max(LONG_SECONDS, left / 8))
