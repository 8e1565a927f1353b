"""Makes the two tables about each width's training: `widths.csv` and `first_steps.csv`."""

import math

import numpy as np
import pandas as pd

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord

_FIRST_STEPS_COLUMNS = ["weight_variance", "width", "step", "layer", "quantity", "value", "stderr"]


def summary_row(
    record: WidthRecord, ensemble: TrainedEnsemble | None, scorer: Scorer
) -> pd.DataFrame:
    """Returns one width's row of `widths.csv`: its learning rate, and whether it stopped early.

    Args:
      record: What training saved for the width.
      ensemble: Its networks, or None if they lack a sound initial measurement.
      scorer: Gives the initial loss.
    """
    header = record.header
    recipe = record.setup.recipe.at(header.learning_rate)
    row = {
        "weight_variance": record.folder.weight_variance,
        "width": record.width,
        "learning_rate": header.learning_rate,
        "initial_loss": scorer.training_loss(ensemble.start["train"]) if ensemble else math.nan,
        "stable_sharpness": recipe.optimizer.max_curvature(header.learning_rate),
        "stopped_at": header.stop.step if header.stop else None,
        "cause": header.stop.cause if header.stop else None,
        "clock": header.clock,
        "decay_share": recipe.decay_share(record.schedule),
    }
    return pd.DataFrame([row]).astype({"stopped_at": "Int64", "cause": "str"})


def first_steps_rows(ensemble: TrainedEnsemble, scorer: Scorer) -> pd.DataFrame:
    """Returns one width's rows of `first_steps.csv`: how far its first few updates moved it.

    Members start at different distances from the targets. `relative_move` removes that, by dividing
    each member's move by the RMS of its initial `∂loss/∂z`. A value that has overflowed is NaN.
    """
    start = ensemble.start
    by_step = {0: quantities.layer_means("feature_size", start.get("feature_size"))}
    output_grad_rms = np.sqrt(np.square(scorer.output_grads(start["train"])).mean((1, 2)))
    labels = (ensemble.record.folder.weight_variance, ensemble.width)
    with np.errstate(all="ignore"):
        for i, moves in enumerate(start["first_moves"].T if "first_moves" in start else ()):
            drifts = start["first_drifts"][:, i] if "first_drifts" in start else None
            by_step[i + 1] = quantities.layer_means("feature_drift", drifts) | {
                Key("output_move"): estimate.from_members(np.square(moves)).sqrt(),
                Key("relative_move"): estimate.from_members(moves / output_grad_rms),
            }
        rows = [
            (*labels, step, key.layer or None, key.quantity, mean.value, mean.stderr)
            for step, estimates in by_step.items()
            for key, mean in estimates.items()
        ]
    return pd.DataFrame(rows, columns=_FIRST_STEPS_COLUMNS).replace(np.inf, np.nan)
