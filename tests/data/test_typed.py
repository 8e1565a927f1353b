"""Comments in ARFF files, counters with gaps, and numbers with units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from support import DATA

from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load
from ntk_vs_finite.errors import UserError

CASES = DATA / "cases"


def read(path, **keys):
    return load(DataSettings("file", str(path), str(path), **keys))


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(columns, **keys):
        frame = pd.DataFrame(columns)
        frame.assign(y=np.sin(np.arange(len(frame)))).to_csv(tmp_path / "t.csv", index=False)
        return read(tmp_path / "t.csv", **keys)

    return read_columns


def test_a_comment_after_an_attribute():
    data = read(CASES / "commented.arff")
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
    data = read(tmp_path / "t.arff", standardize=False)
    assert data.classes == ('it"s 5% rye', "oats % rye", "wheat")
    assert_array_equal(
        data.train.x.T, [[1.5, 2, 3, 4], [0, 1, 0, 1], [1, 0, 1, 0], range(2020, 2024)]
    )


def test_a_counter_with_a_gap():
    [note] = read(CASES / "counter-with-gap.csv").notes
    assert "'row.names' counts the rows" in note


WITH_GAPS = np.delete(np.arange(1, 31), [3, 4, 11, 25])
SHUFFLED = np.random.default_rng(0).permutation(WITH_GAPS)


@pytest.mark.parametrize(
    ("name", "values", "counts"),
    [
        ("n", WITH_GAPS, True),
        ("n", WITH_GAPS[::-1], True),
        ("n", SHUFFLED, True),
        ("n", [1, 2, 3, 4, 101, 102, 103], True),
        ("n", [1, 2, None, 4, 5, 6, 7], True),
        ("rownames", [907, 15, 4410, 262, 78], True),
        ("price", [15, 78, 262, 907, 4410], False),
        ("rooms", [3, 1, 5, 2, 6, 4], False),
        ("month", [*range(1, 13)] * 3, False),
        ("depth", WITH_GAPS + 0.5, False),
    ],
)
def test_other_counters(read_columns, name, values, counts):
    notes = read_columns({name: values, "b": np.cos(range(len(values)))}, missing="mean").notes
    assert any(f"{name!r} counts the rows" in note for note in notes) == counts


def test_numbers_typed_with_a_unit():
    with pytest.raises(UserError, match=r"'depth': '58 cm'.*number with a unit") as error:
        read(CASES / "typed-units.csv")
    assert "an id" not in str(error.value)
    assert "drop" not in str(error.value).partition("'depth'")[2]


@pytest.mark.parametrize("numbers", [range(5, 17), [5, 10, 20] * 4], ids=["distinct", "repeated"])
@pytest.mark.parametrize(
    "form",
    [
        "{} cm",
        "{}mg",
        "{}V",
        "{}%",
        "{} %",
        "${}",
        "-€ {}.50",
        "USD {}",
        "{} °C",
        "{} m/s",
        "{} m²",
    ],
)
def test_units_currencies_and_percent_signs(read_columns, form, numbers):
    columns = {"a": [form.format(number) for number in numbers]}
    with pytest.raises(UserError, match=r"'a'.*with a unit.*12 such.*data\.categorical if"):
        read_columns(columns)
    with pytest.raises(UserError, match=r"'a'.*with a unit.*data\.task=classification if"):
        read_columns(columns, target=("a",))
    assert read_columns(columns, categorical=("a",)).train.x.shape[1] == len(set(numbers))
    classes = read_columns(columns, target=("a",), task="classification").classes
    assert len(classes) == len(set(numbers))


@pytest.mark.parametrize("cells", [["5 kg", "300 g", "2 kg", "40 g"], [1, 2, "3 kg", 4]])
def test_mixed_units(read_columns, cells):
    with pytest.raises(UserError, match=r"kg' is not a number alone, but a number with a unit"):
        read_columns({"a": cells * 2})


@pytest.mark.parametrize(
    "codes",
    [
        ["1st", "2nd", "3rd", "4th", "5th", "6th"],
        ["2WD", "4WD"],
        ["1A", "2A", "3A", "1B", "2B", "3B"],
        ["12 Elm Road", "3 High Street", "40 Mill Lane"],
        ["10-19", "20-29", "30-39"],
    ],
)
def test_codes_that_begin_with_a_digit_are_categories(read_columns, codes):
    assert read_columns({"a": codes * 3}).train.x.shape[1] == len(codes)


def test_no_break_spaces_in_the_header(tmp_path):
    (tmp_path / "t.arff").write_text((CASES / "commented.arff").read_text().replace(" ", "\xa0"))
    assert_array_equal(read(tmp_path / "t.arff").train.x, read(CASES / "commented.arff").train.x)
