"""The one description of a network. `network.py` reads it as Flax, and `kernel.py` as stax.

A description is the tuple of layers before the read-out. It holds no width and no variance.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.activations import ACTIVATIONS


@dataclasses.dataclass(frozen=True)
class Dense:
    """`u = σw/√fan_in · W h + σb · b`, on the flattened input."""


@dataclasses.dataclass(frozen=True)
class Conv:
    """The same as a `size` × `size` convolution with `SAME` padding. Its width is its channels."""

    size: int = 5
    stride: int = 2


@dataclasses.dataclass(frozen=True)
class Activation:
    """One of `ACTIVATIONS`. Each ends a hidden layer, whose Gibbs information is measured."""

    name: str


@dataclasses.dataclass(frozen=True, init=False)
class Residual:
    """`u + layers(u)`, on pre-activations: `Residual(Activation("relu"), Dense())`."""

    layers: tuple["Layer", ...]

    def __init__(self, *layers: "Layer") -> None:
        object.__setattr__(self, "layers", layers)


Layer = Dense | Conv | Activation | Residual


def _resnet(depth: int, phi: Activation) -> tuple[Layer, ...]:
    return (Dense(), *[Residual(phi, Dense())] * (depth - 1), phi) if depth else ()


KINDS: dict[str, Callable[[int, Activation], tuple[Layer, ...]]] = {
    "mlp": lambda depth, phi: (Dense(), phi) * depth,
    "cnn": lambda depth, phi: (Conv(), phi) * depth,
    "resnet": _resnet,
}


def leaves(layers: Sequence[Layer]) -> Iterator[Layer]:
    """The layers in the order in which they run, with residual blocks opened."""
    for layer in layers:
        if isinstance(layer, Residual):
            yield from leaves(layer.layers)
        else:
            yield layer


def activations(layers: Sequence[Layer]) -> list[str]:
    """The activation of each hidden layer."""
    return [layer.name for layer in leaves(layers) if isinstance(layer, Activation)]


def spread(width: values.Width, layers: Sequence[Layer]) -> tuple[int, ...]:
    """An entry of `finite.widths` as the width of each Dense and Conv."""
    count = sum(isinstance(layer, Dense | Conv) for layer in leaves(layers))
    if isinstance(width, int):
        return (width,) * count
    if len(width) != count:
        raise UserError(
            f"finite.widths: {width} gives {len(width)} widths, but the network has {count} hidden "
            "layers. Give one for each, or change model.depth."
        )
    if len(set(width)) > 1 and any(isinstance(layer, Residual) for layer in layers):
        raise UserError(
            f"finite.widths: skip connections need equal widths, which {width} are not."
        )
    return width


def activation_name(name: Any) -> str:
    return values.choice(*ACTIVATIONS)(name)


def to_json(layer: Layer) -> dict[str, Any]:
    if isinstance(layer, Residual):
        return {"layer": "Residual", "layers": [to_json(inner) for inner in layer.layers]}
    return {"layer": type(layer).__name__, **dataclasses.asdict(layer)}


def _from_json(layer: Any) -> Layer:
    match layer:
        case Dense() | Conv() | Activation() | Residual():
            return layer
        case {"layer": "Dense"}:
            return Dense()
        case {"layer": "Conv", "size": size, "stride": stride}:
            return Conv(size, stride)
        case {"layer": "Activation", "name": name}:
            return Activation(name)
        case {"layer": "Residual", "layers": inner}:
            return Residual(*map(_from_json, inner))
    raise ValueError(f"{layer!r} is not a Dense, Conv, Activation or Residual.")


def read(given: Any) -> tuple[Layer, ...]:
    """Checks a user's description against what the infinite limit needs."""
    layers = tuple(map(_from_json, values.listed(given)))
    gaussian = flat = False
    for layer in _checked_blocks(layers):
        if isinstance(layer, Activation):
            activation_name(layer.name)
        if isinstance(layer, Activation | Residual) and not gaussian:
            raise ValueError(f"{layer} must follow a Dense, a Conv or a Residual.")
        if isinstance(layer, Conv):
            if not all(isinstance(n, int) and n > 0 for n in (layer.size, layer.stride)):
                raise ValueError(f"{layer} needs one positive integer each for size and stride.")
            if flat:
                raise ValueError(f"{layer} needs an image, so no Dense before it.")
        if isinstance(layer, Residual):
            keeps_shape = (
                isinstance(inner, Dense) == flat and getattr(inner, "stride", 1) == 1
                for inner in leaves(layer.layers)
                if not isinstance(inner, Activation)
            )
            if not all(keeps_shape):
                raise ValueError(f"{layer} must keep the shape: Dense after Dense, else stride 1.")
        gaussian = not isinstance(layer, Activation)
        flat |= isinstance(layer, Dense)
    return layers


def _checked_blocks(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Each layer, and after a residual block its contents."""
    for layer in layers:
        yield layer
        if isinstance(layer, Residual):
            if not layer.layers or not isinstance(layer.layers[-1], Dense | Conv):
                raise ValueError(f"{layer} must end with a Dense or a Conv.")
            yield from _checked_blocks(layer.layers)
