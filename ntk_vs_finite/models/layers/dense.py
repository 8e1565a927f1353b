"""The fully connected layer, and the read-out that ends every network."""

import dataclasses
import math

import flax.linen as nn
import jax

from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Affine, AffineSpec, Scaling


@dataclasses.dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer: an affine map of the flattened input.

    Its number of units is not an argument, but comes from `finite.widths`.
    """

    width_count = 1

    def _spec(self, context: LayerContext) -> AffineSpec:
        return AffineSpec((math.prod(context.shape), *context.widths), first=context.number == 1)

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        spec = self._spec(context)
        name = "read_out" if spec.last else f"layer_{context.number}"
        return Affine(spec, scaling, name=name)(h.reshape(len(h), -1))

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        stax, options = tangents.load("stax"), scaling.stax_options(self._spec(context))
        return stax.serial(stax.Flatten(), stax.Dense(*context.widths, **options))

    def output_shape(self, context: LayerContext) -> Shape:
        return context.widths

    def propagate(self, inputs: InputProperties) -> InputProperties:
        return InputProperties(gaussian=True, flat=True, wide=True)


class ReadOut(Dense):
    """The dense layer that is added to the end of every network. It has a unit for each output."""

    def _spec(self, context: LayerContext) -> AffineSpec:
        return super()._spec(context)._replace(last=True)
