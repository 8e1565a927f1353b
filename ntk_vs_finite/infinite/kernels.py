"""The infinite network's kernels in float64, in tiles that fit in memory."""

import dataclasses
import math
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import blocks, formulas
from ntk_vs_finite.infinite.formulas import Formula
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.layers import Layer, kernel
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.runtime.precision import float64_devices
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache

# The kernels' formulas multiply two variances, so each must be within the root of float64's range.
_LARGEST = 1e150
_BOTH = ("nngp", "ntk")


class Kernels(NamedTuple):
    """Between some points and the training points: `(points, N)` each, and `K(x, x)`."""

    nngp: np.ndarray
    ntk: np.ndarray
    variance: np.ndarray


def distinct(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row at which each distinct input first stands, and each row's index among those."""
    seen: dict[bytes, int] = {}
    index = np.array([seen.setdefault((row + 0.0).tobytes(), len(seen)) for row in x])  # −0 is 0
    return np.unique(index, return_index=True)[1], index


@dataclasses.dataclass(frozen=True)
class AnalyticKernel:
    """One network at infinite width. Where its kernels grow with width, those of `width`.

    Kernels that are costly are kept on the `cache`, and taken from there.
    """

    model: Layered
    weight_variance: float
    width: values.Width = 1
    cache: DiskCache = dataclasses.field(default=NO_CACHE, compare=False)

    @classmethod
    def of(
        cls,
        model: Layered,
        weight_variance: float,
        width: values.Width = 1,
        cache: DiskCache = NO_CACHE,
    ) -> Self:
        """Equal for all widths that share their kernels."""
        own = width if model.parameterization.ntk_by_width else 1
        return cls(model, weight_variance, own, cache)

    @classmethod
    def from_model(
        cls, model: Model, weight_variance: float, width: values.Width, cache: DiskCache
    ) -> Self:
        assert model.analytic is not None
        return cls.of(model.analytic, weight_variance, width, cache)

    @classmethod
    def varies_with_width(cls, model: Model, field: str) -> bool:
        """Whether each width has its own `ntk`, or its own `nngp` kernel."""
        assert model.analytic is not None
        return getattr(model.analytic.parameterization, f"{field}_by_width")

    def on_train(self, x: np.ndarray) -> Kernels:
        """The kernels among the points `x`. Equal inputs get exactly equal rows."""
        nngp, ntk = self._square(self.model.layers, x, _BOTH)
        return self._checked(Kernels(nngp[0], ntk[0], np.diag(nngp[0]).copy()))

    def on_test(self, x: np.ndarray, train: np.ndarray) -> Kernels:
        first, index = distinct(train)
        formula = self.formula(self.model.layers, (*_BOTH, "cov1"), x, max(len(x), len(first)))
        nngp, ntk = np.empty((2, len(x), len(first)))
        variance = np.empty(len(x))
        layout = blocks.layout(formula, len(x), len(first))
        for at, block in blocks.compute(formula, self.cache, x, train[first], layout):
            nngp[at.rows, at.columns], ntk[at.rows, at.columns], variance[at.rows] = block
        return self._checked(Kernels(nngp[:, index], ntk[:, index], variance))

    def hidden_covariances(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """The covariance of each hidden layer's pre-activations: `(positions, N, N)`."""
        for hidden in self.model.hidden_layers:
            yield self._square(hidden.before, x, ("nngp",))[0]

    def check_range(self, x: np.ndarray) -> None:
        """Refuses a kernel that leaves float64's range, from the largest input alone."""
        largest = x[np.argmax(np.square(x.reshape(len(x), -1)).sum(1))][None]
        nngp, ntk = self._one_tile(largest, len(x))
        self._checked(Kernels(nngp, ntk, np.diag(nngp)))

    def seconds_per_pair(self, x: np.ndarray) -> float:
        """Over this process's devices, from one more tile once `check_range` has compiled it."""
        began = time.monotonic()
        pairs = self._one_tile(x[:1], len(x))[0].size * len(float64_devices())
        return (time.monotonic() - began) / pairs

    def formula(
        self, layers: tuple[Layer, ...], get: tuple[str, ...], x: np.ndarray, points: int
    ) -> Formula:
        """For those fields after these layers, among so many points like `x`."""
        shape, scaling = x.shape[1:], self.model.scaling(self.weight_variance)
        entries = kernel.entries_per_pair(layers, shape)
        kind = formulas.Vectorised if entries > math.prod(shape[:-1]) else Formula
        # A hidden layer of images gives a number for each position, so its blocks are smaller.
        span = 2 if self.model.spatial and layers != self.model.layers else 8
        size = self._tile_size(entries, points)
        return kind(layers, self.model.widths(self.width, 1), scaling, get, shape, size, span)

    def bulk_formula(self, layers: tuple[Layer, ...], field: str, x: np.ndarray) -> Formula:
        """The fastest for a large kernel among `x`. It gives that field, and maybe another."""
        if not self.model.spatial and layers[0].width_count:
            plain = self.formula(layers, (field,), x, len(x))
            if plain.size == 256:  # BLAS is faster on larger tiles.
                plain = dataclasses.replace(plain, size=512, span=4)
            return formulas.FromProducts(*plain.arguments)
        # Both cost little more than one, and whatever needs the other finds it on the cache.
        both = _BOTH if layers == self.model.layers else (field,)
        return formulas.Vectorised(*self.formula(layers, both, x, len(x)).arguments)

    def _one_tile(self, x: np.ndarray, points: int) -> list[np.ndarray]:
        """The same tile as among so many points, so that both run one compiled program."""
        formula = self.formula(self.model.layers, _BOTH, x, points)
        return [np.asarray(part) for part in formula.tile(x, x, float64_devices()[0])]

    def _checked(self, kernels: Kernels) -> Kernels:
        peak = max(kernels.ntk.max(), kernels.variance.max())
        if 1 / _LARGEST < peak < _LARGEST:
            return kernels
        fault, change = ("vanishes", "raise") if peak < 1 else ("overflows", "lower")
        raise UserError(
            f"The kernel {fault} at depth {len(self.model.hidden_layers)} with weight "
            f"variance {self.weight_variance:g}. Lower model.depth, {change} "
            "model.weight_variances, or standardise the data."
        )

    def _square(
        self, layers: tuple[Layer, ...], x: np.ndarray, get: tuple[str, ...]
    ) -> list[np.ndarray]:
        """`(positions, N, N)` for each of `get`, from the upper blocks over the distinct inputs."""
        first, index = distinct(x)
        n, own = len(first), x[first]
        formula = self.formula(layers, get, x, n)
        whole: list[np.ndarray] = []
        for at, parts in blocks.compute(formula, self.cache, own, own, blocks.layout(formula, n)):
            parts = [np.moveaxis(p.reshape(*at.shape, -1), -1, 0) for p in parts]
            whole = whole or [np.empty((len(part), n, n)) for part in parts]
            for matrix, part in zip(whole, parts, strict=True):
                matrix[:, at.columns, at.rows] = part.swapaxes(1, 2)
                matrix[:, at.rows, at.columns] = part
        return whole if n == len(x) else [matrix[:, index[:, None], index] for matrix in whole]

    def _tile_size(self, entries: int, points: int) -> int:
        """Where each pair of points holds so many `entries`.

        A tile of `s` points also pays for their `2s` kernels with themselves, so one that is only a
        few points wide may hold eight times as much.
        """
        usual = math.isqrt(2**21 // entries) if self.model.spatial else 256
        size = max(1, usual, min(8, math.isqrt(2**24 // entries)))
        return min(size, 2 ** math.ceil(math.log2(max(points, 32))))


Kernel = AnalyticKernel


def choose(model: Model) -> type[Kernel] | None:
    """Returns the class that gives the model's kernels, or None if there is none."""
    return None if model.analytic is None else AnalyticKernel
