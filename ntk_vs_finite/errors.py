"""The ways a run ends early on purpose."""

import contextlib
import errno
from collections.abc import Iterator


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""


class Terminated(SystemExit):
    """Training saved its state after SIGTERM, and the process should now end."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Around the user's own code, which can fail in any way."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{what} failed: {type(error).__name__}: {cause}") from error


@contextlib.contextmanager
def explaining_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cure = "Once there is room on the disk, the same command resumes."
        elif error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
            cure = "Check that path, or use another."
        else:
            raise
        where = error.filename or "the run's folder"
        raise UserError(f"Could not use {where}: {error.strerror}. {cure}") from None
