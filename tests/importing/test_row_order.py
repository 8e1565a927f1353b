"""How the checks of row order judge sound and shuffled ensembles of many kinds."""

import itertools

import numpy as np
import pytest

from benchmarks.numpy_networks import SETUPS, refusal, shuffled, train
from ntk_vs_finite.estimators import permutation


@pytest.mark.parametrize("name", SETUPS)
def test_sound_records_are_accepted(name):
    assert refusal(SETUPS[name], *train(SETUPS[name], seed=0)) is None


@pytest.mark.parametrize("name", ["plain", "classes", "centred", "adam"])
@pytest.mark.parametrize("when", ["call", "member", "once"])
def test_shuffled_rows_are_refused_with_no_kernel(name, when):
    data, record = train(SETUPS[name], seed=0)
    for names, blamed in (
        (["test"], "the test outputs"),
        (["train"], "the train outputs"),
        (["train", "test"], "outputs"),
        (["hidden"], "hidden"),
    ):
        assert blamed in refusal(SETUPS[name], data, shuffled(record, names, when))


def test_the_variance_of_a_correlation_is_that_over_all_orders():
    a, b = np.random.default_rng(0).normal(size=(2, 6, 3))
    each = [permutation.agreement(a[list(p)], b) for p in itertools.permutations(range(6))]
    variance = np.var([found.correlation for found in each])
    assert variance == pytest.approx(1 / each[0].samples)
    assert max(found.correlation for found in each) <= permutation.best_correlation(a, b)


def test_mantels_score_is_standardised_over_all_orders():
    x, z = np.random.default_rng(0).normal(size=(2, 6, 3))
    each = [permutation.mantel_score(x @ x.T, z[list(p)]) for p in itertools.permutations(range(6))]
    assert (np.mean(each), np.var(each)) == pytest.approx((0, 1), abs=1e-9)
