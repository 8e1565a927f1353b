"""The residual block, which adds a skip connection around other layers."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.branches import Branch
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
from ntk_vs_finite.models.layers.tangents import StaxKernel, StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling, Stored


@dataclasses.dataclass(frozen=True, init=False)
class Residual(Layer):
    """A residual block on pre-activations `u`, which gives `u + scale · layers(u)`.

    An example is `Residual(Activation("relu"), Dense())`. A network of `L` such blocks has a limit
    in depth with `scale=L**-0.5`, or with `scale=1/L` and `rate=L`.

    Attributes:
      layers: The layers of the branch. They must keep the shape of their input, and end with a
        `Dense`, a `Conv` or an `Attention`, so that the sum is Gaussian at infinite width.
      scale: The factor on the branch's output. Under an optimiser such as Adam, it multiplies the
        branch's updates too, as it does by itself under gradient descent.
      rate: A further factor on the learning rate of the branch's parameters.
    """

    layers: tuple[Layer, ...]
    scale: float
    rate: float

    def __init__(self, *layers: Layer, scale: float = 1.0, rate: float = 1.0) -> None:
        object.__setattr__(self, "layers", layers)
        for name, factor in (("scale", scale), ("rate", rate)):
            if not (isinstance(factor, numbers.Real) and 0 < float(factor) < math.inf):
                raise UserError(
                    f"A Residual needs a positive number as its {name}, not {factor!r}."
                )
            object.__setattr__(self, name, float(factor))

    @property
    def _branch(self) -> Branch:
        return Branch(self.scale, self.rate)

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        if self.rate != 1:
            stored = Stored(scaling.parameterization, self._branch.unit)
            scaling = scaling._replace(parameterization=stored)
        return h + self.scale * sequential.apply_flax(self.layers, h, context, scaling, parent)

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        stax = tangents.load("stax")
        branch = sequential.to_stax(self.layers, context, scaling)
        if self._branch != Branch():
            # A layer's NTK is its own parameters' part plus a linear function of its input's NTK.
            # So dividing by the rate before the branch, and multiplying after it, weights only the
            # part of the branch's own parameters.
            branch = stax.serial(_times(1.0, 1 / self.rate), branch, _times(self.scale, self.rate))
        return stax.serial(stax.FanOut(2), stax.parallel(stax.Identity(), branch), stax.FanInSum())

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
    def branches(self) -> tuple[Branch, ...]:
        inner = (branch for layer in self.layers for branch in layer.branches)
        return tuple(branch.within(self._branch) for branch in inner)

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
        # Factors of 1 are left out, so that the block equals one saved before there were factors.
        factors = {name: factor for name, factor in vars(self._branch).items() if factor != 1}
        layers = [layer.to_json() for layer in self.layers]
        return {"layer": "Residual", "layers": layers, **factors}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any], read_layer: Callable[[object], Layer]) -> Layer:
        factors = {name: value for name, value in fields.items() if name != "layers"}
        return cls(*map(read_layer, fields["layers"]), **factors)


def _times(scale: float, ntk_factor: float) -> StaxLayer:
    """Returns a stax layer that multiplies by `scale`, with a further factor on its NTK."""

    def kernel(k: StaxKernel) -> StaxKernel:
        k = k * scale
        return k.replace(ntk=k.ntk * ntk_factor)

    return tangents.parameter_free_layer(lambda h: scale * h, kernel)
