"""One process's share of a symmetric kernel: some blocks of its upper triangle."""

import abc
import collections
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite import job
from ntk_vs_finite.infinite import blocks
from ntk_vs_finite.infinite.blocks import Patch
from ntk_vs_finite.infinite.formulas import Formula
from ntk_vs_finite.store.kept import Shelf
from ntk_vs_finite.training.precision import float64_devices

log = logging.getLogger(__name__)


class Source(NamedTuple):
    """That field of the formula's kernel."""

    formula: Formula
    field: str
    shelf: Shelf

    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[Patch]
    ) -> Iterator[tuple[Patch, np.ndarray]]:
        for at, arrays in blocks.compute(self.formula, self.shelf, x1, x2, wanted):
            yield at, arrays[self.formula.get.index(self.field)]


def dealt(layout: Sequence[Patch], part: job.Part) -> list[Patch]:
    """That part's blocks. Each, from the largest down, goes to whichever has the least so far."""
    loads, own = np.zeros(part.of), []
    for block in sorted(layout, key=lambda block: -np.prod(block.shape)):
        if (taker := loads.argmin()) == part.number:
            own.append(block)
        loads[taker] += np.prod(block.shape)
    return own


@dataclasses.dataclass
class Home(abc.ABC):
    """Memory that holds blocks, with the bytes of `room` that it has left."""

    room: float

    @abc.abstractmethod
    def put(self, block: np.ndarray) -> Any: ...

    @abc.abstractmethod
    def products(self, block: Any, right: np.ndarray, left: np.ndarray) -> tuple[Any, Any]:
        """`block @ right` and `leftᵀ @ block`, in the precision of the vectors."""


class Host(Home):
    """On products with so few columns, BLAS is twice as fast as XLA."""

    def put(self, block: np.ndarray) -> np.ndarray:
        return block

    def products(self, block: np.ndarray, right: np.ndarray, left: np.ndarray) -> tuple[Any, Any]:
        block = block.astype(right.dtype, copy=False)
        return block @ right, left.T.copy() @ block


@dataclasses.dataclass
class Device(Home):
    device: jax.Device

    def put(self, block: np.ndarray) -> jax.Array:
        with jax.enable_x64(True):
            return jax.device_put(block, self.device)

    def products(self, block: jax.Array, right: np.ndarray, left: np.ndarray) -> tuple[Any, Any]:
        with jax.enable_x64(True):
            return products(block, right, left)


@jax.jit
def products(block: jax.Array, right: jax.Array, left: jax.Array) -> tuple[jax.Array, jax.Array]:
    block = block.astype(right.dtype)
    with jax.default_matmul_precision("highest"):
        return jnp.matmul(block, right), jnp.matmul(left.T, block)


def homes(host_room: float) -> list[Home]:
    """The accelerators, where there are any, and then the host."""
    found: list[Home] = []
    for device in float64_devices():
        if device.platform != "cpu" and (stats := device.memory_stats()):
            free = stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)
            found.append(Device(0.7 * free, device))
    return [*found, Host(host_room)]


class _Held(NamedTuple):
    """A block is `level + rest`. Entries lie near their mean, so `rest` loses less to rounding."""

    at: Patch
    level: float
    rest: Any
    home: Home

    def times(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What it adds to its rows of the product, and what its mirror image adds."""
        right, left = vectors[self.at.columns], vectors[self.at.rows]
        down, across = map(np.asarray, self.home.products(self.rest, right, left))
        return (
            down + self.level * right.sum(0, np.float64),
            across.T + self.level * left.sum(0, np.float64),
        )


class Share:
    """Those blocks of the kernel among `x`. What finds no room is fetched anew at each use."""

    def __init__(
        self, source: Source, x: np.ndarray, own: list[Patch], dtype: DTypeLike, room: list[Home]
    ) -> None:
        self.source, self.x, self.dtype = source, x, np.dtype(dtype)
        self.missing: list[Patch] = []
        placed: list[tuple[Patch, Home]] = []
        for at in own:
            size = self.dtype.itemsize * np.prod(at.shape)
            devices = sorted(room[:-1], key=lambda home: -home.room)
            if home := next((home for home in (*devices, room[-1]) if home.room >= size), None):
                home.room -= size
                placed.append((at, home))
            else:
                self.missing.append(at)
        if self.missing:
            log.warning(
                "%d of the kernel's %d blocks do not fit in memory. They are read from the run's "
                "folder or computed again at each pass, which is slow. More processes would help.",
                len(self.missing),
                len(own),
            )
        computed = source.compute(x, x, [at for at, _ in placed])
        self.held = [self._hold(*got, p[1]) for got, p in zip(computed, placed, strict=True)]

    @property
    def nbytes(self) -> int:
        return sum(block.rest.nbytes for block in self.held)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """These blocks and their mirror images, times `(points, columns)` vectors."""
        result, workers = np.zeros(vectors.shape), max(2, len(float64_devices()))
        running: collections.deque[tuple[Patch, futures.Future]] = collections.deque()

        def collect() -> None:
            (rows, columns, mirrored), future = running.popleft()
            down, across = future.result()
            result[rows] += down
            if not mirrored:
                result[columns] += across

        with futures.ThreadPoolExecutor(workers) as pool:
            for block in self._blocks():
                running.append((block.at, pool.submit(block.times, vectors)))
                if len(running) > 2 * workers:
                    collect()
            while running:
                collect()
        return result

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """Those rows of the kernel, with zeros where other processes have the blocks."""
        result = np.zeros((len(wanted), len(self.x)))
        for (rows, columns, mirrored), level, rest, _ in self._blocks():
            block = np.asarray(rest)
            for down, across, side in [(rows, columns, block), (columns, rows, block.T)]:
                here = np.flatnonzero((down.start <= wanted) & (wanted < down.stop))
                result[here, across] = side[wanted[here] - down.start] + np.float64(level)
                if mirrored:
                    break
        return result

    def _blocks(self) -> Iterator[_Held]:
        yield from self.held
        for at, block in self.source.compute(self.x, self.x, self.missing):
            yield self._hold(at, block, Host(0))

    def _hold(self, at: Patch, block: np.ndarray, home: Home) -> _Held:
        level = float(block[::8, ::8].mean())
        rest = np.subtract(block, level, out=np.empty(block.shape, self.dtype))
        return _Held(at, level, home.put(rest), home)
