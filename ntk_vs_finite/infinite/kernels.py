"""The infinite network's kernels in float64, a tile at a time over this process's devices."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax
import numpy as np

from ntk_vs_finite import values
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models import kernel
from ntk_vs_finite.models.layer import Layer
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.training.precision import float64_devices

# The kernels' formulas multiply two variances, so each must be within the root of float64's range.
_LARGEST = 1e150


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
class InfiniteNetwork:
    """One network at infinite width. Where its kernels grow with width, those of `width`."""

    model: Layered
    weight_variance: float
    width: values.Width = 1

    @classmethod
    def of(cls, model: Layered, weight_variance: float, width: values.Width = 1) -> Self:
        """Equal for all widths that share their kernels."""
        return cls(model, weight_variance, width if model.parameterization.ntk_by_width else 1)

    def train(self, x: np.ndarray) -> Kernels:
        """The kernels among the points `x`. Equal inputs get exactly equal rows."""
        nngp, ntk = self._square(self.model.layers, x, ("nngp", "ntk"))
        return self._checked(Kernels(nngp[0], ntk[0], np.diag(nngp[0]).copy()))

    def test(self, x: np.ndarray, train: np.ndarray) -> Kernels:
        first, index = distinct(train)
        network = self.model.layers
        nngp, ntk = np.empty((2, len(x), len(first)))
        variance = np.empty(len(x))
        for rows, columns, tile in self._tiles(network, x, train[first], ("nngp", "ntk", "cov1")):
            nngp[rows, columns], ntk[rows, columns], variance[rows] = tile
        return self._checked(Kernels(nngp[:, index], ntk[:, index], variance))

    def hidden(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """The covariance of each hidden layer's pre-activations: `(positions, N, N)`."""
        for hidden in self.model.hidden_layers:
            yield self._square(hidden.before, x, ("nngp",))[0]

    def check_range(self, x: np.ndarray) -> None:
        """Refuses a kernel that leaves float64's range, from the largest input alone."""
        largest = np.argmax(np.square(x.reshape(len(x), -1)).sum(1))
        # The same tile as the whole set's, so that both run one compiled program.
        probe = np.repeat(x[largest][None], self._tile_size(x, len(x)), axis=0)
        network = self.model.layers
        _, _, (nngp, ntk) = next(self._tiles(network, probe, None, ("nngp", "ntk")))
        self._checked(Kernels(nngp, ntk, np.diag(nngp)))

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
        self, network: tuple[Layer, ...], x: np.ndarray, get: tuple[str, ...]
    ) -> list[np.ndarray]:
        """`(positions, N, N)` for each of `get`, from the upper tiles over the distinct inputs."""
        first, index = distinct(x)
        n = len(first)
        whole: list[np.ndarray] = []
        for rows, columns, tiles in self._tiles(network, x[first], None, get):
            tiles = [np.moveaxis(t.reshape(*t.shape[:2], -1), -1, 0) for t in tiles]
            whole = whole or [np.empty((len(tile), n, n)) for tile in tiles]
            for matrix, tile in zip(whole, tiles, strict=True):
                matrix[:, rows, columns] = tile
                matrix[:, columns, rows] = tile.swapaxes(1, 2)
        return whole if n == len(x) else [matrix[:, index[:, None], index] for matrix in whole]

    def _tile_size(self, x: np.ndarray, points: int) -> int:
        entries = 2**21 // math.prod(x.shape[1:-1]) if self.model.spatial else 2**16
        return max(1, min(math.isqrt(entries), 2 ** math.ceil(math.log2(max(points, 32)))))

    def _tiles(
        self,
        network: tuple[Layer, ...],
        x1: np.ndarray,
        x2: np.ndarray | None,
        get: tuple[str, ...],
    ) -> Iterator[tuple[slice, slice, list[np.ndarray]]]:
        """Tiles of `x1` against `x2`, or the upper ones of `x1` against itself.

        Every tile is padded to one size. Each device works on one while the last is handed on.
        """
        symmetric, x2 = x2 is None, x1 if x2 is None else x2
        size = self._tile_size(x1, max(len(x1), len(x2)))
        corners = itertools.product(range(0, len(x1), size), range(0, len(x2), size))
        devices = float64_devices()
        widths, scaling = self.model.widths(self.width, 1), self.model.scaling(self.weight_variance)

        def launch(
            i: int, j: int, device: jax.Device
        ) -> tuple[slice, slice, tuple[jax.Array, ...]]:
            a, b = x1[i : i + size], x2[j : j + size]
            with jax.enable_x64(True):
                padded = (np.resize(x, (size, *x.shape[1:])).astype(np.float64) for x in (a, b))
                left, right = (jax.device_put(x, device) for x in padded)
                tiles = kernel.evaluate(network, widths, scaling, left, right, get)
            return slice(i, i + len(a)), slice(j, j + len(b)), tiles

        def collect() -> tuple[slice, slice, list[np.ndarray]]:
            rows, columns, tiles = running.popleft()
            keep = (slice(rows.stop - rows.start), slice(columns.stop - columns.start))
            return rows, columns, [np.asarray(tile)[keep[: tile.ndim]] for tile in tiles]

        running: collections.deque = collections.deque()
        wanted = (corner for corner in corners if not symmetric or corner[0] <= corner[1])
        for corner, device in zip(wanted, itertools.cycle(devices)):
            running.append(launch(*corner, device))
            if len(running) > len(devices):
                yield collect()
        while running:
            yield collect()
