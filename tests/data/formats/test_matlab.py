"""MATLAB's `.mat` files."""

import numpy as np
import pytest
from data_samples import FEATURES, IMAGES, LABELS, WORDS, load_path, save_mat
from scipy import sparse

from ntk_vs_finite.errors import UserError


@pytest.mark.parametrize(
    ("stored", "x", "y"),
    [
        ({"X": np.moveaxis(IMAGES, 0, -1), "y": LABELS[:, None]}, IMAGES, LABELS),
        ({"x": FEATURES.T, "y": FEATURES[:, :2].T}, FEATURES, FEATURES[:, :2]),
        ({"x": sparse.csc_array(FEATURES), "y": WORDS.astype(object)}, FEATURES, WORDS),
    ],
)
def test_as_matlab_stores_them(tmp_path, assert_reads_as_npz, stored, x, y):
    assert_reads_as_npz(load_path(save_mat(tmp_path, stored)), x, y)


def test_matlab_faults(tmp_path):
    for x, message in (
        ({"a": FEATURES}, "'x' is a struct"),
        (sparse.csc_array((10**6, 10**4)), "over the limit"),
    ):
        with pytest.raises(UserError, match=message):
            load_path(save_mat(tmp_path, {"x": x, "y": LABELS}))
    (tmp_path / "a.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM" + bytes(500))
    with pytest.raises(UserError, match=r"MATLAB 7\.3.*'-v7'"):
        load_path(tmp_path / "a.mat")
