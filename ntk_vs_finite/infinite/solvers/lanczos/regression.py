"""Kernel regression on several target vectors by block Lanczos, carried to the test points."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.kernels import blocks
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.distributed.gram import Gram
from ntk_vs_finite.infinite.solvers.lanczos.block_lanczos import TOLERANCE, BlockLanczos, RitzModes

_CHECKED_ROWS = 256


class KernelFit(NamedTuple):
    """The kernel's fit to some initial residuals (targets minus outputs), at several times.

    Attributes:
      alpha: `(points, times, columns)`, the coefficients of the fit.
      moved: The kernel times `alpha`, which is the change in the training outputs.
      residual_rms: `(columns,)`, the size of each initial residual.
    """

    alpha: np.ndarray
    moved: np.ndarray
    residual_rms: np.ndarray

    @classmethod
    def from_ritz(cls, ritz: RitzModes, progress: np.ndarray) -> Self:
        """Builds it from the two results of `BlockLanczos.converge`."""
        rms = np.linalg.norm(ritz.start, axis=0) / np.sqrt(ritz.basis.shape[1])
        return cls(ritz.filtered(progress / ritz.values), ritz.filtered(progress), rms)


def start_lanczos(gram: Gram, residuals: np.ndarray) -> BlockLanczos:
    """Returns block Lanczos on the matrix, ready to fit `(points, columns)` residuals."""
    noise = np.random.default_rng(0).standard_normal(len(residuals))
    start = gram.reachable_part(np.column_stack([residuals, noise]))
    return BlockLanczos(gram.times, start, memory.basis_size(len(residuals)))


def verified_moves(
    gram: Gram, test_x: np.ndarray, fits: Sequence[KernelFit]
) -> dict[str, np.ndarray]:
    """Returns how far the fits move the outputs on each split, at the times that pass a check.

    Lanczos knows only the held blocks, which may have been rounded. So some rows of the kernel are
    computed afresh in float64. The result ends before the first time at which those rows do not
    give the move that a fit claims.

    Returns:
      `(points, times, columns)` for each split, with the columns of all fits side by side.
    """
    times, points = min(fit.alpha.shape[1] for fit in fits), len(gram.x)
    alpha = np.concatenate([fit.alpha[:, :times] for fit in fits], axis=2)
    train = np.concatenate([fit.moved[:, :times] for fit in fits], axis=2)
    rows = evenly_spaced(points, _CHECKED_ROWS)
    x = np.concatenate([test_x, gram.x[rows]])
    moves = gram.cross_times(x, alpha.reshape(points, -1)).reshape(len(x), *alpha.shape[1:])
    test, recomputed = np.split(moves, [len(test_x)])
    error = np.sqrt(np.square(recomputed - train[rows]).mean(0))
    allowed = 3 * TOLERANCE * np.concatenate([fit.residual_rms for fit in fits])
    passed = int(np.argmin([*(error <= allowed).all(1), False]))
    blocks.copy_repeated_inputs(gram.x, test_x, [train], [test])
    return {"train": train[:, :passed], "test": test[:, :passed]}
