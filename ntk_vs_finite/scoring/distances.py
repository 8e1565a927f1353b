"""Measures how far each member lies from its counterpart, or from its own start.

A `Measurement` holds `(members, points, k)` outputs for each split. Two measurements that are
compared must have their members in the same order.

A member is one network of an ensemble. Its counterpart is the network that it is compared with,
such as its linearisation or the infinitely wide network with the same start.
"""

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective


def between_outputs(objective: Objective, first: Measurement, second: Measurement) -> Estimates:
    """Returns the RMS distance between the outputs of corresponding members, on each split.

    The quantities are `output_rms` and, for an objective whose outputs stand for class
    probabilities, `probability_rms`.
    """
    estimates = {}
    for split in SPLITS:
        others = objective.comparable(second[split])
        for name, outputs in objective.comparable(first[split]).items():
            estimates[Key(name, split)] = _rms(outputs - others[name])
    return estimates


def output_rms(
    quantity: str, objective: Objective, first: Measurement, second: Measurement
) -> Estimates:
    """Returns only the `output_rms` of `between_outputs`, under the name `quantity`."""
    between = between_outputs(objective, first, second)
    return {Key(quantity, split): between[Key("output_rms", split)] for split in SPLITS}


def ntk_distance(quantity: str, now: Measurement, reference: np.ndarray | None) -> Estimates:
    """Returns the mean relative Frobenius distance of the members' NTKs from a reference.

    The result is empty if there is no reference, or the members' NTKs were not measured.

    Args:
      quantity: The name to give the result.
      now: The members' measurement.
      reference: `(points, points)` for all members, or `(members, points, points)`.
    """
    if reference is None or "ntk" not in now:
        return {}
    change, size = (np.linalg.norm(m, axis=(-2, -1)) for m in (now["ntk"] - reference, reference))
    return {Key(quantity): estimate.from_members(change / size)}


def movement(objective: Objective, now: Measurement, start: Measurement) -> Estimates:
    """Returns how far the training outputs and any measured hidden layers have moved since `start`.

    It includes each layer's alignment with the targets, which is all that is left if `start` is
    empty.
    """
    estimates = {}
    if start:
        after, before = (objective.comparable(m["train"])["output_rms"] for m in (now, start))
        estimates[Key("output_move")] = _rms(after - before)
    for name in ("feature_drift", "learned_drift", "kernel_alignment"):
        estimates |= quantities.layer_means(name, now.get(name))
    return estimates


def _rms(differences: np.ndarray) -> Estimate:
    """Returns the root mean square of a `(members, points, k)` array."""
    return estimate.from_members(np.square(differences).mean((1, 2))).sqrt()
