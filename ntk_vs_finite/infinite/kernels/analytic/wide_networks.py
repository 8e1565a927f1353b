"""Very wide untrained networks of built-in layers, whose outputs stand for draws from the NNGP.

The NNGP is the Gaussian process that the outputs of an untrained network follow at infinite width.
Drawing from it exactly needs a square root of the kernel matrix, while a wide network can be run on
any number of points. The covariance of its outputs has a relative error of order depth/width.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.models.layered import Layered, LayeredNetwork
from ntk_vs_finite.models.layers import Dense, Layer, sequential
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.models.parameterizations import (
    AffineSpec,
    Parameterization,
    Scalar,
    Scale,
    Scaling,
)
from ntk_vs_finite.runtime.progress import Progress

# The least width of a network with one or two hidden layers. Every two further layers add as much
# again, up to four times this. A network for images or sequences needs a quarter of that width.
WIDTH = 512
MOST_NETWORKS = 64  # For more draws than this, each network is given further outputs.
_STREAM = 0xD1A5  # Mixed into the seed, so that these networks differ from the trained ones.
_CHUNK = 2**21  # How many activations of one layer are held at once.


@dataclasses.dataclass(frozen=True)
class Widened(Parameterization):
    """Keeps the NNGP kernel of `narrow` at `factor` times the width, even if biases use fan-in."""

    narrow: Parameterization
    factor: float

    def weights(self, spec: AffineSpec, std: Scalar) -> Scale:
        return self.narrow.weights(spec, std)

    def bias(self, spec: AffineSpec, std: Scalar) -> Scale | None:
        """Returns the scale that the bias has in the narrow network, or None if it has none."""
        fan_in = spec.fan_in if spec.first else max(1, round(spec.fan_in / self.factor))
        return self.narrow.bias(spec._replace(shape=(fan_in, spec.shape[-1])), std)


def widened(
    model: Layered,
    weight_variance: float,
    width: values.Width,
    layers: tuple[Layer, ...],
    outputs: int,
) -> LayeredNetwork:
    """Builds a very wide network with the same NNGP kernel as one width of a model.

    Args:
      model, weight_variance, width: The network whose kernel is wanted.
      layers: The model's layers, or only the first few of them.
      outputs: The width of the last of those layers, if it is a dense one.
    """
    *narrow, _ = model.widths(width, outputs)
    least = WIDTH * min(4, math.ceil(max(len(narrow), 1) / 2)) / (4 if model.spatial else 1)
    factor = math.ceil(least / min(narrow, default=1))
    widths = (*(factor * n for n in narrow), outputs)[: sequential.width_count(layers)]
    if isinstance(layers[-1], Dense):
        widths = (*widths[:-1], outputs)
    _, w_std, b_std = model.scaling(weight_variance)
    return LayeredNetwork(
        layers, widths, Scaling(Widened(model.parameterization, factor), w_std, b_std)
    )


def standing_for(model: Model, target: int, width: int) -> Model:
    """Returns a model whose networks of `width` have the NNGP kernel that `model` has at `target`.

    It differs from `model` only where the biases shrink with the fan-in.
    """
    layered = model.analytic
    if layered is None or not layered.parameterization.nngp_by_width:
        return model
    rule = Widened(layered.parameterization, width / target)
    return dataclasses.replace(layered, parameterization=rule)


def draw(network: LayeredNetwork, x: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns the outputs of `count` initialisations on `x`, `(count, points, outputs)`."""
    drawn = []
    with Progress("Drawing untrained networks", count) as progress:
        for number in range(count):
            drawn.append(np.concatenate(list(_in_chunks(network, x, (seed, 0, number)))))
            progress.advance()
    return np.array(drawn)


def neurons(
    network: LayeredNetwork, x: np.ndarray, seed: Sequence[int], positions: np.ndarray
) -> np.ndarray:
    """Samples neurons of the last layer of one freshly initialised network.

    Args:
      network: A network from `widened`.
      x: The inputs, `(points, *shape)`.
      seed: Integers that together fix the initialisation.
      positions: Neuron `i` is output channel `i`, read at `positions[i]` of the flattened image. A
        dense layer has only position 0.

    Returns:
      Each neuron's value on each input, `(len(positions), points)`.
    """
    channels = np.arange(len(positions))
    chunks = (u.reshape(len(u), -1, u.shape[-1]) for u in _in_chunks(network, x, seed))
    return np.concatenate([u[:, positions, channels] for u in chunks]).T


def _in_chunks(network: LayeredNetwork, x: np.ndarray, seed: Sequence[int]) -> Iterator[np.ndarray]:
    """Initialises the network from the seed, and yields its outputs for a few points at a time."""
    positions = math.prod(x.shape[1:-1]) if any(layer.spatial for layer in network.layers) else 1
    size = min(len(x), max(1, _CHUNK // (positions * max(network.widths))))
    key = np.random.SeedSequence([_STREAM, *seed]).generate_state(2)
    params = _init(network, key, x[:1].astype(np.float32))
    for start in range(0, len(x), size):
        chunk = x[start : start + size].astype(np.float32, copy=False)
        padded = chunk if len(chunk) == size else np.resize(chunk, (size, *x.shape[1:]))
        yield np.asarray(_apply(network, params, padded))[: len(chunk)]


@functools.partial(jax.jit, static_argnums=0)
def _init(network: LayeredNetwork, key: jax.Array, x: jax.Array) -> Params:
    return network.init(jax.random.wrap_key_data(key, impl="threefry2x32"), x)["params"]


@functools.partial(jax.jit, static_argnums=0)
def _apply(network: LayeredNetwork, params: Params, x: jax.Array) -> Any:
    return network.apply({"params": params}, x)
