"""A user's module under the NTK parameterisation or under μP.

The module is rescaled by a measured power of the width for each tensor. At the base width nothing
is changed, and the module is said to be as written. The outputs are divided by γ, which is 1 under
the NTK parameterisation and grows as √width under μP.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import flax.linen as nn
import jax
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.parameterizations import Scalar
from ntk_vs_finite.models.user.module import UserModule
from ntk_vs_finite.scaling.exponents import Exponents


@dataclasses.dataclass(frozen=True)
class RescaledNetwork:
    """A Flax module whose parameters are held in other units, and whose outputs are divided by γ.

    It is initialised and applied as the module is. Its parameters are the module's divided by
    `m^(−a/2)`, where a tensor's squared gradient norm grows as `width^a`. So each tensor's gradient
    has the same norm at every width, as in the built-in layers. Kernels, curvatures and penalties
    then mean for it what they mean for those.

    Attributes:
      module: The user's module.
      exponents: The exponents of its tensors.
      m: Its width over the base width.
      gain: γ.
    """

    module: nn.Module
    exponents: Exponents
    m: float
    gain: float

    @property
    def __call__(self) -> Callable[..., Any]:
        """The module's own method, whose signature says whether it has a training mode."""
        return self.module.__call__

    def init(self, *args: Any, **kwargs: Any) -> dict[str, Params]:
        """Draws the module's variables, with the parameters in rescaled units."""
        variables = dict(self.module.init(*args, **kwargs))
        multipliers = self.exponents.multipliers(self.m, variables["params"])
        return variables | {"params": optax.tree.div(variables["params"], multipliers)}

    def apply(self, variables: Mapping[str, Params], *args: Any, **kwargs: Any) -> Any:
        """Applies the module, as `flax.linen.Module.apply` does."""
        variables = {**variables, "params": self.module_params(variables["params"])}
        result = self.module.apply(variables, *args, **kwargs)
        if isinstance(result, tuple):  # The outputs, and the collections that were mutable.
            return result[0] / self.gain, result[1]
        return result / self.gain

    def module_params(self, params: Params) -> Params:
        """Returns parameters in the module's own units."""
        return optax.tree.mul(params, self.exponents.multipliers(self.m, params))


@dataclasses.dataclass(frozen=True)
class RescaledModule(UserModule):
    """A family of networks that a user's module builds, rescaled so that it has a limit in width.

    Attributes:
      base_width: The width at which the module is as written.
      richness: γ₀ under μP, or None under the NTK parameterisation.
      exponents: The exponents of its tensors. Until they are measured, it is as written.
    """

    base_width: int = 64
    richness: float | None = None
    exponents: Exponents | None = None

    scaled_with_width = True

    @property
    def description(self) -> str:
        return f"{super().description} under the {'mup' if self.rich else 'ntk'} parameterisation"

    @property
    def rich(self) -> bool:
        return self.richness is not None

    def lazy(self) -> Self:
        return dataclasses.replace(self, richness=None)

    def gain(self, width: values.Width) -> float:
        return 1.0 if self.richness is None else self.richness * math.sqrt(self._m(width))

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> Any:
        module, m = self.unscaled_network(width, outputs, weight_variance), self._m(width)
        if self.exponents is None:
            return module
        return RescaledNetwork(module, self.exponents, m, self.gain(width))

    def unscaled_network(
        self, width: values.Width, outputs: int, weight_variance: Scalar
    ) -> nn.Module:
        return super().network(width, outputs, weight_variance)

    def parameter_units(self, width: values.Width, like: Params) -> Params:
        if self.exponents is None:
            return jax.tree.map(lambda _: 1.0, like)
        return self.exponents.multipliers(self._m(width), like)

    def _m(self, width: values.Width) -> float:
        if not isinstance(width, int):
            raise UserError(
                f"finite.widths has the entry {width}, but model.parameterization rescales a "
                "module by a single width. Give single numbers, and derive each layer's width from "
                "that in the module."
            )
        return width / self.base_width
