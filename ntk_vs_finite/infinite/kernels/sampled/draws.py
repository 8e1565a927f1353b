"""Estimates a model's kernels on a data set, from groups of wide untrained networks.

One network's NTK is `Σⱼ φⱼ(x) φⱼ(x′)`, with a feature `φⱼ = ∂z/∂θⱼ` for each parameter. The full
sum costs `points² × width²`, although a network is only worth `width` independent neurons. So each
draw gives a random sample of each tensor's features, for one random combination of its outputs.
The outputs are linear in the read-out, so its features times its variance give the NNGP kernel.

A draw is one untrained network. The draws are split into equal groups, whose spread gives the
kernel's error.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.estimators import pooled_gibbs
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels.analytic import wide_networks
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Model
from ntk_vs_finite.runtime import job
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.training.kernel_survey import KernelSurvey

GROUPS = 8  # The errors come from this many groups of draws.
# The groups' kernels are all held in memory, so there may be at most this many pairs of any
# point and a training point. They then take up to 5 GB.
MAX_PAIRS = 2**24

_FEATURES_PER_NEURON = 16  # A draw's features number about this many times its width.
_CHUNK_ENTRIES = 2**23  # The most gradient entries among points that are evaluated together.
_GIBBS_NEURONS = 64  # How many neurons of each layer are kept from a draw.
_BIAS_DRAWS = 256  # A read-out's bias has few entries, so its variance takes this many more draws.


class GroupKernels(NamedTuple):
    """The mean kernels of a group of draws. The training points come first among the points.

    Attributes:
      kernels: `(1 + parts, points, training points)`. The first is the NNGP kernel. The others are
        the parts of the NTK, which are to be multiplied by the width to the `Sampler.powers`.
      diagonals: `(1 + parts, points)`, the same between each point and itself.
      log_partitions: `(layers, draws, training points)`, as in `pooled_gibbs.LayerSummary`.
      joints: `(layers, draws, neurons, training points)`, likewise.
    """

    kernels: np.ndarray
    diagonals: np.ndarray
    log_partitions: np.ndarray
    joints: np.ndarray


class _Sample(NamedTuple):
    """The random choices of one draw."""

    seed: np.ndarray
    direction: np.ndarray
    entries: list[tuple[np.ndarray, ...]]  # For each tensor, the indices of its sampled entries.
    neurons: list[np.ndarray]  # For each hidden layer, the flat indices of its sampled neurons.


@dataclasses.dataclass(frozen=True, eq=False)
class Sampler:
    """Draws untrained networks of one width, and averages their kernels by groups.

    Attributes:
      model: The family of networks.
      weight_variance: σw².
      survey: What is known of the model's tensors.
      x: The inputs, `(points, *shape)`, with those of the training set first.
      train_size: The number of training points.
      outputs: The number of outputs for each point.
      width: The width of the draws.
      group_size: The number of draws in each group.
      seed: Fixes the draws.
      fixed_width: The one width whose kernels are wanted, or None to keep the NTK's parts for any.
    """

    model: Model
    weight_variance: float
    survey: KernelSurvey
    x: np.ndarray
    train_size: int
    outputs: int
    width: int
    group_size: int
    seed: int
    fixed_width: int | None

    @functools.cached_property
    def powers(self) -> list[int]:
        """The power of the width that multiplies each part of the NTK."""
        return [0] if self.fixed_width else sorted({a for a in self.survey.powers if a is not None})

    @functools.cached_property
    def name(self) -> str:
        """A digest of all that the draws depend on. It needs none of the user's code."""
        sizes = (self.train_size, self.outputs, self.width, self.group_size, self.fixed_width or 0)
        return disk_cache.digest(
            self.survey.fingerprint, self.weight_variance, self.x, np.array([*sizes, self.seed])
        )

    def groups(self, cache: DiskCache, part: job.Part = job.Part(0, 1)) -> Iterator[GroupKernels]:  # noqa: B008
        """Yields the groups that fall to one process, each from the cache or else computed.

        Raises:
          UserError: If a group must be computed, and the model's code has not been given.
        """
        numbers = range(part.rank, GROUPS, part.size)
        title = f"Sampling the kernel at width {self.width}"
        with Progress(title, len(numbers) * self.group_size) as progress:
            for number in numbers:
                name = disk_cache.digest(self.name, number)
                if cached := cache.get(name):
                    progress.skip(self.group_size)
                    yield GroupKernels(*cached)
                else:
                    group = self._group(number, progress)
                    cache.put(name, group)
                    yield group

    def _group(self, number: int, progress: Progress) -> GroupKernels:
        self.model.check_code()
        n, shape = self.train_size, (1 + len(self.powers), len(self.x))
        kernels, diagonals, summaries = np.zeros((*shape, n)), np.zeros(shape), []
        product = algebra.suited_to(len(self.x)).product
        for features, variances, hidden in self._networks(number):
            for index, columns in enumerate(self._by_kernel(features, variances)):
                kernels[index, :n] += product(columns[:n], columns[:n].T)
                kernels[index, n:] += product(columns[n:], columns[:n].T)
                diagonals[index] += np.einsum("ij,ij->i", columns, columns)
            layers = (h[:n].astype(np.float64) for h in hidden)
            summaries.append([pooled_gibbs.summarize(t, _GIBBS_NEURONS) for t in layers])
            progress.advance()
        by_layer = list(zip(*summaries, strict=True))
        return GroupKernels(
            kernels / self.group_size,
            diagonals / self.group_size,
            np.array([[s.log_partition for s in layer] for layer in by_layer]),
            np.array([[s.joint for s in layer] for layer in by_layer], np.float32),
        )

    def _by_kernel(
        self, features: Sequence[np.ndarray], variances: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yields for each kernel the weighted features, `(points, features)`, in float64.

        Their products are taken in float64, so that no kernel has a negative eigenvalue.
        """
        weights = np.zeros((1 + len(self.powers), len(features)))
        weights[0, list(self.survey.read_out)] = variances
        for tensor, a in enumerate(self.survey.powers):
            if a is not None:
                part = 0 if self.fixed_width else self.powers.index(a)
                weights[1 + part, tensor] = ((self.fixed_width or 1) / self.width) ** a
        sizes = [math.prod(shape) for shape in self._shapes[0]]
        weights *= np.divide(sizes, [columns.shape[1] for columns in features])
        for row in np.sqrt(weights):
            used = (features[i][: len(self.x)] * row[i] for i in range(len(row)) if row[i])
            yield np.hstack([np.zeros((len(self.x), 0)), *used])

    def _networks(self, group: int) -> Iterator[tuple]:
        """Yields what `_features` returns for each draw, with one under way on every device."""
        devices, under_way = jax.local_devices(), collections.deque[tuple]()
        most = np.clip(_CHUNK_ENTRIES // sum(map(math.prod, self._shapes[0])), 1, 64)
        chunks = math.ceil(len(self.x) / most)
        padded = np.resize(self.x, (chunks, math.ceil(len(self.x) / chunks), *self.x.shape[1:]))
        inputs = [jax.device_put(padded, device) for device in devices[: self.group_size]]
        model = wide_networks.standing_for(self.model, self.fixed_width or self.width, self.width)
        static = (model, self.width, self.outputs, self.survey.read_out)
        for number in range(self.group_size):
            sample, x = self._sample(group, number), inputs[number % len(inputs)]
            under_way.append(_features(*static, self.weight_variance, x, sample))
            if len(under_way) == len(inputs):
                yield jax.device_get(under_way.popleft())
        yield from map(jax.device_get, under_way)

    def _sample(self, group: int, number: int) -> _Sample:
        rng = np.random.default_rng([self.seed, self.width, group, number])
        tensors, layers = self._shapes
        matrices = max(1, sum(len(shape) > 1 for shape in tensors))
        count = max(self.width // 2, _FEATURES_PER_NEURON * self.width // max(matrices, 4))

        def subset(shape: tuple[int, ...], most: int) -> np.ndarray:
            size = math.prod(shape)
            return np.sort(rng.choice(size, min(size, most), replace=False)).astype(np.int32)

        return _Sample(
            rng.integers(2**32, size=2, dtype=np.uint32),
            rng.choice([-1.0, 1.0], self.outputs).astype(np.float32) / math.sqrt(self.outputs),
            [np.unravel_index(subset(shape, count), shape or (1,)) for shape in tensors],
            [subset(shape, 4 * self.width) for shape in layers],
        )

    @functools.cached_property
    def _shapes(self) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
        """The shape of each tensor, and that of each hidden layer on one point."""
        network = self.model.unscaled_network(self.width, self.outputs, self.weight_variance)

        def arrays(x: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
            params, statistics = forward.init(network, jax.random.key(0), x)
            return jax.tree.leaves(params), forward.apply_eval(network, params, x, statistics)[1]

        tensors, layers = jax.eval_shape(arrays, self.x[:1])
        return [tensor.shape for tensor in tensors], [layer.shape for layer in layers]


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _features(
    model: Model,
    width: int,
    outputs: int,
    read_out: tuple[int, ...],
    weight_variance: jax.Array,
    x: jax.Array,
    sample: _Sample,
) -> tuple[list[jax.Array], jax.Array, list[jax.Array]]:
    """Draws one network, and evaluates it on the inputs `x`, `(chunks, points, *shape)`.

    Returns:
      Each tensor's sampled features, `(all points, entries)`; the variance of the entries of each
      tensor of the read-out; and each hidden layer's sampled neurons, `(all points, neurons)`.
    """
    network = model.unscaled_network(width, outputs, weight_variance)
    key, example = jax.random.fold_in(jax.random.key(sample.seed[0]), sample.seed[1]), x[0, :1]
    params, statistics = forward.init(network, key, example)

    def projected(params: object, point: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
        z, hidden = forward.apply_eval(network, params, point[None], statistics)
        return jnp.sum(z.ravel() * sample.direction), hidden

    def at_point(point: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        grads, hidden = jax.grad(projected, has_aux=True)(params, point)
        tensors = map(jnp.atleast_1d, jax.tree.leaves(grads))
        return (
            [tensor[entries] for tensor, entries in zip(tensors, sample.entries, strict=True)],
            [h.ravel()[neurons] for h, neurons in zip(hidden, sample.neurons, strict=True)],
        )

    def variance(number: int) -> jax.Array:
        def redrawn(key: jax.Array) -> jax.Array:
            return jax.tree.leaves(forward.init(network, key, example)[0])[number]

        tensor = jax.tree.leaves(params)[number]
        if tensor.size < width:
            tensor = jax.vmap(redrawn)(jax.random.split(key, _BIAS_DRAWS))
        return jnp.mean(jnp.square(tensor))

    by_chunk = jax.lax.map(jax.vmap(at_point), x)
    features, hidden = jax.tree.map(lambda array: array.reshape(-1, array.shape[2]), by_chunk)
    return features, jnp.array([variance(number) for number in read_out]), hidden
