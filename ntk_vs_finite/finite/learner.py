"""What one member is to learn: its network, its data in chunks, and its loss."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite import config, values
from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.estimators import path
from ntk_vs_finite.models import network

Params = Any
NTK_POINTS = 32


class Points(NamedTuple):
    """A split as `(chunks, rows, ...)`. `classes` is one-hot, and all zero in rows of padding."""

    x: Any
    y: Any
    classes: Any

    def point(self, i: Any) -> "Points":
        """A chunk that holds only point `i`."""
        chunk, row = jnp.divmod(i, self.x.shape[1])
        return jax.tree.map(lambda array: array[chunk, row][None], self)


class Task(NamedTuple):
    """The arrays that all members share. σw² is among them, so that a sweep compiles once."""

    train: Points
    test: Points
    ntk_x: Any
    weight_variance: Any
    seed: Any


def ntk_rows(points: int) -> np.ndarray:
    """The training points on which empirical NTKs are taken: evenly spaced, at most 32."""
    return np.linspace(0, points - 1, min(points, NTK_POINTS)).round().astype(int)


def task(data: Dataset, weight_variance: float, seed: int, chunk: int) -> Task:
    def points(split: Split) -> Points:
        chunks = math.ceil(len(split) / chunk)
        rows = math.ceil(len(split) / chunks)

        def chunked(array: np.ndarray, mode: Any) -> np.ndarray:
            padding = [(0, chunks * rows - len(split))] + [(0, 0)] * (array.ndim - 1)
            padded = np.pad(array.astype(np.float32, copy=False), padding, mode)
            return padded.reshape(chunks, rows, *array.shape[1:])

        classes = chunked(data.one_hot(split), "constant")
        return Points(chunked(split.x, "edge"), chunked(split.y, "edge"), classes)

    ntk_x = data.train.x[ntk_rows(len(data.train))].astype(np.float32)
    return Task(
        points(data.train), points(data.test), ntk_x, np.float32(weight_variance), np.uint32(seed)
    )


def over_chunks(function: Callable[[Points], tuple[Any, Any]], points: Points) -> tuple[Any, Any]:
    """The sum of `function`'s first result over the chunks, and the stack of its second."""
    first = jax.tree.map(lambda array: array[0], points)
    if len(points.x) == 1:
        total, kept = function(first)
        return total, jax.tree.map(lambda array: array[None], kept)

    def add(total: Any, chunk: Points) -> tuple[Any, Any]:
        term, kept = function(chunk)
        return jax.tree.map(operator.add, total, term), kept

    return jax.lax.scan(add, optax.tree.zeros_like(jax.eval_shape(function, first)[0]), points)


@dataclasses.dataclass(frozen=True)
class Learner:
    """Everything about a member that its compiled programs depend on.

    Parameters are held as `start + shift`. A wide network's updates are far smaller than its
    weights, and float32 would round them away if they were added to the weights themselves.
    """

    model: config.ModelSettings
    width: values.Width
    outputs: int
    train_size: int
    test_size: int
    objective: str
    optimizer: str
    momentum: float
    linearized: bool = False

    @classmethod
    def of(cls, settings: config.Settings, data: Dataset, width: values.Width) -> "Learner":
        finite = settings.finite
        squared = finite.objective == "squared"
        return cls(
            dataclasses.replace(settings.model, weight_variances=()),
            width,
            data.train.y.shape[1] if squared else len(data.classes),
            len(data.train),
            len(data.test),
            finite.objective,
            finite.optimizer,
            finite.momentum,
        )

    def module(self, weight_variance: Any) -> nn.Module:
        return network.build(self.model, self.width, self.outputs, weight_variance)

    def apply(self, task: Task, params: Params, x: jax.Array) -> tuple[jax.Array, tuple[Any, ...]]:
        """`(rows, k)` outputs, and the hidden layers that the module sows."""
        with jax.default_matmul_precision("highest"):
            z, sown = self.module(task.weight_variance).apply(
                {"params": params}, x, mutable="intermediates"
            )
        return z.reshape(len(x), self.outputs), sown.get("intermediates", {}).get("hidden", ())

    def predict(self, task: Task, start: Params, shift: Params, x: jax.Array) -> jax.Array:
        if not self.linearized:
            return self.apply(task, optax.tree.add(start, shift), x)[0]
        z, change = jax.jvp(lambda params: self.apply(task, params, x)[0], (start,), (shift,))
        return z + change

    def loss(self, z: jax.Array, chunk: Points) -> jax.Array:
        """Summed over the chunk."""
        if self.objective == "cross_entropy":
            return optax.softmax_cross_entropy(z, chunk.classes).sum()
        return (optax.l2_loss(z, chunk.y) * chunk.classes.sum(1, keepdims=True)).sum()

    def gradient(self, task: Task, start: Params, shift: Params) -> tuple[Any, Params, jax.Array]:
        """The objective, its gradient, and the training outputs as `(chunks, rows, k)`."""
        summed = self.objective == "squared" and self.optimizer != "langevin"

        def objective(shift: Params, chunk: Points) -> tuple[jax.Array, jax.Array]:
            z = self.predict(task, start, shift, chunk.x)
            return self.loss(z, chunk) / (1 if summed else self.train_size), z

        def of_chunk(chunk: Points) -> tuple[Any, jax.Array]:
            (loss, z), grads = jax.value_and_grad(objective, has_aux=True)(shift, chunk)
            return (loss, grads), z

        (loss, grads), z = over_chunks(of_chunk, task.train)
        return loss, grads, z

    def unchunked(self, task: Task, start: Params, shift: Params, points: Points) -> jax.Array:
        """`(rows, k)` outputs on a whole split, padding included."""
        _, z = over_chunks(lambda chunk: ((), self.predict(task, start, shift, chunk.x)), points)
        return z.reshape(-1, self.outputs)

    def position(self, z: jax.Array) -> jax.Array:
        """The training outputs, in coordinates where Fisher length is Euclidean."""
        z = z.reshape(-1, self.outputs)[: self.train_size]
        return path.sphere(jax.nn.softmax(z)) if self.objective == "cross_entropy" else z
