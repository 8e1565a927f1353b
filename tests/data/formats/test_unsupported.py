"""Formats that are not read are refused by their real names, and nothing is unpickled."""

import pickle

import numpy as np
import pytest
from data_samples import FEATURES, PLOTS, PLOTS_ARFF, load_path, save_npy

from ntk_vs_finite.errors import UserError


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
        load_path(tmp_path / file)


def test_folders_of_pickles(tmp_path):
    with pytest.raises(UserError, match="It holds nothing"):
        load_path(tmp_path)
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Unpickled(), 2))
    for name in ("file", "cifar10"):
        with pytest.raises(UserError, match="CIFAR's Python version"):
            load_path(tmp_path, name)
    with pytest.raises(UserError, match=r"y\.npy holds pickled objects"):
        load_path(save_npy(tmp_path, {"x": FEATURES, "y": np.array([Unpickled()] * 18)}))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (PLOTS.to_json(orient="records", lines=True), "JSON"),
        (PLOTS.to_json(orient="records", indent=2), "JSON"),
        ("<!DOCTYPE html>\n" + PLOTS.to_html(), "a web page"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d\nsize 9\n", "a Git LFS"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 0.5\n", "a Matrix Market"),
        ("% Plots\n\n" + PLOTS_ARFF, r"ARFF.*\.arff"),
    ],
    ids=range(6),
)
def test_other_text_is_refused_by_its_real_name(read_file, text, name):
    with pytest.raises(UserError, match=f"t.csv is {name}"):
        read_file(text, "t.csv")
