"""μP and NTK scaling for a user's own training loop."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
from numpy.typing import ArrayLike

from ntk_vs_finite import config
from ntk_vs_finite.config import user_code, values
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.user import nested_params
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.scaling import measure
from ntk_vs_finite.scaling.factors import OptimizerFactors, OptimizerScaling


@dataclasses.dataclass(frozen=True)
class WidthScaling:
    """What a training loop needs at one width. `scale_to_width` returns it.

    Attributes:
      optimizer: Your optimiser, with each tensor's gradient and update rescaled. Its `update` needs
        the parameters.
      output_scale: The factor on the module's outputs, `1/γ`.
      exponents: A row for each `tensor`, with its `gradient_exponent` and its `update_exponent`.
    """

    optimizer: optax.GradientTransformationExtraArgs
    output_scale: float
    exponents: pd.DataFrame = dataclasses.field(repr=False)
    _at: Callable[[int], "WidthScaling"] = dataclasses.field(repr=False)

    def at(self, width: int) -> "WidthScaling":
        """Returns the scaling at another width, without measuring again."""
        return self._at(width)


class ScaledState(NamedTuple):
    """The state of a rescaled optimiser.

    Attributes:
      inner: The state of the user's optimiser.
      init_params: The initial parameters, for an optimiser that sizes its steps by the parameters.
    """

    inner: optax.OptState
    init_params: Params | None


def scale_to_width(
    module: Callable[..., Any],
    x: ArrayLike,
    optimizer: optax.GradientTransformation,
    width: int,
    *,
    base_width: int = 64,
    parameterization: str = "mup",
    richness: float = 1.0,
) -> WidthScaling:
    """Rescales any Flax module and any Optax optimiser, so that their settings suit every width.

    It measures how each tensor's gradient and update grow with width in untrained networks, and
    cancels that. Tune the optimiser at `base_width`, where nothing is changed, and use it here.

    ```python
    scaling = scale_to_width(MyModule, x, optax.adam(1e-2), width=1024)
    outputs = scaling.output_scale * MyModule(width=1024).apply(variables, x)
    updates, state = scaling.optimizer.update(grads, state, params)
    ```

    Args:
      module: Builds a Linen module as `module(width=…)`. An NNX one also takes `rngs`.
      x: A batch of inputs, `(points, ...)`, as the module takes it. Eight points are enough.
      optimizer: An Optax optimiser, with its learning rate, schedule and weight decay.
      width: The width to train at.
      base_width: The width at which the module and the optimiser are as written.
      parameterization: `mup`, under which features are learned at every width, or `ntk`.
      richness: Under `mup`, how strongly features are learned.

    Returns:
      The rescaled optimiser, and the factor on the outputs.

    Raises:
      UserError: If something cannot be scaled. It names the tensor or the layer, and the cause.
    """
    gain = config.chosen("parameterization", parameterization, _GAINS)
    for name, read, value in (
        ("base_width", values.integer(1), base_width),
        ("width", values.integer(1), width),
        ("richness", values.real(above=0), richness),
    ):
        with config.about(name):
            read(value)
    if not isinstance(optimizer, optax.GradientTransformation):
        raise UserError("optimizer must be an Optax transformation, such as optax.adam(1e-3).")
    user_code.renew()
    inputs, model = np.asarray(x), UserModule(user_code.current(module))
    with blaming("Measuring how the module and the optimiser scale with width"):
        pair = measure.WidthPair(
            lambda width: model.network(width, 1, math.nan),
            as_inputs(inputs),
            measure.narrow_width([base_width, width]),
            base_width,
        )
        exponents = measure.measure_exponents(pair, nested_params.on_nested(optimizer))

    def at(width: int) -> WidthScaling:
        m = width / base_width
        scaled = _rescaled(
            optimizer, OptimizerScaling(exponents, base_width), width, gain(m, richness)
        )
        return WidthScaling(scaled, 1 / gain(m, richness), exponents.table(), at)

    return at(width)


_GAINS: dict[str, Callable[[float, float], float]] = {
    "mup": lambda m, richness: richness * math.sqrt(m),
    "ntk": lambda m, richness: 1.0,
}


def _rescaled(
    optimizer: optax.GradientTransformation, scaling: OptimizerScaling, width: int, gain: float
) -> optax.GradientTransformationExtraArgs:
    inner = optax.with_extra_args_support(optimizer)

    def factors(params: Params) -> OptimizerFactors:
        return scaling.factors(width, gain, jax.tree.map(lambda _: 1.0, params))

    def shown(params: Params, init_params: Params | None) -> Params:
        start = params if init_params is None else init_params
        return factors(params).shown_params(start, optax.tree.sub(params, start))

    def init(params: Params) -> ScaledState:
        start = (
            jax.tree.map(lambda leaf: leaf + 0, params)
            if scaling.exponents.relative_steps
            else None
        )
        return ScaledState(inner.init(shown(params, None)), start)

    def update(
        grads: Params, state: ScaledState, params: Params | None = None, **extra: Any
    ) -> tuple[Params, ScaledState]:
        if params is None:
            raise UserError(
                "A rescaled optimiser needs the parameters: update(grads, state, params)."
            )
        scale = factors(params)
        given = optax.tree.mul(grads, scale.gradient)
        updates, after = inner.update(given, state.inner, shown(params, state.init_params), **extra)
        return optax.tree.mul(updates, scale.update), state._replace(inner=after)

    return optax.GradientTransformationExtraArgs(init, update)
