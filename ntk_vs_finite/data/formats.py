"""The formats of a file or a folder. To add one, write its reader and list it in `FORMATS`."""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import (
    cifar,
    delimited,
    disk,
    idx,
    images,
    matlab,
    named,
    npz,
    parquet,
    unread,
    weka,
    workbook,
)
from ntk_vs_finite.data.examples import TABLE_KEYS, listing, refuse_unused
from ntk_vs_finite.data.named import Archive, Found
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
    """A file of named arrays, which the reader need not check."""

    name: str
    suffixes: tuple[str, ...]
    reader: Callable[[Path], Archive]

    def read(self, path: Path, settings: DataSettings, split: str) -> Found:
        with disk.reading(path, self.name):
            return named.choose(self.reader(path), settings, split)


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """A folder in which `files_in` finds something. It holds named arrays, or labelled images."""

    name: str
    files_in: Callable[[Path], Iterable[Path]]
    reader: Callable[[Path], Archive | Found]

    def read(self, path: Path, settings: DataSettings, split: str) -> Found:
        with disk.reading(path, self.name):
            contents = self.reader(path)
            if isinstance(contents, Archive):
                return named.choose(contents, settings, split)
        refuse_unused(settings, TABLE_KEYS, f"{path} holds images and no table")
        return contents


Format = TableFormat | ArrayFormat | FolderFormat

TEXT = TableFormat("a text table", (".csv", ".tsv"), delimited.read)
FORMATS: list[Format] = [
    TEXT,
    TableFormat("Parquet", (".parquet", ".pq"), parquet.read),
    TableFormat("an Excel workbook", (".xlsx", ".xlsm"), workbook.read),
    TableFormat("ARFF", (".arff", ".arff.gz"), weka.read),
    ArrayFormat("an .npz", (".npz",), npz.read),
    ArrayFormat("a MATLAB file", (".mat",), matlab.read),
    FolderFormat("a folder of IDX files", idx.files_in, idx.read),
    FolderFormat("a folder of CIFAR's binary batches", cifar.files_in, cifar.read),
    FolderFormat("a folder of .npy files", npz.files_in, npz.read_folder),
    FolderFormat(
        "a folder of images with a subfolder for each class", images.files_in, images.read
    ),
]


def of(path: Path) -> Format:
    return _of_folder(path) if path.is_dir() else _of_file(path)


def _of_folder(path: Path) -> FolderFormat:
    folders = [known for known in FORMATS if isinstance(known, FolderFormat)]
    if found := next((known for known in folders if any(known.files_in(path))), None):
        return found
    if unread.holds_cifar_pickles(path):
        raise unread.refusal(path, *unread.CIFAR_PICKLES)
    raise UserError(
        f"{path} is not {' or '.join(known.name for known in folders)}. It holds "
        f"{listing([entry.name for entry in disk.entries(path)]) or 'nothing'}. "
        "For a table, name the file."
    )


def _of_file(path: Path) -> TableFormat | ArrayFormat:
    """The format that a file's name gives. Text tables go by many names, so they get the rest."""
    name = path.name.lower()
    files = [known for known in FORMATS if not isinstance(known, FolderFormat)]
    if found := next((known for known in files if name.endswith(known.suffixes)), None):
        return found
    if idx.NAME.search(name) or (cifar.NAME.fullmatch(name) and "batch" in name):
        raise UserError(f"{path} is one file of a set. Set data.path to their folder.")
    inner = name.removesuffix(".gz")
    if any(inner.endswith(known.suffixes) for known in files if known is not TEXT):
        raise UserError(f"{path} is gzipped, as only text may be. Unpack it.")
    with disk.reading(path, TEXT.name):
        unread.refuse_file(path, Path(inner).suffix)
    return TEXT


def choices() -> str:
    return ", ".join(known.name for known in FORMATS)
