"""The minibatches of a run. All of its networks, and their limits, train on the same ones."""

import abc
import dataclasses

import numpy as np

from ntk_vs_finite.data.dataset import prediction_rows

_STREAM = 0xBA7C4  # Separates the batches' random stream from others seeded by `data.seed`.


class Batches(abc.ABC):
    """A fixed sequence of minibatches, one for each update.

    Attributes:
      size: The number of training points in each batch.
    """

    size: int

    @abc.abstractmethod
    def rows(self, start: int, stop: int) -> np.ndarray:
        """Returns the batches of the updates that lead from step `start` to step `stop`.

        Returns:
          Row indices into the training set, `(stop − start, size)`.
        """

    @property
    def curvature_rows(self) -> np.ndarray:
        """The first 36 batches. The largest curvature among them sets the learning rate."""
        return self.rows(0, 36)


class GivenBatches(Batches):
    """The batches that a user's own training loop took, as `(steps, size)` row indices."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self.size = rows.astype(np.int32), rows.shape[1]

    def rows(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop]


@dataclasses.dataclass(frozen=True)
class Independent(Batches):
    """Batches that are drawn with replacement, which takes no memory for a corpus of any size.

    Attributes:
      size: The number of sequences in each batch.
      points: The number of sequences in the corpus.
      seed: Fixes every batch.
    """

    size: int
    points: int
    seed: int

    def rows(self, start: int, stop: int) -> np.ndarray:
        streams = (np.random.RandomState([self.seed, _STREAM, step]) for step in range(start, stop))
        rows = [stream.randint(self.points, size=self.size) for stream in streams]
        return np.array(rows, np.int32).reshape(stop - start, self.size)


@dataclasses.dataclass(frozen=True)
class ByPrediction(Batches):
    """Batches of sequences, as the rows of `Dataset.by_prediction` that they cover.

    Attributes:
      size: The number of predictions in each batch.
      sequences: The batches of sequences.
    """

    size: int
    sequences: Batches

    def rows(self, start: int, stop: int) -> np.ndarray:
        return prediction_rows(self.sequences.rows(start, stop), self.size // self.sequences.size)


@dataclasses.dataclass(frozen=True)
class Shuffled(Batches):
    """Batches that go through the training set in a new random order in each epoch.

    The epochs are joined end to end, so a batch that spans two of them may hold a point twice.

    Attributes:
      size: The number of points in each batch.
      points: The size of the training set.
      seed: Fixes the order of every epoch.
    """

    size: int
    points: int
    seed: int

    def rows(self, start: int, stop: int) -> np.ndarray:
        first_epoch, offset = divmod(start * self.size, self.points)
        epochs = range(first_epoch, stop * self.size // self.points + 1)
        # RandomState is frozen, so a run resumes on the same batches under any NumPy.
        streams = (np.random.RandomState([self.seed, _STREAM, epoch]) for epoch in epochs)
        order = np.concatenate([stream.permutation(self.points) for stream in streams])
        taken = order[offset : offset + (stop - start) * self.size]
        return taken.reshape(stop - start, self.size).astype(np.int32)
