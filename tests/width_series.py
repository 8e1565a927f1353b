"""Simulated measurements at several widths, for the tests of the fits."""

import numpy as np

from ntk_vs_finite.width_fits.series import WidthSeries

WIDTHS = np.array([32.0, 64, 128, 256, 512])


def noisy_series(truth, spread, rng, members=16):
    """Each width's mean over members that scatter about `truth`, with its standard error."""
    values = rng.normal(truth, spread, (members, len(WIDTHS)))
    return WidthSeries(WIDTHS, values.mean(0), values.std(0, ddof=1) / members**0.5, members)
