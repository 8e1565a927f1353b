"""The optimisers. Each is a value, and no loop asks which one it has."""

from ntk_vs_finite import config
from ntk_vs_finite.training.optimizers.base import (
    Descent,
    InitContext,
    Loss,
    Optimizer,
    OptimizerTraits,
    SinglePoints,
    Update,
)
from ntk_vs_finite.training.optimizers.flow import Flow
from ntk_vs_finite.training.optimizers.langevin import Langevin
from ntk_vs_finite.training.optimizers.standard import Adam, Momentum, Sgd
from ntk_vs_finite.training.optimizers.user import UserOptimizer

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
    "InitContext",
    "OptimizerTraits",
    "Update",
    "from_config",
]
