"""The message for a faulty cell says where it is and what is wrong with it."""

import pytest
from data_samples import CLEAN, EUROPEAN, with_cell, with_labels

from ntk_vs_finite.errors import UserError

FAULTS = [
    (with_cell(""), {}, "line 6, column 'b': the cell is empty"),
    (with_cell("many"), {}, "line 6, column 'b': 'many' is not a number"),
    (with_cell("1_0"), {}, "line 6, column 'b': '1_0' is not a number"),
    *[
        (with_cell(cell), {}, f"line 6, column 'b': '{cell}' is not a finite number")
        for cell in ("NaN", "-inf", "1e999", "NA")
    ],
    (with_cell("-99"), {"options": {"na_values": ["-99"]}}, "line 6, column 'b'"),
    ('n,a,y\n"two\nlines",1,2\nok,x,3\n', {"drop": ("n",)}, "line 4, column 'a'"),
    (CLEAN.replace("2.5", "high"), {}, "line 4, column 'y': 'high'.*data.task=classification"),
    (EUROPEAN.replace("1e3", "1.000"), {}, "line 4, column 'b': '1.000'.*'thousands'"),
    (with_labels("10%", "20%", "10%"), {}, "line 2, column 'kind': '10%' is not a number"),
    (with_labels("a", "", "b"), {}, "line 3, column 'kind': the cell is empty"),
    (with_labels("a", "nan", "b"), {}, "line 3, column 'kind': 'nan' is not a finite"),
    *[
        (with_labels("a", mark, "b", mark), {}, "line 3, column 'kind': .* counts as missing")
        for mark in ("?", "#N/A")
    ],
    (with_labels(0, "?", 1, "?"), {"task": "classification"}, "line 3, column 'kind': '.' is not"),
    (with_labels(0, 1, "l"), {"task": "classification"}, "line 4, column 'kind': 'l' is not"),
    (with_labels("a", "b"), {"task": "regression"}, "line 2, column 'kind': 'a' is not a number"),
]


@pytest.mark.parametrize(("text", "keys", "message"), FAULTS, ids=[f[2] for f in FAULTS])
def test_an_error_names_the_file_and_the_fault(read_table, text, keys, message):
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(text, **keys)
