"""Kernel matrices, and the blocks into which a large one is cut."""

import abc
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.runtime import job

Field = Literal["nngp", "ntk"]
FIELDS: tuple[Field, Field] = ("nngp", "ntk")


class KernelMatrices(NamedTuple):
    """Both kernels between some points and the training points.

    Attributes:
      nngp, ntk: `(points, training points)` each.
      variance: `(points,)`, the NNGP kernel between each point and itself.
    """

    nngp: np.ndarray
    ntk: np.ndarray
    variance: np.ndarray


def distinct_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the repeated entries along the first axis of `x`.

    Returns:
      `first`, the row at which each distinct entry first stands, and `index`, each row's position
      in `first`. So `x[first][index]` equals `x`.
    """
    seen: dict[bytes, int] = {}
    # Adding zero turns −0.0 into 0.0, which has other bytes.
    index = np.array([seen.setdefault((row + 0.0).tobytes(), len(seen)) for row in x])
    return np.unique(index, return_index=True)[1], index


def copy_repeated_inputs(
    train_x: np.ndarray, test_x: np.ndarray, train: Sequence[np.ndarray], test: Sequence[np.ndarray]
) -> None:
    """Gives each test point that is also a training point exactly that point's values.

    The arrays of `test` are changed in place, from the matching arrays of `train`. Otherwise
    rounding would leave such a point a small variance after training has fitted it.
    """
    first, index = distinct_rows(np.concatenate([train_x, test_x]))
    source = first[index[len(train_x) :]]
    repeated = source < len(train_x)
    for train_values, test_values in zip(train, test, strict=True):
        test_values[repeated] = train_values[source[repeated]]


class BlockIndex(NamedTuple):
    """The position of a block in a kernel matrix.

    Attributes:
      rows, columns: The part of the matrix that it covers.
      on_diagonal: Whether it lies on the diagonal of a symmetric matrix, and so is symmetric too.
    """

    rows: slice
    columns: slice
    on_diagonal: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of its rows and columns."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


def cut(rows: int, columns: int, side: int, symmetric: bool) -> list[BlockIndex]:
    """Returns blocks of at most `side` that cover a matrix, or a symmetric one's upper triangle."""
    return [
        BlockIndex(
            slice(i, min(i + side, rows)), slice(j, min(j + side, columns)), symmetric and i == j
        )
        for i in range(0, rows, side)
        for j in range(i if symmetric else 0, columns, side)
    ]


def assigned_to(part: job.Part, layout: Sequence[BlockIndex]) -> list[BlockIndex]:
    """Returns the blocks of `layout` that fall to one process of a job.

    From the largest down, each block goes to the process that has the fewest entries so far.
    """
    loads, assigned = np.zeros(part.size), []
    for block in sorted(layout, key=lambda block: -np.prod(block.shape)):
        if (rank := loads.argmin()) == part.rank:
            assigned.append(block)
        loads[rank] += np.prod(block.shape)
    return assigned


class BlockSource(abc.ABC):
    """Computes one kernel a block at a time, for work that never holds the whole matrix.

    It is sent to the other processes of a job, so it must pickle. Inputs have the shape
    `(points, *input shape)`. The kernel of a convolutional hidden layer has further axes after its
    two axes of points, for the positions in the image.
    """

    @property
    @abc.abstractmethod
    def side(self) -> int:
        """The most rows, and the most columns, of a block."""

    @abc.abstractmethod
    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
    ) -> Iterator[tuple[BlockIndex, np.ndarray]]:
        """Yields the wanted blocks of the kernel between `x1` and `x2`, in order and in float64."""

    def compute_on_device(self, x: np.ndarray, wanted: Sequence[BlockIndex]) -> Iterator[jax.Array]:
        """Yields blocks of the kernel among `x` on JAX's default device, each `(side, side)`.

        A smaller block is padded with other entries of the kernel. Call it with float64 enabled.
        """
        for _, block in self.compute(x, x, wanted):
            yield jnp.asarray(np.pad(block, [(0, self.side - n) for n in block.shape], mode="wrap"))

    def uncached(self) -> "BlockSource":
        """Returns a source that saves nothing to disk, for blocks that will not be needed again."""
        return self

    def layout(self, rows: int, columns: int | None = None) -> list[BlockIndex]:
        """Returns the blocks of a matrix. Without `columns` it is square and symmetric."""
        return cut(rows, columns or rows, self.side, columns is None)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        """Returns the kernel between each point and itself, `(points, *positions)`."""
        side = self._diagonal_side
        edges = [slice(i, min(i + side, len(x))) for i in range(0, len(x), side)]
        computed = self.compute(x, x, [BlockIndex(edge, edge) for edge in edges])
        return np.concatenate([np.einsum("ii...->i...", block).copy() for _, block in computed])

    def matrix(
        self, x1: np.ndarray, x2: np.ndarray, positions: np.ndarray | None = None
    ) -> np.ndarray:
        """Returns the kernel between two sets of points, computed by all processes of the job.

        Args:
          x1, x2: The points of the rows and of the columns.
          positions: For a kernel that has positions, `(len(x1),)`: the one to take in each row.
        """
        positions = np.zeros(len(x1), int) if positions is None else positions
        return sum_of_parts(job.on_all(_matrix_part, self, x1, x2, positions))

    def product(self, x1: np.ndarray, x2: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Returns `matrix(x1, x2) @ vectors` without holding the matrix."""
        return sum_of_parts(job.on_all(_product_part, self, x1, x2, vectors))

    @property
    def _diagonal_side(self) -> int:
        """The side of the blocks that are computed only for their diagonal."""
        return min(self.side, 128)


def sum_of_parts(parts: list[np.ndarray]) -> np.ndarray:
    """Adds up the arrays that the processes of a job return. A single one is not copied."""
    return functools.reduce(np.add, parts)


def _matrix_part(
    part: job.Part, source: BlockSource, x1: np.ndarray, x2: np.ndarray, positions: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(x1), len(x2)))
    for at, block in source.compute(x1, x2, assigned_to(part, source.layout(len(x1), len(x2)))):
        by_position = block.reshape(*at.shape, -1)
        result[at.rows, at.columns] = by_position[np.arange(len(block)), :, positions[at.rows]]
    return result


def _product_part(
    part: job.Part, source: BlockSource, x1: np.ndarray, x2: np.ndarray, vectors: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(x1), vectors.shape[1]))
    for at, block in source.compute(x1, x2, assigned_to(part, source.layout(len(x1), len(x2)))):
        result[at.rows] += block @ vectors[at.columns]
    return result
