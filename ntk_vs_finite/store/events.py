"""Writes TensorBoard's event files.

They are written on the caller's thread, so that a full disk raises an error and does not hang.
"""

import pathlib
import tempfile
import time
from collections.abc import Mapping
from typing import SupportsFloat

from etils import epath
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from ntk_vs_finite.store import bucket, files

UPLOAD_SECONDS = 120.0


class EventLog:
    """Writes the scalars of one TensorBoard run into a folder.

    A file in a cloud storage bucket cannot be appended to. If the folder is in one, events are
    therefore collected on this machine, and uploaded as a new file every `UPLOAD_SECONDS`. Each
    file's name holds the time, since TensorBoard reads the files in the order of their names.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._staging = tempfile.TemporaryDirectory() if bucket.holds(folder) else None
        self._writer: EventsWriter | None = None
        self._opened_at = 0.0

    def write(self, step: int, scalars: Mapping[str, SupportsFloat]) -> None:
        """Logs one training step's `scalars`, which map each TensorBoard tag to its value."""
        if self._writer is None:
            local = pathlib.Path(self._staging.name if self._staging else self._folder)
            local.mkdir(parents=True, exist_ok=True)
            self._writer = EventsWriter(str(local / "events"), f".{time.time_ns()}")
            self._opened_at = time.monotonic()
        for tag, value in scalars.items():
            scalar = summary.scalar(tag, float(value))
            self._writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar))
        self._writer.flush()
        if self._staging and time.monotonic() - self._opened_at > UPLOAD_SECONDS:
            self._finish_file()

    def close(self) -> None:
        """Closes the file, and uploads any events that are still on this machine."""
        self._finish_file()
        if self._staging:
            self._staging.cleanup()

    def _finish_file(self) -> None:
        if self._writer is None:
            return
        writer, self._writer = self._writer, None
        writer.close()
        if self._staging:
            for path in pathlib.Path(self._staging.name).iterdir():
                files.write(self._folder / path.name, path.read_bytes())
                path.unlink()
