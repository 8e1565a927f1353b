"""Reads the local files and folders that `data.path` and `data.test_path` name."""

import dataclasses
from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, disk
from ntk_vs_finite.data.formats import cifar, idx, registry
from ntk_vs_finite.data.formats.registry import TableFormat
from ntk_vs_finite.data.messages import check_unset
from ntk_vs_finite.data.raw import RawDataset
from ntk_vs_finite.data.tables import selection
from ntk_vs_finite.errors import UserError


def can_read(settings: DataSettings) -> bool:
    """Returns whether the data is in plain files, as opposed to a tensorflow-datasets folder.

    That is so for `data.name=file`, and for a named set such as `mnist` when `data.path` holds the
    IDX files or CIFAR batches that its authors publish.
    """
    if settings.name == "file":
        return True
    if not settings.path:
        return False
    folder = Path(settings.path).expanduser()
    return bool(idx.files_in(folder)) or cifar.holds_original_files(folder, settings.name)


def read(settings: DataSettings) -> RawDataset:
    """Reads the training file, and the test file if there is one, each by its own format.

    Raises:
      UserError: If a file is missing or faulty, or if one is a table and the other is not.
    """
    if settings.path is None:
        formats = ", ".join(file_format.name for file_format in registry.FORMATS)
        raise UserError(f"data.name=file needs data.path: one of {formats}.")
    path = disk.existing_path(settings.path, "data.path")
    file_name = path.resolve().name if path.is_dir() else path.name
    name = file_name if settings.name == "file" else settings.name
    train_format = registry.detect_format(path)
    test_path = (
        disk.existing_path(settings.test_path, "data.test_path") if settings.test_path else None
    )
    test_format = registry.detect_format(test_path) if test_path else train_format

    if isinstance(train_format, TableFormat) and isinstance(test_format, TableFormat):
        options = dict(settings.read_options)
        train_table = train_format.read(path, options)
        test_table = test_format.read(test_path, options) if test_path else None
        return selection.to_raw_dataset(name, train_table, test_table, settings)
    if isinstance(train_format, TableFormat) or isinstance(test_format, TableFormat):
        raise UserError(
            f"data.test_path={test_path} is not of the same kind as data.path={path}. "
            "Give two tables, or two sets of arrays or images, such as two .npz files."
        )
    splits, notes, label_names = train_format.read(path, settings, "train")
    if len(splits) > 1:
        check_unset(settings, ("test_path",), f"{path} holds its own test set")
    if test_path:
        test = test_format.read(test_path, settings, "test")
        splits, notes = [*splits, test.splits[-1]], notes + test.notes
    raw = arrays.to_raw_dataset(name, splits, settings).with_notes(notes)
    return dataclasses.replace(raw, label_names=label_names)
