"""Which limit a sweep's figure shows, and what it is called."""

import types

import pandas as pd
import pytest

from ntk_vs_finite.analysis.conclusions import LimitLine, RunDescription
from ntk_vs_finite.analysis.sweeps.curves import SweepCurves
from ntk_vs_finite.limits import Role
from ntk_vs_finite.report.sweeps import figures, words

FLOW = LimitLine("flow", "the flow", "", Role.APPROACHED, fitted=False, takes_steps=False)
IDEAL_FLOW = FLOW._replace(role=Role.IDEALIZED)
STEPS = LimitLine("steps", "the steps", "", Role.APPROACHED, fitted=False, takes_steps=True)
FIT = LimitLine("fit", "the fit", "", Role.APPROACHED, fitted=True, takes_steps=True)
OTHER = LimitLine("other", "another predictor", "", Role.CONTRAST, fitted=False, takes_steps=True)


def loss_curves(*limits_by_run):
    """A sweep over the depth, in which each run has one test loss for each of its limits."""
    row = {"quantity": "loss", "split": "test", "tau": 1.0, "value": 1.0, "unit": "u"}
    row |= dict.fromkeys(["weight_variance", "width", "step", "layer", "stderr"], float("nan"))
    results = pd.DataFrame(
        row | {"model.depth": depth, "ensemble": limit.name}
        for depth, limits in enumerate(limits_by_run)
        for limit in limits
    )
    blank = dict.fromkeys(RunDescription.__dataclass_fields__)
    descriptions = [RunDescription(**blank | {"limits": limits}) for limits in limits_by_run]
    over = {"model.depth": tuple(range(len(limits_by_run)))}
    tables = types.SimpleNamespace(over=over, results=results, descriptions=descriptions)
    return SweepCurves(tables, "loss")


@pytest.mark.parametrize(
    ("limits_by_run", "shown"),
    [
        ([(FLOW, STEPS, OTHER), (FLOW, STEPS)], [FLOW, FLOW]),
        ([(FLOW, STEPS), (STEPS, IDEAL_FLOW)], [STEPS, STEPS]),
        ([(FLOW,), (STEPS, IDEAL_FLOW)], [FLOW, STEPS]),
        ([(FLOW, STEPS), (FIT, OTHER)], [STEPS, FIT]),
    ],
)
def test_the_limits_and_their_labels_are_those_of_the_runs(limits_by_run, shown):
    curves = loss_curves(*limits_by_run)
    assert list(curves.rows.ensemble) == [limit.name for limit in shown]
    labels = {limit.label for limit in shown}
    assert {line.get_label() for line in figures.figure(curves).axes[0].lines} == labels
    assert set(words.values_table(curves)) == {"model.depth", *labels}
    assert all(f"“{label.capitalize()}” is the limit" in words.caption(curves) for label in labels)
