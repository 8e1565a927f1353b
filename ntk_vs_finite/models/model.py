"""The interface through which the rest of the package sees a family of networks."""

import abc
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.branches import NamedBranches
from ntk_vs_finite.models.parameterizations import Scalar

if TYPE_CHECKING:
    from ntk_vs_finite.models.layered import Layered

Params = Any  # A network's parameters, as a pytree of arrays.


class Model(abc.ABC):
    """A family of networks with one architecture: a Flax module for each width.

    It lets training and analysis treat the built-in layers (`Layered`) and a user's own module
    (`UserModule`) alike. A model is a static argument of compiled programs, so it must be
    hashable. Wherever a method takes a `width`, that is an entry of `finite.widths`: one integer
    for all hidden layers, or a tuple with one for each.

    Attributes:
      has_train_mode: Whether the networks compute something else in training than when they are
        measured, as with BatchNorm or Dropout. It is False until `resolved` sets it.
      scaled_with_width: Whether their parameterisation is `ntk` or `mup`, under which the optimiser
        is rescaled with width too.
      branches: The residual branches that are scaled, each with the name of its parameters.
    """

    has_train_mode = False
    scaled_with_width = False
    branches: NamedBranches = ()

    @abc.abstractmethod
    def network(self, width: values.Width, outputs: int, weight_variance: Scalar) -> nn.Module:
        """Builds the network of one width.

        Args:
          width: The width of the hidden layers.
          outputs: The number of outputs for each point.
          weight_variance: σw², which may be a traced value.

        Returns:
          A Flax module that maps `(batch, *shape)` to `(batch, outputs)`, and sows its hidden
          layers for `forward.apply_eval` to collect.
        """

    @property
    @abc.abstractmethod
    def description(self) -> str:
        """The model in words, for the report."""

    @abc.abstractmethod
    def weight_variances(self, configured: tuple[float, ...]) -> tuple[float, ...]:
        """Returns the values of σw² to run, given those of `model.weight_variances`."""

    def describe_layers(self, width: values.Width, x: np.ndarray) -> list[str]:
        """Says which array each hidden layer is, if we chose them, for inputs like those in `x`."""
        return []

    @property
    def spatial(self) -> bool:
        """Whether the networks are known to need images or sequences as their inputs."""
        return False

    @property
    def dense(self) -> bool:
        """Whether all parameters are known to belong to built-in `Dense` layers."""
        return False

    # Token ids as inputs.

    @property
    def accepts_token_ids(self) -> bool:
        """Whether the networks can be given integers, which only a Flax module can embed."""
        return False

    def on_prefixes(self) -> Self:
        """Returns next-token networks as classifiers of the prefixes of `Dataset.by_prediction`."""
        return self

    # The infinite-width limit.

    @property
    def analytic(self) -> "Layered | None":
        """The model as built-in layers if wide networks have an analytic kernel, or else None."""
        return None

    @property
    @abc.abstractmethod
    def why_no_kernel(self) -> str:
        """A clause that tells the user why `analytic` is None, and which setting has a kernel."""

    @property
    def follows_kernel(self) -> bool:
        """Whether wide networks may start from a fixed kernel, with or without a formula for it."""
        return self.analytic is not None

    @property
    def compared_with_linearization(self) -> bool:
        """Whether each network's own linearisation stands in for the kernel that it lacks."""
        return False

    def empirical_nngp(
        self, network: nn.Module, params: Params, x1: jax.Array, x2: jax.Array
    ) -> jax.Array | None:
        """Computes one finite network's NNGP kernel.

        That is the covariance of one output over fresh draws of the last layer (the read-out), with
        the hidden layers held at `params`.

        Args:
          network: A module that the method `network` built.
          params: Its parameters.
          x1: The first batch of points, `(n1, *shape)`.
          x2: The second batch, `(n2, *shape)`.

        Returns:
          The kernel, `(n1, n2)`, or None if the model does not know its read-out.
        """
        return None

    # How training scales with width.

    @property
    @abc.abstractmethod
    def timed(self) -> bool:
        """Whether the training time τ, the sum of the learning rates, is comparable over widths."""

    @property
    def rich(self) -> bool:
        """Whether the networks are scaled to learn features at any width, as under μP."""
        return False

    def lazy(self) -> Self:
        """Returns the same networks in the kernel regime. Only a `rich` model differs from it."""
        return self

    def gain(self, width: values.Width) -> float:
        """Returns γ: a network divides its outputs by γ, and trains at γ² times the rate."""
        return 1.0

    def unscaled_network(
        self, width: values.Width, outputs: int, weight_variance: Scalar
    ) -> nn.Module:
        """Builds the module that `network` does, but with γ = 1 and no multipliers on parameters.

        A rescaled module stores each tensor divided by a factor that depends on the width, which
        `parameter_units` gives. The module built here takes the tensors without that division.
        """
        return self.network(width, outputs, weight_variance)

    def parameter_units(self, width: values.Width, like: Params) -> Params:
        """Returns the factor from each tensor of `network` to that of `unscaled_network`.

        The result has one number for each leaf of `like`, which is any tree of the network's
        parameters. All factors are 1 unless the model rescales a user's module.
        """
        return jax.tree.map(lambda _: 1.0, like)

    def adaptive_rates(self, width: values.Width, outputs: int, x: jax.Array) -> Params | None:
        """Returns each parameter's multiple of the learning rate, for an optimiser such as Adam.

        Args:
          width: The width of the hidden layers.
          outputs: The number of outputs for each point.
          x: Any batch of inputs, `(batch, *shape)`.

        Returns:
          A tree in the shape of the parameters, or None if they all take the plain rate.
        """
        return None

    # Checks before a run.

    @abc.abstractmethod
    def check(self, widths: Sequence[values.Width], x: np.ndarray, outputs: int) -> None:
        """Checks that the networks can be trained and measured on the data.

        Args:
          widths: The widths that will be trained.
          x: The training inputs, `(points, *shape)`.
          outputs: The number of outputs that the task needs for each point.

        Raises:
          UserError: If a network does not fit the data, or would give wrong measurements.
        """

    def needs_channel_axis(self, width: values.Width, x: np.ndarray, outputs: int) -> bool | None:
        """Returns whether inputs `x`, `(points, a, b)`, must be given as `(points, a, b, 1)`.

        Such inputs could be grey images, which need the extra axis, or sequences of `b` features,
        which do not. A user's module is tried at this `width` and number of `outputs` to find out.
        The result is None for a model that always reads them as images.
        """
        return None

    def cautions(self, shape: tuple[int, ...]) -> Iterator[str]:
        """Yields warnings about a model that works on points of this shape, but looks mistaken."""
        yield from ()

    def initialization_cautions(
        self, shape: tuple[int, ...], variances: Sequence[float]
    ) -> Iterator[str]:
        """Yields warnings about the untrained networks, for this input shape and these σw²."""
        yield from ()

    def detect_train_mode(self, width: values.Width, x: np.ndarray) -> bool:
        """Traces a network on inputs like `x`, and returns what `has_train_mode` should be."""
        return False

    def resolved(self, has_train_mode: bool) -> Self:
        """Returns the model with `has_train_mode` set, from `detect_train_mode` or a saved run."""
        return self

    # A run's folder stores only the name of a user's code.

    @property
    @abc.abstractmethod
    def has_user_code(self) -> bool:
        """Whether the model includes a user's code, which may be edited between two commands."""

    @abc.abstractmethod
    def missing_code(self) -> str | None:
        """Returns a message that asks for the user's code if that is missing, or else None.

        It is missing in a run that was opened from its folder, which stores only the code's name.
        """

    def check_code(self) -> None:
        """Raises a UserError with the message of `missing_code`, if there is one."""
        if message := self.missing_code():
            raise UserError(message)
