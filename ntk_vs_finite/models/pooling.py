"""Average pooling, over windows or over all positions."""

import dataclasses

import flax.linen as nn
import jax

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Layer, Place, Shape, Signal
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.models.tangents import StaxLayer
from ntk_vs_finite.models.windows import Sides, Windowed, pair


@dataclasses.dataclass(frozen=True, init=False)
class AvgPool(Windowed):
    """The mean over each window that fits, with no padding. The stride is by default the size."""

    mixes_positions = True

    def __init__(self, size: Sides = 2, stride: Sides | None = None) -> None:
        super().__init__(size, size if stride is None else stride)

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        return nn.avg_pool(h, pair(self.size), pair(self.stride), "VALID")

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").AvgPool(pair(self.size), pair(self.stride), "VALID")

    def output_shape(self, place: Place) -> Shape:
        *sides, channels = place.shape
        size, stride = pair(self.size), pair(self.stride)
        if (fits := tuple(map(min, sides, size))) != size:
            raise UserError(
                f"model.layers: {self} is given {sides[0]}×{sides[1]} positions, which its window "
                f"does not fit. The largest that does is AvgPool({fits})."
            )
        return (*((sides[i] - size[i]) // stride[i] + 1 for i in (0, 1)), channels)

    def ignores_mean(self, later: bool) -> bool:
        return later


@dataclasses.dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean of each channel over all positions."""

    spatial = True
    mixes_positions = True

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        return h.mean((1, 2))

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").GlobalAvgPool()

    def output_shape(self, place: Place) -> Shape:
        return place.shape[-1:]

    def after(self, signal: Signal) -> Signal:
        signal.require_positions(self)
        return signal._replace(flat=True)

    def ignores_mean(self, later: bool) -> bool:
        return later
