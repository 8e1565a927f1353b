"""Block Lanczos: any function of a kernel matrix `Θ`, times a few vectors `R`.

Each pass multiplies `Θ` by one block of vectors. The passes build an orthonormal basis `Q` and a
small block tridiagonal matrix `T = Qᵀ Θ Q`. Then `g(Θ) R ≈ Q g(T) Qᵀ R` for any function `g`, so
the same passes serve every training time. The eigenpairs of `T`, called Ritz pairs, stand for the
modes of `Θ`.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.runtime import progress

log = logging.getLogger(__name__)

TOLERANCE = 1e-4  # The residual that is allowed, as a share of each starting vector.
# A vector of white noise is solved too, and must converge this far. Smooth vectors have almost
# nothing in the smallest modes, so their residuals alone would not show that those are unknown.
_NOISE_TOLERANCE = 1e-2
# The first passes use full precision, since rounding in the largest modes would swamp the rest.
_CAREFUL_PASSES = 4

# Takes `(points, columns)` vectors and whether low precision will do, and returns `Θ` times them.
MatrixProduct = Callable[[np.ndarray, bool], np.ndarray]
# Takes eigenvalues `λ`, and returns each mode's progress `λ g(λ)` as `(times, modes)`.
ProgressFunction = Callable[[np.ndarray], np.ndarray]


class RitzModes(NamedTuple):
    """The approximate modes of nonzero eigenvalue that some passes have found.

    Attributes:
      values: `(modes,)`, the eigenvalues, rising.
      start: `(modes, columns)`, the starting vectors' components along each mode.
      residual_norm: `(modes,)`, `‖Θ v − λ v‖`, which is zero for a true eigenvector.
      basis, rotation: `(size, points)` and `(size, modes)`. The modes are the columns of
        `basisᵀ rotation`.
    """

    values: np.ndarray
    start: np.ndarray
    residual_norm: np.ndarray
    basis: np.ndarray
    rotation: np.ndarray

    def filtered(self, weights: np.ndarray) -> np.ndarray:
        """Scales each mode of the starting vectors by `(times, modes)` weights.

        The result is `(points, times, columns)`.
        """
        inner = np.tensordot(self.rotation, weights.T[:, :, None] * self.start[:, None], 1)
        return np.tensordot(self.basis, inner, (0, 0))

    def vectors(self, modes: np.ndarray) -> np.ndarray:
        """Returns the modes with those indices as columns, `(points, len(modes))`."""
        return self.basis.T @ self.rotation[:, modes]


class BlockLanczos:
    """Builds the basis, one pass at a time. It is in float64, and is orthogonal to rounding.

    Args:
      times: Multiplies by the matrix.
      start: `(points, columns)`, the vectors `R`. The last must be white noise, which is used to
        judge convergence and is left out of the results.
      most: The most vectors that the basis may hold.
    """

    def __init__(self, times: MatrixProduct, start: np.ndarray, most: int) -> None:
        points, columns = start.shape
        self.times, self.most = times, min(points, max(most, columns))
        self.norms = np.linalg.norm(start, axis=0)
        self.rounding = points * np.finfo(np.float64).eps
        self.basis = np.empty((self.most, points))  # Memory is taken only as it is filled.
        self.diagonal: list[np.ndarray] = []  # The blocks of `T` on its diagonal.
        self.below: list[np.ndarray] = []  # Those below it.
        self.size, self.scale = 0, 0.0
        self.next = self._new_directions(start / np.where(self.norms, self.norms, 1), self.rounding)
        self.first = self.next @ start  # The starting vectors in the first block of the basis.
        self._seconds_per_pass = 0.0
        self._eigen: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def passes(self) -> int:
        """How many times the matrix has been multiplied so far."""
        return len(self.diagonal)

    def converge(self, progress_of: ProgressFunction) -> tuple[RitzModes, np.ndarray]:
        """Adds passes until every training time has converged, or until the basis is full.

        Args:
          progress_of: Maps eigenvalues to each mode's progress at each time, `(times, modes)`. The
            progress is the share of the mode's initial residual that training has fitted.

        Returns:
          The modes, and their progress, `(times, modes)`. That ends before the first time which
          has not converged.
        """
        due, before = max(self.passes, _CAREFUL_PASSES), (0, math.inf)
        while True:
            self._run_to(due)
            ritz, mode_progress, errors = self._assess(progress_of)
            converged = int(np.argmin([*(errors <= 1), False]))
            if converged == len(errors) or not self._has_room():
                return ritz, mode_progress[:converged]
            # Assessing is costly. The error falls geometrically, so we predict when to do it next.
            worst, more = float(np.nan_to_num(errors, nan=math.inf).max()), math.inf
            if worst < before[1] < math.inf:
                more = math.log(worst) / math.log(before[1] / worst) * (self.passes - before[0])
            self._log_time_left(converged, len(errors), more)
            before = (self.passes, worst)
            due = self.passes + math.ceil(min(1.05 * more, max(4, self.passes / 2)))

    def largest_eigenvalue(self) -> float:
        """Adds passes until the largest eigenvalue has about twelve digits, and returns it."""
        while True:
            self._run_to(self.passes + 1)
            values, rotation = self._decomposed()
            residual_norm = np.linalg.norm(self._outside_basis(rotation[:, -1:]))
            if residual_norm <= 1e-6 * values[-1] or not self._has_room():
                return float(values[-1])

    def _has_room(self) -> bool:
        return 0 < len(self.next) <= self.most - self.size

    def _run_to(self, passes: int) -> None:
        while self.passes < passes and self._has_room():
            began, block = time.monotonic(), self.next
            recent = self.size - (len(self.diagonal[-1]) if self.diagonal else 0)
            self.basis[self.size : self.size + len(block)] = block
            self.size += len(block)
            product = self.times(np.ascontiguousarray(block.T), self.passes >= _CAREFUL_PASSES)
            self.scale = max(self.scale, np.linalg.norm(product, axis=0).max())
            overlaps = self.basis[recent : self.size] @ product
            product -= self.basis[recent : self.size].T @ overlaps
            self.diagonal.append((overlaps[-len(block) :] + overlaps[-len(block) :].T) / 2)
            self.next = self._new_directions(product, self.rounding * self.scale)
            self.below.append(self.next @ product)
            self._seconds_per_pass, self._eigen = time.monotonic() - began, None

    def _new_directions(self, vectors: np.ndarray, least: float) -> np.ndarray:
        """Returns orthonormal rows for what `vectors` add to the basis, if longer than `least`."""
        q, r = linalg.qr(vectors, mode="economic", check_finite=False)
        left, lengths, _ = np.linalg.svd(r)
        rows = (q @ left[:, lengths > least]).T
        # A short direction has had its rounding magnified, and may even lie within the basis.
        known = self.basis[: self.size]
        rows -= (rows @ known.T) @ known
        squares, turn = np.linalg.eigh(rows @ rows.T)
        return (turn[:, squares > 0.25] / np.sqrt(squares[squares > 0.25])).T @ rows

    def _decomposed(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the eigenvalues and the eigenvectors of `T`."""
        if self._eigen is None:
            tridiagonal, edge = linalg.block_diag(*self.diagonal), 0
            for block in self.below[:-1]:
                start, edge = edge, edge + block.shape[1]
                tridiagonal[edge : edge + len(block), start:edge] = block
            values, rotation = algebra.suited_to(len(tridiagonal)).eigh(tridiagonal)
            # Rounding can flip an eigenvector, and the rounding depends on where the kernel's
            # blocks are held. Seeded draws are made along the modes, so each is given the sign
            # that makes it point along the white noise.
            along_noise = self.first[:, -1] @ rotation[: len(self.first)]
            rotation *= np.where(along_noise < 0, -1.0, 1.0)
            self._eigen = values, rotation
        return self._eigen

    def _outside_basis(self, rotation: np.ndarray) -> np.ndarray:
        """Returns the part of `Θ` times those modes that lies outside the basis."""
        return self.below[-1] @ rotation[-len(self.diagonal[-1]) :]

    def _assess(self, progress_of: ProgressFunction) -> tuple[RitzModes, np.ndarray, np.ndarray]:
        """Returns the modes, their progress, and each time's worst residual over its tolerance.

        With `α = Q g(T) Qᵀ R`, the residual is how far `Θ α` lies from the move that is claimed.
        """
        values, rotation = self._decomposed()
        cut = self.rounding * values[-1]
        start, trains = rotation[: len(self.first)].T @ self.first, values > cut
        mode_progress = progress_of(np.maximum(np.abs(values), cut))
        # A negative eigenvalue is rounding. Times at which it would have moved cannot be known.
        unknown = np.sqrt(
            np.square(mode_progress[:, values < -cut]) @ np.square(start[values < -cut])
        )
        values, start, mode_progress = values[trains], start[trains], mode_progress[:, trains]
        rotation = rotation[:, len(trains) - len(values) :]
        outside = self._outside_basis(rotation)
        residual = np.array(
            [np.linalg.norm(outside * h / values @ start, axis=0) for h in mode_progress]
        )
        allowed = np.append(np.full(len(self.norms) - 1, TOLERANCE), _NOISE_TOLERANCE)
        errors = ((residual + unknown) / (allowed * np.where(self.norms, self.norms, 1))).max(1)
        residual_norm = np.linalg.norm(outside, axis=0)
        return (
            RitzModes(values, start[:, :-1], residual_norm, self.basis[: self.size], rotation),
            mode_progress,
            errors,
        )

    def _log_time_left(self, converged: int, times: int, more: float) -> None:
        most = (self.most - self.size) // len(self.next)
        if self._seconds_per_pass * (self.passes + min(more, self.passes)) > progress.LONG_SECONDS:
            log.info(
                "After %d passes over the kernel, %d of %d times have converged: %s %s left.",
                self.passes,
                converged,
                times,
                "about" if more < most else "at most",
                progress.in_words(self._seconds_per_pass * min(more, most)),
            )
