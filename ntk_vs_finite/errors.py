"""The errors with which a run ends on purpose, and helpers that turn other errors into them."""

import contextlib
import errno
import textwrap
from collections.abc import Iterator


class UserError(ValueError):
    """A mistake that the user can correct. The message names the cause and what to do about it."""


class Terminated(SystemExit):
    """Training saved its state after SIGTERM, and the process should now end."""


def first_line(error: BaseException) -> str:
    """Returns the first line of an error's message, short enough to quote in another message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")


@contextlib.contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turns any error from the user's own code, run within the context, into a `UserError`.

    Args:
      what: Names that code. The message begins "`what` failed:".
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = textwrap.shorten(str(error), 1000, placeholder=" …")  # JAX may quote a program.
        raise UserError(f"{what} failed: {type(error).__name__}: {cause}") from error


@contextlib.contextmanager
def explaining_disk_errors() -> Iterator[None]:
    """Turns a full disk or an unusable path, met within the context, into a `UserError`."""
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
