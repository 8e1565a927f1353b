"""Opening the user's files: the size limit, and a plain message for one that cannot be read."""

import contextlib
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from ntk_vs_finite.errors import UserError

SIZE_LIMIT = 2 * 2**30
# zipfile raises RuntimeError for an archive that has a password, or whose damage looks so.
DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def is_remote(path: str) -> bool:
    """As `gs://bucket/folder` is, of which `pathlib` would make the local `gs:/bucket/folder`."""
    return "://" in path


def check_size(
    what: Path | str, size: int, verb: str = "unpacks to", cure: str = "Save a subset of its rows."
) -> None:
    if size > SIZE_LIMIT:
        raise UserError(
            f"{what} {verb} {size / 2**30:.2f} GiB, which is over the limit of "
            f"{SIZE_LIMIT / 2**30:g} GiB. {cure}"
        )


@contextlib.contextmanager
def reading(path: Path, kind: str, *own_errors: type[Exception]) -> Iterator[None]:
    """Refuses a file over the limit, and words the errors of whatever library then reads it."""
    try:
        check_size(path, path.stat().st_size, "takes")
        yield
    except UserError:
        raise
    except PermissionError:
        raise UserError(f"{path} may not be read. Check its permissions.") from None
    except MemoryError as error:
        raise UserError(
            f"{path} unpacks to more than the memory holds, or is damaged ({first_line(error)})."
        ) from None
    except DAMAGE + own_errors as error:
        raise UserError(
            f"{path} is truncated, damaged or not {kind} ({first_line(error)}). "
            "Save or copy it again."
        ) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:160]


def contents(path: Path) -> bytes:
    """A file's bytes, unpacked if its name ends in `.gz`."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with path.open("rb") as packed, gzip.open(path) as file:
        file.peek(1)  # Fails unless this is gzip, whose last four bytes give its size.
        packed.seek(-4, os.SEEK_END)
        stated = int.from_bytes(packed.read(), "little")
        # A cut file ends in bytes that are no size. Deflate packs at most 1,032 to one.
        if stated <= 1032 * path.stat().st_size:
            check_size(path, stated, "is truncated, or unpacks to")
        data = io.BytesIO()
        while data.write(file.read(2**24)):
            check_size(path, data.tell(), "unpacks to at least")  # The stated size wraps at 4 GiB.
    return data.getvalue()


def entries(folder: Path) -> list[Path]:
    """What a folder holds, in order, but for what systems and tools hide in it."""
    return sorted(path for path in folder.glob("*") if not path.name.startswith((".", "__MACOSX")))
