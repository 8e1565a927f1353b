"""The information in a random choice `T` among outcomes, given the input: Lan and Barner, §2.

With `q(n, x)` proportional to the joint probability of outcome `n` and input `x`, each outcome has
a weight `Σ_x q` and a posterior `w = q / Σ_x q` over the inputs:

    I(X;T) = E[log N − H(w)]        I(Y;T) = E[KL(w summed by class ‖ the class shares)]

Both need only sums over the inputs, so any number of inputs can be tallied a chunk at a time.
"""

from typing import Generic, NamedTuple

import numpy as np
from scipy import special

from ntk_vs_finite.estimators.array import Array


class Tally(NamedTuple, Generic[Array]):
    """The sums over inputs from which the information follows. Tallies of chunks can be added.

    Attributes:
      mass: `(classes, outcomes)`, the sum of `q` over the inputs of each class.
      q_log_q: `(outcomes,)`, the sum of `q log q` over all inputs.
    """

    mass: Array
    q_log_q: Array


def tally(log_q: Array, classes: Array) -> Tally[Array]:
    """Sums the joint probabilities of a chunk of inputs.

    Args:
      log_q: `(inputs, outcomes)`, the log of the joint probability, up to a constant.
      classes: `(inputs, classes)`, one-hot. A row of zeros leaves that input out.
    """
    q = log_q.__array_namespace__().exp(log_q)
    return Tally(classes.T @ q, classes.sum(1) @ (q * log_q))


def log_shares(scores: Array, axis: int) -> Array:
    """Returns the log of the softmax along `axis`, scaled to have mean 1 and not sum 1.

    With `q` near 1, `q log q` loses the least to rounding.
    """
    xp = scores.__array_namespace__()
    shifted = scores - scores.max(axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).mean(axis, keepdims=True))


def tally_layer(activations: Array, classes: Array) -> Tally[Array]:
    """Tallies a layer, read as a choice of one neuron with `P(n|x) = softmax(t(x))_n`.

    Args:
      activations: `(inputs, ...)`, the layer's `t(x)`. Each entry of a row is one outcome.
      classes: `(inputs, classes)`, as for `tally`.
    """
    return tally(log_shares(activations.reshape(len(activations), -1), axis=1), classes)


def by_outcome(sums: Tally[Array], counts: Array) -> tuple[Array, Array]:
    """Returns each outcome's term in I(X;T) and in I(Y;T), times its weight, as `(outcomes,)`.

    `counts` is `(classes,)`, the number of tallied inputs in each class.
    """
    xp = sums.mass.__array_namespace__()

    def weighted_log_mean(mass: Array, count: Array) -> Array:
        mean = mass / xp.maximum(count, 1)
        return mass * xp.log(xp.where(mean > 0, mean, 1))  # 0 log 0 = 0

    marginal = weighted_log_mean(sums.mass.sum(0), counts.sum())
    return sums.q_log_q - marginal, weighted_log_mean(sums.mass, counts[:, None]).sum(0) - marginal


def information(sums: Tally[Array], counts: Array) -> tuple[Array, Array]:
    """Returns I(X;T) and I(Y;T) in nats. `counts` is the number of inputs in each class."""
    i_xt, i_yt = by_outcome(sums, counts)
    weight = sums.mass.sum()
    return i_xt.sum() / weight, i_yt.sum() / weight


def from_probs(probs: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """Returns I(X;Ŷ) and I(Y;Ŷ) in nats, for a random prediction Ŷ.

    Args:
      probs: `(inputs, outcomes)`, the probabilities `P(Ŷ|x)`. Any of them may be 0.
      classes: `(inputs, classes)`, each input's true class, one-hot.
    """
    sums = Tally(classes.T @ probs, special.xlogy(probs, probs).sum(0))
    i_xt, i_yt = information(sums, classes.sum(0))
    return float(i_xt), float(i_yt)
