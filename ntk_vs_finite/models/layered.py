"""The model made of built-in layers, whose finite networks and kernels share one description."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.models import forward, residual_growth
from ntk_vs_finite.models.branches import Branch, NamedBranches, by_tensor
from ntk_vs_finite.models.layers import architectures, sequential
from ntk_vs_finite.models.layers.activations import ACTIVATIONS, BUILT_IN, Activation
from ntk_vs_finite.models.layers.base import HiddenLayer, Layer, LayerContext, Shape
from ntk_vs_finite.models.layers.dense import ReadOut
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import (
    PARAMETERIZATIONS,
    AffineSpec,
    GaussianPyTorch,
    Ntk,
    Parameterization,
    Scalar,
    Scaling,
)


class LayeredNetwork(nn.Module):
    """One finite network of built-in layers, as a Flax module.

    Attributes:
      layers: The layers, first to last. In a whole network the last is the read-out.
      widths: The width of each layer with weights. That of the read-out is the number of outputs.
      scaling: The parameterisation, with σw and σb.
      gain: The constant γ by which the outputs are divided.
    """

    layers: tuple[Layer, ...]
    widths: tuple[int, ...]
    scaling: Scaling
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        context = LayerContext(x.shape[1:], self.widths)
        return sequential.apply_flax(self.layers, x, context, self.scaling, self) / self.gain


@dataclasses.dataclass(frozen=True)
class Layered(Model):
    """A family of networks made of built-in layers, followed by a linear read-out.

    Attributes:
      hidden: The layers before the read-out.
      parameterization: How each layer's parameters are drawn and scaled.
      bias_variance: σb². The weight variance is given with each call, since a run may have several.
      name: The model in words, for the report.
    """

    hidden: tuple[Layer, ...]
    parameterization: Parameterization
    bias_variance: float
    name: str

    @classmethod
    def from_config(cls, settings: config.ModelSettings, uniform_pytorch: bool = True) -> Self:
        """Builds the model from the keys under `model`, or raises UserError for an invalid one.

        `config.Rules` describes `uniform_pytorch`.
        """
        scheme = settings.parameterization or "ntk"
        rule = config.chosen("model.parameterization", scheme, PARAMETERIZATIONS)
        if scheme == "pytorch" and not uniform_pytorch:
            rule = GaussianPyTorch
        if settings.layers is None:
            kind = config.chosen("model.kind", settings.kind, architectures.KINDS)
            branch = Branch.for_depth(settings.depth, settings.branch_exponent)
            hidden = kind(settings.depth, Activation(settings.activation), branch)
            title = settings.kind.upper().replace("_", " ")
            name = f"{settings.activation} {title} of {settings.depth_in_words}"
        else:
            with config.about("model.layers"):
                hidden, name = architectures.read_layers(settings.layers), "your own layers"
        if hidden:
            hidden = (*hidden[0].as_first_layer(), *hidden[1:])
        name += f" under the {scheme} parameterisation{rule.remark}"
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
            "networks under this model.parameterization follow no kernel at any width; in a new "
            "run under lecun they do"
        )

    @property
    def layers(self) -> tuple[Layer, ...]:
        """All the layers: the hidden ones, and then the read-out."""
        return (*self.hidden, ReadOut())

    @functools.cached_property
    def hidden_layers(self) -> tuple[HiddenLayer, ...]:
        """Each activation in order, with the layers that lead to it."""
        return tuple(sequential.hidden_layers(self.hidden))

    def widths(self, width: values.Width, outputs: int) -> tuple[int, ...]:
        """Returns the width of each layer with weights, ending with that of the read-out.

        Args:
          width: An entry of `finite.widths`: one integer for all layers, or one for each.
          outputs: The number of outputs for each point, which is the read-out's width.

        Raises:
          UserError: If the widths do not suit the layers.
        """
        count = sequential.width_count(self.hidden)
        widths = (width,) * count if isinstance(width, int) else width
        with config.about("finite.widths"):
            if len(widths) != count:
                raise ValueError(
                    f"{width} gives {len(widths)} widths, but the network has {count} hidden "
                    "layers. Give one for each, or a single number for all."
                )
            for layer in self.hidden:
                layer.check_widths(widths)
        return (*widths, outputs)

    def scaling(self, weight_variance: Scalar) -> Scaling:
        """Returns the parameterisation with σw and σb, for the weight variance σw²."""
        return Scaling(self.parameterization, weight_variance**0.5, self.bias_variance**0.5)

    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        widths, scaling = self.widths(width, outputs), self.scaling(weight_variance)
        return LayeredNetwork(self.layers, widths, scaling, self.gain(width))

    def unscaled_network(
        self, width: values.Width, outputs: int, weight_variance: Scalar
    ) -> nn.Module:
        return self.network(width, outputs, weight_variance).clone(gain=1.0)

    @property
    def scaled_with_width(self) -> bool:  # type: ignore[override]
        return self.parameterization.timed

    @property
    def rich(self) -> bool:
        return self.parameterization.rich

    def lazy(self) -> Self:
        return dataclasses.replace(self, parameterization=Ntk()) if self.rich else self

    def gain(self, width: values.Width) -> float:
        return self.parameterization.gain(values.last_width(width))

    def adaptive_rates(self, width: values.Width, outputs: int, x: jax.Array) -> Params | None:
        if (rates := self.parameterization.adaptive_rates(values.last_width(width))) is None:
            return None
        network = LayeredNetwork(self.layers, self.widths(width, outputs), Scaling(rates, 1.0, 1.0))
        multiples = network.init(jax.random.key(0), x)["params"]
        # A branch divides whatever it draws by its unit, which has no bearing on these multiples.
        units = by_tensor(self.branches, lambda branch: branch.unit, multiples)
        return optax.tree.mul(multiples, units)

    @functools.cached_property
    def branches(self) -> NamedBranches:  # type: ignore[override]
        in_order = (branch for layer in self.hidden for branch in layer.branches)
        numbered = enumerate(in_order, start=1)
        return tuple((f"layer_{i}", branch) for i, branch in numbered if branch != Branch())

    def empirical_nngp(
        self, network: nn.Module, params: Params, x1: jax.Array, x2: jax.Array
    ) -> jax.Array:
        body = network.clone(layers=self.hidden, gain=1.0)
        h1, h2 = (forward.apply_eval(body, params, x)[0].reshape(len(x), -1) for x in (x1, x2))
        options = network.scaling.stax_options(AffineSpec((h1.shape[1], 1), last=True))
        products = jnp.matmul(h1, h2.T, precision="highest") / h1.shape[1]
        return options["W_std"] ** 2 * products + options["b_std"] ** 2

    def cautions(self, shape: Shape) -> Iterator[str]:
        if len(shape) == 3:  # What matters is the image that reaches the first weights.
            input_layers = sequential.before_weights(self.layers)
            shape = sequential.output_shape(input_layers, LayerContext(shape, ()))
        yield from dict.fromkeys(text for layer in self.hidden for text in layer.cautions(shape))

    def initialization_cautions(self, shape: Shape, variances: Sequence[float]) -> Iterator[str]:
        if not self.missing_code():
            yield from filter(None, [residual_growth.caution(self, max(variances), shape)])

    def weight_variances(self, configured: tuple[float, ...]) -> tuple[float, ...]:
        return configured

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
            context = LayerContext(x.shape[1:], self.widths(width, outputs))
            sequential.output_shape(self.layers, context)  # It raises if a layer does not fit.
