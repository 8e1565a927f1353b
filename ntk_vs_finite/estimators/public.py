"""The estimators that users call on their own arrays. Each checks its arguments first."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators import estimate, gaussian, gibbs, mixture, path
from ntk_vs_finite.estimators.labels import class_indices


@dataclasses.dataclass(frozen=True)
class InformationBoundErrors:
    """The standard errors of `InformationBounds`, from a jackknife over the members."""

    lower: float
    upper: float


@dataclasses.dataclass(frozen=True)
class InformationBounds:
    """The lower and the upper bound on I(Z;X|D) in nats, with their standard errors."""

    lower: float
    upper: float
    stderr: InformationBoundErrors


@dataclasses.dataclass(frozen=True)
class GibbsInformationErrors:
    """The standard errors of `GibbsInformation`, from a jackknife over the points.

    They are for this one network, and are NaN with fewer than three points.
    """

    i_xt: float
    i_yt: float | None = None
    i_xbar_t: float | None = None


@dataclasses.dataclass(frozen=True)
class GibbsInformation:
    """The information in a hidden layer T, in nats.

    Attributes:
      i_xt: I(X;T), about the input.
      i_yt: I(Y;T), about the class. It is None without labels.
      i_xbar_t: I(X;T) − I(Y;T), about the input beyond its class. It is None without labels.
      stderr: The standard errors of all three.
    """

    i_xt: float
    i_yt: float | None
    i_xbar_t: float | None
    stderr: GibbsInformationErrors


def i_zx(outputs: ArrayLike, seed: int = 0) -> InformationBounds:
    """Bounds I(Z;X|D), the information that an ensemble's output carries about its input.

    The ensemble is read as a Gaussian at each point. The results are bounds for that Gaussian, and
    estimates for the ensemble. A jackknife over the members removes the upward bias that few
    members bring, so a value near zero can be negative.

    Args:
      outputs: `(members, points)` or `(members, points, k)`, on held-out points.
      seed: Fixes the draws that several outputs need.

    Raises:
      UserError: With fewer than three members or two points, if a value is not finite, or if the
        members do not differ at some point.
    """
    z = _checked(outputs, "outputs", ("members", "points"), at_least=(3, 2)).astype(np.float64)
    ensembles = [
        gaussian.from_members(z[subset]) for subset in (slice(None), *estimate.leave_out(len(z)))
    ]
    min_variance = np.min([ensemble.variance for ensemble in ensembles], axis=0)
    if not min_variance.all():
        raise UserError(
            f"All members agree at point {min_variance.argmin()}, or nearly all do, so I(Z;X|D) is "
            "undefined."
        )
    bounds = [mixture.i_zx(ensemble, seed) for ensemble in ensembles]
    lower, upper = (
        estimate.debiased_jackknife(whole, [r.value for r in replicates], len(z))
        for whole, *replicates in zip(*bounds, strict=True)
    )
    errors = InformationBoundErrors(lower.stderr, upper.stderr)
    return InformationBounds(lower.value, upper.value, errors)


def path_length(trajectory: ArrayLike, *, probabilities: bool = False) -> np.ndarray:
    """Returns the Fisher length of one network's path so far, at each step.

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
    """Returns the information in one layer, read as a softmax choice among its neurons.

    Args:
      activations: `(points, ...)`, after the activation function. Each entry is one outcome.
      labels: `(points,)` or `(points, 1)`: each point's class, as text or a number. Real-valued
        targets are refused; sort them into bins first.
    """
    t = _checked(activations, "activations", ("points", "neurons"), at_least=(1, 1))
    classes = np.zeros(len(t), int) if labels is None else class_indices(labels, len(t))
    counts = np.bincount(classes)
    total = _tally_in_chunks(t, classes, len(counts))
    values, errors = _informations(total, counts), [math.nan] * 3

    if len(t) >= 3:
        # The points are shuffled, or periodic labels could line up with the jackknife's groups.
        order, replicates = np.random.default_rng(0).permutation(len(t)), []
        for subset in estimate.leave_out(len(t)):
            left_out = order[~subset]
            part = _tally_in_chunks(t[left_out], classes[left_out], len(counts))
            rest = gibbs.Tally(total.mass - part.mass, total.q_log_q - part.q_log_q)
            rest_counts = counts - np.bincount(classes[left_out], minlength=len(counts))
            replicates.append(_informations(rest, rest_counts))
        errors = [
            estimate.jackknife(estimate.Estimate(value), column, len(t)).stderr
            for value, column in zip(values, zip(*replicates, strict=True), strict=True)
        ]

    if labels is None:
        return GibbsInformation(values[0], None, None, GibbsInformationErrors(errors[0]))
    return GibbsInformation(*values, GibbsInformationErrors(*errors))


def _tally_in_chunks(t: np.ndarray, classes: np.ndarray, class_count: int) -> gibbs.Tally:
    """Tallies activations in float64, a few rows at a time. `classes` holds class indices."""
    total = gibbs.Tally(np.zeros(()), np.zeros(()))
    rows = max(1, 2**21 // t[0].size)
    for start in range(0, len(t), rows):
        chunk = slice(start, start + rows)
        one_hot = classes[chunk, None] == np.arange(class_count)
        tally = gibbs.tally_layer(t[chunk].astype(np.float64), one_hot.astype(np.float64))
        total = gibbs.Tally(total.mass + tally.mass, total.q_log_q + tally.q_log_q)
    return total


def _informations(sums: gibbs.Tally, counts: np.ndarray) -> tuple[float, float, float]:
    i_xt, i_yt = map(float, gibbs.information(sums, counts))
    return i_xt, i_yt, i_xt - i_yt


def _checked(
    values: ArrayLike, name: str, axes: tuple[str, str], at_least: tuple[int, int]
) -> np.ndarray:
    """Checks an array's shape and finiteness, and flattens all axes after the second into one."""
    with blaming(f"Reading {name} as an array of numbers"):
        array = np.asarray(values)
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
