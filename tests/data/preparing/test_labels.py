"""The default task, the classes, and the targets that stand for them."""

import numpy as np
import pandas as pd
import pytest
from data_samples import CLEAN, ONE_HOT, TARGETS, X, Y, load_arrays, with_labels
from numpy.testing import assert_allclose, assert_array_equal

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError


def test_classes_become_outputs():
    two = load_arrays(X, pd.Series(["yes", "no", "no", "yes"], dtype="category", name="sick"))
    assert (two.classes, two.targets) == (("no", "yes"), ("sick",))
    assert two.train.y.tolist() == [[1], [-1], [-1], [1]]
    three = load_arrays(X, [7, -1, 10, 7], task="classification")
    assert three.classes == ("-1", "7", "10")
    assert three.train.labels.tolist() == [1, 0, 2, 1]
    assert_allclose(three.train.y, np.eye(3)[[1, 0, 2, 1]] - 1 / 3)
    parity = load_arrays(X, [7, -1, 10, 0], task="parity")
    assert parity.classes == ("even", "odd")
    assert parity.train.y.tolist() == [[1], [1], [-1], [-1]]


def test_a_test_set_may_lack_a_class():
    data = load(DataSettings(), (X, list("abca")), (X[:2], list("cc")))
    assert data.test.labels.tolist() == [2, 2]


def test_images_are_classified_unless_their_targets_are_real():
    images = np.arange(4 * 5 * 6).reshape(4, 5, 6)
    assert load_arrays(images, [0, 1, 2, 0]).classes == ("0", "1", "2")
    assert load_arrays(images, Y).classes == ()
    assert load_arrays(images, Y).train.x.shape == (4, 5, 6, 1)


@pytest.mark.parametrize(
    ("labels", "task", "classes", "note"),
    [
        (("b", " a ", "a"), None, ("a", "b"), None),
        (("é", "e\u0301", "a"), None, ("a", "é"), None),
        (("10", "2", "2.0"), "classification", ("2", "10"), None),
        (("NA", "EU", "None"), None, ("EU", "NA", "None"), "not as a missing value"),
        (("oak", "Oak", "ash"), None, ("Oak", "ash", "oak"), "look alike"),
        (
            ("oak", "oak.", "ｏａｋ"),
            None,
            ("oak", "oak.", "ｏａｋ"),
            "'oak', 'oak.', 'ｏａｋ' look",
        ),
        (("1", "3+", "3+"), "classification", ("1", "3+"), "mix numbers and text"),
        (("0", "1", "0", "1"), None, (), "data.task=classification"),
        (("0", "1", "0", "1"), "regression", (), None),
        (('"a', 'b"', "c"), None, ("a\n0.5,b", "c"), "from line 3, lie inside a quoted cell"),
    ],
)
def test_labels(read_table, labels, task, classes, note):
    data = read_table(with_labels(*labels), task=task)
    assert data.classes == classes
    assert note in data.notes[0] if note else not data.notes


def test_test_labels_may_be_spelled_another_way():
    labels = ["<=50K", ">50K", ">50K"] * 2
    data = load(DataSettings(), (TARGETS, labels), (TARGETS, ["<=50k.", ">50K.", ">50K"] * 2))
    assert_array_equal(data.test.labels, data.train.labels)
    assert "'<=50k.', '>50K.' are read as '<=50K', '>50K'" in data.notes[0]
    with pytest.raises(UserError, match=r"'a\.' is not in the training set"):
        load(DataSettings(), (TARGETS, ["a", "A"] * 3), (TARGETS, ["a.", "A"] * 3))


def test_one_hot_targets():
    keys = DataSettings(task="classification")
    hot, plain = (load(keys, (TARGETS, y), (TARGETS, y)) for y in (ONE_HOT, ONE_HOT.argmax(axis=1)))
    assert (hot.classes, hot.targets) == (plain.classes, plain.targets)
    assert_array_equal(hot.test.y, plain.test.y)
    assert "are one-hot, and are regressed" in load(DataSettings(), (TARGETS, ONE_HOT)).notes[0]
    named = pd.DataFrame(ONE_HOT.astype(bool), columns=["oak", "ash", "elm"])
    data = load(keys, (TARGETS, named), (TARGETS, named[["elm", "oak", "ash"]]))
    assert [data.classes[i] for i in data.test.labels] == named.idxmax(axis=1).tolist()
    with pytest.raises(UserError, match="row index 3 is not one-hot"):
        load(keys, (TARGETS, ONE_HOT[:, [0, 2]]))


FAULTS = [
    (with_labels(1, 2.5), {"task": "parity"}, "line 3, column 'kind': 2.5 is neither even nor odd"),
    (with_labels("a", "a"), {}, "column 'kind': every row has the class 'a'"),
    (with_labels(2, 4), {"task": "parity"}, "every row has the class 'even'"),
    (
        with_labels(*"aabbc"),
        {"test_path": None},
        "line 6, column 'kind'.*only row of the class 'c'",
    ),
    (CLEAN, {"target": ("a", "b"), "task": "classification"}, "has 2 targets"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
