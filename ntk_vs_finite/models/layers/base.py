"""The interface of a layer, which describes one function both to Flax and to stax."""

import abc
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax

from ntk_vs_finite.models.branches import Branch
from ntk_vs_finite.models.layers.tangents import StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling

# The shape of one point, with no batch axis: `(features,)` or `(height, width, channels)`.
Shape = tuple[int, ...]


class LayerContext(NamedTuple):
    """What a layer, or a sequence of layers, needs to know about the network around it.

    Attributes:
      shape: The shape of one input point.
      widths: The output width of each layer that has weights, in order.
      number: The position of the first such layer among all of the network's, counting from 1.
        Parameters are named by it, as in `layer_2`.
      centered: Whether a later layer subtracts the mean over the channels from the output, as
        `LayerNorm` does, with only pooling in between.
    """

    shape: Shape
    widths: tuple[int, ...]
    number: int = 1
    centered: bool = False


class InputProperties(NamedTuple):
    """What is known about a layer's input at infinite width, whatever the data.

    These are passed from layer to layer to check that a network has an analytic kernel. The
    defaults describe the data itself.

    Attributes:
      gaussian: Whether the input is a Gaussian process, as it is after a layer with weights.
      flat: Whether it is a plain vector, whose positions have been flattened or pooled away.
      wide: Whether it has passed through weights, so that its channels grow with the width.
    """

    gaussian: bool = False
    flat: bool = False
    wide: bool = False

    def require_gaussian(self, layer: "Layer") -> None:
        """Raises a ValueError that names `layer`, unless the input is Gaussian."""
        if not self.gaussian:
            raise ValueError(
                f"{layer} must follow a Dense, a Conv, an Attention or a Residual, with at most "
                "pooling and LayerNorm between: its kernel is known for Gaussian inputs only."
            )

    def require_positions(self, layer: "Layer") -> None:
        """Raises a ValueError that names `layer`, unless the input is an image or a sequence."""
        if self.flat:
            raise ValueError(
                f"{layer} needs an image or a sequence, so no Dense before it and no "
                "GlobalAvgPool. Conv(1, 1) is a dense layer at each position."
            )


@dataclasses.dataclass(frozen=True)
class Layer(abc.ABC):
    """One layer of a network, described once for every width.

    A layer holds no parameters, width or variance: those come with each call. Its dataclass
    fields are what a run's folder stores of it. A subclass implements `flax`, `stax` and
    `propagate`, and overrides the other methods where their defaults do not hold.

    Attributes:
      spatial: Whether the layer needs an image or a sequence as its input.
    """

    spatial: ClassVar[bool] = False

    @abc.abstractmethod
    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        """Applies the layer to a batch, in a finite network.

        Args:
          h: The inputs, `(batch, *context.shape)`.
          context: The layer's input shape, widths and position in the network.
          scaling: The parameterisation, with σw and σb.
          parent: The Flax module in whose compact method this runs. It owns the parameters, and
            intermediate values are sown on it.

        Returns:
          The outputs, `(batch, *self.output_shape(context))`.
        """

    @abc.abstractmethod
    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        """Returns the function that `flax` computes as a stax layer, which knows its kernels."""

    @abc.abstractmethod
    def propagate(self, inputs: InputProperties) -> InputProperties:
        """Returns the properties of the layer's output, given those of its input.

        Raises:
          ValueError: If the layer has no analytic kernel for such an input, or if its own fields
            are invalid.
        """

    def output_shape(self, context: LayerContext) -> Shape:
        """Returns the shape of one output point. By default it is that of the input."""
        return context.shape

    @property
    def width_count(self) -> int:
        """The number of the network's widths that the layer uses: 0 if it has no weights."""
        return 0

    @property
    def branches(self) -> tuple[Branch, ...]:
        """For each of the layer's `width_count` parts, the factors of the branch that it is in."""
        return (Branch(),) * self.width_count

    @property
    def mixes_positions(self) -> bool:
        """Whether the layer's kernel needs the covariance between different input positions."""
        return False

    def ignores_mean(self, output_centered: bool) -> bool:
        """Returns whether the mean of the input over its channels has no effect on the network.

        Args:
          output_centered: Whether the same holds for the layer's output.
        """
        return False

    def as_first_layer(self) -> tuple["Layer", ...]:
        """Returns the layers that replace this one when it is the first in a network."""
        return (self,)

    def cautions(self, data_shape: Shape) -> Iterator[str]:
        """Yields a warning for each way in which the layer suits data of this shape badly."""
        yield from ()

    def check_widths(self, widths: tuple[int, ...]) -> None:  # noqa: B027
        """Raises ValueError if the layer cannot be part of a network with these hidden widths."""

    def hidden_layers(self) -> Iterator["HiddenLayer"]:
        """Yields each activation inside this layer, with the inner layers that precede it."""
        yield from ()

    def to_json(self) -> dict[str, Any]:
        """Returns the layer as a run's folder stores it: its class's name and its fields."""
        return {"layer": type(self).__name__, **dataclasses.asdict(self)}

    @classmethod
    def from_json(
        cls, fields: Mapping[str, Any], read_layer: Callable[[object], "Layer"]
    ) -> "Layer":
        """Rebuilds a layer from its stored form.

        Args:
          fields: What `to_json` returned, without the key `layer`.
          read_layer: Rebuilds any layer that is stored inside `fields`.
        """
        return cls(**fields)


class HiddenLayer(NamedTuple):
    """A hidden layer, which is the output of one `Activation`.

    Attributes:
      before: The layers that lead from the network's input to this layer's pre-activations.
      activation: The name of the activation function, a key of `ACTIVATIONS`.
    """

    before: tuple[Layer, ...]
    activation: str
