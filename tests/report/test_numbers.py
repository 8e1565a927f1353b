"""How the report writes numbers."""

import math
import types

import pytest

from ntk_vs_finite.report import numbers


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.000753, 0.036, "0.001 ± 0.036"),
        (-0.0001, 0.036, "0.000 ± 0.036"),
        (4321.6, 123.4, "4,322 ± 123"),
        (1.0, 0.0, "1 ± 0"),
        (0.12345678, 9e-7, "0.1234568 ± 9e-07"),
        (3.14159e-7, 2.5e-8, "3.142e-07 ± 2.5e-08"),
        (0.12345, math.nan, "0.123"),
    ],
)
def test_a_value_is_given_as_finely_as_its_error(value, error, text):
    assert numbers.with_error(value, error) == text


@pytest.mark.parametrize(
    ("low", "needed", "high", "text"),
    [
        (32, 32, 32, "32 or less"),
        (32, 32, 121, "32 or less (at most 130)"),
        (40, 41, 41, "41 (40 to 41)"),
    ],
)
def test_a_width_is_an_upper_bound_only_as_far_as_its_interval_allows(low, needed, high, text):
    verdict = types.SimpleNamespace(width_low=low, width_needed=needed, width_high=high)
    assert numbers.width_needed(verdict) == text
