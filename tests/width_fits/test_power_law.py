"""The power law with a free exponent."""

import math

import numpy as np
import pytest
from width_series import WIDTHS, noisy_series

from ntk_vs_finite.width_fits import power_law


@pytest.mark.parametrize("exponent", [-0.5, -1.0])
def test_the_interval_covers_the_true_exponent(exponent):
    rng, truth = np.random.default_rng(0), -3 * WIDTHS**exponent
    fits = [power_law.fit(noisy_series(truth, -0.4 * truth, rng)) for _ in range(300)]
    fits = [fit for fit in fits if not fit.verdict]
    assert len(fits) > 285
    assert 0.92 < np.mean([f.exponent_low <= exponent <= f.exponent_high for f in fits]) < 0.995
    assert np.mean([f.exponent for f in fits]) == pytest.approx(exponent, abs=0.02)


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    fits = [power_law.fit(noisy_series(0, WIDTHS**-0.5, rng)) for _ in range(300)]
    assert np.mean([math.isnan(fit.exponent) for fit in fits]) > 0.99
    assert {fit.verdict for fit in fits} == {power_law.NOISE, power_law.FEW_CLEAR}
