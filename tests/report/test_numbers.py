"""How the report writes numbers."""

import math

import pytest

from ntk_vs_finite.report import numbers


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.000753, 0.036, "0.001 ± 0.036"),
        (-0.0001, 0.036, "0.000 ± 0.036"),
        (4321.6, 123.4, "4,322 ± 123"),
        (1.0, 0.0, "1 ± 0"),
        (0.12345, math.nan, "0.123"),
    ],
)
def test_a_value_is_given_as_finely_as_its_error(value, error, text):
    assert numbers.with_error(value, error) == text
