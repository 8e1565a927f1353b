"""The bounds on I(Z;X|D) for given Gaussians."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from ntk_vs_finite import estimators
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


def test_the_observed_information_of_real_outputs_against_direct_integration():
    rng = np.random.default_rng(0)
    mean, variance = rng.normal(0, 2, 5), rng.uniform(0, 2, 5) * [0, 1, 1, 1, 1]
    grid = np.linspace(-25, 25, 20001)
    densities = stats.norm.pdf(grid, mean[:, None], np.sqrt(variance + 1)[:, None])
    expected = np.trapezoid(special.rel_entr(densities, densities.mean(0)).mean(0), grid)
    observed = mixture.i_zx_observed(Gaussian(mean[:, None], variance), seed=0)
    assert observed.value == pytest.approx(expected, abs=1e-5)


def test_the_observed_information_of_classes_against_direct_integration():
    """The logit of each of three points is normal over the members."""
    mean, grid = np.array([-2.0, 0.3, 3.0]), np.linspace(-15, 15, 3001)
    first = np.trapezoid(stats.norm.pdf(grid, mean[:, None]) * special.expit(grid), grid)
    joint = np.column_stack([first, 1 - first]) / 3
    expected = special.rel_entr(joint, np.outer(joint.sum(1), joint.sum(0))).sum()
    drawn = special.expit(np.random.default_rng(0).normal(mean, 1, (20_000, 3)))
    observed = estimators.i_zx_observed(np.stack([drawn, 1 - drawn], -1), probabilities=True)
    assert abs(observed.value - expected) < 3 * observed.stderr < 0.005
