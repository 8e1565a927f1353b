"""Dense linear algebra in float64, on an accelerator where that pays and otherwise on the host.

Results are NumPy arrays either way, and agree to rounding.
"""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from ntk_vs_finite.runtime.precision import free_accelerators, in_float64

MIN_DEVICE_ROWS = 2000  # On fewer rows the host has finished before a program is compiled.
# LAPACK's `syevd` takes a workspace of 2n² + 6n + 1 numbers, and SciPy counts them in 32 bits.
MAX_EIGH_ROWS = 32_766
_DEVICE_MATRICES = 8  # The memory of an eigensolver's input, output and workspace, in matrices.
_DEVICE_EIGH_ROWS = 2**14  # From this many rows on, a GPU eigensolver's workspace overflows.


class Algebra(abc.ABC):
    """The costly matrix operations of the solvers. `suited_to` chooses where they run."""

    @abc.abstractmethod
    def put(self, matrix: np.ndarray) -> Any:
        """Moves a matrix to where the work is done, so that many products need not copy it."""

    @abc.abstractmethod
    def product(self, a: Any, b: Any) -> np.ndarray:
        """Returns `a @ b`, for NumPy arrays or results of `put`."""

    @abc.abstractmethod
    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a symmetric matrix's eigenvalues, rising, and its eigenvectors as columns.

        It reads only the lower triangle, and may overwrite `matrix`.
        """

    @abc.abstractmethod
    def half_log_det(self, matrix: np.ndarray) -> float:
        """Returns `½ log det` of a positive definite matrix, which it may overwrite."""

    @abc.abstractmethod
    def quadratic_forms(
        self, rows: np.ndarray, matrix: Any, mix: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        """Returns `vᵀ matrix v` for `v = (mix @ basis)[t] * rows[p]`, as an array `[t, p]`.

        Args:
          rows: `(points, n)`.
          matrix: The result of `put` for a symmetric `(n, n)` matrix.
          mix, basis: `(times, rank)` and `(rank, n)`. The cost grows with the rank, and hardly with
            the number of times.
        """


def eigenmodes(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Decomposes a kernel matrix, and leaves out the modes whose eigenvalue is only rounding.

    It may overwrite `kernel`.

    Returns:
      The eigenvalues, `(modes,)` and rising, and the eigenvectors, `(points, modes)`.
    """
    values, vectors = suited_to(len(kernel)).eigh(kernel.T)
    # A kernel has no negative eigenvalue, so one that is found measures its own rounding. For
    # ReLU on parallel inputs that is far above `N eps λmax`.
    cutoff = max(len(kernel) * np.finfo(np.float64).eps * values[-1], -4 * values[0])
    null = np.searchsorted(values, cutoff, side="right")
    return values[null:], vectors[:, null:]


def covariance_root(covariance: np.ndarray) -> np.ndarray:
    """Returns `L`, `(n, rank)`, with `L Lᵀ = covariance`. The matrix may be singular."""
    deviation = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = np.where(deviation > 0, deviation, 1)
    correlation = covariance / scale
    correlation /= scale[:, None]
    lower, pivots, rank, _ = linalg.lapack.dpstrf(correlation.T, lower=True, overwrite_a=True)
    return np.tril(lower[:, :rank])[np.argsort(pivots)] * scale[:, None]


def suited_to(size: int) -> Algebra:
    """Returns the fastest algebra that has room for `(size, size)` matrices."""
    if size >= MIN_DEVICE_ROWS:
        for device, free in free_accelerators().items():
            if _DEVICE_MATRICES * 8 * size**2 <= free:
                return DeviceAlgebra(device)
    return HostAlgebra()


class HostAlgebra(Algebra):
    """Uses BLAS and LAPACK on the CPU."""

    def put(self, matrix: np.ndarray) -> np.ndarray:
        return matrix

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a @ b

    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = linalg.eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
        return values, _with_fixed_signs(vectors)

    def half_log_det(self, matrix: np.ndarray) -> float:
        root = linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        return np.log(np.diag(root)).sum()

    def quadratic_forms(
        self, rows: np.ndarray, matrix: np.ndarray, mix: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        # Twice one triangle is half the work of the whole matrix, and counts the diagonal twice.
        pairs = np.empty((len(basis), len(rows), len(basis)))
        for i, u in enumerate(basis):
            product = linalg.blas.dtrmm(2.0, matrix.T, (rows * u).T, overwrite_b=True).T
            product *= rows
            pairs[i] = linalg.blas.dgemm(1.0, basis.T, product.T, trans_a=True).T
        forms = np.einsum("tpi,ti->tp", np.tensordot(mix, pairs, 1), mix)
        return forms - np.square(mix @ basis) * np.diag(matrix) @ np.square(rows).T


@dataclasses.dataclass(frozen=True)
class DeviceAlgebra(Algebra):
    """Uses JAX on one accelerator."""

    device: jax.Device

    def put(self, matrix: np.ndarray) -> jax.Array:
        with in_float64(self.device):
            return jax.device_put(matrix, self.device)

    def product(self, a: Any, b: Any) -> np.ndarray:
        with in_float64(self.device):
            return np.array(jnp.matmul(a, b))

    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(matrix) >= _DEVICE_EIGH_ROWS:
            return HostAlgebra().eigh(matrix)
        with in_float64(self.device):
            values, vectors = jnp.linalg.eigh(matrix, UPLO="L", symmetrize_input=False)
            rising = _finite(values, "The eigenvalues did not converge.")
            return rising, _with_fixed_signs(np.array(vectors))

    def half_log_det(self, matrix: np.ndarray) -> float:
        with in_float64(self.device):
            return float(_finite(_half_log_det(matrix), "The matrix is not positive definite."))

    def quadratic_forms(
        self, rows: np.ndarray, matrix: jax.Array, mix: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        with in_float64(self.device):
            return np.array(_quadratic_forms(rows, matrix, mix, basis))


def _with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Flips eigenvectors in place, so that each points along one fixed random direction.

    Seeded draws are made in the eigenbasis, so they would otherwise depend on whether an
    accelerator had room for the matrix. A small matrix is never sent to one, and is left as it is.
    """
    if len(vectors) >= MIN_DEVICE_ROWS:
        direction = np.random.default_rng(0).standard_normal(len(vectors))
        vectors *= np.where(direction @ vectors < 0, -1.0, 1.0)
    return vectors


def _finite(result: jax.Array, message: str) -> np.ndarray:
    """Fetches a result, and raises as LAPACK would where JAX has only returned NaN."""
    if not np.isfinite(array := np.array(result)).all():
        raise np.linalg.LinAlgError(message)
    return array


@jax.jit
def _half_log_det(matrix: jax.Array) -> jax.Array:
    return jnp.log(jnp.diag(jnp.linalg.cholesky(matrix))).sum()


@jax.jit
def _quadratic_forms(
    rows: jax.Array, matrix: jax.Array, mix: jax.Array, basis: jax.Array
) -> jax.Array:
    pairs = jax.lax.map(lambda u: ((rows * u) @ matrix * rows) @ basis.T, basis)
    return jnp.einsum("ti,ipj,tj->tp", mix, pairs, mix)
