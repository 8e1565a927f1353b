"""The error of a sampled limit in the width needed."""

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.tables import rows
from ntk_vs_finite.analysis.verdicts import convergence
from ntk_vs_finite.analysis.verdicts.sampling import SharedError
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import Key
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
    assert "infinite.draws=512." in error.advice(blurred, target=0.011)
    assert not error.advice(blurred, target=0.1)
    assert not error.advice(WidthSeries(WIDTHS, np.zeros(4), np.full(4, 0.1), 8), target=0.011)


@pytest.mark.parametrize("has_floor", [False, True])
def test_no_width_beyond_the_trained_ones_is_named_where_the_kernel_stays_random(has_floor):
    def gap(width):
        errors = np.array([0.02]), 0.0, np.array([0.02])
        distance = {Key("output_rms", "test"): Estimate(1.0, *errors) * width**-0.5}
        return rows.RowBlock("gap", 1.0, int(width), 3, 0.5, distance)

    blocks = [gap(width) for width in WIDTHS]
    errors = rows.limit_errors(blocks).assign(draws=32, has_floor=has_floor)
    table = convergence.verdicts(rows.tabulate(blocks)[0], 8, 0.05, 1.0, limit_errors=errors)
    [verdict] = table.itertuples()
    assert pd.isna(verdict.width_needed) == ("stays random" in verdict.verdict) == has_floor
    assert has_floor or verdict.width_low < 400 * 0.92 < 400 * 1.08 < verdict.width_high
