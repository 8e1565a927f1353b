"""Functions of a sequence of layers, in which each layer's output is the next one's input."""

import itertools
from collections.abc import Iterator, Sequence

import flax.linen as nn
import jax

from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    HiddenLayer,
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling


def apply_flax(
    layers: Sequence[Layer],
    h: jax.Array,
    context: LayerContext,
    scaling: Scaling,
    parent: nn.Module,
) -> jax.Array:
    """Applies the layers in order to a batch, in a finite network.

    Args:
      layers: The layers, first to last.
      h: The inputs, `(batch, *context.shape)`.
      context: The input shape and the widths of the whole sequence.
      scaling: The parameterisation, with σw and σb.
      parent: The Flax module in whose compact method this runs.

    Returns:
      The outputs of the last layer, `(batch, *output_shape(layers, context))`.
    """
    for layer, layer_context in with_contexts(layers, context):
        h = layer.flax(h, layer_context, scaling, parent)
    return h


def to_stax(layers: Sequence[Layer], context: LayerContext, scaling: Scaling) -> StaxLayer:
    """Joins the layers into one stax layer, which computes the same function as `apply_flax`.

    Args:
      layers: The layers, first to last.
      context: The input shape and the widths of the whole sequence.
      scaling: The parameterisation, with σw and σb.

    Returns:
      stax's triple `(init_fn, apply_fn, kernel_fn)`.
    """
    pairs = with_contexts(layers, context)
    stax_layers = (layer.stax(layer_context, scaling) for layer, layer_context in pairs)
    return tangents.load("stax").serial(*stax_layers)


def with_contexts(
    layers: Sequence[Layer], context: LayerContext
) -> Iterator[tuple[Layer, LayerContext]]:
    """Yields each layer with its own context, given the `context` of the whole sequence."""
    shape, widths, number, last_centered = context
    for layer, centered in zip(layers, ignored_means(layers, last_centered)[1:], strict=True):
        count = layer.width_count
        layer_context = LayerContext(shape, widths[:count], number, centered)
        # This comes before the layer runs, because it refuses an input that does not fit.
        next_shape = layer.output_shape(layer_context)
        yield layer, layer_context
        shape, widths, number = next_shape, widths[count:], number + count


def output_shape(layers: Sequence[Layer], context: LayerContext) -> Shape:
    """Returns the shape of one point after all the layers.

    Args:
      layers: The layers, first to last. With none, the input shape is returned.
      context: The input shape and the widths of the whole sequence.

    Raises:
      UserError: If a pooling window is larger than its input.
    """
    pairs = with_contexts(layers, context)
    shapes = [layer.output_shape(layer_context) for layer, layer_context in pairs]
    return shapes[-1] if shapes else context.shape


def check_order(layers: Sequence[Layer], inputs: InputProperties) -> None:
    """Raises ValueError unless the layers, in this order, have a kernel for such `inputs`."""
    for layer in layers:
        inputs = layer.propagate(inputs)


def width_count(layers: Sequence[Layer]) -> int:
    """Returns the number of widths that the layers use: one for each layer with weights."""
    return sum(layer.width_count for layer in layers)


def before_weights(layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Returns the leading layers that have no weights, such as a pooling of the inputs."""
    return tuple(itertools.takewhile(lambda layer: not layer.width_count, layers))


def hidden_layers(layers: Sequence[Layer]) -> Iterator[HiddenLayer]:
    """Yields each activation in order, with all the layers that lead to it."""
    for i, layer in enumerate(layers):
        for inner, activation in layer.hidden_layers():
            yield HiddenLayer((*layers[:i], *inner), activation)


def ignored_means(layers: Sequence[Layer], output_centered: bool = False) -> list[bool]:
    """Finds where the mean over the channels has no effect, because a `LayerNorm` removes it.

    Args:
      layers: The layers, first to last.
      output_centered: Whether the mean of the last layer's output has no effect.

    Returns:
      `len(layers) + 1` flags: one for each layer's input, and then `output_centered`.
    """
    backwards = [output_centered]
    for layer in reversed(layers):
        backwards.append(layer.ignores_mean(backwards[-1]))
    return backwards[::-1]
