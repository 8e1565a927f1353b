"""Reads a folder of IDX files, the format in which MNIST and Fashion-MNIST are published.

An IDX file is two zero bytes, a byte for the type of its values, a byte for its number of axes, a
big-endian 32-bit size for each axis, and then the values.
"""

import math
import re
from pathlib import Path

import numpy as np

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.arrays import ArraySplit, LoadedArrays
from ntk_vs_finite.data.messages import quote_names
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.errors import UserError

FILE_NAME = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?$", re.I)
DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def files_in(folder: Path) -> list[Path]:
    """Returns a folder's files with names such as `train-images-idx3-ubyte`, gzipped or not."""
    return sorted(
        path
        for path in folder.glob("*")
        if FILE_NAME.search(path.name) and path.is_file() and not path.name.startswith(".")
    )


def read(folder: Path) -> LoadedArrays:
    """Loads the training and test images, each `(images, height, width)`, and their labels.

    Raises:
      UserError: If one of the four files is missing or damaged.
    """
    return LoadedArrays([_read_split(folder, ("train",)), _read_split(folder, ("t10k", "test"))])


def _read_split(folder: Path, prefixes: tuple[str, ...]) -> ArraySplit:
    images, labels = (_find_file(folder, prefixes, content) for content in ("images", "labels"))
    origin = RowOrigin(f"{images} with {labels.name}")
    return ArraySplit(_read_array(images), _read_array(labels), origin)


def _find_file(folder: Path, prefixes: tuple[str, ...], content: str) -> Path:
    """Returns the file of "images" or "labels" whose name has one of a split's prefixes."""
    pattern = re.compile(rf"({'|'.join(prefixes)}).{content}", re.I)
    matches = [path for path in files_in(folder) if pattern.search(path.name)]
    if not matches:
        raise UserError(
            f"{folder} has no {prefixes[0]}-{content}-idx{3 if content == 'images' else 1}-ubyte, "
            "gzipped or not. A folder must hold all four IDX files; for a table, name the file."
        )
    if len({path.name.removesuffix(".gz") for path in matches}) > 1:
        raise UserError(
            f"{folder} holds several data sets: {quote_names([path.name for path in matches])}. "
            "Give each a folder of its own."
        )
    return matches[0]


def _read_array(path: Path) -> np.ndarray:
    with disk.checked_read(path, "an IDX file"):
        data = disk.read_bytes(path)
        if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in DTYPES:
            raise ValueError("it has no IDX header; the name of a gzipped file must end in .gz")
        dtype, rank = np.dtype(DTYPES[data[2]]), data[3]
        shape = np.frombuffer(data, ">u4", count=rank, offset=4).tolist()
        start = 4 + 4 * rank
        expected = start + math.prod(shape) * dtype.itemsize
        if len(data) != expected:
            raise ValueError(f"its header promises {expected} bytes, and it has {len(data)}")
        return np.frombuffer(data, dtype, offset=start).reshape(shape)
