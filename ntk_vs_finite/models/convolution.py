"""The convolution."""

import dataclasses
import math
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Place, Shape, Signal
from ntk_vs_finite.models.parameterizations import Affine, Role, Scaling
from ntk_vs_finite.models.tangents import StaxLayer
from ntk_vs_finite.models.windows import Sides, Windowed, pair


@dataclasses.dataclass(frozen=True)
class Conv(Windowed):
    """A convolution with `SAME` padding. Its width is its channels."""

    size: Sides = 5
    stride: Sides = 2

    width_count = 1

    def role(self, place: Place) -> Role:
        return Role((*pair(self.size), place.shape[-1], *place.widths), first=place.number == 1)

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        seen = self._windows(h)
        owner.sow("intermediates", "windows", seen)  # So that the memory plan counts them.
        return Affine(self.role(place), scaling, name=f"layer_{place.number}")(seen)

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        size, stride = pair(self.size), pair(self.stride)
        options = scaling.stax_options(self.role(place))
        return tangents.load("stax").Conv(*place.widths, size, stride, "SAME", **options)

    def output_shape(self, place: Place) -> Shape:
        sides = zip(place.shape[:-1], pair(self.stride), strict=True)
        return (*(math.ceil(side / stride) for side, stride in sides), *place.widths)

    def after(self, signal: Signal) -> Signal:
        return super().after(signal)._replace(gaussian=True, wide=True)

    def cautions(self, data: Shape) -> Iterator[str]:
        sides, size = data[:-1], pair(self.size)
        if len(sides) != 2 or sides[0] == sides[1]:
            return
        short = sides.index(min(sides))
        if sides[short] >= size[short] or (sides[short] > 1 and max(sides) < size[1 - short]):
            return
        window = tuple(1 if axis == short else n for axis, n in enumerate(size))
        features = sides[short] > 1 and data[-1] == 1
        yield (
            f"The inputs are {sides[0]}×{sides[1]}, so a convolution spends at least "
            f"{1 - sides[short] / size[short]:.0%} of its {size[0]}×{size[1]} window on padding, "
            "and each one shrinks the variance by as much. For a signal or a sequence, give "
            f"model.layers with Conv({window}, {self.stride})"
            + (", and the inputs as (length, 1, features)." if features and short else ".")
        )

    def _windows(self, h: jax.Array) -> jax.Array:
        """`(N, H, W, C)` into `(N, H′, W′, fan_in)`: what each output position sees.

        On a CPU, XLA's own convolution is over ten times slower in a training loop than a matmul.
        """
        padding = jax.lax.padtype_to_pads(h.shape[1:3], pair(self.size), pair(self.stride), "SAME")
        h = jnp.pad(h, [(0, 0), *padding, (0, 0)])
        for axis in (2, 1):
            size, stride = pair(self.size)[axis - 1], pair(self.stride)[axis - 1]
            span = h.shape[axis] - size + 1
            shifted = [jax.lax.slice_in_dim(h, i, i + span, stride, axis) for i in range(size)]
            h = jnp.concatenate(shifted, axis=-1)
        return h
