"""How far are real networks from the infinite ensemble of infinitely wide ones?

    run = ntk_vs_finite.run(ntk_vs_finite.get_config("gaussian"), "runs/a")
    run.plot("i_zx_lower")

The names below are the public interface, and `docs/api.md` describes them.
"""

from ntk_vs_finite import estimators
from ntk_vs_finite.api import Run, load, run
from ntk_vs_finite.configs import default_config, get_config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.activations import ACTIVATIONS, Nonlinearity
from ntk_vs_finite.models.layers import Activation, Conv, Dense, Residual

__all__ = [
    "ACTIVATIONS",
    "Activation",
    "Conv",
    "Dense",
    "Nonlinearity",
    "Residual",
    "Run",
    "UserError",
    "default_config",
    "estimators",
    "get_config",
    "load",
    "run",
]
