"""What training minimises."""

import abc
import dataclasses
from typing import ClassVar

import jax
import numpy as np
import optax
from scipy import special

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import path


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """A loss for each point, of its `k` outputs `z` and its `k` targets `y`.

    Attributes:
      quadratic: Whether it is `½‖z − y‖²`, under which an infinite ensemble stays Gaussian.
      summed: Whether the objective is a sum over the training points, and not a mean.
      units: The quantities whose unit under it is not the one that the squared loss gives them.
    """

    quadratic: ClassVar[bool] = False
    summed: ClassVar[bool] = False
    units: ClassVar[dict[str, str]] = {}

    @abc.abstractmethod
    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        """`(..., k)` into `(...)`."""

    def targets(self, data: Dataset, split: Split) -> np.ndarray:
        """`(points, k)`."""
        return split.y

    def outputs(self, data: Dataset) -> int:
        return self.targets(data, data.test).shape[1]

    def position(self, z: jax.Array) -> jax.Array:
        """The outputs, in coordinates where Fisher length is Euclidean."""
        return z

    def chances(self, z: np.ndarray) -> np.ndarray | None:
        """`(..., classes)`, if one network's outputs stand for a chance of each class."""
        return None

    def check(self, data: Dataset) -> None:  # noqa: B027
        """Raises UserError if it does not suit the data."""


class Squared(Objective):
    quadratic = summed = True

    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        return optax.l2_loss(z, y).sum(-1)


class CrossEntropy(Objective):
    units: ClassVar[dict[str, str]] = {"loss": "nats", "path_length": "radians"}

    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy(z, y)

    def targets(self, data: Dataset, split: Split) -> np.ndarray:
        return data.one_hot(split)

    def position(self, z: jax.Array) -> jax.Array:
        return path.sphere(jax.nn.softmax(z))

    def chances(self, z: np.ndarray) -> np.ndarray:
        return special.softmax(z, axis=-1)

    def check(self, data: Dataset) -> None:
        if not data.classes:
            raise UserError(
                "finite.objective=cross_entropy needs classes. Set data.task=classification."
            )


OBJECTIVES: dict[str, type[Objective]] = {
    "squared": Squared,
    "cross_entropy": CrossEntropy,
}
