"""Training's contact with the outside: TensorBoard scalars out, and SIGTERM in."""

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
    """`leads` is true on the one process that writes."""

    folder: epath.Path
    leads: bool
    terminated: bool = False
    _logs: dict[str, "EventLog"] = dataclasses.field(default_factory=dict)

    def terminate(self) -> None:
        """Asks each trainer to save and end."""
        self.terminated = True

    @contextlib.contextmanager
    def logging(self, name: str) -> Iterator[None]:
        """While it is open, `write` takes that name."""
        from ntk_vs_finite.store.events import EventLog  # Slow to import, and only for training.

        self._logs[name] = EventLog(self.folder / name)
        try:
            yield
        finally:
            self._logs.pop(name).close()

    def write(self, name: str, step: int, scalars: Mapping[str, SupportsFloat]) -> None:
        if self.leads:
            self._logs[name].write(step, scalars)


@contextlib.contextmanager
def monitoring(folder: epath.Path) -> Iterator[Monitor]:
    """While it is open, SIGTERM only sets `terminated`, so that the trainer can save first."""
    monitor = Monitor(folder, leads=job.is_leader())
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: monitor.terminate())
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        yield monitor
