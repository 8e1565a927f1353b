"""Block Lanczos: any function of a kernel, times a few vectors, from one set of passes over it.

The passes give an orthonormal `Q` and a small `T` with `Θ Q = Q T + Q′ B E`, where `Q′` is the next
block and `E` picks the last. Then `g(Θ) R ≈ Q g(T) Qᵀ R`: `T`'s eigenpairs stand for the modes.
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

TOLERANCE = 1e-4  # Of the residual, as a share of each vector.
# White noise rides along, and must converge this far. Smooth vectors all but miss the smallest
# modes, so their residuals alone would not tell that those are still unknown.
_NOISE_TOLERANCE = 1e-2
_CAREFUL_PASSES = 4  # Until the largest modes are found, their rounding would swamp the rest.

Product = Callable[[np.ndarray, bool], np.ndarray]  # Of `(N, columns)`, and whether rough will do.
Progress = Callable[[np.ndarray], np.ndarray]  # Eigenvalues into `λ g(λ)`, `(times, modes)`.


class Ritz(NamedTuple):
    """The modes that train, as far as some passes have found them.

    Attributes:
      values: `(modes,)`, rising.
      start: `(modes, columns)`, the vectors along each mode.
      misfit: `(modes,)`, `‖Θ v − λ v‖`.
      basis, rotation: The modes are the columns of `basisᵀ rotation`.
    """

    values: np.ndarray
    start: np.ndarray
    misfit: np.ndarray
    basis: np.ndarray
    rotation: np.ndarray

    def filtered(self, weights: np.ndarray) -> np.ndarray:
        """`(N, times, columns)`: the vectors, with their modes times `(times, modes)` weights."""
        inner = np.tensordot(self.rotation, weights.T[:, :, None] * self.start[:, None], 1)
        return np.tensordot(self.basis, inner, (0, 0))

    def vectors(self, modes: np.ndarray) -> np.ndarray:
        return self.basis.T @ self.rotation[:, modes]


class Lanczos:
    """From the `(N, columns)` vectors `start`, the last of which is white noise.

    It holds at `most` so many vectors of the basis, in float64 and orthogonal to rounding.
    """

    def __init__(self, times: Product, start: np.ndarray, most: int) -> None:
        points, columns = start.shape
        self.times, self.most = times, min(points, max(most, columns))
        self.norms = np.linalg.norm(start, axis=0)
        self.rounding = points * np.finfo(np.float64).eps
        self.basis = np.empty((self.most, points))  # Memory is taken only as it is filled.
        self.diagonal: list[np.ndarray] = []
        self.below: list[np.ndarray] = []
        self.size, self.scale = 0, 0.0
        self.next = self._new_directions(start / np.where(self.norms, self.norms, 1), self.rounding)
        self.first = self.next @ start
        self._pace = 0.0
        self._eigen: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def passes(self) -> int:
        return len(self.diagonal)

    def settle(self, of_values: Progress) -> tuple[Ritz, np.ndarray]:
        """Goes on until all times converge, or it can no more. Gives the progress of the first so
        many times that have.
        """
        due, before = max(self.passes, _CAREFUL_PASSES), (0, math.inf)
        while True:
            self._run_to(due)
            ritz, reached, errors = self._judge(of_values)
            settled = int(np.argmin([*(errors <= 1), False]))
            if settled == len(errors) or not self._has_room():
                return ritz, reached[:settled]
            # The error falls geometrically, and judging is costly, so aim at where it will do.
            worst, more = float(np.nan_to_num(errors, nan=math.inf).max()), math.inf
            if worst < before[1] < math.inf:
                more = math.log(worst) / math.log(before[1] / worst) * (self.passes - before[0])
            self._report(settled, len(errors), more)
            before = (self.passes, worst)
            due = self.passes + math.ceil(min(1.05 * more, max(4, self.passes / 2)))

    def largest(self) -> float:
        """The largest eigenvalue, whose error is about the square of its mode's misfit."""
        while True:
            self._run_to(self.passes + 1)
            values, rotation = self._decomposed()
            misfit = np.linalg.norm(self._tail(rotation[:, -1:]))
            if misfit <= 1e-6 * values[-1] or not self._has_room():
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
            self._pace, self._eigen = time.monotonic() - began, None

    def _new_directions(self, vectors: np.ndarray, least: float) -> np.ndarray:
        """Orthonormal rows for what `vectors` add to the basis, beyond a length of `least`."""
        q, r = linalg.qr(vectors, mode="economic", check_finite=False)
        left, lengths, _ = np.linalg.svd(r)
        rows = (q @ left[:, lengths > least]).T
        # A short direction has had its rounding magnified, and may even lie within the basis.
        known = self.basis[: self.size]
        rows -= (rows @ known.T) @ known
        squares, turn = np.linalg.eigh(rows @ rows.T)
        return (turn[:, squares > 0.25] / np.sqrt(squares[squares > 0.25])).T @ rows

    def _decomposed(self) -> tuple[np.ndarray, np.ndarray]:
        if self._eigen is None:
            small, edge = linalg.block_diag(*self.diagonal), 0
            for block in self.below[:-1]:
                start, edge = edge, edge + block.shape[1]
                small[edge : edge + len(block), start:edge] = block
            values, rotation = algebra.suited_to(len(small)).eigh(small)
            # Rounding can flip an eigenvector, and the rounding depends on where the kernel's
            # blocks are held. Seeded draws are made along the modes, so each is given the sign
            # that makes it point along the white noise.
            along_noise = self.first[:, -1] @ rotation[: len(self.first)]
            rotation *= np.where(along_noise < 0, -1.0, 1.0)
            self._eigen = values, rotation
        return self._eigen

    def _tail(self, rotation: np.ndarray) -> np.ndarray:
        """What `Θ` makes of those modes outside the basis."""
        return self.below[-1] @ rotation[-len(self.diagonal[-1]) :]

    def _judge(self, of_values: Progress) -> tuple[Ritz, np.ndarray, np.ndarray]:
        """The modes, their progress, and each time's largest residual over its tolerance.

        With `α = Q g(T) Qᵀ R`, the residual is how far `Θ α` lies from the move that is claimed.
        """
        values, rotation = self._decomposed()
        cut = self.rounding * values[-1]
        start, trains = rotation[: len(self.first)].T @ self.first, values > cut
        reached = of_values(np.maximum(np.abs(values), cut))
        # A negative eigenvalue is rounding. Times at which it would have moved cannot be known.
        blurred = np.sqrt(np.square(reached[:, values < -cut]) @ np.square(start[values < -cut]))
        values, start, reached = values[trains], start[trains], reached[:, trains]
        rotation = rotation[:, len(trains) - len(values) :]
        tail = self._tail(rotation)
        residual = np.array([np.linalg.norm(tail * h / values @ start, axis=0) for h in reached])
        allowed = np.append(np.full(len(self.norms) - 1, TOLERANCE), _NOISE_TOLERANCE)
        errors = ((residual + blurred) / (allowed * np.where(self.norms, self.norms, 1))).max(1)
        misfit = np.linalg.norm(tail, axis=0)
        return (
            Ritz(values, start[:, :-1], misfit, self.basis[: self.size], rotation),
            reached,
            errors,
        )

    def _report(self, settled: int, times: int, more: float) -> None:
        most = (self.most - self.size) // len(self.next)
        if self._pace * (self.passes + min(more, self.passes)) > progress.LONG_SECONDS:
            log.info(
                "After %d passes over the kernel, %d of %d times have converged: %s %s left.",
                self.passes,
                settled,
                times,
                "about" if more < most else "at most",
                progress.in_words(self._pace * min(more, most)),
            )
