"""The shared estimators, behind checks, for arrays that come from elsewhere."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators import estimate, gaussian, gibbs, mixture, path
from ntk_vs_finite.estimators.labels import class_indices


class Bounds(NamedTuple):
    lower: float
    upper: float


class InformationBounds(Bounds):
    """A pair, with its standard errors beside it and not in it."""

    stderr: Bounds


class Informations(NamedTuple):
    """I(X;T), I(Y;T) and their difference. The last two are None without labels."""

    i_xt: float
    i_yt: float | None
    i_xbar_t: float | None


class GibbsInformation(Informations):
    """A triple, with its standard errors beside it and not in it.

    Attributes:
      stderr: From a jackknife over the points, for this network. NaN with fewer than three.
    """

    stderr = Informations(math.nan, math.nan, math.nan)


def i_zx(outputs: ArrayLike, seed: int = 0) -> InformationBounds:
    """I(Z;X|D) of an ensemble, read as a Gaussian at each point.

    These are bounds for that Gaussian, and estimates for the ensemble. A jackknife over the members
    removes the upward bias that few members bring, so a value near zero can be negative.

    Args:
      outputs: `(members, points)` or `(members, points, k)`, on held-out points.
      seed: Fixes the draws that several outputs need.
    """
    z = _checked(outputs, "outputs", ("members", "points"), at_least=(3, 2)).astype(np.float64)
    ensembles = [
        gaussian.from_members(z[kept]) for kept in (slice(None), *estimate.leave_out(len(z)))
    ]
    least = np.min([ensemble.variance for ensemble in ensembles], axis=0)
    if not least.all():
        raise UserError(
            f"All members agree at point {least.argmin()}, or nearly all do, so I(Z;X|D) is "
            "undefined."
        )
    lower, upper = (
        estimate.debiased_jackknife(whole, [each.value for each in replicates], len(z))
        for whole, *replicates in zip(
            *(mixture.i_zx(each, seed) for each in ensembles), strict=True
        )
    )
    bounds = InformationBounds(lower.value, upper.value)
    bounds.stderr = Bounds(lower.stderr, upper.stderr)
    return bounds


def path_length(trajectory: ArrayLike, *, probabilities: bool = False) -> np.ndarray:
    """The Fisher length of one network's path so far, at each step.

    Args:
      trajectory: `(steps, points)` or `(steps, points, k)`: the training outputs at every step.
      probabilities: The outputs are class probabilities, trained under cross-entropy.

    Returns:
      `(steps,)`, starting at 0. It is exact for that network, and has no standard error.
    """
    z = _checked(trajectory, "trajectory", ("steps", "points"), at_least=(1, 1)).astype(np.float64)
    if probabilities:
        if z.min() < 0 or not np.allclose(z.sum(-1), 1, atol=1e-3):
            raise UserError("With probabilities=True the last axis must be ≥ 0 and sum to 1.")
        z = path.sphere(z)
    return np.cumsum([0.0, *map(path.distance, z[:-1], z[1:])])


def gibbs_information(activations: ArrayLike, labels: ArrayLike | None = None) -> GibbsInformation:
    """The information in one layer, read as a softmax choice among its neurons.

    Args:
      activations: `(points, ...)`, after the activation function. Each entry is one outcome.
      labels: `(points,)` or `(points, 1)`: each point's class, as text or a number. Real-valued
        targets are refused; sort them into bins first.
    """
    t = _checked(activations, "activations", ("points", "neurons"), at_least=(1, 1))
    index = np.zeros(len(t), int) if labels is None else class_indices(labels, len(t))
    counts = np.bincount(index)
    total = _tally(t, index, len(counts))
    whole, errors = _informations(total, counts), [math.nan] * 3

    if len(t) >= 3:
        # Shuffled, or labels that repeat with the period of the groups would line up with them.
        order, replicates = np.random.default_rng(0).permutation(len(t)), []
        for kept in estimate.leave_out(len(t)):
            out = order[~kept]
            part = _tally(t[out], index[out], len(counts))
            rest = gibbs.Tally(total.mass - part.mass, total.q_log_q - part.q_log_q)
            left = counts - np.bincount(index[out], minlength=len(counts))
            replicates.append(_informations(rest, left))
        errors = [
            estimate.jackknife(estimate.Estimate(value), each, len(t)).stderr
            for value, each in zip(whole, zip(*replicates, strict=True), strict=True)
        ]

    if labels is None:
        found = GibbsInformation(whole[0], None, None)
        found.stderr = Informations(errors[0], None, None)
    else:
        found = GibbsInformation(*whole)
        found.stderr = Informations(*errors)
    return found


def _tally(t: np.ndarray, index: np.ndarray, count: int) -> gibbs.Tally:
    """Of activations whose points are in the classes `index`, out of `count`."""
    total = gibbs.Tally(np.zeros(()), np.zeros(()))
    rows = max(1, 2**21 // t[0].size)
    for start in range(0, len(t), rows):
        part = slice(start, start + rows)
        classes = index[part, None] == np.arange(count)
        tally = gibbs.tally_layer(t[part].astype(np.float64), classes.astype(np.float64))
        total = gibbs.Tally(total.mass + tally.mass, total.q_log_q + tally.q_log_q)
    return total


def _informations(sums: gibbs.Tally, counts: np.ndarray) -> tuple[float, float, float]:
    i_xt, i_yt = map(float, gibbs.information(sums, counts))
    return i_xt, i_yt, i_xt - i_yt


def _checked(
    given: ArrayLike, name: str, axes: tuple[str, str], at_least: tuple[int, int]
) -> np.ndarray:
    """`given` with its axes after the second flattened into one."""
    with blaming(f"Reading {name} as an array of numbers"):
        array = np.asarray(given)
        finite = np.isfinite(array)
    if array.ndim < 2 or not array.size or np.any(np.less(array.shape[:2], at_least)):
        raise UserError(
            f"{name} must have shape ({', '.join(axes)}, …), at least {at_least}, "
            f"but has {array.shape}."
        )
    if not finite.all():
        index = np.argwhere(~finite)[0].tolist()
        raise UserError(f"{name}{index} is not finite.")
    return array.reshape(*array.shape[:2], -1)
