"""The limit of any objective, in batches or not, under any linear optimiser: one step at a time."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import spectrum, walk
from ntk_vs_finite.infinite.kernels import AnalyticKernel, Kernels
from ntk_vs_finite.infinite.prior import Prior
from ntk_vs_finite.infinite.solution import (
    DIVERGED,
    Diverges,
    Dynamics,
    Moments,
    NetworkSample,
    Outputs,
    SolverSnapshot,
)
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Schedule

EXACT_POINTS = 2048  # Exact moments walk an N × N matrix. Beyond this many points, draws do.


def draws(points: int, outputs: int) -> int:
    """How many networks stand for the infinite ensemble. With more outputs each is less noisy."""
    return int(np.clip(2**20 // (points * outputs) // 16 * 16, 32, 512))


def stable(
    walked: Iterator[walk.Walked], recipe: Recipe, residual: np.ndarray
) -> Iterator[walk.Walked]:
    """Those, until they diverge from that first `residual`."""
    most = math.inf  # Any other objective's gradients are bounded.
    if recipe.objective.quadratic:
        most = (1 + DIVERGED) * float(np.linalg.norm(residual))
    for now in walked:
        if not np.abs(now.moved).max() <= most or not np.linalg.norm(now.moved) <= most:
            raise Diverges
        yield now


def arrived(starts: Outputs, now: walk.Walked, test_moved: np.ndarray) -> NetworkSample:
    """`test_moved` is `Θ(x, X) α`, `(test points, networks, k)`."""
    train = starts["train"] + now.moved.swapaxes(0, 1)
    test = starts["test"] + test_moved.swapaxes(0, 1)
    distance = np.einsum("imk,imk->m", now.alpha, now.moved)
    return NetworkSample(train, test, now.length, distance, starts["test"])


@dataclasses.dataclass(frozen=True)
class Stepped(Dynamics):
    network: AnalyticKernel
    data: Dataset
    recipe: Recipe
    seed: int

    @functools.cached_property
    def kernels(self) -> dict[str, Kernels]:
        x = self.data.train.x
        return {
            "train": self.network.on_train(x),
            "test": self.network.on_test(self.data.test.x, x),
        }

    @property
    def fisher_trace(self) -> float:
        return self._targets.shape[1] * float(np.trace(self.kernels["train"].ntk))

    def ntk(self, rows: np.ndarray) -> np.ndarray:
        return self.kernels["train"].ntk[rows[:, None], rows]

    def eigenmodes(self) -> tuple[np.ndarray, np.ndarray]:
        return spectrum.eigenmodes(self.kernels["train"].ntk.copy())

    def solve(self, schedule: Schedule, starts: Outputs) -> Iterator[SolverSnapshot]:
        if self.recipe.center:  # All networks start at zero, so one stands for the ensemble.
            for twins in self._walk(schedule, starts):
                yield SolverSnapshot(twins.part(slice(1)), twins)
            return
        count, (points, outputs) = len(starts["train"]), self._targets.shape
        drawn = Prior.of(**self.kernels).draw(draws(points, outputs), outputs, self.seed)
        both = {split: np.concatenate([starts[split], drawn[split]]) for split in SPLITS}
        exact = self.recipe.objective.quadratic and points <= EXACT_POINTS
        filters = self._filters(schedule)
        for networks in self._walk(schedule, both):
            twins, sample = networks.part(slice(count)), networks.part(slice(count, None))
            if exact:
                yield SolverSnapshot(self._moments(next(filters), sample), twins)
            else:
                yield SolverSnapshot(sample._replace(untrained=drawn["test"]), twins)

    @functools.cached_property
    def _targets(self) -> np.ndarray:
        return self.recipe.objective.targets(self.data, self.data.train)

    def _walk(self, schedule: Schedule, starts: Outputs) -> Iterator[NetworkSample]:
        ntk, start = self.kernels["train"].ntk, starts["train"].swapaxes(0, 1)
        walked = walk.walk(self.recipe, schedule, ntk, self._targets, start)
        for now in stable(walked, self.recipe, starts["train"] - self._targets):
            yield arrived(starts, now, np.tensordot(self.kernels["test"].ntk, now.alpha, 1))

    def _filters(self, schedule: Schedule) -> Iterator[walk.Walked]:
        """Under the squared loss `α = A (Y − z₀)`, and `A` is the `α` of the targets `I` from 0."""
        points = len(self.data.train)
        start = np.zeros((points, 1, points))
        return walk.walk(self.recipe, schedule, self.kernels["train"].ntk, np.eye(points), start)

    def _moments(self, walked: walk.Walked, sample: NetworkSample) -> Moments:
        """Exact, but for the path length, which is the sample's."""
        a, ntk_a, y = walked.alpha[:, 0], walked.moved[:, 0], self._targets
        prior, outputs = self.kernels["train"].nngp, {}
        for split, f in (("train", ntk_a), ("test", self.kernels["test"].ntk @ a)):
            nngp, _, untrained = self.kernels[split]
            variance = untrained + np.sum((f @ prior - 2 * nngp) * f, axis=1)
            outputs[split] = gaussian.Gaussian(
                f @ y, gaussian.without_rounding(variance, untrained)
            )
        distance = np.sum((a @ y) * (ntk_a @ y)) + y.shape[1] * np.sum((a @ prior) * ntk_a)
        totals = {
            "path_length": estimate.from_draws(sample.path_length),
            "param_distance_sq": Estimate(float(distance)),
        }
        before = gaussian.Gaussian(np.zeros_like(self.data.test.y), self.kernels["test"].variance)
        return Moments(outputs, before, totals)
