"""What one member is to learn: its network and its objective."""

import dataclasses
from typing import Self

import flax.linen as nn
import jax
import optax

from ntk_vs_finite import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.finite.task import Chunks, Task, over_chunks
from ntk_vs_finite.models import hidden
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import Scalar
from ntk_vs_finite.training.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Learner:
    """Everything about a member that its compiled programs depend on.

    Parameters are held as `start + shift`. A wide network's updates are far smaller than its
    weights, and float32 would round them away if they were added to the weights themselves.
    """

    model: Model
    recipe: Recipe
    width: values.Width
    outputs: int
    train_size: int
    test_size: int
    linearized: bool = False

    @classmethod
    def of(cls, model: Model, recipe: Recipe, data: Dataset, width: values.Width) -> Self:
        outputs = recipe.objective.outputs(data)
        return cls(model, recipe, width, outputs, len(data.train), len(data.test))

    def network(self, weight_variance: Scalar) -> nn.Module:
        return self.model.network(self.width, self.outputs, weight_variance)

    def apply(self, task: Task, params: Params, x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """`(rows, k)` outputs, and the hidden layers that the network sows."""
        z, layers = hidden.apply(self.network(task.weight_variance), params, x)
        return z.reshape(len(x), self.outputs), layers

    def predict(self, task: Task, start: Params, shift: Params, x: jax.Array) -> jax.Array:
        if not self.linearized:
            return self.apply(task, optax.tree.add(start, shift), x)[0]
        z, change = jax.jvp(lambda params: self.apply(task, params, x)[0], (start,), (shift,))
        return z + change

    def gradient(
        self, task: Task, start: Params, shift: Params, points: Chunks, count: int
    ) -> tuple[jax.Array, Params, jax.Array]:
        """The objective on `count` points, its gradient, and their `(chunks, rows, k)` outputs."""
        divisor = self.recipe.divisor(count, self.train_size)

        def objective(shift: Params, chunk: Chunks) -> tuple[jax.Array, jax.Array]:
            z = self.predict(task, start, shift, chunk.x)
            return (self.recipe.objective.losses(z, chunk.y) * chunk.real).sum() / divisor, z

        def of_chunk(chunk: Chunks) -> tuple[tuple[jax.Array, Params], jax.Array]:
            (loss, z), grads = jax.value_and_grad(objective, has_aux=True)(shift, chunk)
            return (loss, grads), z

        sums, z = over_chunks(of_chunk, points)
        return *sums, z

    def unchunked(self, task: Task, start: Params, shift: Params, points: Chunks) -> jax.Array:
        """`(rows, k)` outputs on a whole split, padding included."""
        _, z = over_chunks(lambda chunk: ((), self.predict(task, start, shift, chunk.x)), points)
        return z.reshape(-1, self.outputs)

    def position(self, z: jax.Array) -> jax.Array:
        """The training outputs, in coordinates where Fisher length is Euclidean."""
        return self.recipe.objective.position(z.reshape(-1, self.outputs)[: self.train_size])
