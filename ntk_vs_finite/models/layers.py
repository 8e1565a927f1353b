"""The layers that a network is described with, and the networks that have a name."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax

from ntk_vs_finite.models import layer as layer_lib
from ntk_vs_finite.models import normalization, tangents
from ntk_vs_finite.models.activations import ACTIVATIONS
from ntk_vs_finite.models.attention import Attention
from ntk_vs_finite.models.convolution import Conv
from ntk_vs_finite.models.layer import HiddenLayer, Layer, Place, Shape, Signal
from ntk_vs_finite.models.normalization import LayerNorm
from ntk_vs_finite.models.parameterizations import Affine, Role, Scaling
from ntk_vs_finite.models.pooling import AvgPool, GlobalAvgPool
from ntk_vs_finite.models.tangents import StaxLayer


@dataclasses.dataclass(frozen=True)
class Dense(Layer):
    """An affine map of the flattened input."""

    width_count = 1

    def role(self, place: Place) -> Role:
        return Role((math.prod(place.shape), *place.widths), first=place.number == 1)

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        role = self.role(place)
        name = "read_out" if role.last else f"layer_{place.number}"
        return Affine(role, scaling, name=name)(h.reshape(len(h), -1))

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        stax, options = tangents.load("stax"), scaling.stax_options(self.role(place))
        return stax.serial(stax.Flatten(), stax.Dense(*place.widths, **options))

    def output_shape(self, place: Place) -> Shape:
        return place.widths

    def after(self, signal: Signal) -> Signal:
        return Signal(gaussian=True, flat=True, wide=True)


class ReadOut(Dense):
    """The last layer, which every network is given. Its width is the number of outputs."""

    def role(self, place: Place) -> Role:
        return super().role(place)._replace(last=True)


@dataclasses.dataclass(frozen=True)
class Activation(Layer):
    """One of `ACTIVATIONS`. Each ends a hidden layer, whose Gibbs information is measured."""

    name: str

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        h = ACTIVATIONS[self.name].function(h)
        owner.sow("intermediates", "hidden", h)
        return h

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        plain = ACTIVATIONS[self.name].stax(tangents.load("stax"))
        return normalization.centered(plain) if place.centered else plain

    def after(self, signal: Signal) -> Signal:
        signal.require_gaussian(self)
        return signal._replace(gaussian=False)

    def hidden_layers(self) -> Iterator[HiddenLayer]:
        yield HiddenLayer((), self.name)


@dataclasses.dataclass(frozen=True, init=False)
class Residual(Layer):
    """`u + layers(u)`, on pre-activations: `Residual(Activation("relu"), Dense())`."""

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        object.__setattr__(self, "layers", layers)

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        return h + layer_lib.in_flax(self.layers, h, place, scaling, owner)

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        stax = tangents.load("stax")
        branches = stax.parallel(stax.Identity(), layer_lib.in_stax(self.layers, place, scaling))
        return stax.serial(stax.FanOut(2), branches, stax.FanInSum())

    def after(self, signal: Signal) -> Signal:
        signal.require_gaussian(self)
        if not (self.layers and isinstance(self.layers[-1], Dense | Conv | Attention)):
            raise ValueError(f"{self} must end with a Dense, a Conv or an Attention.")
        _follow(self.layers, signal)
        shape = (2,) if signal.flat else (64, 64, 2)
        if layer_lib.output_shape(self.layers, Place(shape, (2,) * self.width_count)) != shape:
            raise ValueError(
                f"{self} must keep the shape: Dense after Dense, else stride 1 and no pooling."
            )
        return signal

    @property
    def width_count(self) -> int:
        return layer_lib.width_count(self.layers)

    @property
    def mixes_positions(self) -> bool:
        return any(inner.mixes_positions for inner in self.layers)

    def cautions(self, data: Shape) -> Iterator[str]:
        for inner in self.layers:
            yield from inner.cautions(data)

    def check_widths(self, widths: tuple[int, ...]) -> None:
        if len(set(widths)) > 1:
            raise ValueError(f"skip connections need equal widths, which {widths} are not.")

    def hidden_layers(self) -> Iterator[HiddenLayer]:
        return layer_lib.hidden_layers(self.layers)

    def to_json(self) -> dict[str, Any]:
        return {"layer": "Residual", "layers": [inner.to_json() for inner in self.layers]}

    @classmethod
    def from_json(cls, **fields: Any) -> Layer:
        return cls(*map(_one, fields["layers"]))


LAYERS: tuple[type[Layer], ...] = (
    Dense,
    Conv,
    Activation,
    Residual,
    AvgPool,
    GlobalAvgPool,
    LayerNorm,
    Attention,
)


def _resnet(depth: int, phi: Activation) -> tuple[Layer, ...]:
    return (Dense(), *[Residual(phi, Dense())] * (depth - 1), phi) if depth else ()


KINDS: dict[str, Callable[[int, Activation], tuple[Layer, ...]]] = {
    "mlp": lambda depth, phi: (Dense(), phi) * depth,
    "cnn": lambda depth, phi: (Conv(), phi) * depth,
    "pooled_cnn": lambda depth, phi: (*(Conv(3, 1), phi) * depth, GlobalAvgPool()),
    "resnet": _resnet,
}


def read(given: Sequence[object]) -> tuple[Layer, ...]:
    """A description, as layers or as their JSON. Raises ValueError if it has no infinite limit."""
    layers = tuple(map(_one, given))
    _follow(layers, Signal())
    return layers


def _one(given: object) -> Layer:
    named = {kind.__name__: kind for kind in LAYERS}
    match given:
        case Layer():
            return given
        case {"layer": str(name), **fields} if name in named:
            try:
                return named[name].from_json(**{str(k): v for k, v in fields.items()})
            except (KeyError, TypeError) as error:
                raise ValueError(f"{given!r} does not describe a {name}: {error}") from None
    *others, last = named
    raise ValueError(f"{given!r} is not a {', '.join(others)} or {last}.")


def _follow(layers: Sequence[Layer], signal: Signal) -> None:
    for layer in layers:
        signal = layer.after(signal)
