"""Opens the user's files, within a limit on their size and with plain errors for damaged ones."""

import contextlib
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from ntk_vs_finite.errors import UserError, first_line

SIZE_LIMIT = 2 * 2**30  # In bytes. It applies both on disk and once unpacked.
MAX_DEFLATE_RATIO = 1032  # gzip cannot compress anything by more than this factor.
# zipfile raises RuntimeError for an archive that has a password, or whose damage looks like one.
READ_ERRORS = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def is_remote(path: str) -> bool:
    """Returns whether `path` is a URL such as `gs://bucket/folder`, which `pathlib` would break."""
    return "://" in path


def existing_path(value: str, key: str) -> Path:
    """Returns the local path that the setting `key` names, which must exist."""
    if is_remote(value):
        raise UserError(f"{key}={value} is not on this machine. Copy it here, and name the copy.")
    path = Path(value).expanduser()
    if not path.exists():
        raise UserError(f"{value} does not exist. Check {key}, which is relative to {Path.cwd()}.")
    return path


def check_size(
    what: Path | str,
    size: int,
    verb: str = "unpacks to",
    advice: str = "Save a subset of its rows.",
) -> None:
    """Raises a `UserError` if `size`, in bytes, is over the limit.

    The message reads "`what` `verb` 3.00 GiB, which is over the limit", and ends with `advice`.
    """
    if size > SIZE_LIMIT:
        raise UserError(
            f"{what} {verb} {size / 2**30:.2f} GiB, which is over the limit of "
            f"{SIZE_LIMIT / 2**30:g} GiB. {advice}"
        )


@contextlib.contextmanager
def checked_read(path: Path, format_name: str, *library_errors: type[Exception]) -> Iterator[None]:
    """Checks a file's size, and turns the errors of the code that reads it into `UserError`s.

    Args:
      path: The file that is read inside the `with` block.
      format_name: What the file should be, such as "an Excel workbook".
      *library_errors: Exceptions, beyond the usual ones, by which the reader reports damage.
    """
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
    except READ_ERRORS + library_errors as error:
        raise UserError(
            f"{path} is truncated, damaged or not {format_name} ({first_line(error)}). "
            "Save or copy it again."
        ) from None


def read_bytes(path: Path) -> bytes:
    """Returns a file's bytes, unpacked up to the size limit if its name ends in `.gz`."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    with path.open("rb") as packed, gzip.open(path) as file:
        file.peek(1)  # This fails unless the file is gzip, whose last four bytes give its size.
        packed.seek(-4, os.SEEK_END)
        stated_size = int.from_bytes(packed.read(), "little")
        # A truncated file ends in arbitrary bytes, so an impossible size is ignored.
        if stated_size <= MAX_DEFLATE_RATIO * path.stat().st_size:
            check_size(path, stated_size, "is truncated, or unpacks to")
        data = io.BytesIO()
        while data.write(file.read(2**24)):
            check_size(path, data.tell(), "unpacks to at least")  # The stated size wraps at 4 GiB.
    return data.getvalue()


def list_folder(folder: Path) -> list[Path]:
    """Returns a folder's files and subfolders, sorted, without hidden ones."""
    return sorted(path for path in folder.glob("*") if not path.name.startswith((".", "__MACOSX")))
