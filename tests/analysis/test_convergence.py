"""The jackknife, the power law and the verdict."""

import math

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.tables import rows
from ntk_vs_finite.analysis.verdicts import convergence
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.report import numbers
from ntk_vs_finite.scoring import scorer as scoring
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.training.objectives import Squared
from ntk_vs_finite.width_fits import gap_laws, power_law

WIDTHS = np.array([32.0, 64, 128, 256, 512])


def measured(truth, spread, rng, size=16):
    """Each width's mean over members, and its jackknife error."""
    found = [estimate.from_members(rng.normal(*pair, size)) for pair in np.broadcast(truth, spread)]
    return np.array([e.value for e in found]), np.array([e.stderr for e in found])


@pytest.mark.parametrize("size", [3, 16, 23, 100])
def test_the_jackknife_gives_the_spread_between_ensembles(size):
    rng = np.random.default_rng(size)
    twin = dict.fromkeys(("train", "test"), 0.0)
    found = [
        scoring.rms("rms", Squared(), dict.fromkeys(twin, rng.normal(size=(size, 8, 1))), twin)[
            Key("rms")
        ]
        for _ in range(600)
    ]
    claimed = math.sqrt(np.mean([e.stderr**2 for e in found]))
    assert claimed == pytest.approx(np.std([e.value for e in found]), rel=0.1)


@pytest.mark.parametrize("exponent", [-0.5, -1.0])
def test_the_interval_covers_the_true_exponent(exponent):
    rng, truth = np.random.default_rng(0), -3 * WIDTHS**exponent
    fits = [power_law.fit(WIDTHS, *measured(truth, -0.4 * truth, rng), 16) for _ in range(300)]
    fits = [fit for fit in fits if not fit.verdict]
    assert len(fits) > 285
    assert 0.92 < np.mean([f.exponent_low <= exponent <= f.exponent_high for f in fits]) < 0.995
    assert np.mean([f.exponent for f in fits]) == pytest.approx(exponent, abs=0.02)


def test_pure_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    fits = [power_law.fit(WIDTHS, *measured(0, WIDTHS**-0.5, rng), 16) for _ in range(300)]
    assert np.mean([math.isnan(fit.exponent) for fit in fits]) > 0.99
    assert {fit.verdict for fit in fits} == {power_law.NOISE, power_law.FEW_CLEAR}


def verdict(
    gaps,
    limit=2.0,
    step_error=0.0,
    earlier=2.0,
    quantity="loss",
    errors=None,
    regime=None,
    flow=True,
):
    def block(ensemble, width, tau, found, name=quantity):
        return rows.RowBlock(ensemble, 1.0, width, None, tau, {Key(name): found})

    blocks = [block("infinite", None, t, Estimate(v)) for t, v in ((0.1, earlier), (1, limit))]
    blocks.append(block("matched", None, 0.1, Estimate(earlier)))
    blocks.append(block("matched", None, 1, Estimate(limit + step_error)))
    if quantity != "loss":
        blocks.append(block("matched", None, 1, Estimate(0.1), "loss"))
    errors = 0.01 * np.abs(gaps) if errors is None else errors
    for width, gap, error in zip(WIDTHS, gaps, errors, strict=False):
        blocks.append(block("gap", width, 1, Estimate(gap, draws=error)))
    sources = convergence.GapSources(flow="infinite" if flow else None)
    found = regime and pd.DataFrame(
        {"weight_variance": [1.0], "regime": [regime], "distance_exponent_high": [-1]}
    )
    return convergence.verdicts(rows.tabulate(blocks)[0], 16, 0.05, 1.0, found, sources).iloc[0]


def test_the_width_needed():
    inside, beyond = verdict(10 / WIDTHS), verdict(-400 / (WIDTHS + 20))
    assert (inside.width_needed, beyond.width_needed) == pytest.approx((100, 3980), rel=0.011)
    assert (inside.verdict, beyond.verdict) == ("Within the trained widths.", "Extrapolation.")
    assert beyond.width_low < 3980 < beyond.width_high < 4200
    assert beyond.exponent_low > -1  # The free exponent takes the offset for another power.
    narrow = verdict(1 / WIDTHS)
    assert narrow.width_needed == narrow.width_low == 32 and "narrowest" in narrow.verdict


@pytest.mark.parametrize(
    ("law", "truth", "fit"),
    [
        (2 / np.sqrt(WIDTHS + 10), 1590, lambda gaps: gap_laws.of_distance(gaps, 0.05, (0.5,))),
        (-40 / (WIDTHS + 10), 790, lambda gaps: gap_laws.of_average(gaps, 0.05)),
        (40 / WIDTHS - 4000 / WIDTHS**2, 682.8, lambda gaps: gap_laws.of_average(gaps, 0.05)),
    ],
)
def test_the_interval_covers_the_true_width(law, truth, fit):
    rng = np.random.default_rng(1)
    spread = 0.3 * abs(law[-1]) * (WIDTHS / WIDTHS[-1]) ** -0.5
    found = [fit(gap_laws.Gaps(WIDTHS, *measured(law, spread, rng), 16)) for _ in range(150)]
    assert 0.9 < np.mean([bool(f and f.width_low <= truth <= f.width_high) for f in found]) < 1
    assert np.median([f.width_needed for f in found if f]) == pytest.approx(truth, rel=0.05)


def test_a_gap_that_changes_sign_is_no_noise():
    found = verdict(40 / WIDTHS - 4000 / WIDTHS**2, errors=np.full(5, 0.01))
    assert "changes sign" in found.verdict and found.width_low < 200 and found.width_high > 250


def test_a_tolerance_is_a_share_of_what_can_change():
    assert verdict(10 / WIDTHS, -1.02, quantity="marginal_log_likelihood").scale == 0.1
    assert verdict(10 / WIDTHS, 0.9, earlier=0.5, quantity="accuracy").scale == pytest.approx(0.1)


def test_the_distance_from_the_linearisation_may_fall_faster_than_its_bound():
    assert verdict(100 / WIDTHS, quantity="output_rms_drift").width_needed == pytest.approx(
        2e3, 0.01
    )
    assert math.isnan(verdict(100 / WIDTHS**1.5, quantity="output_rms").width_needed)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"gaps": [0.5] * 5}, "Not seen to fall"),
        ({"gaps": [1, 0.5]}, "Fewer than three widths"),
        ({"gaps": [0.1, -0.1, 0.05, 0, 0.1], "errors": [0.1] * 5}, "Lost in its noise"),
        ({"gaps": 10 / WIDTHS, "limit": 1e-4}, "infinite value is near zero"),
        ({"gaps": 10 / WIDTHS, "regime": "frozen"}, "The regime is frozen"),
    ],
)
def test_the_verdict_declines_and_leaves_the_widths_empty(arguments, reason):
    found = verdict(**arguments)
    assert reason in found.verdict
    assert pd.isna(found[["width_needed", "width_low", "width_high"]]).all()


def test_the_tolerance_is_a_share_of_the_limit_under_the_networks_own_steps():
    """With batches the limit's path is many times that of gradient flow."""
    found = verdict(1000 / WIDTHS, limit=10, step_error=40, flow=False)
    assert found.width_needed == pytest.approx(1000 / (0.05 * 50), rel=0.01)
    assert "Step-size" not in found.verdict


@pytest.mark.parametrize(
    "gaps", [[0, 0, 0, -0.002, -0.0018], [0.3, 0.002, 0.0018, 0, 0], [0, 0, 0, 0, -0.0018]]
)
def test_a_gap_of_many_standard_errors_is_never_called_noise(gaps):
    assert "noise" not in verdict(gaps, limit=0.01, earlier=0.01, errors=[2.2e-4] * 5).verdict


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
    assert numbers.with_error(value, error) == text
