"""How far the networks have moved: at each measurement, and in their first few updates."""

import numpy as np
import pandas as pd

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective

FIRST_COLUMNS = ["step", "layer", "quantity", "value", "stderr"]


def so_far(objective: Objective, now: Measurement, start: Measurement) -> Estimates:
    after, before = (objective.comparable(each["train"])["output_rms"] for each in (now, start))
    squares = np.square(after - before).mean((1, 2))
    found = {Key("output_move"): estimate.from_members(squares).sqrt()}
    for name in ("feature_drift", "learned_drift", "kernel_alignment"):
        found |= _by_layer(name, now.get(name))
    return found


def first_steps(start: Measurement, scorer: Scorer) -> pd.DataFrame:
    """One width's rows of `first_steps.csv`. A value that has overflowed is NaN.

    Members start at different distances from the targets. `relative_move` takes that out: it is
    each one's move over the RMS of its own initial `∂loss/∂z`.
    """
    steps = {0: _by_layer("feature_size", start.get("feature_size"))}
    pulls = np.sqrt(np.square(scorer.gradients(start["train"])).mean((1, 2)))
    with np.errstate(all="ignore"):
        for i, moves in enumerate(start["first_moves"].T if "first_moves" in start else ()):
            drifts = start["first_drifts"][:, i] if "first_drifts" in start else None
            steps[i + 1] = _by_layer("feature_drift", drifts) | {
                Key("output_move"): estimate.from_members(np.square(moves)).sqrt(),
                Key("relative_move"): estimate.from_members(moves / pulls),
            }
        rows = [
            (step, key.layer or None, key.quantity, found.value, found.stderr)
            for step, estimates in steps.items()
            for key, found in estimates.items()
        ]
    return pd.DataFrame(rows, columns=FIRST_COLUMNS).replace(np.inf, np.nan)


def _by_layer(name: str, values: np.ndarray | None) -> Estimates:
    """From `(members, layers)`."""
    columns = enumerate(() if values is None else values.T, start=1)
    return {Key(name, layer=layer): estimate.from_members(column) for layer, column in columns}
