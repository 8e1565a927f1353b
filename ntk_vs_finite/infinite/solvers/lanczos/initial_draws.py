"""Estimates the ensemble's variance at each point from a few dozen draws of initial outputs."""

import dataclasses
import functools
from typing import Self

import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import estimate, gaussian
from ntk_vs_finite.estimators.gaussian import Gaussian
from ntk_vs_finite.infinite.kernels import Kernel
from ntk_vs_finite.infinite.solution import Moments


def draw_count(points: int) -> int:
    """Returns how many untrained networks to draw, given the number of training points."""
    return 64 if points <= 4096 else 32


@dataclasses.dataclass(frozen=True)
class InitialDraws:
    """Draws of one output of the untrained network. All outputs share their variance.

    Attributes:
      draws: `(points, draws)` for each split.
      variance: The exact variance `K(x, x)`, `(points,)` for each split.
      outputs: The number of outputs that the network has.
    """

    draws: dict[str, np.ndarray]
    variance: dict[str, np.ndarray]
    outputs: int

    @classmethod
    def from_kernel(cls, kernel: Kernel, data: Dataset, seed: int) -> Self:
        """Asks the kernel for `draw_count` draws."""
        drawn = kernel.draw_outputs(data, draw_count(len(data.train)), 1, seed)
        variance = {split: kernel.diagonal(data.split(split).x, "nngp") for split in SPLITS}
        return cls({s: drawn[s][..., 0].T for s in SPLITS}, variance, data.train.y.shape[1])

    @classmethod
    def centered(cls, data: Dataset) -> Self:
        """Returns no draws and no variance, for networks whose outputs all start at zero."""
        zeros = {split: np.zeros(len(data.split(split))) for split in SPLITS}
        return cls({s: np.zeros((len(zeros[s]), 0)) for s in SPLITS}, zeros, data.train.y.shape[1])

    @property
    def count(self) -> int:
        """The number of draws."""
        return self.draws["train"].shape[1]

    @property
    def notes(self) -> tuple[str, ...]:
        """Tells the reader of the table that the variances are sampled, if they are."""
        if not self.count:
            return ()
        return (
            f"The iterative solver estimates the limit's variances from {self.count} wide "
            "untrained networks, so the rows that depend on them have a standard error. For the "
            "variance at a single point, as in Run.predictions, it is up to "
            f"{(2 / self.count) ** 0.5:.0%}.",
        )

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """A mask over the draws, `(1 + groups, draws)`, for the jackknife.

        Row 0 keeps all draws, and each further row leaves one group of them out.
        """
        if not self.count:
            return np.ones((1, 0))
        return np.vstack([np.ones(self.count), estimate.leave_out(self.count)])

    def moments(self, moves: dict[str, np.ndarray]) -> Moments:
        """Returns the mean and variance of the outputs at one time. `Moments.totals` is empty.

        Args:
          moves: For each split, `(points, columns)`: the fit to each column of the targets, and
            then the fit to each draw. Further columns are ignored.
        """
        k = self.outputs
        variances = {s: self._variances(s, moves[s][:, k : k + self.count]) for s in SPLITS}
        outputs = {s: Gaussian(moves[s][:, :k].copy(), variances[s][0]) for s in SPLITS}
        untrained = Gaussian(np.zeros_like(outputs["test"].mean), self.variance["test"])
        replicates = {s: variances[s][1:] for s in SPLITS} if self.count else None
        return Moments(outputs, untrained, {}, replicates)

    def _variances(self, split: str, moved: np.ndarray) -> np.ndarray:
        """Returns an unbiased variance for each row of `kept`, `(1 + groups, points)`.

        At each point we fit `z = β z₀ + ε` by least squares. The variance of `z₀` is known, so only
        `β` and the variance of `ε` are sampled, and the result is exact where nothing has moved.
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
