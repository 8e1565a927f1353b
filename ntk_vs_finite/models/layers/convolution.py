"""The convolution, and the sliding window that it shares with pooling."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Affine, AffineSpec, Scaling

# A window's size or stride: one integer for both axes, or `(height, width)`.
IntOrPair = int | tuple[int, int]


def as_pair(value: IntOrPair) -> tuple[int, int]:
    """Returns a size or a stride as `(height, width)`."""
    return (value, value) if isinstance(value, int) else value


def _is_positive_int_or_pair(value: object) -> bool:
    pair = value if isinstance(value, tuple) else (value, value)
    return len(pair) == 2 and all(isinstance(n, int) and n > 0 for n in pair)


@dataclasses.dataclass(frozen=True)
class WindowedLayer(Layer):
    """A layer that slides a window over an image.

    Attributes:
      size: The window's size, as one integer or `(height, width)`.
      stride: The distance from one window to the next, in the same form.
    """

    size: IntOrPair
    stride: IntOrPair

    spatial = True

    def __post_init__(self) -> None:
        for name in ("size", "stride"):  # JSON gives lists, and a layer must be hashable.
            if isinstance(value := getattr(self, name), list):
                object.__setattr__(self, name, tuple(value))

    def propagate(self, inputs: InputProperties) -> InputProperties:
        if not (_is_positive_int_or_pair(self.size) and _is_positive_int_or_pair(self.stride)):
            raise ValueError(
                f"{self} needs one positive integer each for size and stride, or a pair of them "
                "as (height, width)."
            )
        inputs.require_positions(self)
        return inputs

    def to_json(self) -> dict[str, Any]:
        """Returns the stored form with pairs as lists, so that it equals what is read back."""
        return {k: list(v) if isinstance(v, tuple) else v for k, v in super().to_json().items()}


@dataclasses.dataclass(frozen=True)
class Conv(WindowedLayer):
    """A two-dimensional convolution with `SAME` padding.

    Its number of channels is not an argument, but comes from `finite.widths`.

    Attributes:
      size: The filter's size, as one integer or `(height, width)`.
      stride: The distance from one output position to the next, in the same form.
    """

    size: IntOrPair = 5
    stride: IntOrPair = 2

    width_count = 1

    def _spec(self, context: LayerContext) -> AffineSpec:
        shape = (*as_pair(self.size), context.shape[-1], *context.widths)
        return AffineSpec(shape, first=context.number == 1)

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        patches = self._patches(h)
        parent.sow("intermediates", "windows", patches)  # The memory estimate counts what is sown.
        return Affine(self._spec(context), scaling, name=f"layer_{context.number}")(patches)

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        size, stride = as_pair(self.size), as_pair(self.stride)
        options = scaling.stax_options(self._spec(context))
        return tangents.load("stax").Conv(*context.widths, size, stride, "SAME", **options)

    def output_shape(self, context: LayerContext) -> Shape:
        sides = zip(context.shape[:-1], as_pair(self.stride), strict=True)
        return (*(math.ceil(side / stride) for side, stride in sides), *context.widths)

    def propagate(self, inputs: InputProperties) -> InputProperties:
        return super().propagate(inputs)._replace(gaussian=True, wide=True)

    def cautions(self, data_shape: Shape) -> Iterator[str]:
        """Warns of long, thin inputs such as signals, on which the filter sees mostly padding."""
        sides, size = data_shape[:-1], as_pair(self.size)
        if len(sides) != 2 or sides[0] == sides[1]:
            return
        short_axis = sides.index(min(sides))
        short, long = sides[short_axis], max(sides)
        is_tiny_image = short > 1 and long < size[1 - short_axis]
        if short >= size[short_axis] or is_tiny_image:
            return
        better_size = tuple(1 if axis == short_axis else n for axis, n in enumerate(size))
        columns_are_features = short_axis == 1 and short > 1 and data_shape[-1] == 1
        yield (
            f"The inputs are {sides[0]}×{sides[1]}, so a convolution spends at least "
            f"{1 - short / size[short_axis]:.0%} of its {size[0]}×{size[1]} window on padding, "
            "and each one shrinks the variance by as much. For a signal or a sequence, give "
            f"model.layers with Conv({better_size}, {self.stride})"
            + (", and the inputs as (length, 1, features)." if columns_are_features else ".")
        )

    def _patches(self, h: jax.Array) -> jax.Array:
        """Gathers the inputs of each output position: `(N, H, W, C)` into `(N, H′, W′, fan_in)`.

        The convolution is then a matrix product. In a training loop on a CPU, XLA's own
        convolution is over ten times slower than that.
        """
        sizes, strides = as_pair(self.size), as_pair(self.stride)
        padding = jax.lax.padtype_to_pads(h.shape[1:3], sizes, strides, "SAME")
        h = jnp.pad(h, [(0, 0), *padding, (0, 0)])
        for axis in (2, 1):
            size, stride = sizes[axis - 1], strides[axis - 1]
            span = h.shape[axis] - size + 1
            shifted = [jax.lax.slice_in_dim(h, i, i + span, stride, axis) for i in range(size)]
            h = jnp.concatenate(shifted, axis=-1)
        return h
