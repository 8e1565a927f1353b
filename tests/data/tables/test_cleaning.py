"""Problems are reported together, and `data.missing=drop` removes incomplete rows."""

import numpy as np
import pytest
from data_samples import SOIL, TARGETS

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError


def test_all_problems_of_both_files_come_at_once(read_columns):
    train = {"id": list("pqrstu"), "a": [1, "x", 3, 4, 5, 6], "soil": [*SOIL[:5], "?"]}
    with pytest.raises(UserError) as error:
        read_columns(train, {"id": list("vw"), "a": [1, np.inf], "soil": SOIL[:2]})
    lines = str(error.value).splitlines()
    wanted = ["4 problems", "'id' looks", "a.csv, line 3", "a.csv, line 7", "b.csv, line 3"]
    assert all(part in line for part, line in zip(wanted, lines, strict=True))


def test_a_missing_target_is_dropped_and_never_filled():
    x, y = np.arange(6.0), ["a", "?", "b", None, "a", "b"]
    data = load(DataSettings(missing="drop", standardize=False), (x, y), (x, y))
    assert (data.classes, data.train.x[:, 0].tolist()) == (("a", "b"), [0, 2, 4, 5])
    assert "dropped 2 of 6 rows, from row index 1" in data.notes[0]
    with pytest.raises(UserError, match=r"row index 3.*data\.missing=drop"):
        load(DataSettings(missing="mean"), (x, np.where(x == 3, np.nan, TARGETS)))


def test_lines_keep_their_numbers_once_rows_are_dropped(read_columns):
    with pytest.raises(UserError, match="line 6, column 'a': 'x'"):
        read_columns({"a": ["NA", 1, 2, 3, "x", 5]}, missing="drop")
