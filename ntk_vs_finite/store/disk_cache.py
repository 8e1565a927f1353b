"""Arrays that took long to compute, kept in the run's folder so that no crash loses them.

Each is named by a digest of all that it follows from, so a stale one is never asked for, and two
jobs that write the same name write the same thing. That is why none of this needs the folder's
lock. Any of these files may be deleted at any time: it is then computed again.
"""

import dataclasses
import hashlib
import io
import logging
import shutil
import time
import zipfile
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from etils import epath

from ntk_vs_finite.store import bucket, files
from ntk_vs_finite.store.folder import Folder

log = logging.getLogger(__name__)

_SPARE_BYTES = 2e9  # Of a disk, left for what a run cannot do without.


def digest(*parts: np.ndarray | str | float) -> str:
    found = hashlib.sha256()
    for part in map(np.ascontiguousarray, parts):
        found.update(f"{part.dtype}{part.shape}".encode())
        found.update(part.reshape(-1).view(np.uint8).data)
    return found.hexdigest()


@dataclasses.dataclass(frozen=True)
class DiskCache:
    """Without a `path` it holds nothing. Unless it is `writable` it only gives what it has."""

    path: epath.Path | None = None
    writable: bool = False

    @classmethod
    def in_folder(cls, run: Folder, writable: bool) -> Self:
        return cls(run.path / "kept", writable)

    @property
    def unfinished(self) -> "DiskCache":
        """For what is of no use once the table is written."""
        return DiskCache(self.path and self.path / "unfinished", self.writable)

    def in_use(self) -> bool:
        """Until it is, no name need be worked out."""
        return self.path is not None and self.path.exists()

    def get(self, name: str) -> list[np.ndarray] | None:
        if self.path is None or not (path := self.path / f"{name}.npz").exists():
            return None
        try:
            with np.load(io.BytesIO(path.read_bytes())) as arrays:  # An archive has checksums.
                return list(arrays.values())
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            log.warning("%s is damaged, so it is computed again.", path)
            return None

    def put(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        if self.path is None or not self.writable:
            return
        if not bucket.holds(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self.path).free < sum(a.nbytes for a in arrays) + _SPARE_BYTES:
                log.warning("The disk of %s is nearly full, so this work is not kept.", self.path)
                return
        buffer = io.BytesIO()
        np.savez(buffer, *arrays)
        files.write(self.path / f"{name}.npz", buffer.getvalue())

    def remember(
        self, name: Callable[[], str], work: Callable[[], np.ndarray], worth: float
    ) -> np.ndarray:
        """The result of `work`, which is kept if it takes more than `worth` seconds."""
        if self.in_use() and (found := self.get(name())):
            return found[0]
        began = time.monotonic()
        result = work()
        if self.writable and time.monotonic() - began > worth:
            self.put(name(), [result])
        return result

    def clear(self) -> None:
        if self.path is not None and self.writable and self.in_use():
            self.path.rmtree()


NO_CACHE = DiskCache()
