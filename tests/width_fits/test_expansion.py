"""The extrapolation `a + b/width`."""

import numpy as np
import pytest
from width_series import WIDTHS, noisy_series

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.width_fits import expansion
from ntk_vs_finite.width_fits.series import WidthSeries


def test_it_is_least_squares_with_a_variance_that_falls_with_width():
    series = noisy_series(2 + 30 / WIDTHS, WIDTHS**-0.5, np.random.default_rng(0))
    b, a = np.polyfit(1 / WIDTHS, series.values, 1, w=WIDTHS**0.5)
    limit, coefficient = expansion.fit(series)
    assert (limit.value, coefficient.value) == pytest.approx((a, b))
    assert expansion.limit_weights(WIDTHS) @ series.values == pytest.approx(a)


def test_the_errors_widen_to_the_scatter_about_the_law():
    values = np.array([1.0, 1.3, 0.8, 1.1, 0.9])
    covariance = np.polyfit(1 / WIDTHS, values, 1, w=WIDTHS**0.5, cov=True)[1]
    limit, coefficient = expansion.fit(WidthSeries(WIDTHS, values, np.full(5, 1e-3), 16))
    assert (coefficient.stderr, limit.stderr) == pytest.approx(np.diag(covariance) ** 0.5)


def test_an_error_that_all_widths_share_moves_only_the_limit():
    by_width = {width: Estimate(2 + 30 / width, np.array([0.3, -0.4])) for width in WIDTHS}
    limit, coefficient = expansion.fit(WidthSeries.from_estimates(by_width, 2))
    assert (limit.stderr, coefficient.stderr) == pytest.approx((0.5, 0), abs=1e-9)
