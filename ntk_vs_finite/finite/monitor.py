"""Writes training's scalars for TensorBoard, and tells the trainers when a SIGTERM has arrived."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, SupportsFloat

from etils import epath

from ntk_vs_finite.runtime import job

if TYPE_CHECKING:
    from ntk_vs_finite.store.events import EventLog


@dataclasses.dataclass
class Monitor:
    """What all the trainers of a run share, across threads.

    Attributes:
      folder: Where the TensorBoard logs go.
      leads: Whether this is the one process of the job that writes them.
      terminated: Whether the trainers have been asked to save and end.
    """

    folder: epath.Path
    leads: bool
    terminated: bool = False
    _logs: dict[str, "EventLog"] = dataclasses.field(default_factory=dict)

    def terminate(self) -> None:
        """Asks each trainer to save and end."""
        self.terminated = True

    @contextlib.contextmanager
    def logging(self, name: str) -> Iterator[None]:
        """Keeps the TensorBoard log called `name` open, for `write` to add to."""
        from ntk_vs_finite.store.events import EventLog  # Slow to import, and only for training.

        self._logs[name] = EventLog(self.folder / name)
        try:
            yield
        finally:
            self._logs.pop(name).close()

    def write(self, name: str, step: int, scalars: Mapping[str, SupportsFloat]) -> None:
        """Adds the scalars of one step to the open log called `name`."""
        if self.leads:
            self._logs[name].write(step, scalars)


@contextlib.contextmanager
def monitoring(folder: epath.Path) -> Iterator[Monitor]:
    """Yields a monitor that logs to `folder`.

    Inside the block, SIGTERM only sets `Monitor.terminated`, so that training can save first.
    """
    monitor = Monitor(folder, leads=job.is_leader())
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: monitor.terminate())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield monitor
