"""The infinite ensemble, and each member's twin, at any progress `h` of the modes.

With `a` and `b` the rows of `ModeKernels.ntk` and `.nngp`, and `P` the spectrum's prior:

    z(x) = z₀(x) + (a h) · project(Y − z₀(X))
    μ(x) = (a h) · project(Y)
    Σ(x) = K(x, x) − 2 (a h) · b + (a h)ᵀ P (a h)
"""

import math
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.spectrum import ModeKernels, Powers, Spectrum, factor

_ROWS = 1024  # Points at a time, so that no temporary is as large as the kernel.


def flow(spectrum: Powers, taus: Sequence[float]) -> np.ndarray:
    """`(times, modes)`: the progress `λ (1 − e^(−τ(λ + r)))/(λ + r)` under gradient flow."""
    return flow_of(spectrum.values, spectrum.speeds, taus)


def flow_of(values: np.ndarray, speeds: np.ndarray, taus: Sequence[float]) -> np.ndarray:
    return -np.expm1(-np.outer(taus, speeds)) * (values / speeds)


def moments(
    spectrum: Spectrum, points: ModeKernels, progress: np.ndarray
) -> list[gaussian.Gaussian]:
    """The ensemble's mean and variance for each row of `progress`, `(times, modes)`."""
    progress, row = np.unique(progress, axis=0, return_inverse=True)  # Late times repeat.
    mix, basis = _low_rank(progress)
    variance = np.empty((len(progress), len(points.variance)))
    dense = algebra.suited_to(len(spectrum.prior))
    prior = dense.put(spectrum.prior)
    for start in range(0, len(points.variance), _ROWS):
        rows = slice(start, start + _ROWS)
        a, b = np.ascontiguousarray(points.ntk[rows]), points.nngp[rows]
        quadratic = dense.quadratic_forms(a, prior, mix, basis)
        variance[:, rows] = points.variance[rows] - 2 * progress @ (a * b).T + quadratic
    variance = gaussian.without_rounding(variance, points.variance)
    means = np.tensordot(progress[:, :, None] * spectrum.targets, points.ntk, (1, 1))
    return [gaussian.Gaussian(means[i].T, variance[i]) for i in row]


def _low_rank(progress: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`mix @ basis = progress` to 1e-12, which moves no variance by more than `4e-12 Θ(x, x)`.

    Progress is smooth in `τλ`, so a few dozen rows span any number of times.
    """
    left, singular, basis = np.linalg.svd(progress, full_matrices=False)
    mix, error = left * singular, progress.copy()
    for rank in range(1, len(singular) + 1):
        error -= np.outer(mix[:, rank - 1], basis[rank - 1])
        if np.abs(error).max() < 1e-12:
            break
    return mix[:, :rank], basis[:rank]


def twins(
    points: ModeKernels, start: np.ndarray, residual: np.ndarray, h: np.ndarray
) -> np.ndarray:
    """`(members, points, k)` outputs, from those at the `start` and `project(Y − z₀(X))`."""
    return start + np.tensordot(h[:, None] * residual, points.ntk, (1, 1)).swapaxes(1, 2)


def param_distance_sq(power: np.ndarray, h: np.ndarray) -> np.ndarray:
    """`‖θ − θ₀‖² = Σ λ g² p`, for a `power` of `(..., modes)`."""
    return power @ np.square(h)


def fisher_trace(spectrum: Powers) -> float:
    return spectrum.targets.shape[1] * spectrum.trace


def path_energy(spectrum: Powers, tau: float) -> float:
    """`∫ E‖ż(X)‖² dτ`: Shwartz-Ziv and Alemi, eq. 18."""
    values, speeds = spectrum.values, spectrum.speeds
    return float(np.sum(spectrum.power * values**3 / speeds * -np.expm1(-2 * tau * speeds)) / 2)


def i_theta_d_estimate(spectrum: Powers, tau: float) -> float:
    """Their eq. 27."""
    distance = param_distance_sq(spectrum.power, flow(spectrum, [tau])[0])
    return float(distance) + tau * fisher_trace(spectrum)


def i_theta_d_rate(spectrum: Powers, tau: float) -> float:
    """The derivative of their eq. 27 in τ."""
    speed = spectrum.values * np.exp(-tau * spectrum.values)
    return float(2 * spectrum.power @ (flow(spectrum, [tau])[0] * speed)) + fisher_trace(spectrum)


def i_theta_d_lower(spectrum: Spectrum, taus: Sequence[float], noise: float) -> list[float]:
    """`I(z(X); Y | X)` for one output with Gaussian label noise of variance `noise`.

    With `R = e^(−τΘ)` it is `τ Tr Θ + ½ log det(R K R + noise (I − R)²) − ½ log det K`.
    NaN where `K` is singular.
    """
    values, prior = spectrum.values, spectrum.prior
    if factor(prior).shape[1] < len(spectrum.train.variance):
        return [math.nan] * len(taus)

    def half_log_det(tau: float) -> float:
        r = np.exp(-tau * values)
        diagonal = noise * np.expm1(-tau * values) ** 2 / values
        slow = int(np.sum(r**2 > 1e-30 * diagonal))  # The other modes leave only their diagonal.
        block = prior[:slow, :slow] * r[:slow]
        block *= r[:slow, None]
        block[np.diag_indices(slow)] += diagonal[:slow]
        return algebra.suited_to(slow).half_log_det(block) + np.log(diagonal[slow:]).sum() / 2

    untrained = half_log_det(0.0)
    return [tau * spectrum.trace + half_log_det(tau) - untrained for tau in taus]
