"""Turns the name that a user gives a run's folder into a path that is safe to train in."""

import glob
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Self

from etils import epath
from etils.epath import backend, gpath

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket

_LONGEST_NAME = 255  # In bytes, of one folder. Every common file system stops there.
# What a local path must not match, and why.
_REFUSED = {
    r"\\": "Orbax, which writes the checkpoints, takes a backslash for a slash",
    r"\x00": "no file system allows a null character",
    r"[\ud800-\udfff]": "Orbax, which writes the checkpoints, needs a path that is valid UTF-8",
    r"\.__lock(/|$)": "Orbax, which writes the checkpoints, reserves names that end in .__lock",
    r"gs:(/|$)": "Orbax takes a folder whose name ends in gs: for the start of a bucket",
    r"^/(gs|s3|az|hf)(/|$)": "Orbax takes a path under /gs, /s3, /az or /hf for a bucket",
}


class FolderPath(gpath.PosixGPath):
    """An `epath.Path` that behaves alike whatever its name is, and whatever else is installed.

    Paths that are derived from one have its class, so Orbax gets the same behaviour when it is
    handed a checkpoint's path.
    """

    def glob(self, pattern: str) -> Iterator[Self]:
        """Yields the paths below this one that match `pattern`.

        `epath` would read the folder's own name as a pattern too, and so find nothing in
        `proj [old]`. Orbax would then leave every checkpoint without its index.
        """
        escaped = posixpath.join(glob.escape(os.fspath(self)), pattern)
        return map(type(self), self._backend.glob(escaped))

    @property
    def _backend(self) -> backend.Backend:
        """For a bucket this is gcsfs, where `epath` would use TensorFlow if it is installed."""
        return backend.fsspec_backend if bucket.holds(self) else backend.os_backend


def resolve(workdir: str | os.PathLike) -> epath.Path:
    """Returns the absolute path of a folder on a disk or in a bucket, without making the folder.

    Args:
      workdir: A local path, which may start with `~`, or `gs://BUCKET/FOLDER`.

    Raises:
      UserError: If checkpoints could not be written there and read back.
    """
    name = os.fspath(workdir)
    if bucket.holds(name):
        bucket.connect(name)
        return FolderPath(name)
    if re.match(r"(gs|s3|az):/", name):
        raise UserError(
            f"{name} looks like a bucket that has lost a slash, as happens in a pathlib.Path. "
            "Give a bucket as the string gs://BUCKET/FOLDER."
        )
    name = os.path.abspath(os.path.expanduser(name))
    for pattern, reason in _REFUSED.items():
        if re.search(pattern, name):
            raise UserError(f"{name!r} cannot hold a run: {reason}. Rename it, or use another.")
    if any(len(part.encode()) > _LONGEST_NAME for part in name.split("/")):
        raise UserError(
            f"{name!r} cannot hold a run: a folder's name may have at most {_LONGEST_NAME} bytes."
        )
    return FolderPath(name)
