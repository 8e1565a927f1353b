"""A format gets the checks of all files by being listed."""

import pandas as pd
import pytest

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.data.formats import registry
from ntk_vs_finite.data.raw import RowOrigin
from ntk_vs_finite.data.tables.table import RawTable
from ntk_vs_finite.errors import UserError


def read_feather(path, options):
    return RawTable.from_frame(pd.read_feather(path, **options), RowOrigin(str(path)))


def test_a_listed_reader_gets_the_checks_of_all_files(tmp_path, monkeypatch):
    feather = registry.TableFormat("Feather", (".feather",), read_feather)
    monkeypatch.setattr(registry, "FORMATS", [*registry.FORMATS, feather])
    path, frame = tmp_path / "t.feather", pd.DataFrame({"a": [3.0, 1, 2], "y": [0.5, 7, 2]})
    frame.to_feather(path)
    frame.to_csv(tmp_path / "t.csv", index=False)
    settings = DataSettings("file", str(path), str(tmp_path / "t.csv"), standardize=False)
    data = load(settings)
    assert data.train.y.tolist() == data.test.y.tolist() == [[0.5], [7], [2]]

    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(UserError, match="truncated, damaged or not Feather"):
        load(settings)
