"""Shows how far long work has come: as a bar on a terminal, and as lines in the log."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")

LONG_SECONDS = 30.0  # Work that takes less than this in all is not mentioned in the log.
_SAMPLE_SECONDS = 2.0  # The pieces are timed for this long before any estimate is given.


def in_words(seconds: float) -> str:
    """Returns a duration in the largest unit of which it has at least two, as in "3 hours"."""
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds"


def counted(title: str, items: Sequence[Item]) -> Iterator[Item]:
    """Yields the items, and shows the `Progress` of the work that is done on each in turn."""
    with Progress(title, len(items)) as progress:
        for item in items:
            yield item
            progress.advance()


class Progress:
    """A context manager that counts equal pieces of work, and estimates the time that is left.

    On a terminal it draws a bar, which disappears at the end. Once the work is seen to be long, it
    also logs the time left at intervals. The clock starts after the first call of `advance`,
    because the first pieces may include compilation. Work that interrupts the pieces, such as a
    measurement, belongs in `other_work`, so that it is not taken to come with every piece.

    Args:
      title: What the work is, as the start of a sentence.
      total: The number of pieces, such as training steps or tiles of a kernel.
      done: How many of them an earlier command has finished.
    """

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title, self.total, self.done = title, total, done
        self._began: float | None = None
        self._timed_pieces, self._timed_seconds = 0, 0.0
        self._next_log_seconds = _SAMPLE_SECONDS
        self._other_seconds = 0.0
        self._shortest: dict[str, float] = {}
        self._other_left: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._bar = tqdm.tqdm(
            desc=self.title,
            initial=self.done,
            total=self.total,
            disable=None,
            leave=False,
            delay=1,
            bar_format="{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}",  # With our own time left.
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
        elapsed = time.monotonic() - self._began
        self._timed_seconds = elapsed - self._other_seconds
        # The first few pieces carry overheads that later ones share, so they would mislead.
        if self._timed_seconds < _SAMPLE_SECONDS and self._timed_pieces < self.total / 10:
            return
        left = self.seconds_per_piece * (self.total - self.done) + sum(self._other_left.values())
        self._bar.set_postfix_str(f"about {in_words(left)} left", refresh=False)
        if elapsed >= self._next_log_seconds and left and elapsed + left > LONG_SECONDS:
            percent = 100 * self.done / self.total
            log.info("%s: %.0f%% done, about %s left.", self.title, percent, in_words(left))
            self._next_log_seconds = elapsed + min(600, max(LONG_SECONDS, left / 8))

    @contextlib.contextmanager
    def other_work(self, kind: str, to_come: int) -> Iterator[None]:
        """Times the work within the context apart from the pieces.

        Its first occurrence may include compilation, so the estimate counts it only from the second
        on, and at its shortest duration.

        Args:
          kind: A name for this kind of work.
          to_come: How many more times it will be done.
        """
        began = time.monotonic()
        yield
        seconds = time.monotonic() - began
        if self._began is not None:
            self._other_seconds += seconds
        if kind in self._shortest:
            seconds = min(seconds, self._shortest[kind])
            self._other_left[kind] = seconds * to_come
        self._shortest[kind] = seconds
