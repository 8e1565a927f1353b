"""Which columns hold categories, and which texts are the same category."""

import numpy as np
import pytest
from data_samples import ONE_HOT, SOIL, TARGETS
from numpy.testing import assert_array_equal

from ntk_vs_finite.errors import UserError


def test_case_and_spaces_make_no_category_unless_declared(read_columns):
    typed = {"soil": ["Sand", " clay", "sand ", "LOAM", "clay.", "ｓａｎｄ"]}
    data = read_columns(typed, {"soil": SOIL})
    assert_array_equal(data.train.x, ONE_HOT)
    assert_array_equal(data.test.x, ONE_HOT)
    assert "data.categorical keeps them apart" in data.notes[0]
    assert read_columns(typed, categorical=("soil",)).train.x.shape == (6, 6)


def test_a_category_of_one_row_among_common_ones_is_noted(read_columns):
    [note] = read_columns({"soil": [*SOIL * 5, "snad"]}).notes
    assert "'snad' in only one row" in note


def test_a_category_for_most_rows_is_noted(read_columns):
    [note] = read_columns({"model": [f"car {i % 30}" for i in range(40)]}).notes
    assert "30 categories in 40 rows" in note


def test_declared_categories(read_columns):
    columns = {"code": [3, 1, 3, 2, 1, 3], "region": ["NA", "AS", "NA", "EU", "AS", "NA"]}
    test = columns | {"code": [3.0, 1, 3, 2, 1, 3]}
    data = read_columns(columns, test, categorical=("CODE", "region"))
    assert_array_equal(data.test.x, np.hstack([ONE_HOT, ONE_HOT]))


def test_none_among_words_is_a_category(read_columns):
    data = read_columns({"soil": ["sand", "None", "sand", "rock", "None", "sand"]})
    assert_array_equal(data.train.x, ONE_HOT)
    assert "'None'" in data.notes[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "many", 4, 1, "few"], r"line 4.*'many' is not a number \(the first of 2"),
        (["unknown"] * 9 + [1, 2, 3, 4, 5], "'unknown' is not a number"),
        (["5%", "7%"] * 3, "'5%' is not a number"),
        (["1.5 kg", "2.5 kg"] * 3, "'1.5 kg' is not a number"),
        ([f"{i // 3} mm" for i in range(90)], "'0 mm' is not a number"),
        (["2020-01-02", "3/4/2021"] * 3, "'2020-01-02' is not a number"),
        ([f"S{min(i, 18)}" for i in range(20)], "'a' looks like an id.*data.drop"),
        ([None] * 6, "holds no value.*data.drop"),
    ],
)
def test_text_that_is_no_category(read_columns, cells, message):
    with pytest.raises(UserError, match=message):
        read_columns({"a": cells, "b": np.resize(TARGETS, len(cells))})


def test_true_and_false(read_table):
    data = read_table("a,y\nTRUE,True\nfalse,False\n")
    assert (data.train.x.tolist(), data.classes) == ([[1], [0]], ("False", "True"))
