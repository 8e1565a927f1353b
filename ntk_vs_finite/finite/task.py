"""The data as compiled programs take it: in float32, and in chunks that fit in memory."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.training.recipe import Recipe

Summed = TypeVar("Summed")
Kept = TypeVar("Kept")


class Chunks(NamedTuple):
    """Points as `(chunks, rows, ...)`, or one chunk of them.

    `y` is the objective's targets. `classes` is one-hot, and all zero in rows of padding.
    """

    x: jax.Array
    y: jax.Array
    classes: jax.Array

    @property
    def real(self) -> jax.Array:
        """1 for a point, and 0 for padding."""
        return self.classes.sum(-1)

    def take(self, rows: jax.Array) -> "Chunks":
        """Those points, in chunks no larger than these."""
        padded, real = _layout(len(rows), self.x.shape[1])
        chunk, row = jnp.divmod(rows[padded], self.x.shape[1])
        return Chunks(self.x[chunk, row], self.y[chunk, row], self.classes[chunk, row] * real)

    def as_one(self, count: int) -> "Chunks":
        """The first so many points, in a single chunk."""
        return Chunks(*(array.reshape(1, -1, *array.shape[2:])[:, :count] for array in self))


def _layout(points: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The point at each place of `(chunks, rows)`, and `(chunks, rows, 1)`: is it no padding?"""
    chunks = math.ceil(points / most)
    places = np.arange(chunks * math.ceil(points / chunks)).reshape(chunks, -1)
    return np.minimum(places, points - 1), (places < points)[..., None]


class Task(NamedTuple):
    """The arrays that all members share. σw² is among them, so that a sweep compiles once.

    `path` holds the points of `Recipe.path_rows`, or is None where those are all of `train`.
    """

    train: Chunks
    test: Chunks
    path: Chunks | None
    ntk_x: jax.Array
    weight_variance: jax.Array
    seed: jax.Array


def of(data: Dataset, recipe: Recipe, weight_variance: float, seed: int, chunk: int) -> Task:
    """In NumPy arrays, ready to be put on devices."""

    def in_chunks(split: Split) -> Chunks:
        padded, real = _layout(len(split), chunk)
        x, y, classes = split.x, recipe.objective.targets(data, split), data.one_hot(split)
        return Chunks(_single(x[padded]), _single(y[padded]), _single(classes[padded] * real))

    ntk_x = _single(data.train.x[jacobian.ntk_rows(len(data.train))])
    rows = recipe.path_rows(len(data.train))
    path = in_chunks(data.train.take(rows)) if len(rows) < len(data.train) else None
    scalars = _single(np.array(weight_variance)), np.array(seed, np.uint32)
    return Task(in_chunks(data.train), in_chunks(data.test), path, ntk_x, *scalars)  # type: ignore[arg-type]


def _single(array: np.ndarray) -> Any:
    """It stands in for the JAX array that it will become."""
    return array.astype(np.float32, copy=False)


def over_chunks(
    function: Callable[[Chunks], tuple[Summed, Kept]], points: Chunks
) -> tuple[Summed, Kept]:
    """The sum of `function`'s first result over the chunks, and the stack of its second."""
    first = jax.tree.map(lambda array: array[0], points)
    if len(points.x) == 1:
        total, kept = function(first)
        return total, jax.tree.map(lambda array: array[None], kept)

    def add(total: Summed, chunk: Chunks) -> tuple[Summed, Kept]:
        term, kept = function(chunk)
        return jax.tree.map(operator.add, total, term), kept

    return jax.lax.scan(add, optax.tree.zeros_like(jax.eval_shape(function, first)[0]), points)
