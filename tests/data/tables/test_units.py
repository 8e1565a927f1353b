"""Numbers that were typed with a unit, a currency or a percent sign."""

import pytest
from data_samples import CASES, load_as_both_splits

from ntk_vs_finite.errors import UserError


def test_numbers_typed_with_a_unit():
    with pytest.raises(UserError, match=r"'depth': '58 cm'.*number with a unit") as error:
        load_as_both_splits(CASES / "typed-units.csv")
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
