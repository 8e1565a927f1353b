"""`data.name=file`: finds the files, and gives each to the reader of its format."""

from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, disk, formats, idx, tables
from ntk_vs_finite.data.examples import TABLE_KEYS, Origin, Source, refuse_unused
from ntk_vs_finite.data.formats import ArrayFormat, TableFormat
from ntk_vs_finite.errors import UserError


def read(settings: DataSettings) -> Source:
    if settings.path is None:
        raise UserError(f"data.name=file needs data.path: {formats.choices()}.")
    path = _locate(settings.path, "data.path")
    if path.is_dir():
        return idx.read(path, path.resolve().name, settings)
    test_path = _locate(settings.test_path, "data.test_path") if settings.test_path else None

    other_kind = UserError(
        f"data.test_path={test_path} is not of the same kind as data.path={path}. "
        "Give two tables, or two .npz files."
    )
    if test_path and test_path.is_dir():
        raise other_kind

    train_format, test_format = formats.of(path), formats.of(test_path or path)
    if isinstance(train_format, TableFormat) and isinstance(test_format, TableFormat):
        options = dict(settings.read_options)
        table = train_format.read(path, options)
        test_table = test_format.read(test_path, options) if test_path else None
        return tables.to_source(path.name, table, test_table, settings)
    if isinstance(train_format, ArrayFormat) and isinstance(test_format, ArrayFormat):
        refuse_unused(settings, TABLE_KEYS, f"{path} holds arrays x and y, and no table")
        train = arrays.to_examples(train_format.read(path), Origin(str(path)), settings.task)
        if test_path is None:
            return Source(path.name, train)
        pair, origin = test_format.read(test_path), Origin(str(test_path))
        return Source(path.name, train, arrays.to_examples(pair, origin, settings.task, like=train))
    raise other_kind


def _locate(given: str, key: str) -> Path:
    if disk.is_remote(given):
        raise UserError(f"{key}={given} is not on this machine. Copy it here, and name the copy.")
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"{given} does not exist. Check {key}, which is relative to {Path.cwd()}.")
    if path.is_file() and idx.NAME.search(path.name):
        raise UserError(f"{path} is one IDX file of four. Set data.path to their folder.")
    return path
