"""The interface of a kernel.

An infinitely wide network is described by two kernels. The NNGP kernel `K` is the covariance of
its initial outputs, and the neural tangent kernel (NTK) `Θ` says how training moves them. Each is
the same for every output, and different outputs are independent. The solvers see a network only
through this interface, so they work for any model that has a `Kernel`.
"""

import abc
import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.gibbs_limit import LayerInformation
from ntk_vs_finite.infinite.kernels.blocks import (
    FIELDS,
    BlockIndex,
    BlockSource,
    Field,
    KernelMatrices,
    distinct_rows,
)
from ntk_vs_finite.infinite.kernels.prior import Prior
from ntk_vs_finite.infinite.solution import SplitOutputs
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache

_PROBE_POINTS = 32  # How many points stand for all when a kernel is timed or given its cache key.


@dataclasses.dataclass(frozen=True)
class Kernel(abc.ABC):
    """The NNGP kernel and the NTK of one model at infinite width.

    To add a kernel, subclass this, write `why_not` and `block`, and add the class to `KERNELS`.
    Every other method has a default that is built on `block`. Override one where the kernel has a
    faster way, or knows more. Inputs `x` always have the shape `(points, *input shape)`.

    Attributes:
      model: The family of networks.
      weight_variance: σw². It is NaN for a user's module, which has its own initialisers.
      width: The width that the kernels belong to, or 1 if they are the same at all widths.
      cache: Where costly work may be kept between commands.
    """

    model: Model
    weight_variance: float
    width: values.Width = 1
    cache: DiskCache = dataclasses.field(default=NO_CACHE, compare=False)

    @classmethod
    @abc.abstractmethod
    def why_not(cls, model: Model) -> str | None:
        """Returns why it does not apply to the model, as a clause, or None if it does.

        A stored run is opened without the user's code, so this must not run the model.
        """

    @abc.abstractmethod
    def block(self, x1: np.ndarray, x2: np.ndarray, field: Field) -> np.ndarray:
        """Computes the `nngp` or the `ntk` kernel between two sets of points.

        Returns:
          A new float64 array, `(len(x1), len(x2))`. An entry must depend only on its two points,
          because a large kernel is put together from many blocks.
        """

    @classmethod
    def from_model(
        cls,
        model: Model,
        weight_variance: float,
        width: values.Width,
        cache: DiskCache,
        settings: config.Settings,
    ) -> Self:
        """Builds the kernel. It is called often, so it should leave costly work until later.

        Args:
          model: A model to which the class applies.
          weight_variance: σw².
          width: An entry of `finite.widths`. Widths that share their kernels give equal objects.
          cache: The run's cache.
          settings: The run's config, for a subclass that needs the seed or has keys of its own.
        """
        varies = any(cls.varies_with_width(model, field) for field in FIELDS)
        return cls(model, weight_variance, width if varies else 1, cache)

    @classmethod
    def varies_with_width(cls, model: Model, field: Field) -> bool:
        """Whether each width of the model has its own `nngp`, or its own `ntk` kernel."""
        return False

    @property
    def label(self) -> str:
        """The initialisation in words, such as "σw² = 2", to follow "at" in a message."""
        if math.isnan(self.weight_variance):
            return "the module's own initialisation"
        return f"σw² = {self.weight_variance:g}"

    # Entries of the kernels.

    def diagonal(self, x: np.ndarray, field: Field) -> np.ndarray:
        """Returns the kernel between each point and itself, `(points,)`."""
        return self.block_source(x, field).diagonal(x)

    def on_train(self, x: np.ndarray) -> KernelMatrices:
        """Returns both kernels among the points `x`. Equal inputs get exactly equal rows."""
        first, index = distinct_rows(x)
        nngp, ntk = (self.block(x[first], x[first], f)[np.ix_(index, index)] for f in FIELDS)
        return KernelMatrices(nngp, ntk, np.diag(nngp).copy())

    def on_test(self, x: np.ndarray, train: np.ndarray) -> KernelMatrices:
        """Returns both kernels between the points `x` and the training points."""
        first, index = distinct_rows(train)
        nngp, ntk = (self.block(x, train[first], field)[:, index] for field in FIELDS)
        return KernelMatrices(nngp, ntk, self.diagonal(x, "nngp"))

    def block_source(self, x: np.ndarray, field: Field) -> BlockSource:
        """Returns an object that computes the kernel among `x` one rectangular block at a time.

        The iterative solver uses it. The default refers to this kernel, which must therefore be
        picklable in a job of several processes.
        """
        return _DirectBlocks(self, field)

    def cache_key(self, x: np.ndarray, field: Field) -> str:
        """Returns a name for the kernel among the points `x`, which changes when the kernel does.

        Work that is kept in the run's folder is filed under it. The default is a digest of the
        points and of the kernel's values on a few of them, so it notices edits to a user's code.
        """
        few = x[evenly_spaced(len(x), _PROBE_POINTS)]
        return disk_cache.digest(type(self).__qualname__, field, x, self.block(few, few, field))

    def compute_share(self, part: job.Part) -> None:
        """Does one process's share of any costly preparation, and saves it in the cache.

        Every process of a distributed job calls it, before the first process alone solves the
        limit. The default has nothing to prepare.
        """
        return

    # The untrained network.

    def draw_outputs(self, data: Dataset, networks: int, outputs: int, seed: int) -> SplitOutputs:
        """Draws the initial outputs of independent networks, whose covariance is the NNGP kernel.

        The iterative solver uses this. The default decomposes the whole NNGP kernel, so a kernel
        that is meant for large data sets should override it, together with `draw_bytes`.

        Returns:
          `(networks, points, outputs)` for each split, in float64.
        """
        x = data.train.x
        prior = Prior.from_matrices(self.on_train(x), self.on_test(data.test.x, x))
        return prior.draw(networks, outputs, seed)

    def gibbs_information(
        self, data: Dataset, seed: int, whole_kernels: bool
    ) -> Iterator[LayerInformation | None]:
        """Yields the Gibbs information of each hidden layer on the training set.

        That is the mutual information of the input, or of the label, with one neuron that is chosen
        by the softmax of the layer's activations. The default knows of no hidden layers and yields
        nothing, so the results then lack this quantity at infinite width. It is None for a layer
        whose information grows without end as the layer widens.

        Args:
          data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
          seed: Fixes any sampling.
          whole_kernels: Whether there is memory for as many `(points, points)` matrices as the
            method `gibbs_matrices` asks for.
        """
        yield from ()

    # What a run checks before it begins.

    @property
    def costly(self) -> bool:
        """Whether computing a row of the kernel takes much longer than multiplying by it."""
        return True

    def seconds_per_pair(self, x: np.ndarray) -> float:
        """Measures how long this process takes for one pair of points, after `check_values`."""
        few, began = x[:_PROBE_POINTS], time.monotonic()
        self.block(few, few, "ntk")
        return (time.monotonic() - began) / len(few) ** 2

    def check_values(self, x: np.ndarray) -> None:
        """Raises UserError if the kernels cannot be solved, judging by a few of the points."""
        few = x[:_PROBE_POINTS]
        for field in FIELDS:
            block = self.block(few, few, field)
            if block.shape != (len(few), len(few)) or block.dtype != np.float64:
                raise UserError(
                    f"{type(self).__name__}.block must give a float64 array of shape "
                    f"{(len(few), len(few))}, and gave {block.dtype} of shape {block.shape}."
                )
            if not np.isfinite(block).all():
                raise UserError(f"The {field} kernel of {type(self).__name__} is not finite.")

    def check_memory(self, x: np.ndarray) -> None:
        """Raises UserError if even the smallest block among the points `x` would not fit."""
        return

    def draw_bytes(self, train_size: int, test_size: int) -> float:
        """Returns the memory that `draw_outputs` needs beyond its result, in bytes."""
        return 8 * train_size * (7 * train_size + 4 * test_size)

    def gibbs_matrices(self, shape: tuple[int, ...]) -> int:
        """Returns how many `(points, points)` matrices `gibbs_information` would hold at once.

        `shape` is the shape of one input.
        """
        return 0


@dataclasses.dataclass(frozen=True)
class _DirectBlocks(BlockSource):
    """Takes each block from `Kernel.block`."""

    kernel: Kernel
    field: Field

    @property
    def side(self) -> int:
        return 1024

    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
    ) -> Iterator[tuple[BlockIndex, np.ndarray]]:
        for at in wanted:
            yield at, self.kernel.block(x1[at.rows], x2[at.columns], self.field)
