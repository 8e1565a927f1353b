"""The optimisers. Each is a value, and no loop asks which one it has."""

from ntk_vs_finite.training.optimizers.base import Descent, Optimizer, SinglePoints, Start, Update
from ntk_vs_finite.training.optimizers.flow import Flow
from ntk_vs_finite.training.optimizers.langevin import Langevin
from ntk_vs_finite.training.optimizers.plain import Adam, Momentum, Sgd

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "sgd": Sgd,
    "momentum": Momentum,
    "flow": Flow,
    "adam": Adam,
    "langevin": Langevin,
}

__all__ = ["OPTIMIZERS", "Descent", "Optimizer", "SinglePoints", "Start", "Update"]
