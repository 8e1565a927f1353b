"""Reads and writes single files, on a disk or in a bucket."""

import contextlib
import json
import uuid
import zipfile
from collections.abc import Iterator
from typing import IO

from etils import epath

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket, lock

RESTORE = "Restore it, or use a new folder."  # The usual advice for a damaged file.


def write(path: epath.Path, content: bytes | str) -> None:
    """Writes a file atomically, so that a crash leaves either the old contents or the new.

    Text is encoded as UTF-8, and missing folders are made.
    """
    data = content.encode() if isinstance(content, str) else content
    if bucket.holds(path):  # In a bucket, a file appears only once it is complete.
        with bucket.explaining_errors(path):
            lock.confirm(path)
            path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")  # Unique to this writer.
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, content: object) -> None:
    """Writes `content` atomically as strict JSON, which allows no NaN or infinity."""
    write(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextlib.contextmanager
def reading(path: epath.Path, cure: str = RESTORE) -> Iterator[IO[bytes]]:
    """Opens a file in binary mode, and reports any failure to parse it as damage to the file.

    Args:
      path: The file.
      cure: The advice with which the error message ends.

    Raises:
      UserError: If the file is missing, or the `with` block fails on its contents.
    """
    with bucket.explaining_errors(path):
        try:
            with path.open("rb") as file:
                yield file
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged ({error}). {cure}") from None


def is_committed(checkpoint: epath.Path) -> bool:
    """Returns whether Orbax has finished saving a checkpoint.

    On a disk, the checkpoint gets its name only at the end of the save. A bucket cannot rename a
    folder, so there Orbax writes a marker file last.
    """
    return (checkpoint / "commit_success.txt" if bucket.holds(checkpoint) else checkpoint).exists()
