"""A model that is described in layers, and so has a Flax form and a stax form."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite import config, values
from ntk_vs_finite.models import layer as layer_lib
from ntk_vs_finite.models import layers
from ntk_vs_finite.models.activations import ACTIVATIONS, BUILT_IN
from ntk_vs_finite.models.hidden import apply
from ntk_vs_finite.models.layer import HiddenLayer, Layer, Place, Shape
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import (
    PARAMETERIZATIONS,
    Parameterization,
    Role,
    Scalar,
    Scaling,
)


class Network(nn.Module):
    """The last of `layers` is the read-out, and the last of `widths` the number of outputs."""

    layers: tuple[Layer, ...]
    widths: tuple[int, ...]
    scaling: Scaling
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        place = Place(x.shape[1:], self.widths)
        return layer_lib.in_flax(self.layers, x, place, self.scaling, self) / self.gain


@dataclasses.dataclass(frozen=True)
class Layered(Model):
    """The `hidden` layers, then a linear read-out."""

    hidden: tuple[Layer, ...]
    parameterization: Parameterization
    bias_variance: float
    name: str

    @classmethod
    def from_config(cls, settings: config.ModelSettings) -> Self:
        kind = config.chosen("model.kind", settings.kind, layers.KINDS)
        rule = config.chosen("model.parameterization", settings.parameterization, PARAMETERIZATIONS)
        if settings.layers is None:
            hidden = kind(settings.depth, layers.Activation(settings.activation))
            title = settings.kind.upper().replace("_", " ")
            name = f"{settings.activation} {title} of depth {settings.depth}"
        else:
            with config.about("model.layers"):
                hidden, name = layers.read(settings.layers), "your own layers"
        if hidden:
            hidden = (*hidden[0].as_first(), *hidden[1:])
        name += f" under the {settings.parameterization} parameterisation{rule.remark}"
        assert settings.bias_variance is not None
        return cls(hidden, rule.from_config(settings), settings.bias_variance, name)

    @property
    def description(self) -> str:
        return self.name

    @property
    def timed(self) -> bool:
        return self.parameterization.timed

    @property
    def spatial(self) -> bool:
        return any(layer.spatial for layer in self.hidden)

    @property
    def dense(self) -> bool:
        return not self.spatial

    @property
    def analytic(self) -> Self | None:
        return self if self.parameterization.has_kernel else None

    @property
    def why_no_kernel(self) -> str:
        return (
            "networks under this model.parameterization follow no kernel at any width; under "
            "lecun they do"
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*self.hidden, layers.ReadOut())

    @functools.cached_property
    def hidden_layers(self) -> tuple[HiddenLayer, ...]:
        return tuple(layer_lib.hidden_layers(self.hidden))

    def widths(self, width: values.Width, outputs: int) -> tuple[int, ...]:
        """An entry of `finite.widths` as the width of each of `layers` that takes one."""
        count = layer_lib.width_count(self.hidden)
        widths = (width,) * count if isinstance(width, int) else width
        with config.about("finite.widths"):
            if len(widths) != count:
                raise ValueError(
                    f"{width} gives {len(widths)} widths, but the network has {count} hidden "
                    "layers. Give one for each, or change model.depth."
                )
            for layer in self.hidden:
                layer.check_widths(widths)
        return (*widths, outputs)

    def scaling(self, weight_variance: Scalar) -> Scaling:
        return Scaling(self.parameterization, weight_variance**0.5, self.bias_variance**0.5)

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        widths, scaling = self.widths(width, outputs), self.scaling(weight_variance)
        return Network(self.layers, widths, scaling, self.gain(width))

    @property
    def rich(self) -> bool:
        return self.parameterization.rich

    def gain(self, width: values.Width) -> float:
        return self.parameterization.gain(values.last_width(width))

    def adaptive_rates(self, width: values.Width, outputs: int, x: jax.Array) -> Params | None:
        if (rates := self.parameterization.adaptive_rates(values.last_width(width))) is None:
            return None
        network = Network(self.layers, self.widths(width, outputs), Scaling(rates, 1.0, 1.0))
        return network.init(jax.random.key(0), x)["params"]

    def empirical_nngp(
        self, network: nn.Module, params: Params, x1: jax.Array, x2: jax.Array
    ) -> jax.Array:
        body = network.clone(layers=self.hidden, gain=1.0)
        h1, h2 = (apply(body, params, x)[0].reshape(len(x), -1) for x in (x1, x2))
        options = network.scaling.stax_options(Role((h1.shape[1], 1), last=True))
        products = jnp.matmul(h1, h2.T, precision="highest") / h1.shape[1]
        return options["W_std"] ** 2 * products + options["b_std"] ** 2

    def cautions(self, shape: Shape) -> Iterator[str]:
        if len(shape) == 3:  # As the first weights see it.
            shape = layer_lib.output_shape(layer_lib.before_weights(self.layers), Place(shape, ()))
        yield from dict.fromkeys(text for layer in self.hidden for text in layer.cautions(shape))

    def weight_variances(self, weight_variances: tuple[float, ...]) -> tuple[float, ...]:
        return weight_variances

    @property
    def has_user_code(self) -> bool:
        names = {hidden.activation for hidden in self.hidden_layers}
        return any(ACTIVATIONS.get(name) is not BUILT_IN.get(name) for name in names)

    def missing_code(self) -> str | None:
        for hidden in self.hidden_layers:
            if hidden.activation not in ACTIVATIONS:
                return (
                    f"The activation {hidden.activation!r} is not one of {', '.join(ACTIVATIONS)}. "
                    "If it is your own, add it to ACTIVATIONS, or give the --config that does."
                )
        return None

    def check(self, widths: Sequence[values.Width], x: np.ndarray, outputs: int) -> None:
        for width in widths:
            layer_lib.output_shape(self.layers, Place(x.shape[1:], self.widths(width, outputs)))
