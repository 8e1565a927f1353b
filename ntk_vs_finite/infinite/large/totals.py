"""Path lengths and distances of the ensemble, from the power of its residual in the Ritz modes.

The few largest modes hold most of the untrained outputs, so some dozens of draws would leave their
power uncertain by a quarter. There it is taken from rows of the NNGP kernel instead.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import numpy as np

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import closed_form, spectrum
from ntk_vs_finite.infinite.large.gram import Gram
from ntk_vs_finite.infinite.large.lanczos import Ritz
from ntk_vs_finite.infinite.large.variances import Untrained
from ntk_vs_finite.infinite.paths import Paths

_ROWS = 512
_PATHS = 512


@dataclasses.dataclass(frozen=True)
class RitzPowers:
    """As in `Spectrum`."""

    values: np.ndarray
    speeds: np.ndarray
    power: np.ndarray
    targets: np.ndarray
    trace: float


@dataclasses.dataclass(frozen=True)
class Totals:
    """`powers` is from all the draws, and then from each of the jackknife's replicates.

    The twins of `unmoved` are those replicates: a path of the expected power is the bound.
    """

    powers: list[RitzPowers]
    unmoved: Paths

    @classmethod
    def of(cls, ntk: Gram, ritz: Ritz, untrained: Untrained, ridge: float, seed: int) -> Self:
        rng, k, kept = np.random.default_rng(seed), untrained.outputs, untrained.kept
        targets, draws = ritz.start[:, :k], ritz.start[:, k:]
        prior = kept @ np.square(draws).T / np.maximum(kept.sum(1, keepdims=True), 1)
        drawn = np.square(targets).sum(1)[None]
        if untrained.count:
            leading = _leading(ritz, untrained.count)
            nngp = dataclasses.replace(ntk, field="nngp")
            covariances = _covariances(nngp, ritz.vectors(leading), rng)
            prior[:, leading] = np.einsum("gii->gi", covariances)
            drawn = sum(
                np.square(y - _resampled(draws, leading, covariances[0], rng)) for y in targets.T
            )
        power = np.square(targets).sum(1) + k * prior
        values, trace = ritz.values, float(ntk.diagonal.sum())
        scaled = targets / np.sqrt(values)[:, None]
        powers = [RitzPowers(values, values + ridge, own / values, scaled, trace) for own in power]
        zeros = np.zeros(len(drawn)), np.zeros(len(power) - 1)
        return cls(powers, Paths(power[:1], drawn, power[1:], 0.0, *zeros))

    def estimate(self, of_powers: Callable[[RitzPowers], float]) -> Estimate:
        whole, *replicates = map(of_powers, self.powers)
        return _sampled(Estimate(whole), replicates)

    def after(self, h: np.ndarray, path: Paths) -> dict[str, Estimate]:
        """At that progress, which has led `unmoved` to `path`."""
        distance = self.estimate(lambda own: float(closed_form.param_distance_sq(own.power, h)))
        shortfall = path.length.value - path.bound
        length = _sampled(path.length, list(path.twins + shortfall))
        return {"path_length": length, "param_distance_sq": distance}

    def under_flow(self, tau: float, path: Paths, plain: bool) -> dict[str, Estimate]:
        """What only flow has. The formulas for I(θ;D) hold for `plain` training alone."""
        found = {
            "path_length_bound": _sampled(Estimate(path.bound), list(path.twins)),
            "path_energy": self.estimate(lambda own: closed_form.path_energy(own, tau)),
        }
        if plain:
            found["i_theta_d_rate"] = self.estimate(
                lambda own: closed_form.i_theta_d_rate(own, tau)
            )
        if plain and tau < math.inf:
            found["i_theta_d_estimate"] = self.estimate(
                lambda own: closed_form.i_theta_d_estimate(own, tau)
            )
        return found


def _sampled(whole: Estimate, replicates: list[float]) -> Estimate:
    if not replicates:
        return whole
    changes = [replicate - whole.value for replicate in replicates]  # So that none gives no error.
    return whole + estimate.from_sample(Estimate(0.0), changes, len(changes), debias=False)


def _leading(ritz: Ritz, draws: int) -> np.ndarray:
    """The largest modes that are true eigenvectors, whatever the draws were.

    Of an eigenvalue that is repeated more often than there are draws, Lanczos finds only the
    directions of the draws themselves. So that many modes must not reach down to it.
    """
    values = ritz.values
    apart = values > 1.01 * values[-draws] if len(values) > draws else values > 0
    return np.flatnonzero(apart & (ritz.misfit <= 1e-3 * values))


def _covariances(nngp: Gram, vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`Vᵀ K V`, `(1 + groups, modes, modes)`: the regression of `K V` on `V` in sampled rows."""
    kept = np.vstack([np.ones(_ROWS), estimate.leave_out(_ROWS)])
    if not vectors.size:
        return np.zeros((len(kept), 0, 0))
    chances = np.square(vectors).sum(1) / np.square(vectors).sum()
    # Evenly through the running sum, so that rounding in the chances seldom changes the choice.
    rows = np.searchsorted(np.cumsum(chances), (np.arange(_ROWS) + 0.5) / _ROWS)
    rows = rng.permutation(rows)
    few, index = np.unique(rows, return_inverse=True)
    own, spread = vectors[rows], nngp.times_from(nngp.x[few], vectors)[index]
    weighted = (kept / chances[rows])[:, None] * own.T
    fitted = np.linalg.solve(weighted @ own, weighted @ spread)
    # The column of the smaller of two modes has the smaller error.
    return np.tril(fitted) + np.tril(fitted, -1).swapaxes(1, 2)


def _resampled(
    draws: np.ndarray, leading: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`(paths, modes)`: one output of many networks. In the `leading` modes it is drawn afresh."""
    found = draws.T[rng.permutation(_PATHS) % draws.shape[1]] * rng.choice([-1, 1], (_PATHS, 1))
    if len(leading):
        values, vectors = spectrum.eigenmodes(covariance.copy())
        # The symmetric square root is the same whichever eigenvectors LAPACK returns.
        root = (vectors * np.sqrt(values)) @ vectors.T
        found[:, leading] = rng.standard_normal((_PATHS, len(root))) @ root
    return found
