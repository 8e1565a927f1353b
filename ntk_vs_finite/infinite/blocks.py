"""A kernel in blocks: each from the cache if it is there, and else from its tiles."""

import collections
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ntk_vs_finite.infinite.formulas import Formula
from ntk_vs_finite.runtime.precision import float64_devices
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache

# A kernel is kept if it takes this long in all, and comes far more slowly than a disk is read.
KEEP_SECONDS = 10.0
KEEP_BELOW_BYTES_PER_SECOND = 8e6


class BlockIndex(NamedTuple):
    """Part of a kernel. One that is `mirrored` lies on the diagonal of a symmetric kernel."""

    rows: slice
    columns: slice
    mirrored: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


def cut(rows: int, columns: int, side: int, symmetric: bool) -> list[BlockIndex]:
    """Squares that cover a kernel, or the upper triangle of a symmetric one."""
    return [
        BlockIndex(
            slice(i, min(i + side, rows)), slice(j, min(j + side, columns)), symmetric and i == j
        )
        for i in range(0, rows, side)
        for j in range(i if symmetric else 0, columns, side)
    ]


def layout(formula: Formula, rows: int, columns: int | None = None) -> list[BlockIndex]:
    """The blocks between two sets of points, or without `columns` among one set."""
    return cut(rows, columns or rows, formula.size * formula.span, columns is None)


def compute(
    formula: Formula,
    cache: disk_cache.DiskCache,
    x1: np.ndarray,
    x2: np.ndarray,
    blocks: Sequence[BlockIndex],
) -> Iterator[tuple[BlockIndex, list[np.ndarray]]]:
    """Each of those blocks, with an array for each of the formula's fields."""
    tiles = [cut(*block.shape, formula.size, block.mirrored) for block in blocks]
    meter = Progress(
        f"The kernel of {len(x1):,} by {len(x2):,} points", sum(map(len, tiles))
    ).__enter__()
    in_use = cache.in_use()
    for block, own in zip(blocks, tiles, strict=True):
        a, b = x1[block.rows], x2[block.columns]
        if in_use and (arrays := cache.get(_name(formula, block, a, b))):
            meter.skip(len(own))
            yield block, arrays
            continue
        began = time.monotonic()
        arrays = _assemble(formula, a.astype(np.float64), b.astype(np.float64), own, meter)
        # The one has the caller's work between blocks in it, and the other may have compiling.
        pace = min(meter.seconds_per_piece, (time.monotonic() - began) / len(own))
        slow = sum(part.nbytes for part in arrays) < KEEP_BELOW_BYTES_PER_SECOND * pace * len(own)
        if cache.writable and slow and pace * meter.total > KEEP_SECONDS:
            cache.put(_name(formula, block, a, b), arrays)
        yield block, arrays


def _name(formula: Formula, block: BlockIndex, a: np.ndarray, b: np.ndarray) -> str:
    return disk_cache.digest(formula.digest, block.mirrored, a, b)


def _assemble(
    formula: Formula, a: np.ndarray, b: np.ndarray, tiles: Sequence[BlockIndex], meter: Progress
) -> list[np.ndarray]:
    """A field with one axis is a diagonal, and follows the rows."""
    whole: list[np.ndarray] = []
    for (rows, columns, _), parts in in_turn(formula, a, b, tiles):
        whole = whole or [np.empty((len(a), len(b))[: p.ndim] + p.shape[2:]) for p in parts]
        for array, part in zip(whole, parts, strict=True):
            array[(rows, columns)[: part.ndim]] = part
            if tiles[0].mirrored and part.ndim > 1:
                array[columns, rows] = part.swapaxes(0, 1)
        meter.advance()
    return whole


def in_turn(
    formula: Formula, a: np.ndarray, b: np.ndarray, tiles: Sequence[BlockIndex]
) -> Iterator[tuple[BlockIndex, list[np.ndarray]]]:
    """Over this process's devices. Each works on one tile while the last is handed on."""
    running: collections.deque[tuple[BlockIndex, tuple[jax.Array, ...]]] = collections.deque()

    def collect() -> tuple[BlockIndex, list[np.ndarray]]:
        tile, parts = running.popleft()
        keep = tuple(map(slice, tile.shape))
        return tile, [np.asarray(part)[keep[: part.ndim]] for part in parts]

    devices = float64_devices()
    for tile, device in zip(tiles, itertools.cycle(devices)):
        running.append((tile, formula.tile(a[tile.rows], b[tile.columns], device)))
        if len(running) > len(devices):
            yield collect()
    while running:
        yield collect()
