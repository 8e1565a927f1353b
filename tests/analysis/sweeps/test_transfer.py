"""Best rates and verdicts, on made-up losses whose minima are known."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.sweeps import best_rate
from ntk_vs_finite.analysis.sweeps.transfer import RateTransfer

RATES = 2.0 ** np.arange(-9, 0)
WIDTHS = (32, 128, 512)


def valley(rate, best):
    """Rises gently towards low rates and steeply towards high ones, as real losses do."""
    distance = np.log(rate / best)
    return 1 + 0.1 * (np.exp(np.minimum(distance, 2)) - np.minimum(distance, 2) - 1)


def study(best, loss=valley, widths=WIDTHS, rates=RATES, noise=0.001, data_seeds=(0,), keep=None):
    rng, rows = np.random.default_rng(0), []
    for width, rate, data_seed, member in itertools.product(widths, rates, data_seeds, range(4)):
        value = loss(rate, best(width) * 1.5**data_seed) + noise * rng.normal()
        rows.append((rate, width, data_seed, 0, member, 3.0, value))
    columns = ["rate", "width", "data_seed", "seed", "member", "initial_loss", "loss"]
    losses = pd.DataFrame(rows, columns=columns)
    return RateTransfer({}, losses.query(keep) if keep else losses, 10, "nats")


def test_the_vertex_of_a_parabola_is_found_on_an_uneven_grid():
    rates = np.array([0.001, 0.004, 0.01, 0.05, 0.1])
    losses = np.log(rates / 0.013)[:, None, None] ** 2 + np.ones((1, 1, 3))
    assert best_rate.fit(rates, losses).rate == pytest.approx(0.013)


def test_luck_that_a_member_has_at_every_rate_adds_no_error():
    lucky = valley(RATES, 0.02)[:, None, None] + np.array([[[0, 0.5, -0.5, 0.2]]])
    assert best_rate.fit(RATES, lucky).margins() == pytest.approx(
        best_rate.fit(RATES, lucky.mean(2, keepdims=True).repeat(4, 2)).margins()
    )


@pytest.mark.parametrize("noise", [0.001, 0.03])
def test_the_interval_covers_the_minimum(noise):
    rng, covered = np.random.default_rng(1), []
    for truth in 0.02 * 2 ** rng.uniform(size=100):
        losses = valley(RATES, truth)[:, None, None] + noise * rng.normal(size=(len(RATES), 1, 4))
        best = best_rate.fit(RATES, losses)
        below, above = best.margins()
        covered.append(-below <= math.log(truth / best.rate) <= above)
    assert np.mean(covered) >= 0.9


def test_a_rate_that_stays_transfers_and_one_that_falls_gets_its_rule():
    assert study(lambda width: 0.02).verdict.startswith("The best learning rate transfers")
    falling = study(lambda width: 3 / width)
    assert "does not transfer" in falling.verdict and "scale it as width^−" in falling.verdict
    table = falling.table
    assert (table.exponent_low < -1).all() and table.exponent_high.between(-1, -0.7).all()
    assert ((table.best_low < 3 / table.width) & (3 / table.width < table.best_high)).all()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"widths": (32, 40)}, "wider range of finite.widths"),
        ({"widths": (32,)}, "only one width"),
        ({"noise": 0.15}, ""),
        ({"rates": RATES[:3]}, "edge of the grid"),
        ({"loss": lambda rate, best: 1.0, "noise": 0}, "edge of the grid"),
        ({"loss": lambda rate, best: math.inf}, "every rate diverged"),
    ],
)
def test_transfer_is_not_claimed_without_evidence(arguments, reason):
    verdict = study(lambda width: 0.02, **arguments).verdict
    assert verdict.startswith("This sweep cannot tell") and reason in verdict


def test_the_middle_widths_do_not_vouch_for_a_widest_whose_loss_is_flat():
    losses = study(lambda width: 0.02, widths=(8, 32, 128, 512)).losses
    noise = np.random.default_rng(3).normal(1, 0.01, len(losses))
    flat = RateTransfer(
        {}, losses.assign(loss=losses.loss.where(losses.width < 512, noise)), 10, ""
    )
    assert 0 < flat.table.best_low.iloc[-1] < flat.table.best_high.iloc[-1] < math.inf
    assert flat.law.exponent.holds and not flat.transfers


def test_a_best_rate_at_the_edge_is_a_bound():
    hidden = study(lambda width: 0.004 if width < 512 else 0.001)
    widest = hidden.table.iloc[-1]
    assert (widest.best_rate, widest.best_low) == (RATES[0], 0)
    assert "lower edge of the grid" in widest.verdict and not hidden.transfers
    assert "At this width" not in hidden.table.verdict[0]
    one_sided = study(lambda width: 0.05 if width == 32 else 0.001)
    assert "does not transfer" in one_sided.verdict and "at most −" in one_sided.verdict


@pytest.mark.parametrize("blown_up", [math.inf, 1e20])
def test_no_parabola_goes_through_a_rate_that_diverged(blown_up):
    cliff = study(
        lambda w: 4 / w, lambda rate, last: 1 - rate if rate <= last else blown_up, noise=0
    )
    row = cliff.table.iloc[0]
    assert (row.best_low, row.best_rate, row.best_high) == pytest.approx((1 / 16, 1 / 8, 1 / 4))
    assert row.exponent == pytest.approx(-1) and "does not transfer" in row.verdict
    assert cliff.curves.groupby("width").diverged.sum().tolist() == [2, 4, 6]


def test_data_that_shift_every_width_alike_widen_the_rates_but_not_the_exponent():
    one, three = (study(lambda width: 0.01, data_seeds=seeds) for seeds in ((1,), (0, 1, 2)))
    assert (three.table.best_high > 1.5 * one.table.best_high).all()
    assert three.transfers


def test_rates_are_compared_on_the_seeds_that_have_them_all():
    whole = study(lambda width: 0.02, noise=0)
    partly = study(lambda w: 0.02, noise=0, data_seeds=(0, 3), keep="data_seed == 0 or rate < 0.02")
    pd.testing.assert_frame_equal(partly.table, whole.table)
