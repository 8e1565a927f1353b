"""The quantities that follow from an ensemble's outputs, taken as a Gaussian at each point.

A member is one network of an ensemble. X is an input, Y its target, Z a random member's output, Ŷ
the class that it predicts, and D the training set.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping

import numpy as np

from ntk_vs_finite.data import Dataset
from ntk_vs_finite.estimators import decoders, estimate, gaussian, gibbs, mixture
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.gaussian import Gaussian

Value = Estimate | float | None  # None means that the quantity does not apply to this data.


@dataclasses.dataclass(frozen=True)
class GaussianOutputs:
    """An ensemble's outputs `z` at one time, under the squared loss.

    Each public method computes the quantity of that name on the split "train" or "test", or returns
    None if it does not apply to the data. `quantities.QUANTITIES` lists the splits on which each is
    defined. Information is in nats.

    Attributes:
      data: The data, with a row for each prediction.
      seed: Fixes the draws of the estimators that sample.
      z: The mean and variance of the outputs, by split.
      untrained: The same on the test split before training.
    """

    data: Dataset
    seed: int
    z: Mapping[str, Gaussian]
    untrained: Gaussian

    def loss(self, split: str) -> Value:
        """Returns the expected `½‖y − z‖²` per point of one member."""
        return gaussian.loss(self.z[split], self.data.split(split).y)

    def ensemble_loss(self, split: str) -> Value:
        """Returns `½‖y − z‖²` per point for the ensemble's mean output."""
        return np.square(self.data.split(split).y - self.z[split].mean).sum(1).mean() / 2

    def marginal_log_likelihood(self, split: str) -> Value:
        """Returns the mean log density of the targets, under the ensemble plus unit noise."""
        return gaussian.marginal_log_likelihood(self.z[split], self.data.split(split).y)

    def accuracy(self, split: str) -> Value:
        """Returns the probability that a random member predicts the right class."""
        labels = self.data.split(split).labels
        if labels is None:
            return None
        return self._class_probs[split][np.arange(len(labels)), labels].mean()

    def ensemble_accuracy(self, split: str) -> Value:
        """Returns the accuracy of the ensemble's mean output."""
        labels = self.data.split(split).labels
        if labels is None:
            return None
        return decoders.predicted_classes(self.z[split].mean)[np.arange(len(labels)), labels].mean()

    def i_zx_lower(self, split: str) -> Value:
        """Returns a lower bound on I(Z;X|D), the output's information about the test input."""
        return self._i_zx[0]

    def i_zx_upper(self, split: str) -> Value:
        """Returns an upper bound on I(Z;X|D), the output's information about the test input."""
        return self._i_zx[1]

    def i_zx_observed(self, split: str) -> Value:
        """Returns the information about the test input in a prediction drawn from `N(z, I)`."""
        return self._i_zx_observed

    def i_zy_lower(self, split: str) -> Value:
        """Returns a lower bound on I(Z;Y), with the fixed decoder `softmax(z)` or `N(z, 1)`."""
        if self.data.classes:
            return self._i_zy[0]
        if self.data.target_variance is None:
            return None
        # H(Y) + E log N(y; z, 1), in which the two terms in log 2π cancel.
        entropy = (1 + math.log(self.data.target_variance)) / 2
        return entropy - gaussian.loss(self.z[split], self.data.test.y)

    def i_zy_fitted(self, split: str) -> Value:
        """Returns an estimate of I(Z;Y), with a decoder that is fitted to the test set."""
        if self.data.classes:
            return self._i_zy[1]
        return decoders.i_zy_linear(self.z[split], self.data.test.y)

    def i_zd_upper(self, split: str) -> Value:
        """Returns an upper bound on I(Z;D|X), the output's information about the training set."""
        return gaussian.divergence(self.z[split], self.untrained)

    def i_y_yhat(self, split: str) -> Value:
        """Returns I(Y;Ŷ), the predicted class's information about the true class."""
        return self._i_yhat[1] if self.data.classes else None

    def i_xbar_yhat(self, split: str) -> Value:
        """Returns I(X;Ŷ) − I(Y;Ŷ), its information about the input beyond the true class."""
        return self._i_yhat[0] - self._i_yhat[1] if self.data.classes else None

    @functools.cached_property
    def _class_probs(self) -> dict[str, np.ndarray]:
        return {split: decoders.class_probs(z) for split, z in self.z.items()}

    @functools.cached_property
    def _i_zx(self) -> tuple[Estimate, Estimate]:
        """The lower and the upper bound."""
        return mixture.i_zx(self.z["test"], self.seed)

    @property
    def _i_zx_observed(self) -> Estimate:
        return mixture.i_zx_observed(self.z["test"], self.seed)

    @functools.cached_property
    def _i_zy(self) -> tuple[Estimate, Estimate]:
        """I(Z;Y) for classes, with the fixed and with the fitted decoder."""
        assert self.data.test.labels is not None
        if np.isnan(self.z["test"].variance).any():
            return estimate.UNDEFINED, estimate.UNDEFINED
        return decoders.i_zy_classes(self.z["test"], self.data.test.labels, self.seed)

    @functools.cached_property
    def _i_yhat(self) -> tuple[float, float]:
        """I(X;Ŷ) and I(Y;Ŷ) on the training set."""
        return gibbs.from_probs(self._class_probs["train"], self.data.one_hot(self.data.train))
