"""The errors and the bias of scored ensembles."""

import numpy as np
import pytest
from support import images, settings, training_setup

from ntk_vs_finite.data import Dataset, Split, load
from ntk_vs_finite.infinite.solution import NetworkSample
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import Scorer


def test_the_errors_of_two_sampled_accuracies_do_not_cancel_in_their_gap():
    setup = training_setup({"finite.objective": "cross_entropy"})
    data = load(settings({}).data, images(30, 2, 3), images(30, 2, 3, seed=1))
    train, test = np.random.default_rng(0).normal(size=(2, 16, 30, 3))
    draws = NetworkSample(train, test, np.ones(16), np.ones(16), test)
    [scores] = Scorer(data, setup.recipe, 0).score_limit([draws], {})

    right = train.argmax(-1) == data.train.labels, test.argmax(-1) == data.test.labels
    gaps, gap = right[0].mean(1) - right[1].mean(1), scores[Key("gen_gap", "test")]
    assert (gap.value, gap.stderr) == pytest.approx((gaps.mean(), gaps.std(ddof=1) / 4))


def test_members_that_are_pure_noise_carry_no_information():
    rng, points = np.random.default_rng(0), Split(np.zeros((64, 1)), np.ones((64, 10)), None)
    scorer = Scorer(Dataset(points, points, "noise"), training_setup({}).recipe, seed=0)
    start, now = ({s: rng.normal(size=(16, 64, 10)) for s in ("train", "test")} for _ in range(2))
    scored = scorer.score_members(now, start)
    for quantity in ("i_zx_lower", "i_zx_upper", "i_zx_observed", "i_zd_upper"):
        information = scored[Key(quantity, "test")]
        assert abs(information.value) < 2 * information.stderr < 0.2
