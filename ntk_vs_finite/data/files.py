"""`data.name=file`: finds the files, and gives each to the reader of its format."""

import dataclasses
from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, disk, formats, tables
from ntk_vs_finite.data.examples import Source, refuse_unused
from ntk_vs_finite.data.formats import TableFormat
from ntk_vs_finite.errors import UserError


def read(settings: DataSettings) -> Source:
    if settings.path is None:
        raise UserError(f"data.name=file needs data.path: one of {formats.choices()}.")
    path = _locate(settings.path, "data.path")
    own_name = path.resolve().name if path.is_dir() else path.name
    name = own_name if settings.name == "file" else settings.name
    train_format = formats.of(path)
    test_path = _locate(settings.test_path, "data.test_path") if settings.test_path else None
    test_format = formats.of(test_path) if test_path else train_format

    if isinstance(train_format, TableFormat) and isinstance(test_format, TableFormat):
        options = dict(settings.read_options)
        table = train_format.read(path, options)
        test_table = test_format.read(test_path, options) if test_path else None
        return tables.to_source(name, table, test_table, settings)
    if isinstance(train_format, TableFormat) or isinstance(test_format, TableFormat):
        raise UserError(
            f"data.test_path={test_path} is not of the same kind as data.path={path}. "
            "Give two tables, or two sets of arrays or images, such as two .npz files."
        )
    splits, notes, label_names = train_format.read(path, settings, "train")
    if splits[1:]:
        refuse_unused(settings, ("test_path",), f"{path} holds its own test set")
    if test_path:
        test = test_format.read(test_path, settings, "test")
        splits, notes = [*splits, test.splits[-1]], notes + test.notes
    source = arrays.to_source(name, splits, settings).noting(notes)
    return dataclasses.replace(source, label_names=label_names)


def _locate(given: str, key: str) -> Path:
    if disk.is_remote(given):
        raise UserError(f"{key}={given} is not on this machine. Copy it here, and name the copy.")
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"{given} does not exist. Check {key}, which is relative to {Path.cwd()}.")
    return path
