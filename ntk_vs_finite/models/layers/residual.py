"""The residual block, which adds a skip connection around other layers."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax

from ntk_vs_finite.models.layers import sequential, tangents
from ntk_vs_finite.models.layers.attention import Attention
from ntk_vs_finite.models.layers.base import (
    HiddenLayer,
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.convolution import Conv
from ntk_vs_finite.models.layers.dense import Dense
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling


@dataclasses.dataclass(frozen=True, init=False)
class Residual(Layer):
    """A residual block on pre-activations `u`, which gives `u + layers(u)`.

    An example is `Residual(Activation("relu"), Dense())`.

    Attributes:
      layers: The layers of the branch. They must keep the shape of their input, and end with a
        `Dense`, a `Conv` or an `Attention`, so that the sum is Gaussian at infinite width.
    """

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        object.__setattr__(self, "layers", layers)

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        return h + sequential.apply_flax(self.layers, h, context, scaling, parent)

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        stax = tangents.load("stax")
        branches = stax.parallel(stax.Identity(), sequential.to_stax(self.layers, context, scaling))
        return stax.serial(stax.FanOut(2), branches, stax.FanInSum())

    def propagate(self, inputs: InputProperties) -> InputProperties:
        inputs.require_gaussian(self)
        if not (self.layers and isinstance(self.layers[-1], Dense | Conv | Attention)):
            raise ValueError(f"{self} must end with a Dense, a Conv or an Attention.")
        sequential.check_order(self.layers, inputs)
        # The data's shape is not known yet, but any example shows whether the branch changes it.
        shape = (2,) if inputs.flat else (64, 64, 2)
        example = LayerContext(shape, (2,) * self.width_count)
        if sequential.output_shape(self.layers, example) != shape:
            raise ValueError(
                f"{self} must keep the shape: Dense after Dense, else stride 1 and no pooling."
            )
        return inputs

    @property
    def width_count(self) -> int:
        return sequential.width_count(self.layers)

    @property
    def mixes_positions(self) -> bool:
        return any(layer.mixes_positions for layer in self.layers)

    def cautions(self, data_shape: Shape) -> Iterator[str]:
        for layer in self.layers:
            yield from layer.cautions(data_shape)

    def check_widths(self, widths: tuple[int, ...]) -> None:
        if len(set(widths)) > 1:
            raise ValueError(f"skip connections need equal widths, which {widths} are not.")

    def hidden_layers(self) -> Iterator[HiddenLayer]:
        return sequential.hidden_layers(self.layers)

    def to_json(self) -> dict[str, Any]:
        return {"layer": "Residual", "layers": [layer.to_json() for layer in self.layers]}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], read_layer: Callable[[object], Layer]) -> Layer:
        return cls(*map(read_layer, fields["layers"]))
