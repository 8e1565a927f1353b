"""NumPy's `.npz` files."""

import zipfile

import numpy as np
import pytest
from data_samples import TINY_IMAGES, TINY_LABELS, load_path, load_unscaled
from numpy.testing import assert_array_equal

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x", [TINY_IMAGES[:, 0] / 3, TINY_IMAGES, np.stack([TINY_IMAGES] * 3, axis=-1)]
)
def test_npz(tmp_path, save, x):
    save(tmp_path / "a.npz", x=x[:12], y=np.array(list("abc"))[TINY_LABELS[:12]])
    save(tmp_path / "b.npz", X=x[12:], y=np.array(list("abc"), "S")[TINY_LABELS[12:]])
    data = load_unscaled(tmp_path / "a.npz", test_path=str(tmp_path / "b.npz"))
    assert (data.name, data.classes) == ("a.npz", ("a", "b", "c"))
    assert_array_equal(data.test.x, x[12:, ..., None] if x.ndim == 3 else x[12:])
    assert_array_equal(data.test.labels, TINY_LABELS[12:])


@pytest.mark.parametrize(
    ("arrays", "keys", "message"),
    [
        ({"x": TINY_IMAGES, "y": TINY_LABELS.astype(object)}, {}, "y.npy holds pickled objects"),
        (
            {"images": TINY_IMAGES, "y": TINY_LABELS},
            {},
            "holds 'images', 'y', but it needs x and y",
        ),
        ({"x": np.where(TINY_IMAGES == 25, np.nan, 0), "y": TINY_LABELS}, {}, "row index 2"),
        ({"x": TINY_IMAGES, "y": TINY_LABELS}, {"target": ("z",)}, "data.target names 'z'"),
        ({"x": TINY_IMAGES, "y": TINY_LABELS}, {"test_path": __file__}, "two .npz files"),
    ],
)
def test_npz_faults(tmp_path, arrays, keys, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=rf"a\.npz.*{message}"):
        load_unscaled(tmp_path / "a.npz", **keys)


def test_an_npz_that_is_too_large_or_truncated(tmp_path, monkeypatch):
    path = tmp_path / "a.npz"
    np.savez_compressed(path, x=np.zeros((18, 1000)), y=TINY_LABELS)
    monkeypatch.setattr(disk, "SIZE_LIMIT", 10_000)
    with pytest.raises(UserError, match=r"a\.npz unpacks to"):
        load_unscaled(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=r"a\.npz is truncated"):
        load_unscaled(path)


def test_an_npz_that_is_marked_as_encrypted(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=TINY_IMAGES, y=TINY_LABELS)
    data = bytearray(path.read_bytes())
    data[data.index(b"PK\x01\x02") + 8] |= 1  # The flags of the archive's first entry.
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"a\.npz is truncated, damaged.*encrypted"):
        load_unscaled(path)


def test_an_npz_that_promises_more_than_any_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**17,)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="more than the memory holds"):
        load_path(tmp_path / "a.npz")
