"""A user's own Flax module as a model."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError, blaming
from ntk_vs_finite.models.layer import Shape
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.models.parameterizations import Scalar


@dataclasses.dataclass(frozen=True)
class OwnModule(Model):
    """`factory(width=…)` builds it. Read back from a run's folder, `factory` is only its name."""

    factory: Callable[..., nn.Module] | str

    timed = own_reference = True

    @property
    def description(self) -> str:
        return f"Flax module {values.name_of(self.factory)}"

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        self.check_code()
        assert callable(self.factory)
        return self.factory(width=width)

    def sweep(self, weight_variances: tuple[float, ...]) -> tuple[float, ...]:
        """It sets its own scale, so it has one entry, NaN."""
        return (math.nan,)

    def check_code(self) -> None:
        if isinstance(self.factory, str):
            raise UserError(
                f"This run trains your own module, {self.factory}, whose code its folder does not "
                "hold. Give it again: with --config, or as `module` to `load`."
            )

    def check(self, width: values.Width, shape: Shape, outputs: int) -> None:
        def trace(x: jax.Array) -> tuple[dict[str, Any], object]:
            module = self.network(width, outputs, 1.0)
            variables = module.init(jax.random.key(0), x)
            return dict(variables), module.apply(variables, x)

        with blaming(f"model.module(width={width}) on inputs {(2, *shape)}"):
            variables, z = jax.eval_shape(trace, jax.ShapeDtypeStruct((2, *shape), jnp.float32))
        if set(variables) != {"params"}:
            raise UserError(
                f"model.module must hold parameters and nothing else, but has {sorted(variables)}."
            )
        if not isinstance(z, jax.ShapeDtypeStruct):
            raise UserError(
                f"model.module must return one array, but returns a {type(z).__name__}."
            )
        if z.shape[:1] != (2,) or z.size != 2 * outputs:
            raise UserError(
                f"model.module gives outputs of shape {z.shape[1:]} for each point, but this data "
                f"needs ({outputs},)."
            )
