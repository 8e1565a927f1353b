"""Average pooling, over windows or over all positions."""

import dataclasses

import flax.linen as nn
import jax

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.convolution import IntOrPair, WindowedLayer, as_pair
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling


@dataclasses.dataclass(frozen=True, init=False)
class AvgPool(WindowedLayer):
    """Average pooling over each window that fits in the image, with no padding.

    Attributes:
      size: The window's size, as one integer or `(height, width)`.
      stride: The distance from one window to the next. By default it equals `size`.
    """

    mixes_positions = True

    def __init__(self, size: IntOrPair = 2, stride: IntOrPair | None = None) -> None:
        super().__init__(size, size if stride is None else stride)

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        return nn.avg_pool(h, as_pair(self.size), as_pair(self.stride), "VALID")

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").AvgPool(as_pair(self.size), as_pair(self.stride), "VALID")

    def output_shape(self, context: LayerContext) -> Shape:
        *sides, channels = context.shape
        size, stride = as_pair(self.size), as_pair(self.stride)
        if (largest_size := tuple(map(min, sides, size))) != size:
            raise UserError(
                f"model.layers: {self} is given {sides[0]}×{sides[1]} positions, which its window "
                f"does not fit. The largest that does is AvgPool({largest_size})."
            )
        return (*((sides[i] - size[i]) // stride[i] + 1 for i in (0, 1)), channels)

    def ignores_mean(self, output_centered: bool) -> bool:
        return output_centered


@dataclasses.dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """Averages each channel over all positions, which turns an image into a vector."""

    spatial = True
    mixes_positions = True

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        return h.mean((1, 2))

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").GlobalAvgPool()

    def output_shape(self, context: LayerContext) -> Shape:
        return context.shape[-1:]

    def propagate(self, inputs: InputProperties) -> InputProperties:
        inputs.require_positions(self)
        return inputs._replace(flat=True)

    def ignores_mean(self, output_centered: bool) -> bool:
        return output_centered
