"""The built-in optimisers that Optax implements: SGD, momentum and Adam."""

import dataclasses
from typing import Self

import optax

from ntk_vs_finite import config
from ntk_vs_finite.training.optimizers.base import Descent, Optimizer, Update


class Sgd(Descent):
    """Plain gradient descent: `θ ← θ − rate · ∇L`."""

    monotone = memoryless = True

    def transformation(self, update: Update) -> optax.GradientTransformation:
        return optax.sgd(update.rate)


@dataclasses.dataclass(frozen=True)
class Momentum(Descent):
    """Polyak's heavy ball: `v ← β v + ∇L`, then `θ ← θ − rate · v`."""

    beta: float

    @classmethod
    def from_config(cls, settings: config.FiniteSettings) -> Self:
        return cls(settings.momentum)

    def transformation(self, update: Update) -> optax.GradientTransformation:
        return optax.sgd(update.rate, self.beta)

    @property
    def memoryless(self) -> bool:
        return self.beta == 0

    @property
    def stability(self) -> float:
        return 2 * (1 + self.beta)

    @property
    def friction(self) -> float:
        return 1 - self.beta


class Adam(Optimizer):
    """Adam with Optax's default hyperparameters."""

    default_rate = 1e-3
    decoupled = entrywise = True

    def transformation(self, update: Update) -> optax.GradientTransformation:
        return optax.adam(update.rate)
