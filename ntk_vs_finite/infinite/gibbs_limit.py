"""The Gibbs information of an infinitely wide layer, by importance sampling of its neurons.

A layer is read as a random choice `T` of one neuron, with `P(T | x)` the softmax of the activations
`φ(u)`. Its Gibbs information is I(X;T) about the input, and I(Y;T) about the class. At infinite
width a neuron's pre-activations on all inputs are `u ~ N(0, K)`. Rare neurons carry all the weight
once the variance is large, so we draw neurons from `P(T)` itself. We pick an input `j` and a
position in the image, draw `u_j` from its density tilted by `exp φ(u_j)`, and draw the rest of `u`
given `u_j`.

The last step needs a plain draw of `u` and column `j` of `K`. `from_covariance` takes both from the
whole matrix, and `from_columns` does without it.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import numpy as np
from scipy import interpolate, special

from ntk_vs_finite.estimators import estimate, gibbs
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.runtime.progress import Progress

Phi = Callable[[np.ndarray], np.ndarray]  # An activation function on the host.

NETWORKS = 16  # How many networks `from_columns` draws.
NEURONS = 128  # How many neurons it takes from each.
_NETWORKS_AT_ONCE = 4  # The columns of the kernel are computed for this many networks together.
_WINDOW = np.linspace(-9, 9, 1025)  # Quadrature nodes, in deviations from the tilted mode.
_BLOCK = 2**19  # How many entries of the (neurons, inputs) table are held at once.


class LayerInformation(NamedTuple):
    """The Gibbs information of one layer in nats: I(X;T), I(Y;T) and their difference."""

    i_xt: Estimate
    i_yt: Estimate
    i_xbar_t: Estimate

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> Self:
        """Averages `(2, draws)` independent estimates of I(X;T) and I(Y;T)."""
        i_xt, i_yt = draws
        return cls(*map(estimate.from_draws, (i_xt, i_yt, i_xt - i_yt)))


class LargeLayer(NamedTuple):
    """A layer whose covariance `K` over all inputs is too large to hold.

    Attributes:
      variance: Returns the diagonal of `K`, `(positions, inputs)`.
      columns: Takes `n` indices of inputs and `n` positions, and returns those columns of `K` as
        `(n, inputs)`.
      neurons: Takes the number of a wide untrained network and `n` positions, and returns the
        pre-activations of `n` of its neurons at those positions, `(n, inputs)`.
      width: The most neurons that one network can give.
    """

    variance: Callable[[], np.ndarray]
    columns: Callable[[np.ndarray, np.ndarray], np.ndarray]
    neurons: Callable[[int, np.ndarray], np.ndarray]
    width: int


def from_covariance(
    covariance: np.ndarray,
    activation: Callable[[jax.Array], jax.Array],
    classes: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Estimates a layer's Gibbs information from the whole covariance of its pre-activations.

    Args:
      covariance: `(positions, inputs, inputs)`. A dense layer has one position.
      activation: The layer's nonlinearity φ.
      classes: `(inputs, classes)`, one-hot.
      seed: Fixes the draws.

    Returns:
      `(2, neurons)`: each neuron's independent estimate of I(X;T) and of I(Y;T).
    """
    rng, inputs = np.random.default_rng(seed), len(classes)
    count = int(np.clip(2**23 // inputs, 4096, 2**16))
    variance = np.einsum("pii->pi", covariance)
    tilted = _TiltedNeurons(activation, variance, count, rng, by_position=True)
    waiting, terms = [], []
    for position in np.unique(tilted.positions):
        root = algebra.covariance_root(covariance[position])
        here = np.flatnonzero(tilted.positions == position)
        for part in np.array_split(here, 1 + len(here) * inputs // _BLOCK):
            plain = rng.standard_normal((len(part), root.shape[1])) @ root.T
            columns = covariance[position, tilted.inputs[part]]
            waiting.append(tilted.conditioned(part, plain, columns))
            # A position may have only a few neurons, so several are scored together.
            if sum(u.size for u in waiting) >= _BLOCK // 2 or part[-1] == count - 1:
                terms.append(tilted.information(np.concatenate(waiting), classes))
                waiting = []
    return np.concatenate(terms, axis=1)


def from_columns(
    layer: LargeLayer,
    activation: Callable[[jax.Array], jax.Array],
    classes: np.ndarray,
    seed: tuple[int, int],
) -> np.ndarray:
    """Estimates a layer's Gibbs information from wide networks and single columns of its kernel.

    Args:
      layer: Where those come from.
      activation: The layer's nonlinearity φ.
      classes: `(inputs, classes)`, one-hot.
      seed: The run's seed and the layer's number.

    Returns:
      `(2, networks)`: each network's estimate of I(X;T) and of I(Y;T). The neurons of one network
      are not independent, so the standard error must be taken over networks.
    """
    rng, neurons = np.random.default_rng(seed), min(NEURONS, layer.width)
    tilted = _TiltedNeurons(activation, layer.variance(), NETWORKS * neurons, rng)
    parts = np.array_split(np.arange(neurons), min(neurons, 1 + neurons * len(classes) // _BLOCK))
    sums = np.zeros((2, NETWORKS))
    with Progress(f"Gibbs information of layer {seed[1]}", NETWORKS) as progress:
        for number, chosen in enumerate(np.split(np.arange(NETWORKS * neurons), NETWORKS)):
            if number % _NETWORKS_AT_ONCE == 0:
                ahead = slice(chosen[0], chosen[0] + _NETWORKS_AT_ONCE * neurons)
                columns = layer.columns(tilted.inputs[ahead], tilted.positions[ahead])
            plain = layer.neurons(number, tilted.positions[chosen])
            for part in parts:
                u = tilted.conditioned(
                    chosen[part], plain[part], columns[chosen[part] - ahead.start]
                )
                sums[:, number] += tilted.information(u, classes).sum(1)
            progress.advance()
    return sums / neurons


class _TiltedNeurons:
    """`count` neurons drawn from `P(T)`, each known so far only on the input that selected it.

    `variance` is the diagonal of `K`, `(positions, inputs)`.

    Attributes:
      positions, inputs: `(count,)`, each neuron's position in the image and its input `j`. They
        are sorted if `by_position` is set.
    """

    def __init__(
        self,
        activation: Callable[[jax.Array], jax.Array],
        variance: np.ndarray,
        count: int,
        rng: np.random.Generator,
        by_position: bool = False,
    ) -> None:
        self._phi, deviation, inputs = _on_host(activation), np.sqrt(variance), variance.shape[1]
        log_partition = _log_partition(self._phi, deviation)
        self._log_total = special.logsumexp(log_partition, axis=0)
        probs = np.exp(log_partition - self._log_total).ravel() / inputs
        chosen = rng.choice(probs.size, count, p=probs)
        if by_position:
            chosen.sort()
        self.positions, self.inputs = np.divmod(chosen, inputs)
        self._values = _draw_tilted(self._phi, deviation.ravel(), chosen, rng)
        self._variance = np.where(variance > 0, variance, 1).ravel()[chosen]

    def conditioned(self, which: np.ndarray, plain: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Turns plain draws from `N(0, K)` into the pre-activations of the neurons `which`.

        `columns` holds each neuron's column of `K`. Both it and `plain` are `(neurons, inputs)`.
        """
        shortfall = self._values[which] - plain[np.arange(len(which)), self.inputs[which]]
        return plain + columns * (shortfall / self._variance[which])[:, None]

    def information(self, u: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Returns I(X;T) and I(Y;T), `(2, neurons)`, from `(neurons, inputs)` pre-activations."""
        log_q = gibbs.log_shares(self._phi(u) - self._log_total, axis=1)
        terms = gibbs.by_outcome(gibbs.tally(log_q.T, classes), classes.sum(0))
        return np.array(terms) / len(classes)


def _on_host(activation: Callable[[jax.Array], jax.Array]) -> Phi:
    """Wraps the activation for float64 arrays of any shape, with only one compilation."""
    compiled, size = jax.jit(activation), 2**17

    def phi(u: np.ndarray) -> np.ndarray:
        blocks = np.pad(u.ravel(), (0, -u.size % size)).reshape(-1, size)
        with on_host():
            return np.concatenate([compiled(block) for block in blocks])[: u.size].reshape(u.shape)

    return phi


def _tilt(phi: Phi, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns nodes `t` around the mode of the tilted density, and its log `φ(σt) − t²/2` there.

    Both are `(deviations, nodes)`. The mode is found by a search on ever finer grids.
    """
    sigma = deviation[:, None]
    mode, reach = np.zeros_like(sigma), 1 + 4 * sigma
    while reach.max() > 1:
        t = mode + reach * np.linspace(-1, 1, 33)
        best = np.argmax(phi(sigma * t) - t**2 / 2, axis=1, keepdims=True)
        mode, reach = np.take_along_axis(t, best, axis=1), reach / 16
    t = mode + _WINDOW
    return t, phi(sigma * t) - t**2 / 2


def _log_partition(phi: Phi, deviation: np.ndarray) -> np.ndarray:
    """Returns `log E exp φ(u)` for each standard deviation of `u`, from a spline through 128."""
    nodes = np.sinh(np.linspace(0, np.arcsinh(1 + deviation.max()), 128))
    spacing = (_WINDOW[1] - _WINDOW[0]) / np.sqrt(2 * np.pi)
    log_z = special.logsumexp(_tilt(phi, nodes)[1], axis=1) + np.log(spacing)
    return interpolate.CubicSpline(nodes, log_z)(deviation)


def _draw_tilted(
    phi: Phi, deviation: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws from the density `∝ N(u; 0, σ²) exp φ(u)`, once for each `σ = deviation[chosen]`."""
    used, row = np.unique(chosen, return_inverse=True)
    t, log_density = _tilt(phi, deviation[used])
    # Each row's distribution function is lifted by its number, so that one search serves them all.
    lifted = np.cumsum(special.softmax(log_density, axis=1), axis=1) + np.arange(len(used))[:, None]
    node = np.searchsorted(lifted.ravel(), row + rng.uniform(1e-9, 1 - 1e-9, len(row)))
    return deviation[chosen] * t.ravel()[node]
