"""Every kind of limit has the three estimators.

The sampled kernel and the extrapolated limits are checked in the same way in their own files, which
have a run of each already.
"""

import pytest
from support import SMALL, assert_summarizes_the_estimators, run

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

TINY = SMALL | {"model.depth": 1, "taus": (0.3,)}
ADAM = {"finite.optimizer": "adam", "finite.learning_rate": 0.01, "finite.steps": (3,)}
RUNS = {"analytic kernel": {}, "sampled features": ADAM | {"infinite.draws": 16}}


@pytest.mark.parametrize("keys", RUNS.values(), ids=RUNS)
def test_the_summary_has_the_three_estimators_on_both_sides(keys, tmp_path):
    assert_summarizes_the_estimators(run(TINY | keys, tmp_path), "matched")
