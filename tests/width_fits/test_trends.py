"""Whether a quantity grows with width, holds or falls."""

import math

import numpy as np
import pytest
from scipy import stats
from width_series import WIDTHS

from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries


@pytest.mark.parametrize(("power", "trend"), [(0.5, "grows"), (0.1, "holds"), (-0.5, "falls")])
def test_a_clean_power_has_exactly_one_trend(power, trend):
    exponent = trends.fit(WidthSeries(WIDTHS, WIDTHS**power, 0.02 * WIDTHS**power, 16))
    assert exponent.value == pytest.approx(power)
    assert [name for name in ("grows", "holds", "falls") if getattr(exponent, name)] == [trend]


def test_scatter_beyond_the_errors_sets_the_interval():
    values = np.array([1.0, 2, 0.7, 1.5, 1.2])
    line = stats.linregress(np.log(WIDTHS), np.log(values))
    exponent = trends.fit(WidthSeries(WIDTHS, values, 1e-4 * values, 16))
    assert exponent.high == pytest.approx(line.slope + stats.t.ppf(0.975, 30) * line.stderr)


def test_there_is_no_exponent_from_two_widths_or_a_zero():
    series = WidthSeries(WIDTHS, np.arange(5.0), np.full(5, 0.1), 16)
    assert math.isnan(trends.fit(series).value)
    assert math.isnan(trends.fit(series.without_narrowest(3)).value)
