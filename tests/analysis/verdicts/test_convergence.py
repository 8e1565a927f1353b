"""The verdict on a gap that is given at several widths."""

import math

import numpy as np
import pandas as pd
import pytest
from width_series import WIDTHS

from ntk_vs_finite.analysis.tables import rows
from ntk_vs_finite.analysis.verdicts import convergence
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.width_fits import power_law


def verdict(
    gaps,
    limit=2.0,
    step_error=0.0,
    earlier=2.0,
    quantity="loss",
    errors=None,
    regime=None,
    flow=True,
    cap=math.inf,
):
    def block(ensemble, width, tau, estimate, name=quantity):
        return rows.RowBlock(ensemble, 1.0, width, None, tau, {Key(name): estimate})

    blocks = [block("infinite", None, t, Estimate(v)) for t, v in ((0.1, earlier), (1, limit))]
    blocks.append(block("matched", None, 0.1, Estimate(earlier)))
    blocks.append(block("matched", None, 1, Estimate(limit + step_error)))
    if quantity != "loss":
        blocks.append(block("matched", None, 1, Estimate(0.1), "loss"))
    errors = 0.01 * np.abs(gaps) if errors is None else errors
    for width, gap, error in zip(WIDTHS, gaps, errors, strict=False):
        blocks.append(block("gap", width, 1, Estimate(gap, draws=error)))
    sources = convergence.GapSources(flow="infinite" if flow else None, i_zx_cap=cap)
    regimes = regime and pd.DataFrame(
        {"weight_variance": [1.0], "regime": [regime], "distance_exponent_high": [-1]}
    )
    return convergence.verdicts(rows.tabulate(blocks)[0], 16, 0.05, 1.0, regimes, sources).iloc[0]


def test_no_width_is_named_for_a_bound_that_is_near_its_cap():
    free, capped = (verdict(10 / WIDTHS, quantity="i_zx_lower", cap=cap) for cap in (3.1, 2.9))
    assert free.width_needed == pytest.approx(100, rel=0.011)
    assert math.isnan(capped.width_needed) and "Use more test points" in capped.verdict


def test_the_width_needed():
    inside, beyond = verdict(10 / WIDTHS), verdict(-400 / (WIDTHS + 20))
    assert (inside.width_needed, beyond.width_needed) == pytest.approx((100, 3980), rel=0.011)
    assert inside.verdict == "Within the trained widths."
    assert beyond.verdict.startswith("Extrapolation:")
    assert beyond.width_low < 3980 < beyond.width_high < 4200
    assert beyond.exponent_low > -1  # The free exponent takes the offset for another power.
    narrow = verdict(1 / WIDTHS)
    assert narrow.width_needed == narrow.width_low == 32 and "narrowest" in narrow.verdict


def test_the_narrowest_width_is_not_called_enough_on_noisy_evidence():
    row = verdict(2.5 / WIDTHS, errors=0.6 / WIDTHS * [2, 1, 1, 1, 1])
    assert row.width_needed == 32 < row.width_high
    assert not row.narrowest_will_do and "narrowest" not in row.verdict


@pytest.mark.parametrize(("quantity", "power"), [("loss", 1), ("output_rms", 0.5)])
def test_a_width_that_the_fit_leaves_out_is_not_called_enough_against_its_own_gap(quantity, power):
    gaps = np.where(WIDTHS <= 64, 20 / WIDTHS, 0.02 * (64 / WIDTHS) ** power)
    row = verdict(gaps, quantity=quantity)
    assert (row.width_low, row.width_needed, row.width_high) == (65, 128, 128)
    assert "fits only from width 128" in row.verdict


def test_a_gap_that_only_rises_is_not_taken_to_be_about_to_fall():
    row = verdict(np.array([0.048, 0.108, 0.256, 0.33]), errors=[0.04, 0.04, 0.06, 0.08])
    assert math.isnan(row.width_needed) and "not seen to fall" in row.verdict
    rising, falling = (verdict(gaps) for gaps in (WIDTHS / 8000, 2 / WIDTHS))
    assert rising.narrowest_will_do and "still grows" in rising.verdict
    assert falling.narrowest_will_do and "still grows" not in falling.verdict


def test_a_gap_that_changes_sign_is_no_noise():
    row = verdict(40 / WIDTHS - 4000 / WIDTHS**2, errors=np.full(5, 0.01))
    assert "changes sign" in row.verdict and row.width_low < 200 and row.width_high > 250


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
        ({"gaps": [0.5] * 5}, "not seen to fall"),
        ({"gaps": [1, 0.5]}, "Fewer than three widths"),
        ({"gaps": [0.1, -0.1, 0.05, 0, 0.1], "errors": [0.1] * 5}, "too noisy to tell from zero"),
        ({"gaps": 10 / WIDTHS, "limit": 1e-4}, "limit's value is near zero"),
        ({"gaps": 10 / WIDTHS, "regime": "frozen"}, "The regime is frozen"),
    ],
)
def test_the_verdict_declines_and_leaves_the_widths_empty(arguments, reason):
    row = verdict(**arguments)
    assert reason in row.verdict
    assert pd.isna(row[["width_needed", "width_low", "width_high"]]).all()


def test_the_tolerance_is_a_share_of_the_limit_under_the_networks_own_steps():
    """With batches the limit's path is many times that of gradient flow."""
    row = verdict(1000 / WIDTHS, limit=10, step_error=40, flow=False)
    assert row.width_needed == pytest.approx(1000 / (0.05 * 50), rel=0.01)
    assert "Step-size" not in row.verdict


@pytest.mark.parametrize(
    "gaps", [[0, 0, 0, -0.002, -0.0018], [0.3, 0.002, 0.0018, 0, 0], [0, 0, 0, 0, -0.0018]]
)
def test_a_gap_of_many_standard_errors_is_never_called_noise(gaps):
    row = verdict(gaps, limit=0.01, earlier=0.01, errors=[2.2e-4] * 5)
    assert power_law.NOISE not in row.verdict


def test_step_size_error_is_pointed_out_once_it_exceeds_the_gap():
    assert "Step-size error" in verdict(10 / WIDTHS, step_error=0.03).verdict
    assert "Step-size error" not in verdict(10 / WIDTHS, step_error=0.01).verdict


@pytest.mark.parametrize(("exponent", "doubted"), [(-0.4, True), (-0.48, False)])
def test_a_width_is_doubted_if_the_measured_pace_would_need_a_far_greater_one(exponent, doubted):
    gaps = 0.2 * (WIDTHS / WIDTHS[-1]) ** exponent
    row = verdict(gaps, quantity="output_rms", errors=0.005 * gaps)
    assert row.extrapolated and row.contradicts_theory and row.doubted == doubted


def test_a_verdict_says_so_where_the_free_exponent_excludes_the_theorys():
    slow, right = verdict(14 / (WIDTHS + 20)), verdict(10 / WIDTHS)
    assert slow.contradicts_theory and not slow.extrapolated
    assert "as width to the power −0." in slow.verdict
    assert "more slowly than the theory's −1." in slow.verdict
    assert not right.contradicts_theory
