"""The bounds on I(Z;X|D) for given Gaussians."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from ntk_vs_finite.estimators import mixture
from ntk_vs_finite.estimators.gaussian import Gaussian


def test_i_zx_against_adaptive_integration():
    """Components of very different widths, one of them far from the rest."""
    mean, deviation = np.array([0.0, 0.01, 1.0, 9.0]), np.array([0.004, 1.0, 0.3, 2.0])

    def term(t, i, others):
        log_p = stats.norm.logpdf(mean[i] + deviation[i] * t, mean, deviation)
        mixture = np.logaddexp.reduce(log_p[others]) - math.log(len(others))
        return stats.norm.pdf(t) * (log_p[i] - mixture)

    def bound(leave_out):
        spike = [(mean[0] + s * deviation[0] - mean) / deviation for s in (-5, 5)]
        return sum(
            integrate.quad(term, -9, 9, (i, others), points=[s[i] for s in spike], limit=200)[0] / 4
            for i in range(4)
            for others in [[j for j in range(4) if j != i or not leave_out]]
        )

    bounds = mixture.i_zx(Gaussian(mean[:, None], deviation**2), seed=0)
    assert [b.value for b in bounds] == pytest.approx([bound(False), bound(True)], rel=1e-3)
