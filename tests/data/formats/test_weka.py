"""Weka's ARFF files."""

import pytest
from data_samples import CASES, PLOTS_ARFF, load_as_both_splits
from numpy.testing import assert_array_equal

from ntk_vs_finite.data import disk
from ntk_vs_finite.errors import UserError

SPARSE = "@relation r\n@attribute a real\n@attribute b {1,2,3}\n@attribute c {10,2}\n@data\n"


def test_arff_s_sparse_rows_and_nominal_numbers(read_file, tmp_path, monkeypatch):
    rows = "{0 1.5}\n{1 3, 2 2}\n{0 -1, 1 2}\n{2 2}\n"
    data = read_file(SPARSE + rows, "t.arff", test_path=str(tmp_path / "t.arff"), standardize=False)
    assert data.train.x.tolist() == [[1.5, 1, 0, 0], [0, 0, 0, 1], [-1, 0, 1, 0], [0, 1, 0, 0]]
    assert (data.classes, data.train.labels.tolist()) == (("2", "10"), [1, 0, 1, 0])
    monkeypatch.setattr(disk, "SIZE_LIMIT", 1000)
    with pytest.raises(UserError, match="unpacks to"):
        read_file(SPARSE + "{}\n" * 100, "t.arff")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            PLOTS_ARFF.replace("sand,yes,593", "?,yes,?"),
            r"(?s)line 9, column 'soil'.*'rain mm'.*missing",
        ),
        (PLOTS_ARFF.replace("sand,yes,593", "5%,yes,593"), "line 9"),
        (PLOTS_ARFF.replace("sand,yes,593", "sand,yes,593,1"), "line 9"),
        (PLOTS_ARFF[:60], "is truncated"),
    ],
    ids=range(4),
)
def test_arff_faults(read_file, text, message):
    with pytest.raises(UserError, match=message):
        read_file(text, "t.arff")


def test_a_comment_after_an_attribute():
    data = load_as_both_splits(CASES / "commented.arff")
    assert (data.train.x.shape, data.classes) == ((10, 1), ("good", "poor"))


@pytest.mark.parametrize("comment", [" % it's {odd}, no?", '% "a', "\t%\t5%"])
def test_a_comment_may_end_any_line(tmp_path, comment):
    lines = [
        "@relation plots",
        "@attribute 'wet %' integer",
        "@attribute slope {5%,10%}",
        "@attribute sown date 'yyyy'",
        "@attribute crop string",
        "",
        "@data",
        "1.5,5%,2020,'oats % rye'",
        '2,10%,2021,"it\\"s 5% rye"',
        "{0 3, 1 5%, 2 2022, 3 wheat}",
        "4,10%,2023,wheat",
    ]
    (tmp_path / "t.arff").write_text("".join(f"{line}{comment}\n" for line in lines))
    data = load_as_both_splits(tmp_path / "t.arff", standardize=False)
    assert data.classes == ('it"s 5% rye', "oats % rye", "wheat")
    assert_array_equal(
        data.train.x.T, [[1.5, 2, 3, 4], [0, 1, 0, 1], [1, 0, 1, 0], range(2020, 2024)]
    )


def test_no_break_spaces_in_the_header(tmp_path):
    (tmp_path / "t.arff").write_text((CASES / "commented.arff").read_text().replace(" ", "\xa0"))
    assert_array_equal(
        load_as_both_splits(tmp_path / "t.arff").train.x,
        load_as_both_splits(CASES / "commented.arff").train.x,
    )
