"""Intervals from the scatter about a law cover the truth as often as they claim."""

import numpy as np
import pytest

from ntk_vs_finite.width_fits import scatter, trends
from ntk_vs_finite.width_fits.power_law import PredictedExponent
from ntk_vs_finite.width_fits.series import WidthSeries

WIDTHS, TRIALS = 64.0 * 2 ** np.arange(5), 400


def single_networks(values):
    return [WidthSeries(WIDTHS, row, np.full(5, np.nan), 3) for row in values]


def noise():
    return np.random.default_rng(0).normal(size=(TRIALS, 5))


def test_an_exponent_and_a_distances_width_are_covered():
    series = single_networks(2 / np.sqrt(WIDTHS) * np.exp(0.15 * noise() - 0.15**2))
    exponents = map(trends.fit, series)
    assert np.mean([e.low < -0.5 < e.high for e in exponents]) == pytest.approx(0.95, abs=0.03)
    laws = [law for s in series if (law := scatter.fit_distance(s, 0.02, PredictedExponent(-0.5)))]
    assert len(laws) > 0.85 * TRIALS
    covered = [law.width_low < 10_000 < law.width_high for law in laws]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


def test_an_average_is_named_only_if_it_stands_out_and_falls():
    def laws(values):
        return [law for s in single_networks(values) if (law := scatter.fit_average(s, 0.01))]

    clear = laws(50 / WIDTHS + 0.3 * noise() / np.sqrt(WIDTHS))
    covered = [law.width_low < 5000 < law.width_high for law in clear]
    assert len(clear) == TRIALS and np.mean(covered) == pytest.approx(0.95, abs=0.03)
    assert len(laws(noise() / np.sqrt(WIDTHS))) < 0.08 * TRIALS
    assert len(laws(noise())) < 0.08 * TRIALS
    assert not laws(1 + 0.01 * noise())
