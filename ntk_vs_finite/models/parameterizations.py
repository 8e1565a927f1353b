"""Parameterisations: how a layer's parameters are drawn, and how they are scaled when used.

Networks under two parameterisations can start as the same function and still train differently,
because a constant that multiplies a parameter in the forward pass also multiplies its gradient.
σw and σb are the standard deviations whose squares are `model.weight_variances` and
`model.bias_variance`.
"""

import abc
import dataclasses
import math
from typing import ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite import config

# σw may be a traced value, so that all weight variances share one compiled program.
Scalar = float | jax.Array


class AffineSpec(NamedTuple):
    """All that a parameterisation needs to know about one affine map.

    Attributes:
      shape: The shape of its weights: `(inputs, outputs)`, or for a convolution
        `(height, width, inputs, outputs)`.
      first: Whether it acts on the data, so that its fan-in does not grow with width.
      last: Whether it is the last layer (the read-out), so that its fan-out does not grow either.
    """

    shape: tuple[int, ...]
    first: bool = False
    last: bool = False

    @property
    def fan_in(self) -> int:
        """The number of inputs that each output sums over."""
        return math.prod(self.shape[:-1])


class Scale(NamedTuple):
    """How one parameter array is drawn and used.

    Attributes:
      init: The Flax initialiser that draws it.
      multiplier: The constant that multiplies it in the forward pass.
    """

    init: nn.initializers.Initializer
    multiplier: Scalar = 1.0


@dataclasses.dataclass(frozen=True)
class Parameterization(abc.ABC):
    """A rule that scales every affine map of a network, at every width.

    To add one, implement `weights` and `bias`, and name it in `PARAMETERIZATIONS`.

    Attributes:
      has_kernel: Whether wide networks follow a kernel, which `stax_options` then describes.
      timed: Whether the training time τ, the sum of the learning rates, means the same at every
        width.
      ntk_by_width: Whether the NTK depends on the width.
      nngp_by_width: Whether the NNGP kernel depends on the width.
      rich: Whether wide networks only start from that kernel, and then learn features.
      uniform: Whether the weights are uniform, although that kernel is for Gaussian ones.
      remark: What the report adds after its name.
    """

    has_kernel: ClassVar[bool] = False
    timed: ClassVar[bool] = False
    ntk_by_width: ClassVar[bool] = False
    nngp_by_width: ClassVar[bool] = False
    rich: ClassVar[bool] = False
    uniform: ClassVar[bool] = False
    remark: ClassVar[str] = ""

    @classmethod
    def from_config(cls, settings: config.ModelSettings) -> Self:
        """Builds the parameterisation from the keys under `model`."""
        return cls()

    @abc.abstractmethod
    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        """Returns how the weights of the map `spec` are drawn and used, where `std` is σw."""

    @abc.abstractmethod
    def bias(self, spec: AffineSpec, std: Scalar) -> Scale | None:
        """Returns the same for its bias, where `std` is σb, or None if it has no bias."""

    def stax_options(
        self, spec: AffineSpec, w_std: Scalar, b_std: Scalar
    ) -> dict[str, Scalar | str]:
        """Returns the keyword arguments that give stax's `Dense` or `Conv` this scaling.

        Only a parameterisation with `has_kernel` implements it. `w_std` and `b_std` are σw and σb.
        """
        raise NotImplementedError

    def gain(self, width: int) -> float:
        """Returns γ, for a last hidden layer of this width.

        The network's outputs are divided by γ, and its gradients are multiplied by γ².
        """
        return 1.0

    def adaptive_rates(self, width: int) -> "Parameterization | None":
        """Returns each parameter's multiple of the learning rate, for an optimiser such as Adam.

        Args:
          width: The width of the last hidden layer.

        Returns:
          A parameterisation whose initialisers fill each parameter with its multiple, so that
          initialising a network under it gives the tree of multiples. None if they are all 1.
        """
        return None


class Ntk(Parameterization):
    """The NTK parameterisation of Jacot et al. (2018), under which wide networks train lazily.

    A layer computes `σw/√fan_in · W h + σb · b`, with `W` and `b` drawn from N(0, 1).
    """

    has_kernel = timed = True

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(1.0), std / math.sqrt(spec.fan_in))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(1.0), std)

    def stax_options(
        self, spec: AffineSpec, w_std: Scalar, b_std: Scalar
    ) -> dict[str, Scalar | str]:
        return {"W_std": w_std, "b_std": b_std}


@dataclasses.dataclass(frozen=True)
class Mup(Ntk):
    """The maximal update parameterisation, μP, of Yang and Hu (2021).

    The layers are those of the NTK parameterisation. The outputs are divided by `γ = γ₀ √width`,
    so the hidden layers must move to fit the data, however wide they are.

    Attributes:
      richness: γ₀. A larger value makes the features move further.
    """

    richness: float
    rich = True

    @classmethod
    def from_config(cls, settings: config.ModelSettings) -> Self:
        return cls(settings.richness)

    def gain(self, width: int) -> float:
        return self.richness * math.sqrt(width)

    def adaptive_rates(self, width: int) -> Parameterization:
        return _MupRates(self.richness, self.gain(width))


@dataclasses.dataclass(frozen=True)
class _MupRates(Parameterization):
    """μP's multiples of an adaptive optimiser's learning rate, from Yang et al. (2021).

    Such an optimiser moves every entry by about its learning rate. With these multiples, that
    changes each layer's outputs by an amount that does not depend on the width.

    Attributes:
      richness: γ₀.
      output_gain: γ, by which the network's outputs are divided.
    """

    richness: float
    output_gain: float

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        if spec.first and spec.last:
            return Scale(nn.initializers.constant(self.output_gain))
        fan_in = 1 if spec.first or spec.last else spec.fan_in
        return Scale(nn.initializers.constant(self.richness / math.sqrt(fan_in)))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(nn.initializers.constant(self.output_gain if spec.last else self.richness))


class LeCun(Parameterization):
    """Plain layers with LeCun's initialisation, which is the scaling of Flax's default layers.

    A layer computes `W h + b`, with `W ~ N(0, σw²/fan_in)` and `b ~ N(0, σb²)`. The NTK then grows
    with width, as Sohl-Dickstein et al. (2020) describe.
    """

    has_kernel = ntk_by_width = True

    def bias_std(self, spec: AffineSpec, std: Scalar) -> Scalar:
        """Returns the standard deviation of the initial biases, where `std` is σb."""
        return std

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(std / math.sqrt(spec.fan_in)))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(self.bias_std(spec, std)))

    def stax_options(
        self, spec: AffineSpec, w_std: Scalar, b_std: Scalar
    ) -> dict[str, Scalar | str]:
        return {"W_std": w_std, "b_std": self.bias_std(spec, b_std), "parameterization": "standard"}


class GaussianPyTorch(LeCun):
    """Plain layers with the variances of PyTorch's default ones, which have σw² = σb² = ⅓.

    A layer computes `W h + b`, with `W ~ N(0, σw²/fan_in)` and `b ~ N(0, σb²/fan_in)`.
    """

    nngp_by_width = True

    def bias_std(self, spec: AffineSpec, std: Scalar) -> Scalar:
        return std / math.sqrt(spec.fan_in)


class PyTorch(GaussianPyTorch):
    """The same variances, with uniform weights and biases, as PyTorch draws them."""

    uniform = True

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(_uniform(std / math.sqrt(spec.fan_in)))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale:
        return Scale(_uniform(self.bias_std(spec, std)))


def _uniform(std: Scalar) -> nn.initializers.Initializer:
    """Returns an initialiser that is uniform about zero, with that standard deviation."""
    unit = nn.initializers.uniform(2.0)
    return lambda *arguments, **options: math.sqrt(3) * std * (unit(*arguments, **options) - 1)


class Glorot(Parameterization):
    """Plain layers with Glorot's initialisation, which the config calls `standard`.

    A layer computes `W h + b`, where `W` is σw times Glorot's uniform weights and `b ~ N(0, σb²)`.
    With σb = 0, only the read-out has a bias.
    """

    remark = " (Glorot's initialisation)"

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        glorot = nn.initializers.glorot_uniform()
        return Scale(lambda *arguments, **options: std * glorot(*arguments, **options))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale | None:
        return Scale(nn.initializers.normal(std)) if std or spec.last else None


@dataclasses.dataclass(frozen=True)
class Stored(Parameterization):
    """The same layers as under `original`, with each parameter stored divided by `unit`.

    They start as the same function, and gradient descent trains them `unit²` times as fast.
    """

    original: Parameterization
    unit: float

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return self._in_units(self.original.weights(spec, std))

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale | None:
        scale = self.original.bias(spec, std)
        return scale and self._in_units(scale)

    def _in_units(self, scale: Scale) -> Scale:
        return Scale(
            lambda *arguments, **options: scale.init(*arguments, **options) / self.unit,
            scale.multiplier * self.unit,
        )


# The values of `model.parameterization`.
PARAMETERIZATIONS: dict[str, type[Parameterization]] = {
    "ntk": Ntk,
    "lecun": LeCun,
    "pytorch": PyTorch,
    "mup": Mup,
    "standard": Glorot,
}


class Scaling(NamedTuple):
    """A parameterisation with the values of σw (`w_std`) and σb (`b_std`) of one network."""

    parameterization: Parameterization
    w_std: Scalar
    b_std: Scalar

    def stax_options(self, spec: AffineSpec) -> dict[str, Scalar | str]:
        """Returns the keyword arguments of stax's `Dense` or `Conv` for the map `spec`."""
        return self.parameterization.stax_options(spec, self.w_std, self.b_std)


class Affine(nn.Module):
    """The Flax module that holds one layer's parameters, `kernel` and `bias`, and applies them.

    It maps `(..., fan_in)` to `(..., outputs)`. Every built-in layer with weights is made of these.

    Attributes:
      spec: The shape of the weights, and where the map is in the network.
      scaling: How the parameters are drawn and scaled.
    """

    spec: AffineSpec
    scaling: Scaling

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        spec, (parameterization, w_std, b_std) = self.spec, self.scaling
        weights = parameterization.weights(spec, w_std)
        kernel = self._tensor("kernel", weights.init, spec.shape)
        u = weights.multiplier * jnp.matmul(h, kernel.reshape(spec.fan_in, -1), precision="highest")
        if bias := parameterization.bias(spec, b_std):
            u += bias.multiplier * self._tensor("bias", bias.init, spec.shape[-1:])
        return u

    @nn.nowrap
    def _tensor(
        self, name: str, init: nn.initializers.Initializer, shape: tuple[int, ...]
    ) -> jax.Array:
        """Returns a parameter. `param` alone would trace `init` in every pass, for its shape."""
        given: jax.Array | None = self.get_variable("params", name)
        if given is not None and given.shape == shape:
            return given
        return self.param(name, init, shape, jnp.float32)

    def scaled_inputs(self, h: jax.Array) -> jax.Array:
        """Returns the derivative of each output in its own parameters, for inputs `(..., fan_in)`.

        That is the inputs times the weights' multiplier, with one more entry for any bias.
        """
        parameterization, w_std, b_std = self.scaling
        parts = [parameterization.weights(self.spec, w_std).multiplier * h]
        if bias := parameterization.bias(self.spec, b_std):
            parts.append(jnp.full_like(h[..., :1], bias.multiplier))
        return jnp.concatenate(parts, axis=-1)
