"""The error of a sampled limit in the width needed."""

import numpy as np
import pytest

from ntk_vs_finite.analysis.verdicts.sampling import SharedError
from ntk_vs_finite.width_fits.gap_laws import GapLaw
from ntk_vs_finite.width_fits.series import WidthSeries

WIDTHS = np.array([16.0, 32.0, 64.0, 128.0])


def test_an_error_that_all_widths_share_widens_the_interval_in_full():
    gaps = WidthSeries(WIDTHS, 1 / WIDTHS, 0.1 / WIDTHS, members=8)
    law = GapLaw(1.0, fitted_from=16, width_needed=1000, width_low=1000, width_high=1000)
    widened = SharedError({w: 0.1 / w for w in WIDTHS}, 32, False).widened(law, gaps)
    assert (widened.width_low, widened.width_high) == pytest.approx((800, 1200))


def test_more_draws_are_asked_for_only_where_the_limit_is_what_blurs_the_gap():
    error = SharedError(dict.fromkeys(WIDTHS, 0.01), 32, False)
    blurred = WidthSeries(WIDTHS, np.zeros(4), np.full(4, 0.011), members=8)
    assert "infinite.draws=512 " in error.advice(blurred, target=0.011)
    assert not error.advice(blurred, target=0.1)
    assert not error.advice(WidthSeries(WIDTHS, np.zeros(4), np.full(4, 0.1), 8), target=0.011)
