"""How a layer's weights start, and how they are scaled as they are used."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite import config

Scalar = float | jax.Array  # σw is an argument of the compiled programs, so a sweep compiles once.


class Role(NamedTuple):
    """An affine map: the shape of its weights, `(..., inputs, outputs)`, and where it stands."""

    shape: tuple[int, ...]
    first: bool = False
    last: bool = False

    @property
    def fan_in(self) -> int:
        return math.prod(self.shape[:-1])


class Scale(NamedTuple):
    """A parameter is drawn by `init`, and enters its layer times `multiplier`."""

    init: nn.initializers.Initializer
    multiplier: Scalar = 1.0


@dataclasses.dataclass(frozen=True)
class Parameterization(abc.ABC):
    """One rule for every layer. `std` is σw for the weights, and σb for the bias.

    Attributes:
      has_kernel: Whether wide networks follow a kernel, which `stax_options` then describes.
      timed: Whether a time τ means the same at every width.
      ntk_by_width, nngp_by_width: Whether each width has its own such kernel.
      rich: Whether wide networks only start from that kernel, and then learn features.
      remark: What the report adds after its name.
    """

    has_kernel: ClassVar[bool] = False
    timed: ClassVar[bool] = False
    ntk_by_width: ClassVar[bool] = False
    nngp_by_width: ClassVar[bool] = False
    rich: ClassVar[bool] = False
    remark: ClassVar[str] = ""

    @classmethod
    def from_config(cls, settings: config.ModelSettings) -> Self:
        return cls()

    @abc.abstractmethod
    def weights(self, role: Role, std: Scalar) -> Scale: ...

    @abc.abstractmethod
    def bias(self, role: Role, std: Scalar) -> Scale | None:
        """None for a layer without one."""

    def stax_options(self, role: Role, w_std: Scalar, b_std: Scalar) -> dict[str, Scalar | str]:
        """The keywords that make stax's `Dense` or `Conv` this layer."""
        raise NotImplementedError

    def gain(self, width: int) -> float:
        """γ: the outputs are divided by it, and their gradients multiplied by its square."""
        return 1.0

    def adaptive_rates(self, width: int) -> "Parameterization | None":
        """What starts each parameter at its multiple of the rate of an optimiser such as Adam.

        None where they all have the one rate.
        """
        return None


class Ntk(Parameterization):
    """`σw/√fan_in · W h + σb · b`, with `W` and `b` drawn from N(0, 1): Jacot et al. (2018)."""

    has_kernel = timed = True

    def weights(self, role: Role, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(1.0), std / math.sqrt(role.fan_in))

    def bias(self, role: Role, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(1.0), std)

    def stax_options(self, role: Role, w_std: Scalar, b_std: Scalar) -> dict[str, Scalar | str]:
        return {"W_std": w_std, "b_std": b_std}


@dataclasses.dataclass(frozen=True)
class Mup(Ntk):
    """The same network with its outputs over `γ = γ₀ √width`: Yang and Hu (2021)."""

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
    """An update of order 1 in every entry then moves every layer alike: Yang et al. (2021)."""

    richness: float
    of_outputs: float

    def weights(self, role: Role, std: Scalar) -> Scale:
        if role.first and role.last:
            return Scale(nn.initializers.constant(self.of_outputs))
        within = not (role.first or role.last)
        return Scale(
            nn.initializers.constant(self.richness / math.sqrt(role.fan_in if within else 1))
        )

    def bias(self, role: Role, std: Scalar) -> Scale:
        return Scale(nn.initializers.constant(self.of_outputs if role.last else self.richness))


class LeCun(Parameterization):
    """`W h + b`, with `W ~ N(0, σw²/fan_in)` and `b ~ N(0, σb²)`, as Flax has it.

    Its kernel grows with width: Sohl-Dickstein et al. (2020).
    """

    has_kernel = ntk_by_width = True

    def bias_std(self, role: Role, std: Scalar) -> Scalar:
        return std

    def weights(self, role: Role, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(std / math.sqrt(role.fan_in)))

    def bias(self, role: Role, std: Scalar) -> Scale:
        return Scale(nn.initializers.normal(self.bias_std(role, std)))

    def stax_options(self, role: Role, w_std: Scalar, b_std: Scalar) -> dict[str, Scalar | str]:
        return {"W_std": w_std, "b_std": self.bias_std(role, b_std), "parameterization": "standard"}


class PyTorch(LeCun):
    """The same with `b ~ N(0, σb²/fan_in)`. PyTorch's default layers have σw² = σb² = ⅓."""

    nngp_by_width = True

    def bias_std(self, role: Role, std: Scalar) -> Scalar:
        return std / math.sqrt(role.fan_in)


class Glorot(Parameterization):
    """`W h + b`, from σw times Glorot's uniform weights. At σb = 0 only the read-out has a bias."""

    remark = " (Glorot's initialisation)"

    def weights(self, role: Role, std: Scalar) -> Scale:
        glorot = nn.initializers.glorot_uniform()
        return Scale(lambda *arguments, **options: std * glorot(*arguments, **options))

    def bias(self, role: Role, std: Scalar) -> Scale | None:
        return Scale(nn.initializers.normal(std)) if std or role.last else None


PARAMETERIZATIONS: dict[str, type[Parameterization]] = {
    "ntk": Ntk,
    "lecun": LeCun,
    "pytorch": PyTorch,
    "mup": Mup,
    "standard": Glorot,
}


class Scaling(NamedTuple):
    """A parameterisation at one σw and σb."""

    parameterization: Parameterization
    w_std: Scalar
    b_std: Scalar

    def stax_options(self, role: Role) -> dict[str, Scalar | str]:
        return self.parameterization.stax_options(role, self.w_std, self.b_std)


class Affine(nn.Module):
    """The weights and the bias of one layer, applied along the last axis, of length `fan_in`."""

    role: Role
    scaling: Scaling

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        role, (parameterization, w_std, b_std) = self.role, self.scaling
        weights = parameterization.weights(role, w_std)
        kernel = self._parameter("kernel", weights, role.shape)
        u = weights.multiplier * jnp.matmul(h, kernel.reshape(role.fan_in, -1), precision="highest")
        if bias := parameterization.bias(role, b_std):
            u += bias.multiplier * self._parameter("bias", bias, role.shape[-1:])
        return u

    @nn.nowrap
    def _parameter(self, name: str, scale: Scale, shape: tuple[int, ...]) -> jax.Array:
        """To check a shape, `param` traces the initialiser, which is most of a layer's tracing."""
        given: Any = self.get_variable("params", name)
        if getattr(given, "shape", None) == shape:
            return given
        return self.param(name, scale.init, shape, jnp.float32)

    def seen(self, h: jax.Array) -> jax.Array:
        """What the parameters multiply: the scaled inputs, and a last entry for any bias."""
        parameterization, w_std, b_std = self.scaling
        parts = [parameterization.weights(self.role, w_std).multiplier * h]
        if bias := parameterization.bias(self.role, b_std):
            parts.append(jnp.full_like(h[..., :1], bias.multiplier))
        return jnp.concatenate(parts, axis=-1)
