"""The config keys under `model`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ntk_vs_finite.config import values
from ntk_vs_finite.config.values import integer, key, many, optional, real

# The default σw² and σb² of the parameterisations that are named after a published initialisation.
SCHEME_VARIANCES = {"lecun": (1.0, 0.0), "standard": (1.0, 0.0), "pytorch": (1 / 3, 1 / 3)}
DEFAULT_VARIANCES = (1.5, 0.01)  # Those of any other parameterisation.

TRANSFORMER = "transformer"  # The one `model.kind` that is a Flax module, and not built-in layers.


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    """The networks' architecture and initialisation, and how they scale with width."""

    kind: str = key("mlp", values.text, "`mlp`, `cnn`, `pooled_cnn`, `resnet` or `transformer`.")
    depth: int = key(
        2, integer(0), "Hidden layers, or the transformer's blocks. Depth 0 is a linear model."
    )
    head_size: int = key(
        8,
        integer(1, 2**16),
        "The number of channels in each attention head of the transformer. Every width must be a "
        "multiple of it.",
    )
    activation: str = key(
        "relu", values.text, "`relu`, `erf`, `gelu`, `tanh`, `leaky_relu` or `sin`."
    )
    weight_variances: tuple[float, ...] | None = key(
        None,
        optional(many(real(above=0), at_least=1)),
        "The σw² to sweep. Unset, 1 under `lecun` and `standard`, ⅓ under `pytorch`, and "
        "otherwise 1.5.",
    )
    bias_variance: float | None = key(
        None,
        optional(real(at_least=0)),
        "σb². Unset, 0 under `lecun` and `standard`, ⅓ under `pytorch`, and otherwise 0.01.",
    )
    parameterization: str | None = key(
        None,
        optional(values.text),
        "`ntk`, `mup`, `lecun`, `pytorch` or `standard`. Unset, layers use `ntk`, and a module "
        "trains as written. Only `ntk` and `mup` can rescale a module.",
    )
    base_width: int = key(
        64, integer(1, 2**16), "The width at which a rescaled module or optimiser is as written."
    )
    richness: float = key(1.0, real(above=0), "γ₀ under `mup`: how strongly features are learned.")
    center: bool | None = key(
        None,
        optional(values.boolean),
        "Subtract each network's initial outputs. Unset, on under `mup` only.",
    )
    layers: tuple[object, ...] | None = key(
        None,
        optional(values.listed),
        "Your own hidden layers, in place of `kind`, `depth` and `activation`.",
    )
    module: Callable[..., Any] | str | None = key(
        None,
        optional(values.factory),
        "Your own Flax module, called as `module(width=…)`, in place of `layers` and the "
        "variances.",
    )

    @property
    def is_module(self) -> bool:
        """Whether the network is a Flax module that draws its own weights, and not `layers`."""
        return self.module is not None or (self.kind == TRANSFORMER and self.layers is None)
