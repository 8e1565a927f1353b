"""What every data source turns into."""

import dataclasses

import numpy as np

SPLITS = ("train", "test")


@dataclasses.dataclass(frozen=True)
class Split:
    """Points of the training or the test set.

    Attributes:
      x: `(N, features)` in float64, or images `(N, height, width, channels)` in float32.
      y: `(N, k)` in float64, the targets of the squared loss: real values, ±1 for two classes
        (−1 for the first), or one-hot rows minus `1/classes`.
      labels: `(N,)` indices into `Dataset.classes`; None for regression.
    """

    x: np.ndarray
    y: np.ndarray
    labels: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.x[rows], self.y[rows], None if self.labels is None else self.labels[rows])

    def order(self) -> np.ndarray:
        """The rows along one fixed direction in input space, then by target."""
        x = self.x.reshape(len(self), -1)
        direction = np.sin(np.arange(1, x.shape[1] + 1) ** 2)
        return np.lexsort((*self.y.T, np.einsum("ij,j->i", x, direction)))


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A training set and a test set, ready for both sides.

    Attributes:
      name: What the report calls the data: a generator's, a data set's or a file's name.
      targets: The names of the target columns.
      classes: The names of the classes; empty for regression.
      target_variance, noise_variance: The true variance of `y`, and of `y` given `x`, in the units
        of `Split.y`. Known only for jointly Gaussian data.
      target_mean, target_deviation: Where real targets were standardised, each was
        `mean + deviation · y`. Otherwise empty.
      notes: What the user should know about how the data was read.
    """

    train: Split
    test: Split
    name: str
    targets: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    target_variance: float | None = None
    noise_variance: float | None = None
    target_mean: tuple[float, ...] = ()
    target_deviation: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()

    def split(self, name: str) -> Split:
        return {"train": self.train, "test": self.test}[name]

    def one_hot(self, split: Split) -> np.ndarray:
        """`(N, classes)`. Real targets count as a single class."""
        if split.labels is None:
            return np.ones((len(split), 1))
        return np.eye(len(self.classes))[split.labels]

    def canonical(self) -> "Dataset":
        """The same data in `Split.order`. Seeded draws then ignore the order of a file's rows."""
        train, test = (split.take(split.order()) for split in (self.train, self.test))
        return dataclasses.replace(self, train=train, test=test)
