"""What one member is to learn: its network and its objective."""

import dataclasses
import math
from typing import Self, TypedDict

import flax.linen as nn
import jax
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.finite.task import Chunks, Task, over_chunks
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import Scalar
from ntk_vs_finite.training.optimizers import InitContext, Update
from ntk_vs_finite.training.recipe import Recipe


class Running(TypedDict, total=False):
    """What a user's module carries from step to step, beside its parameters."""

    statistics: forward.Statistics
    key: jax.Array  # Of the next update in training mode, as raw data.


@dataclasses.dataclass(frozen=True)
class Learner:
    """Everything about a member that its compiled programs depend on.

    Parameters are held as `start + shift`. A wide network's updates are far smaller than its
    weights, and float32 would round them away if they were added to the weights themselves.

    Inside a program, `carrying` gives it one member's `running` state. With a key in that, its
    objective is taken in training mode. All else is always in evaluation mode.
    """

    model: Model
    recipe: Recipe
    width: values.Width
    outputs: int
    train_size: int
    test_size: int
    linearized: bool = False
    running: Running = dataclasses.field(default_factory=Running, compare=False)

    @classmethod
    def build(cls, model: Model, recipe: Recipe, data: Dataset, width: values.Width) -> Self:
        outputs = recipe.objective.outputs(data)
        return cls(model, recipe, width, outputs, len(data.train), len(data.test))

    def carrying(self, running: Running) -> Self:
        return dataclasses.replace(self, running=running)

    @property
    def gain(self) -> float:
        """γ. The objective is trained times γ², which keeps the meaning of τ and of a penalty."""
        return self.model.gain(self.width)

    def network(self, weight_variance: Scalar) -> nn.Module:
        return self.model.network(self.width, self.outputs, weight_variance)

    def apply(self, task: Task, params: Params, x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        """`(rows, k)` outputs, and the hidden layers that the network sows."""
        z, layers = forward.apply_eval(
            self.network(task.weight_variance), params, x, self.running.get("statistics")
        )
        return z.reshape(len(x), self.outputs), layers

    def predict(self, task: Task, start: Params, shift: Params, x: jax.Array) -> jax.Array:
        def outputs(params: Params) -> jax.Array:
            return self.apply(task, params, x)[0]

        if self.linearized:
            z, change = jax.jvp(outputs, (start,), (shift,))
            return change if self.recipe.center else z + change
        z = outputs(optax.tree.add(start, shift))
        return z - outputs(start) if self.recipe.center else z

    def _in_training(self, task: Task, params: Params, x: jax.Array) -> tuple[jax.Array, Running]:
        """The outputs in training mode, and the running state that follows."""
        now, after = jax.random.split(jax.random.wrap_key_data(self.running["key"]))
        network, statistics = self.network(task.weight_variance), self.running["statistics"]
        z, statistics = forward.apply_train(network, params, x, statistics, now)
        return z.reshape(len(x), self.outputs), Running(
            statistics=statistics, key=jax.random.key_data(after)
        )

    def run_on(self, task: Task, params: Params, points: Chunks, count: int) -> Running:
        """The running state after an update on those points."""
        if "key" not in self.running:
            return self.running
        return self._in_training(task, params, points.as_one(count).x[0])[1]

    def points(self, task: Task, batch: jax.Array) -> tuple[Chunks, int]:
        """Those of an update, and how many they are. An empty batch is the whole training set."""
        return (task.train.take(batch), len(batch)) if len(batch) else (task.train, self.train_size)

    def gradient(
        self, task: Task, start: Params, shift: Params, points: Chunks, count: int
    ) -> tuple[jax.Array, Params, jax.Array]:
        """The objective on `count` points, its gradient, and their `(chunks, rows, k)` outputs."""
        divisor = self.recipe.divisor(count, self.train_size) / self.gain**2
        if training := "key" in self.running:
            points = points.as_one(count)

        def objective(shift: Params, chunk: Chunks) -> tuple[jax.Array, jax.Array]:
            if training:
                z = self._in_training(task, optax.tree.add(start, shift), chunk.x)[0]
            else:
                z = self.predict(task, start, shift, chunk.x)
            return (self.recipe.objective.losses(z, chunk.y) * chunk.real).sum() / divisor, z

        def of_chunk(chunk: Chunks) -> tuple[tuple[jax.Array, Params], jax.Array]:
            (loss, z), grads = jax.value_and_grad(objective, has_aux=True)(shift, chunk)
            return (loss, grads), z

        sums, z = over_chunks(of_chunk, points)
        loss, grads = sums
        decay = 0.0 if self.recipe.optimizer.decoupled else self.recipe.weight_decay
        for weight, offset in ((self.recipe.ridge, shift), (decay, optax.tree.add(start, shift))):
            if weight:
                loss += weight / 2 * optax.tree.norm(offset, squared=True)
                grads = optax.tree.add_scale(grads, weight, offset)
        return loss, grads, z

    def start_optimizer(self, task: Task, params: Params, start: InitContext) -> optax.OptState:
        rates = self._adaptive_rates(task)
        return self.recipe.optimizer.init(optax.tree.div(params, rates) if rates else params, start)

    def update(
        self, task: Task, this: Update, grads: Params, state: optax.OptState, params: Params
    ) -> tuple[Params, optax.OptState]:
        """What to add to the parameters, and the optimiser's next state.

        Where each parameter has its own rate, the optimiser works in units of that rate. There the
        gradients are of order 1 at any width, and Adam's ε stays negligible beside them.
        """
        optimizer = self.recipe.optimizer
        if rates := self._adaptive_rates(task):
            grads, scaled = (optax.tree.div(tree, rates) for tree in (grads, params))
            moves, state = optimizer.apply(this._replace(loss=None), grads, state, scaled)
            moves = optax.tree.mul(moves, rates)
        else:
            moves, state = optimizer.apply(this, grads, state, params)
        if optimizer.decoupled and self.recipe.weight_decay:
            moves = optax.tree.add_scale(moves, -this.rate * self.recipe.weight_decay, params)
        return moves, state

    def _adaptive_rates(self, task: Task) -> Params | None:
        if self.recipe.optimizer.linear:
            return None
        return self.model.adaptive_rates(self.width, self.outputs, task.ntk_x[:1])

    def unchunked(self, task: Task, start: Params, shift: Params, points: Chunks) -> jax.Array:
        """`(rows, k)` outputs on a whole split, padding included."""
        _, z = over_chunks(lambda chunk: ((), self.predict(task, start, shift, chunk.x)), points)
        return z.reshape(-1, self.outputs)

    def position(
        self, task: Task, start: Params, shift: Params, z: jax.Array | None = None
    ) -> jax.Array:
        """The path's outputs, in coordinates where Fisher length is Euclidean.

        `z` is those of the whole training set, if they are at hand.
        """
        count = len(self.recipe.path_rows(self.train_size))
        if z is None or task.path is not None:
            z = self.unchunked(task, start, shift, task.path or task.train)
        position = self.recipe.objective.position(z.reshape(-1, self.outputs)[:count])
        return position * math.sqrt(self.train_size / count)
