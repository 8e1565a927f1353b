"""Power laws through values and bounds."""

import math

import numpy as np
import pytest

from ntk_vs_finite.width_fits import bounded
from ntk_vs_finite.width_fits.bounded import Point


def test_without_bounds_it_is_weighted_least_squares():
    x, y, margins = np.array([[1, 2, 4, 8], [50, 130, 290, 900], [0.3, 0.2, 0.4, 0.5]])
    law = bounded.fit([Point(*point) for point in zip(x, y, margins, margins, strict=True)])
    (slope, intercept), covariance = np.polyfit(
        np.log(x), np.log(y), 1, w=1 / np.hypot(margins, 0.1), cov="unscaled"
    )
    reach = math.sqrt(covariance[0, 0])
    assert law.exponent == pytest.approx((slope, slope - reach, slope + reach), abs=0.003)
    assert law.coefficient == pytest.approx(math.exp(intercept), rel=0.01)


def test_a_bound_counts_only_where_the_law_breaks_it():
    steep = [Point(4, 160, 0.1, 0.1), Point(8, 640, 0.1, 0.1)]  # The law gives 10 at x = 1.
    assert bounded.fit([Point(1, 32, math.inf, 0), *steep]).exponent.value == pytest.approx(2)
    assert bounded.fit([Point(1, 2, math.inf, 0), *steep]).exponent.value > 2.5


def test_bounds_alone_give_at_most_one_end():
    value, low, high = bounded.fit([Point(1, 32, math.inf, 0), Point(4, 512, 0.1, 0.1)]).exponent
    assert math.isnan(value) and 1.8 < low < 2 and high == math.inf
    neither = bounded.fit([Point(1, 32, math.inf, 0), Point(4, 32, math.inf, 0)])
    assert not np.isfinite(neither.exponent).any()


def test_points_that_follow_no_power_law_widen_the_interval():
    bent = bounded.fit([Point(x, y, 0.01, 0.01) for x, y in ((1, 1), (2, 4), (4, 1))])
    assert bent.exponent.high > 1
