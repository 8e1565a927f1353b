"""The untrained network as a Gaussian process: draws from it, and its Bayesian posterior."""

import dataclasses
import math
from typing import Self

import numpy as np

from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import algebra, spectrum
from ntk_vs_finite.infinite.kernels import Kernels
from ntk_vs_finite.infinite.solution import Moments, Outputs


@dataclasses.dataclass(frozen=True)
class Prior:
    """From `K = V Λ Vᵀ` on the training points, without the modes that are rounding.

    Attributes:
      values: `(modes,)`.
      features: For each split `K(x, X) V Λ^−½`, `(points, modes)`.
      variance: For each split `K(x, x)`.
    """

    values: np.ndarray
    features: dict[str, np.ndarray]
    variance: dict[str, np.ndarray]

    @classmethod
    def of(cls, train: Kernels, test: Kernels) -> Self:
        values, vectors = spectrum.eigenmodes(train.nngp.copy())
        roots = np.sqrt(values)
        along = algebra.suited_to(max(test.nngp.shape)).product(test.nngp, vectors)
        features = {"train": vectors * roots, "test": along / roots}
        return cls(values, features, {"train": train.variance, "test": test.variance})

    def draw(self, networks: int, outputs: int, seed: int) -> Outputs:
        """Each test point goes rightly with the training points; none is scored with another."""
        rng = np.random.default_rng(seed)
        weights = rng.standard_normal((networks, len(self.values), outputs))
        train, test = self.features["train"] @ weights, self.features["test"] @ weights
        unexplained = self._left("test", np.ones(len(self.values)))
        test += np.sqrt(unexplained)[:, None] * rng.standard_normal(test.shape)
        return {"train": train, "test": test}

    def posterior(self, y: np.ndarray, noise: float) -> Moments:
        """Given the targets `y`, seen through Gaussian noise of that variance."""
        weighted = self.features["train"].T @ y  # Λ^½ Vᵀ y
        weights, seen = (
            weighted / (self.values + noise)[:, None],
            self.values / (self.values + noise),
        )
        outputs = {
            split: gaussian.Gaussian(features @ weights, self._left(split, seen))
            for split, features in self.features.items()
        }
        untrained = gaussian.Gaussian(np.zeros_like(outputs["test"].mean), self.variance["test"])
        evidence = self._log_evidence(y, weighted / np.sqrt(self.values)[:, None], noise)
        return Moments(outputs, untrained, {"log_evidence": Estimate(evidence)})

    def _left(self, split: str, seen: np.ndarray) -> np.ndarray:
        """The variance that remains once that share of each mode is known."""
        left = self.variance[split] - np.square(self.features[split]) @ seen
        return gaussian.without_rounding(left, self.variance[split])

    def _log_evidence(self, y: np.ndarray, along: np.ndarray, noise: float) -> float:
        """`log N(y; 0, K + noise · I)`, given `along = Vᵀ y`. NaN where that has no density."""
        (points, k), total = y.shape, self.values + noise
        misfit, log_det = np.sum(np.square(along).T / total), np.log(total).sum()
        if null := points - len(self.values):
            if not noise:
                return math.nan
            misfit += (np.square(y).sum() - np.square(along).sum()) / noise
            log_det += null * math.log(noise)
        return -float(misfit + k * log_det + y.size * math.log(2 * math.pi)) / 2
