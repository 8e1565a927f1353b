"""Small data sets, and ways to load them, that the tests in `tests/data/` share."""

import io
import struct

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import savemat
from support import DATA

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load

CASES = DATA / "cases"

# A table of four rows of numbers, and the arrays that it holds.
CLEAN = "a,b,y\n1.5,-2,0.25\n3,4.125,-1\n0.1,1e3,2.5\n7,8,9\n"
CLEAN_BODY = CLEAN.partition("\n")[2]
CLEAN_X = [[1.5, -2], [3, 4.125], [0.1, 1000], [7, 8]]
CLEAN_Y = [[0.25], [-1], [2.5], [9]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
CLEAN_FRAME = pd.read_csv(io.StringIO(CLEAN))

# A table of 40 rows with two text inputs, in each text format.
PLOTS_CSV = (CASES / "categories.csv").read_text().replace("loam", "löss")
PLOTS = pd.read_csv(io.StringIO(PLOTS_CSV))
PLOTS_ALIGNED = PLOTS.to_string(index=False) + "\n"
PLOTS_ARFF = (
    "@relation plots\n@attribute soil {sand,löss,clay}\n@attribute shaded string\n"
    "@attribute 'rain mm' numeric\n@attribute\tph\tinteger\n@attribute yield real\n@data\n"
) + PLOTS_CSV.partition("\n")[2]
PLOTS_TEXTS = {"t.csv": PLOTS_CSV, "t.data": PLOTS_ALIGNED, "t.arff": PLOTS_ARFF}

# Six targets, a text input, and that input's 0/1 columns in alphabetical order.
TARGETS = np.array([0.5, 1.5, 2.5, 7.5, 3.25, 4.75])
SOIL = ["sand", "clay", "sand", "loam", "clay", "sand"]
ONE_HOT = np.eye(3)[[2, 0, 2, 1, 0, 2]]

# Four points as arrays.
X = np.array([[1.0, 10], [2, 30], [3, 20], [6, 60]])
Y = np.array([0.5, 1.5, 2.5, 7.5])

# Eighteen colour images in three classes, of which the first twelve are for training.
IMAGES = np.random.default_rng(0).integers(0, 256, (18, 32, 32, 3), np.uint8)
FEATURES = IMAGES[:, 0, :5, 0] / 7
LABELS = np.r_[np.repeat([0, 1, 2], 4), np.repeat([0, 1, 2], 2)].astype(np.uint8)
WORDS = np.array(["ash", "birch", "elm"])[LABELS]
TRAIN, TEST = slice(12), slice(12, None)

# Eighteen grey images. The first pixel of each is ten times its index.
TINY_IMAGES = (10 * np.arange(18).reshape(-1, 1, 1) + np.arange(12).reshape(4, 3)).astype(np.uint8)
TINY_LABELS = np.arange(18, dtype=np.uint8) % 3


def load_path(path, name="file", **keys):
    """Loads a file or a folder with the default settings, except for `keys`."""
    return load(DataSettings(name, str(path), **keys))


def load_unscaled(path, name="file", **keys):
    """Loads a file or a folder without standardising it, unless `keys` say otherwise."""
    return load(DataSettings(name, path and str(path), **{"standardize": False} | keys))


def load_as_both_splits(path, **keys):
    """Loads one file as both the training set and the test set."""
    return load(DataSettings("file", str(path), str(path), **keys))


def load_arrays(x, y, **keys):
    """Loads one pair of arrays as both the training set and the test set."""
    return load(DataSettings(**keys), (x, y), (x, y))


def assert_clean(data):
    """Asserts that both splits hold exactly the table `CLEAN`."""
    for split in (data.train, data.test):
        assert (split.x.tolist(), split.y.tolist()) == (CLEAN_X, CLEAN_Y)
        assert split.x.dtype == split.y.dtype == np.float64


def with_cell(cell):
    """Returns the table `CLEAN` with `cell` in column `b` of its second row, on line 6."""
    return "Title\n\n" + CLEAN.replace("\n3,4.125", f"\n\n3,{cell}")


def with_labels(*labels):
    """Returns a CSV table whose last column, `kind`, holds those labels."""
    return "a,kind\n" + "".join(f"{i / 2},{label}\n" for i, label in enumerate(labels))


def save_npz(folder, arrays):
    """Saves named arrays in `folder`, and returns the path to load."""
    np.savez_compressed(folder / "a.npz", **arrays)
    return folder / "a.npz"


def save_mat(folder, arrays):
    """Saves named arrays as a MATLAB file, and returns the path to load."""
    savemat(folder / "a.mat", arrays, do_compression=True)
    return folder / "a.mat"


def save_npy(folder, arrays):
    """Saves each named array as an `.npy` file, and returns the path to load."""
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


def idx_bytes(array):
    """Returns the contents of an IDX file that holds an array of bytes."""
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def save_cifar(folder, files=None, coarse=()):
    """Saves `IMAGES` as CIFAR batches. `files` gives the rows of each, by its name."""
    files = files or {"data_batch_1": slice(5), "data_batch_2": slice(5, 12), "test_batch": TEST}
    for name, rows in files.items():
        records = (
            bytes([*coarse, label]) + b"".join(image[..., c].tobytes() for c in range(3))
            for image, label in zip(IMAGES[rows], LABELS[rows], strict=True)
        )
        (folder / f"{name}.bin").write_bytes(b"".join(records))
    return folder


def save_images(folder, images=IMAGES, labels=WORDS):
    """Saves images as PNG files in a subfolder for each label."""
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{i:02}.PNG")
    return folder
