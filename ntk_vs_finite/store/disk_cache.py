"""A cache in the run's folder for arrays that took long to compute, so that no crash loses them.

Each entry is named by a digest of everything that it was computed from. A stale entry is therefore
never asked for, and two jobs that write the same name write the same contents, so the cache needs
no lock. Any entry may be deleted at any time, and is then computed again.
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

_SPARE_BYTES = 2e9  # The cache leaves this much of a disk free for checkpoints and tables.


def digest(*parts: np.ndarray | str | float) -> str:
    """Returns a SHA-256 of the values, shapes and dtypes of `parts`, to name a cache entry by."""
    sha256 = hashlib.sha256()
    for part in map(np.ascontiguousarray, parts):
        sha256.update(f"{part.dtype}{part.shape}".encode())
        sha256.update(part.reshape(-1).view(np.uint8).data)
    return sha256.hexdigest()


@dataclasses.dataclass(frozen=True)
class DiskCache:
    """A folder of entries, each of which is a list of arrays.

    Attributes:
      path: The folder, or None for a cache that never holds anything.
      writable: Whether new entries are saved. Otherwise the cache is only read.
      shared: Another run's cache, from which an entry that this one lacks is copied.
    """

    path: epath.Path | None = None
    writable: bool = False
    shared: "DiskCache | None" = None

    @classmethod
    def in_folder(cls, run: Folder, writable: bool) -> Self:
        """Returns the cache of a run, which is the subfolder `kept/`."""
        shared = cls.in_folder(run.sibling, writable=False) if run.sibling else None
        return cls(run.path / "kept", writable, shared)

    @property
    def unfinished(self) -> "DiskCache":
        """A cache inside this one for intermediate results, cleared once the table is written."""
        return DiskCache(self.path and self.path / "unfinished", self.writable)

    def in_use(self) -> bool:
        """Returns whether the cache's folder exists. If not, a caller need not compute a digest."""
        shared = self.shared is not None and self.shared.in_use()
        return shared or (self.path is not None and self.path.exists())

    def get(self, name: str) -> list[np.ndarray] | None:
        """Returns the arrays that were saved as `name`, or None if they are missing or damaged."""
        if self.path is None or not (path := self.path / f"{name}.npz").exists():
            if copied := self.shared.get(name) if self.shared else None:
                self.put(name, copied)  # Each run's folder must be complete by itself.
            return copied
        try:
            with np.load(io.BytesIO(path.read_bytes())) as arrays:  # A zip has checksums.
                return list(arrays.values())
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):
            log.warning("%s is damaged, so it is computed again.", path)
            return None

    def put(self, name: str, arrays: Sequence[np.ndarray]) -> None:
        """Saves the arrays as `name`, unless the cache is read-only or the disk is nearly full."""
        if self.path is None or not self.writable:
            return
        if not bucket.holds(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self.path).free < sum(a.nbytes for a in arrays) + _SPARE_BYTES:
                log.warning(
                    "The disk of %s is nearly full, so this result is not saved, and will be "
                    "computed again.",
                    self.path,
                )
                return
        buffer = io.BytesIO()
        np.savez(buffer, *arrays)
        files.write(self.path / f"{name}.npz", buffer.getvalue())

    def remember(
        self, name: Callable[[], str], work: Callable[[], np.ndarray], worth: float
    ) -> np.ndarray:
        """Returns a cached array, or computes it and caches it if that was slow.

        Args:
          name: Returns the entry's name. It is called only when needed, since digests can be slow.
          work: Computes the array.
          worth: The result is saved if `work` takes more than this many seconds.
        """
        if self.in_use() and (cached := self.get(name())):
            return cached[0]
        began = time.monotonic()
        result = work()
        if self.writable and time.monotonic() - began > worth:
            self.put(name(), [result])
        return result

    def clear(self) -> None:
        """Deletes every entry, unless the cache is read-only."""
        if self.path is not None and self.writable and self.path.exists():
            self.path.rmtree()


NO_CACHE = DiskCache()
