"""Named arrays, image folders and CIFAR, each against an `.npz` of the same data."""

import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.io import savemat

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (18, 32, 32, 3), np.uint8)
TABLE = IMAGES[:, 0, :5, 0] / 7
LABELS = np.r_[np.repeat([0, 1, 2], 4), np.repeat([0, 1, 2], 2)].astype(np.uint8)
WORDS = np.array(["ash", "birch", "elm"])[LABELS]
TRAIN, TEST = slice(12), slice(12, None)


def read(path, name="file", **keys):
    return load(DataSettings(name, str(path), **keys))


@pytest.fixture
def same(tmp_path_factory):
    def same(data, x, y, has_test=False):
        folder = tmp_path_factory.mktemp("plain")
        np.savez(folder / "a.npz", x=x[TRAIN] if has_test else x, y=y[TRAIN] if has_test else y)
        np.savez(folder / "b.npz", x=x[TEST], y=y[TEST])
        plain = read(folder / "a.npz", test_path=str(folder / "b.npz") if has_test else None)
        assert data.classes == plain.classes
        for split in ("train", "test"):
            assert_array_equal(data.split(split).x, plain.split(split).x)
            assert_array_equal(data.split(split).y, plain.split(split).y)

    return same


def save_npz(folder, arrays):
    np.savez_compressed(folder / "a.npz", **arrays)
    return folder / "a.npz"


def save_mat(folder, arrays):
    savemat(folder / "a.mat", arrays, do_compression=True)
    return folder / "a.mat"


def save_npy(folder, arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def save_images(folder, images=IMAGES, labels=WORDS):
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{i:02}.PNG")
    return folder


def save_cifar(folder, files=None, coarse=()):
    files = files or {"data_batch_1": slice(5), "data_batch_2": slice(5, 12), "test_batch": TEST}
    for name, rows in files.items():
        records = (
            bytes([*coarse, label]) + b"".join(image[..., c].tobytes() for c in range(3))
            for image, label in zip(IMAGES[rows], LABELS[rows], strict=True)
        )
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    return folder


@pytest.mark.parametrize("save", [save_npz, save_mat, save_npy])
class TestNamedArrays:
    def test_x_and_y(self, tmp_path, same, save):
        same(read(save(tmp_path, {"X": TABLE, "Y": WORDS})), TABLE, WORDS)

    @pytest.mark.parametrize("names", [("x_{}", "y_{}"), ("{}_images", "{}_labels")])
    def test_keras_and_medmnist(self, tmp_path, same, save, names):
        arrays = {}
        for split, rows in (("train", TRAIN), ("val", slice(3)), ("test", TEST)):
            arrays |= {names[0].format(split): IMAGES[rows]}
            arrays |= {names[1].format(split): LABELS[rows, None]}
        path = save(tmp_path, arrays)
        same(data := read(path), IMAGES, LABELS, has_test=True)
        assert "val" in data.notes[0].partition("left out")[2]
        with pytest.raises(UserError, match="holds its own test set"):
            read(path, test_path=str(path))

    def test_other_names(self, tmp_path, same, save):
        path = save(tmp_path, {"gnd": LABELS / 2, "fea": TABLE, "more": TABLE})
        same(read(path, target=("gnd",), drop=("more",)), TABLE, LABELS / 2)
        for keys, message in (({}, r"data\.target"), ({"target": ("gnd",)}, r"data\.drop")):
            with pytest.raises(UserError, match=f"'fea'.*{message}"):
                read(path, **keys)

    def test_too_large_or_truncated(self, tmp_path, monkeypatch, save):
        path = save(tmp_path, {"x": np.zeros((18, 1000)), "y": LABELS})
        with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
            patch.setattr(disk, "SIZE_LIMIT", 10_000)
            read(path)
        file = path / "x.npy" if path.is_dir() else path
        whole = file.read_bytes()
        for size in (0, 5, 100, 132, 150, len(whole) - 1):
            file.write_bytes(whole[:size])
            with pytest.raises(UserError, match="truncated"):
                read(path)


@pytest.mark.parametrize(
    ("stored", "x", "y"),
    [
        ({"X": np.moveaxis(IMAGES, 0, -1), "y": LABELS[:, None]}, IMAGES, LABELS),
        ({"x": TABLE.T, "y": TABLE[:, :2].T}, TABLE, TABLE[:, :2]),
        ({"x": sparse.csc_array(TABLE), "y": WORDS.astype(object)}, TABLE, WORDS),
    ],
)
def test_as_matlab_stores_them(tmp_path, same, stored, x, y):
    same(read(save_mat(tmp_path, stored)), x, y)


def test_an_npz_that_promises_more_than_any_memory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**17,)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="more than the memory holds"):
        read(tmp_path / "a.npz")


def test_matlab_faults(tmp_path):
    for x, message in (
        ({"a": TABLE}, "'x' is a struct"),
        (sparse.csc_array((10**6, 10**4)), "over the limit"),
    ):
        with pytest.raises(UserError, match=message):
            read(save_mat(tmp_path, {"x": x, "y": LABELS}))
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(500))
    with pytest.raises(UserError, match=r"MATLAB 7\.3.*'-v7'"):
        read(tmp_path / "a.mat")


@pytest.mark.parametrize("x", [IMAGES, IMAGES[..., 0], IMAGES[..., 0] * np.uint16(200)])
def test_image_folders(tmp_path, same, x):
    save_images(tmp_path / "Train", x[TRAIN], WORDS[TRAIN])
    save_images(tmp_path / "test", x[TEST], WORDS[TEST])
    (tmp_path / "test" / "ash" / "._00.PNG").write_bytes(b"hidden")
    same(data := read(tmp_path), x, WORDS, has_test=True)
    assert not data.notes
    same(read(tmp_path / "Train", test_path=str(tmp_path / "test")), x, WORDS, has_test=True)
    same(read(tmp_path / "Train"), x[TRAIN], WORDS[TRAIN])


@pytest.mark.parametrize(
    "names", [("2", "7", "10"), ("007", "07", "7"), ("1", "nan", "other"), ("bus", "car", "train")]
)
def test_a_folder_s_name_is_its_class(tmp_path, names):
    data = read(save_images(tmp_path, labels=np.array(names)[LABELS]))
    assert data.classes == names


def test_unlike_images(tmp_path):
    odd = save_images(tmp_path) / "elm" / "odd.png"
    (tmp_path / "elm" / "remarks.txt").touch()
    frames = [Image.new("LA", (32, 32), shade) for shade in ((0, 255), (99, 255))]
    frames[0].save(odd, save_all=True, append_images=frames[1:])
    notes = " ".join(read(tmp_path).notes)
    assert all(part in notes for part in ("remarks.txt", "grey and colour", "transparency of 1"))
    assert "1 image(s) have several frames" in notes
    Image.new("RGB", (32, 32)).save(odd, "PCX")
    with pytest.raises(UserError, match=r"odd\.png is .* not an image"):
        read(tmp_path)
    Image.new("RGB", (5, 4)).save(odd)
    with pytest.raises(UserError, match=r"18 of 32×32.*1 of 4×5, as .*odd\.png"):
        read(tmp_path)


def test_folders_above_the_classes(tmp_path):
    save_images(tmp_path / "seg_train")
    save_images(tmp_path / "more")
    assert "deeper folders" in read(tmp_path).notes[0]
    (tmp_path / "more").rename(tmp_path / "seg_test")
    with pytest.raises(UserError, match=r"look like splits.*data\.test_path"):
        read(tmp_path)


def test_cifar(tmp_path, same):
    same(data := read(save_cifar(tmp_path), "cifar10"), IMAGES, LABELS, has_test=True)
    assert "2 training batch(es)" in data.notes[0]
    (tmp_path / "batches.meta.txt").write_text("ash\nbirch\nelm\n\n")
    same(read(tmp_path), IMAGES, WORDS, has_test=True)
    with pytest.raises(UserError, match="to their folder"):
        read(tmp_path / "test_batch.bin")


def test_cifar_100_takes_the_fine_label(tmp_path, same):
    save_cifar(tmp_path, {"train": TRAIN, "test": TEST}, coarse=(19,))
    same(read(tmp_path, "cifar100"), IMAGES, LABELS, has_test=True)


@pytest.mark.parametrize(
    ("save", "file"), [(save_images, "ash/00.PNG"), (save_cifar, "test_batch.bin")]
)
def test_images_that_are_too_large_or_truncated(tmp_path, monkeypatch, save, file):
    path = save(tmp_path) / file
    with monkeypatch.context() as patch, pytest.raises(UserError, match="over the limit"):
        patch.setattr(disk, "SIZE_LIMIT", IMAGES.nbytes - 1)
        read(tmp_path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match=f"{file} is truncated"):
        read(tmp_path)


class Unpickled:
    def __reduce__(self):
        return pytest.fail, ("It was unpickled.",)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("data_batch_1", "CIFAR's Python version.*binary version"),
        ("mnist.pkl.gz", "a Python pickle.*numpy.savez"),
        ("train.p", "a Python pickle"),
        ("a.pt", "PyTorch"),
        ("a.H5", "HDF5.*h5py"),
        ("a.xls", r"Save it as \.xlsx"),
        ("a.jsonl", "JSON Lines.*read_json"),
        ("cifar-10-binary.tar.gz", "an archive.*Unpack"),
        ("a.mat.gz", "gzipped.*Unpack"),
        ("x.npy", r"folder with x\.npy and y\.npy"),
    ],
)
def test_other_formats_are_refused_by_name(tmp_path, file, message):
    (tmp_path / file).write_bytes(pickle.dumps(Unpickled(), 2))
    with pytest.raises(UserError, match=message):
        read(tmp_path / file)


def test_folders_of_pickles(tmp_path):
    with pytest.raises(UserError, match="It holds nothing"):
        read(tmp_path)
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Unpickled(), 2))
    for name in ("file", "cifar10"):
        with pytest.raises(UserError, match="CIFAR's Python version"):
            read(tmp_path, name)
    with pytest.raises(UserError, match=r"y\.npy holds pickled objects"):
        read(save_npy(tmp_path, {"x": TABLE, "y": np.array([Unpickled()] * 18)}))
