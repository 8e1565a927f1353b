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
    branch_exponent: float = key(
        0.0,
        real(at_least=0, at_most=1),
        "Each residual branch of `resnet` and `transformer` is multiplied by `depth^(−exponent)`. "
        "From 0.5 to 1, deep networks have a limit in depth.",
    )
    activation: str = key(
        "relu",
        values.text,
        "The nonlinearity: `relu`, `erf`, `gelu`, `tanh`, `leaky_relu` or `sin`.",
    )
    weight_variances: tuple[float, ...] | None = key(
        None,
        optional(many(real(above=0), at_least=1)),
        "The variance σw² of the initial weights, times the fan-in. With several values, every "
        "width is trained at each. Unset, it is 1 under `lecun` and `standard`, ⅓ under "
        "`pytorch`, and otherwise 1.5.",
    )
    bias_variance: float | None = key(
        None,
        optional(real(at_least=0)),
        "The variance σb² of the initial biases. Unset, it is 0 under `lecun` and `standard`, ⅓ "
        "under `pytorch`, and otherwise 0.01.",
    )
    parameterization: str | None = key(
        None,
        optional(values.text),
        "How weights and learning rates scale with width: `ntk`, `mup`, `lecun`, `pytorch` or "
        "`standard`. Unset, the built-in layers use `ntk`, and a module trains as you wrote it. "
        "Only `ntk` and `mup` can rescale a module.",
    )
    base_width: int = key(
        64,
        integer(1, 2**16),
        "The width at which a rescaled module or optimiser acts exactly as you wrote it.",
    )
    richness: float = key(
        1.0,
        real(above=0),
        "How strongly features are learned under `mup`. A larger value makes the hidden layers "
        "move further, and a small one approaches the kernel regime.",
    )
    center: bool | None = key(
        None,
        optional(values.boolean),
        "Whether to subtract each network's initial outputs, so that it starts from zero. Unset, "
        "it is on under `mup`, unless the module has BatchNorm or Dropout.",
    )
    layers: tuple[object, ...] | None = key(
        None,
        optional(values.listed),
        "Your own list of built-in hidden layers. It replaces `kind`, `depth` and `activation`.",
    )
    module: Callable[..., Any] | str | None = key(
        None,
        optional(values.factory),
        "Your own Flax module, which is called as `module(width=…)`. It replaces the built-in "
        "layers and their variances.",
    )

    @property
    def is_module(self) -> bool:
        """Whether the network is a Flax module that draws its own weights, and not `layers`."""
        return self.module is not None or (self.kind == TRANSFORMER and self.layers is None)

    @property
    def depth_in_words(self) -> str:
        """The depth, with any scaling of the residual branches, as the report describes a model."""
        scaled = f" (branches × depth^−{self.branch_exponent:g})" if self.branch_exponent else ""
        return f"depth {self.depth}{scaled}"
