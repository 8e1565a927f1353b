"""Which training points each update takes. Every member, width and twin takes the same ones."""

import abc
import dataclasses

import numpy as np

_STREAM = 0xBA7C4  # Sets these draws apart from the others that follow from `data.seed`.


class Batches(abc.ABC):
    size: int

    @abc.abstractmethod
    def rows(self, start: int, stop: int) -> np.ndarray:
        """`(stop − start, size)`: those of the updates from step `start` to step `stop`."""

    @property
    def curvature_rows(self) -> np.ndarray:
        """Those whose largest curvature sizes the steps."""
        return self.rows(0, 36)


class GivenBatches(Batches):
    """Those that a user's own loop took."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self.size = rows.astype(np.int32), rows.shape[1]

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop]


@dataclasses.dataclass(frozen=True)
class Shuffled(Batches):
    """Consecutive slices of an endless row of permutations. A slice of two may repeat a point."""

    size: int
    points: int
    seed: int

    def rows(self, start: int, stop: int) -> np.ndarray:
        first, offset = divmod(start * self.size, self.points)
        epochs = range(first, stop * self.size // self.points + 1)
        # RandomState is frozen, so a run resumes on the same batches under any NumPy.
        streams = (np.random.RandomState([self.seed, _STREAM, epoch]) for epoch in epochs)
        row = np.concatenate([stream.permutation(self.points) for stream in streams])
        taken = row[offset : offset + (stop - start) * self.size]
        return taken.reshape(stop - start, self.size).astype(np.int32)
