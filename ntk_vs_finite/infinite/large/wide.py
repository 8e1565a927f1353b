"""Draws from the untrained limit with no square root of its kernel: wide untrained networks.

Averaged over networks, their covariance differs from the limit's by a share of order depth/width.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.infinite.solution import Outputs
from ntk_vs_finite.models.layered import LayeredNetwork
from ntk_vs_finite.models.layers import Dense, Layer, sequential
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.parameterizations import (
    AffineSpec,
    Parameterization,
    Scalar,
    Scale,
    Scaling,
)
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache

WIDTH = 512  # For each two hidden layers, up to eight. Convolutions take a quarter as many.
MOST_NETWORKS = 64
_STREAM = 0xD1A5  # Sets these networks apart from the members of the same seed.
_CHUNK = 2**21  # Activations of one layer that are held at once.


@dataclasses.dataclass(frozen=True)
class _Widened(Parameterization):
    """Networks `factor` times as wide, with the same NNGP kernel even if a bias has a fan-in."""

    narrow: Parameterization
    factor: int

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return self.narrow.weights(spec, std)

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale | None:
        fan_in = spec.fan_in if spec.first else max(1, spec.fan_in // self.factor)
        return self.narrow.bias(spec._replace(shape=(fan_in, spec.shape[-1])), std)


def widened(limit: AnalyticKernel, layers: tuple[Layer, ...], outputs: int) -> LayeredNetwork:
    """Those of the limit's layers, as a wide network. A last dense one has so many outputs."""
    model = limit.model
    *narrow, _ = model.widths(limit.width, outputs)
    width = WIDTH * min(4, math.ceil(max(len(narrow), 1) / 2)) / (4 if model.spatial else 1)
    factor = math.ceil(width / min(narrow, default=1))
    widths = (*(factor * own for own in narrow), outputs)[: sequential.width_count(layers)]
    if isinstance(layers[-1], Dense):
        widths = (*widths[:-1], outputs)
    _, w_std, b_std = model.scaling(limit.weight_variance)
    return LayeredNetwork(
        layers, widths, Scaling(_Widened(model.parameterization, factor), w_std, b_std)
    )


def apply(network: LayeredNetwork, x: np.ndarray, seed: Sequence[int]) -> Iterator[np.ndarray]:
    """The outputs of the network of that seed, a chunk of the points at a time."""
    each = math.prod(x.shape[1:-1]) if any(own.spatial for own in network.layers) else 1
    size = min(len(x), max(1, _CHUNK // (each * max(network.widths))))
    key = np.random.SeedSequence([_STREAM, *seed]).generate_state(2)
    params = _init(network, key, x[:1].astype(np.float32))
    for start in range(0, len(x), size):
        chunk = x[start : start + size].astype(np.float32, copy=False)
        padded = chunk if len(chunk) == size else np.resize(chunk, (size, *x.shape[1:]))
        yield np.asarray(_apply(network, params, padded))[: len(chunk)]


def outputs(limit: AnalyticKernel, data: Dataset, draws: int, k: int, seed: int) -> Outputs:
    """`(draws, points, k)`. Draw `j` is from network `j` modulo `MOST_NETWORKS`."""
    networks = min(draws, MOST_NETWORKS)
    network = widened(limit, limit.model.layers, k * math.ceil(draws / networks))
    x = np.concatenate([data.train.x, data.test.x])

    def work() -> np.ndarray:
        meter, found = Progress("Drawing untrained networks", networks).__enter__(), []
        for number in range(networks):
            found.append(np.concatenate(list(apply(network, x, (seed, 0, number)))))
            meter.advance()
        return np.array(found)

    def name() -> str:
        kernel = limit.bulk_formula(limit.model.layers, "nngp", data.train.x)
        return disk_cache.digest(kernel.digest, x, np.array([*network.widths, networks, seed]))

    by_network = limit.cache.unfinished.remember(name, work, 20.0).reshape(networks, len(x), -1, k)
    drawn = np.moveaxis(by_network, 2, 0).reshape(-1, len(x), k)[:draws].astype(np.float64)
    return dict(zip(SPLITS, np.split(drawn, [len(data.train)], axis=1), strict=True))


@functools.partial(jax.jit, static_argnums=0)
def _init(network: LayeredNetwork, key: jax.Array, x: jax.Array) -> Params:
    return network.init(jax.random.wrap_key_data(key, impl="threefry2x32"), x)["params"]


@functools.partial(jax.jit, static_argnums=0)
def _apply(network: LayeredNetwork, params: Params, x: jax.Array) -> Any:
    return network.apply({"params": params}, x)
