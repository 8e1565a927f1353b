"""Single files, on a disk or in a bucket. Each is replaced whole or not at all."""

import contextlib
import json
import uuid
import zipfile
from collections.abc import Iterator
from typing import IO

from etils import epath

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.store import bucket, lock

RESTORE = "Restore it, or use a new folder."


def write(path: epath.Path, content: bytes | str) -> None:
    data = content.encode() if isinstance(content, str) else content
    if bucket.holds(path):  # There a file appears only once it is whole.
        with bucket.explaining_errors(path):
            lock.confirm(path)
            path.write_bytes(data)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")  # One for each writer.
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, content: object) -> None:
    write(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextlib.contextmanager
def reading(path: epath.Path, cure: str = RESTORE) -> Iterator[IO[bytes]]:
    """The open file. Whatever goes wrong in making sense of it is blamed on the file."""
    with bucket.explaining_errors(path):
        try:
            with path.open("rb") as file:
                yield file
        except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is missing or damaged ({error}). {cure}") from None


def is_committed(checkpoint: epath.Path) -> bool:
    """Whether Orbax finished saving it.

    On a disk it gets its name only then. A bucket cannot rename a folder, so a marker comes last.
    """
    return (checkpoint / "commit_success.txt" if bucket.holds(checkpoint) else checkpoint).exists()
