"""Computes the infinite-width kernels of a sequence of layers between two batches of points.

For images, stax holds a kernel in one of two forms. Between all pairs of positions it is
`(n1, n2, height, height, width, width)`, with the widths first if it `is_reversed`. Between equal
positions only it is `(n1, n2, height, width)`, which costs far less. Only pooling and attention
need the first form, so it is kept only as far as the last such layer.
"""

import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models.layers import sequential, tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.tangents import StaxKernel, StaxLayer
from ntk_vs_finite.models.parameterizations import Parameterization, Scaling

# Layers are compiled in segments of this length, so a deep network reuses a few small programs.
_SEGMENT_LENGTH = 12


def evaluate(
    layers: Sequence[Layer],
    widths: tuple[int, ...],
    scaling: Scaling,
    x1: jax.Array,
    x2: jax.Array,
    get: tuple[str, ...],
) -> tuple[jax.Array, ...]:
    """Computes the kernels of the output of `layers` at infinite width.

    Args:
      layers: The layers, first to last. At least one must have weights.
      widths: The width of each layer with weights. They matter only under a parameterisation
        whose kernel depends on the width.
      scaling: The parameterisation, with σw and σb.
      x1: The first batch of points, `(n1, *shape)`.
      x2: The second batch, `(n2, *shape)`.
      get: The fields of stax's `Kernel` to return, such as `"nngp"`, `"ntk"` and `"cov1"`.

    Returns:
      One array for each name in `get`. `nngp` and `ntk` are `(n1, n2)`, and `cov1`, the NNGP
      kernel of each point of `x1` with itself, is `(n1,)`. If the layers' output is an image, each
      has two more axes, `(height, width)`, for the kernel between equal positions.
    """
    input_layers, layers, all_positions = _SplitLayers.from_layers(layers)
    context = LayerContext(x1.shape[1:], ())
    state = tuple(_apply_to_inputs(input_layers, context, scaling, x) for x in (x1, x2))
    shape = sequential.output_shape(input_layers, context)
    parameterization, w_std, b_std = scaling
    centered = sequential.ignored_means(layers)
    with warnings.catch_warnings():
        # stax warns that summed branches must be independent, which `Residual` ensures, and that
        # it differentiates an activation's kernel automatically, which the tests check.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        for start in range(0, len(layers), _SEGMENT_LENGTH):
            segment = layers[start : start + _SEGMENT_LENGTH]
            count, stop = sequential.width_count(segment), start + len(segment)
            # A kernel depends only on whether a layer is the first. With one number for all later
            # segments, equal ones share a compiled program.
            context = LayerContext(shape, widths[:count], 2 if start else 1, centered[stop])
            fields = get if stop == len(layers) else None
            state = _segment(
                segment, context, parameterization, fields, all_positions, state, w_std, b_std
            )
            shape, widths = sequential.output_shape(segment, context), widths[count:]
    return state


def entries_per_pair(layers: Sequence[Layer], shape: Shape) -> int:
    """Returns the size of the largest array that `evaluate` holds, for each pair of points.

    It is 1 for dense layers, the number of positions for convolutions, and the square of that
    with pooling or attention. `evaluate` holds several such arrays at once: the NNGP kernel, the
    NTK and their temporaries.

    Args:
      layers: The layers, first to last.
      shape: The shape of one input point.
    """
    input_layers, kernel_layers, all_positions = _SplitLayers.from_layers(layers)
    shape = sequential.output_shape(input_layers, LayerContext(shape, ()))
    positions = math.prod(shape[:-1]) if any(layer.spatial for layer in kernel_layers) else 1
    return positions**2 if all_positions else positions


class _SplitLayers(NamedTuple):
    """A sequence of layers, arranged so that its kernel costs as little as possible.

    Attributes:
      input_layers: The layers before any weights, which are applied to the inputs themselves.
      kernel_layers: The other layers, which transform the kernel. `_KeepEqualPositions` follows
        the last one that mixes positions.
      all_positions: Whether `kernel_layers` start from the kernel between all pairs of positions.
    """

    input_layers: tuple[Layer, ...]
    kernel_layers: tuple[Layer, ...]
    all_positions: bool

    @classmethod
    def from_layers(cls, layers: Sequence[Layer]) -> Self:
        input_layers = sequential.before_weights(layers)
        rest = tuple(layers[len(input_layers) :])
        end = max((i + 1 for i, layer in enumerate(rest) if layer.mixes_positions), default=0)
        if end:
            rest = (*rest[:end], _KeepEqualPositions(), *rest[end:])
        return cls(input_layers, rest, all_positions=end > 0)


@dataclasses.dataclass(frozen=True)
class _KeepEqualPositions(Layer):
    """The identity function, whose kernel drops the entries between different positions."""

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        return h

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        def kernel(k: StaxKernel) -> StaxKernel:
            if len(context.shape) == 1:
                return k
            k = k.reverse() if k.is_reversed else k
            diagonals = {
                name: jnp.einsum("...hhww->...hw", getattr(k, name))
                for name in ("nngp", "ntk", "cov1", "cov2")
            }
            return k.replace(**diagonals, diagonal_spatial=True)

        return tangents.parameter_free_layer(lambda h: h, kernel)

    def propagate(self, inputs: InputProperties) -> InputProperties:
        return inputs

    def ignores_mean(self, output_centered: bool) -> bool:
        return output_centered


def _apply_to_inputs(
    layers: Sequence[Layer], context: LayerContext, scaling: Scaling, x: jax.Array
) -> jax.Array:
    """Applies layers that have no weights to a batch of points."""
    for layer, layer_context in sequential.with_contexts(layers, context):
        _, apply_fn, _ = layer.stax(layer_context, scaling)
        x = apply_fn((), x)
    return x


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _segment(
    layers: tuple[Layer, ...],
    context: LayerContext,
    parameterization: Parameterization,
    get: tuple[str, ...] | None,
    all_positions: bool,
    state: tuple[jax.Array, ...] | StaxKernel,
    w_std: jax.Array,
    b_std: jax.Array,
) -> tuple[jax.Array, ...] | StaxKernel:
    """Takes a kernel through one segment of the layers.

    `state` is the pair of input batches for the first segment, and the kernel so far for a later
    one. The result is the fields in `get`, or the whole kernel if `get` is None.
    """
    _, _, kernel_fn = sequential.to_stax(layers, context, Scaling(parameterization, w_std, b_std))
    if not isinstance(state, tuple):
        kernel = kernel_fn(state)
    elif all_positions:
        _, _, input_kernel_fn = tangents.load("stax").Identity()
        kernel = kernel_fn(input_kernel_fn(*state, diagonal_spatial=False))
    elif layers[0].spatial:
        kernel = kernel_fn(*state, diagonal_spatial=True)
    else:
        kernel = kernel_fn(*(x.reshape(len(x), -1) for x in state))
    return kernel if get is None else tuple(getattr(kernel, name) for name in get)
