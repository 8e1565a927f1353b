"""The losses that training can minimise: the squared error and the cross-entropy."""

import abc
import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import linalg, special

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators import path


@dataclasses.dataclass(frozen=True)
class Objective(abc.ABC):
    """The loss of one prediction, as a function of its `k` outputs `z` and its `k` targets `y`.

    To add one, implement `losses`, and name it in `OBJECTIVES`.

    Attributes:
      quadratic: Whether it is `½‖z − y‖²`, under which an infinite ensemble stays Gaussian.
      summed: Whether the objective is a sum over the training points, and not a mean.
      curvature: The largest eigenvalue that the Hessian of one prediction's loss in `z` can have.
      units: The unit of each quantity for which it differs from that under the squared loss.
    """

    quadratic: ClassVar[bool] = False
    summed: ClassVar[bool] = False
    curvature: ClassVar[float] = 1.0
    units: ClassVar[dict[str, str]] = {}

    @abc.abstractmethod
    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        """Computes the loss of each prediction, `(...)`, from `(..., k)` outputs and targets."""

    def gradients(self, z: jax.Array, y: jax.Array) -> jax.Array:
        """Computes `∂loss/∂z`, in the shape of `z`, to which `y` is broadcast."""
        return jax.grad(lambda z: self.losses(z, jnp.broadcast_to(y, z.shape)).sum())(z)

    def targets(self, data: Dataset, split: Split) -> np.ndarray:
        """Returns the target of each row of `split`, which is a split of `data`, as `(rows, k)`."""
        return split.y

    def token_targets(self, ids: Any, vocabulary_size: int) -> Any:
        """Returns the targets for `(...)` token ids as `(..., vocabulary)`, in NumPy or in JAX."""
        return (ids[..., None] == np.arange(vocabulary_size)) - 1 / vocabulary_size

    def outputs(self, data: Dataset) -> int:
        """Returns `k`, the number of outputs that one prediction needs on this data."""
        return self.targets(data, data.test).shape[1]

    def position(self, z: jax.Array) -> jax.Array:
        """Maps `(..., k)` outputs to coordinates in which the Fisher length is Euclidean."""
        return z

    def fisher_root(self, z: jax.Array, change: jax.Array) -> jax.Array:
        """Returns how `position` changes, to first order, when outputs `z` move by `change`.

        Both are `(..., k)`. The result's squared norm is that of `change` in the Fisher metric.
        """
        return jax.jvp(self.position, (z,), (change,))[1]

    def fisher_weights(self, z: np.ndarray) -> np.ndarray:
        """Returns the trace of the Fisher information in `(..., k)` outputs, as `(...)`."""
        return np.full(z.shape[:-1], float(z.shape[-1]))

    def identified(self, z: np.ndarray) -> np.ndarray:
        """Maps `(..., k)` outputs to orthonormal coordinates of whatever affects the loss.

        The softmax ignores a shift of all logits, so the cross-entropy has `k − 1` coordinates.
        """
        return z

    def comparable(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """Maps `(..., k)` outputs to the coordinates in which two networks are compared.

        Returns:
          Coordinates by the name of a quantity, such as `output_rms`. That quantity is the root
          mean square difference between two networks' coordinates.
        """
        return {"output_rms": z}

    def log_probs(self, z: np.ndarray) -> np.ndarray | None:
        """Returns the log-probabilities, `(..., classes)`, or None if outputs are not logits."""
        return None

    def check(self, data: Dataset) -> None:  # noqa: B027
        """Raises UserError if this objective does not suit the data."""


class Squared(Objective):
    """The squared error, `½‖z − y‖²`, summed over the training set."""

    quadratic = summed = True

    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        return optax.l2_loss(z, y).sum(-1)


class CrossEntropy(Objective):
    """The softmax cross-entropy of the logits `z`, averaged over the training set."""

    curvature = 0.5
    units: ClassVar[dict[str, str]] = {
        "loss": "nats",
        "ensemble_loss": "nats",
        "path_length": "radians",
        **dict.fromkeys(("output_rms", "output_rms_init", "output_rms_drift"), "logits"),
        "output_move": "logits",
    }

    def losses(self, z: jax.Array, y: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy(z, y)

    def targets(self, data: Dataset, split: Split) -> np.ndarray:
        return data.one_hot(split)

    def token_targets(self, ids: Any, vocabulary_size: int) -> Any:
        return 1.0 * (ids[..., None] == np.arange(vocabulary_size))

    def position(self, z: jax.Array) -> jax.Array:
        return path.sphere(jax.nn.softmax(z))

    def fisher_root(self, z: jax.Array, change: jax.Array) -> jax.Array:
        """Uses the closed form, since autodiff of `√p` fails where a probability rounds to 0."""
        probs = jax.nn.softmax(z)
        return jnp.sqrt(probs) * (change - (probs * change).sum(-1, keepdims=True))

    def fisher_weights(self, z: np.ndarray) -> np.ndarray:
        return 1 - np.square(special.softmax(z, axis=-1)).sum(-1)

    def identified(self, z: np.ndarray) -> np.ndarray:
        return z @ linalg.helmert(z.shape[-1]).T

    def comparable(self, z: np.ndarray) -> dict[str, np.ndarray]:
        """The softmax ignores a shift of all logits, so that is left out.

        Probabilities are scaled so that their distance is `√(½‖p − q‖²)`. Moving a share ε of the
        probability from one class to another then gives ε, however many classes there are.
        """
        return {
            "probability_rms": special.softmax(z, axis=-1) * np.sqrt(z.shape[-1] / 2),
            "output_rms": z - z.mean(-1, keepdims=True),
        }

    def log_probs(self, z: np.ndarray) -> np.ndarray:
        return special.log_softmax(z, axis=-1)

    def check(self, data: Dataset) -> None:
        if not data.classes:
            raise UserError(
                f"finite.objective=cross_entropy needs classes, and the targets of {data.name} are "
                "read as real numbers. Use finite.objective=squared or, if they name classes, set "
                "data.task=classification."
            )


# The values of `finite.objective`.
OBJECTIVES: dict[str, type[Objective]] = {
    "squared": Squared,
    "cross_entropy": CrossEntropy,
}
