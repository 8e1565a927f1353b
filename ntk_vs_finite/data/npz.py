"""NumPy's files: an `.npz`, or a folder of `.npy`."""

import contextlib
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap
from numpy.lib.npyio import NpzFile

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.named import Archive
from ntk_vs_finite.errors import UserError


def read(path: Path) -> Archive:
    with zipfile.ZipFile(path) as archive:
        sizes = {part.filename.removesuffix(".npy"): part.file_size for part in archive.infolist()}

    def load(names: Sequence[str]) -> list[np.ndarray]:
        disk.check_size(path, sum(sizes[name] for name in names))
        arrays = []
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            for name in names:
                with _refusing_pickles(f"{path}: {name}.npy"):
                    arrays.append(archive[name])
        return arrays

    return Archive(path, list(sizes), load)


def files_in(folder: Path) -> list[Path]:
    return [path for path in disk.entries(folder) if path.suffix.lower() == ".npy"]


def read_folder(folder: Path) -> Archive:
    paths = {path.stem: path for path in files_in(folder)}

    def load(names: Sequence[str]) -> list[np.ndarray]:
        disk.check_size(folder, sum(paths[name].stat().st_size for name in names), "takes")
        arrays = []
        for path in (paths[name] for name in names):
            # A map fails at once if the header promises more than the file holds.
            with disk.reading(path, "an .npy file"), _refusing_pickles(str(path)):
                arrays.append(np.array(open_memmap(path, "r")))
        return arrays

    return Archive(folder, list(paths), load)


@contextlib.contextmanager
def _refusing_pickles(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "allow_pickle" not in str(error) and "Python objects" not in str(error):
            raise
        raise UserError(
            f"{name} holds pickled objects, which are never loaded. "
            "Save it as numbers or text, with .astype(float) or .astype(str)."
        ) from None
