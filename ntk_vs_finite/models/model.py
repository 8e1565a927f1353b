"""What the rest of the package may ask of a model."""

import abc
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.parameterizations import Scalar

if TYPE_CHECKING:
    from ntk_vs_finite.models.layered import Layered

Params = Any  # A tree of arrays.


class Model(abc.ABC):
    """A family of networks, one for each width. Compiled programs depend on it, so it is hashable.

    Attributes:
      has_train_mode: Whether it trains in another mode than it is measured in, as with BatchNorm.
    """

    has_train_mode = False

    @property
    def compared_with_linearization(self) -> bool:
        """Whether, for want of a kernel, it is compared with its own linearisation."""
        return False

    def detect_train_mode(self, width: values.Width, shape: tuple[int, ...]) -> bool:
        """What `has_train_mode` should be, from its code."""
        return False

    def resolved(self, has_train_mode: bool) -> Self:
        return self

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """What the report calls it."""

    @property
    @abc.abstractmethod
    def timed(self) -> bool:
        """Whether its training can be measured at a time τ."""

    @property
    def spatial(self) -> bool:
        """Whether it is known to need images or sequences."""
        return False

    @property
    def dense(self) -> bool:
        """Whether all its parameters are known to be those of our own dense layers."""
        return False

    @property
    def analytic(self) -> "Layered | None":
        """Its description in layers, if wide networks follow the kernel of that."""
        return None

    @property
    @abc.abstractmethod
    def why_no_kernel(self) -> str:
        """Where `analytic` is None: why, and the nearest setting that has one."""

    @abc.abstractmethod
    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        """Maps a batch to `outputs` values for each point, and sows its hidden layers."""

    @property
    def rich(self) -> bool:
        """Whether it is built to learn features at any width."""
        return False

    def gain(self, width: values.Width) -> float:
        """γ: the network divides its outputs by it, and trains at γ² times the rate."""
        return 1.0

    def adaptive_rates(self, width: values.Width, outputs: int, x: jax.Array) -> Params | None:
        """Each parameter's multiple of the rate of an optimiser such as Adam, if they differ."""
        return None

    def empirical_nngp(
        self, network: nn.Module, params: Params, x1: jax.Array, x2: jax.Array
    ) -> jax.Array | None:
        """One network's own NNGP kernel: of its outputs, were its read-out drawn afresh."""
        return None

    def cautions(self, shape: tuple[int, ...]) -> Iterator[str]:
        """Warnings that it is probably not the network meant for inputs of that shape."""
        yield from ()

    @abc.abstractmethod
    def weight_variances(self, weight_variances: tuple[float, ...]) -> tuple[float, ...]:
        """The weight variances that it takes, of those in the config."""

    @property
    @abc.abstractmethod
    def has_user_code(self) -> bool:
        """Whether it has code of the user's, which can change from one command to the next."""

    @abc.abstractmethod
    def missing_code(self) -> str | None:
        """What to tell the user if some of its code is not at hand. A run's folder holds none."""

    def check_code(self) -> None:
        if missing := self.missing_code():
            raise UserError(missing)

    @abc.abstractmethod
    def check(self, widths: Sequence[values.Width], x: np.ndarray, outputs: int) -> None:
        """Raises UserError unless its networks of those widths suit the training inputs `x`."""
