"""The regime of single networks, whose first move is far noisier than their drift."""

import numpy as np
import pandas as pd
import pytest

from ntk_vs_finite.analysis.tables.rows import COLUMNS
from ntk_vs_finite.analysis.verdicts import regimes

WIDTHS, LUCK = 32 * 2 ** np.arange(5), np.array([1.0, 0.4, 1.5, 0.8, 2.2])


@pytest.mark.parametrize(
    ("move", "drift", "regime"), [(0, 0, "features"), (0, -0.5, "unclear"), (0.5, 0, "unclear")]
)
def test_later_steps_decide_where_the_first_move_is_too_noisy(move, drift, regime):
    def rows(quantity, step, layer, values):
        place = (step, np.nan, "train", layer, quantity)
        pairs = zip(WIDTHS, values, strict=True)
        return [("trained", 1.0, width, *place, value, np.nan) for width, value in pairs]

    results = []
    for step, luck in ((1, LUCK), (10, LUCK**0.02), (50, LUCK**0.01)):
        results += rows("output_move", step, None, luck * WIDTHS**move)
        results += rows("feature_drift", step, 1, luck * WIDTHS**drift)
    first = pd.DataFrame(rows("relative_move", 1, None, LUCK), columns=COLUMNS)
    table = regimes.table(pd.DataFrame(results, columns=COLUMNS), first, None, 3)
    assert list(table.regime) == [regime]
