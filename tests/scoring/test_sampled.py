"""The errors of a limit that is estimated from groups of draws."""

import numpy as np
import pytest

from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring import sampled
from ntk_vs_finite.scoring.quantities import Key

LOSS = Key("loss", "test")


def scores(whole, groups, narrower=None):
    return sampled.Replicates(whole, groups, narrower).map(lambda value: {LOSS: Estimate(value)})


def test_the_error_is_that_of_the_groups_mean_together_with_the_bias_of_their_width():
    groups = [1.0, 2.0, 3.0, 6.0]
    noise = np.std(groups, ddof=1) / 2
    limit = {LOSS: Estimate(3.0)}
    assert sampled.with_errors(limit, scores(3.0, groups))[LOSS].stderr == pytest.approx(noise)
    biased = sampled.with_errors(limit, scores(3.0, groups, narrower=9.0))[LOSS]
    assert biased.stderr == pytest.approx(np.hypot(noise, 2.0))


def test_the_error_that_a_limit_shares_with_its_twins_cancels_in_the_corrected_value():
    limit = sampled.with_errors({LOSS: Estimate(2.0)}, scores(2.0, [1.0, 3.0]))[LOSS]
    twins = sampled.with_errors({LOSS: Estimate(5.0)}, scores(5.0, [4.0, 6.0]))[LOSS]
    gap = Estimate(7.0) - twins
    assert gap.stderr == pytest.approx(1.0)
    assert (limit + gap).stderr == pytest.approx(0.0)


def test_a_distance_is_free_of_the_twins_noise_and_keeps_the_error_that_members_share():
    rng, estimates = np.random.default_rng(0), []
    for _ in range(100):
        members = 0.1 * rng.standard_normal((16, 200, 1))
        groups = list(0.1 * np.sqrt(8) * rng.standard_normal((8, 1, 200, 1)))
        estimates.append(sampled.distance(members, sampled.Replicates(np.mean(groups, 0), groups)))
    values, errors = np.array([(e.value, e.stderr) for e in estimates]).T
    assert values.mean() == pytest.approx(0.1, abs=0.002)  # With the twins' noise it is 0.141.
    assert 0.8 < errors.mean() / values.std() < 1.6
