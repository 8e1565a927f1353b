"""Which named arrays are the inputs and the targets, in each format that has them."""

import numpy as np
import pytest
from data_samples import (
    FEATURES,
    IMAGES,
    LABELS,
    TEST,
    TRAIN,
    WORDS,
    load_path,
    save_mat,
    save_npy,
    save_npz,
)

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError


@pytest.mark.parametrize("save", [save_npz, save_mat, save_npy])
class TestNamedArrays:
    def test_x_and_y(self, tmp_path, assert_reads_as_npz, save):
        assert_reads_as_npz(load_path(save(tmp_path, {"X": FEATURES, "Y": WORDS})), FEATURES, WORDS)

    @pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
    def test_keras_and_medmnist(self, tmp_path, assert_reads_as_npz, save, names):
        arrays = {}
        for split, rows in (("train", TRAIN), ("val", slice(3)), ("test", TEST)):
            arrays |= {names[0].format(split): IMAGES[rows]}
            arrays |= {names[1].format(split): LABELS[rows, None]}
        path = save(tmp_path, arrays)
        assert_reads_as_npz(data := load_path(path), IMAGES, LABELS, has_test=True)
        assert "val" in data.notes[0].partition("left out")[2]
        with pytest.raises(UserError, match="holds its own test set"):
            load_path(path, test_path=str(path))

    def test_other_names(self, tmp_path, assert_reads_as_npz, save):
        path = save(tmp_path, {"gnd": LABELS / 2, "fea": FEATURES, "more": FEATURES})
        assert_reads_as_npz(load_path(path, target=("gnd",), drop=("more",)), FEATURES, LABELS / 2)
        for keys, message in (({}, r"data\.target"), ({"target": ("gnd",)}, r"data\.drop")):
            with pytest.raises(UserError, match=f"'fea'.*{message}"):
                load_path(path, **keys)

    def test_too_large_or_truncated(self, tmp_path, monkeypatch, save):
        path = save(tmp_path, {"x": np.zeros((18, 1000)), "y": LABELS})
        with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
            patch.setattr(disk, "SIZE_LIMIT", 10_000)
            load_path(path)
        file = path / "x.npy" if path.is_dir() else path
        whole = file.read_bytes()
        for size in (0, 5, 100, 132, 150, len(whole) - 1):
            file.write_bytes(whole[:size])
            with pytest.raises(UserError, match="is truncated"):
                load_path(path)
