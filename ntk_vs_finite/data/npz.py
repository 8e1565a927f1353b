"""NumPy's `.npz` files."""

from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from ntk_vs_finite.data import disk
from ntk_vs_finite.data.examples import listing
from ntk_vs_finite.errors import UserError


def read(path: Path) -> tuple[np.ndarray, np.ndarray]:
    with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
        x = "X" if "X" in archive and "x" not in archive else "x"
        if x not in archive or "y" not in archive:
            raise UserError(
                f"{path} holds {listing(archive.files) or 'nothing'}, but it needs x and y. "
                "Save it with numpy.savez(path, x=…, y=…)."
            )
        assert archive.zip is not None
        sizes = {i.filename.removesuffix(".npy"): i.file_size for i in archive.zip.infolist()}
        disk.check_size(path, sizes[x] + sizes["y"])
        return _array(archive, x, path), _array(archive, "y", path)


def _array(archive: NpzFile, name: str, path: Path) -> np.ndarray:
    try:
        return archive[name]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise UserError(
            f"{path}: {name}.npy holds pickled objects, which are never loaded. "
            "Save it as numbers or text, with .astype(float) or .astype(str)."
        ) from None
