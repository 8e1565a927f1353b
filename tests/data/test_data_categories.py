"""Text inputs, missing values, rows as images, and one-hot targets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import settings

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import disk, load
from ntk_vs_finite.errors import UserError

Y = np.array([0.5, 1.5, 2.5, 7.5, 3.25, 4.75])
SOIL = ["sand", "clay", "sand", "loam", "clay", "sand"]
ONE_HOT = np.eye(3)[[2, 0, 2, 1, 0, 2]]


@pytest.fixture
def read(tmp_path):
    def read(train, test=None, **keys):
        for name, columns in (("a.csv", train), ("b.csv", test or train)):
            frame = pd.DataFrame(columns)
            frame.assign(y=np.resize(Y, len(frame))).to_csv(tmp_path / name, index=False)
        paths = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
        return load(DataSettings("file", *paths, **keys))

    return read


def test_categories_are_not_scaled_and_keep_their_place(read):
    data = read({"a": Y, "soil": SOIL, "b": -Y})
    scaled = (Y - Y.mean()) / Y.std()
    assert_allclose(data.train.x, np.column_stack([scaled, ONE_HOT, -scaled]))
    assert not data.notes


def test_categories_are_learned_from_the_training_rows(read):
    data = read({"soil": SOIL}, {"soil": ["loam", "chalk", "sand"]})
    assert data.test.x.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert "'chalk' in 1 test row" in data.notes[0]
    assert read({"soil": SOIL}, train_size=2).train.x.any(axis=0).all()


def test_case_and_spaces_make_no_category_unless_declared(read):
    typed = {"soil": ["Sand", " clay", "sand ", "LOAM", "clay.", "ｓａｎｄ"]}
    data = read(typed, {"soil": SOIL})
    assert_array_equal(data.train.x, ONE_HOT)
    assert_array_equal(data.test.x, ONE_HOT)
    assert "data.categorical keeps them apart" in data.notes[0]
    assert read(typed, categorical=("soil",)).train.x.shape == (6, 6)


def test_a_category_of_one_row_among_common_ones_is_noted(read):
    [note] = read({"soil": [*SOIL * 5, "snad"]}).notes
    assert "'snad' in only one row" in note


def test_a_category_for_most_rows_is_noted(read):
    [note] = read({"model": [f"car {i % 30}" for i in range(40)]}).notes
    assert "30 categories in 40 rows" in note


def test_test_labels_may_be_spelled_another_way():
    labels = ["<=50K", ">50K", ">50K"] * 2
    data = load(DataSettings(), (Y, labels), (Y, ["<=50k.", ">50K.", ">50K"] * 2))
    assert_array_equal(data.test.labels, data.train.labels)
    assert "'<=50k.', '>50K.' are read as '<=50K', '>50K'" in data.notes[0]
    with pytest.raises(UserError, match=r"'a\.' is not in the training set"):
        load(DataSettings(), (Y, ["a", "A"] * 3), (Y, ["a.", "A"] * 3))


def test_declared_categories(read):
    columns = {"code": [3, 1, 3, 2, 1, 3], "region": ["NA", "AS", "NA", "EU", "AS", "NA"]}
    test = columns | {"code": [3.0, 1, 3, 2, 1, 3]}
    data = read(columns, test, categorical=("CODE", "region"))
    assert_array_equal(data.test.x, np.hstack([ONE_HOT, ONE_HOT]))


def test_none_among_words_is_a_category(read):
    data = read({"soil": ["sand", "None", "sand", "rock", "None", "sand"]})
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
def test_text_that_is_no_category(read, cells, message):
    with pytest.raises(UserError, match=message):
        read({"a": cells, "b": np.resize(Y, len(cells))})


def test_all_problems_of_both_files_come_at_once(read):
    train = {"id": list("pqrstu"), "a": [1, "x", 3, 4, 5, 6], "soil": [*SOIL[:5], "?"]}
    with pytest.raises(UserError) as error:
        read(train, {"id": list("vw"), "a": [1, np.inf], "soil": SOIL[:2]})
    lines = str(error.value).splitlines()
    wanted = ["4 problems", "'id' looks", "a.csv, line 3", "a.csv, line 7", "b.csv, line 3"]
    assert all(part in line for part, line in zip(wanted, lines, strict=True))


def test_too_many_categories_are_refused(read, monkeypatch):
    monkeypatch.setattr(disk, "SIZE_LIMIT", 10_000)
    with pytest.raises(UserError, match=r"50 categories of 'a'.*over the limit"):
        read({"a": [f"c{i % 50}" for i in range(100)]})


def test_the_mean_is_the_training_set_s(read):
    train = {"a": [1, "NA", 2, 6], "soil": ["sand", "?", "clay", None]}
    test = {"a": [100, None], "soil": ["NA", "clay"]}
    data = read(train, test, missing="mean", standardize=False)
    assert data.train.x.tolist() == [[1, 0, 1, 0], [3, 0, 0, 1], [2, 1, 0, 0], [6, 0, 0, 1]]
    assert data.test.x.tolist() == [[100, 0, 0, 1], [3, 1, 0, 0]]
    assert any("2 missing value(s) of 'a'" in note for note in data.notes)


def test_held_out_rows_do_not_reach_the_mean():
    x = np.where(np.arange(30) % 3, np.arange(30.0) ** 2, np.nan)
    data = load(DataSettings(missing="mean", standardize=False), (x, np.arange(30) / 2))
    rows = (2 * data.train.y[:, 0]).astype(int)
    assert_allclose(data.train.x[rows % 3 == 0], np.nanmean(x[rows]))


def test_a_missing_target_is_dropped_and_never_filled():
    x, y = np.arange(6.0), ["a", "?", "b", None, "a", "b"]
    data = load(DataSettings(missing="drop", standardize=False), (x, y), (x, y))
    assert (data.classes, data.train.x[:, 0].tolist()) == (("a", "b"), [0, 2, 4, 5])
    assert "dropped 2 of 6 rows, from row index 1" in data.notes[0]
    with pytest.raises(UserError, match=r"row index 3.*data\.missing=drop"):
        load(DataSettings(missing="mean"), (x, np.where(x == 3, np.nan, Y)))


def test_lines_keep_their_numbers_once_rows_are_dropped(read):
    with pytest.raises(UserError, match="line 6, column 'a': 'x'"):
        read({"a": ["NA", 1, 2, 3, "x", 5]}, missing="drop")


@pytest.mark.parametrize("form", [pd.DataFrame, lambda x: pd.DataFrame(x).to_numpy()])
def test_text_in_memory(form):
    x = form({"soil": pd.Categorical(SOIL), "a": Y})
    data = load(DataSettings(standardize=False), (x, Y), (x, Y))
    assert_array_equal(data.test.x, np.column_stack([ONE_HOT, Y]))


def test_a_column_that_is_constant_in_training_can_blow_up(read):
    [note] = read({"a": Y, "edge": 0 * Y}, {"a": Y, "edge": [0, 0, 255, 0, 0, 0]}).notes
    assert "of 'edge' as large as 255" in note


def test_rows_as_images():
    images, labels = np.arange(6 * 30).reshape(6, 2, 5, 3), [0, 1, 2] * 2
    flat = load(DataSettings(image_shape=(2, 5, 3)), (images.reshape(6, -1), labels))
    whole = load(DataSettings(), (images, labels))
    assert_array_equal(flat.train.x, whole.train.x)
    assert flat.classes == ("0", "1", "2")
    for x, message in (
        (images, "already holds images"),
        (images.reshape(6, -1), "takes 4 inputs, but .* has 30"),
        (np.transpose([SOIL] * 4), "holds text"),
    ):
        with pytest.raises(UserError, match=message):
            load(DataSettings(image_shape=(2, 2)), (x, labels))
    with pytest.raises(UserError, match=r"data\.image_shape.*height,width"):
        settings({"data.image_shape": "784"})


def test_one_hot_targets():
    keys = DataSettings(task="classification")
    hot, plain = (load(keys, (Y, y), (Y, y)) for y in (ONE_HOT, ONE_HOT.argmax(axis=1)))
    assert (hot.classes, hot.targets) == (plain.classes, plain.targets)
    assert_array_equal(hot.test.y, plain.test.y)
    assert "are one-hot, and are regressed" in load(DataSettings(), (Y, ONE_HOT)).notes[0]
    named = pd.DataFrame(ONE_HOT.astype(bool), columns=["oak", "ash", "elm"])
    data = load(keys, (Y, named), (Y, named[["elm", "oak", "ash"]]))
    assert [data.classes[i] for i in data.test.labels] == named.idxmax(axis=1).tolist()
    with pytest.raises(UserError, match="row index 3 is not one-hot"):
        load(keys, (Y, ONE_HOT[:, [0, 2]]))
