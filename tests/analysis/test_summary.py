"""The verdict that sums up a run, and the exponents of the coordinate check."""

import math

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis import summary
from ntk_vs_finite.scoring.quantities import Key

ROW = {"weight_variance": np.nan, "split": "test", "layer": np.nan}


def final(fitted_limit=False, **widths_needed):
    """Three widths reach τ = 2, and only two of them reach τ = 3."""
    gaps = {"ensemble": "gap", "quantity": "output_rms", "tau": [1, 1, 1, 2, 2, 2, 3, 3]}
    verdicts = pd.DataFrame(
        ROW | {"quantity": quantity, "time": time, "width_needed": width * time}
        for quantity, width in widths_needed.items()
        for time in (1, 2, 3)
    )
    return summary.final_verdicts(pd.DataFrame(ROW | gaps), verdicts, "tau", fitted_limit)[0]


def test_a_run_is_judged_at_the_last_time_that_three_widths_reached():
    verdicts = final(output_rms=50)
    assert (verdicts.time, verdicts.rows[Key("output_rms", "test")].width_needed) == (2, 100)


@pytest.mark.parametrize(
    ("fitted_limit", "widths_needed", "lead"),
    [
        (False, {"output_rms": 8, "probability_rms": math.nan}, "probability_rms"),
        (False, {"output_rms": math.nan, "loss": 8}, "output_rms"),
        (True, {"output_rms": math.nan, "loss": 8}, "loss"),
        (True, {"output_rms": 16, "loss": 8}, "output_rms"),
    ],
)
def test_the_loss_leads_only_where_it_alone_names_a_width_for_a_fitted_limit(
    fitted_limit, widths_needed, lead
):
    assert final(fitted_limit, **widths_needed).lead == Key(lead, "test")


def test_each_layer_that_moves_at_three_widths_has_an_exponent():
    first_steps = pd.DataFrame(
        {"weight_variance": 2.0, "step": 1, "width": width, "quantity": quantity, "layer": layer}
        | {"value": value, "stderr": 0.01 * value}
        for width in (4, 16, 64)
        for quantity, layer, value in [
            ("output_move", np.nan, 1.0),
            ("feature_drift", 1, width**-0.5),
            ("feature_drift", 2, float(width > 4)),
        ]
    )
    exponents = summary.move_exponents(first_steps, members=8)
    values = {key: exponent.value for key, exponent in exponents.items()}
    assert values == pytest.approx({(2.0, 1, 0): 0, (2.0, 1, 1): -0.5})
