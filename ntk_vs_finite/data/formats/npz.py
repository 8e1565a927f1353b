"""Reads NumPy's files: an `.npz` archive, or a folder of `.npy` files. Nothing is unpickled."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.formats.named_arrays import ArrayArchive
from ntk_vs_finite.errors import UserError


def read(path: Path) -> ArrayArchive:
    """Lists the arrays in an `.npz` file, and returns them ready to be loaded by name."""
    with zipfile.ZipFile(path) as archive:
        sizes = {
            entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()
        }

    def load(names: Sequence[str]) -> list[np.ndarray]:
        disk.check_size(path, sum(sizes[name] for name in names))
        arrays = []
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            for name in names:
                with explaining_pickle_errors(f"{path}: {name}.npy"):
                    arrays.append(archive[name])
        return arrays

    return ArrayArchive(path, list(sizes), load)


def files_in(folder: Path) -> list[Path]:
    """Returns the `.npy` files in a folder."""
    return [path for path in disk.list_folder(folder) if path.suffix.lower() == ".npy"]


def read_folder(folder: Path) -> ArrayArchive:
    """Lists a folder's `.npy` files as arrays that are named after them: `x` for `x.npy`."""
    paths = {path.stem: path for path in files_in(folder)}

    def load(names: Sequence[str]) -> list[np.ndarray]:
        disk.check_size(folder, sum(paths[name].stat().st_size for name in names), "takes")
        arrays = []
        for path in (paths[name] for name in names):
            # A memory map fails at once if the header promises more than the file holds.
            with disk.checked_read(path, "an .npy file"), explaining_pickle_errors(str(path)):
                arrays.append(np.array(open_memmap(path, "r")))
        return arrays

    return ArrayArchive(folder, list(paths), load)


@contextlib.contextmanager
def explaining_pickle_errors(name: str) -> Iterator[None]:
    """Explains NumPy's refusal to load the array `name` if it holds Python objects."""
    try:
        yield
    except ValueError as error:
        if "allow_pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise UserError(
            f"{name} holds pickled objects, which are never loaded. "
            "Save it as numbers or text, with .astype(float) or .astype(str)."
        ) from None
