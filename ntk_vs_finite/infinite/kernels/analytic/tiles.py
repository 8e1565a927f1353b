"""Computes blocks of an analytic kernel from its tiles, and keeps the slow ones on disk.

A tile is what one call of a compiled formula computes. A block is a square of tiles, and is the
unit that is saved in the cache and shared out among processes.
"""

import collections
import dataclasses
import functools
import itertools
import time
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.infinite.kernels.analytic.formulas import Formula
from ntk_vs_finite.infinite.kernels.blocks import BlockIndex, BlockSource, Field, cut
from ntk_vs_finite.runtime.precision import float64_devices
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache

# A kernel is saved if it takes this long in all, and is computed far more slowly than it is read.
KEEP_SECONDS = 10.0
KEEP_BELOW_BYTES_PER_SECOND = 8e6


@dataclasses.dataclass(frozen=True)
class TiledBlocks(BlockSource):
    """The blocks of one of the kernels that a formula gives."""

    formula: Formula
    field: Field
    cache: DiskCache

    @property
    def side(self) -> int:
        """The most rows, and the most columns, of a block."""
        return self.formula.block_side

    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
    ) -> Iterator[tuple[BlockIndex, np.ndarray]]:
        for at, arrays in compute_blocks(self.formula, self.cache, x1, x2, wanted):
            yield at, arrays[self.formula.fields.index(self.field)]

    def compute_on_device(self, x: np.ndarray, wanted: Sequence[BlockIndex]) -> Iterator[jax.Array]:
        """Yields the wanted blocks among `x` on the default device, padded to `(side, side)`."""
        if not self.formula.cheap:
            return super().compute_on_device(x, wanted)
        # Such blocks are never saved, so they need not pass through the host.
        formula, points = dataclasses.replace(self.formula, size=self.side, span=1), jnp.asarray(x)
        corners = (jnp.array((at.rows.start, at.columns.start), jnp.int32) for at in wanted)
        return (tile_at(formula, self.field, points, corner) for corner in corners)

    def uncached(self) -> "TiledBlocks":
        return dataclasses.replace(self, cache=NO_CACHE)

    @property
    def _diagonal_side(self) -> int:
        return self.formula.size


def compute_blocks(
    formula: Formula, cache: DiskCache, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
) -> Iterator[tuple[BlockIndex, list[np.ndarray]]]:
    """Yields each wanted block between `x1` and `x2`, as an array for each of the formula's fields.

    A block is read from the cache if it is there. Otherwise it is computed, and saved if the whole
    kernel is slow.
    """
    tiles_by_block = [cut(*at.shape, formula.size, at.on_diagonal) for at in wanted]
    title, in_use = f"The kernel of {len(x1):,} by {len(x2):,} points", cache.in_use()
    with Progress(title, sum(map(len, tiles_by_block))) as progress:
        for at, tiles in zip(wanted, tiles_by_block, strict=True):
            a, b = x1[at.rows], x2[at.columns]
            if in_use and (arrays := cache.get(_cache_name(formula, at, a, b))):
                progress.skip(len(tiles))
                yield at, arrays
                continue
            began = time.monotonic()
            arrays = _assemble(formula, a.astype(np.float64), b.astype(np.float64), tiles, progress)
            # Either time may be too long: the first includes the caller's work between blocks, and
            # the second may include compilation.
            per_tile = min(progress.seconds_per_piece, (time.monotonic() - began) / len(tiles))
            nbytes = sum(array.nbytes for array in arrays)
            slow = nbytes < KEEP_BELOW_BYTES_PER_SECOND * per_tile * len(tiles)
            if cache.writable and slow and per_tile * progress.total > KEEP_SECONDS:
                cache.put(_cache_name(formula, at, a, b), arrays)
            yield at, arrays


@functools.partial(jax.jit, static_argnums=(0, 1))
def tile_at(formula: Formula, field: Field, x: jax.Array, corner: jax.Array) -> jax.Array:
    """Computes one square block of the kernel among `x`, from the row and column in `corner`.

    A tile that reaches past the last point continues with the first.
    """
    a, b = (x[(start + jnp.arange(formula.size)) % len(x)].astype(jnp.float64) for start in corner)
    return formula.evaluate(a, b)[formula.fields.index(field)]


def _cache_name(formula: Formula, at: BlockIndex, a: np.ndarray, b: np.ndarray) -> str:
    return disk_cache.digest(formula.digest, at.on_diagonal, a, b)


def _assemble(
    formula: Formula, a: np.ndarray, b: np.ndarray, tiles: Sequence[BlockIndex], progress: Progress
) -> list[np.ndarray]:
    """Puts one block together. A field with a single axis is a diagonal, and follows the rows."""
    whole: list[np.ndarray] = []
    for (rows, columns, _), parts in _compute_tiles(formula, a, b, tiles):
        whole = whole or [np.empty((len(a), len(b))[: p.ndim] + p.shape[2:]) for p in parts]
        for array, part in zip(whole, parts, strict=True):
            array[(rows, columns)[: part.ndim]] = part
            if tiles[0].on_diagonal and part.ndim > 1:
                array[columns, rows] = part.swapaxes(0, 1)
        progress.advance()
    return whole


def _compute_tiles(
    formula: Formula, a: np.ndarray, b: np.ndarray, tiles: Sequence[BlockIndex]
) -> Iterator[tuple[BlockIndex, list[np.ndarray]]]:
    """Yields the tiles in order, and keeps each of this process's devices busy with the next."""
    running: collections.deque[tuple[BlockIndex, tuple[jax.Array, ...]]] = collections.deque()

    def collect() -> tuple[BlockIndex, list[np.ndarray]]:
        tile, parts = running.popleft()
        unpadded = tuple(map(slice, tile.shape))
        return tile, [np.asarray(part)[unpadded[: part.ndim]] for part in parts]

    devices = float64_devices()
    for tile, device in zip(tiles, itertools.cycle(devices)):
        running.append((tile, formula.tile(a[tile.rows], b[tile.columns], device)))
        if len(running) > len(devices):
            yield collect()
    while running:
        yield collect()
