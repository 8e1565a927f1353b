"""Distances between corresponding members."""

import math

import numpy as np
import pytest
from scipy import special
from support import training_setup

from ntk_vs_finite.scoring import distances
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.training.objectives import Squared


@pytest.mark.parametrize("members", [3, 16, 23, 100])
def test_the_jackknife_gives_the_spread_between_ensembles(members):
    zero = {"train": 0.0, "test": 0.0}
    trials = [
        distances.between_outputs(Squared(), {"train": z, "test": z}, zero)[Key("output_rms")]
        for z in np.random.default_rng(members).normal(size=(400, members, 8, 1))
    ]
    claimed = math.sqrt(np.mean([trial.stderr**2 for trial in trials]))
    assert claimed == pytest.approx(np.std([trial.value for trial in trials]), rel=0.1)


def test_a_classifiers_distances_ignore_a_shift_of_all_logits():
    objective = training_setup({"finite.objective": "cross_entropy"}).recipe.objective
    logits, twins = np.random.default_rng(0).normal(size=(2, 4, 6, 3))
    first, second = ({"train": z, "test": z} for z in (logits + 5, twins))
    between = distances.between_outputs(objective, first, second)
    assert between[Key("output_rms", "test")].value == pytest.approx(
        np.sqrt(np.var(logits - twins, axis=-1).mean())
    )
    difference = special.softmax(logits, -1) - special.softmax(twins, -1)
    assert between[Key("probability_rms", "test")].value == pytest.approx(
        np.sqrt(np.square(difference).sum(-1).mean() / 2)
    )
