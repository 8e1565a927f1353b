"""The formats of a single file. To add one, write its reader and list it in `FORMATS`."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from ntk_vs_finite.data import delimited, disk, npz, parquet
from ntk_vs_finite.data.arrays import Pair
from ntk_vs_finite.data.tables import ReadOptions, Table
from ntk_vs_finite.errors import UserError


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """Named columns. `tables.from_frame` makes a `Table` of what pandas reads."""

    name: str
    suffixes: tuple[str, ...]
    reader: Callable[[Path, ReadOptions], Table]

    def read(self, path: Path, options: ReadOptions) -> Table:
        with disk.reading(path, self.name):
            return self.reader(path, options)


@dataclasses.dataclass(frozen=True)
class ArrayFormat:
    """Arrays `x` and `y`, which the reader need not check."""

    name: str
    suffixes: tuple[str, ...]
    reader: Callable[[Path], Pair]

    def read(self, path: Path) -> Pair:
        with disk.reading(path, self.name):
            return self.reader(path)


TEXT = TableFormat("a CSV or TSV table", (".csv", ".tsv"), delimited.read)
FORMATS: list[TableFormat | ArrayFormat] = [
    TEXT,
    TableFormat("Parquet", (".parquet", ".pq"), parquet.read),
    ArrayFormat("an .npz with x and y", (".npz",), npz.read),
]
NOT_TEXT = (
    *(".xlsx", ".xls", ".ods", ".json", ".jsonl", ".h5", ".hdf5", ".mat", ".feather", ".npy"),
    *(".pkl", ".pickle", ".pt", ".zip", ".bz2", ".xz", ".zst", ".tar"),
)


def of(path: Path) -> TableFormat | ArrayFormat:
    """The format that a file's name gives. Text tables go by many names, so they get the rest."""
    suffix = path.suffix.lower()
    for known in FORMATS:
        if suffix in known.suffixes:
            return known
    if suffix in NOT_TEXT:
        raise UserError(f"{path}: {path.suffix} files are not read. Save the data as {choices()}.")
    return TEXT


def choices() -> str:
    return ", ".join(known.name for known in FORMATS) + ", or a folder of IDX files"
