"""The width at which a gap falls to its target."""

import numpy as np
import pytest
from width_series import WIDTHS, noisy_series

from ntk_vs_finite.width_fits import gap_laws
from ntk_vs_finite.width_fits.series import WidthSeries


@pytest.mark.parametrize(
    ("law", "truth", "fit"),
    [
        (2 / np.sqrt(WIDTHS + 10), 1590, lambda gaps: gap_laws.fit_distance(gaps, 0.05, (0.5,))),
        (-40 / (WIDTHS + 10), 790, lambda gaps: gap_laws.fit_average(gaps, 0.05)),
        (40 / WIDTHS - 4000 / WIDTHS**2, 682.8, lambda gaps: gap_laws.fit_average(gaps, 0.05)),
    ],
)
def test_the_interval_covers_the_true_width(law, truth, fit):
    rng = np.random.default_rng(1)
    spread = 0.3 * abs(law[-1]) * (WIDTHS / WIDTHS[-1]) ** -0.5
    laws = [fit(noisy_series(law, spread, rng)) for _ in range(150)]
    assert 0.9 < np.mean([bool(f and f.width_low <= truth <= f.width_high) for f in laws]) < 1
    assert np.median([f.width_needed for f in laws if f]) == pytest.approx(truth, rel=0.05)


def test_a_narrow_width_that_breaks_the_law_is_left_out():
    gaps = 40 / WIDTHS * [5, 1, 1, 1, 1]
    law = gap_laws.fit_distance(WidthSeries(WIDTHS, gaps, 0.01 * gaps, 16), 0.05, (1.0,))
    assert (law.fitted_from, law.width_needed) == pytest.approx((64, 800), rel=0.01)


def test_the_gap_from_an_extrapolated_limit_is_its_second_term():
    law = gap_laws.fit_extrapolated(WidthSeries(WIDTHS, 3 - 40 / WIDTHS, 1 / WIDTHS, 16), 0.05)
    assert (law.coefficient, law.width_needed) == pytest.approx((-40, 800))
    assert 700 < law.width_low < 790 < 810 < law.width_high < 900
