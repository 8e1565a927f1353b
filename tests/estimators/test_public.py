"""The estimators on a user's own arrays."""

import dataclasses
import math
import pickle

import numpy as np
import pytest

from ntk_vs_finite import UserError, estimators


def values(result):
    """The numbers of a result, without its standard errors."""
    return dataclasses.astuple(result)[:-1]


def errors(result):
    return dataclasses.astuple(result.stderr)


@pytest.mark.parametrize(("members", "outputs"), [(16, 10), (16, 1), (21, 3)])
def test_pure_noise_carries_no_information(members, outputs):
    """The plain estimate is about 0.35 for 16 members with 10 outputs."""
    draws = np.random.default_rng(0).normal(size=(4, members, 64, outputs))
    trials = [estimators.i_zx(noise) for noise in draws]
    error = np.mean([errors(trial) for trial in trials], axis=0)
    bias = np.mean([values(trial) for trial in trials], axis=0)
    assert (np.abs(bias) < 1.5 * error).all() and (error < 0.05).all()


def test_i_zx_of_few_members_is_that_of_their_distribution():
    """Two inputs whose outputs are N(±1, 1) give 0.3368 nats, by the binary Gaussian channel."""
    mean = np.resize([-1.0, 1.0], 64)
    draws = mean + np.random.default_rng(0).normal(size=(12, 8, 64))
    assert np.mean([estimators.i_zx(z).lower for z in draws]) == pytest.approx(0.3368, abs=0.03)


def assert_errors_are_the_spread(trials):
    claimed = np.sqrt(np.mean(np.square([errors(trial) for trial in trials]), axis=0))
    np.testing.assert_allclose(
        claimed, np.std([values(trial) for trial in trials], axis=0, ddof=1), rtol=0.25
    )


def test_the_errors_of_i_zx_are_its_spread_over_ensembles():
    draws = np.random.default_rng(0).normal(size=(80, 24, 6)) + np.arange(6)
    assert_errors_are_the_spread([estimators.i_zx(outputs) for outputs in draws])


def test_the_errors_of_gibbs_information_are_its_spread_over_samples():
    rng, trials = np.random.default_rng(0), []
    for labels in rng.integers(3, size=(80, 150)):
        activations = rng.normal(size=(150, 3)) + 1.5 * np.eye(3)[labels]
        trials.append(estimators.gibbs_information(activations, labels))
    assert_errors_are_the_spread(trials)


def test_results_are_frozen_and_keep_their_errors_when_pickled():
    bounds = estimators.i_zx(np.random.default_rng(0).normal(size=(5, 4)))
    assert pickle.loads(pickle.dumps(bounds)).stderr.upper == bounds.stderr.upper > 0
    with pytest.raises(dataclasses.FrozenInstanceError):
        bounds.lower = 0


def test_without_labels_there_is_only_the_information_about_the_input():
    layer = estimators.gibbs_information(np.random.default_rng(0).normal(size=(5, 4)))
    assert layer.i_xt > 0 and layer.stderr.i_xt > 0
    assert values(layer)[1:] == errors(layer)[1:] == (None, None)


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


def test_the_growth_for_each_doubling_of_the_width():
    widths = np.array([10, 40, 160])
    growth = estimators.growth_per_doubling(widths, np.log(widths) / 2, [0.1] * 3)
    assert (growth.value, growth.stderr) == pytest.approx((math.log(2) / 2, 0.1 / 8**0.5))
    with pytest.raises(UserError, match="at least three"):
        estimators.growth_per_doubling([8, 8, 16], [1, 1, 2], [0.1] * 3)
