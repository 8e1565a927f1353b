"""Memory that holds blocks of a symmetric kernel, and multiplies by them where they are."""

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

from ntk_vs_finite.infinite.blocks import BlockIndex
from ntk_vs_finite.infinite.formulas import Formula
from ntk_vs_finite.infinite.large.source import Source
from ntk_vs_finite.runtime.precision import free_accelerators, in_float64

_WORKERS = 2


class Held(NamedTuple):
    """A block is `level + rest`. Entries lie near their mean, so `rest` loses less to rounding."""

    at: Any  # Its place in the kernel, in the form that its home reads.
    level: Any
    rest: Any


@dataclasses.dataclass(eq=False)
class BlockStore(abc.ABC):
    """It has `room` for so many more bytes."""

    room: float

    @abc.abstractmethod
    def take(
        self, source: Source, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[Held]:
        """Those blocks of the kernel among `x`."""

    @abc.abstractmethod
    def times(self, held: Iterable[Held], vectors: np.ndarray) -> np.ndarray:
        """The blocks and their mirror images times the vectors, in the precision of those.

        The blocks' products are summed in float64.
        """

    @abc.abstractmethod
    def rows(self, held: Iterable[Held], wanted: np.ndarray, points: int) -> np.ndarray:
        """`(len(wanted), points)`, with zeros where it has no block."""


def at_hand(host_room: float) -> list[BlockStore]:
    """The accelerators, where there are any, and then the host."""
    devices = (Device(0.7 * free, device) for device, free in free_accelerators().items())
    return [*devices, Host(host_room)]


class Host(BlockStore):
    """On products with so few columns, BLAS is twice as fast as XLA."""

    def take(
        self, source: Source, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[Held]:
        for at, block in source.compute(x, x, wanted):
            level = float(block[::8, ::8].mean())
            yield Held(at, level, np.subtract(block, level, out=np.empty(block.shape, dtype)))

    def times(self, held: Iterable[Held], vectors: np.ndarray) -> np.ndarray:
        result = np.zeros(vectors.shape)
        running: collections.deque[tuple[BlockIndex, futures.Future]] = collections.deque()

        def products(
            at: BlockIndex, level: float, rest: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            right, left = vectors[at.columns], vectors[at.rows]
            rest = rest.astype(vectors.dtype, copy=False)
            return (
                rest @ right + level * right.sum(0, np.float64),
                (left.T.copy() @ rest).T + level * left.sum(0, np.float64),
            )

        def collect() -> None:
            (rows, columns, mirrored), future = running.popleft()
            down, across = future.result()
            result[rows] += down
            if not mirrored:
                result[columns] += across

        with futures.ThreadPoolExecutor(_WORKERS) as pool:
            for block in held:
                running.append((block.at, pool.submit(products, *block)))
                if len(running) > 2 * _WORKERS:
                    collect()
            while running:
                collect()
        return result

    def rows(self, held: Iterable[Held], wanted: np.ndarray, points: int) -> np.ndarray:
        result = np.zeros((len(wanted), points))
        for (rows, columns, mirrored), level, rest in held:
            for down, across, side in [(rows, columns, rest), (columns, rows, rest.T)]:
                here = np.flatnonzero((down.start <= wanted) & (wanted < down.stop))
                result[here, across] = side[wanted[here] - down.start] + np.float64(level)
                if mirrored:
                    break
        return result


@dataclasses.dataclass(eq=False)
class Device(BlockStore):
    """Only the vectors travel, once a pass. Blocks are padded to one size, for one program."""

    device: jax.Device

    def take(
        self, source: Source, x: np.ndarray, wanted: Sequence[BlockIndex], dtype: np.dtype
    ) -> Iterator[Held]:
        side = source.formula.size * source.formula.span
        with in_float64(self.device):
            places = [jnp.array((at.rows.start, at.columns.start), jnp.int32) for at in wanted]
            if source.formula.cheap:  # Its blocks are never kept, so the host need not see them.
                formula = dataclasses.replace(source.formula, size=side, span=1)
                whole = functools.partial(block_of, formula, source.field, jnp.asarray(x))
                computed: Iterable[Any] = map(whole, places)
            else:
                computed = (_padded(block, side) for _, block in source.compute(x, x, wanted))
            held = [
                Held(place, *_levelled(block, dtype))
                for place, block in zip(places, computed, strict=True)
            ]
        return iter(held)

    def times(self, held: Iterable[Held], vectors: np.ndarray) -> np.ndarray:
        first = next(held := iter(held))
        with in_float64(self.device):
            # Zeros stand against the padding of the blocks.
            padded = jnp.asarray(np.pad(vectors, ((0, -len(vectors) % len(first.rest)), (0, 0))))
            total = jnp.zeros(padded.shape)
            for block in itertools.chain([first], held):
                total = add_products(total, block, padded)
            return np.asarray(total)[: len(vectors)]

    def rows(self, held: Iterable[Held], wanted: np.ndarray, points: int) -> np.ndarray:
        return self.times(held, np.equal.outer(np.arange(points), wanted).astype(np.float64)).T


def _padded(block: np.ndarray, side: int) -> np.ndarray:
    return np.pad(block, [(0, side - length) for length in block.shape], mode="wrap")


@functools.partial(jax.jit, static_argnums=(0, 1))
def block_of(formula: Formula, field: str, x: jax.Array, place: jax.Array) -> jax.Array:
    """The tile from that row and column on. Past the last point it goes on with the first."""
    a, b = (x[(start + jnp.arange(formula.size)) % len(x)].astype(jnp.float64) for start in place)
    return formula.evaluate(a, b)[formula.get.index(field)]


@functools.partial(jax.jit, static_argnums=1)
def _levelled(block: jax.Array, dtype: np.dtype) -> tuple[jax.Array, jax.Array]:
    return block.mean(), (block - block.mean()).astype(dtype)


@functools.partial(jax.jit, donate_argnums=0)
def add_products(total: jax.Array, block: Held, vectors: jax.Array) -> jax.Array:
    (row, column), rest = block.at, block.rest.astype(vectors.dtype)

    def part(array: jax.Array, start: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice_in_dim(array, start, len(rest))

    for down, across, side, counts in [
        (row, column, rest, 1),
        (column, row, rest.T, row != column),
    ]:
        right = part(vectors, across)
        product = jnp.matmul(side, right, precision="highest")
        product += block.level * right.sum(0, jnp.float64)
        total = jax.lax.dynamic_update_slice_in_dim(
            total, part(total, down) + counts * product, down, 0
        )
    return total
