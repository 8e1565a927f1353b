"""The ensemble's mean and variance at each point, from the moves of the targets and some draws."""

import dataclasses
import functools
from typing import Self

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.large import gram, wide
from ntk_vs_finite.infinite.solution import Moments


def count(points: int) -> int:
    """How many draws stand for the untrained ensemble. One set serves every output."""
    return 64 if points <= 4096 else 32


@dataclasses.dataclass(frozen=True)
class Untrained:
    """For each split, `(points, draws)` outputs of independent networks, and the exact `K(x, x)`.

    Centred networks have no draws, and no variance.
    """

    draws: dict[str, np.ndarray]
    variance: dict[str, np.ndarray]
    outputs: int

    @classmethod
    def of(cls, network: AnalyticKernel, data: Dataset, seed: int) -> Self:
        drawn = wide.outputs(network, data, count(len(data.train)), 1, seed)
        source = gram.source_of(network, network.model.layers, "nngp", data.train.x)
        variance = {split: gram.diagonal(source, data.split(split).x) for split in SPLITS}
        return cls({s: drawn[s][..., 0].T for s in SPLITS}, variance, data.train.y.shape[1])

    @classmethod
    def centered(cls, data: Dataset) -> Self:
        zeros = {split: np.zeros(len(data.split(split))) for split in SPLITS}
        return cls({s: np.zeros((len(zeros[s]), 0)) for s in SPLITS}, zeros, data.train.y.shape[1])

    @property
    def count(self) -> int:
        return self.draws["train"].shape[1]

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """`(1 + groups, draws)`: all the draws, then those of each jackknife replicate."""
        if not self.count:
            return np.ones((1, 0))
        return np.vstack([np.ones(self.count), estimate.leave_out(self.count)])

    def moments(self, moved: dict[str, np.ndarray]) -> Moments:
        """`moved` is `F` times the targets, then the draws: `(points, columns)` by split."""
        k = self.outputs
        variances = {s: self._variances(s, moved[s][:, k : k + self.count]) for s in SPLITS}
        outputs = {s: Gaussian(moved[s][:, :k].copy(), variances[s][0]) for s in SPLITS}
        before = Gaussian(np.zeros_like(outputs["test"].mean), self.variance["test"])
        replicates = {s: variances[s][1:] for s in SPLITS} if self.count else None
        return Moments(outputs, before, {}, replicates)

    def _variances(self, split: str, moved: np.ndarray) -> np.ndarray:
        """`(1 + groups, points)`, unbiased, and exact where nothing has moved.

        At each point `z = β z₀ + ε` by least squares. The variance of `z₀` is known, so only `β`
        and the variance of `ε` are sampled.
        """
        start, prior = self.draws[split], self.variance[split]
        if not self.count:
            return prior[None]
        now = start - moved
        before, both, after = (self.kept @ a.T for a in (start * start, start * now, now * now))
        before = np.where(before > 0, before, np.inf)
        slope = both / before
        rest = (after - slope * both) / (self.kept.sum(1, keepdims=True) - 1)
        return gaussian.without_rounding(prior * (slope**2 - rest / before) + rest, prior)
