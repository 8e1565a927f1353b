"""Decides whether a user's module gets inputs of three axes as they are, or with a channel axis.

An array `(points, a, b)` may hold sequences or grey images. It is loaded as images,
`(points, a, b, 1)`, and only the module can tell which of the two it is meant for.
"""

from collections.abc import Iterator

import flax.errors
import flax.linen as nn
import jax
import jax.extend.core
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.errors import UserError, first_line
from ntk_vs_finite.models import forward, probing
from ntk_vs_finite.models.layers.base import Shape

_BATCH = 7  # Other axes rarely have this length.


def needs_channel_axis(network: nn.Module, x: np.ndarray, outputs: int) -> bool:
    """Returns whether a network must get `x[..., None]` in place of `x`.

    Many sequence models run on the extra axis without an error, and take it for their features. So
    the user's own shape is preferred whenever it gives the right outputs. The exception is a
    network for images, since Flax's convolutions and pooling read three axes as one single image.

    Args:
      network: The user's module.
      x: The training inputs as the user gave them, `(points, a, b)`.
      outputs: The number of outputs that the task needs for each point.

    Raises:
      UserError: If the network works with neither shape.
    """
    shapes = (x.shape[1:], (*x.shape[1:], 1))
    fault, fault_with_axis = (_fault(network, shape, outputs) for shape in shapes)
    if fault and fault_with_axis:
        raise UserError(
            f"model.module works neither on points of shape {shapes[0]}, as you gave them "
            f"({fault}), nor with a channel axis, as {shapes[1]} ({fault_with_axis})."
        )
    if fault or fault_with_axis:
        return bool(fault)
    try:
        return _convolves_over_points(network, shapes[0]) or probing.mixes_points(network, x)
    except flax.errors.FlaxError:  # It has no evaluation mode, which `UserModule.check` explains.
        return False


def _trace(network: nn.Module, shape: Shape) -> jax.stages.Traced:
    return forward.trace_init(network, jax.ShapeDtypeStruct((_BATCH, *shape), jnp.float32))


def _fault(network: nn.Module, shape: Shape, outputs: int) -> str | None:
    """Says why a network does not map points of this shape to their outputs, if it does not."""
    try:
        z = _trace(network, shape).out_info
    except Exception as error:  # A wrong shape can fail in any way in the user's code.
        return f"{type(error).__name__}: {first_line(error)}"
    if not isinstance(z, jax.ShapeDtypeStruct):
        return f"it returns a {type(z).__name__}, and not one array"
    if z.shape[:1] != (_BATCH,) or z.size != _BATCH * outputs:
        return f"{_BATCH} points give outputs of shape {z.shape}, and not {(_BATCH, outputs)}"
    return None


def _convolves_over_points(network: nn.Module, shape: Shape) -> bool:
    """Returns whether a convolution takes the whole batch for the rows of one image."""
    for equation in _equations(_trace(network, shape).jaxpr.jaxpr):
        if equation.primitive is jax.lax.conv_general_dilated_p:
            batch_axis, _, *spatial_axes = equation.params["dimension_numbers"].lhs_spec
            sizes = equation.invars[0].aval.shape  # type: ignore[attr-defined]
            if sizes[batch_axis] == 1 and _BATCH in (sizes[axis] for axis in spatial_axes):
                return True
    return False


def _equations(jaxpr: jax.extend.core.Jaxpr) -> Iterator[jax.extend.core.JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from _equations(inner)
