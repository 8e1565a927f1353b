"""Training's contact with the outside: TensorBoard scalars out, and SIGTERM in."""

import contextlib
import dataclasses
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath
from tensorboardX import event_file_writer, summary
from tensorboardX.proto import event_pb2

from ntk_vs_finite import job


@dataclasses.dataclass
class Monitor:
    """`leads` is true on the one process that writes."""

    folder: epath.Path
    leads: bool
    terminated: bool = False
    writers: dict[str, Any] = dataclasses.field(default_factory=dict)

    def write(self, name: str, step: int, scalars: Mapping[str, Any]) -> None:
        """Writes on this thread, so that a full disk is an error here and not a hang."""
        if not self.leads:
            return
        if name not in self.writers:
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            self.writers[name] = event_file_writer.EventsWriter(str(self.folder / name / "events"))
        for tag, value in scalars.items():
            scalar = summary.scalar(tag, float(value))
            event = event_pb2.Event(wall_time=time.time(), step=step, summary=scalar)
            self.writers[name].write_event(event)
        self.writers[name].flush()


@contextlib.contextmanager
def monitoring(folder: epath.Path) -> Iterator[Monitor]:
    """While it is open, SIGTERM only sets `terminated`, so that the trainer can save first."""
    monitor = Monitor(folder, leads=job.leads())
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda *_: setattr(monitor, "terminated", True))
            stack.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        stack.callback(lambda: [writer.close() for writer in monitor.writers.values()])
        yield monitor
