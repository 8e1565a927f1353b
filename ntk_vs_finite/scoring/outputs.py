"""An ensemble's outputs at one time, in the one form in which every ensemble is scored."""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, gibbs, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian

Value = Estimate | float | None  # None where the quantity does not apply to this data.


@dataclasses.dataclass(frozen=True)
class GaussianOutputs:
    """The ensemble on each split, and on the test split before training.

    Each public method is a quantity. What several of them need is computed once.
    """

    data: Dataset
    seed: int
    z: Mapping[str, Gaussian]
    untrained: Gaussian

    def loss(self, split: str) -> Value:
        return gaussian.loss(self.z[split], self.data.split(split).y)

    def ensemble_loss(self, split: str) -> Value:
        return np.square(self.data.split(split).y - self.z[split].mean).sum(1).mean() / 2

    def marginal_log_likelihood(self, split: str) -> Value:
        return gaussian.marginal_log_likelihood(self.z[split], self.data.split(split).y)

    def accuracy(self, split: str) -> Value:
        labels = self.data.split(split).labels
        if labels is None:
            return None
        return self._chances[split][np.arange(len(labels)), labels].mean()

    def ensemble_accuracy(self, split: str) -> Value:
        labels = self.data.split(split).labels
        if labels is None:
            return None
        return decoders.named(self.z[split].mean)[np.arange(len(labels)), labels].mean()

    def i_zx_lower(self, split: str) -> Value:
        return self._i_zx[0]

    def i_zx_upper(self, split: str) -> Value:
        return self._i_zx[1]

    def i_zy_lower(self, split: str) -> Value:
        if self.data.classes:
            return self._i_zy[0]
        if self.data.target_variance is None:
            return None
        # H(Y) + E log N(y; z, 1), in which the two terms in log 2π cancel.
        entropy = (1 + math.log(self.data.target_variance)) / 2
        return entropy - gaussian.loss(self.z[split], self.data.test.y)

    def i_zy_fitted(self, split: str) -> Value:
        if self.data.classes:
            return self._i_zy[1]
        return decoders.i_zy_linear(self.z[split], self.data.test.y)

    def i_zd_upper(self, split: str) -> Value:
        return gaussian.divergence(self.z[split], self.untrained)

    def i_y_yhat(self, split: str) -> Value:
        return self._i_yhat[1] if self.data.classes else None

    def i_xbar_yhat(self, split: str) -> Value:
        return self._i_yhat[0] - self._i_yhat[1] if self.data.classes else None

    @functools.cached_property
    def _chances(self) -> dict[str, np.ndarray]:
        return {split: decoders.class_probs(z) for split, z in self.z.items()}

    @functools.cached_property
    def _i_zx(self) -> tuple[Estimate, Estimate]:
        return mixture.i_zx(self.z["test"], self.seed)

    @functools.cached_property
    def _i_zy(self) -> tuple[Estimate, Estimate]:
        assert self.data.test.labels is not None
        if np.isnan(self.z["test"].variance).any():
            return estimate.UNDEFINED, estimate.UNDEFINED
        return decoders.i_zy_classes(self.z["test"], self.data.test.labels, self.seed)

    @functools.cached_property
    def _i_yhat(self) -> tuple[float, float]:
        return gibbs.from_probs(self._chances["train"], self.data.one_hot(self.data.train))
