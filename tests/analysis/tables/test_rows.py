"""Laying estimates out as rows, and finding those that cannot be right."""

import math

import numpy as np

from ntk_vs_finite.analysis.tables import rows
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.training.advice import Advice


def block(ensemble, **estimates):
    return rows.RowBlock(ensemble, 1.0, 8, 3, 0.5, {Key(k): v for k, v in estimates.items()})


def test_a_value_or_an_error_that_is_not_finite_is_left_out_and_named():
    unknown_error = Estimate(1.0, np.array([0.1, math.nan]))
    trained = block(
        "trained", loss=Estimate(2.0), sharpness=unknown_error, i_zd_upper=Estimate(math.inf)
    )
    table, [warning] = rows.tabulate([trained], explained=["i_zd_upper"])
    assert list(table.quantity) == ["loss"]
    assert warning.startswith("sharpness is infinite or undefined at τ = 0.5,")
    assert "Its rows for trained are left out" in warning


def test_only_corrected_values_are_held_to_their_range():
    values = {"accuracy": 1.02, "loss": 0.3, "i_y_yhat": 0.8, "gen_gap": -0.1}
    estimates = {name: Estimate(value) for name, value in values.items()}
    table, _ = rows.tabulate([block("corrected", **estimates), block("gap", **estimates)])
    outside = table[rows.out_of_range(table, test_size=10, classes=2)]
    assert list(outside.quantity) == ["accuracy", "i_y_yhat"]
    assert "accuracy (1.02 at width 8)" in rows.out_of_range_warning(outside, Advice())
