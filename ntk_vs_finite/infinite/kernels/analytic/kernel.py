"""The kernel of a model that is made of built-in layers.

A large kernel matrix is cut into square blocks, and each block into tiles, which one call of a
compiled program computes. The base class, `Kernel`, documents the interface.

A `field` is "nngp" or "ntk", and inputs `x` have the shape `(points, *input shape)`. A layer's
Gibbs information is the mutual information of the input, or of the label, with one neuron that is
chosen by the softmax of the layer's activations.
"""

import dataclasses
import math
import time
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import gibbs_limit
from ntk_vs_finite.infinite.gibbs_limit import LayerInformation
from ntk_vs_finite.infinite.kernels.analytic import formulas, tiles, wide_networks
from ntk_vs_finite.infinite.kernels.analytic.formulas import Formula
from ntk_vs_finite.infinite.kernels.analytic.tiles import TiledBlocks
from ntk_vs_finite.infinite.kernels.base import Kernel
from ntk_vs_finite.infinite.kernels.blocks import FIELDS, Field, KernelMatrices, cut, distinct_rows
from ntk_vs_finite.infinite.solution import SplitOutputs
from ntk_vs_finite.models.layered import Layered, LayeredNetwork
from ntk_vs_finite.models.layers import ACTIVATIONS, HiddenLayer, Layer, LayerContext, sequential
from ntk_vs_finite.models.layers.kernel import entries_per_pair
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.runtime import host
from ntk_vs_finite.runtime.precision import float64_devices
from ntk_vs_finite.store import disk_cache

# The formulas multiply two variances, so each must be within the square root of float64's range.
_LARGEST = 1e150
_TILE_ARRAYS = 8  # A tile holds both kernels before and after a layer, and some temporaries.
_WORTH_KEEPING_SECONDS = 20.0  # Draws that take longer are kept until the table is written.


@dataclasses.dataclass(frozen=True)
class AnalyticKernel(Kernel):
    """The exact kernels of built-in layers, computed in float64 in tiles that fit in memory.

    Blocks that are slow to compute are saved in the cache, and read from there the next time.
    """

    model: Layered

    @classmethod
    def why_not(cls, model: Model) -> str | None:
        """Returns why the model has no formula for its kernel, as a clause, or None if it has."""
        return model.why_no_kernel if model.analytic is None else None

    @classmethod
    def varies_with_width(cls, model: Model, field: Field) -> bool:
        """Whether the model's parameterisation gives each width its own kernel of that field."""
        assert model.analytic is not None
        return getattr(model.analytic.parameterization, f"{field}_by_width")

    def block(self, x1: np.ndarray, x2: np.ndarray, field: Field) -> np.ndarray:
        """Computes the `nngp` or the `ntk` kernel between two sets of points, `(n1, n2)`."""
        return self.block_source(x2, field).matrix(x1, x2)

    def on_train(self, x: np.ndarray) -> KernelMatrices:
        """Returns both kernels among the training points `x`, and their NNGP variances."""
        [nngp], [ntk] = self._symmetric(self.model.layers, x, FIELDS)
        return self._in_range(KernelMatrices(nngp, ntk, np.diag(nngp).copy()))

    def on_test(self, x: np.ndarray, train: np.ndarray) -> KernelMatrices:
        """Returns both kernels between `x` and the training points, and the variances at `x`."""
        first, index = distinct_rows(train)
        formula = self._formula(self.model.layers, (*FIELDS, "cov1"), x, max(len(x), len(first)))
        nngp, ntk = np.empty((2, len(x), len(first)))
        variance = np.empty(len(x))
        layout = cut(len(x), len(first), formula.block_side, symmetric=False)
        for at, block in tiles.compute_blocks(formula, self.cache, x, train[first], layout):
            nngp[at.rows, at.columns], ntk[at.rows, at.columns], variance[at.rows] = block
        return self._in_range(KernelMatrices(nngp[:, index], ntk[:, index], variance))

    def block_source(self, x: np.ndarray, field: Field) -> TiledBlocks:
        """Returns an object that computes the kernel among `x` one block at a time."""
        return self._source(self.model.layers, x, field)

    def cache_key(self, x: np.ndarray, field: Field) -> str:
        return disk_cache.digest(self.block_source(x, field).formula.digest, field, x)

    def draw_outputs(self, data: Dataset, networks: int, outputs: int, seed: int) -> SplitOutputs:
        """Draws initial outputs, `(networks, points, outputs)` for each split.

        They come from wide untrained networks, so the NNGP kernel need not be decomposed.
        """
        x = np.concatenate([data.train.x, data.test.x])
        count = min(networks, wide_networks.MOST_NETWORKS)  # Further draws are further outputs.
        network = self._widened(self.model.layers, outputs * math.ceil(networks / count))

        def name() -> str:
            kernel = self.cache_key(data.train.x, "nngp")
            return disk_cache.digest(kernel, x, np.array([*network.widths, count, seed]))

        by_network = self.cache.unfinished.remember(
            name, lambda: wide_networks.draw(network, x, count, seed), _WORTH_KEEPING_SECONDS
        )
        by_draw = np.moveaxis(by_network.reshape(count, len(x), -1, outputs), 2, 0)
        drawn = by_draw.reshape(-1, len(x), outputs)[:networks].astype(np.float64)
        return dict(zip(SPLITS, np.split(drawn, [len(data.train)], axis=1), strict=True))

    def gibbs_information(
        self, data: Dataset, seed: int, whole_kernels: bool
    ) -> Iterator[LayerInformation]:
        """Yields each hidden layer's Gibbs information on the training set.

        With `whole_kernels` it holds a layer's whole covariance, and otherwise only some columns.
        """
        x, classes = data.train.x, data.one_hot(data.train)
        covariances = self.hidden_covariances(x)
        for number, hidden in enumerate(self.model.hidden_layers, start=1):
            if whole_kernels:
                phi = ACTIVATIONS[hidden.activation].function
                terms = gibbs_limit.from_covariance(next(covariances), phi, classes, seed + number)
            else:
                terms = self._gibbs_from_columns(hidden, x, classes, (seed, number))
            yield LayerInformation.from_draws(terms)

    def hidden_covariances(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Yields each hidden layer's pre-activation covariance, `(positions, points, points)`."""
        for hidden in self.model.hidden_layers:
            yield self._symmetric(hidden.before, x, ("nngp",))[0]

    @property
    def costly(self) -> bool:
        """Whether a row of the kernel takes far longer to compute than to multiply by."""
        return self.model.spatial

    def seconds_per_pair(self, x: np.ndarray) -> float:
        began = time.monotonic()
        pairs = self._one_tile(x[:1], len(x))[0].size * len(float64_devices())
        return (time.monotonic() - began) / pairs

    def check_values(self, x: np.ndarray) -> None:
        """Refuses a kernel that leaves float64's range, judging by the largest input."""
        largest = x[np.argmax(np.square(x.reshape(len(x), -1)).sum(1))][None]
        nngp, ntk = self._one_tile(largest, len(x))
        self._in_range(KernelMatrices(nngp, ntk, np.diag(nngp)))

    def check_memory(self, x: np.ndarray) -> None:
        entries = self.entries_per_pair(x.shape[1:])
        size = self._tile_size(entries, len(x))
        needed, free = 8 * _TILE_ARRAYS * entries * (size**2 + 2 * size), host.free_memory()
        if needed > free:
            raise UserError(
                f"The kernel of inputs of shape {x.shape[1:]} needs {needed / 1e9:,.1f} GB of "
                f"memory even for a few points at a time, and {free / 1e9:.1f} GB is free. Pooling "
                "and attention compare every pair of positions, so use smaller images, or leave "
                "those layers out."
            )

    def draw_bytes(self, train_size: int, test_size: int) -> float:
        """Returns the extra memory of `draw_outputs`, which is 0 since it holds no kernel."""
        return 0.0

    def gibbs_matrices(self, shape: tuple[int, ...]) -> int:
        """Returns how many kernel matrices `gibbs_information` holds, for inputs of that shape.

        It holds one for each position in a layer.
        """
        context = LayerContext(shape, self.model.widths(1, 1))
        shapes = (sequential.output_shape(h.before, context) for h in self.model.hidden_layers)
        return max(map(math.prod, shapes), default=1)

    def entries_per_pair(self, shape: tuple[int, ...]) -> int:
        """Returns the most numbers that any layer holds for one pair of inputs of that shape."""
        return entries_per_pair(self.model.layers, shape)

    def _formula(
        self, layers: tuple[Layer, ...], fields: tuple[str, ...], x: np.ndarray, points: int
    ) -> Formula:
        """Returns the formula for the kernels after `layers`, among `points` inputs like `x`."""
        shape, scaling = x.shape[1:], self.model.scaling(self.weight_variance)
        entries = entries_per_pair(layers, shape)
        kind = formulas.VectorisedFormula if entries > math.prod(shape[:-1]) else Formula
        # A hidden layer of images gives a number for each position, so its blocks are smaller.
        span = 2 if self.model.spatial and layers != self.model.layers else 8
        size = self._tile_size(entries, points)
        return kind(layers, self.model.widths(self.width, 1), scaling, fields, shape, size, span)

    def _source(self, layers: tuple[Layer, ...], x: np.ndarray, field: Field) -> TiledBlocks:
        """Returns the fastest source of a large kernel after `layers`, among the points `x`."""
        formula: Formula
        if not self.model.spatial and layers[0].width_count:
            formula = formulas.ProductFormula.like(self._formula(layers, (field,), x, len(x)))
            if formula.size == 256:  # BLAS is faster on larger tiles.
                formula = dataclasses.replace(formula, size=512, span=4)
        else:
            # Both kernels cost little more than one, and the other is then found in the cache.
            fields = FIELDS if layers == self.model.layers else (field,)
            formula = formulas.VectorisedFormula.like(self._formula(layers, fields, x, len(x)))
        return TiledBlocks(formula, field, self.cache)

    def _tile_size(self, entries: int, points: int) -> int:
        """Returns the side of a tile, where each pair of points holds `entries` numbers.

        A tile of side `s` also computes the kernel of each of its `2s` points with itself. To
        spread that cost, a tile that is only a few points wide may hold eight times as much.
        """
        usual = math.isqrt(2**21 // entries) if self.model.spatial else 256
        size = max(1, usual, min(8, math.isqrt(2**24 // entries)))
        return min(size, 2 ** math.ceil(math.log2(max(points, 32))))

    def _one_tile(self, x: np.ndarray, points: int) -> list[np.ndarray]:
        """Computes one tile with the compiled program that `points` inputs would use."""
        formula = self._formula(self.model.layers, FIELDS, x, points)
        return [np.asarray(part) for part in formula.tile(x, x, float64_devices()[0])]

    def _in_range(self, matrices: KernelMatrices) -> KernelMatrices:
        """Returns the matrices, or raises UserError if they have vanished or overflowed."""
        peak = max(matrices.ntk.max(), matrices.variance.max())
        if 1 / _LARGEST < peak < _LARGEST:
            return matrices
        fault, change = ("vanishes", "raise") if peak < 1 else ("overflows", "lower")
        raise UserError(
            f"The kernel {fault} at depth {len(self.model.hidden_layers)} with weight variance "
            f"{self.weight_variance:g}. Use fewer layers, {change} model.weight_variances, or "
            "standardise the data."
        )

    def _symmetric(
        self, layers: tuple[Layer, ...], x: np.ndarray, fields: tuple[str, ...]
    ) -> list[np.ndarray]:
        """Returns each field after `layers` among the points, `(positions, points, points)`."""
        first, index = distinct_rows(x)
        n, distinct = len(first), x[first]
        formula = self._formula(layers, fields, x, n)
        layout = cut(n, n, formula.block_side, symmetric=True)
        whole: list[np.ndarray] = []
        for at, parts in tiles.compute_blocks(formula, self.cache, distinct, distinct, layout):
            parts = [np.moveaxis(part.reshape(*at.shape, -1), -1, 0) for part in parts]
            whole = whole or [np.empty((len(part), n, n)) for part in parts]
            for matrix, part in zip(whole, parts, strict=True):
                matrix[:, at.columns, at.rows] = part.swapaxes(1, 2)
                matrix[:, at.rows, at.columns] = part
        return whole if n == len(x) else [matrix[:, index[:, None], index] for matrix in whole]

    def _widened(self, layers: tuple[Layer, ...], outputs: int) -> LayeredNetwork:
        return wide_networks.widened(self.model, self.weight_variance, self.width, layers, outputs)

    def _gibbs_from_columns(
        self, hidden: HiddenLayer, x: np.ndarray, classes: np.ndarray, seed: tuple[int, int]
    ) -> np.ndarray:
        """Returns `gibbs_limit.from_columns` for one layer, with neurons of wide networks."""
        phi = ACTIVATIONS[hidden.activation].function
        source = self._source(hidden.before, x, "nngp")
        network = self._widened(hidden.before, gibbs_limit.NEURONS)

        def name() -> str:
            sizes = np.array([*seed, gibbs_limit.NETWORKS, gibbs_limit.NEURONS])
            graph = np.asarray(phi(jnp.linspace(-20, 20, 4001)))
            return disk_cache.digest(source.formula.digest, graph, x, classes, sizes)

        layer = gibbs_limit.LargeLayer(
            variance=lambda: source.diagonal(x).reshape(len(x), -1).T,
            columns=lambda inputs, positions: source.matrix(x[inputs], x, positions),
            neurons=lambda i, positions: wide_networks.neurons(network, x, (*seed, i), positions),
            width=network.widths[-1],
        )
        return self.cache.unfinished.remember(
            name,
            lambda: gibbs_limit.from_columns(layer, phi, classes, seed),
            _WORTH_KEEPING_SECONDS,
        )
