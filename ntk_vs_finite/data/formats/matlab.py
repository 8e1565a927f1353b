"""Reads MATLAB's `.mat` files, up to version 7."""

import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats.named_arrays import ArrayArchive
from ntk_vs_finite.data.formats.unsupported import UnsupportedFormat
from ntk_vs_finite.errors import UserError

# The exceptions, beyond the usual ones, that SciPy raises for a damaged file.
SCIPY_ERRORS = (io.matlab.MatReadError, TypeError, IndexError, struct.error)
COMPRESSED_TYPE = 15  # The type code in the tag of a compressed variable.
TAGGED_VERSION, HDF5_VERSION = 1, 2  # SciPy's numbers for MATLAB's versions 5 to 7, and for 7.3.
HDF5_FORMAT = UnsupportedFormat(
    "a MATLAB 7.3 (HDF5) file", "In MATLAB, save it again with save(…, '-v7')."
)


def read(path: Path) -> ArrayArchive:
    """Lists the variables in a `.mat` file, and returns them ready to be loaded by name.

    A sparse matrix is loaded as a dense array, and a cell array of labels as an array of objects.

    Raises:
      UserError: If the file is damaged, too large, or of version 7.3.
    """
    with disk.checked_read(path, "a MATLAB file", *SCIPY_ERRORS):
        version, _ = io.matlab.matfile_version(path)
        if version == HDF5_VERSION:
            raise HDF5_FORMAT.error(path)
        if version == TAGGED_VERSION:
            disk.check_size(path, _unpacked_size(path))
        variables = dict.fromkeys(
            name for name, *_ in io.whosmat(path) if not name.startswith("__")
        )

    def load(names: Sequence[str]) -> list[np.ndarray]:
        with disk.checked_read(path, "a MATLAB file", *SCIPY_ERRORS):
            loaded = io.loadmat(path, variable_names=names, spmatrix=False)
        matrices = [value for value in loaded.values() if sparse.issparse(value)]
        disk.check_size(path, sum(8 * math.prod(value.shape) for value in matrices))
        return [_to_array(loaded[name], name, path) for name in names]

    return ArrayArchive(path, list(variables), load, may_be_transposed=True)


def _unpacked_size(path: Path) -> int:
    """Adds up the bytes that the variables' tags state. A cell array's shape would not tell."""
    total, end = 0, path.stat().st_size
    with path.open("rb") as file:
        tag = struct.Struct("<II" if file.read(128).endswith(b"IM") else ">II")
        while file.tell() < end:
            type_code, size = tag.unpack(file.read(8))
            first_bytes = file.read(min(size, 1024))
            if file.seek(size - len(first_bytes), os.SEEK_CUR) > end:
                raise ValueError("it ends inside a variable")
            if type_code == COMPRESSED_TYPE:
                _, size = tag.unpack(zlib.decompressobj().decompress(first_bytes, 8))
            total += size
    return total


def _to_array(value: Any, name: str, path: Path) -> np.ndarray:
    """Converts a variable, as SciPy loaded it, to a dense array of numbers or of labels."""
    if sparse.issparse(value):
        return value.toarray()
    if value.dtype.names or (value.dtype == object and any(np.size(c) > 1 for c in value.flat)):
        raise UserError(
            f"{path}: {name!r} is a struct, a table or a cell array of arrays. In MATLAB, save "
            "the inputs and the targets as plain arrays, or use writetable."
        )
    if value.dtype == object:  # This is a cell array, with a word or a number in each cell.
        cells = [np.asarray(cell).item() if np.size(cell) else None for cell in value.flat]
        return np.array(cells, object).reshape(value.shape)
    return value
