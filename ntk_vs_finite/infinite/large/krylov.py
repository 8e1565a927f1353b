"""Training on some vectors of targets, solved by block Lanczos and carried to the test points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite import kernels, memory
from ntk_vs_finite.infinite.large import lanczos
from ntk_vs_finite.infinite.large.gram import Gram
from ntk_vs_finite.infinite.large.lanczos import Lanczos, Ritz

_CHECKED_ROWS = 256


class Fit(NamedTuple):
    """For the residuals `R`: `α = g(Θ) R` and `Θ α`, `(N, times, columns)`, and their RMS."""

    alpha: np.ndarray
    moved: np.ndarray
    size: np.ndarray

    @classmethod
    def of(cls, ritz: Ritz, progress: np.ndarray) -> "Fit":
        size = np.linalg.norm(ritz.start, axis=0) / np.sqrt(ritz.basis.shape[1])
        return cls(ritz.filtered(progress / ritz.values), ritz.filtered(progress), size)


def begin(gram: Gram, residuals: np.ndarray) -> Lanczos:
    """From `(N, columns)` residuals."""
    noise = np.random.default_rng(0).standard_normal(len(residuals))
    start = gram.movable(np.column_stack([residuals, noise]))
    return Lanczos(gram.times, start, memory.basis_size(len(residuals)))


def moves(gram: Gram, test: np.ndarray, fits: Sequence[Fit]) -> dict[str, np.ndarray]:
    """`(points, times, all columns)` for each split, at the first so many times that are sound.

    The passes know only the blocks as they were rounded. So some rows of the kernel are computed
    afresh in float64, and a time at which they do not give the claimed move is dropped.
    """
    times, points = min(fit.alpha.shape[1] for fit in fits), len(gram.x)
    alpha = np.concatenate([fit.alpha[:, :times] for fit in fits], axis=2)
    train = np.concatenate([fit.moved[:, :times] for fit in fits], axis=2)
    rows = evenly_spaced(points, _CHECKED_ROWS)
    x = np.concatenate([test, gram.x[rows]])
    found = gram.times_from(x, alpha.reshape(points, -1)).reshape(len(x), *alpha.shape[1:])
    error = np.sqrt(np.square(found[len(test) :] - train[rows]).mean(0))
    allowed = 3 * lanczos.TOLERANCE * np.concatenate([fit.size for fit in fits])
    sound = int(np.argmin([*(error <= allowed).all(1), False]))

    # A test input that is also a training input moves as that one does, rounding and all.
    first, index = kernels.distinct(np.concatenate([gram.x, test]))
    source, found = first[index[points:]], found[: len(test)]
    found[source < points] = train[source[source < points]]
    return {"train": train[:, :sound], "test": found[:, :sound]}
