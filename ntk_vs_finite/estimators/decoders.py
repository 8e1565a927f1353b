"""Reads the outputs as predictions of the targets: their classes, and the information I(Z;Y).

Z is the output of a random member (one network of an ensemble), and Y is the target.
"""

import math

import numpy as np
from scipy import special

from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian


def logits(z: np.ndarray) -> np.ndarray:
    """Returns a score for each class along the last axis. A single output `z` becomes `(−z, z)`."""
    return np.concatenate([-z, z], axis=-1) if z.shape[-1] == 1 else z


def predicted_classes(z: np.ndarray) -> np.ndarray:
    """Returns `(points, classes)` one-hot predictions from `(points, k)` outputs.

    Classes that tie for the highest score share the 1 evenly.
    """
    best = logits(z) == logits(z).max(1, keepdims=True)
    return best / np.maximum(best.sum(1, keepdims=True), 1)


def class_probs(z: Gaussian) -> np.ndarray:
    """Returns the `(points, classes)` probability that a random member predicts each class.

    For several outputs it is `∫ φ(s − a_c) Π_{j≠c} Φ(s − a_j) ds`, where `a` is the means over the
    standard deviation. A point with no variance predicts its largest mean, and splits a tie evenly.
    """
    certain = z.variance == 0
    scores = logits(z.mean)
    a = scores / np.sqrt(np.where(certain, 1, z.variance))[:, None]
    if z.mean.shape[1] == 1:
        probs = special.ndtr(a)
    else:
        # The grid need only span a few deviations round the largest mean, where the maximum lies.
        s = np.arange(-5.4, 6.7, 0.3)[:, None, None] - (a - a.max(1, keepdims=True))
        below = special.ndtr(s)
        density = np.exp(-0.5 * s**2) / math.sqrt(2 * math.pi)
        probs = 0.3 * (density / below * below.prod(-1, keepdims=True)).sum(0)
    return np.where(certain[:, None], predicted_classes(z.mean), probs)


def i_zy_classes(z: Gaussian, labels: np.ndarray, seed: int) -> tuple[Estimate, Estimate]:
    """Estimates I(Z;Y) for class labels as `H(Y) + E log q(y|z)`, with two decoders `q`.

    Args:
      z: The ensemble's outputs.
      labels: `(points,)`, the index of each point's class.
      seed: Fixes the draws that several outputs need.

    Returns:
      The value in nats for `q = softmax(z)`, and for `softmax(βz + log class shares)` with the best
      `β ≥ 0`.
    """
    scores, weights = _class_scores(z, seed)
    shares = np.bincount(labels, minlength=len(scores)) / len(labels)
    margins = scores - np.take_along_axis(scores, labels[None, None, None], axis=0)
    entropy = special.entr(shares).sum()

    fixed = _cross_entropy(margins, weights)[0]
    present = shares > 0
    priors = np.log(shares[present, None] / shares[labels])[:, None, None]
    fitted = _fit_temperature(margins[present], priors, weights)
    return estimate.from_draws(entropy - fixed), estimate.from_draws(entropy - fitted)


def _class_scores(z: Gaussian, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(classes, draws, nodes, points)` class scores, and the weights of the nodes.

    One output is integrated on a grid of nodes. Several are drawn, in antithetic pairs.
    """
    if z.mean.shape[1] == 1:
        nodes = np.linspace(-6, 6, 49 if z.variance.max() < 4 else 193)
        noise, weights = nodes[None, :, None, None], special.softmax(-0.5 * nodes**2)
    else:
        half = gaussian.noise(z.mean.shape, seed)
        noise, weights = np.stack([half, -half], axis=1), np.array([0.5, 0.5])
    scores = logits(z.mean + np.sqrt(z.variance)[:, None] * noise)
    return np.ascontiguousarray(np.moveaxis(scores, -1, 0)), weights


def _cross_entropy(margins: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `(draws,)` cross-entropies and the softmax, from scores minus the true class's."""
    peak = margins.max(0)
    odds = np.exp(margins - peak)
    total = odds.sum(0)
    return (peak + np.log(total)).mean(-1) @ weights, odds / total


def _fit_temperature(margins: np.ndarray, priors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimises the cross-entropy, which is convex in `β ≥ 0`, by Newton's method in a bracket."""
    low, high, beta = 0.0, math.inf, 0.0
    for _ in range(100):
        cross_entropy, q = _cross_entropy(beta * margins + priors, weights)
        mean_margin = (q * margins).sum(0)
        slope = mean_margin.mean((0, 2)) @ weights
        curvature = (q * np.square(margins - mean_margin)).sum(0).mean((0, 2)) @ weights
        low, high = (beta, high) if slope < 0 else (low, beta)
        if high == 0 or not slope**2 > 1e-10 * curvature > 0:
            break
        beta -= slope / curvature
        if not low < beta < high:
            beta = (low + high) / 2
    return cross_entropy


def i_zy_linear(z: Gaussian, y: np.ndarray) -> float:
    """Estimates I(Z;Y) in nats for real `(points, k)` targets `y`, by the best linear decoder.

    It is `−½ Σ log(1 − r²)` over the canonical correlations `r` between outputs and targets. It is
    NaN if the targets or the outputs do not vary, or if one determines the other.
    """
    k = y.shape[1]
    joint = np.cov(np.hstack([z.mean, y]), rowvar=False, bias=True)
    joint[:k, :k] += z.variance.mean() * np.eye(k)
    scale = np.sqrt(np.diag(joint))
    if not (scale > 0).all():
        return math.nan
    joint /= np.outer(scale, scale)
    if np.linalg.eigvalsh(joint)[0] < gaussian.ROUNDING:
        return math.nan
    outputs, targets, both = (
        np.linalg.slogdet(m)[1] for m in (joint[:k, :k], joint[k:, k:], joint)
    )
    return float(outputs + targets - both) / 2


def optimal_i_zy(i_zx: np.ndarray, explained: float) -> np.ndarray:
    """Returns the largest I(Z;Y) that each I(Z;X) allows: the Gaussian information bottleneck.

    Args:
      i_zx: Values of I(Z;X), in nats.
      explained: The share of the target's variance that the input explains.
    """
    return -0.5 * np.log1p(explained * np.expm1(-2 * i_zx))
