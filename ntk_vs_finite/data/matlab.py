"""MATLAB's `.mat` files, up to version 7."""

import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from ntk_vs_finite.data import disk, unread
from ntk_vs_finite.data.named import Archive
from ntk_vs_finite.errors import UserError

ERRORS = (io.matlab.MatReadError, TypeError, IndexError, struct.error)
COMPRESSED = 15  # The type of an element that is deflated.


def read(path: Path) -> Archive:
    with disk.reading(path, "a MATLAB file", *ERRORS):
        version, _ = io.matlab.matfile_version(path)
        if version == 2:
            cure = "In MATLAB, save it again with save(…, '-v7')."
            raise unread.refusal(path, "a MATLAB 7.3 (HDF5) file", cure)
        stored = _unpacked_size(path) if version == 1 else 0
        disk.check_size(path, stored)
        variables = {name: (shape, kind) for name, shape, kind in io.whosmat(path)}

    def load(names: Sequence[str]) -> list[np.ndarray]:
        with disk.reading(path, "a MATLAB file", *ERRORS):
            loaded = io.loadmat(path, variable_names=names, spmatrix=False)
        filled = [value for value in loaded.values() if sparse.issparse(value)]
        disk.check_size(path, sum(8 * math.prod(value.shape) for value in filled))
        return [_array(loaded[name], name, path) for name in names]

    return Archive(path, [n for n in variables if not n.startswith("__")], load, True)


def _unpacked_size(path: Path) -> int:
    """The sum of the sizes that the variables' tags state. A shape does not tell a cell's size."""
    total, end = 0, path.stat().st_size
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while file.tell() < end:
            kind, size = tag.unpack(file.read(8))
            start = file.read(min(size, 1024))
            if file.seek(size - len(start), os.SEEK_CUR) > end:
                raise ValueError("it ends inside a variable")
            if kind == COMPRESSED:
                _, size = tag.unpack(zlib.decompressobj().decompress(start, 8))
            total += size
    return total


def _array(value: Any, name: str, path: Path) -> np.ndarray:
    if sparse.issparse(value):
        return value.toarray()
    if value.dtype.names or (value.dtype == object and any(np.size(c) > 1 for c in value.flat)):
        raise UserError(
            f"{path}: {name!r} is a struct, a table or a cell array of arrays. In MATLAB, save "
            "the inputs and the targets as plain arrays, or use writetable."
        )
    if value.dtype == object:  # A cell array, with a word or a number in each cell.
        cells = [np.asarray(cell).item() if np.size(cell) else None for cell in value.flat]
        return np.array(cells, object).reshape(value.shape)
    return value
