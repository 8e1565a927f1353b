"""The binary batches of CIFAR-10 and CIFAR-100."""

import pytest
from data_samples import IMAGES, LABELS, TEST, TRAIN, WORDS, load_path, save_cifar

from ntk_vs_finite.errors import UserError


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
