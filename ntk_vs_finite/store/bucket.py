"""Connects to a folder in Google Cloud Storage, such as `gs://bucket/run`, and explains errors."""

import contextlib
import os
import re
from collections.abc import Iterator

from etils import epath
from etils.epath import backend

from ntk_vs_finite.errors import UserError, first_line

_UNSUPPORTED = {"s3": "Amazon S3", "az": "Azure Blob Storage"}
# gcsfs expands wildcards when it removes a folder, and Orbax parses the path as a URL.
_MISREAD = re.compile(r"[*?\[\]#\\\x00-\x1f\ud800-\udfff]|://|(?<=/)\.\.(?=/|$)")


def holds(path: epath.PathLike) -> bool:
    """Returns whether `path` is a URL, and so lies in a bucket and not on a disk."""
    return "://" in os.fspath(path)


def connect(url: str) -> None:
    """Prepares the client for a folder in Google Cloud Storage, so that listings are always fresh.

    gcsfs would keep each for ever, and so miss what TensorStore and other processes write.

    Raises:
      UserError: For any other kind of URL, or for a name that the clients would misread.
    """
    scheme, _, name = url.partition("://")
    if scheme in _UNSUPPORTED:
        raise UserError(
            f"{url} is in {_UNSUPPORTED[scheme]}, and {scheme}:// is not supported. Use a local "
            "folder and copy it there afterwards, or use gs://BUCKET/FOLDER."
        )
    if scheme != "gs" or not name or name.startswith("/"):
        raise UserError(f"{url} is neither a local folder nor a bucket, as gs://BUCKET/FOLDER is.")
    if misread := _MISREAD.search(name):
        raise UserError(
            f"{url!r} cannot hold a run: in a bucket, {misread[0]!r} would be read as part of a "
            "pattern or of a URL. Use another name."
        )
    with explaining_errors(url):
        listings = backend.fsspec_backend.fs(url).dircache  # The one that our paths use.
    listings.use_listings_cache = False
    listings.clear()


@contextlib.contextmanager
def explaining_errors(path: epath.PathLike) -> Iterator[None]:
    """Turns any error in using a bucket into a `UserError`, and does nothing for a local path.

    The client, its credentials and HTTP share no kind of error that could be caught instead.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not holds(path):
            raise
        raise UserError(
            f"Could not use {path}: {type(error).__name__}: {first_line(error)}. Check that the "
            "bucket exists, and that this machine's credentials may read and write it."
        ) from error
