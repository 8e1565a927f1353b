"""Every kind of limit has the three estimators, in a tiny run of each."""

import flax.linen as nn
import pytest
from support import SMALL, run

pytestmark = pytest.mark.usefixtures("without_sharpness")


class OneLayer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        hidden = nn.tanh(nn.Dense(self.width)(x))
        return nn.Dense(1)(hidden)


TINY = SMALL | {"model.depth": 1, "taus": (0.3,), "finite.measure": ("gibbs",)}
SAMPLED = {"infinite.draws": 16}
ADAM = {"finite.optimizer": "adam", "finite.learning_rate": 0.01, "finite.steps": (3,)}
# Networks under weight decay get a limit only once their regime is clear, which takes more of them.
DECAYING = {"finite.weight_decay": 0.01, "finite.widths": (8, 32, 128, 512), "finite.members": 8}
MUP = {"model.parameterization": "mup", "finite.widths": (8, 16, 32, 64)}
# Each run's settings, and the ensemble in `results.csv` that its networks approach.
RUNS = {
    "analytic kernel": ({}, "matched"),
    "sampled kernel": (SAMPLED | {"model.module": OneLayer, "taus": (0.03,)}, "matched"),
    "sampled features": (SAMPLED | ADAM, "matched"),
    "weight decay": (DECAYING, "extrapolated"),
    "mup": (MUP, "extrapolated"),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_summary_has_the_three_estimators_on_both_sides(name, tmp_path):
    keys, limit = RUNS[name]
    finished = run(TINY | keys, tmp_path)
    summary = finished.summary().set_index("quantity")
    information = "i_zx_observed" if name == "mup" else "i_zx_lower"
    estimators = summary.loc[[information, "path_length", "gibbs_i_xt"]]
    assert estimators[["finite", "limit"]].notna().all(axis=None), list(estimators.verdict)
    assert list(estimators.gap) == pytest.approx(list(estimators.finite - estimators.limit))
    values = finished.results.groupby(["ensemble", "quantity"]).value.last()
    assert list(estimators.limit) == list(values[limit][estimators.index])
    if name == "mup":
        assert "each doubling of the width adds" in summary.verdict["i_zx_lower"]
        assert set(estimators.index) < set(values["lazy"].index)
