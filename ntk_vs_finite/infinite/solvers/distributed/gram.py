"""A kernel on the training points as a linear operator, spread over the processes of a job.

The matrix is cut into rectangular blocks, and each process holds a share of them. The job holds one
such matrix at a time. A process keeps its share in this module until another matrix is needed, or
until `release` is called.
"""

import dataclasses
import functools
import logging
import socket

import numpy as np

from ntk_vs_finite.infinite.kernels import Field, Kernel, blocks
from ntk_vs_finite.infinite.kernels.blocks import BlockSource
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.distributed import block_stores
from ntk_vs_finite.infinite.solvers.distributed.share import KernelShare
from ntk_vs_finite.runtime import host, job
from ntk_vs_finite.store import disk_cache

log = logging.getLogger(__name__)

DOUBLE_POINTS = 2**15  # A kernel on more points than this is held in float32.
WORTH_KEEPING_SECONDS = 1.0  # A product that takes longer is saved until the table is written.

# This process's share of the held matrix, by the matrix's digest and the number of shares.
_held: dict[tuple[str, int], KernelShare] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Gram:
    """The Gram matrix of a kernel. Its blocks are computed when it is first multiplied.

    Attributes:
      kernel: The infinite network.
      x: The training inputs, `(points, *input shape)`. Repeated ones are held only once.
      field: Which of its two kernels, `nngp` or `ntk`.
    """

    kernel: Kernel
    x: np.ndarray
    field: Field

    @functools.cached_property
    def source(self) -> BlockSource:
        """The object that computes this matrix one rectangular block at a time."""
        return self.kernel.block_source(self.x, self.field)

    @functools.cached_property
    def digest(self) -> str:
        """Identifies the matrix, and the precision in which it is held."""
        return disk_cache.digest(self.kernel.cache_key(self.x, self.field), self._dtype.name)

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        """Its diagonal, `(points,)`."""
        return self.kernel.diagonal(self.x, self.field)

    def times(self, vectors: np.ndarray, rough: bool = False, keep: bool = True) -> np.ndarray:
        """Returns the matrix times `(points, columns)` vectors.

        Args:
          vectors: In float64.
          rough: Whether to multiply in the precision of the blocks, which may be float32.
          keep: Whether to save a slow product in the cache. A solver whose job was killed and
            started again can then retrace its steps without computing the kernel.
        """
        index = self._distinct[1]
        summed = self._sum_repeats(vectors).astype(self._dtype if rough else np.float64)

        def name() -> str:
            return disk_cache.digest(self.digest, summed)

        def multiply() -> np.ndarray:
            return blocks.sum_of_parts(job.on_all(_times, summed))

        cache = self.kernel.cache.unfinished if keep else disk_cache.NO_CACHE
        if not self._is_held:
            if cache.in_use() and (saved := cache.get(name())):
                return saved[0][index]
            self._hold()
        return cache.remember(name, multiply, WORTH_KEEPING_SECONDS)[index]

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """Returns the rows with those indices from the held blocks, `(len(wanted), points)`."""
        if not self._is_held:
            self._hold()
        index = self._distinct[1]
        return blocks.sum_of_parts(job.on_all(_rows, index[wanted]))[:, index]

    def cross_times(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Returns the kernel between other points `x` and the training points, times the vectors.

        That kernel is computed afresh in float64, and is never held.
        """
        used = np.flatnonzero(vectors.any(axis=1))
        if not len(used):
            return np.zeros((len(x), vectors.shape[1]))
        # Unless most rows are zero we take them all, so that cached blocks can be used.
        rows = used if 2 * len(used) < len(self.x) else slice(None)
        return self.kernel.cache.unfinished.remember(
            lambda: disk_cache.digest(self.digest, x, vectors),
            lambda: self.source.product(x, self.x[rows], vectors[rows]),
            10 * WORTH_KEEPING_SECONDS,
        )

    def reachable_part(self, vectors: np.ndarray) -> np.ndarray:
        """Removes from `(points, columns)` vectors what training can obviously never fit.

        The result is equal on equal inputs, and is zero at a point where the kernel is zero.
        """
        index = self._distinct[1]
        means = self._sum_repeats(vectors) / np.bincount(index)[:, None]
        return means[index] * (self.diagonal > 0)[:, None]

    @functools.cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return blocks.distinct_rows(self.x)

    @property
    def _is_held(self) -> bool:
        return (self.digest, job.available_processes()) in _held

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(np.float64 if len(self.x) <= DOUBLE_POINTS else np.float32)

    def _sum_repeats(self, vectors: np.ndarray) -> np.ndarray:
        """Adds up the rows of equal inputs, which leaves one row for each distinct input."""
        first, index = self._distinct
        summed, repeats = vectors[first], np.flatnonzero(first[index] != np.arange(len(index)))
        np.add.at(summed, index[repeats], vectors[repeats])
        return summed

    def _hold(self) -> None:
        """Has every process compute and keep its share, in place of any other matrix."""
        release()
        x = self.x[self._distinct[0]]
        machines, free = zip(*job.on_all(_machine), strict=True)
        # Processes on one machine share its memory, and the first also holds the solver's vectors.
        vector_bytes = memory.iterative_bytes(len(x))
        rooms = [
            (0.95 * nbytes - vector_bytes * (machine == machines[0])) / machines.count(machine)
            for machine, nbytes in zip(machines, free, strict=True)
        ]
        sizes = job.on_all(_build, self.digest, self.source, x, self._dtype, rooms)
        if len(sizes) > 1:
            shares = ", ".join(f"{size / 1e6:,.4g}" for size in sizes)
            log.info("The processes hold %s MB of the kernel.", shares)


def release() -> None:
    """Frees the memory of the matrix that the job holds, if any, on every process."""
    if _held:
        job.on_all(_drop)


# Every process of the job runs the functions below, through `job.on_all`.


def _machine(part: job.Part) -> tuple[str, float]:
    return socket.gethostname(), host.free_memory()


def _drop(part: job.Part) -> None:
    _held.clear()


def _build(
    part: job.Part,
    digest: str,
    source: BlockSource,
    x: np.ndarray,
    dtype: np.dtype,
    rooms: list[float],
) -> int:
    _held.clear()
    assigned = blocks.assigned_to(part, source.layout(len(x)))
    share = KernelShare(source, x, assigned, dtype, block_stores.available(rooms[part.rank]))
    _held[digest, part.size] = share
    return share.nbytes


def _times(part: job.Part, vectors: np.ndarray) -> np.ndarray:
    [share] = _held.values()
    return share.times(vectors)


def _rows(part: job.Part, wanted: np.ndarray) -> np.ndarray:
    [share] = _held.values()
    return share.rows(wanted)
