"""What `gibbs_information` takes as classes."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import gibbs_information

ACTIVATIONS = np.random.default_rng(0).normal(size=(120, 5))
CLASSES = np.arange(120) % 3
REAL = np.random.default_rng(1).normal(size=120)
WORDS = np.array(["ash", "elm", "oak"])[CLASSES].tolist()

SAME_CLASSES = {
    "column": CLASSES[:, None],
    "frame": pd.DataFrame({"kind": WORDS}),
    "whole floats": CLASSES - 1.0,
    "a few fractions": CLASSES / 2,
    "categories": pd.Series(WORDS, dtype="category"),
}
MEASUREMENTS = {
    "float64": REAL,
    "column": REAL[:, None],
    "rounded": REAL.round(1),
    "objects": REAL.astype(object),
    "bfloat16": REAL.astype(ml_dtypes.bfloat16),
}


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, message: messages.append(message))
    return messages


@pytest.mark.parametrize("form", SAME_CLASSES)
def test_forms_of_the_same_classes(form, warnings):
    layer = gibbs_information(ACTIVATIONS, SAME_CLASSES[form])
    assert layer == gibbs_information(ACTIVATIONS, CLASSES)
    assert 0 < layer.i_yt < layer.i_xt / 10
    assert not warnings


@pytest.mark.parametrize("form", MEASUREMENTS)
def test_real_valued_labels_are_refused(form):
    with pytest.raises(UserError, match=r"real-valued.*bins"):
        gibbs_information(ACTIVATIONS, MEASUREMENTS[form])


def test_a_few_real_values_that_do_not_repeat_are_refused():
    with pytest.raises(UserError, match="real-valued: 6 points have 6"):
        gibbs_information(ACTIVATIONS[:6], REAL[:6])


def test_whole_labels_that_do_not_repeat_get_a_warning(warnings):
    layer = gibbs_information(ACTIVATIONS, 1000 + np.arange(120))
    assert layer.i_yt == pytest.approx(layer.i_xt)
    assert "120 of 120 labels occur only once" in warnings[0]


@pytest.mark.parametrize(
    "labels",
    [
        [*CLASSES[:-1], np.nan],
        [*WORDS[:-1], np.nan],
        [*WORDS[:-1], None],
        pd.array([*WORDS[:-1], None], dtype="string"),
        np.ma.array(CLASSES, mask=np.arange(120) == 119),
    ],
)
def test_a_missing_label_is_no_class(labels):
    with pytest.raises(UserError, match=r"labels\[119\] is missing"):
        gibbs_information(ACTIVATIONS, labels)


def test_one_hot_rows_are_told_the_cure():
    with pytest.raises(UserError, match=r"\(120, 3\).*argmax"):
        gibbs_information(ACTIVATIONS, np.eye(3)[CLASSES])
