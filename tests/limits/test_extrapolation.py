"""Which quantities are extrapolated, on made-up measurements whose limit is known."""

import numpy as np
import pytest

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.limits.extrapolation import Extrapolator
from ntk_vs_finite.scoring.quantities import Key

WIDTHS = (32, 64, 128, 256)
KERNEL = Extrapolator(kernel_regime=True, members_agree=False)
FEATURES = Extrapolator(kernel_regime=False, members_agree=True)


def limit(extrapolator, quantity, law, spread=0.01, seed=0):
    """Extrapolates the mean of 16 members that scatter about `law(width)`."""
    rng, key = np.random.default_rng(seed), Key(quantity)
    trained = {w: {key: estimate.from_members(rng.normal(law(w), spread, 16))} for w in WIDTHS}
    return extrapolator.averages(trained, 16).get(key)


@pytest.mark.parametrize("quantity", ["loss", "accuracy", "i_zx_lower", "fisher_trace"])
def test_the_interval_of_a_kernel_regime_average_covers_its_limit(quantity):
    limits = [limit(KERNEL, quantity, lambda w: 0.6 + 4 / w, 0.1, seed) for seed in range(100)]
    covered = [x is not None and abs(x.value - 0.6) < 2.13 * x.stderr for x in limits]
    assert sum(covered) >= 90
    assert np.median([x.stderr for x in limits if x]) < 0.03


@pytest.mark.parametrize(
    ("extrapolator", "quantity", "law"),
    [
        (KERNEL, "feature_drift", lambda w: w**-0.5),
        (KERNEL, "fisher_trace", lambda w: 10 + w / 256),
        (KERNEL, "i_zx_lower", lambda w: np.log(w) / 2),
        (KERNEL, "loss", lambda w: w / 32),
        (Extrapolator(True, False, weight_decay=True), "param_distance_sq", lambda w: 1),
        (Extrapolator(True, True), "i_zx_lower", lambda w: 1),
        (FEATURES, "i_zx_lower", lambda w: 1),
        (FEATURES, "param_distance_sq", lambda w: w),
        (FEATURES, "loss", lambda w: 40 / w - 0.1),
    ],
)
def test_what_the_networks_do_not_approach_is_no_limit(extrapolator, quantity, law):
    assert limit(extrapolator, quantity, law) is None


def test_a_higher_order_in_the_width_does_not_cost_the_limit():
    assert limit(FEATURES, "loss", lambda w: 1 + 8 / (w + 32), 1e-4).value == pytest.approx(1, 0.03)


def test_the_variance_is_extrapolated_only_where_members_keep_their_spread():
    rng = np.random.default_rng(0)
    outputs = {w: rng.normal(1 + 16 / w, np.sqrt(2 + 64 / w), (4000, 3, 2)) for w in WIDTHS}
    mean, variance, _ = KERNEL.moments(outputs)
    np.testing.assert_allclose(mean, 1, atol=0.07)
    np.testing.assert_allclose(variance, 2, atol=0.12)
    assert not FEATURES.moments(outputs).variance.any()
