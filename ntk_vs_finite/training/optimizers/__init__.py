"""The optimisers. Each is a value, and no loop asks which one it has."""

from ntk_vs_finite import config
from ntk_vs_finite.training.optimizers.base import (
    Descent,
    Loss,
    Optimizer,
    SinglePoints,
    Start,
    Traits,
    Update,
)
from ntk_vs_finite.training.optimizers.flow import Flow
from ntk_vs_finite.training.optimizers.langevin import Langevin
from ntk_vs_finite.training.optimizers.own import UserOptimizer
from ntk_vs_finite.training.optimizers.plain import Adam, Momentum, Sgd

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": Sgd,
    "momentum": Momentum,
    "flow": Flow,
    "adam": Adam,
    "langevin": Langevin,
}


def from_config(settings: config.FiniteSettings) -> Optimizer:
    given = settings.optimizer
    if isinstance(given, str) and not given.startswith("optax."):
        return config.chosen("finite.optimizer", given, OPTIMIZERS).from_config(settings)
    return UserOptimizer.named(given)


__all__ = [
    "OPTIMIZERS",
    "Descent",
    "Loss",
    "Optimizer",
    "SinglePoints",
    "Start",
    "Traits",
    "Update",
    "from_config",
]
