"""The estimators on a user's own arrays."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, stats

from ntk_vs_finite import UserError, estimators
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


@pytest.mark.parametrize(("members", "outputs"), [(16, 10), (16, 1), (21, 3)])
def test_pure_noise_carries_no_information(members, outputs):
    """The plain estimate is about 0.35 for 16 members with 10 outputs."""
    draws = np.random.default_rng(0).normal(size=(4, members, 64, outputs))
    trials = [estimators.i_zx(noise) for noise in draws]
    error = np.mean([trial.stderr for trial in trials], axis=0)
    assert (np.abs(np.mean(trials, axis=0)) < 1.5 * error).all() and (error < 0.05).all()


def test_i_zx_of_few_members_is_that_of_their_distribution():
    """Two inputs whose outputs are N(±1, 1) give 0.3368 nats, by the binary Gaussian channel."""
    mean = np.resize([-1.0, 1.0], 64)
    draws = mean + np.random.default_rng(0).normal(size=(12, 8, 64))
    assert np.mean([estimators.i_zx(z).lower for z in draws]) == pytest.approx(0.3368, abs=0.03)


def assert_errors_are_the_spread(trials):
    errors = np.sqrt(np.mean(np.square([trial.stderr for trial in trials]), axis=0))
    np.testing.assert_allclose(errors, np.std(trials, axis=0, ddof=1), rtol=0.25)


def test_the_errors_of_i_zx_are_its_spread_over_ensembles():
    draws = np.random.default_rng(0).normal(size=(80, 24, 6)) + np.arange(6)
    assert_errors_are_the_spread([estimators.i_zx(outputs) for outputs in draws])


def test_the_errors_of_gibbs_information_are_its_spread_over_samples():
    rng, trials = np.random.default_rng(0), []
    for labels in rng.integers(3, size=(80, 150)):
        activations = rng.normal(size=(150, 3)) + 1.5 * np.eye(3)[labels]
        trials.append(estimators.gibbs_information(activations, labels))
    assert_errors_are_the_spread(trials)


def test_values_with_errors_are_still_plain_tuples():
    outputs = np.random.default_rng(0).normal(size=(5, 4))
    bounds, layer = estimators.i_zx(outputs), estimators.gibbs_information(outputs)
    (lower, upper), errors = bounds, estimators.i_zx(outputs).stderr
    outputs[:] = 0
    assert bounds == (lower, upper) == estimators.InformationBounds(**bounds._asdict())
    assert repr(bounds) == f"InformationBounds(lower={lower}, upper={upper})"
    assert pickle.loads(pickle.dumps(bounds)).stderr == errors
    assert layer[1:] == layer.stderr[1:] == (None, None)


def test_path_length_of_known_curves():
    angle = np.linspace(0, math.pi / 2, 2000)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    np.testing.assert_allclose(estimators.path_length(3 * circle), 3 * angle, atol=1e-6)
    certain_to_certain = estimators.path_length(circle[:, None] ** 2, probabilities=True)
    assert certain_to_certain[-1] == pytest.approx(math.pi)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: estimators.i_zx(np.ones(5)), r"shape \(members, points"),
        (lambda: estimators.i_zx([[1, 2], [3]]), "Reading outputs as an array"),
        (lambda: estimators.i_zx(np.ones((5, 3))), "All members agree at point 0"),
        (lambda: estimators.path_length([[0, 1], [2, math.nan]]), r"trajectory\[1, 1\] is not"),
        (lambda: estimators.path_length(np.ones((3, 2, 2)), probabilities=True), "sum to 1"),
        (lambda: estimators.gibbs_information(np.ones((3, 2)), [0, 1]), r"shape \(3,\)"),
    ],
)
def test_the_estimators_name_bad_arrays(call, message):
    with pytest.raises(UserError, match=message):
        call()
