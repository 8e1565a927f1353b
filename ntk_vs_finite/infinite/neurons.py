"""Gibbs information at infinite width, where a neuron's pre-activations are `u ~ N(0, K)`.

Rare neurons carry all the weight once the variance is large, so neurons are drawn from P(T) itself:
pick an input `j` and a position, tilt `u_j` by `exp φ`, and draw the rest of `u` given it.
"""

from collections.abc import Callable, Iterator

import jax
import numpy as np
from scipy import interpolate, special

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators import estimate, gibbs
from ntk_vs_finite.infinite import kernels, spectrum
from ntk_vs_finite.models.layers import ACTIVATIONS
from ntk_vs_finite.runtime.precision import on_host

Phi = Callable[[np.ndarray], np.ndarray]

_WINDOW = np.linspace(-9, 9, 1025)  # In deviations, about the mode of the tilted density.
_BLOCK = 2**19  # Entries of the (draws, inputs) table that are held at once.


def of_layers(
    network: kernels.AnalyticKernel, data: Dataset, seed: int
) -> Iterator[tuple[estimate.Estimate, ...]]:
    """`information` for each hidden layer."""
    classes, covariances = data.one_hot(data.train), network.hidden_covariances(data.train.x)
    for number, hidden in enumerate(network.model.hidden_layers, start=1):
        phi = ACTIVATIONS[hidden.activation].function
        yield information(next(covariances), phi, classes, seed + number)


def information(
    covariance: np.ndarray,
    activation: Callable[[jax.Array], jax.Array],
    classes: np.ndarray,
    seed: int,
) -> tuple[estimate.Estimate, ...]:
    """I(X;T), I(Y;T) and their difference.

    Args:
      covariance: `(positions, N, N)`. A dense layer has one position.
      classes: `(N, classes)`, one-hot.
    """
    phi, rng = _on_host(activation), np.random.default_rng(seed)
    n = len(classes)
    deviation = np.sqrt(np.einsum("pii->pi", covariance))
    log_z = _log_partition(phi, deviation)
    log_total = special.logsumexp(log_z, axis=0)

    draws = int(np.clip(2**23 // n, 4096, 2**16))
    chosen = np.sort(rng.choice(log_z.size, draws, p=np.exp(log_z - log_total).ravel() / n))
    tilted = _draw_tilted(phi, deviation.ravel(), chosen, rng)
    position, picked = np.divmod(chosen, n)

    scores, terms = [], []
    for p in np.unique(position):
        root, here = spectrum.factor(covariance[p]), np.flatnonzero(position == p)
        for part in np.array_split(here, 1 + len(here) * n // _BLOCK):
            j = picked[part]
            v = rng.standard_normal((len(j), root.shape[1])) @ root.T
            variance = deviation[p, j] ** 2
            pull = (tilted[part] - v[np.arange(len(j)), j]) / np.where(variance > 0, variance, 1)
            scores.append(v + covariance[p, j] * pull[:, None])
            if sum(block.size for block in scores) >= _BLOCK // 2 or part[-1] == draws - 1:
                log_q = gibbs.log_shares(phi(np.concatenate(scores)) - log_total, axis=1)
                terms.append(gibbs.by_outcome(gibbs.tally(log_q.T, classes), classes.sum(0)))
                scores = []
    i_xt, i_yt = np.concatenate(terms, axis=1) / n
    return tuple(estimate.from_draws(term) for term in (i_xt, i_yt, i_xt - i_yt))


def _on_host(activation: Callable[[jax.Array], jax.Array]) -> Phi:
    """The activation in float64, on blocks of one size, so that it is compiled once."""
    compiled, size = jax.jit(activation), 2**17

    def phi(u: np.ndarray) -> np.ndarray:
        blocks = np.pad(u.ravel(), (0, -u.size % size)).reshape(-1, size)
        with on_host():
            return np.concatenate([compiled(block) for block in blocks])[: u.size].reshape(u.shape)

    return phi


def _tilt(phi: Phi, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nodes `t` and `φ(σt) − t²/2` there, `(deviations, nodes)` each, where the mass lies."""
    sigma = deviation[:, None]
    mode, reach = np.zeros_like(sigma), 1 + 4 * sigma
    while reach.max() > 1:
        t = mode + reach * np.linspace(-1, 1, 33)
        best = np.argmax(phi(sigma * t) - t**2 / 2, axis=1, keepdims=True)
        mode, reach = np.take_along_axis(t, best, axis=1), reach / 16
    t = mode + _WINDOW
    return t, phi(sigma * t) - t**2 / 2


def _log_partition(phi: Phi, deviation: np.ndarray) -> np.ndarray:
    """`log E exp φ(u)` for each deviation of `u`, through a spline in the deviation."""
    nodes = np.sinh(np.linspace(0, np.arcsinh(1 + deviation.max()), 128))
    spacing = (_WINDOW[1] - _WINDOW[0]) / np.sqrt(2 * np.pi)
    log_z = special.logsumexp(_tilt(phi, nodes)[1], axis=1) + np.log(spacing)
    return interpolate.CubicSpline(nodes, log_z)(deviation)


def _draw_tilted(
    phi: Phi, deviation: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each of `chosen`, a draw from the density `∝ N(s; 0, σ²) exp φ(s)` of that deviation."""
    used, row = np.unique(chosen, return_inverse=True)
    t, log_density = _tilt(phi, deviation[used])
    # Each row's distribution function is lifted by its number, so that one search serves them all.
    lifted = np.cumsum(special.softmax(log_density, axis=1), axis=1) + np.arange(len(used))[:, None]
    node = np.searchsorted(lifted.ravel(), row + rng.uniform(1e-9, 1 - 1e-9, len(row)))
    return deviation[chosen] * t.ravel()[node]
