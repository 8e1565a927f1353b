"""What sets a folder in a bucket, such as `gs://bucket/run`, apart from one on a disk."""

import contextlib
import os
from collections.abc import Iterator

from etils import epath
from etils.epath import backend

from ntk_vs_finite.errors import UserError, first_line


def holds(path: epath.PathLike) -> bool:
    return "://" in os.fspath(path)


def connect(url: str) -> epath.Path:
    """The path, whose listings are always fresh.

    gcsfs would keep each for ever, and so miss what TensorStore and other processes write.
    """
    if not url.startswith(("gs://", "s3://", "az://")):
        raise UserError(f"{url} is neither a local folder nor a bucket, as gs://BUCKET/FOLDER is.")
    with explaining_errors(url):
        listings = backend.fsspec_backend.fs(url).dircache  # The one that epath and Orbax use.
    listings.use_listings_cache = False
    listings.clear()
    return epath.Path(url)


@contextlib.contextmanager
def explaining_errors(path: epath.PathLike) -> Iterator[None]:
    """Around the first requests. The client, its credentials and HTTP share no kind of error."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) or not holds(path):
            raise
        raise UserError(
            f"Could not use {path}: {type(error).__name__}: {first_line(error)}. Check that the "
            "bucket exists, and that this machine's credentials may read and write it."
        ) from error
