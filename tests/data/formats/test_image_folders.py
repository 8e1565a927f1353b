"""Folders of images with a subfolder for each class."""

import numpy as np
import pytest
from data_samples import IMAGES, LABELS, TEST, TRAIN, WORDS, load_path, save_images
from PIL import Image

from ntk_vs_finite.errors import UserError


@pytest.mark.parametrize("x", [IMAGES, IMAGES[..., 0], IMAGES[..., 0] * np.uint16(200)])
def test_image_folders(tmp_path, assert_reads_as_npz, x):
    save_images(tmp_path / "Train", x[TRAIN], WORDS[TRAIN])
    save_images(tmp_path / "test", x[TEST], WORDS[TEST])
    (tmp_path / "test" / "ash" / "._00.PNG").write_bytes(b"hidden")
    assert_reads_as_npz(data := load_path(tmp_path), x, WORDS, has_test=True)
    assert not data.notes
    assert_reads_as_npz(
        load_path(tmp_path / "Train", test_path=str(tmp_path / "test")), x, WORDS, has_test=True
    )
    assert_reads_as_npz(load_path(tmp_path / "Train"), x[TRAIN], WORDS[TRAIN])


@pytest.mark.parametrize(
    "names", [("2", "7", "10"), ("007", "07", "7"), ("1", "nan", "other"), ("bus", "car", "train")]
)
def test_a_folder_s_name_is_its_class(tmp_path, names):
    data = load_path(save_images(tmp_path, labels=np.array(names)[LABELS]))
    assert data.classes == names


def test_unlike_images(tmp_path):
    odd = save_images(tmp_path) / "elm" / "odd.png"
    (tmp_path / "elm" / "remarks.txt").touch()
    frames = [Image.new("LA", (32, 32), shade) for shade in ((0, 255), (99, 255))]
    frames[0].save(odd, save_all=True, append_images=frames[1:])
    notes = " ".join(load_path(tmp_path).notes)
    assert all(part in notes for part in ("remarks.txt", "grey and colour", "transparency of 1"))
    assert "1 image(s) have several frames" in notes
    Image.new("RGB", (32, 32)).save(odd, "PCX")
    with pytest.raises(UserError, match=r"odd\.png is .* not an image"):
        load_path(tmp_path)
    Image.new("RGB", (5, 4)).save(odd)
    with pytest.raises(UserError, match=r"18 of 32×32.*1 of 4×5, as .*odd\.png"):
        load_path(tmp_path)


def test_folders_above_the_classes(tmp_path):
    save_images(tmp_path / "seg_train")
    save_images(tmp_path / "more")
    assert "deeper folders" in load_path(tmp_path).notes[0]
    (tmp_path / "more").rename(tmp_path / "seg_test")
    with pytest.raises(UserError, match=r"look like splits.*data\.test_path"):
        load_path(tmp_path)
