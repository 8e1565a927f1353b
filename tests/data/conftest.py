"""Fixtures that write data to a temporary file and load it."""

import numpy as np
import pandas as pd
import pytest
from data_samples import PLOTS_CSV, TARGETS, TEST, TRAIN, load_path
from numpy.testing import assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load


@pytest.fixture
def read_table(tmp_path):
    """Loads a file's contents unscaled, as both splits unless `test` gives a second file's."""

    def read_table(train, test=None, file="t.csv", options=None, **keys):
        paths = {
            "path": tmp_path / file,
            "test_path": tmp_path / (file if test is None else "u.csv"),
        }
        for path, text in zip(
            paths.values(), (train, train if test is None else test), strict=True
        ):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        keys = {key: str(path) for key, path in paths.items()} | keys
        options = tuple((options or {}).items())
        return load(DataSettings(name="file", standardize=False, read_options=options, **keys))

    return read_table


@pytest.fixture
def read_file(tmp_path):
    """Saves text or bytes under the name `file`, and loads that with a fifth held out."""

    def read_file(contents, file, options=None, **keys):
        path = tmp_path / file
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        options = tuple((options or {}).items())
        return load(DataSettings("file", str(path), read_options=options, **keys))

    return read_file


@pytest.fixture
def assert_reads_as_csv(read_file):
    """Loads a file as `read_file` does, and asserts that it gives the arrays of `PLOTS_CSV`."""

    def assert_reads_as_csv(*arguments, **keys):
        data, clean = read_file(*arguments, **keys), read_file(PLOTS_CSV, "clean.csv")
        for split in ("train", "test"):
            assert_array_equal(data.split(split).x, clean.split(split).x)
            assert_array_equal(data.split(split).y, clean.split(split).y)
        return data

    return assert_reads_as_csv


@pytest.fixture
def read_columns(tmp_path):
    """Loads a CSV file of those columns and a last column `y`, which is the default target."""

    def read_columns(train, test=None, **keys):
        for name, columns in (("a.csv", train), ("b.csv", test or train)):
            frame = pd.DataFrame(columns)
            frame.assign(y=np.resize(TARGETS, len(frame))).to_csv(tmp_path / name, index=False)
        paths = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
        return load(DataSettings("file", *paths, **keys))

    return read_columns


@pytest.fixture
def assert_reads_as_npz(tmp_path_factory):
    """Asserts that loaded data is what a plain `.npz` file of `x` and `y` gives."""

    def assert_reads_as_npz(data, x, y, has_test=False):
        folder = tmp_path_factory.mktemp("plain")
        np.savez(folder / "a.npz", x=x[TRAIN] if has_test else x, y=y[TRAIN] if has_test else y)
        np.savez(folder / "b.npz", x=x[TEST], y=y[TEST])
        plain = load_path(folder / "a.npz", test_path=str(folder / "b.npz") if has_test else None)
        assert data.classes == plain.classes
        for split in ("train", "test"):
            assert_array_equal(data.split(split).x, plain.split(split).x)
            assert_array_equal(data.split(split).y, plain.split(split).y)

    return assert_reads_as_npz
