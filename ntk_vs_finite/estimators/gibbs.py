"""The information in a random choice `T` among outcomes, given the input: Lan and Barner, §2.

With `q(n, x)` proportional to the joint chance of outcome `n` and input `x`, each outcome has a
weight `Σ_x q` and a posterior `w = q / Σ_x q` over the inputs:

    I(X;T) = E[log N − H(w)]        I(Y;T) = E[KL(w summed by class ‖ the class shares)]

Both need only sums over the inputs, so any number of inputs can be tallied a chunk at a time.
"""

from typing import Generic, NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.estimators.array import Array


class Tally(NamedTuple, Generic[Array]):
    """Sums over inputs: `mass`, `(classes, outcomes)`, of `q`, and `(outcomes,)` of `q log q`."""

    mass: Array
    q_log_q: Array


def tally(log_q: Array, classes: Array) -> Tally[Array]:
    """`log_q` is `(inputs, outcomes)`. `classes` is one-hot, or a row of zeros to skip an input."""
    q = log_q.__array_namespace__().exp(log_q)
    return Tally(classes.T @ q, classes.sum(1) @ (q * log_q))


def log_shares(scores: Array, axis: int) -> Array:
    """The log of a softmax that has mean 1. Near 1, `q log q` loses the least to rounding."""
    xp = scores.__array_namespace__()
    shifted = scores - scores.max(axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).mean(axis, keepdims=True))


def tally_layer(activations: Array, classes: Array) -> Tally[Array]:
    """A layer as the choice `P(n|x) = softmax(t(x))_n`, from `(inputs, ...)` activations."""
    return tally(log_shares(activations.reshape(len(activations), -1), axis=1), classes)


def by_outcome(sums: Tally[Array], counts: Array) -> tuple[Array, Array]:
    """Each outcome's term in I(X;T) and in I(Y;T), times its weight. `counts` is `(classes,)`."""
    xp = sums.mass.__array_namespace__()

    def weighted_log_mean(mass: Array, count: Array) -> Array:
        mean = mass / xp.maximum(count, 1)
        return mass * xp.log(xp.where(mean > 0, mean, 1))  # 0 log 0 = 0

    marginal = weighted_log_mean(sums.mass.sum(0), counts.sum())
    return sums.q_log_q - marginal, weighted_log_mean(sums.mass, counts[:, None]).sum(0) - marginal


def information(sums: Tally[Array], counts: Array) -> tuple[Array, Array]:
    """I(X;T) and I(Y;T)."""
    i_xt, i_yt = by_outcome(sums, counts)
    weight = sums.mass.sum()
    return i_xt.sum() / weight, i_yt.sum() / weight


def from_probs(chances: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """I(X;Ŷ) and I(Y;Ŷ), from `(inputs, outcomes)` chances `P(Ŷ|x)`, any of which may be 0."""
    sums = Tally(classes.T @ chances, special.xlogy(chances, chances).sum(0))
    i_xt, i_yt = information(sums, classes.sum(0))
    return float(i_xt), float(i_yt)
