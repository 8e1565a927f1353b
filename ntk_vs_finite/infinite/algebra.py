"""Dense linear algebra in float64: on an accelerator where that pays, and else on the host.

Results are NumPy arrays either way. They agree to rounding.
"""

import abc
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from ntk_vs_finite.runtime.precision import free_accelerators, in_float64

WORTH_SENDING = 2000  # Rows. On fewer, the host has finished before a program is compiled.
# LAPACK's `syevd` takes a workspace of 2n² + 6n + 1 numbers, and SciPy counts them in 32 bits.
MAX_EIGH_ROWS = 32_766
_MATRICES = 8  # On a device at once: an eigensolver's input, output and workspace.
_EIGH_BELOW = 2**14  # Rows. From 2 GiB on, the workspace of a GPU's eigensolver overflows.


class Algebra(abc.ABC):
    @abc.abstractmethod
    def put(self, matrix: np.ndarray) -> Any:
        """The same, for a matrix that will be an argument of many products."""

    @abc.abstractmethod
    def product(self, a: Any, b: Any) -> np.ndarray: ...

    @abc.abstractmethod
    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rising eigenvalues and their vectors, from the lower triangle. Uses `matrix` up."""

    @abc.abstractmethod
    def half_log_det(self, matrix: np.ndarray) -> float:
        """Of a positive definite matrix, which it uses up."""

    @abc.abstractmethod
    def quadratic_forms(
        self, rows: np.ndarray, matrix: Any, mix: np.ndarray, basis: np.ndarray
    ) -> np.ndarray:
        """`(len(mix), len(rows))`: `vᵀ matrix v`, for each row of `mix @ basis` times each row."""


def suited_to(size: int) -> Algebra:
    """For matrices of at most that many rows and columns."""
    if size >= WORTH_SENDING:
        for device, free in free_accelerators().items():
            if _MATRICES * 8 * size**2 <= free:
                return Device(device)
    return Host()


class Host(Algebra):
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
class Device(Algebra):
    device: jax.Device

    def put(self, matrix: np.ndarray) -> jax.Array:
        with in_float64(self.device):
            return jax.device_put(matrix, self.device)

    def product(self, a: Any, b: Any) -> np.ndarray:
        with in_float64(self.device):
            return np.array(jnp.matmul(a, b))

    def eigh(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(matrix) >= _EIGH_BELOW:
            return Host().eigh(matrix)
        with in_float64(self.device):
            values, vectors = jnp.linalg.eigh(matrix, UPLO="L", symmetrize_input=False)
            rising = _solved(values, "The eigenvalues did not converge.")
            return rising, _with_fixed_signs(np.array(vectors))

    def half_log_det(self, matrix: np.ndarray) -> float:
        with in_float64(self.device):
            return float(_solved(_half_log_det(matrix), "The matrix is not positive definite."))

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
    if len(vectors) >= WORTH_SENDING:
        direction = np.random.default_rng(0).standard_normal(len(vectors))
        vectors *= np.where(direction @ vectors < 0, -1.0, 1.0)
    return vectors


def _solved(result: jax.Array, otherwise: str) -> np.ndarray:
    """Where LAPACK raises an error, JAX gives NaN."""
    if not np.isfinite(found := np.array(result)).all():
        raise np.linalg.LinAlgError(otherwise)
    return found


@jax.jit
def _half_log_det(matrix: jax.Array) -> jax.Array:
    return jnp.log(jnp.diag(jnp.linalg.cholesky(matrix))).sum()


@jax.jit
def _quadratic_forms(
    rows: jax.Array, matrix: jax.Array, mix: jax.Array, basis: jax.Array
) -> jax.Array:
    pairs = jax.lax.map(lambda u: ((rows * u) @ matrix * rows) @ basis.T, basis)
    return jnp.einsum("ti,ipj,tj->tp", mix, pairs, mix)
