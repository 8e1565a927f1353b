"""Training's contact with the outside: TensorBoard scalars out, and SIGTERM in."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator, Mapping
from typing import SupportsFloat

from etils import epath

from ntk_vs_finite import job
from ntk_vs_finite.store.events import EventLog


@dataclasses.dataclass
class Monitor:
    """`leads` is true on the one process that writes."""

    folder: epath.Path
    leads: bool
    terminated: bool = False
    _logs: dict[str, EventLog] = dataclasses.field(default_factory=dict)

    def write(self, name: str, step: int, scalars: Mapping[str, SupportsFloat]) -> None:
        if not self.leads:
            return
        if name not in self._logs:
            self.close()  # Groups train one after another, so the last one's log is complete.
            self._logs[name] = EventLog(self.folder / name)
        self._logs[name].write(step, scalars)

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()


@contextlib.contextmanager
def monitoring(folder: epath.Path) -> Iterator[Monitor]:
    """While it is open, SIGTERM only sets `terminated`, so that the trainer can save first."""
    monitor = Monitor(folder, leads=job.leads())
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: setattr(monitor, "terminated", True))
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        stack.callback(monitor.close)
        yield monitor
