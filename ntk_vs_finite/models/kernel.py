"""The kernels of a row of layers between two tiles of points, from their stax form."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from ntk_vs_finite.models import layer as layer_lib
from ntk_vs_finite.models.layer import Layer, Place, Shape
from ntk_vs_finite.models.parameterizations import Parameterization, Scaling

_SEGMENT = 12  # Layers in one compiled program. A deep network reuses a few such programs.

State = Any  # A pair of inputs, a stax `Kernel`, or some of its fields.


def entries_per_pair(layers: Sequence[Layer], shape: Shape) -> int:
    """The numbers in the largest array that `evaluate` holds for one pair of points of that shape.

    It works on several such arrays at once: the NNGP kernel, the NTK and their temporaries.
    """
    if not any(layer.spatial for layer in layers):
        return 1
    positions = math.prod(shape[:-1])
    return positions**2 if any(layer.mixes_positions for layer in layers) else positions


def evaluate(
    layers: Sequence[Layer],
    widths: tuple[int, ...],
    scaling: Scaling,
    x1: jax.Array,
    x2: jax.Array,
    get: tuple[str, ...],
) -> tuple[jax.Array, ...]:
    """The named fields of stax's `Kernel`, such as `nngp`, `ntk` and `cov1`, the diagonal for `x1`.

    After a convolution `nngp` is `(n1, n2, height, width)`: equal positions only.
    """
    state: State = (x1, x2)
    shape, (parameterization, *deviations) = x1.shape[1:], scaling
    with warnings.catch_warnings():
        # Both are cautions, and `layers.read` and the tests see to what they ask.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        for start in range(0, len(layers), _SEGMENT):
            segment = tuple(layers[start : start + _SEGMENT])
            count = layer_lib.width_count(segment)
            place = Place(shape, widths[:count], number=2 if start else 1)
            wanted = get if start + _SEGMENT >= len(layers) else None
            state = _segment(segment, place, parameterization, wanted, state, *deviations)
            shape, widths = layer_lib.output_shape(segment, place), widths[count:]
    return state


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _segment(
    layers: tuple[Layer, ...],
    place: Place,
    parameterization: Parameterization,
    get: tuple[str, ...] | None,
    state: State,
    w_std: jax.Array,
    b_std: jax.Array,
) -> State:
    _, _, kernel_fn = layer_lib.in_stax(layers, place, Scaling(parameterization, w_std, b_std))
    if not isinstance(state, tuple):
        kernel = kernel_fn(state)
    elif any(layer.spatial for layer in layers):
        kernel = kernel_fn(*state, diagonal_spatial=True)
    else:
        kernel = kernel_fn(*(x.reshape(len(x), -1) for x in state))
    return kernel if get is None else tuple(getattr(kernel, name) for name in get)
