"""Gibbs information as in `neurons`, with single columns of a layer's kernel in place of it all.

The pre-activations of wide untrained networks are the draws `v`. Those of one network are not
independent, so the error is taken over the networks.
"""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from scipy import special

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators import estimate, gibbs
from ntk_vs_finite.infinite import neurons
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.large import gram, wide
from ntk_vs_finite.models.layers import ACTIVATIONS, HiddenLayer
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache

NETWORKS = 16
NEURONS = 128  # Of each.
_TOGETHER = 4  # Networks whose columns of the kernel are computed at once.
_BLOCK = 2**19  # Entries of the (draws, inputs) table that are worked on at once.


def of_layers(
    network: AnalyticKernel, data: Dataset, seed: int
) -> Iterator[tuple[estimate.Estimate, ...]]:
    """I(X;T), I(Y;T) and their difference, for each hidden layer."""
    for number, hidden in enumerate(network.model.hidden_layers, start=1):
        i_xt, i_yt = _remembered(network, hidden, data, (seed, number))
        yield tuple(estimate.from_draws(term) for term in (i_xt, i_yt, i_xt - i_yt))


def _remembered(
    network: AnalyticKernel, hidden: HiddenLayer, data: Dataset, seed: tuple[int, int]
) -> np.ndarray:
    x, classes = data.train.x, data.one_hot(data.train)

    def name() -> str:
        before = network.bulk_formula(hidden.before, "nngp", x).digest
        phi = np.asarray(ACTIVATIONS[hidden.activation].function(jnp.linspace(-20, 20, 4001)))
        return disk_cache.digest(before, phi, x, classes, np.array([*seed, NETWORKS, NEURONS]))

    return network.cache.unfinished.remember(
        name, lambda: _by_network(network, hidden, x, classes, seed), 20.0
    )


def _by_network(
    network: AnalyticKernel,
    hidden: HiddenLayer,
    x: np.ndarray,
    classes: np.ndarray,
    seed: tuple[int, int],
) -> np.ndarray:
    """`(2, networks)`: each one's estimate of I(X;T) and of I(Y;T)."""
    n, rng = len(x), np.random.default_rng(seed)
    phi = neurons._on_host(ACTIVATIONS[hidden.activation].function)
    source, finite = (
        gram.source_of(network, hidden.before, "nngp", x),
        wide.widened(network, hidden.before, NEURONS),
    )
    deviation = np.sqrt(gram.diagonal(source, x).reshape(n, -1).T)
    log_z = neurons._log_partition(phi, deviation)
    log_total = special.logsumexp(log_z, axis=0)

    each = min(NEURONS, finite.widths[-1])
    chosen = rng.choice(log_z.size, NETWORKS * each, p=np.exp(log_z - log_total).ravel() / n)
    tilted = neurons._draw_tilted(phi, deviation.ravel(), chosen, rng)
    position, picked = np.divmod(chosen, n)
    variance = np.square(deviation.ravel()[chosen])

    found, meter = (
        np.zeros((2, NETWORKS)),
        Progress(f"Gibbs information of layer {seed[1]}", NETWORKS).__enter__(),
    )
    for number, own in enumerate(np.split(np.arange(len(chosen)), NETWORKS)):
        if number % _TOGETHER == 0:
            ahead = slice(own[0], own[0] + _TOGETHER * each)
            columns = gram.between(source, x[picked[ahead]], x, position[ahead])
        chunks = (
            u.reshape(len(u), -1, u.shape[-1]) for u in wide.apply(finite, x, (*seed, number))
        )
        v = np.concatenate([u[:, position[own], np.arange(each)] for u in chunks]).T
        pull = (tilted[own] - v[np.arange(each), picked[own]]) / np.where(
            variance[own], variance[own], 1
        )
        for part in np.array_split(np.arange(each), min(each, 1 + each * n // _BLOCK)):
            scores = v[part] + columns[own[part] - ahead.start] * pull[part, None]
            log_q = gibbs.log_shares(phi(scores) - log_total, axis=1)
            found[:, number] += np.sum(
                gibbs.by_outcome(gibbs.tally(log_q.T, classes), classes.sum(0)), 1
            )
        meter.advance()
    return found / (n * each)
