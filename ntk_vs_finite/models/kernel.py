"""The kernels of a row of layers between two tiles of points, from their stax form."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax

from ntk_vs_finite.models import layer as layer_lib
from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Layer, Place, Shape
from ntk_vs_finite.models.parameterizations import Parameterization, Scaling
from ntk_vs_finite.models.positions import EqualPositions

_SEGMENT = 12  # Layers in one compiled program. A deep network reuses a few such programs.

State = Any  # A pair of inputs, a stax `Kernel`, or some of its fields.


class _Route(NamedTuple):
    """How the kernel of some layers is had most cheaply.

    Attributes:
      on_inputs: Those before any weights, which are applied to the inputs themselves.
      on_kernel: The rest. They keep only equal positions once no later layer needs more.
      all_positions: Whether those start from the kernel between all positions.
    """

    on_inputs: tuple[Layer, ...]
    on_kernel: tuple[Layer, ...]
    all_positions: bool

    @classmethod
    def of(cls, layers: Sequence[Layer]) -> Self:
        on_inputs = layer_lib.before_weights(layers)
        rest = tuple(layers[len(on_inputs) :])
        end = max((i + 1 for i, layer in enumerate(rest) if layer.mixes_positions), default=0)
        if end:
            rest = (*rest[:end], EqualPositions(), *rest[end:])
        return cls(on_inputs, rest, all_positions=end > 0)


def entries_per_pair(layers: Sequence[Layer], shape: Shape) -> int:
    """The numbers in the largest array that `evaluate` holds for one pair of points of that shape.

    It works on several such arrays at once: the NNGP kernel, the NTK and their temporaries.
    """
    route = _Route.of(layers)
    shape = layer_lib.output_shape(route.on_inputs, Place(shape, ()))
    positions = math.prod(shape[:-1]) if any(layer.spatial for layer in route.on_kernel) else 1
    return positions**2 if route.all_positions else positions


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
    on_inputs, layers, all_positions = _Route.of(layers)
    place = Place(x1.shape[1:], ())
    state: State = tuple(_applied(on_inputs, place, scaling, x) for x in (x1, x2))
    shape, (parameterization, *deviations) = layer_lib.output_shape(on_inputs, place), scaling
    centered = layer_lib.ignore_mean(layers)
    with warnings.catch_warnings():
        # Both are cautions, and `layers.read` and the tests see to what they ask.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        for start in range(0, len(layers), _SEGMENT):
            segment = layers[start : start + _SEGMENT]
            count, stop = layer_lib.width_count(segment), start + len(segment)
            place = Place(shape, widths[:count], 2 if start else 1, centered[stop])
            wanted = get if stop == len(layers) else None
            state = _segment(
                segment, place, parameterization, wanted, all_positions, state, *deviations
            )
            shape, widths = layer_lib.output_shape(segment, place), widths[count:]
    return state


def _applied(layers: Sequence[Layer], place: Place, scaling: Scaling, x: jax.Array) -> jax.Array:
    """Layers that have no weights."""
    for layer, own in layer_lib.placed(layers, place):
        _, apply, _ = layer.stax(own, scaling)
        x = apply((), x)
    return x


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3, 4))
def _segment(
    layers: tuple[Layer, ...],
    place: Place,
    parameterization: Parameterization,
    get: tuple[str, ...] | None,
    all_positions: bool,
    state: State,
    w_std: jax.Array,
    b_std: jax.Array,
) -> State:
    _, _, kernel_fn = layer_lib.in_stax(layers, place, Scaling(parameterization, w_std, b_std))
    if not isinstance(state, tuple):
        kernel = kernel_fn(state)
    elif all_positions:
        _, _, of_inputs = tangents.load("stax").Identity()
        kernel = kernel_fn(of_inputs(*state, diagonal_spatial=False))
    elif layers[0].spatial:
        kernel = kernel_fn(*state, diagonal_spatial=True)
    else:
        kernel = kernel_fn(*(x.reshape(len(x), -1) for x in state))
    return kernel if get is None else tuple(getattr(kernel, name) for name in get)
