"""The means over a sweep's seeds."""

import itertools

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.sweeps import averaging


def table(values, **columns):
    same = {"ensemble": "trained", "weight_variance": 1.0, "width": 8, "step": 5, "tau": 1.0}
    same |= {"split": "test", "layer": np.nan, "quantity": "loss", "stderr": 0.1, "unit": "u"}
    return pd.DataFrame(same | columns | {"value": values})


def test_seeds_that_reach_one_tau_in_different_steps_are_averaged():
    results = table([1.0, 2, 6, 7, 9], step=[5, 6, 7, 1, 3], tau=[1, 1, 1, np.nan, np.nan])
    averaged = averaging.over_seeds(results.assign(seed=[0, 1, 2, 0, 0]), [], ["seed"])
    np.testing.assert_allclose(averaged.value, [3, 7, 9])
    np.testing.assert_allclose(averaged.stderr, [(7 / 3) ** 0.5, np.nan, np.nan])
    np.testing.assert_array_equal(averaged[["step", "runs"]], [[np.nan, 3], [1, 1], [3, 1]])


def test_the_error_over_two_crossed_seeds_is_the_spread_of_their_mean():
    """Runs that share a seed share its luck. They are not independent."""
    rng, trials = np.random.default_rng(0), 2000
    shapes = [(trials, 4, 1), (trials, 1, 5), (trials, 4, 5)]
    values = sum(rng.normal(size=shape) for shape in shapes)
    trial, seed, split = np.transpose(list(itertools.product(*map(range, values.shape))))
    results = table(values.ravel(), trial=trial, seed=seed, split_seed=split)
    averaged = averaging.over_seeds(results, ["trial"], ["seed", "split_seed"])
    assert np.square(averaged.stderr).mean() == pytest.approx(1 / 4 + 1 / 5 + 1 / 20, rel=0.05)
