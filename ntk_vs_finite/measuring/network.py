"""A finite network as training and measuring see it: a function of parameters and inputs."""

import abc
import dataclasses
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self, TypedDict

import flax.linen as nn
import jax
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.measuring.chunks import Chunk, ChunkedSplit
from ntk_vs_finite.models import forward, jacobian
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import Scalar
from ntk_vs_finite.training.recipe import Recipe


class TrainedParams(NamedTuple):
    """A network's parameters at some step, together with those that it started from.

    Attributes:
      initial: The parameters before training, θ₀.
      current: The parameters now, θ.
      delta: θ − θ₀. A wide network's updates are so much smaller than its weights that float32
        would round much of this away in a subtraction, so it is carried separately. It is None
        for a network whose parameters cannot be subtracted.
    """

    initial: Params
    current: Params
    delta: Params = None

    @classmethod
    def from_delta(cls, initial: Params, delta: Params) -> "TrainedParams":
        """Builds the parameters `initial + delta`."""
        return cls(initial, optax.tree.add(initial, delta), delta)


class MeasurableNetwork(abc.ABC):
    """Anything that gives predictions and hidden layers, in JAX arrays or in NumPy arrays."""

    @abc.abstractmethod
    def apply(self, params: Params, x: Any) -> tuple[Any, Iterable[Any]]:
        """Evaluates the network on a batch.

        Args:
          params: One set of parameters, such as `TrainedParams.current`.
          x: The inputs, `(examples, ...)`.

        Returns:
          The predictions, `(examples, predictions, k)`, and each hidden layer, `(examples, ...)`.
        """

    def predict(self, params: TrainedParams, x: Any) -> Any:
        """Returns the predictions that the objective is taken of, `(examples, predictions, k)`."""
        return self.apply(params.current, x)[0]


class RunningState(TypedDict, total=False):
    """What a user's module carries from one update to the next, beside its parameters.

    Attributes:
      statistics: Its other variables, such as BatchNorm's running averages.
      key: The raw data of the random key for the next update. Only a module with a training mode
        has one.
    """

    statistics: forward.Statistics
    key: jax.Array


@dataclasses.dataclass(frozen=True)
class NetworkSpec:
    """The static description of one width's networks. Compiled programs are cached by it.

    Attributes:
      model: The family of networks.
      recipe: The task, the objective and the optimiser.
      width: An entry of `finite.widths`.
      output_shape: The shape of a network's outputs for one example.
      linearized: Whether each network is replaced by its linearisation about its initialisation.
    """

    model: Model
    recipe: Recipe
    width: values.Width
    output_shape: tuple[int, ...]
    linearized: bool = False

    @classmethod
    def for_data(cls, model: Model, recipe: Recipe, data: Dataset, width: values.Width) -> Self:
        """Describes the networks of this width, with the outputs that `data` calls for."""
        return cls(model, recipe, width, recipe.task.output_shape(recipe.objective, data))

    @property
    def gain(self) -> float:
        """γ, by which μP divides the outputs. The objective is multiplied by γ² to make up."""
        return self.model.gain(self.width)

    @property
    def prediction_size(self) -> int:
        """The number of entries in all the predictions of one example."""
        return math.prod(self.output_shape)

    def module(self, weight_variance: Scalar) -> nn.Module:
        """Builds the Flax module for σw² = `weight_variance`, which may be a traced value."""
        return self.model.network(self.width, self.output_shape[-1], weight_variance)


@dataclasses.dataclass(frozen=True)
class FlaxNetwork(MeasurableNetwork):
    """One Flax network with its objective. It is built inside a compiled program.

    The objective is taken in training mode if `running` has a key. Everything else is always
    computed in evaluation mode.
    """

    spec: NetworkSpec
    weight_variance: Scalar
    running: RunningState

    @property
    def module(self) -> nn.Module:
        """The Flax module."""
        return self.spec.module(self.weight_variance)

    def apply(self, params: Params, x: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        outputs, hidden = forward.apply_eval(self.module, params, x, self.running.get("statistics"))
        return self._as_predictions(outputs, len(x)), hidden

    def predict(self, params: TrainedParams, x: jax.Array) -> jax.Array:
        """Also linearises and centres the network, where the spec and its recipe ask for that."""

        def predictions(params: Params) -> jax.Array:
            return self.apply(params, x)[0]

        center = self.spec.recipe.center
        if self.spec.linearized:
            initial, change = jax.jvp(predictions, (params.initial,), (params.delta,))
            return change if center else initial + change
        current = predictions(params.current)
        return current - predictions(params.initial) if center else current

    def loss_and_grad(
        self, initial: Params, delta: Params, batch: ChunkedSplit, train_size: int
    ) -> tuple[jax.Array, Params, jax.Array]:
        """Computes the training objective, with its penalties, at the parameters `initial + delta`.

        Args:
          initial: The parameters before training.
          delta: Their change since then.
          batch: The examples to take the objective on.
          train_size: The size of the whole training set, whose objective the batch estimates.

        Returns:
          The objective times γ², its gradient, and the batch's `(examples, predictions, k)`
          predictions.
        """
        recipe, training = self.spec.recipe, "key" in self.running
        each = batch.predictions_per_example
        divisor = recipe.divisor(batch.size * each, train_size * each) / self.spec.gain**2
        if training:  # BatchNorm must see the whole batch at once.
            batch = batch.merged()

        def chunk_loss(delta: Params, chunk: Chunk) -> tuple[jax.Array, jax.Array]:
            params = TrainedParams.from_delta(initial, delta)
            if training:
                predictions = self._apply_train(params.current, chunk.x)[0]
            else:
                predictions = self.predict(params, chunk.x)
            losses = recipe.objective.losses(predictions, chunk.targets).sum(1)
            return (losses * chunk.mask).sum() / divisor, predictions

        def chunk_terms(chunk: Chunk) -> tuple[tuple[jax.Array, Params], jax.Array]:
            (loss, predictions), grads = jax.value_and_grad(chunk_loss, has_aux=True)(delta, chunk)
            return (loss, grads), predictions

        sums, predictions = batch.scan(chunk_terms)
        loss, grads = sums
        decay = 0.0 if recipe.optimizer.decoupled else recipe.weight_decay
        for weight, penalized in ((recipe.ridge, delta), (decay, optax.tree.add(initial, delta))):
            if weight:
                loss += weight / 2 * optax.tree.norm(penalized, squared=True)
                grads = optax.tree.add_scale(grads, weight, penalized)
        return loss, grads, batch.unpad(predictions)

    def next_running_state(self, params: Params, batch: ChunkedSplit) -> RunningState:
        """Returns the running state after one update on `batch`, at the parameters `params`."""
        if "key" not in self.running:
            return self.running
        return self._apply_train(params, batch.unpad(batch.chunks.x))[1]

    def by_prediction(self) -> Self:
        """Returns the same network as a function of the points of `Dataset.by_prediction`."""
        spec = self.spec
        model, output_shape = spec.recipe.task.by_prediction(spec.model), spec.output_shape[-1:]
        return dataclasses.replace(
            self, spec=dataclasses.replace(spec, model=model, output_shape=output_shape)
        )

    def jacobian(self, params: Params) -> jacobian.Jacobian:
        """Returns the Jacobian of γ times the predictions, whose NTK governs training."""

        def scaled_predictions(params: Params, x: jax.Array) -> jax.Array:
            return self.spec.gain * self.apply(params, x)[0].reshape(len(x), -1)

        size = self.spec.prediction_size
        return jacobian.for_model(self.spec.model, scaled_predictions, params, size)

    def _apply_train(self, params: Params, x: jax.Array) -> tuple[jax.Array, RunningState]:
        """Returns the predictions in training mode, and the running state that follows."""
        key, next_key = jax.random.split(jax.random.wrap_key_data(self.running["key"]))
        statistics = self.running["statistics"]
        outputs, statistics = forward.apply_train(self.module, params, x, statistics, key)
        running = RunningState(statistics=statistics, key=jax.random.key_data(next_key))
        return self._as_predictions(outputs, len(x)), running

    def _as_predictions(self, outputs: jax.Array, examples: int) -> jax.Array:
        return self.spec.recipe.task.predictions(outputs.reshape(examples, *self.spec.output_shape))
