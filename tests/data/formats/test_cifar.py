"""The binary batches of CIFAR-10 and CIFAR-100."""

import pytest
from data_samples import IMAGES, LABELS, TEST, TRAIN, WORDS, load_path

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError


def save_cifar(folder, files=None, coarse=()):
    files = files or {"data_batch_1": slice(5), "data_batch_2": slice(5, 12), "test_batch": TEST}
    for name, rows in files.items():
        records = (
            bytes([*coarse, label]) + b"".join(image[..., c].tobytes() for c in range(3))
            for image, label in zip(IMAGES[rows], LABELS[rows], strict=True)
        )
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    return folder


def test_cifar(tmp_path, assert_reads_as_npz):
    assert_reads_as_npz(
        data := load_path(save_cifar(tmp_path), "cifar10"), IMAGES, LABELS, has_test=True
    )
    assert "2 training batch(es)" in data.notes[0]
    (tmp_path / "batches.meta.txt").write_text("ash\nbirch\nelm\n\n")
    assert_reads_as_npz(load_path(tmp_path), IMAGES, WORDS, has_test=True)
    with pytest.raises(UserError, match="to their folder"):
        load_path(tmp_path / "test_batch.bin")


def test_cifar_100_takes_the_fine_label(tmp_path, assert_reads_as_npz):
    save_cifar(tmp_path, {"train": TRAIN, "test": TEST}, coarse=(19,))
    assert_reads_as_npz(load_path(tmp_path, "cifar100"), IMAGES, LABELS, has_test=True)


def test_images_that_are_too_large_or_truncated(tmp_path, monkeypatch):
    path = save_cifar(tmp_path) / "test_batch.bin"
    with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
        patch.setattr(disk, "SIZE_LIMIT", IMAGES.nbytes - 1)
        load_path(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=r"test_batch\.bin is truncated"):
        load_path(tmp_path)
