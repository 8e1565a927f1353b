"""Recognises common formats that are not read, so that an error can name them and say what to do.

Without this, many of them would be taken for a text table, and fail with a misleading message.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ntk_vs_finite.errors import UserError


class UnsupportedFormat(NamedTuple):
    """A format that is not read.

    Attributes:
      name: What completes the sentence "The file is …".
      advice: A sentence on how to convert such a file.
    """

    name: str
    advice: str

    def error(self, path: Path) -> UserError:
        """Returns the error to raise for a file of this format."""
        return UserError(f"{path} is {self.name}, which is not read. {self.advice}")


def _convert_with_pandas(name: str, call: str) -> UnsupportedFormat:
    advice = f"Convert it with pandas.{call}.to_csv('table.csv', index=False)."
    return UnsupportedFormat(name, advice)


def _convert_to_npz(name: str, first_step: str) -> UnsupportedFormat:
    advice = f"{first_step}, and save the arrays with numpy.savez(path, x=…, y=…)."
    return UnsupportedFormat(name, advice)


PICKLE = _convert_to_npz(
    "a Python pickle", "Unpickling can run any code. If you trust the file, load it yourself"
)
CIFAR_PICKLES = UnsupportedFormat(
    "CIFAR's Python version, made of pickles",
    "Download its binary version, and set data.path to that folder.",
)
LIBSVM = UnsupportedFormat(
    "in the libsvm (svmlight) format",
    "Convert it with x, y = sklearn.datasets.load_svmlight_file(path) and "
    "numpy.savez('data.npz', x=x.toarray(), y=y).",
)
LIBSVM_LINE = re.compile(r"\s*[-+\d.,eE]+(\s+(qid|\d+):[-+\d.eE]+)+\s*(#.*\s*)?")

# Each key lists the suffixes of one format, with spaces between them.
BY_SUFFIX = {
    ".pkl .pickle .joblib": PICKLE,
    ".pt .pth": _convert_to_npz("a PyTorch file, which is a pickle", "Load it with torch.load"),
    ".h5 .hdf5": _convert_to_npz("an HDF5 file", "Open it with h5py"),
    ".nc": _convert_to_npz("a NetCDF file", "Open it with xarray"),
    ".safetensors": _convert_to_npz("a safetensors file", "Load it with safetensors.numpy"),
    ".xls .xlsb": UnsupportedFormat("a binary Excel workbook", "Save it as .xlsx or CSV."),
    ".ods": UnsupportedFormat("an OpenDocument spreadsheet", "Save it as .xlsx or CSV."),
    ".json": _convert_with_pandas("JSON", "read_json(path)"),
    ".jsonl .ndjson": _convert_with_pandas("JSON Lines", "read_json(path, lines=True)"),
    ".feather .arrow": _convert_with_pandas("an Arrow (Feather) file", "read_feather(path)"),
    ".dta": _convert_with_pandas("a Stata file", "read_stata(path)"),
    ".sav": _convert_with_pandas("an SPSS file", "read_spss(path)"),
    ".sas7bdat .xpt": _convert_with_pandas("a SAS file", "read_sas(path)"),
    ".rds .rda .rdata": UnsupportedFormat("an R data file", "In R, save the table with write.csv."),
    ".sqlite .sqlite3": _convert_with_pandas("an SQLite database", "read_sql(query, connection)"),
    ".tfrecord .tfrecords": UnsupportedFormat(
        "a TFRecord file", "Set data.name to its tensorflow-datasets name."
    ),
    ".zip .tar .tgz .7z .rar": UnsupportedFormat(
        "an archive", "Unpack it, and name what it holds."
    ),
    ".bz2 .xz .zst .z": UnsupportedFormat(
        "compressed, and not with gzip", "Unpack it, and name what it holds."
    ),
    ".npy": UnsupportedFormat(
        "a single NumPy array", "Set data.path to a folder with x.npy and y.npy."
    ),
    ".png .jpg .jpeg": UnsupportedFormat(
        "a single image", "Set data.path to a folder with a subfolder for each class."
    ),
}
# Each key is a regular expression for the start of a text file.
BY_FIRST_TEXT = {
    r'\[?\s*\{\s*"[^"]*"\s*:': _convert_with_pandas("JSON", "read_json(path, lines=…)"),
    r"<!doctype html|<html": UnsupportedFormat(
        "a web page", "Download the raw file, and not the page about it."
    ),
    r"version https://git-lfs": UnsupportedFormat(
        "a Git LFS pointer", "Fetch the file itself with git lfs pull."
    ),
    r"%%MatrixMarket": _convert_to_npz("a Matrix Market file", "Load it with scipy.io.mmread"),
    r"(%.*\s+)*+@relation\s": UnsupportedFormat(
        "ARFF under another name", "End its name in .arff."
    ),
}


def check_file(path: Path, suffix: str) -> None:
    """Raises a `UserError` if a file's suffix is of a format that is not read, or it is a pickle.

    Args:
      path: The file. Pickles often have no suffix, so its first two bytes are read too.
      suffix: The file's suffix in lower case, or the one before that if it is `.gz`.
    """
    for suffixes, file_format in BY_SUFFIX.items():
        if suffix in suffixes.split():
            raise file_format.error(path)
    with path.open("rb") as file:
        first_bytes = file.read(2)
    if re.fullmatch(rb"\x80[\x02-\x05]", first_bytes):
        is_cifar = re.fullmatch(r"data_batch_\d|test_batch", path.name)
        raise (CIFAR_PICKLES if is_cifar else PICKLE).error(path)


def check_text(path: Path, first_lines: Sequence[str]) -> None:
    """Raises a `UserError` if the first lines of a text file show that it is not a table."""
    if 2 * sum(bool(LIBSVM_LINE.fullmatch(line)) for line in first_lines) > len(first_lines):
        raise LIBSVM.error(path)
    for pattern, file_format in BY_FIRST_TEXT.items():
        if re.match(pattern, "".join(first_lines).lstrip(), re.IGNORECASE):
            raise file_format.error(path)


def holds_cifar_pickles(folder: Path) -> bool:
    """Returns whether a folder has the files of the Python version of CIFAR-10 or CIFAR-100."""
    versions = (("data_batch_1",), ("train", "test", "meta"))
    return any(all((folder / name).is_file() for name in names) for names in versions)
