"""A description read as a stax network, and so as its kernels."""

import functools
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.activations import ACTIVATIONS
from ntk_vs_finite.models.layers import Activation, Conv, Dense, Layer, Residual

stax = tangents.load("stax")

_SEGMENT = 12  # Layers in one compiled program. A deep network reuses a few such programs.


def serial(layers: Sequence[Layer], widths: Iterator[int], w_std: Any, b_std: Any) -> Any:
    """stax's `(init_fn, apply_fn, kernel_fn)`. Each Dense and Conv takes the next of `widths`."""

    def build(layer: Layer) -> Any:
        match layer:
            case Dense():
                return stax.serial(stax.Flatten(), stax.Dense(next(widths), w_std, b_std))
            case Conv(size, stride):
                return stax.Conv(next(widths), (size, size), (stride, stride), "SAME", w_std, b_std)
            case Activation(name):
                return ACTIVATIONS[name].stax(stax)
            case Residual(inner):
                branches = stax.parallel(stax.Identity(), serial(inner, widths, w_std, b_std))
                return stax.serial(stax.FanOut(2), branches, stax.FanInSum())

    return stax.serial(*map(build, layers))


def with_read_out(hidden: Sequence[Layer]) -> tuple[Layer, ...]:
    return (*hidden, Dense())


def preactivations(layers: Sequence[Layer]) -> Iterator[tuple[Layer, ...]]:
    """For each hidden layer, the network whose output is that layer's pre-activation."""
    for i, layer in enumerate(layers):
        if isinstance(layer, Activation):
            yield tuple(layers[:i])
        elif isinstance(layer, Residual):
            yield from ((*layers[:i], *inner) for inner in preactivations(layer.layers))


def evaluate(
    layers: tuple[Layer, ...],
    x1: jax.Array,
    x2: jax.Array,
    variances: tuple[float, float],
    get: tuple[str, ...],
) -> tuple[jax.Array, ...]:
    """The named fields of stax's `Kernel`, such as `nngp`, `ntk` and `cov1`, the diagonal for `x1`.

    After a convolution `nngp` is `(n1, n2, height, width)`: equal positions only. σw² and σb² are
    arguments of the compiled program, so that a sweep compiles once.
    """
    state: Any = (x1, x2)
    with warnings.catch_warnings():
        # Both are cautions, and `layers.read` and the tests see to what they ask.
        warnings.filterwarnings("ignore", "`FanIn` layers assume|Using JAX autodiff")
        for start in range(0, len(layers), _SEGMENT):
            wanted = get if start + _SEGMENT >= len(layers) else None
            state = _segment(layers[start : start + _SEGMENT], state, variances, wanted)
    return state


@functools.partial(jax.jit, static_argnums=(0, 3))
def _segment(
    layers: tuple[Layer, ...], state: Any, variances: tuple[Any, Any], get: tuple[str, ...] | None
) -> Any:
    w_std, b_std = (variance**0.5 for variance in variances)
    _, _, kernel_fn = serial(layers, itertools.repeat(1), w_std, b_std)
    if not isinstance(state, tuple):
        kernel = kernel_fn(state)
    elif any(isinstance(layer, Conv) for layer in layers):
        kernel = kernel_fn(*state, diagonal_spatial=True)
    else:
        kernel = kernel_fn(*(x.reshape(len(x), -1) for x in state))
    return kernel if get is None else tuple(getattr(kernel, name) for name in get)
