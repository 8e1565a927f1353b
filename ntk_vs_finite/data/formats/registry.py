"""Lists the formats of files and folders, and tells which one a path has.

To add a format, write its reader and list it in `FORMATS`. It then gets the limit on a file's size,
plain errors for damaged files, and the checks of its cells.
"""

import dataclasses
from collections.abc import Callable, Iterable
from pathlib import Path

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk
from ntk_vs_finite.data.arrays import LoadedArrays
from ntk_vs_finite.data.formats import (
    cifar,
    excel,
    idx,
    image_folders,
    matlab,
    npz,
    parquet,
    text,
    unsupported,
    weka,
)
from ntk_vs_finite.data.formats.named_arrays import ArrayArchive, load_splits
from ntk_vs_finite.data.messages import TABLE_KEYS, check_unset, quote_names
from ntk_vs_finite.data.tables.table import RawTable, ReadOptions
from ntk_vs_finite.errors import UserError


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """A format whose files hold named columns.

    Attributes:
      name: What messages call such a file, as in "… is not an Excel workbook".
      suffixes: The endings of its file names, in lower case.
      reader: Reads a file, given `data.read_options`. `RawTable.from_frame` makes its result.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: Callable[[Path, ReadOptions], RawTable]

    def read(self, path: Path, options: ReadOptions) -> RawTable:
        """Reads the table, and raises a `UserError` if the file is too large or damaged."""
        with disk.checked_read(path, self.name):
            return self.reader(path, options)


@dataclasses.dataclass(frozen=True)
class ArrayFormat:
    """A format whose files hold named arrays.

    Attributes:
      name: What messages call such a file, as in "… is not a MATLAB file".
      suffixes: The endings of its file names, in lower case.
      reader: Lists a file's arrays. It need not check their shapes or values.
    """

    name: str
    suffixes: tuple[str, ...]
    reader: Callable[[Path], ArrayArchive]

    def read(self, path: Path, settings: DataSettings, split: str) -> LoadedArrays:
        """Loads the inputs and targets of a file that was given as the "train" or "test" set."""
        with disk.checked_read(path, self.name):
            return load_splits(self.reader(path), settings, split)


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """A format whose data is a folder of files.

    Attributes:
      name: What messages call such a folder.
      files_in: Lists a folder's files of this format. The folder has the format if there are any.
      reader: Lists the folder's named arrays, or else loads its splits of labelled images.
    """

    name: str
    files_in: Callable[[Path], Iterable[Path]]
    reader: Callable[[Path], ArrayArchive | LoadedArrays]

    def read(self, path: Path, settings: DataSettings, split: str) -> LoadedArrays:
        """Loads the inputs and targets of a folder that was given as the "train" or "test" set."""
        with disk.checked_read(path, self.name):
            contents = self.reader(path)
            if isinstance(contents, ArrayArchive):
                return load_splits(contents, settings, split)
        check_unset(settings, TABLE_KEYS, f"{path} holds images and no table")
        return contents


DataFormat = TableFormat | ArrayFormat | FolderFormat

TEXT = TableFormat("a text table", (".csv", ".tsv"), text.read)
FORMATS: list[DataFormat] = [
    TEXT,
    TableFormat("Parquet", (".parquet", ".pq"), parquet.read),
    TableFormat("an Excel workbook", (".xlsx", ".xlsm"), excel.read),
    TableFormat("ARFF", (".arff", ".arff.gz"), weka.read),
    ArrayFormat("an .npz", (".npz",), npz.read),
    ArrayFormat("a MATLAB file", (".mat",), matlab.read),
    FolderFormat("a folder of IDX files", idx.files_in, idx.read),
    FolderFormat("a folder of CIFAR's binary batches", cifar.files_in, cifar.read),
    FolderFormat("a folder of .npy files", npz.files_in, npz.read_folder),
    FolderFormat(
        "a folder of images with a subfolder for each class",
        image_folders.files_in,
        image_folders.read,
    ),
]


def detect_format(path: Path) -> DataFormat:
    """Returns the format of a file, by its name, or of a folder, by the files in it.

    Text tables have many suffixes, so a file with an unknown one is taken to be text.

    Raises:
      UserError: If the path is in a format that is not read. The message says how to convert it.
    """
    return _folder_format(path) if path.is_dir() else _file_format(path)


def _folder_format(path: Path) -> FolderFormat:
    candidates = [candidate for candidate in FORMATS if isinstance(candidate, FolderFormat)]
    for candidate in candidates:
        if any(candidate.files_in(path)):
            return candidate
    if unsupported.holds_cifar_pickles(path):
        raise unsupported.CIFAR_PICKLES.error(path)
    raise UserError(
        f"{path} is not {' or '.join(candidate.name for candidate in candidates)}. It holds "
        f"{quote_names([entry.name for entry in disk.list_folder(path)]) or 'nothing'}. "
        "For a table, name the file."
    )


def _file_format(path: Path) -> TableFormat | ArrayFormat:
    name = path.name.lower()
    candidates = [candidate for candidate in FORMATS if not isinstance(candidate, FolderFormat)]
    for candidate in candidates:
        if name.endswith(candidate.suffixes):
            return candidate
    if idx.FILE_NAME.search(name) or (cifar.FILE_NAME.fullmatch(name) and "batch" in name):
        raise UserError(f"{path} is one file of a set. Set data.path to their folder.")
    unpacked_name = name.removesuffix(".gz")
    if any(unpacked_name.endswith(other.suffixes) for other in candidates if other is not TEXT):
        raise UserError(f"{path} is gzipped, as only text may be. Unpack it.")
    with disk.checked_read(path, TEXT.name):
        unsupported.check_file(path, Path(unpacked_name).suffix)
    return TEXT
