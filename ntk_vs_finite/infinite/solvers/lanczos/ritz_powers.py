"""Estimates the power of the ensemble's initial residual in each mode that Lanczos has found.

A mode is an eigenvector of the NTK, the residual is the targets minus the outputs, and its power in
a mode is the square of its component there. The few largest modes hold most of the untrained
outputs, so a few dozen draws would leave their power uncertain by a quarter. For those modes it is
taken from rows of the NNGP kernel instead.
"""

import dataclasses

import numpy as np

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.solvers.distributed.gram import Gram
from ntk_vs_finite.infinite.solvers.lanczos.block_lanczos import RitzModes
from ntk_vs_finite.infinite.solvers.lanczos.initial_draws import InitialDraws

_ROWS = 512  # How many rows of the NNGP kernel are sampled.
_PATHS = 512  # How many networks are resampled for the mean path length.


def estimate_powers(
    ntk: Gram, ritz: RitzModes, initial: InitialDraws, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates the residual's power in each mode, in the form that `EnsembleTotals` takes.

    Args:
      ntk: The NTK on the training set.
      ritz: Its modes, from a run of Lanczos that began with the targets and then the draws.
      initial: Those draws.
      seed: Fixes the sampled rows and networks.

    Returns:
      The mean power and then its jackknife replicates, `(1 + replicates, modes)`, and the power of
      single sampled networks, `(networks, modes)`.
    """
    rng, outputs, kept = np.random.default_rng(seed), initial.outputs, initial.kept
    targets, draws = ritz.start[:, :outputs], ritz.start[:, outputs:]
    prior = kept @ np.square(draws).T / np.maximum(kept.sum(1, keepdims=True), 1)
    drawn_power = np.square(targets).sum(1)[None]
    if initial.count:
        leading = _leading(ritz, initial.count)
        nngp = dataclasses.replace(ntk, field="nngp")
        covariances = _covariances(nngp, ritz.vectors(leading), rng)
        prior[:, leading] = np.einsum("gii->gi", covariances)
        drawn_power = sum(
            np.square(y - _resampled(draws, leading, covariances[0], rng)) for y in targets.T
        )
    return np.square(targets).sum(1) + outputs * prior, drawn_power


def _leading(ritz: RitzModes, draws: int) -> np.ndarray:
    """Returns the indices of the largest modes that are true eigenvectors, whatever was drawn.

    If an eigenvalue is repeated more often than there are draws, Lanczos finds only the directions
    of the draws themselves. Such an eigenvalue would fill the largest `draws` modes down to the
    last of them, so we keep only modes that are clearly above that one.
    """
    values = ritz.values
    apart = values > 1.01 * values[-draws] if len(values) > draws else values > 0
    return np.flatnonzero(apart & (ritz.residual_norm <= 1e-3 * values))


def _covariances(nngp: Gram, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Estimates `Vᵀ K V` by regressing `K V` on `V` in sampled rows.

    The result is `(1 + groups, modes, modes)`: the estimate, and then its jackknife replicates.
    """
    kept = np.vstack([np.ones(_ROWS), estimate.leave_out(_ROWS)])
    if not vectors.size:
        return np.zeros((len(kept), 0, 0))
    probs = np.square(vectors).sum(1) / np.square(vectors).sum()
    # Systematic sampling, so that rounding in the probabilities seldom changes the choice.
    rows = np.searchsorted(np.cumsum(probs), (np.arange(_ROWS) + 0.5) / _ROWS)
    rows = rng.permutation(rows)
    distinct, index = np.unique(rows, return_inverse=True)
    sampled, products = vectors[rows], nngp.cross_times(nngp.x[distinct], vectors)[index]
    weighted = (kept / probs[rows])[:, None] * sampled.T
    fitted = np.linalg.solve(weighted @ sampled, weighted @ products)
    # The column of the smaller of two modes has the smaller error.
    return np.tril(fitted) + np.tril(fitted, -1).swapaxes(1, 2)


def _resampled(
    draws: np.ndarray, leading: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns one initial output of many networks, `(paths, modes)`.

    It repeats the draws with random signs, except in the `leading` modes, which are drawn afresh.
    """
    networks = draws.T[rng.permutation(_PATHS) % draws.shape[1]] * rng.choice([-1, 1], (_PATHS, 1))
    if len(leading):
        values, vectors = algebra.eigenmodes(covariance.copy())
        # The symmetric square root is the same whichever eigenvectors LAPACK returns.
        root = (vectors * np.sqrt(values)) @ vectors.T
        networks[:, leading] = rng.standard_normal((_PATHS, len(root))) @ root
    return networks
