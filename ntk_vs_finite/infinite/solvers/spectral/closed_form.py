"""The outputs of the infinite ensemble and of each twin, in closed form.

A twin is the infinitely wide network that starts from the same outputs `z₀` as one finite network
(a member). Training enters only through the progress `h` of each eigenmode of the NTK, which is the
share of its initial residual that has been fitted. `X` and `Y` are the training inputs and targets,
`K` is the NNGP kernel, and `project` is `Spectrum.project`. For a point `x`, let `a` and `b` be its
rows of `ModeKernels.ntk` and `ModeKernels.nngp`, and let `P` be `Spectrum.prior`. Then one
network's outputs, and the ensemble's mean and variance, are

    z(x) = z₀(x) + (a h) · project(Y − z₀(X))
    μ(x) = (a h) · project(Y)
    Σ(x) = K(x, x) − 2 (a h) · b + (a h)ᵀ P (a h)
"""

import math
from collections.abc import Sequence

import numpy as np

from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.solvers.spectral.spectrum import ModeKernels, Spectrum

_ROWS = 1024  # Points that are taken at a time, so that no temporary is as large as the kernel.


def moments(
    spectrum: Spectrum, points: ModeKernels, progress: np.ndarray
) -> list[gaussian.Gaussian]:
    """Returns the ensemble's mean and variance on one split, at each of several times.

    Args:
      spectrum: The decomposed kernel.
      points: Its `train` or its `test` kernels.
      progress: `(times, modes)`.
    """
    progress, row = np.unique(progress, axis=0, return_inverse=True)  # Late times are equal.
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
    """Returns `mix` and `basis` whose product is `progress` to 1e-12.

    That changes no variance by more than `4e-12 Θ(x, x)`. Progress is smooth in `τλ`, so a few
    dozen rows of `basis` span any number of times.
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
    """Returns the twins' outputs on one split, `(members, points, outputs)`.

    Args:
      points: The split's kernels.
      start: The twins' initial outputs on it, of the same shape as the result.
      residual: `project(Y − z₀(X))` for each twin, `(members, modes, outputs)`.
      h: The modes' progress, `(modes,)`.
    """
    return start + np.tensordot(h[:, None] * residual, points.ntk, (1, 1)).swapaxes(1, 2)


def i_theta_d_lower(spectrum: Spectrum, taus: Sequence[float], noise: float) -> list[float]:
    """Returns `I(z(X); Y | X)`, a lower bound on I(θ;D), at each finite τ of gradient flow.

    It is for one output whose labels have Gaussian noise of variance `noise`. With `R = e^(−τΘ)` it
    is `τ Tr Θ + ½ log det(R K R + noise (I − R)²) − ½ log det K`, or NaN if `K` is singular.
    """
    values, prior = spectrum.values, spectrum.prior
    if algebra.covariance_root(prior).shape[1] < len(spectrum.train.variance):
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
