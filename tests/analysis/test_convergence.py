"""The jackknife, the power law and the verdict."""

import math

import numpy as np
import pandas as pd
import pytest
from support import study

from ntk_vs_finite.analysis import convergence, rows, scoring
from ntk_vs_finite.analysis.quantities import Key
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.report import words
from ntk_vs_finite.report.results import Results

WIDTHS = np.array([32.0, 64, 128, 256, 512])


def measured(truth, spread, rng, size=16):
    """Each width's mean over members, and its jackknife error."""
    found = [estimate.of_members(rng.normal(*pair, size)) for pair in np.broadcast(truth, spread)]
    return np.array([e.value for e in found]), np.array([e.stderr for e in found])


@pytest.mark.parametrize("size", [3, 16, 23, 100])
def test_the_jackknife_gives_the_spread_between_ensembles(size):
    rng = np.random.default_rng(size)
    twin = dict.fromkeys(("train", "test"), 0.0)
    found = [
        scoring.rms("rms", dict.fromkeys(twin, rng.normal(size=(size, 8, 1))), twin)[Key("rms")]
        for _ in range(600)
    ]
    claimed = math.sqrt(np.mean([e.stderr**2 for e in found]))
    assert claimed == pytest.approx(np.std([e.value for e in found]), rel=0.1)


@pytest.mark.parametrize("exponent", [-0.5, -1.0])
def test_the_interval_covers_the_true_exponent(exponent):
    rng, truth = np.random.default_rng(0), -3 * WIDTHS**exponent
    fits = [convergence.fit(WIDTHS, *measured(truth, -0.4 * truth, rng), 16) for _ in range(300)]
    fits = [fit for fit in fits if not fit.verdict]
    assert len(fits) > 285
    assert 0.92 < np.mean([f.exponent_low <= exponent <= f.exponent_high for f in fits]) < 0.995
    assert np.mean([f.exponent for f in fits]) == pytest.approx(exponent, abs=0.02)


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    fits = [convergence.fit(WIDTHS, *measured(0, WIDTHS**-0.5, rng), 16) for _ in range(300)]
    assert np.mean([math.isnan(fit.exponent) for fit in fits]) > 0.99
    assert fits[0].verdict == "Lost in its noise: raise finite.members."


def verdict(gaps, limit=2.0, step_error=0.0, earlier=2.0, quantity="loss"):
    def block(ensemble, width, tau, found):
        return rows.Rows(ensemble, 1.0, width, None, tau, {Key(quantity): found})

    blocks = [
        block("infinite", None, *at) for at in ((0.1, Estimate(earlier)), (1, Estimate(limit)))
    ]
    blocks.append(block("matched", None, 1, Estimate(limit + step_error)))
    for width, gap in zip(WIDTHS, gaps, strict=False):
        blocks.append(block("gap", width, 1, Estimate(gap, draws=0.01 * abs(gap))))
    return convergence.verdicts(rows.tabulate(blocks)[0], 16, 0.05, 1.0).iloc[0]


def test_the_width_needed():
    inside, beyond = verdict(10 / WIDTHS), verdict(-400 / WIDTHS)
    assert (inside.width_needed, beyond.width_needed) == pytest.approx((100, 4000), rel=0.02)
    assert (inside.verdict, beyond.verdict) == ("Within the trained widths.", "Extrapolation.")


def test_an_exponent_that_is_not_the_theorys_is_pointed_out():
    results = Results(pd.DataFrame(columns=rows.COLUMNS), study({}), None)
    usual, slow = verdict(400 / WIDTHS), verdict(WIDTHS**-0.25)
    assert "not the theory's" in slow.verdict
    assert "with an exponent of −0.25" in words._headline(results, 1.0, slow)
    assert words._headline(results, 1.0, usual).endswith("by extrapolation.")


def test_the_distance_from_the_linearisation_may_fall_faster_than_its_bound():
    def doubted(quantity, exponent):
        return "not the theory's" in verdict(1e3 * WIDTHS**exponent, quantity=quantity).verdict

    assert not doubted("output_rms_drift", -0.8)
    assert doubted("output_rms_drift", -0.3)
    assert doubted("output_rms", -0.8)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"gaps": [1, 0.9, 0.8, 0.1, 0.09]}, "Not a power law"),
        ({"gaps": [0.5] * 5}, "Not seen to fall"),
        ({"gaps": [1, 0.5]}, "Fewer than three widths"),
        ({"gaps": 10 / WIDTHS, "limit": 1e-4}, "infinite value is near zero"),
    ],
)
def test_the_verdict_declines_and_leaves_the_numbers_empty(arguments, reason):
    found = verdict(**arguments)
    assert reason in found.verdict
    assert pd.isna(found[["exponent", "exponent_low", "exponent_high", "width_needed"]]).all()


def test_step_size_error_is_pointed_out_once_it_exceeds_the_gap():
    assert "Step-size error" in verdict(10 / WIDTHS, step_error=0.03).verdict
    assert "Step-size error" not in verdict(10 / WIDTHS, step_error=0.01).verdict


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.000753, 0.036, "0.001 ± 0.036"),
        (-0.0001, 0.036, "0.000 ± 0.036"),
        (4321.6, 123.4, "4,322 ± 123"),
        (1.0, 0.0, "1 ± 0"),
        (0.12345, math.nan, "0.123"),
    ],
)
def test_a_value_is_given_as_finely_as_its_error(value, error, text):
    assert words.with_error(value, error) == text
