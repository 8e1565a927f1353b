"""One process's share of a symmetric kernel: some blocks of its upper triangle."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures

import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite.infinite.blocks import BlockIndex
from ntk_vs_finite.infinite.large.homes import BlockStore, Held
from ntk_vs_finite.infinite.large.source import Source
from ntk_vs_finite.runtime import job

log = logging.getLogger(__name__)


def dealt(layout: Sequence[BlockIndex], part: job.Part) -> list[BlockIndex]:
    """That part's blocks. Each, from the largest down, goes to whichever has the least so far."""
    loads, own = np.zeros(part.size), []
    for block in sorted(layout, key=lambda block: -np.prod(block.shape)):
        if (taker := loads.argmin()) == part.rank:
            own.append(block)
        loads[taker] += np.prod(block.shape)
    return own


class Share:
    """Those blocks of the kernel among `x`. The last of the `homes` is the host.

    What finds no room is fetched anew at each use.
    """

    def __init__(
        self,
        source: Source,
        x: np.ndarray,
        own: list[BlockIndex],
        dtype: DTypeLike,
        homes: list[BlockStore],
    ) -> None:
        self.source, self.x, self.dtype, self.host = source, x, np.dtype(dtype), homes[-1]
        self.missing: list[BlockIndex] = []
        placed: dict[BlockStore, list[BlockIndex]] = {home: [] for home in homes}
        self.nbytes = 0
        for at in own:
            size = self.dtype.itemsize * at.shape[0] * at.shape[1]
            devices = sorted(homes[:-1], key=lambda home: -home.room)
            if home := next((home for home in (*devices, self.host) if home.room >= size), None):
                home.room -= size
                self.nbytes += size
                placed[home].append(at)
            else:
                self.missing.append(at)
        if self.missing:
            log.warning(
                "%d of the kernel's %d blocks do not fit in memory. They are read from the run's "
                "folder or computed again at each pass, which is slow. More processes would help.",
                len(self.missing),
                len(own),
            )
        self.held = {
            home: list(home.take(source, x, patches, self.dtype))
            for home, patches in placed.items()
            if patches
        }

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """These blocks and their mirror images, times `(points, columns)` vectors."""
        return self._summed(lambda home, held: home.times(held, vectors))

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """Those rows of the kernel, with zeros where other processes have the blocks."""
        return self._summed(lambda home, held: home.rows(held, wanted, len(self.x)))

    def _summed(self, work: Callable[[BlockStore, Iterable[Held]], np.ndarray]) -> np.ndarray:
        """Each device works beside the host, which also takes the missing blocks."""
        devices = {home: held for home, held in self.held.items() if home is not self.host}
        fetched = self.host.take(self.source, self.x, self.missing, self.dtype)
        with futures.ThreadPoolExecutor() as pool:
            elsewhere = pool.map(work, devices.keys(), devices.values())
            here = work(self.host, itertools.chain(self.held.get(self.host, ()), fetched))
            return functools.reduce(np.add, elsewhere, here)
