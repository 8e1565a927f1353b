"""The summary's choice of time, width and rows, on small tables made by hand."""

import math
import types

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.summary import FinalVerdicts
from ntk_vs_finite.analysis.tables import first_screen, rows
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import Key

LOSS, I_ZX = Key("loss", "test"), Key("i_zx_lower", "test")
GIBBS_1, GIBBS_2 = (Key("gibbs_i_xt", layer=layer) for layer in (1, 2))


def block(ensemble, width, tau, values):
    estimates = {key: Estimate(value, draws=0.03) for key, value in values.items()}
    return rows.RowBlock(ensemble, 1.0, width, None, tau, estimates)


def summarize(*blocks, time=math.nan, verdicts=(), growth=(), same_width=False):
    results = rows.tabulate(blocks)[0].astype({"width": "Int64", "layer": "Int64"})
    inputs = first_screen.SummaryInputs(
        results=results,
        out_of_range=pd.Series(False, results.index),
        time_column="tau",
        final=FinalVerdicts(time, dict(verdicts), None),
        growth=dict(growth),
        limits=["matched", "infinite", "extrapolated"],
        gaps_from_same_width=same_width,
        why_no_limit=lambda quantity: None,
    )
    return first_screen.table([inputs]).set_index("quantity")


def test_a_row_has_the_widest_corrected_value_and_the_limit_of_that_width():
    verdict = types.SimpleNamespace(width_needed=90, width_low=70, width_high=99, verdict="So.")
    summary = summarize(
        block("infinite", None, 1, {LOSS: 0.9}),
        block("matched", 8, 1, {LOSS: 0.8}),
        block("matched", 16, 1, {LOSS: 1.0}),
        block("trained", 8, 1, {LOSS: 3.0}),
        block("trained", 16, 1, {LOSS: 2.0}),
        block("trained", 16, 2, {LOSS: 0.1}),
        block("gap", 16, 1, {LOSS: 0.5, Key("output_rms", "test"): 0.2}),
        block("corrected", 16, 1, {LOSS: 1.5}),
        time=1,
        verdicts={LOSS: verdict},
    )
    columns = ["width", "tau", "finite", "limit", "gap"]
    assert list(summary.loc["loss", [*columns, "width_low"]]) == [16, 1, 1.5, 1.0, 0.5, 70]
    assert list(summary.loc["output_rms", columns]) == [16, 1, 0.2, 0, 0.2]


def test_an_information_that_grows_gives_its_rate_and_is_followed_by_the_observed_one():
    observed = Key("i_zx_observed", "test")
    summary = summarize(
        block("extrapolated", None, 1, {observed: 0.2, GIBBS_1: 0.7}),
        block("trained", 16, 1, {I_ZX: 2.0, observed: 0.3, GIBBS_1: 0.6, GIBBS_2: 0.5}),
        growth={I_ZX: Estimate(0.31, draws=0.02)},
    )
    assert "each doubling of the width adds 0.31 ± 0.02" in summary.verdict["i_zx_lower"]
    assert summary.limit["i_zx_observed"] == 0.2
    assert summary.layer["gibbs_i_xt"] == 1


def test_a_gap_from_the_linearisation_is_not_passed_off_as_one_from_the_limit():
    blocks = block("trained", 16, 1, {LOSS: 2.0}), block("gap", 16, 1, {LOSS: 0.1})
    assert math.isnan(summarize(*blocks, time=1, same_width=True).gap["loss"])
    limit = block("extrapolated", None, 1, {LOSS: 1.5})
    loss = summarize(*blocks, limit, time=1, same_width=True).loc["loss"]
    assert (loss.gap, loss.gap_stderr) == pytest.approx((0.5, 0.03 * math.sqrt(2)))


def test_with_no_limit_the_time_is_the_last_that_three_widths_reached():
    blocks = [block("trained", width, 1, {LOSS: 1 / width}) for width in (8, 16, 32)]
    summary = summarize(*blocks, block("trained", 8, 2, {LOSS: 0.0}))
    assert list(summary.loc["loss", ["width", "tau", "finite"]]) == [32, 1, 1 / 32]
    assert summary.limit.isna().all() and "No limit" in summary.verdict["loss"]


def test_with_no_widths_there_is_the_limit_at_its_last_time():
    summary = summarize(*(block("infinite", None, tau, {LOSS: 1 / tau}) for tau in (1, np.inf)))
    assert (summary.tau["loss"], summary.limit["loss"]) == (np.inf, 0)
    assert summary.finite.isna().all() and "output_rms" not in summary.index


def test_a_distance_that_is_lost_in_a_sampled_limits_noise_keeps_its_width_needed():
    verdict = types.SimpleNamespace(width_needed=90, width_low=70, width_high=99, verdict="So.")
    blocks = [block(name, 16, 1, {LOSS: 1.0}) for name in ("matched", "trained", "twin", "gap")]
    summary = summarize(*blocks, time=1, verdicts={Key("output_rms", "test"): verdict})
    row = summary.loc["output_rms"]
    assert row.width_needed == 90 and "raise infinite.draws" in row.verdict
