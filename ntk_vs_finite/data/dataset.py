"""The prepared training and test sets, which the rest of the package works with."""

import dataclasses
import hashlib
from typing import Any, NamedTuple, Self

import numpy as np

from ntk_vs_finite.data.tokens import ids

SPLITS = ("train", "test")
UNSEEN = -1  # In a prefix, this stands at the positions that the prediction may not look at.


def as_inputs(x: np.ndarray) -> np.ndarray:
    """Returns inputs in the type that networks take: int32 for token ids, and otherwise float32."""
    return x.astype(np.float32 if x.dtype.kind == "f" else np.int32, copy=False)


def prefixes(x: Any, last: np.ndarray) -> Any:
    """Returns `(n, positions)` token ids with `UNSEEN` after each row's position `last`, `(n,)`."""
    return x.__array_namespace__().where(np.arange(x.shape[1]) <= last[:, None], x, UNSEEN)


def prediction_rows(points: np.ndarray, each: int) -> np.ndarray:
    """Turns `(..., n)` indices of points into those of their rows in `Dataset.by_prediction`.

    Each point makes `each` predictions, so the result is `(..., n · each)`.
    """
    rows = points[..., None] * each + np.arange(each, dtype=points.dtype)
    return rows.reshape(*points.shape[:-1], points.shape[-1] * each)


class Sequences(NamedTuple):
    """Sequences of token ids `x`, and the id after each in `y`. Both are `(..., positions)`."""

    x: Any
    y: Any

    def take(self, rows: Any) -> "Sequences":
        """Returns the sequences with these indices. Both arrays start with the axes of `rows`."""
        return Sequences(self.x[rows], self.y[rows])


@dataclasses.dataclass(frozen=True)
class Corpus:
    """All the training sequences of a text that is too long for the networks to be measured on.

    Attributes:
      size: The number of sequences.
      digest: A hash of their tokens.
      sequences: The tokens. A run's folder does not store them, so this is None in its copy.
    """

    size: int
    digest: str
    sequences: Sequences | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def from_sequences(cls, sequences: Sequences) -> Self:
        """Counts and hashes the sequences."""
        digest = hashlib.sha256()
        for array in sequences:
            digest.update(np.ascontiguousarray(array).data)
        return cls(len(sequences.x), digest.hexdigest(), sequences)


@dataclasses.dataclass(frozen=True)
class Split:
    """The points of a training set or of a test set.

    Attributes:
      x: The inputs: `(points, features)` in float64, or images `(points, height, width, channels)`
        in float32. For a user's own module they may be sequences, `(points, time, features)`.
        Token ids are `(points, positions)` in int32.
      y: The targets of the squared loss, `(points, outputs)` in float64. They are real values for
        regression, ±1 for two classes (−1 for the first), and otherwise one-hot rows minus
        `1/classes`. For next-token prediction they equal `labels`.
      labels: Each point's index into `Dataset.classes`, `(points,)`. It is None for regression.
        For next-token prediction it is the id of the next token, `(points, positions)`.
    """

    x: np.ndarray
    y: np.ndarray
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> "Split":
        """Returns the points whose indices are in the one-dimensional array `rows`."""
        return Split(self.x[rows], self.y[rows], None if self.labels is None else self.labels[rows])

    def order(self) -> np.ndarray:
        """Returns the `(points,)` indices that sort the points by their contents.

        Points are sorted by their projection on one fixed direction in input space, and ties by
        their targets. The sorted points are thus the same whatever order they came in.
        """
        x = self.x.reshape(len(self), -1)
        direction = np.sin(np.arange(1, x.shape[1] + 1) ** 2)
        return np.lexsort((*self.y.T, np.einsum("ij,j->i", x, direction)))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A training set and a test set, ready for the finite networks and for their limit.

    Attributes:
      train: The training set.
      test: The test set.
      name: What the report calls the data: the name of a generator, a data set or a file.
      targets: The names of the target columns.
      classes: The names of the classes. It is empty for regression.
      vocabulary: What each token id stands for, if the inputs are token ids, and otherwise empty.
        For a text these are its characters, and for an array of ids the ids written as numbers.
      corpus: The sequences that training draws its batches from, if `train` is only a sample of
        them. Otherwise it is None.
      target_variance: The true variance of `Split.y`. It is known only for jointly Gaussian data.
      noise_variance: The true variance of `Split.y` given `x`, known for the same data.
      target_mean: The mean that was subtracted from each real target. It is empty unless the
        targets were standardised.
      target_deviation: The standard deviation by which each was then divided, so that a target in
        its original units is `target_mean + target_deviation · y`.
      notes: Sentences that tell the user of any doubtful choice made in reading the data.
      added_channel_axis: Whether the source's inputs had three axes, and were given a last one of
        size 1. A folder's copy has the shape that its networks take, so there it is False.
    """

    train: Split
    test: Split
    name: str
    targets: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] = ()
    corpus: Corpus | None = None
    target_variance: float | None = None
    noise_variance: float | None = None
    target_mean: tuple[float, ...] = ()
    target_deviation: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    added_channel_axis: bool = False

    def split(self, name: str) -> Split:
        """Returns the split called `name`, which is "train" or "test"."""
        return {"train": self.train, "test": self.test}[name]

    def one_hot(self, split: Split) -> np.ndarray:
        """Returns the labels of `split` as 0/1 rows, `(*labels.shape, classes)`.

        Regression counts as having a single class, and gives one column of ones.
        """
        if split.labels is None:
            return np.ones((len(split), 1))
        return (split.labels[..., None] == np.arange(len(self.classes))).astype(np.float64)

    @property
    def context(self) -> int:
        """The number of positions in a sequence for next-token prediction, and otherwise 0."""
        labels = self.train.labels
        return labels.shape[1] if labels is not None and labels.ndim == 2 else 0

    @property
    def train_predictions(self) -> int:
        """The number of predictions in all the data that the networks train on."""
        return (self.corpus.size if self.corpus else len(self.train)) * (self.context or 1)

    @property
    def test_predictions(self) -> int:
        """The number of predictions that a network makes on the test set."""
        return len(self.test) * (self.context or 1)

    def by_prediction(self) -> "Dataset":
        """Returns the data with one point for each prediction, as the networks' outputs are stored.

        That changes only the data of next-token prediction, which becomes classification. Each
        position of each sequence in turn is then a point. Its class is the next token, and its
        input is the prefix up to that position, followed by `UNSEEN`.
        """
        if not (positions := self.context):
            return self

        def as_points(split: Split) -> Split:
            sequences, last = np.divmod(np.arange(split.y.size), positions)
            y = self.one_hot(split).reshape(split.y.size, -1) - 1 / len(self.classes)
            return Split(prefixes(split.x[sequences], last), y, split.y.ravel())

        corpus = self.corpus and Corpus(self.train_predictions, self.corpus.digest)
        train, test = as_points(self.train), as_points(self.test)
        return dataclasses.replace(self, train=train, test=test, corpus=corpus)

    def with_vocabulary_size(self, size: int) -> "Dataset":
        """Returns next-token data with further ids that never occur, up to `size` in all."""
        if not self.context or size <= len(self.vocabulary):
            return self
        vocabulary = self.vocabulary + ids.numbered_vocabulary(size)[len(self.vocabulary) :]
        return dataclasses.replace(self, classes=vocabulary, vocabulary=vocabulary)

    def without_added_axis(self) -> "Dataset":
        """Returns the data with its inputs in the shape that the source gave them."""
        if not self.added_channel_axis:
            return self
        train, test = (dataclasses.replace(s, x=s.x[..., 0]) for s in (self.train, self.test))
        return dataclasses.replace(self, train=train, test=test, added_channel_axis=False)

    def canonical(self) -> "Dataset":
        """Returns the same data with each split sorted by `Split.order`.

        Seeded choices of rows, such as batches, then do not depend on the order of a file's rows.
        """
        train, test = (split.take(split.order()) for split in (self.train, self.test))
        return dataclasses.replace(self, train=train, test=test)
