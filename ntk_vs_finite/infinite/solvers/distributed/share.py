"""One process's share of a symmetric kernel: some blocks of its upper triangle.

A kernel matrix that is too large for one process is cut into rectangular blocks, which are divided
among the processes of a job. Adding up the results of all processes gives the result for the whole
matrix.
"""

import functools
import itertools
import logging
from collections.abc import Callable, Iterable
from concurrent import futures

import numpy as np
from numpy.typing import DTypeLike

from ntk_vs_finite.infinite.kernels.blocks import BlockIndex, BlockSource
from ntk_vs_finite.infinite.solvers.distributed.block_stores import BlockStore, HeldBlock

log = logging.getLogger(__name__)


class KernelShare:
    """Computes some blocks of a kernel, and holds them on the accelerators and then on the host.

    A block that finds no room is computed again at each use.

    Args:
      source: Computes the blocks.
      x: The points of the kernel's rows and columns.
      assigned: The positions of the blocks that this process is responsible for.
      dtype: The precision in which to hold them.
      stores: The memories that may hold blocks: one for each accelerator, and last the host's.

    Attributes:
      nbytes: The size of the blocks that are held.
      held: Those blocks, by their store.
      missing: The blocks that found no room.
    """

    def __init__(
        self,
        source: BlockSource,
        x: np.ndarray,
        assigned: list[BlockIndex],
        dtype: DTypeLike,
        stores: list[BlockStore],
    ) -> None:
        self.source, self.x, self.dtype, self.host = source, x, np.dtype(dtype), stores[-1]
        self.missing: list[BlockIndex] = []
        self.nbytes = 0
        placed: dict[BlockStore, list[BlockIndex]] = {store: [] for store in stores}
        for at in assigned:
            size = self.dtype.itemsize * at.shape[0] * at.shape[1]
            preferred = (*sorted(stores[:-1], key=lambda store: -store.free_bytes), self.host)
            if store := next((store for store in preferred if store.free_bytes >= size), None):
                store.free_bytes -= size
                self.nbytes += size
                placed[store].append(at)
            else:
                self.missing.append(at)
        if self.missing:
            log.warning(
                "%d of the kernel's %d blocks do not fit in memory. They are read from the run's "
                "folder or computed again at each pass, which is slow. More processes would help.",
                len(self.missing),
                len(assigned),
            )
        self.held = {
            store: list(store.load(source, x, wanted, self.dtype))
            for store, wanted in placed.items()
            if wanted
        }

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Returns this process's term of `kernel @ vectors`.

        Both `vectors` and the result are `(points, columns)`. A block off the diagonal also counts
        as its transpose, in the lower triangle.
        """
        return self._sum_over_stores(lambda store, held: store.times(held, vectors))

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """Returns the kernel's rows with the indices `wanted`, as `(len(wanted), points)`.

        The entries that lie in other processes' blocks are zero.
        """
        return self._sum_over_stores(lambda store, held: store.rows(held, wanted, len(self.x)))

    def _sum_over_stores(
        self, work: Callable[[BlockStore, Iterable[HeldBlock]], np.ndarray]
    ) -> np.ndarray:
        """Runs `work` on all stores at once. The host also takes the missing blocks."""
        devices = {store: held for store, held in self.held.items() if store is not self.host}
        recomputed = self.host.load(self.source, self.x, self.missing, self.dtype)
        with futures.ThreadPoolExecutor() as pool:
            on_devices = pool.map(work, devices.keys(), devices.values())
            on_host = work(self.host, itertools.chain(self.held.get(self.host, ()), recomputed))
            return functools.reduce(np.add, on_devices, on_host)
