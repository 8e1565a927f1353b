"""Makes the tables about training: `widths`, `member_losses`, `first_steps` and `scaling`.

A member is one network of an ensemble. A parameter tensor's effect is how far its own change moves
each layer in the first few updates.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ntk_vs_finite.analysis.tables import effects
from ntk_vs_finite.analysis.verdicts import regimes
from ntk_vs_finite.analysis.verdicts.scaling import CoordinateCheck
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.store.record import TrainedEnsemble, WidthRecord
from ntk_vs_finite.training.setup import TrainingSetup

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
    header, start = record.header, ensemble and ensemble.start
    recipe = record.setup.recipe.at(header.learning_rate)
    row = {
        "weight_variance": record.folder.weight_variance,
        "width": record.width,
        "learning_rate": header.learning_rate,
        "initial_loss": scorer.training_loss(start["train"]) if start else math.nan,
        "stable_sharpness": recipe.optimizer.max_curvature(header.learning_rate),
        "stopped_at": header.stop.step if header.stop else None,
        "cause": header.stop.cause if header.stop else None,
        "clock": header.clock,
        "decay_share": recipe.decay_share(record.schedule),
    }
    return pd.DataFrame([row]).astype({"stopped_at": "Int64", "cause": "str"})


def member_loss_rows(
    record: WidthRecord, ensemble: TrainedEnsemble | None, scorer: Scorer
) -> pd.DataFrame:
    """Returns one width's rows of `member_losses.csv`: each network's first and last training loss.

    The last loss is infinite if the width turned unstable, and there are no rows if it has yet to
    reach its last step. The arguments are those of `summary_row`.
    """
    step, stopped = max(record.schedule.eval_steps), record.header.stop is not None
    last = ensemble.measurement(step) if ensemble and not stopped else None
    rows = pd.DataFrame({"member": range(record.setup.finite.members)}).assign(
        step=step,
        initial_loss=scorer.training_losses(ensemble.start["train"]) if ensemble else math.nan,
        loss=scorer.training_losses(last["train"]) if last else math.inf,
    )
    rows.insert(0, "width", record.width)
    rows.insert(0, "weight_variance", record.folder.weight_variance)
    return rows if last or stopped else rows[:0]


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
            if "first_moves_to_targets" in start:
                to_targets = start["first_moves_to_targets"][:, i]
                by_step[i + 1][Key("move_to_targets")] = estimate.from_members(to_targets)
        rows = [
            (*labels, step, key.layer or None, key.quantity, mean.value, mean.stderr)
            for step, estimates in by_step.items()
            for key, mean in estimates.items()
        ]
    return pd.DataFrame(rows, columns=_FIRST_STEPS_COLUMNS).replace(np.inf, np.nan)


def scaling_rows(
    setup: TrainingSetup,
    weight_variance: float,
    starts: Mapping[int, Measurement],
    rates: Mapping[int, float],
    scorer: Scorer,
) -> pd.DataFrame | None:
    """Returns one weight variance's rows of `scaling.csv`, or None if no effects were measured.

    Args:
      setup: What the run trains.
      weight_variance: The σw² of these networks.
      starts: Each width's measurement at step 0.
      rates: Each width's learning rate.
      scorer: Gives the gradient of the loss in the outputs.
    """
    starts = {width: start for width, start in starts.items() if "effects" in start}
    if not starts:
        return None
    mean_errors = {
        width: np.linalg.norm(scorer.output_grads(start["train"]).mean(1), axis=1)
        for width, start in starts.items()
    }
    check = CoordinateCheck(
        effects.fit(starts),
        intended=_intended_regime(setup),
        rate_follows_curvature=len({rates[width] for width in starts}) > 1,
        mean_error=effects.exponent_of_mean(mean_errors),
    )
    return check.table(weight_variance, setup.exponents.table() if setup.exponents else None)


def _intended_regime(setup: TrainingSetup) -> str | None:
    """Returns the regime that `mup` or `ntk` is meant to give, or None under any other scaling."""
    if setup.model.rich:
        return regimes.FEATURES
    built_in_ntk = setup.model.analytic is not None and setup.model.timed
    return regimes.KERNEL if built_in_ntk or setup.exponents else None
