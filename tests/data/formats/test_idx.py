"""Folders of IDX files."""

import gzip
from pathlib import Path

import pytest
from data_samples import TINY_IMAGES, TINY_LABELS, idx_bytes, load_unscaled
from numpy.testing import assert_array_equal

from ntk_vs_finite.errors import UserError


@pytest.fixture
def folder(tmp_path):
    for prefix, part in (("train", slice(12)), ("t10k", slice(12, None))):
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(idx_bytes(TINY_IMAGES[part]))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(TINY_LABELS[part]))
    return tmp_path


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
    data = load_unscaled(folder, name)
    assert data.classes == ("0", "1", "2")
    assert_array_equal(data.train.x, TINY_IMAGES[:12, ..., None])
    assert_array_equal(data.test.x, TINY_IMAGES[12:, ..., None])
    assert_array_equal(data.test.labels, TINY_LABELS[12:])


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        (
            "train-images-idx3-ubyte",
            idx_bytes(TINY_IMAGES[:12])[:-1],
            "truncated.*160 bytes.*has 159",
        ),
        ("train-images-idx3-ubyte", idx_bytes(TINY_IMAGES)[:9], "idx3-ubyte is truncated"),
        ("train-images-idx3-ubyte", b"<html>", "no IDX header"),
        (
            "train-images-idx3-ubyte.gz",
            gzip.compress(idx_bytes(TINY_IMAGES))[:50],
            "gz is truncated",
        ),
        ("train-labels-idx1-ubyte", idx_bytes(TINY_LABELS), "x has 12 rows and y has 18"),
        ("t10k-labels-idx1-ubyte", idx_bytes(TINY_LABELS[:6] + 1), "row index 2.*the class '3'"),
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
        load_unscaled(folder)


def test_idx_settings_that_cannot_apply(folder):
    with pytest.raises(UserError, match="holds its own test set"):
        load_unscaled(folder, test_path=str(folder))
    with pytest.raises(UserError, match="to their folder"):
        load_unscaled(folder / "train-images-idx3-ubyte")
