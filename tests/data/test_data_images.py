"""`.npz` files and IDX folders."""

import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError

IMAGES = (10 * np.arange(18).reshape(-1, 1, 1) + np.arange(12).reshape(4, 3)).astype(np.uint8)
LABELS = np.arange(18, dtype=np.uint8) % 3


def read(path, name="file", **keys):
    return load(DataSettings(name=name, path=str(path), standardize=False, **keys))


def idx_bytes(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def folder(tmp_path):
    for prefix, part in (("train", slice(12)), ("t10k", slice(12, None))):
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(IMAGES[part]))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(LABELS[part]))
    return tmp_path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("x", [IMAGES[:, 0] / 3, IMAGES, np.stack([IMAGES] * 3, axis=-1)])
def test_npz(tmp_path, save, x):
    save(tmp_path / "a.npz", x=x[:12], y=np.array(list("abc"))[LABELS[:12]])
    save(tmp_path / "b.npz", X=x[12:], y=np.array(list("abc"), "S")[LABELS[12:]])
    data = read(tmp_path / "a.npz", test_path=str(tmp_path / "b.npz"))
    assert (data.name, data.classes) == ("a.npz", ("a", "b", "c"))
    assert_array_equal(data.test.x, x[12:, ..., None] if x.ndim == 3 else x[12:])
    assert_array_equal(data.test.labels, LABELS[12:])


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({"x": IMAGES, "y": LABELS.astype(object)}, {}, "y.npy holds pickled objects"),
        ({"images": IMAGES, "y": LABELS}, {}, "holds 'images', 'y', but it needs x and y"),
        ({"x": np.where(IMAGES == 25, np.nan, 0), "y": LABELS}, {}, "row index 2"),
        ({"x": IMAGES, "y": LABELS}, {"target": ("z",)}, "data.target names 'z'"),
        ({"x": IMAGES, "y": LABELS}, {"test_path": __file__}, "two .npz files"),
    ],
)
def test_npz_faults(tmp_path, arrays, keys, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=rf"a\.npz.*{message}"):
        read(tmp_path / "a.npz", **keys)


def test_an_npz_that_is_too_large_or_truncated(tmp_path, monkeypatch):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=np.zeros((18, 1000)), y=LABELS)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 10_000)
    with pytest.raises(UserError, match=r"a\.npz unpacks to"):
        read(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"a\.npz is truncated"):
        read(path)


def test_an_npz_that_is_marked_as_encrypted(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=IMAGES, y=LABELS)
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1  # The flags of the archive's first entry.
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"a\.npz is truncated, damaged.*encrypted"):
        read(path)


@pytest.mark.parametrize("name", ["file", "mnist"])
@pytest.mark.parametrize("form", ["plain", "gzip", "both", "dotted"])
def test_idx(folder, name, form):
    for path in list(folder.iterdir()):
        if form in ("gzip", "both"):
            Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        if form == "gzip":
            path.unlink()
        if form == "dotted":
            path.rename(folder / path.name.replace("-idx", ".idx"))
    data = read(folder, name)
    assert data.classes == ("0", "1", "2")
    assert_array_equal(data.train.x, IMAGES[:12, ..., None])
    assert_array_equal(data.test.x, IMAGES[12:, ..., None])
    assert_array_equal(data.test.labels, LABELS[12:])


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("train-images-idx3-ubyte", idx_bytes(IMAGES[:12])[:-1], "truncated.*160 bytes.*has 159"),
        ("train-images-idx3-ubyte", idx_bytes(IMAGES)[:9], "idx3-ubyte is truncated"),
        ("train-images-idx3-ubyte", b"<html>", "no IDX header"),
        ("train-images-idx3-ubyte.gz", gzip.compress(idx_bytes(IMAGES))[:50], "gz is truncated"),
        ("train-labels-idx1-ubyte", idx_bytes(LABELS), "x has 12 rows and y has 18"),
        ("t10k-labels-idx1-ubyte", idx_bytes(LABELS[:6] + 1), "row index 2.*the class '3'"),
        ("t10k-labels-idx1-ubyte", None, "has no t10k-labels-idx1-ubyte"),
        ("more-train-images-idx3-ubyte", b"", "several data sets"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_idx_faults(folder, file, contents, message):
    (folder / file.removesuffix(".gz")).unlink(missing_ok=True)
    if contents is not None:
        (folder / file).write_bytes(contents)
    with pytest.raises(UserError, match=message):
        read(folder)


def test_idx_settings_that_cannot_apply(folder):
    with pytest.raises(UserError, match="holds its own test set"):
        read(folder, test_path=str(folder))
    with pytest.raises(UserError, match="to their folder"):
        read(folder / "train-images-idx3-ubyte")
