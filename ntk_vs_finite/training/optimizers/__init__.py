"""The optimisers. Each implements `Optimizer`, so no training loop asks which one it has."""

import dataclasses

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
    "adamw": Adam,  # Its weight decay is decoupled under either name.
    "langevin": Langevin,
}


def from_config(settings: config.FiniteSettings, rules: config.Rules) -> Optimizer:
    """Returns the optimiser that `finite.optimizer` names: ours, Optax's or the user's own.

    Raises:
      UserError: If there is none of that name.
    """
    requested = settings.optimizer
    if isinstance(requested, str) and not requested.startswith("optax."):
        return config.chosen("finite.optimizer", requested, OPTIMIZERS).from_config(settings)
    return dataclasses.replace(UserOptimizer.named(requested), nests_params=rules.nested_params)


__all__ = [
    "OPTIMIZERS",
    "Descent",
    "InitContext",
    "Loss",
    "Optimizer",
    "OptimizerTraits",
    "SinglePoints",
    "Update",
    "from_config",
]
