"""The shared estimators, behind checks, for arrays that come from elsewhere."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.estimators import gaussian, gibbs, mixture, path
from ntk_vs_finite.estimators.labels import class_indices


class InformationBounds(NamedTuple):
    lower: float
    upper: float


class GibbsInformation(NamedTuple):
    """I(X;T), I(Y;T) and their difference. The last two are None without labels."""

    i_xt: float
    i_yt: float | None
    i_xbar_t: float | None


def i_zx(outputs: ArrayLike, seed: int = 0) -> InformationBounds:
    """I(Z;X|D) of an ensemble, read as a Gaussian at each point.

    These are bounds for that Gaussian, and estimates for the ensemble. Few members bias both
    upwards, so compare only ensembles of equal size.

    Args:
      outputs: `(members, points)` or `(members, points, k)`, on held-out points.
      seed: Fixes the draws that several outputs need.
    """
    z = _checked(outputs, "outputs", ("members", "points"), at_least=(2, 2))
    ensemble = gaussian.of_members(z.astype(np.float64))
    if not ensemble.variance.all():
        point = np.argmin(ensemble.variance)
        raise UserError(f"All members agree at point {point}, so I(Z;X|D) is undefined.")
    lower, upper = mixture.i_zx(ensemble, seed)
    return InformationBounds(lower.value, upper.value)


def path_length(trajectory: ArrayLike, *, probabilities: bool = False) -> np.ndarray:
    """The Fisher length of one network's path so far, at each step.

    Args:
      trajectory: `(steps, points)` or `(steps, points, k)`: the training outputs at every step.
      probabilities: The outputs are class probabilities, trained under cross-entropy.

    Returns:
      `(steps,)`, starting at 0.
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

    total = gibbs.Tally(np.zeros(()), np.zeros(()))
    rows = max(1, 2**21 // t[0].size)
    for start in range(0, len(t), rows):
        part = slice(start, start + rows)
        classes = index[part, None] == np.arange(len(counts))
        tally = gibbs.tally_layer(t[part].astype(np.float64), classes.astype(np.float64))
        total = gibbs.Tally(total.mass + tally.mass, total.q_log_q + tally.q_log_q)
    i_xt, i_yt = map(float, gibbs.information(total, counts))
    if labels is None:
        return GibbsInformation(i_xt, None, None)
    return GibbsInformation(i_xt, i_yt, i_xt - i_yt)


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
