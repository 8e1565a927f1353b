"""Bounds I(Z;X|D), the information that an ensemble's output carries about its input.

With `p_i` the Gaussian of the outputs at point `i`, Shwartz-Ziv and Alemi's eq. 13 gives

    lower = mean_i E[log p_i(z) − log mean_j p_j(z)],    z ~ p_i

and the upper bound is the same with `j ≠ i`. For one output the expectation is taken by quadrature,
and for several by sampling.

Z is the output of a random member (one network of the ensemble) that was trained on the data D.
"""

import math

import numpy as np
from scipy import special

from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.estimate import Estimate

_BLOCK = 2**17  # Densities are computed in blocks of this many, which fit in the CPU's cache.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)


def i_zx(
    z: gaussian.Gaussian, seed: int, max_samples: int | None = None
) -> tuple[Estimate, Estimate]:
    """Returns the lower and the upper bound in nats. Both are NaN if some point has no variance.

    Args:
      z: The ensemble's outputs on held-out points.
      seed: Fixes the draws that several outputs need.
      max_samples: Limits the number of those draws, for a quicker and rougher estimate.
    """
    if not (z.variance > 0).all():
        return estimate.UNDEFINED, estimate.UNDEFINED
    z = z._replace(mean=z.mean - z.mean.mean(0))
    lower, upper = _by_quadrature(z) if z.mean.shape[1] == 1 else _by_draws(z, seed, max_samples)
    points = len(z.mean)
    return (
        estimate.from_draws(lower + math.log(points)),
        estimate.from_draws(upper + math.log(points - 1)),
    )


def i_zx_observed(z: gaussian.Gaussian, seed: int, max_samples: int | None = None) -> Estimate:
    """Returns the information about the input in a prediction drawn from `N(z, I)`, in nats.

    It is the lower bound of `i_zx`, which describes the arguments, with 1 added to each variance.
    """
    return i_zx(z._replace(variance=z.variance + 1), seed, max_samples)[0]


def i_zx_observed_classes(mean_probs: np.ndarray) -> float:
    """Returns the information about the input in a class drawn from a random member, in nats.

    Args:
      mean_probs: `(points, classes)`, the members' mean probabilities on held-out points.
    """
    return float(special.entr(mean_probs.mean(0)).sum() - special.entr(mean_probs).sum(1).mean())


def _grid(mean: np.ndarray, deviation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns quadrature nodes and weights that resolve every Gaussian, however narrow.

    Each Gaussian needs cells of one to two standard deviations, on a lattice whose spacing is a
    power of two. Gaussians that overlap therefore share their cells, and the grid stays small.
    """
    spacing = np.exp2(np.floor(np.log2(2 * deviation)))[:, None]
    edges = np.unique((np.round(mean[:, None] / spacing) + np.arange(-7, 8)) * spacing)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()


def _by_quadrature(z: gaussian.Gaussian) -> tuple[np.ndarray, np.ndarray]:
    """Integrates `mean_i E log(p_i / Σ_j p_j)`, with and without `j = i`, for a single output."""
    mean, points = z.mean[:, 0], len(z.mean)
    nodes, weights = _grid(mean, np.sqrt(z.variance))
    offset = -0.5 * np.log(2 * np.pi * z.variance)
    totals = np.zeros((2, 1))
    for part in np.array_split(np.arange(len(nodes)), 1 + len(nodes) * points // _BLOCK):
        log_p = offset - np.square(nodes[part, None] - mean) * (0.5 / z.variance)
        totals[:, 0] += _integrands(log_p) @ weights[part] / points
    return totals[0], totals[1]


def _integrands(log_p: np.ndarray) -> np.ndarray:
    """Returns `Σ_i p_i log(p_i / Σ_j p_j)`, with and without `j = i`, as `(2, nodes)`.

    `log_p` is `(nodes, points)`, and is overwritten. The largest `p_i` at each node is handled
    apart, since subtracting it from the sum could leave only rounding error.
    """
    rows, top = np.arange(len(log_p)), log_p.argmax(1)
    log_top = log_p[rows, top]
    log_p[rows, top] = -np.inf
    log_next = log_p.max(1)
    log_p[rows, top] = log_next
    p = np.exp(log_p - log_next[:, None])
    p[rows, top] = 0
    log_rest = log_next + np.log(p.sum(1))
    p *= np.exp(log_next - log_top)[:, None]  # Now relative to the largest.
    total = 1 + p.sum(1)
    shared = np.einsum("ij,ij->i", p, log_p - log_top[:, None])
    lower = shared - total * np.log(total)
    upper = shared - np.einsum("ij,ij->i", p, np.log(total[:, None] - p)) + log_top - log_rest
    return np.exp(log_top) * np.stack([lower, upper])


def _by_draws(
    z: gaussian.Gaussian, seed: int, max_samples: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Samples `mean_i E log(p_i / Σ_j p_j)`, with and without `j = i`, as `(draws,)` each."""
    points, k = z.mean.shape
    noise = gaussian.noise((points, k), seed)
    draws, source = len(noise), np.tile(np.arange(points), len(noise))
    if max_samples is not None and max_samples < len(source):
        source = np.resize(
            np.random.default_rng(seed).permutation(points), draws * -(-max_samples // draws)
        )
    noise = noise.reshape(-1, k)[: len(source)]
    drawn = z.mean[source] + np.sqrt(z.variance)[source, None] * noise
    offset = -0.5 * k * np.log(z.variance)
    log_source = offset[source] - 0.5 * np.square(noise).sum(-1)

    # log p_j(z) is linear in (z, ‖z‖², 1), so one product gives the whole table.
    features = np.column_stack([drawn, np.square(drawn).sum(1), np.ones(len(drawn))])
    precision = 1 / z.variance
    constant = offset - 0.5 * precision * np.square(z.mean).sum(1)
    coefficients = np.vstack([z.mean.T * precision, -0.5 * precision, constant])

    log_rest = np.empty(len(drawn))
    for part in np.array_split(np.arange(len(drawn)), 1 + len(drawn) * points // _BLOCK):
        log_p = features[part] @ coefficients
        log_p[np.arange(len(part)), source[part]] = -np.inf
        peak = log_p.max(1)
        log_p -= peak[:, None]
        log_rest[part] = peak + np.log(np.exp(log_p, out=log_p).sum(1))
    lower, upper = log_source - np.logaddexp(log_source, log_rest), log_source - log_rest
    return lower.reshape(draws, -1).mean(1), upper.reshape(draws, -1).mean(1)
