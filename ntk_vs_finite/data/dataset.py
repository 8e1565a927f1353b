"""The prepared training and test sets, which the rest of the package works with."""

import dataclasses

import numpy as np

SPLITS = ("train", "test")


@dataclasses.dataclass(frozen=True)
class Split:
    """The points of a training set or of a test set.

    Attributes:
      x: The inputs: `(points, features)` in float64, or images `(points, height, width, channels)`
        in float32. For a user's own module they may be sequences, `(points, time, features)`.
      y: The targets of the squared loss, `(points, outputs)` in float64. They are real values for
        regression, ±1 for two classes (−1 for the first), and otherwise one-hot rows minus
        `1/classes`.
      labels: Each point's index into `Dataset.classes`, `(points,)`. It is None for regression.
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
        """Returns the labels of `split` as 0/1 rows, `(points, classes)`.

        Regression counts as having a single class, and gives one column of ones.
        """
        if split.labels is None:
            return np.ones((len(split), 1))
        return np.eye(len(self.classes))[split.labels]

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
