"""A folder of MNIST-style IDX files."""

import math
import re
from pathlib import Path

import numpy as np

from ntk_vs_finite.data import arrays, disk
from ntk_vs_finite.data.examples import Origin, listing
from ntk_vs_finite.data.named import Found
from ntk_vs_finite.errors import UserError

NAME = re.compile(r"(train|t10k|test)[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?$", re.I)
TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def files_in(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.glob("*")
        if NAME.search(path.name) and path.is_file() and not path.name.startswith(".")
    )


def read(folder: Path) -> Found:
    return Found([_split(folder, ("train",)), _split(folder, ("t10k", "test"))])


def _split(folder: Path, prefixes: tuple[str, ...]) -> arrays.Arrays:
    images, labels = (_find(folder, prefixes, part) for part in ("images", "labels"))
    origin = Origin(f"{images} with {labels.name}")
    return arrays.Arrays(_read_array(images), _read_array(labels), origin)


def _find(folder: Path, prefixes: tuple[str, ...], part: str) -> Path:
    wanted = re.compile(rf"({'|'.join(prefixes)}).{part}", re.I)
    found = [path for path in files_in(folder) if wanted.search(path.name)]
    if not found:
        raise UserError(
            f"{folder} has no {prefixes[0]}-{part}-idx{3 if part == 'images' else 1}-ubyte, "
            "gzipped or not. A folder must hold all four IDX files; for a table, name the file."
        )
    if len({path.name.removesuffix(".gz") for path in found}) > 1:
        raise UserError(
            f"{folder} holds several data sets: {listing([path.name for path in found])}. "
            "Give each a folder of its own."
        )
    return found[0]


def _read_array(path: Path) -> np.ndarray:
    """Two zero bytes, a type, a rank, a big-endian size for each axis, and then the values."""
    with disk.reading(path, "an IDX file"):
        data = disk.contents(path)
        if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in TYPES:
            raise ValueError("it has no IDX header; the name of a gzipped file must end in .gz")
        dtype, rank = np.dtype(TYPES[data[2]]), data[3]
        shape = np.frombuffer(data, ">u4", count=rank, offset=4).tolist()
        start = 4 + 4 * rank
        expected = start + math.prod(shape) * dtype.itemsize
        if len(data) != expected:
            raise ValueError(f"its header promises {expected} bytes, and it has {len(data)}")
        return np.frombuffer(data, dtype, offset=start).reshape(shape)
