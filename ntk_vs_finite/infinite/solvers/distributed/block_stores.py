"""The memory of the host or of an accelerator, as a store for blocks of a symmetric kernel."""

import abc
import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite.kernels.blocks import BlockIndex, BlockSource
from ntk_vs_finite.runtime.precision import free_accelerators, in_float64

_WORKERS = 2  # How many blocks the host multiplies at once.


class HeldBlock(NamedTuple):
    """A block of the kernel, as `mean + centered`.

    A kernel's entries lie near their mean, so in float32 this loses less to rounding.

    Attributes:
      at: Its position in the kernel, in the form that its store reads.
      mean: A scalar near the mean of its entries.
      centered: The entries less that scalar.
    """

    at: Any
    mean: Any
    centered: Any


@dataclasses.dataclass(eq=False)
class BlockStore(abc.ABC):
    """One kind of memory, which multiplies by blocks where they are.

    Blocks come from the upper triangle of the kernel, and each also stands for its transpose.

    Attributes:
      free_bytes: How much more it may hold.
    """

    free_bytes: float

    @abc.abstractmethod
    def load(
        self, source: BlockSource, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[HeldBlock]:
        """Computes the wanted blocks of the kernel among `x`, and puts them in this memory."""

    @abc.abstractmethod
    def times(self, held: Iterable[HeldBlock], vectors: np.ndarray) -> np.ndarray:
        """Returns the blocks' part of the kernel times `(points, columns)` vectors.

        Each block is multiplied in the vectors' precision, and the products are added in float64.
        """

    @abc.abstractmethod
    def rows(self, held: Iterable[HeldBlock], wanted: np.ndarray, points: int) -> np.ndarray:
        """Returns rows of the kernel, `(len(wanted), points)`, with zeros outside the blocks."""


def available(host_bytes: float) -> list[BlockStore]:
    """Returns a store for each of this process's accelerators, and last one for the host."""
    devices = (DeviceStore(0.7 * free, device) for device, free in free_accelerators().items())
    return [*devices, HostStore(host_bytes)]


class HostStore(BlockStore):
    """The host's memory. It uses BLAS, which on so few columns is twice as fast as XLA."""

    def load(
        self, source: BlockSource, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[HeldBlock]:
        for at, block in source.compute(x, x, wanted):
            mean = float(block[::8, ::8].mean())
            yield HeldBlock(at, mean, np.subtract(block, mean, out=np.empty(block.shape, dtype)))

    def times(self, held: Iterable[HeldBlock], vectors: np.ndarray) -> np.ndarray:
        result = np.zeros(vectors.shape)
        running: collections.deque[tuple[BlockIndex, futures.Future]] = collections.deque()

        def products(
            at: BlockIndex, mean: float, centered: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            right, left = vectors[at.columns], vectors[at.rows]
            centered = centered.astype(vectors.dtype, copy=False)
            return (
                centered @ right + mean * right.sum(0, np.float64),
                (left.T.copy() @ centered).T + mean * left.sum(0, np.float64),
            )

        def collect() -> None:
            (rows, columns, on_diagonal), future = running.popleft()
            down, across = future.result()
            result[rows] += down
            if not on_diagonal:
                result[columns] += across

        with futures.ThreadPoolExecutor(_WORKERS) as pool:
            for block in held:
                running.append((block.at, pool.submit(products, *block)))
                if len(running) > 2 * _WORKERS:
                    collect()
            while running:
                collect()
        return result

    def rows(self, held: Iterable[HeldBlock], wanted: np.ndarray, points: int) -> np.ndarray:
        result = np.zeros((len(wanted), points))
        for (rows, columns, on_diagonal), mean, centered in held:
            for down, across, side in [(rows, columns, centered), (columns, rows, centered.T)]:
                here = np.flatnonzero((down.start <= wanted) & (wanted < down.stop))
                result[here, across] = side[wanted[here] - down.start] + np.float64(mean)
                if on_diagonal:
                    break
        return result


@dataclasses.dataclass(eq=False)
class DeviceStore(BlockStore):
    """An accelerator's memory. Blocks are padded to one size, so that one program serves all."""

    device: jax.Device

    def load(
        self, source: BlockSource, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[HeldBlock]:
        with in_float64(self.device):
            corners = [jnp.array((at.rows.start, at.columns.start), jnp.int32) for at in wanted]
            held = [
                HeldBlock(corner, *_split_mean(block, dtype))
                for corner, block in zip(corners, source.compute_on_device(x, wanted), strict=True)
            ]
        return iter(held)

    def times(self, held: Iterable[HeldBlock], vectors: np.ndarray) -> np.ndarray:
        first = next(held := iter(held))
        with in_float64(self.device):
            # The vectors are padded with zeros, so that the blocks' padding adds nothing.
            padded = jnp.asarray(
                np.pad(vectors, ((0, -len(vectors) % len(first.centered)), (0, 0)))
            )
            total = jnp.zeros(padded.shape)
            for block in itertools.chain([first], held):
                total = add_products(total, block, padded)
            return np.asarray(total)[: len(vectors)]

    def rows(self, held: Iterable[HeldBlock], wanted: np.ndarray, points: int) -> np.ndarray:
        return self.times(held, np.equal.outer(np.arange(points), wanted).astype(np.float64)).T


@functools.partial(jax.jit, static_argnums=1)
def _split_mean(block: jax.Array, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    return block.mean(), (block - block.mean()).astype(dtype)


@functools.partial(jax.jit, donate_argnums=0)
def add_products(total: jax.Array, block: HeldBlock, vectors: jax.Array) -> jax.Array:
    """Adds to `total` the products of one block, and of its transpose, with the vectors."""
    (row, column), centered = block.at, block.centered.astype(vectors.dtype)

    def part(array: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(array, start, len(centered))

    for down, across, side, counts in [
        (row, column, centered, 1),
        (column, row, centered.T, row != column),
    ]:
        right = part(vectors, across)
        product = jnp.matmul(side, right, precision="highest")
        product += block.mean * right.sum(0, jnp.float64)
        total = jax.lax.dynamic_update_slice_in_dim(
            total, part(total, down) + counts * product, down, 0
        )
    return total
