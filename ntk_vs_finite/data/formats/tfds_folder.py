"""Finds a set in a data folder of tensorflow-datasets (TFDS), or else prepares it there."""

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
from ntk_vs_finite.data.generated import GENERATED
from ntk_vs_finite.errors import UserError, blaming, first_line

log = logging.getLogger(__name__)


@contextlib.contextmanager
def open_builder(name: str, path: str | None) -> Iterator[DatasetBuilder]:
    """Makes a set available on a local disk for as long as the `with` block lasts.

    A set that a local folder lacks is downloaded and prepared there, which needs TensorFlow. A set
    in a bucket is copied to a temporary folder.

    Args:
      name: The set's name in TFDS, such as "mnist" or "emnist/letters:3.1.0".
      path: The data folder, or the set's own folder in it. None means TFDS's default folder.

    Yields:
      TFDS's builder of the prepared set.

    Raises:
      UserError: If the set is neither in the folder nor can be prepared there.
    """
    user_folder = epath.Path(path).expanduser() if path else None
    folder = user_folder or epath.Path(tfds.core.constants.DATA_DIR).expanduser()
    with blaming(f"Looking for {name} in {folder}"):
        prepared = _find_prepared(name, user_folder)
    builder = prepared or _prepare(name, folder)
    if not disk.is_remote(os.fspath(builder.data_dir)):
        yield builder
        return
    supervised_keys(builder.info, name)
    with tempfile.TemporaryDirectory(prefix="ntk-vs-finite-") as temporary:
        yield _copy_from_bucket(builder, temporary)


def supervised_keys(info: DatasetInfo, name: str) -> tuple[str, str]:
    """Returns the names of a set's image feature and of its label feature.

    Raises:
      UserError: If the set, which the message calls `name`, is not for image classification.
    """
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


def _base_name(name: str) -> str:
    """Removes the config and the version from a name: "emnist/letters:3.1.0" gives "emnist"."""
    return re.split("[/:]", name)[0]


def _find_prepared(name: str, folder: epath.Path | None) -> DatasetBuilder | None:
    """Looks for a prepared set, with no network, in a data folder or in the set's own folder."""
    data_dirs = [folder]
    if folder is not None and folder.name == _base_name(name):
        data_dirs = [folder.parent, folder]
    for data_dir in data_dirs:
        try:
            return read_only_builder.builder_from_files(name, data_dir=data_dir)
        except DatasetNotFoundError:
            continue
        except ValueError as error:
            raise UserError(
                f"data.name={name} cannot be read by tensorflow-datasets: "
                f"{first_line(error)}. For a file, set data.name=file and data.path."
            ) from None
    return None


def _copy_from_bucket(remote: DatasetBuilder, folder: str) -> DatasetBuilder:
    """Copies a set from a bucket, where reading each record would be a request of its own."""
    log.info(f"Copying {remote.data_dir} to a temporary folder.")
    with blaming(f"Copying {remote.data_dir} to {folder}"):
        for file in epath.Path(remote.data_dir).iterdir():
            if not file.is_dir():
                file.copy(os.path.join(folder, file.name))
        return read_only_builder.builder_from_directory(folder)


def _prepare(name: str, folder: epath.Path) -> DatasetBuilder:
    """Prepares the set. If several processes share the folder, one does so and the others wait."""
    _check_can_prepare(name, folder)
    folder.mkdir(parents=True, exist_ok=True)
    log.info(f"Preparing {name} in {folder}, or waiting for another process that does.")
    with filelock.FileLock(os.fspath(folder / f".{_base_name(name)}.lock")):
        return _find_prepared(name, folder) or _download_and_prepare(name, folder)


def _check_can_prepare(name: str, folder: epath.Path) -> None:
    valid_names = [*GENERATED, "file", *tfds.list_builders(with_community_datasets=False)]
    if _base_name(name) not in valid_names:
        suggestions = difflib.get_close_matches(name.lower(), valid_names, n=1)
        raise UserError(
            f"data.name={name} is not {', '.join(GENERATED)}, file or a tensorflow-datasets name, "
            f"and is not prepared in {folder}."
            + (f" Did you mean {suggestions[0]}?" if suggestions else "")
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
            builder = tfds.builder(name, data_dir=folder, file_format="array_record")
            supervised_keys(builder.info, name)
            builder.download_and_prepare()
    except UserError:
        raise
    except Exception as error:  # Each data set runs code of its own, which may raise anything.
        cause = textwrap.shorten(str(error), 500).rstrip(".")
        raise UserError(
            f"tensorflow-datasets could not prepare {name}: {cause}. Pass a "
            "folder in which it is prepared, or one of its IDX files, as data.path."
        ) from None
    return builder
