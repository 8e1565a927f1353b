"""`ntk_vs_finite` compares ensembles of finite neural networks with their infinite-width limit.

An experiment starts from a config, and `run` carries it out and returns its results:

```python
run = ntk_vs_finite.run(ntk_vs_finite.get_config("gaussian"), "runs/a")
print(run.summary())
```

Only the names in `__all__` are public. The manual's page "Python API" gives a tour of them.
"""

import importlib
from typing import TYPE_CHECKING

from ntk_vs_finite import estimators
from ntk_vs_finite.configs import default_config, get_config
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.version import __version__

if TYPE_CHECKING:
    from ntk_vs_finite.api import load, run
    from ntk_vs_finite.importing import Recorder, from_checkpoints
    from ntk_vs_finite.models.layers import (
        ACTIVATIONS,
        Activation,
        Attention,
        AvgPool,
        Conv,
        Dense,
        GlobalAvgPool,
        LayerNorm,
        Nonlinearity,
        Residual,
    )
    from ntk_vs_finite.results import Run
    from ntk_vs_finite.scaling.public import scale_to_width
    from ntk_vs_finite.sweeps import Sweep, sweep

__all__ = [
    "ACTIVATIONS",
    "Activation",
    "Attention",
    "AvgPool",
    "Conv",
    "Dense",
    "GlobalAvgPool",
    "LayerNorm",
    "Nonlinearity",
    "Recorder",
    "Residual",
    "Run",
    "Sweep",
    "UserError",
    "__version__",
    "default_config",
    "estimators",
    "from_checkpoints",
    "get_config",
    "load",
    "run",
    "scale_to_width",
    "sweep",
]

# These modules import JAX, so they are loaded on first use.
# `--help` and the estimators need no JAX.
_LAZY_MODULES = ("models.layers", "results", "api", "importing", "sweeps", "scaling.public")


def __getattr__(name: str) -> object:
    for source in _LAZY_MODULES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"{__name__}.{source}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
