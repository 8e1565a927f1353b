"""What a layer must know of itself, and how a row of layers runs in Flax and in stax."""

import abc
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.models.tangents import StaxLayer

Shape = tuple[int, ...]  # Of one point.


class Place(NamedTuple):
    """Where some layers stand in a network of given widths.

    Attributes:
      shape: Of their input.
      widths: Those that they take, in order.
      number: Of the first of them that has weights, counting from 1.
      centered: Whether the layers after them ignore their output's mean over the channels.
    """

    shape: Shape
    widths: tuple[int, ...]
    number: int = 1
    centered: bool = False


class Signal(NamedTuple):
    """What the infinite limit knows of a layer's input, whatever the data.

    Attributes:
      wide: Whether it has passed through weights, so that its channels grow with the width.
    """

    gaussian: bool = False
    flat: bool = False
    wide: bool = False

    def require_gaussian(self, layer: "Layer") -> None:
        if not self.gaussian:
            raise ValueError(
                f"{layer} must follow a Dense, a Conv, an Attention or a Residual, with at most "
                "pooling and LayerNorm between: its kernel is known for Gaussian inputs only."
            )

    def require_positions(self, layer: "Layer") -> None:
        if self.flat:
            raise ValueError(
                f"{layer} needs an image or a sequence, so no Dense before it and no "
                "GlobalAvgPool. Conv(1, 1) is a dense layer at each position."
            )


@dataclasses.dataclass(frozen=True)
class Layer(abc.ABC):
    """A layer holds no width and no variance. Its fields are what a run's folder records of it.

    Attributes:
      spatial: Whether it needs an image or a sequence.
    """

    spatial: ClassVar[bool] = False

    @abc.abstractmethod
    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        """Applies it to a batch, inside the compact method of `owner`."""

    @abc.abstractmethod
    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        """The same function as a stax layer, which gives its kernels."""

    @abc.abstractmethod
    def after(self, signal: Signal) -> Signal:
        """What it hands on. Raises ValueError, with the cause, if it cannot follow `signal`."""

    def output_shape(self, place: Place) -> Shape:
        return place.shape

    @property
    def width_count(self) -> int:
        """How many of the network's widths it takes."""
        return 0

    @property
    def mixes_positions(self) -> bool:
        """Whether its kernel needs the covariance between different positions of its input."""
        return False

    def ignores_mean(self, later: bool) -> bool:
        """Whether its input's mean over the channels has no effect, given that of its output."""
        return False

    def as_first(self) -> tuple["Layer", ...]:
        """What stands for it at the start of a network."""
        return (self,)

    def cautions(self, data: Shape) -> Iterator[str]:
        """What is doubtful about it in a network whose inputs have that shape."""
        yield from ()

    def check_widths(self, widths: tuple[int, ...]) -> None:  # noqa: B027
        """Raises ValueError if it cannot stand in a network of these hidden widths."""

    def hidden_layers(self) -> Iterator["HiddenLayer"]:
        """Those that end inside it."""
        yield from ()

    def to_json(self) -> dict[str, Any]:
        return {"layer": type(self).__name__, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, **fields: Any) -> "Layer":
        return cls(**fields)


class HiddenLayer(NamedTuple):
    """An activation, by name, with the layers that lead to its input."""

    before: tuple[Layer, ...]
    activation: str


def width_count(layers: Sequence[Layer]) -> int:
    return sum(layer.width_count for layer in layers)


def before_weights(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    return tuple(itertools.takewhile(lambda layer: not layer.width_count, layers))


def hidden_layers(layers: Sequence[Layer]) -> Iterator[HiddenLayer]:
    for i, layer in enumerate(layers):
        for inner, activation in layer.hidden_layers():
            yield HiddenLayer((*layers[:i], *inner), activation)


def ignore_mean(layers: Sequence[Layer], later: bool = False) -> list[bool]:
    """Whether the mean over the channels has no effect: of each layer's input, then the output."""
    found = [later]
    for layer in reversed(layers):
        found.append(layer.ignores_mean(found[-1]))
    return found[::-1]


def placed(layers: Sequence[Layer], place: Place) -> Iterator[tuple[Layer, Place]]:
    """Each layer with its own place."""
    shape, widths, number, later = place
    for layer, centered in zip(layers, ignore_mean(layers, later)[1:], strict=True):
        count = layer.width_count
        own = Place(shape, widths[:count], number, centered)
        output = layer.output_shape(own)  # Before it runs, since this refuses what does not fit.
        yield layer, own
        shape, widths, number = output, widths[count:], number + count


def output_shape(layers: Sequence[Layer], place: Place) -> Shape:
    shapes = [layer.output_shape(own) for layer, own in placed(layers, place)]
    return shapes[-1] if shapes else place.shape


def in_flax(
    layers: Sequence[Layer], h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module
) -> jax.Array:
    for layer, own in placed(layers, place):
        h = layer.flax(h, own, scaling, owner)
    return h


def in_stax(layers: Sequence[Layer], place: Place, scaling: Scaling) -> StaxLayer:
    built = (layer.stax(own, scaling) for layer, own in placed(layers, place))
    return tangents.load("stax").serial(*built)
