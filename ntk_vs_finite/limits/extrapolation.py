"""Extrapolates the measurements of networks that learn features to infinite width.

Their limit has no closed form, but smooth averages over the members approach it as `a + b/width`.
This module says which quantities follow that law, and applies it to them and to the outputs.
"""

import collections
import itertools
from collections.abc import Mapping

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring import quantities, resampling
from ntk_vs_finite.scoring.quantities import QUANTITIES, Estimates, Key
from ntk_vs_finite.scoring.resampling import MemberSubset
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective
from ntk_vs_finite.width_fits import expansion
from ntk_vs_finite.width_fits.series import WidthSeries

MIN_WIDTHS = 4

# These are smooth functions of the outputs or of the layers, so their averages follow the law.
AVERAGES = (
    "loss",
    "ensemble_loss",
    "marginal_log_likelihood",
    "i_zy_lower",
    "i_zy_fitted",
    "path_length",
    "param_distance_sq",
    "fisher_trace",
    "output_move",
    "feature_drift",
    "learned_drift",
    "kernel_alignment",
)
# An accuracy counts points and is not smooth, so it is taken from the extrapolated outputs.
_ACCURACIES = ("accuracy", "ensemble_accuracy")

_SPREAD = "the members' spread falls to zero as they widen, so it grows without end"
_RARE = "it rests on the rarest, most active neurons, and moves far more slowly than 1/width"
_NO_LAW = "it is not known to follow a + b/width"
_WHY_NOT = {
    **dict.fromkeys(quantities.NEED_VARIANCE, _SPREAD),
    **dict.fromkeys(("gibbs_i_xt", "gibbs_i_yt", "gibbs_i_xbar_t"), _RARE),
    **dict.fromkeys(("i_sw_estimate", "gen_estimate"), "it is built on Gibbs information"),
}
NOTE = (
    "No feature-learning limit is drawn for the information that the output carries about the "
    "input, I(Z;X|D): it grows without end. Nor is one drawn for the layers' Gibbs information, or "
    "wherever else a + b/width fails. Each figure says why."
)


def why_not(quantity: str) -> str | None:
    """Returns why the named quantity is not extrapolated, as a clause, or None if it is."""
    if quantity in (*AVERAGES, *_ACCURACIES, "gen_gap", *quantities.DISTANCES):
        return None
    return _WHY_NOT.get(quantity, _NO_LAW)


def limit_outputs(outputs: Mapping[int, np.ndarray]) -> np.ndarray:
    """Returns the limit's `(points, k)` outputs, from `(members, points, k)` at each width."""
    means = [z.mean(0) for z in outputs.values()]
    return np.tensordot(expansion.limit_weights(list(outputs)), means, 1)


def limit_averages(trained: Mapping[int, Estimates], members: int) -> Estimates:
    """Extrapolates each quantity in `AVERAGES` that was measured at every width.

    A value outside its quantity's range, such as a late training loss below 0, refutes the law and
    is left out.

    Args:
      trained: The real networks' quantities at one step, by width.
      members: The size of each ensemble.
    """
    limits = {}
    for key in next(iter(trained.values()), ()):
        if key.quantity in AVERAGES and all(key in estimates for estimates in trained.values()):
            by_width = {width: estimates[key] for width, estimates in trained.items()}
            limit = expansion.fit(WidthSeries.from_estimates(by_width, members)).limit
            if QUANTITIES[key.quantity].allows(limit.value):
                limits[key] = limit
    return limits


def limit_accuracies(measured: Mapping[int, Measurement], data: Dataset) -> Estimates:
    """Scores the extrapolated outputs as a classifier. Returns nothing for data without classes.

    In the limit all members are one network, so a member's accuracy equals that of their mean.

    Args:
      measured: The real networks' measurement at one step, by width.
      data: The data, in canonical order.
    """

    def score(subset: MemberSubset) -> Estimates:
        accuracies: Estimates = {}
        for split in SPLITS:
            z = limit_outputs({width: now[split][subset] for width, now in measured.items()})
            correct = (decoders.predicted_classes(z) * data.one_hot(data.split(split))).sum(1)
            accuracies |= {Key(n, split): Estimate(float(correct.mean())) for n in _ACCURACIES}
        return accuracies

    if not data.classes:
        return {}
    accuracies = resampling.jackknife_members(score, _members(measured))
    return quantities.with_derived(accuracies, len(data.train))


def distances_from_limit(
    objective: Objective, measured: Mapping[int, Measurement]
) -> dict[int, Estimates]:
    """Returns, by width, the RMS distances of the members' outputs from the extrapolated ones.

    The extrapolated outputs are noisy, and were fitted to these same members. The expected effect
    of both on the squared distance is subtracted.

    Args:
      objective: Says in which coordinates outputs are compared.
      measured: The real networks' measurement at one step, by width.
    """
    weights = expansion.limit_weights(list(measured))
    coordinates: dict[Key, dict[int, np.ndarray]] = collections.defaultdict(dict)
    for (width, now), split in itertools.product(measured.items(), SPLITS):
        for name, z in objective.comparable(now[split]).items():
            coordinates[Key(name, split)][width] = z

    def mean_squares(subset: MemberSubset) -> Estimates:
        """Scores all widths at once. Each key holds its width in the field for a layer."""
        squares = {}
        for key, by_width in coordinates.items():
            outputs = {width: z[subset] for width, z in by_width.items()}
            limit = limit_outputs(outputs)
            variances = np.array([z.var(0, ddof=1).mean() / len(z) for z in outputs.values()])
            biases = weights**2 @ variances - 2 * weights * variances
            for (width, z), bias in zip(outputs.items(), biases, strict=True):
                square = np.square(z - limit).mean() - bias
                squares[key._replace(layer=width)] = Estimate(float(square))
        return squares

    squares = resampling.jackknife_members(mean_squares, _members(measured))
    return {
        width: {key: squares[key._replace(layer=width)].sqrt() for key in coordinates}
        for width in measured
    }


def _members(measured: Mapping[int, Measurement]) -> int:
    return len(next(iter(measured.values()))["train"])
