"""A network's hidden layers, from the name of an architecture or from a user's list of layers."""

from collections.abc import Callable, Sequence

from ntk_vs_finite.models.branches import Branch
from ntk_vs_finite.models.layers import sequential
from ntk_vs_finite.models.layers.activations import Activation
from ntk_vs_finite.models.layers.attention import Attention
from ntk_vs_finite.models.layers.base import InputProperties, Layer
from ntk_vs_finite.models.layers.convolution import Conv
from ntk_vs_finite.models.layers.dense import Dense
from ntk_vs_finite.models.layers.normalization import LayerNorm
from ntk_vs_finite.models.layers.pooling import AvgPool, GlobalAvgPool
from ntk_vs_finite.models.layers.residual import Residual

# The layers that `model.layers` may hold, by the name that a run's folder stores.
LAYERS: dict[str, type[Layer]] = {
    cls.__name__: cls
    for cls in (Dense, Conv, Activation, Residual, AvgPool, GlobalAvgPool, LayerNorm, Attention)
}


def _resnet(depth: int, activation: Activation, branch: Branch) -> tuple[Layer, ...]:
    if not depth:
        return ()
    block = Residual(activation, Dense(), scale=branch.scale, rate=branch.rate)
    return (Dense(), *[block] * (depth - 1), activation)


# The values of `model.kind`. Each builds the hidden layers from a depth, an activation and the
# factors of its residual branches, if it has any.
KINDS: dict[str, Callable[[int, Activation, Branch], tuple[Layer, ...]]] = {
    "mlp": lambda depth, activation, _: (Dense(), activation) * depth,
    "cnn": lambda depth, activation, _: (Conv(), activation) * depth,
    "pooled_cnn": lambda depth, activation, _: (*(Conv(3, 1), activation) * depth, GlobalAvgPool()),
    "resnet": _resnet,
}


def read_layers(entries: Sequence[object]) -> tuple[Layer, ...]:
    """Turns the value of `model.layers` into layers, and checks their order.

    Args:
      entries: The hidden layers, first to last. Each is a `Layer`, or the dict that its `to_json`
        returns.

    Raises:
      ValueError: If an entry is no layer, or if the layers have no analytic kernel in this order.
    """
    layers = tuple(map(_read_layer, entries))
    sequential.check_order(layers, InputProperties())
    return layers


def _read_layer(entry: object) -> Layer:
    match entry:
        case Layer():
            return entry
        case {"layer": str(name), **fields} if name in LAYERS:
            try:
                return LAYERS[name].from_json({str(k): v for k, v in fields.items()}, _read_layer)
            except (KeyError, TypeError) as error:
                raise ValueError(f"{entry!r} does not describe a {name}: {error}") from None
    *others, last = LAYERS
    raise ValueError(f"{entry!r} is not a {', '.join(others)} or {last}.")
