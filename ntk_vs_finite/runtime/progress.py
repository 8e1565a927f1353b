"""Shows how far long work has come: as a bar on a terminal, and as lines in the log."""

import logging
import time
from typing import Self

import tqdm

log = logging.getLogger(__name__)

LONG_SECONDS = 30.0  # Work that takes less than this in all is not mentioned in the log.


def in_words(seconds: float) -> str:
    """Returns a duration in the largest unit of which it has at least two, as in "3 hours"."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


class Progress:
    """A context manager that counts equal pieces of work, and estimates the time that is left.

    On a terminal it draws a bar, which disappears at the end. Once the work is seen to be long, it
    also logs the time left at intervals. The clock starts after the first call of `advance`,
    because the first pieces may include compilation.

    Args:
      title: What the work is, as the start of a sentence.
      total: The number of pieces, such as training steps or tiles of a kernel.
      done: How many of them an earlier command has finished.
    """

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title, self.total, self.done = title, total, done
        self._began: float | None = None
        self._timed_pieces, self._timed_seconds = 0, 0.0
        self._next_log_seconds = 2.0

    def __enter__(self) -> Self:
        self._bar = tqdm.tqdm(
            desc=self.title, initial=self.done, total=self.total, disable=None, leave=False, delay=1
        )
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.clear()  # Closing a bar that stands under another leaves the cursor in mid-line.
        self._bar.close()

    @property
    def seconds_per_piece(self) -> float:
        """The mean time of a piece so far, or 0 if none has been timed yet."""
        return self._timed_seconds / self._timed_pieces if self._timed_pieces else 0.0

    def skip(self, pieces: int) -> None:
        """Counts pieces that took no time, because their result was saved earlier."""
        self.done += pieces
        self._bar.update(pieces)

    def advance(self, pieces: int = 1) -> None:
        """Counts pieces that have just been finished."""
        self.skip(pieces)
        if self._began is None:
            self._began = time.monotonic()
            return
        self._timed_pieces += pieces
        self._timed_seconds = elapsed = time.monotonic() - self._began
        left = self.seconds_per_piece * (self.total - self.done)
        if elapsed >= self._next_log_seconds and left and elapsed + left > LONG_SECONDS:
            percent = 100 * self.done / self.total
            log.info("%s: %.0f%% done, about %s left.", self.title, percent, in_words(left))
            self._next_log_seconds = elapsed + min(600, max(LONG_SECONDS, left / 8))
