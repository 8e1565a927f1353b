"""The estimators that users call on their own arrays. Each checks its arguments first.

A member is one network of an ensemble. In the names of informations, X is the input, Y the target,
Z a network's output, T a hidden layer and D the training set.
"""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators import estimate, gaussian, gibbs, growth, mixture, path
from ntk_vs_finite.estimators.labels import class_indices
from ntk_vs_finite.estimators.pooled_gibbs import NeuronPool


@dataclasses.dataclass(frozen=True)
class InformationBoundErrors:
    """The standard errors of `InformationBounds`, from a jackknife over the members."""

    lower: float
    upper: float


@dataclasses.dataclass(frozen=True)
class InformationBounds:
    """Bounds on I(Z;X|D), the information that a network's output carries about its input.

    Attributes:
      lower: The lower bound, in nats. It cannot exceed the log of the number of points.
      upper: The upper bound, in nats. It is loose where one point lies far from all the others.
      stderr: Their standard errors, as `.lower` and `.upper`.
    """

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
      stderr: The standard errors of all three, under the same names.
    """

    i_xt: float
    i_yt: float | None
    i_xbar_t: float | None
    stderr: GibbsInformationErrors


@dataclasses.dataclass(frozen=True)
class Information:
    """An estimated amount of information.

    Attributes:
      value: The estimate, in nats.
      stderr: Its standard error.
    """

    value: float
    stderr: float


@dataclasses.dataclass(frozen=True)
class PooledGibbsInformation(GibbsInformation):
    """The information in the pooled neurons of an ensemble, with errors over its members.

    Attributes:
      growth: None if the information approaches a limit as more neurons are pooled. If it keeps
        rising, this is the nats that each doubling of the neurons adds to I(X;T).
    """

    growth: Information | None


def i_zx(outputs: ArrayLike, seed: int = 0) -> InformationBounds:
    """Bounds I(Z;X|D), the information that an ensemble's output carries about its input.

    The ensemble is read as a Gaussian at each point. The results are bounds for that Gaussian, and
    estimates for the ensemble. A jackknife over the members removes the upward bias that few
    members bring, so a value near zero can be negative.

    Args:
      outputs: `(members, points)` or `(members, points, k)`, on held-out points.
      seed: Fixes the draws that several outputs need.

    Returns:
      The lower and the upper bound, with their standard errors.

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


def i_zx_observed(outputs: ArrayLike, *, probabilities: bool = False, seed: int = 0) -> Information:
    """Estimates what a prediction drawn from a random member's likelihood tells of the input.

    That prediction is `N(z, I)` for outputs `z`, or else a class. Its information is at most
    I(Z;X|D), and stays finite where the members agree. A jackknife over the members gives the error
    and removes their bias.

    Args:
      outputs: `(members, points)` or `(members, points, k)`, on held-out points.
      probabilities: The outputs are class probabilities, trained under cross-entropy.
      seed: Fixes the draws that several outputs need.

    Returns:
      The information, with its standard error.

    Raises:
      UserError: With fewer than three members or two points, or if a value is not finite.
    """
    z = _checked(outputs, "outputs", ("members", "points"), at_least=(3, 2)).astype(np.float64)
    if probabilities:
        _check_probabilities(z)

    def score(members: np.ndarray) -> estimate.Estimate:
        if probabilities:
            return estimate.Estimate(mixture.i_zx_observed_classes(members.mean(0)))
        return mixture.i_zx_observed(gaussian.from_members(members), seed)

    replicates = [score(z[subset]).value for subset in estimate.leave_out(len(z))]
    return _information(estimate.debiased_jackknife(score(z), replicates, len(z)))


def growth_per_doubling(widths: ArrayLike, values: ArrayLike, stderrs: ArrayLike) -> Information:
    """Fits how much an information that has no limit grows with each doubling of the width.

    Args:
      widths: `(widths,)`, at least three different ones.
      values: `(widths,)`, the information at each, such as the lower bound of `i_zx`.
      stderrs: `(widths,)`, the standard errors of those values.

    Returns:
      The slope of the values against log₂(width), with its standard error.
    """
    with blaming("Reading widths, values and stderrs as equally long lists of numbers"):
        table = np.array([widths, values, stderrs], np.float64)
    if table.ndim != 2 or not np.isfinite(table).all():
        raise UserError("widths, values and stderrs must each be a list of finite numbers.")
    if len(set(table[0])) < 3 or table[0].min() <= 0:
        raise UserError("widths must be positive, and at least three of them must differ.")
    return _information(growth.per_doubling(*table))


def fisher_trace(jacobian: ArrayLike, probabilities: ArrayLike | None = None) -> float:
    """Returns the trace of one network's Fisher information, summed over the points.

    It is `Tr JᵀJ` under the squared loss, and `Tr Jᵀ(diag p − p pᵀ)J` under cross-entropy.

    Args:
      jacobian: `(points, k, ...)`, the gradient of each output or logit in the parameters.
      probabilities: `(points, k)`, the predicted probabilities `p` under cross-entropy.
    """
    rows = _checked(jacobian, "jacobian", ("points", "k"), at_least=(1, 1)).astype(np.float64)
    if probabilities is None:
        return float(np.square(rows).sum())
    probs = _checked(probabilities, "probabilities", ("points", "k"), at_least=(1, 1))
    if probs.shape != (*rows.shape[:2], 1):
        raise UserError(f"probabilities must have the shape {rows.shape[:2]}, as jacobian begins.")
    _check_probabilities(probs[..., 0])
    return float((probs * np.square(rows - (probs * rows).sum(1, keepdims=True))).sum())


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
        _check_probabilities(z)
        z = path.sphere(z)
    return np.cumsum([0.0, *map(path.distance, z[:-1], z[1:])])


def gibbs_information(activations: ArrayLike, labels: ArrayLike | None = None) -> GibbsInformation:
    """Returns the information in one layer, read as a softmax choice among its neurons.

    Args:
      activations: `(points, ...)`, after the activation function. Each entry is one outcome.
      labels: `(points,)` or `(points, 1)`: each point's class, as text or a number. Real-valued
        targets are refused; sort them into bins first.

    Returns:
      The layer's information about the input and, with labels, about the class.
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


def pooled_gibbs_information(
    activations: ArrayLike, labels: ArrayLike | None = None
) -> PooledGibbsInformation:
    """Estimates the Gibbs information of a very wide layer, by pooling an ensemble's neurons.

    That is far nearer to the limit than one network's is. A jackknife over the members gives the
    errors, and removes the bias of a finite pool.

    Args:
      activations: `(members, points, ...)`, one layer of at least three networks of one width.
      labels: Each point's class, as for `gibbs_information`.

    Returns:
      The information of the pooled layer, and its growth if more neurons keep raising it.
    """
    t = _checked(activations, "activations", ("members", "points"), at_least=(3, 2))
    classes = np.zeros(t.shape[1], int) if labels is None else class_indices(labels, t.shape[1])
    pool = NeuronPool.from_activations(t, np.eye(classes.max() + 1)[classes])
    (i_xt, i_yt), endless = pool.information(), pool.endless_growth()
    rate = None if endless is None else _information(endless)
    if labels is None:
        errors = GibbsInformationErrors(i_xt.stderr)
        return PooledGibbsInformation(i_xt.value, None, None, errors, rate)
    rest = i_xt - i_yt
    errors = GibbsInformationErrors(i_xt.stderr, i_yt.stderr, rest.stderr)
    return PooledGibbsInformation(i_xt.value, i_yt.value, rest.value, errors, rate)


def _information(result: estimate.Estimate) -> Information:
    return Information(result.value, result.stderr)


def _check_probabilities(probs: np.ndarray) -> None:
    if probs.min() < 0 or not np.allclose(probs.sum(-1), 1, atol=1e-3):
        raise UserError("Along their last axis, probabilities must be ≥ 0 and sum to 1.")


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
