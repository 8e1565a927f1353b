"""Which columns of a table are inputs, which are targets, and which are left out."""

import pytest
from data_samples import CASES, CLEAN, CLEAN_BODY, CLEAN_FRAME, assert_clean, load_as_both_splits

from ntk_vs_finite.errors import UserError


def test_test_columns_are_matched_by_name(read_table):
    test = CLEAN_FRAME.assign(remark="ok")[["y", "remark", "b", "a"]].rename(columns=str.upper)
    data = read_table(CLEAN, test=test.to_csv(index=False))
    assert_clean(data)
    assert "left out 'REMARK'" in data.notes[0]


def test_several_targets_and_dropped_columns(read_table):
    text = CLEAN_FRAME.assign(id=list("pqrs")).to_csv(index=False)
    data = read_table(text, test=CLEAN, target=("Y", "a"), drop=("ID",))
    assert data.targets == ("y", "a")
    assert data.train.x.tolist() == [[-2], [4.125], [1000], [8]]
    assert data.test.y.tolist() == [[0.25, 1.5], [-1, 3], [2.5, 0.1], [9, 7]]
    assert_clean(read_table(text, drop=("id",)))


def test_names_that_differ_in_case_are_two_columns(read_table):
    assert_clean(read_table("x,X,y\n" + CLEAN_BODY))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "predicting 'sample_id' (its last column"),
        ({"target": ("Response",), "drop": ("sample_id",)}, "predicting 'response' (as data"),
    ],
)
def test_reading_a_table_says_what_is_predicted(monkeypatch, keys, said):
    lines = []
    monkeypatch.setattr("logging.Logger.info", lambda _, message: lines.append(message))
    load_as_both_splits(CASES / "id-last.csv", **keys)
    assert len(lines) == 1
    assert said in lines[0]


FAULTS = [
    ("a,,y\n" + CLEAN_BODY, {}, "column 2 has no name.*data.drop='Unnamed: 1'"),
    (",b,y\n" + CLEAN_BODY, {}, "column 1 has no name"),
    (CLEAN.replace(",", ":"), {}, "no input column.*'sep'"),
    (CLEAN, {"target": ("z",)}, "no column 'z', which data.target names.*'a', 'b', 'y'"),
    (CLEAN, {"drop": ("z",)}, "no column 'z', which data.drop names"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
