"""The Fisher length of training paths, where the NTK's modes move independently.

A network's path is then fixed by the power of its initial residual in each mode, which is the
square of `Vᵀ(Y − z₀)` summed over the outputs. Here `V` holds the NTK's eigenvectors (its modes),
`Y` the targets and `z₀` the initial outputs.

A mode's progress is the share of its initial residual that has been fitted. A twin is the
infinitely wide network that starts from the same outputs as one finite network, and an eval step is
a step at which the networks are measured.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from ntk_vs_finite.estimators import estimate, path
from ntk_vs_finite.infinite.solvers.spectral import mode_progress
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@dataclasses.dataclass(frozen=True)
class ModePaths:
    """The lengths so far of the ensemble's paths, and of some single paths such as the twins'.

    Attributes:
      mean_power: `(1, modes)`, the ensemble's mean power.
      drawn_power: `(draws, modes)`, the power of networks that were drawn from the ensemble.
      single_power: `(paths, modes)`, the power of each single path.
      bound: `∫ √(E‖ż‖²)`, an upper bound on the ensemble's mean length.
      shortfall: `(draws,)`, unbiased estimates of how far the mean length lies below `bound`.
      single_lengths: `(paths,)`, the length of each single path.
    """

    mean_power: np.ndarray
    drawn_power: np.ndarray
    single_power: np.ndarray
    bound: float
    shortfall: np.ndarray
    single_lengths: np.ndarray

    @classmethod
    def before_training(cls, mean: np.ndarray, drawn: np.ndarray, single: np.ndarray) -> Self:
        """Returns paths of length zero with those powers, of which `mean` is `(modes,)`."""
        return cls(mean[None], drawn, single, 0.0, np.zeros(len(drawn)), np.zeros(len(single)))

    @property
    def length(self) -> estimate.Estimate:
        """The ensemble's mean path length."""
        return estimate.from_draws(self.bound - self.shortfall)

    def extend(self, moves: np.ndarray) -> "ModePaths":
        """Returns the paths after more steps, given their changes in progress, `(steps, modes)`.

        A step's length `s` has a known `b² = E s²`, so `E s = b − E (s − b)² / 2b`. Sampling that
        form has far less variance than sampling `s` itself, and can never pass the bound.
        """
        b = path.distances(moves, self.mean_power)
        moving = b[:, 0] > 0
        moves, b = moves[moving], b[moving]
        drawn = path.distances(moves, self.drawn_power)
        return dataclasses.replace(
            self,
            bound=self.bound + float(b.sum()),
            shortfall=self.shortfall + (np.square(drawn - b) / (2 * b)).sum(0),
            single_lengths=self.single_lengths + path.distances(moves, self.single_power).sum(0),
        )


def under_flow(
    paths: ModePaths, values: np.ndarray, ridge: float, taus: Sequence[float]
) -> Iterator[ModePaths]:
    """Yields the paths under gradient flow at each of the rising `taus`.

    The speed is integrated by Gauss-Legendre quadrature on a logarithmic grid of times. `values`
    are the NTK's eigenvalues, rising.
    """
    speeds = values + ridge
    # Before the first of these times the speed is constant, and after the last it is zero.
    first, last = 0.1 / speeds[-1], 40 / speeds[0]
    grid = np.geomspace(first, last, 2 + math.ceil(2 * math.log(last / first)))
    reached = 0.0
    for tau in np.minimum(taus, last):
        edges = np.array([reached, *grid[(grid > reached) & (grid < tau)], tau])
        half = np.diff(edges)[:, None] / 2
        times, weights = (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()
        paths = paths.extend(weights[:, None] * values * np.exp(-np.outer(times, speeds)))
        reached = tau
        yield paths


def under_steps(
    paths: ModePaths, recipe: Recipe, schedule: Schedule, values: np.ndarray
) -> tuple[np.ndarray, list[ModePaths]]:
    """Extends the paths by the schedule's updates, for modes with the eigenvalues `values`.

    Returns:
      The modes' progress, `(eval steps, modes)`, and the paths at each eval step.

    Raises:
      Diverges: If the updates are unstable.
    """
    h = np.zeros(len(values))
    by_step = {0: (h, paths)}
    for step, now, corners in mode_progress.replay(recipe, schedule, values):
        if len(corners):
            paths, h = paths.extend(np.diff(corners, axis=0, prepend=h[None])), corners[-1]
        if step in schedule.eval_steps:
            by_step[step] = (now, paths.extend((now - h)[None]))
    progress, extended = zip(*(by_step[step] for step in schedule.eval_steps), strict=True)
    return np.array(progress), list(extended)
