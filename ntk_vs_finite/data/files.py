"""`data.name=file`: finds the files, and gives each to the reader of its format."""

import dataclasses
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import arrays, delimited, disk, idx, tables
from ntk_vs_finite.data.examples import TABLE_KEYS, Examples, Origin, Source, listing, refuse_unused
from ntk_vs_finite.errors import UserError

PARQUET = (".parquet", ".pq")
NOT_READ = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".h5", ".hdf5", ".mat", ".feather", ".npy"),
    *(".pkl", ".pickle", ".pt", ".zip", ".bz2", ".xz", ".zst", ".tar"),
)
FORMATS = "CSV, TSV, Parquet, an .npz with x and y, or a folder of IDX files"


def read(settings: DataSettings) -> Source:
    if settings.path is None:
        raise UserError(f"data.name=file needs data.path: {FORMATS}.")
    path = _locate(settings.path, "data.path")
    if path.is_dir():
        return idx.read(path, path.resolve().name, settings)
    test_path = _locate(settings.test_path, "data.test_path") if settings.test_path else None
    if test_path and (test_path.is_dir() or _is_npz(test_path) != _is_npz(path)):
        raise UserError(
            f"data.test_path={test_path} is not of the same kind as data.path={path}. "
            "Give two tables, or two .npz files."
        )
    if _is_npz(path):
        refuse_unused(settings, TABLE_KEYS, f"{path} holds arrays x and y, and no table")
        train = _read_npz(path, settings.task, None)
        test = _read_npz(test_path, settings.task, train) if test_path else None
        return Source(path.name, train, test)
    table = _read_table(path, dict(settings.read_options))
    test_table = _read_table(test_path, dict(settings.read_options)) if test_path else None
    return tables.to_source(path.name, table, test_table, settings)


def _locate(given: str, key: str) -> Path:
    path = Path(given).expanduser()
    if not path.exists():
        raise UserError(f"{given} does not exist. Check {key}, which is relative to {Path.cwd()}.")
    if path.is_file() and idx.NAME.search(path.name):
        raise UserError(f"{path} is one IDX file of four. Set data.path to their folder.")
    if path.is_file() and path.suffix.lower() in NOT_READ:
        raise UserError(f"{path}: {path.suffix} files are not read. Save the data as {FORMATS}.")
    return path


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def _read_table(path: Path, options: dict[str, Any]) -> tables.Table:
    is_parquet = path.suffix.lower() in PARQUET
    return _read_parquet(path, options) if is_parquet else delimited.read(path, options)


def _read_parquet(path: Path, options: dict[str, Any]) -> tables.Table:
    import pandas as pd
    from pyarrow import parquet

    with disk.reading(path, "Parquet"):
        layout = parquet.read_metadata(path)
        stated = sum(layout.row_group(i).total_byte_size for i in range(layout.num_row_groups))
        disk.check_size(path, max(stated, 8 * layout.num_rows * layout.num_columns))
        tables.column_names(layout.schema.to_arrow_schema().names, str(path))
        try:
            frame = pd.read_parquet(path, **options)
        except (TypeError, ValueError) as error:
            if not options:
                raise
            raise UserError(
                f"pandas cannot read {path} with data.read_options: {disk.first_line(error)}."
            ) from None
    table = tables.from_frame(frame, Origin(str(path)))
    if index := [name for name in frame.index.names if name is not None]:
        note = f"{path}: the index, {listing(index)}, is left out."
        return dataclasses.replace(table, notes=(note,))
    return table


def _read_npz(path: Path, task: str | None, like: Examples | None) -> Examples:
    with disk.reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        names = ["X" if "X" in members and "x" not in members else "x", "y"]
        if not set(names) <= set(members):
            raise UserError(
                f"{path} holds {listing(list(members)) or 'nothing'}, but it needs x and y. "
                "Save it with numpy.savez(path, x=…, y=…)."
            )
        disk.check_size(path, sum(members[name].file_size for name in names))
        x, y = (_read_member(archive, members[name], path) for name in names)
    return arrays.to_examples((x, y), Origin(str(path)), task, like)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise UserError(
                f"{path}: {member.filename} holds pickled objects, which are never loaded. "
                "Save it as numbers or text, with .astype(float) or .astype(str)."
            ) from None
