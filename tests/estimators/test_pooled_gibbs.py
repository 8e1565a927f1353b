"""The Gibbs information of pooled neurons, against layers that really are that wide."""

import numpy as np
import pytest

from ntk_vs_finite import estimators
from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.estimators import pooled_gibbs
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.limits import extrapolation
from ntk_vs_finite.scoring.quantities import Key

POINTS = 160  # More than a stored sample of the neurons has.
X = np.random.default_rng(0).normal(size=(POINTS, 8)) / 8**0.5
LABELS = (X[:, 0] > 0).astype(int)
DATA = Dataset(*[Split(X, np.eye(2)[LABELS], LABELS)] * 2, "made up", classes=("a", "b"))


def layer(members, width, gated, seed=0):
    u, v = X @ np.random.default_rng([seed, width]).normal(size=(2, members, 8, width))
    return np.maximum(u, 0) * (v if gated else 1.5)


def stored(activations):
    """Returns what training would have measured of one such layer."""
    rows = evenly_spaced(POINTS, pooled_gibbs.SAMPLE_POINTS)
    summaries = [pooled_gibbs.summarize(t[rows], pooled_gibbs.SAMPLE_NEURONS) for t in activations]
    log_partitions, joints = map(np.array, zip(*summaries, strict=True))
    own = (estimators.gibbs_information(t, LABELS) for t in activations)
    return {
        "train": activations[..., :1],
        "gibbs": np.array([[(0, 0), (each.i_xt, each.i_yt)] for each in own]),
        "neuron_sample": joints.astype(np.float16).astype(float)[:, None],
        "log_partition": log_partitions[:, None],
    }


def test_a_pool_is_the_layer_that_has_all_its_neurons():
    activations = layer(4, 8, gated=True)

    def joined(members):
        return estimators.gibbs_information(np.concatenate(members, axis=1), LABELS).i_yt

    without_one = np.mean([joined(np.delete(activations, m, axis=0)) for m in range(4)])
    pooled = estimators.pooled_gibbs_information(activations, LABELS)
    assert pooled.i_yt == pytest.approx(4 * joined(activations) - 3 * without_one)


def test_the_limit_from_stored_samples_is_that_of_a_far_wider_layer():
    measured = {width: stored(layer(16, width, gated=False)) for width in (16, 32, 64, 128)}
    limits = extrapolation.limit_gibbs(measured, DATA)
    wide = estimators.gibbs_information(layer(1, 2**15, gated=False)[0], LABELS)
    for name in ("i_xt", "i_yt", "i_xbar_t"):
        limit = limits[Key(f"gibbs_{name}", layer=1)]
        assert abs(limit.value - getattr(wide, name)) < 2.5 * limit.stderr < 0.08
    assert measured[128]["gibbs"][:, 1, 0].mean() < wide.i_xt - 0.03  # One network falls short.

    del measured[16]["neuron_sample"]  # As if an earlier release had trained that width.
    assert extrapolation.limit_gibbs(measured, DATA) == {}


def test_a_gated_layer_has_a_rate_of_growth_in_place_of_a_limit():
    measured = {width: stored(layer(16, width, gated=True)) for width in (16, 32, 64, 128)}
    [(key, growth)] = extrapolation.limit_gibbs(measured, DATA).items()
    narrow, wide = (
        np.mean([estimators.gibbs_information(t).i_xt for t in layer(4, width, True, seed=1)])
        for width in (256, 4096)
    )
    assert key == Key("gibbs_growth", layer=1)
    assert growth.value == pytest.approx((wide - narrow) / 4, rel=0.4)
