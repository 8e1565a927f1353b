"""The Fisher length of paths in closed form, from seeded draws of the initial outputs."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntk_vs_finite.estimators import estimate, path
from ntk_vs_finite.infinite import replay
from ntk_vs_finite.infinite.spectrum import Powers, Spectrum, factor
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@dataclasses.dataclass(frozen=True)
class Paths:
    """Paths under way. Each array of power is `(paths, modes)`, as `path.distances` takes it.

    Attributes:
      mean_power, drawn_power, twin_power: The expected power, seeded draws, and the twins'.
      bound: `∫ √(E‖ż‖²)` so far.
      shortfall: `(draws,)`, unbiased estimates of how far the mean length lies below `bound`.
      twins: `(twins,)`, their lengths so far.
    """

    mean_power: np.ndarray
    drawn_power: np.ndarray
    twin_power: np.ndarray
    bound: float
    shortfall: np.ndarray
    twins: np.ndarray

    @property
    def length(self) -> estimate.Estimate:
        return estimate.from_draws(self.bound - self.shortfall)

    def extend(self, moves: np.ndarray) -> "Paths":
        """Goes on by `moves`, `(steps, modes)`: each step's change in progress.

        A step's length `s` has a known `b² = E s²`, so `E s = b − E (s − b)² / 2b`. That form has
        a small share of the variance of `s` itself, and can never pass the bound.
        """
        b = path.distances(moves, self.mean_power)
        moving = b[:, 0] > 0
        moves, b = moves[moving], b[moving]
        drawn = path.distances(moves, self.drawn_power)
        return dataclasses.replace(
            self,
            bound=self.bound + float(b.sum()),
            shortfall=self.shortfall + (np.square(drawn - b) / (2 * b)).sum(0),
            twins=self.twins + path.distances(moves, self.twin_power).sum(0),
        )

    def with_twins(self, power: np.ndarray) -> "Paths":
        return dataclasses.replace(self, twin_power=power, twins=np.zeros(len(power)))


def start(spectrum: Spectrum, seed: int) -> Paths:
    root = factor(spectrum.prior)
    draws = int(np.clip(2**17 // len(root), 512, 4096))
    rng = np.random.default_rng(seed)
    power = sum(
        np.square(target - rng.standard_normal((draws, root.shape[1])) @ root.T)
        for target in spectrum.targets.T
    )
    mean, drawn = spectrum.power[None] * spectrum.values, power * spectrum.values
    return Paths(mean, drawn, mean[:0], 0.0, np.zeros(draws), np.zeros(0))


def under_flow(paths: Paths, spectrum: Powers, taus: Sequence[float]) -> Iterator[Paths]:
    """`paths` at each of the rising `taus`: the speed is integrated on a log grid of times."""
    values, speeds = spectrum.values, spectrum.speeds
    first, last = 0.1 / speeds[-1], 40 / speeds[0]  # Before, speed is constant; after, it is zero.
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
    paths: Paths, recipe: Recipe, schedule: Schedule, values: np.ndarray
) -> tuple[np.ndarray, list[Paths]]:
    """The progress of modes with those eigenvalues, `(eval_steps, modes)`, and `paths` at each mark."""
    h = np.zeros(len(values))
    reached = {0: (h, paths)}
    for step, now, visited in replay.visits(recipe, schedule, values):
        if len(visited):
            paths, h = paths.extend(np.diff(visited, axis=0, prepend=h[None])), visited[-1]
        if step in schedule.eval_steps:
            reached[step] = (now, paths.extend((now - h)[None]))
    progress, walked = zip(*(reached[mark] for mark in schedule.eval_steps), strict=True)
    return np.array(progress), list(walked)
