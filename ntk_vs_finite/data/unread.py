"""Formats that people are likely to bring and that are not read: their names, and a way out."""

import re
from collections.abc import Sequence
from pathlib import Path

from ntk_vs_finite.errors import UserError

SAVE = "save the arrays with numpy.savez(path, x=…, y=…)"


def _by_pandas(reader: str) -> str:
    return f"Convert it with pandas.{reader}.to_csv('table.csv', index=False)."


PICKLE = (
    "a Python pickle",
    f"Unpickling can run any code. If you trust the file, load it yourself, and {SAVE}.",
)
CIFAR_PICKLES = (
    "CIFAR's Python version, made of pickles",
    "Download its binary version, and set data.path to that folder.",
)
LIBSVM = (
    "in the libsvm (svmlight) format",
    "Convert it with x, y = sklearn.datasets.load_svmlight_file(path) and "
    "numpy.savez('data.npz', x=x.toarray(), y=y).",
)
BY_SUFFIX = {
    ".pkl .pickle .joblib": PICKLE,
    ".pt .pth": ("a PyTorch file, which is a pickle", f"Load it with torch.load, and {SAVE}."),
    ".h5 .hdf5": ("an HDF5 file", f"Open it with h5py, and {SAVE}."),
    ".nc": ("a NetCDF file", f"Open it with xarray, and {SAVE}."),
    ".safetensors": ("a safetensors file", f"Load it with safetensors.numpy, and {SAVE}."),
    ".xls .xlsb": ("a binary Excel workbook", "Save it as .xlsx or CSV."),
    ".ods": ("an OpenDocument spreadsheet", "Save it as .xlsx or CSV."),
    ".json": ("JSON", _by_pandas("read_json(path)")),
    ".jsonl .ndjson": ("JSON Lines", _by_pandas("read_json(path, lines=True)")),
    ".feather .arrow": ("an Arrow (Feather) file", _by_pandas("read_feather(path)")),
    ".dta": ("a Stata file", _by_pandas("read_stata(path)")),
    ".sav": ("an SPSS file", _by_pandas("read_spss(path)")),
    ".sas7bdat .xpt": ("a SAS file", _by_pandas("read_sas(path)")),
    ".rds .rda .rdata": ("an R data file", "In R, save the table with write.csv."),
    ".sqlite .sqlite3": ("an SQLite database", _by_pandas("read_sql(query, connection)")),
    ".tfrecord .tfrecords": ("a TFRecord file", "Set data.name to its tensorflow-datasets name."),
    ".zip .tar .tgz .7z .rar": ("an archive", "Unpack it, and name what it holds."),
    ".bz2 .xz .zst .z": ("compressed, and not with gzip", "Unpack it, and name what it holds."),
    ".npy": ("a single NumPy array", "Set data.path to a folder with x.npy and y.npy."),
    ".png .jpg .jpeg": ("a single image", "Set data.path to a folder with one for each class."),
}
BY_START = {
    r'\[?\s*\{\s*"[^"]*"\s*:': ("JSON", _by_pandas("read_json(path, lines=…)")),
    r"<!doctype html|<html": ("a web page", "Download the raw file, and not the page about it."),
    r"version https://git-lfs": ("a Git LFS pointer", "Fetch the file itself with git lfs pull."),
    r"%%MatrixMarket": ("a Matrix Market file", f"Load it with scipy.io.mmread, and {SAVE}."),
    r"(%.*\s+)*+@relation\s": ("ARFF under another name", "End its name in .arff."),
}


def refusal(path: Path, name: str, cure: str) -> UserError:
    return UserError(f"{path} is {name}, which is not read. {cure}")


def refuse_file(path: Path, suffix: str) -> None:
    """Refuses a file by its name or, since pickles often have no suffix, by its first bytes."""
    for suffixes, known in BY_SUFFIX.items():
        if suffix in suffixes.split():
            raise refusal(path, *known)
    with path.open("rb") as file:
        start = file.read(2)
    if re.fullmatch(rb"\x80[\x02-\x05]", start):
        is_cifar = re.fullmatch(r"data_batch_\d|test_batch", path.name)
        raise refusal(path, *(CIFAR_PICKLES if is_cifar else PICKLE))


def holds_cifar_pickles(folder: Path) -> bool:
    layouts = (("data_batch_1",), ("train", "test", "meta"))
    return any(all((folder / name).is_file() for name in names) for names in layouts)


def refuse_text(path: Path, lines: Sequence[str]) -> None:
    """Refuses text whose first lines would pass for a table's."""
    sparse = re.compile(r"\s*[-+\d.,eE]+(\s+(qid|\d+):[-+\d.eE]+)+\s*(#.*\s*)?")
    if 2 * sum(bool(sparse.fullmatch(line)) for line in lines) > len(lines):
        raise refusal(path, *LIBSVM)
    for start, known in BY_START.items():
        if re.match(start, "".join(lines).lstrip(), re.IGNORECASE):
            raise refusal(path, *known)
