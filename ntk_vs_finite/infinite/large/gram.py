"""A kernel on the training points as an operator, spread over the processes of a job."""

import dataclasses
import functools
import logging
import socket

import numpy as np

from ntk_vs_finite.infinite import blocks, kernels, memory
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.large import homes, share
from ntk_vs_finite.infinite.large.share import Share
from ntk_vs_finite.infinite.large.source import Source
from ntk_vs_finite.models.layers import Layer
from ntk_vs_finite.runtime import host, job
from ntk_vs_finite.store import disk_cache

log = logging.getLogger(__name__)

DOUBLE_POINTS = 2**15  # A kernel on more points is held in float32.
WORTH_KEEPING = 1.0  # Seconds, of a product that is kept until the table is written.

# This process's share of the one kernel that the job holds, by its digest and the number of shares.
_held: dict[tuple[str, int], Share] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Gram:
    """The `field`, `ntk` or `nngp`, among the points `x`. It is computed when first multiplied."""

    network: AnalyticKernel
    x: np.ndarray
    field: str

    @functools.cached_property
    def source(self) -> Source:
        return source_of(self.network, self.network.model.layers, self.field, self.x)

    @functools.cached_property
    def digest(self) -> str:
        return disk_cache.digest(self.source.formula.digest, self.field, self.x, self._dtype.name)

    @functools.cached_property
    def diagonal(self) -> np.ndarray:
        return diagonal(self.source, self.x)

    def times(self, vectors: np.ndarray, rough: bool = False, keep: bool = True) -> np.ndarray:
        """`(N, columns)` into the same. A `rough` product has the precision of the blocks.

        Unless told not to `keep` it, a slow one is kept, so that a solver which is run again after
        a kill retraces its steps without the kernel.
        """
        first, index = self._distinct
        summed = self._summed(vectors).astype(self._dtype if rough else np.float64)

        def name() -> str:
            return disk_cache.digest(self.digest, summed)

        cache = self.network.cache.unfinished if keep else disk_cache.NO_CACHE
        if not self._is_held:  # A run that resumes may never need the kernel itself.
            if cache.in_use() and (found := cache.get(name())):
                return found[0][index]
            self._hold(self.x[first])
        product = cache.remember(name, lambda: _sum(job.on_all(_times, summed)), WORTH_KEEPING)
        return product[index]

    def rows(self, wanted: np.ndarray) -> np.ndarray:
        """`(len(wanted), N)`, from the blocks."""
        first, index = self._distinct
        if not self._is_held:
            self._hold(self.x[first])
        return _sum(job.on_all(_rows, index[wanted]))[:, index]

    def times_from(self, x: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The kernel between other points `x` and these, times `vectors`. It is never held."""
        used = np.flatnonzero(vectors.any(axis=1))
        if not len(used):
            return np.zeros((len(x), vectors.shape[1]))
        rows = used if 2 * len(used) < len(self.x) else slice(None)  # All share their kept blocks.
        train, own = self.x[rows], vectors[rows]
        return self.network.cache.unfinished.remember(
            lambda: disk_cache.digest(self.digest, x, vectors),
            lambda: _sum(job.on_all(_times_from, self.source, x, train, own)),
            10 * WORTH_KEEPING,
        )

    def movable(self, vectors: np.ndarray) -> np.ndarray:
        """Their part that training can reach: equal on equal inputs, and 0 where the kernel is."""
        _, index = self._distinct
        means = self._summed(vectors) / np.bincount(index)[:, None]
        return means[index] * (self.diagonal > 0)[:, None]

    @functools.cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        return kernels.distinct(self.x)

    @property
    def _is_held(self) -> bool:
        return (self.digest, job.available_processes()) in _held

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(np.float64 if len(self.x) <= DOUBLE_POINTS else np.float32)

    def _summed(self, vectors: np.ndarray) -> np.ndarray:
        """Over equal inputs."""
        first, index = self._distinct
        summed, repeats = vectors[first], np.flatnonzero(first[index] != np.arange(len(index)))
        np.add.at(summed, index[repeats], vectors[repeats])
        return summed

    def _hold(self, x: np.ndarray) -> None:
        release()
        machines, free = zip(*job.on_all(_machine), strict=True)
        # Processes on one machine share its memory, and the first also holds the solver's vectors.
        vectors = memory.iterative_bytes(len(x))
        spare = [vectors * (machine == machines[0]) for machine in machines]
        rooms = [
            (0.95 * own - less) / machines.count(machine)
            for machine, own, less in zip(machines, free, spare, strict=True)
        ]
        sizes = job.on_all(_build, self.digest, self.source, x, self._dtype, rooms)
        if len(sizes) > 1:
            shares = ", ".join(f"{size / 1e6:,.4g}" for size in sizes)
            log.info("The processes hold %s MB of the kernel.", shares)


def release() -> None:
    """Frees the memory of the kernel that the job holds, if any."""
    if _held:
        job.on_all(_drop)


def source_of(
    network: AnalyticKernel, layers: tuple[Layer, ...], field: str, x: np.ndarray
) -> Source:
    """After those layers, for training points `x`."""
    return Source(network.bulk_formula(layers, field, x), field, network.cache)


def diagonal(source: Source, x: np.ndarray) -> np.ndarray:
    """`(points, ...)`, from the tiles along the diagonal."""
    size = source.formula.size
    edges = [slice(i, min(i + size, len(x))) for i in range(0, len(x), size)]
    tiles = source.compute(x, x, [blocks.BlockIndex(edge, edge) for edge in edges])
    return np.concatenate([np.einsum("ii...->i...", tile).copy() for _, tile in tiles])


def between(
    source: Source, x1: np.ndarray, x2: np.ndarray, positions: np.ndarray | None = None
) -> np.ndarray:
    """`(len(x1), len(x2))`. Where the kernel has positions, each row is taken at its own."""
    positions = np.zeros(len(x1), int) if positions is None else positions
    return _sum(job.on_all(_between, source, x1, x2, positions))


def _sum(parts: list[np.ndarray]) -> np.ndarray:
    return functools.reduce(np.add, parts)


# What each process does.


def _machine(part: job.Part) -> tuple[str, float]:
    return socket.gethostname(), host.free_memory()


def _drop(part: job.Part) -> None:
    _held.clear()


def _build(
    part: job.Part, name: str, source: Source, x: np.ndarray, dtype: np.dtype, rooms: list[float]
) -> int:
    _held.clear()
    own = share.dealt(blocks.layout(source.formula, len(x)), part)
    _held[name, part.size] = Share(source, x, own, dtype, homes.at_hand(rooms[part.rank]))
    return _held[name, part.size].nbytes


def _times(part: job.Part, vectors: np.ndarray) -> np.ndarray:
    [own] = _held.values()
    return own.times(vectors)


def _rows(part: job.Part, wanted: np.ndarray) -> np.ndarray:
    [own] = _held.values()
    return own.rows(wanted)


def _times_from(
    part: job.Part, source: Source, x: np.ndarray, train: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(x), vectors.shape[1]))
    own = share.dealt(blocks.layout(source.formula, len(x), len(train)), part)
    for at, block in source.compute(x, train, own):
        result[at.rows] += block @ vectors[at.columns]
    return result


def _between(
    part: job.Part, source: Source, x1: np.ndarray, x2: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(x1), len(x2)))
    own = share.dealt(blocks.layout(source.formula, len(x1), len(x2)), part)
    for at, block in source.compute(x1, x2, own):
        by_position = block.reshape(*at.shape, -1)
        result[at.rows, at.columns] = by_position[np.arange(len(block)), :, positions[at.rows]]
    return result
