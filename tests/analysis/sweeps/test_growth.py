"""How the width needed grows with the depth, from made-up verdicts."""

import math
import re
import types

import pytest
from support import settings, training_setup

from ntk_vs_finite.analysis.summary import FinalVerdicts
from ntk_vs_finite.analysis.sweeps import groups
from ntk_vs_finite.analysis.sweeps.growth import JudgedRun, WidthGrowth
from ntk_vs_finite.scoring.quantities import Key

DISTANCE, LOSS = Key("output_rms", "test"), Key("loss", "test")


def judged(depth, width, time=1.0, lead=DISTANCE, narrowest=32):
    """A run's verdict, which names no width below the narrowest that reached its time."""
    needed, low, high = (max(width * factor, narrowest) for factor in (1, 0.9, 1.1))
    row = types.SimpleNamespace(
        width_needed=needed, width_low=low, width_high=high, narrowest=narrowest
    )
    return JudgedRun(depth, str(depth), FinalVerdicts(time, {lead: row}, lead))


def growth(*runs):
    return WidthGrowth("model.depth", {}, runs).table.iloc[0]


def test_a_width_of_32_or_less_does_not_flatten_the_law():
    row = growth(*(judged(depth, 4 * depth**2) for depth in (1, 2, 4, 8, 16)))
    assert (row.exponent, row.coefficient) == pytest.approx((2, 4))
    assert 1.8 < row.exponent_low < 2 < row.exponent_high < 2.2
    assert row.verdict.startswith("The width needed grows") and "upper bound" in row.verdict


def test_widths_that_follow_no_power_law_are_said_not_to():
    bent, straight = (growth(judged(1, 100), judged(2, w), judged(4, 1600)) for w in (150, 400))
    assert "only an average" in bent.verdict and "only an average" not in straight.verdict


def test_deeper_runs_that_lost_their_narrowest_widths_do_not_seem_to_need_more():
    row = growth(*(judged(depth, 41, narrowest=32 * depth) for depth in (1, 2, 4)))
    assert "grows" not in row.verdict and "model.depth = 2, 4 the narrowest" in row.verdict


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (judged(8, math.nan), "no width could be named"),
        (judged(8, 50, lead=LOSS), "no width could be named"),
        (judged(8, 50, time=0.1), "stopped before"),
        (judged(0, 5000), "means nothing"),
    ],
)
def test_a_run_that_cannot_be_compared_is_named_and_left_out(odd, reason):
    row = growth(judged(1, 100), judged(2, 200), judged(4, 400), odd)
    assert row.exponent == pytest.approx(1) and "from 1 to 4" in row.verdict
    assert f"leaves out model.depth = {odd.label}" in row.verdict and reason in row.verdict


@pytest.mark.parametrize(
    ("widths", "words"),
    [
        ((5, 10), "cannot say .* only upper bounds"),
        ((100, math.nan), "cannot say .* fewer than two"),
        ((5, 512), "grows .* at least 1.8"),
    ],
)
def test_no_exponent_is_made_up(widths, words):
    row = growth(judged(1, widths[0]), judged(4, widths[1]))
    assert math.isnan(row.exponent)
    assert re.search(words, row.verdict)


def test_a_swept_time_counts_as_the_time_at_which_the_run_was_measured():
    def finished(max_tau, measured):
        values, verdicts = {"finite.max_tau": max_tau}, judged(0, 100 * measured, measured).verdicts
        holder = types.SimpleNamespace
        return holder(
            combination=holder(values=values, settings=settings(values)),
            conclusions=holder(final_verdicts={1.5: verdicts}),
            limits=holder(problem=holder(setup=training_setup(values))),
        )

    times = {1: 1, 2: 1, 4: 3, 8: 3, 16: 10}
    [found] = groups.width_growths(
        {"finite.max_tau": tuple(times)}, [*map(finished, times, times.values())]
    )
    assert list(found.points.value) == [1, 3, 10]
    assert (found.law.exponent.value, found.law.coefficient) == pytest.approx((1, 100))
