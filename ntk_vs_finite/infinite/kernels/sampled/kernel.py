"""The sampled kernel, as the solvers see it.

It is the mean kernel of many draws, which are untrained networks. The draws are split into groups,
whose spread gives its noise, and further, narrower draws give its bias from finite width. Data in
canonical order is sorted by `Dataset.canonical`, so that the order of a file's rows does not
matter.
"""

import dataclasses
import functools
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from ntk_vs_finite import config
from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.pooled_gibbs import NeuronPool
from ntk_vs_finite.infinite.gibbs_limit import LayerInformation
from ntk_vs_finite.infinite.kernels.analytic.kernel import AnalyticKernel
from ntk_vs_finite.infinite.kernels.base import Kernel
from ntk_vs_finite.infinite.kernels.blocks import BlockIndex, BlockSource, Field
from ntk_vs_finite.infinite.kernels.sampled.draws import GROUPS, GroupKernels, Sampler
from ntk_vs_finite.infinite.solution import NARROWER
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.training.kernel_survey import KernelSurvey

_LEAST_WIDTH, _LEAST_SPATIAL_WIDTH, _MOST_WIDTH = 256, 128, 1024
_LEAST_NEURONS = 2**14  # By default, the draws' widths add up to at least this.


class Draws:
    """All the draws of one model on one data set. They are computed or read when first needed.

    Args:
      sampler: Makes the draws of the full width.
      cache: Where each group is kept.
    """

    def __init__(self, sampler: Sampler, cache: DiskCache) -> None:
        self.sampler, self.cache = sampler, cache
        self.narrow_sampler = dataclasses.replace(
            sampler, width=sampler.width // NARROWER, group_size=2 * sampler.group_size
        )
        self.rows = {_as_key(point): row for row, point in reversed([*enumerate(sampler.x)])}

    @functools.cached_property
    def groups(self) -> list[GroupKernels]:
        """The mean kernels of each group of the draws of the full width."""
        return list(self.sampler.groups(self.cache))

    @functools.cached_property
    def whole(self) -> GroupKernels:
        """The mean kernels of all the draws of the full width."""
        return _joined(iter(self.groups))

    @functools.cached_property
    def narrower(self) -> GroupKernels:
        """The mean kernels of all the narrower draws."""
        return _joined(self.narrow_sampler.groups(self.cache))

    def compute_share(self, part: job.Part) -> None:
        """Computes the groups that fall to one process of a job, and saves them in the cache."""
        for sampler in (self.sampler, self.narrow_sampler):
            for _ in sampler.groups(self.cache, part):
                pass


# Kernels that differ only in their width share their draws, for as long as one of them is in use.
_IN_USE = weakref.WeakValueDictionary[tuple[str, DiskCache], Draws]()


@dataclasses.dataclass(frozen=True)
class SampledKernel(Kernel):
    """The mean kernels of many wide untrained networks, known only on the points of one data set.

    Attributes:
      draws: The networks' kernels. `on_data` sets it.
      subset: The number of the one group of draws to use, "narrower" for the narrower draws, or
        None for all those of the full width.
    """

    draws: Draws | None = None
    subset: int | str | None = None

    @classmethod
    def why_not(cls, model: Model) -> str | None:
        """Returns why the kernels of the model cannot be sampled, or None if they can."""
        return None if model.follows_kernel else model.why_no_kernel

    @classmethod
    def varies_with_width(cls, model: Model, field: Field) -> bool:
        if model.analytic is not None:
            return AnalyticKernel.varies_with_width(model, field)
        return field == "ntk" and not model.scaled_with_width

    def on_data(
        self, data: Dataset, outputs: int, survey: KernelSurvey, settings: config.Settings
    ) -> Self:
        """Returns the kernel on the points of a data set. It draws nothing yet.

        Args:
          data: The data, in canonical order.
          outputs: The number of outputs for each point.
          survey: What untrained networks have shown of the model. It must have found no obstacle.
          settings: The run's config, from which the number and the width of the draws follow.
        """
        spatial = data.train.x.ndim > 2 or bool(data.vocabulary)
        width, count = width_and_count(settings, survey.width, spatial)
        fixed_width = settings.model.base_width if self.model.scaled_with_width else None
        if self.varies_with_width(self.model, "nngp"):  # Each width then needs draws of its own.
            fixed_width = values.first_width(self.width)
        sampler = Sampler(
            self.model,
            self.weight_variance,
            survey,
            as_inputs(np.concatenate([data.train.x, data.test.x])),
            len(data.train),
            outputs,
            width,
            group_size=math.ceil(count / GROUPS),
            seed=settings.seed,
            fixed_width=fixed_width,
        )
        draws = _IN_USE.setdefault((sampler.name, self.cache), Draws(sampler, self.cache))
        return dataclasses.replace(self, draws=draws)

    @property
    def sampler(self) -> Sampler:
        """The sampler that makes the draws of the full width."""
        return self._draws.sampler

    @property
    def count(self) -> int:
        """The number of draws of the full width."""
        return GROUPS * self.sampler.group_size

    def block(self, x1: np.ndarray, x2: np.ndarray, field: Field) -> np.ndarray:
        """Looks up the estimated kernel between data points `x1` and training points `x2`."""
        rows, columns = (_rows(self._draws.rows, x) for x in (x1, x2))
        if columns.max() >= self.sampler.train_size:
            raise UserError("A sampled kernel is known only between a point and a training point.")
        return self._combined(self._kernels.kernels, field, np.ix_(rows, columns))

    def diagonal(self, x: np.ndarray, field: Field) -> np.ndarray:
        return self._combined(self._kernels.diagonals, field, (_rows(self._draws.rows, x),))

    def block_source(self, x: np.ndarray, field: Field) -> BlockSource:
        """Returns an object that serves blocks of the estimated kernel from memory."""
        return _StoredBlocks(self._draws.rows, self._combined(self._kernels.kernels, field, ()))

    def compute_share(self, part: job.Part) -> None:
        """Draws the untrained networks that fall to one process of a job."""
        self._draws.compute_share(part)

    def gibbs_information(
        self, data: Dataset, seed: int, whole_kernels: bool
    ) -> Iterator[LayerInformation | None]:
        """Pools the neurons of all draws. The narrower draws give the error from their width."""
        classes, columns = data.one_hot(data.train), _rows(self._draws.rows, data.train.x)

        def pools(kernels: GroupKernels) -> Iterator[NeuronPool]:
            for log_partitions, joints in zip(kernels.log_partitions, kernels.joints, strict=True):
                joints = joints[..., columns].astype(np.float64)
                yield NeuronPool(log_partitions[:, columns], joints, classes)

        def with_bias(value: Estimate, narrower: Estimate) -> Estimate:
            bias = (narrower.value - value.value) / (NARROWER - 1)
            return Estimate(value.value, draws=math.hypot(value.stderr, bias))

        for wide, narrow in zip(pools(self._draws.whole), pools(self._draws.narrower), strict=True):
            if wide.endless_growth() is not None:
                yield None
                continue
            pairs = (pool.information() for pool in (wide, narrow))
            yield LayerInformation(*map(with_bias, *((x, y, x - y) for x, y in pairs)))

    @property
    def costly(self) -> bool:
        """Whether a row of the kernel is slow to compute, which a stored row never is."""
        return False

    @property
    def _draws(self) -> Draws:
        assert self.draws is not None, "A sampled kernel needs `on_data` first."
        return self.draws

    @property
    def _kernels(self) -> GroupKernels:
        if isinstance(self.subset, int):
            return self._draws.groups[self.subset]
        return self._draws.narrower if self.subset else self._draws.whole

    def _combined(self, stack: np.ndarray, field: Field, index: tuple) -> np.ndarray:
        """Returns the entries `index` of one kernel, from a stack as in `GroupKernels`."""
        if field == "nngp":
            return stack[0][index].copy()
        width = float(values.first_width(self.width))
        parts = zip(self.sampler.powers, stack[1:], strict=True)
        return functools.reduce(np.add, (width**power * part[index] for power, part in parts))


def width_and_count(settings: config.Settings, unit: int, spatial: bool) -> tuple[int, int]:
    """Returns the width of the draws, and their number.

    They are twice as wide as the widest trained network, within bounds. The limit's noise falls as
    the root of the sum of their widths. By default that sum is 64 times the widest network's width,
    and four times its ensemble's, so the noise is small beside the distance from the limit of both
    one network and the ensemble's average.

    Args:
      settings: The run's config.
      unit: A width whose multiples the model accepts.
      spatial: Whether the inputs are images or sequences, whose draws cost far more.
    """
    widest = max(map(values.first_width, settings.finite.widths), default=0)
    wanted = np.clip(2 * widest, _LEAST_SPATIAL_WIDTH if spatial else _LEAST_WIDTH, _MOST_WIDTH)
    width = NARROWER * unit * math.ceil(wanted / (NARROWER * unit))
    neurons = max(_LEAST_NEURONS, widest * max(64, 4 * settings.finite.members))
    return width, settings.infinite.draws or math.ceil(neurons / width)


@dataclasses.dataclass(frozen=True)
class _StoredBlocks(BlockSource):
    """Takes blocks from a matrix. It holds none of the user's code, so it can be pickled."""

    rows: dict[bytes, int]
    entries: np.ndarray

    @property
    def side(self) -> int:
        return 1024

    def compute(
        self, x1: np.ndarray, x2: np.ndarray, wanted: Sequence[BlockIndex]
    ) -> Iterator[tuple[BlockIndex, np.ndarray]]:
        rows, columns = _rows(self.rows, x1), _rows(self.rows, x2)
        for at in wanted:
            yield at, self.entries[np.ix_(rows[at.rows], columns[at.columns])]


def _as_key(point: np.ndarray) -> bytes:
    return (as_inputs(point) + 0).tobytes()  # Adding zero turns −0.0 into 0.0.


def _rows(known: dict[bytes, int], x: np.ndarray) -> np.ndarray:
    """Returns where each of the points `x` first stands in the data set."""
    try:
        return np.array([known[_as_key(point)] for point in x])
    except KeyError:
        raise UserError("A sampled kernel is known only on the points of its run's data.") from None


def _joined(groups: Iterator[GroupKernels]) -> GroupKernels:
    """Averages the kernels of all `GROUPS` groups, and collects their hidden layers."""
    kernels, diagonals, layers = np.zeros(()), np.zeros(()), []
    for group in groups:
        kernels, diagonals = kernels + group.kernels / GROUPS, diagonals + group.diagonals / GROUPS
        layers.append((group.log_partitions, group.joints))
    log_partitions, joints = (
        np.concatenate(arrays, axis=1) if arrays[0].size else arrays[0]
        for arrays in zip(*layers, strict=True)
    )
    return GroupKernels(kernels, diagonals, log_partitions, joints)
