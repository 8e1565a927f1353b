"""The data in chunks of equal size, so that a pass over it holds one chunk's activations."""

import dataclasses
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import jax
import numpy as np
import optax

from ntk_vs_finite.data import Dataset, Split
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.training.recipe import Recipe

Summed = TypeVar("Summed")
Stacked = TypeVar("Stacked")


class Chunk(NamedTuple):
    """Examples that go through a network together, in JAX arrays or in NumPy arrays.

    Attributes:
      x: The inputs, `(examples, *shape)`.
      targets: The objective's targets, `(examples, predictions, k)`.
      classes: The one-hot labels, `(examples, classes)`, or `(examples, positions, classes)` for
        next-token prediction. An example with only zeros is padding.
    """

    x: Any
    targets: Any
    classes: Any

    @property
    def mask(self) -> Any:
        """An `(examples,)` array that is 1 for a real example and 0 for padding."""
        return self.classes.reshape(len(self.classes), -1).max(1)

    def total(self, values: Any) -> Any:
        """Averages `(examples, ...)` values within each example, and adds up the real examples."""
        return (values.reshape(len(values), -1).mean(1) * self.mask).sum()


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ChunkedSplit:
    """A set of examples, padded to fill a whole number of chunks.

    Attributes:
      chunks: All the chunks, stacked along a new first axis of each array.
      size: The number of real examples. They come before the padding.
    """

    chunks: Chunk
    size: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_examples(cls, examples: Chunk, chunk_size: int) -> Self:
        """Divides examples into chunks of at most `chunk_size`."""
        rows, is_real = _layout(len(examples.x), chunk_size)
        return cls(_masked(Chunk(*(array[rows] for array in examples)), is_real), len(examples.x))

    @classmethod
    def from_split(cls, data: Dataset, split: Split, recipe: Recipe, chunk_size: int) -> Self:
        """Divides a split of `data` into chunks of 32-bit NumPy arrays, for a device to take."""
        targets, classes = recipe.task.targets(recipe.objective, data, split), data.one_hot(split)
        examples = Chunk(as_inputs(split.x), targets.astype(np.float32), classes.astype(np.float32))
        return cls.from_examples(examples, chunk_size)

    @property
    def chunk_size(self) -> int:
        """The number of examples in each chunk, counting any padding."""
        return self.chunks.x.shape[1]

    @property
    def predictions_per_example(self) -> int:
        """The number of predictions that each example makes."""
        return self.chunks.targets.shape[2]

    @property
    def first_input(self) -> Any:
        """The first example as a batch of one, from which a network learns the input shape."""
        return self.chunks.x[0, :1]

    def gather(self, rows: np.ndarray | jax.Array) -> Chunk:
        """Returns the examples with these indices. Each array starts with the axes of `rows`."""
        chunk, row = divmod(rows, self.chunk_size)
        return Chunk(*(array[chunk, row] for array in self.chunks))

    def take(self, rows: jax.Array) -> "ChunkedSplit":
        """Returns the examples with the `(n,)` indices `rows`, in chunks no larger than these."""
        positions, is_real = _layout(len(rows), self.chunk_size)
        return ChunkedSplit(_masked(self.gather(rows[positions]), is_real), len(rows))

    def merged(self) -> "ChunkedSplit":
        """Returns the same examples in a single chunk, without padding."""
        return ChunkedSplit(Chunk(*(self.unpad(array)[None] for array in self.chunks)), self.size)

    def unpad(self, stacked: Any) -> Any:
        """Turns a `(chunks, chunk size, ...)` array into `(size, ...)`, dropping the padding."""
        return stacked.reshape(-1, *stacked.shape[2:])[: self.size]

    def scan(self, function: Callable[[Chunk], tuple[Summed, Stacked]]) -> tuple[Summed, Stacked]:
        """Applies a function to each chunk in turn. A single chunk may be in NumPy arrays.

        Args:
          function: Maps a chunk to a pair of pytrees.

        Returns:
          The sum of the first pytree over the chunks, and the second one stacked over them.
        """
        first = Chunk(*(array[0] for array in self.chunks))
        if len(self.chunks.x) == 1:
            total, result = function(first)
            return total, jax.tree.map(lambda array: array[None], result)

        def add(total: Summed, chunk: Chunk) -> tuple[Summed, Stacked]:
            term, result = function(chunk)
            return jax.tree.map(operator.add, total, term), result

        zeros = optax.tree.zeros_like(jax.eval_shape(function, first)[0])
        return jax.lax.scan(add, zeros, self.chunks)

    def sum(self, function: Callable[[Chunk], Summed]) -> Summed:
        """Returns the sum over the chunks of `function(chunk)`, which may be any pytree."""
        return self.scan(lambda chunk: (function(chunk), None))[0]

    def map(self, function: Callable[[Any], Any]) -> Any:
        """Applies a function of a batch of inputs to all examples. Returns `(size, ...)`."""
        return self.unpad(self.scan(lambda chunk: ((), function(chunk.x)))[1])


class ChunkedData(NamedTuple):
    """The training set and the test set, in chunks."""

    train: ChunkedSplit
    test: ChunkedSplit

    @classmethod
    def from_dataset(cls, data: Dataset, recipe: Recipe, chunk_size: int) -> "ChunkedData":
        """Divides both splits into chunks of 32-bit NumPy arrays, for a device to take."""
        splits = data.train, data.test
        return cls(*(ChunkedSplit.from_split(data, split, recipe, chunk_size) for split in splits))


def _layout(examples: int, chunk_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the example in each `(chunks, rows)` slot, and a mask of the real ones."""
    chunks = math.ceil(examples / chunk_size)
    slots = np.arange(chunks * math.ceil(examples / chunks)).reshape(chunks, -1)
    return np.minimum(slots, examples - 1), slots < examples


def _masked(chunks: Chunk, is_real: np.ndarray) -> Chunk:
    """Marks the padding in stacked chunks, by setting its classes to zero."""
    mask = is_real.reshape(*is_real.shape, *[1] * (chunks.classes.ndim - 2))
    return chunks._replace(classes=chunks.classes * mask)
