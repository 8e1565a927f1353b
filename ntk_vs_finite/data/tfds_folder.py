"""A tensorflow-datasets data folder: finding a set in it, or else preparing it there."""

import contextlib
import difflib
import importlib.util
import logging
import os
import re
import tempfile
import textwrap
from collections.abc import Iterator

import filelock
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import DatasetBuilder, DatasetInfo, features, read_only_builder
from tensorflow_datasets.core.registered import DatasetNotFoundError
from tensorflow_datasets.core.utils import gcs_utils, temporary_assignment

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError, blaming

log = logging.getLogger(__name__)


@contextlib.contextmanager
def opened(name: str, path: str | None) -> Iterator[DatasetBuilder]:
    """The set, prepared and on a local disk. With no `path`, it is in TFDS's default folder."""
    given = epath.Path(path).expanduser() if path else None
    folder = given or epath.Path(tfds.core.constants.DATA_DIR).expanduser()
    with blaming(f"Looking for {name} in {folder}"):
        found = _find(name, given)
    builder = found or _prepare(name, folder)
    if not disk.is_remote(os.fspath(builder.data_dir)):
        yield builder
        return
    supervised_keys(builder.info, name)
    with tempfile.TemporaryDirectory(prefix="ntk-vs-finite-") as temporary:
        yield _copy(builder, temporary)


def supervised_keys(info: DatasetInfo, name: str) -> tuple[str, str]:
    """The names of the image feature and of its label. Any other kind of set is refused."""
    keys = info.supervised_keys or ("image", "label")
    kinds = (features.Image, features.ClassLabel)
    if len(keys) != 2 or not all(
        isinstance(key, str) and key in info.features and isinstance(info.features[key], kind)
        for key, kind in zip(keys, kinds, strict=True)
    ):
        raise UserError(
            f"{name} is not an image classification set. Save what you need of it as a table or "
            "an .npz, and set data.name=file."
        )
    return keys


def _bare(name: str) -> str:
    """`emnist`, of `emnist/letters:3.1.0`."""
    return re.split("[/:]", name)[0]


def _find(name: str, folder: epath.Path | None) -> DatasetBuilder | None:
    """A builder from the folder's files alone. The set's own folder stands for the one above."""
    data_dirs = [folder]
    if folder is not None and folder.name == _bare(name):
        data_dirs = [folder.parent, folder]
    for data_dir in data_dirs:
        try:
            return read_only_builder.builder_from_files(name, data_dir=data_dir)
        except DatasetNotFoundError:
            continue
        except ValueError as error:
            raise UserError(
                f"data.name={name} cannot be read by tensorflow-datasets: "
                f"{disk.first_line(error)}. For a file, set data.name=file and data.path."
            ) from None
    return None


def _copy(remote: DatasetBuilder, folder: str) -> DatasetBuilder:
    """Records are read one at a time, and in a bucket each would be a request."""
    log.info(f"Copying {remote.data_dir} to a temporary folder.")
    with blaming(f"Copying {remote.data_dir} to {folder}"):
        for file in epath.Path(remote.data_dir).iterdir():
            if not file.is_dir():
                file.copy(os.path.join(folder, file.name))
        return read_only_builder.builder_from_directory(folder)


def _prepare(name: str, folder: epath.Path) -> DatasetBuilder:
    """Of the processes that share the folder, one prepares the set, and the others wait for it."""
    _check_can_prepare(name, folder)
    folder.mkdir(parents=True, exist_ok=True)
    log.info(f"Preparing {name} in {folder}, or waiting for another process that does.")
    with filelock.FileLock(os.fspath(folder / f".{_bare(name)}.lock")):
        return _find(name, folder) or _download_and_prepare(name, folder)


def _check_can_prepare(name: str, folder: epath.Path) -> None:
    known = ["gaussian", "rotations", "file", *tfds.list_builders(with_community_datasets=False)]
    if _bare(name) not in known:
        close = difflib.get_close_matches(name.lower(), known, n=1)
        raise UserError(
            f"data.name={name} is not gaussian, rotations, file or a tensorflow-datasets name, "
            f"and is not prepared in {folder}." + (f" Did you mean {close[0]}?" if close else "")
        )
    if disk.is_remote(os.fspath(folder)):
        raise UserError(
            f"{name} is not prepared in {folder}, or that folder may not be read. Check the path "
            "and your credentials, or prepare the set in a local data.path and copy it there."
        )
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError(
            f"{name} is not prepared in {folder}, and preparing it needs TensorFlow. Run "
            "`pip install tensorflow`, or pass a folder of its IDX files as data.path."
        )


def _download_and_prepare(name: str, folder: epath.Path) -> DatasetBuilder:
    try:
        # A new builder asks TFDS's own bucket about the set, and only this switch stops it.
        with temporary_assignment(gcs_utils, "_is_gcs_disabled", True):
            new = tfds.builder(name, data_dir=folder, file_format="array_record")
            supervised_keys(new.info, name)
            new.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # Each data set runs code of its own, which may raise anything.
        cause = textwrap.shorten(str(error), 500).rstrip(".")
        raise UserError(
            f"tensorflow-datasets could not prepare {name}: {cause}. Pass a "
            "folder in which it is prepared, or one of its IDX files, as data.path."
        ) from None
    return new
