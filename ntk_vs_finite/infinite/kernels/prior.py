"""The untrained network as a Gaussian process: draws from it, and its Bayesian posterior."""

import dataclasses
import math
from typing import Self

import numpy as np

from ntk_vs_finite.estimators import gaussian
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels.blocks import KernelMatrices
from ntk_vs_finite.infinite.solution import Moments, SplitOutputs


@dataclasses.dataclass(frozen=True)
class Prior:
    """The Gaussian process whose covariance is the NNGP kernel `K`.

    It is held as the eigendecomposition `K = V Λ Vᵀ` on the training points `X`, without the modes
    whose eigenvalue is only rounding.

    Attributes:
      values: `(modes,)`, the eigenvalues `Λ`.
      features: For each split, `K(x, X) V Λ^−½`, `(points, modes)`.
      variance: For each split, `K(x, x)`, `(points,)`.
    """

    values: np.ndarray
    features: dict[str, np.ndarray]
    variance: dict[str, np.ndarray]

    @classmethod
    def from_matrices(cls, train: KernelMatrices, test: KernelMatrices) -> Self:
        """Builds it from the results of `Kernel.on_train` and `Kernel.on_test`."""
        values, vectors = algebra.eigenmodes(train.nngp.copy())
        roots = np.sqrt(values)
        along_modes = algebra.suited_to(max(test.nngp.shape)).product(test.nngp, vectors)
        features = {"train": vectors * roots, "test": along_modes / roots}
        return cls(values, features, {"train": train.variance, "test": test.variance})

    def draw(self, networks: int, outputs: int, seed: int) -> SplitOutputs:
        """Draws initial outputs, `(networks, points, outputs)` for each split.

        Each test point has the right joint distribution with all the training points. Given those,
        the test points are drawn independently, since no quantity depends on two of them at once.
        """
        rng = np.random.default_rng(seed)
        weights = rng.standard_normal((networks, len(self.values), outputs))
        train, test = self.features["train"] @ weights, self.features["test"] @ weights
        unexplained = self._remaining_variance("test", np.ones(len(self.values)))
        test += np.sqrt(unexplained)[:, None] * rng.standard_normal(test.shape)
        return {"train": train, "test": test}

    def posterior(self, y: np.ndarray, noise: float) -> Moments:
        """Returns the Bayesian posterior, with the log evidence in `Moments.totals`.

        The result holds the mean and the variance of the outputs on each split.

        Args:
          y: The training targets, `(points, outputs)`.
          noise: The variance of the Gaussian noise on them.
        """
        weighted = self.features["train"].T @ y  # Λ^½ Vᵀ y
        weights = weighted / (self.values + noise)[:, None]
        explained = self.values / (self.values + noise)
        outputs = {
            split: gaussian.Gaussian(features @ weights, self._remaining_variance(split, explained))
            for split, features in self.features.items()
        }
        untrained = gaussian.Gaussian(np.zeros_like(outputs["test"].mean), self.variance["test"])
        evidence = self._log_evidence(y, weighted / np.sqrt(self.values)[:, None], noise)
        return Moments(outputs, untrained, {"log_evidence": Estimate(evidence)})

    def _remaining_variance(self, split: str, explained: np.ndarray) -> np.ndarray:
        """Returns the variance at each point once that share of each mode's variance is known."""
        remaining = self.variance[split] - np.square(self.features[split]) @ explained
        return gaussian.without_rounding(remaining, self.variance[split])

    def _log_evidence(self, y: np.ndarray, along_modes: np.ndarray, noise: float) -> float:
        """Returns `log N(y; 0, K + noise · I)` given `Vᵀ y`, or NaN if that has no density."""
        (points, outputs), total = y.shape, self.values + noise
        chi2, log_det = np.sum(np.square(along_modes).T / total), np.log(total).sum()
        if null_modes := points - len(self.values):
            if not noise:
                return math.nan
            chi2 += (np.square(y).sum() - np.square(along_modes).sum()) / noise
            log_det += null_modes * math.log(noise)
        return -float(chi2 + outputs * log_det + y.size * math.log(2 * math.pi)) / 2
