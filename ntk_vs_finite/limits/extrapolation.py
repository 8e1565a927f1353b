"""The feature-learning limit. It has no closed form, but averages approach it as `a + b/width`."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import decoders
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.scoring import quantities
from ntk_vs_finite.scoring import scorer as scoring
from ntk_vs_finite.scoring.quantities import QUANTITIES, Estimates, Key
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.training.objectives import Objective

LEAST_WIDTHS = 4

# Smooth functions of the outputs or of the layers.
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
# They count points, so they are taken from the extrapolated outputs.
_COUNTS = ("accuracy", "ensemble_accuracy")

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
    """Why that quantity is not extrapolated, if so."""
    if quantity in (*AVERAGES, *_COUNTS, "gen_gap", *quantities.DISTANCES):
        return None
    return _WHY_NOT.get(quantity, _NO_LAW)


def weights(widths: Sequence[float] | np.ndarray) -> np.ndarray:
    """`(2, widths)`: what gives `a`, and what gives `b`, from a value at each width.

    They are those of least squares, for members whose variance falls as 1/width.
    """
    n = np.asarray(widths, float)
    return np.linalg.pinv(np.stack([np.sqrt(n), 1 / np.sqrt(n)], axis=1)) * np.sqrt(n)


def fit(widths: Sequence[float], found: Sequence[Estimate]) -> tuple[Estimate, Estimate]:
    """`a` and `b`. Their errors widen where the law misses by more than the values' own."""
    a, b = (
        sum((e * c for e, c in zip(found, row, strict=True)), Estimate(0.0))
        for row in weights(widths)
    )
    misses = np.array([e.value - a.value - b.value / n for e, n in zip(found, widths, strict=True)])
    # The variance of one width's value, times the width, as the misses show it.
    scatter = misses**2 @ np.asarray(widths, float) / (len(widths) - 2)

    def widened(coefficient: Estimate, row: np.ndarray) -> Estimate:
        excess = scatter * (row**2 / widths).sum() - np.nan_to_num(coefficient.stderr) ** 2
        draws = math.sqrt(coefficient.draws**2 + max(excess, 0))
        return dataclasses.replace(coefficient, draws=draws)

    for_a, for_b = weights(widths)
    return widened(a, for_a), widened(b, for_b)


def outputs(members: Mapping[int, np.ndarray]) -> np.ndarray:
    """`(points, k)`: the limit's outputs, from `(members, points, k)` at each width."""
    return np.tensordot(weights(list(members))[0], [z.mean(0) for z in members.values()], 1)


def averages(by_width: Mapping[int, Estimates]) -> Estimates:
    """Extrapolates each of `AVERAGES` that every width has.

    A value outside its quantity's range, such as a late training loss below 0, refutes the law and
    is left out.
    """
    widths, each = [float(width) for width in by_width], list(by_width.values())
    fitted = {
        key: fit(widths, [estimates[key] for estimates in each])[0]
        for key in next(iter(each), ())
        if key.quantity in AVERAGES and all(key in estimates for estimates in each)
    }
    return {key: a for key, a in fitted.items() if QUANTITIES[key.quantity].allows(a.value)}


def accuracies(measured: Mapping[int, Measurement], data: Dataset) -> Estimates:
    """In the limit all members are one network, so a member's accuracy is that of the mean."""

    def score(kept: scoring.Kept) -> Estimates:
        found: Estimates = {}
        for split in SPLITS:
            z = outputs({width: now[split][kept] for width, now in measured.items()})
            right = (decoders.named(z) * data.one_hot(data.split(split))).sum(1).mean()
            found |= {Key(name, split): Estimate(float(right)) for name in _COUNTS}
        return found

    if not data.classes:
        return {}
    members = len(next(iter(measured.values()))["train"])
    return quantities.with_derived(scoring.jackknifed(score, members), len(data.train))


def distances(objective: Objective, measured: Mapping[int, Measurement]) -> dict[int, Estimates]:
    """Each width's distances from the limit, without what the limit's own noise would add."""
    shares = weights(list(measured))[0]
    coordinates: dict[Key, dict[int, np.ndarray]] = collections.defaultdict(dict)
    for (width, now), split in itertools.product(measured.items(), SPLITS):
        for name, z in objective.comparable(now[split]).items():
            coordinates[Key(name, split)][width] = z

    def squares(kept: scoring.Kept) -> Estimates:
        """The width stands in each key's place for a layer."""
        found = {}
        for key, by_width in coordinates.items():
            members = {width: z[kept] for width, z in by_width.items()}
            limit = outputs(members)
            noise = np.array([z.var(0, ddof=1).mean() / len(z) for z in members.values()])
            for (width, z), share, own in zip(members.items(), shares, noise, strict=True):
                square = np.square(z - limit).mean() - shares**2 @ noise + 2 * share * own
                found[key._replace(layer=width)] = Estimate(float(square))
        return found

    found = scoring.jackknifed(squares, len(next(iter(measured.values()))["train"]))
    return {
        width: {key: found[key._replace(layer=width)].sqrt() for key in coordinates}
        for width in measured
    }
