"""Computes the features `∂z/∂θⱼ` of randomly chosen parameters `θⱼ` of untrained networks.

A draw is one untrained network. The draws are split into equal groups, whose spread gives the
limit's error. `γ` is `Model.gain`. Data in canonical order is sorted by `Dataset.canonical`, so
that the order of a file's rows does not matter.
"""

import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.data.dataset import as_inputs
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite.solvers.features.sizes import GROUPS, SampleSize
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.runtime import job
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.recipe import Recipe

CACHE_SECONDS = 0.2  # A draw that takes longer than this is cached.
_PILOT_POINTS = 16  # Each tensor's share of the features is judged on this many training points.
_ROWS = 256  # The most rows of a Jacobian, one for each point and output, to compute together.
_WORK_BYTES = 2**29  # Fewer rows are taken if those would need more memory than this.
_STREAM = 0xFEA7  # Keeps these networks' random keys apart from those of the trained ones.

Entries = tuple[np.ndarray, ...]  # Some entries of a tensor, as an array of indices for each axis.


class _Family(NamedTuple):
    """The networks of one width. Compiled programs are cached by it."""

    model: Model
    width: values.Width
    outputs: int


class _Draw(NamedTuple):
    """One untrained network of a family."""

    weight_variance: jax.Array
    params: Params
    statistics: forward.Statistics


class TensorLayout(NamedTuple):
    """Which tensor each feature of a draw belongs to. A tensor's features lie side by side.

    Attributes:
      tree: The structure of the network's parameters.
      axes: Each tensor's number of axes.
      counts: Each tensor's number of features in one draw.
    """

    tree: jax.tree_util.PyTreeDef
    axes: tuple[int, ...]
    counts: tuple[int, ...]

    def to_tree(self, flat: jax.Array) -> Params:
        """Splits `(features,)` into tensors that have the network's own names and numbers of axes.

        An optimiser can then choose its rates and masks as it does for the network.
        """
        parts = jnp.split(flat, np.cumsum(self.counts)[:-1])
        shaped = (
            part.reshape((*[1] * (axes - 1), -1) if axes else ())
            for part, axes in zip(parts, self.axes, strict=True)
        )
        return jax.tree.unflatten(self.tree, shaped)

    def to_flat(self, tensors: Params) -> jax.Array:
        """Undoes `to_tree`."""
        return jnp.concatenate([tensor.ravel() for tensor in jax.tree.leaves(tensors)])


class Features(NamedTuple):
    """The sampled features of some untrained networks, in the units in which `γ = 1`.

    Attributes:
      train, test: The derivative of each output in each sampled parameter, `(groups, points ·
        outputs, draws of a group · features)`.
      multiplicity: `(features,)`, how many of its network's parameters each one stands for.
      gradient_factor: `(features,)`, the factor on its gradient before the optimiser sees that.
      update_factor: `(features,)`, the factor on the optimiser's update.
    """

    train: np.ndarray
    test: np.ndarray
    multiplicity: np.ndarray
    gradient_factor: np.ndarray
    update_factor: np.ndarray


@dataclasses.dataclass(frozen=True)
class FeatureSampler:
    """Draws untrained networks of one family, and samples the features of each.

    Attributes:
      model: The family of networks.
      recipe: Gives the number of outputs, and says how the optimiser is rescaled with width.
      data: The data, in canonical order.
      weight_variance: σw².
      size: How many networks to draw, and how many features to take from each.
      pilot_width: The width of the network that decides how many features each tensor gets.
      seed: Fixes the networks and the choice of their parameters.
      cache: Where slow draws are kept, so that a later command resumes from them.
    """

    model: Model
    recipe: Recipe
    data: Dataset
    weight_variance: float
    size: SampleSize
    pilot_width: values.Width
    seed: int
    cache: DiskCache = NO_CACHE

    @functools.cached_property
    def layout(self) -> TensorLayout:
        """Gives each tensor features in proportion to its effect on the outputs.

        That is the effect of an update that has the same size in all entries, as Adam's has. Even a
        tensor without any effect gets a feature for each output, since a read-out needs them all.
        """
        params, sizes = self._pilot
        effects = sizes * self._factors(self.pilot_width, params)[1]
        shares = effects / effects.sum() if effects.any() else effects
        tensors, tree = jax.tree.flatten(params)
        counts = (
            max(round(share * self.size.per_draw), min(self._outputs, tensor.size))
            for share, tensor in zip(shares, tensors, strict=True)
        )
        # A tensor with no axes can hold only one feature.
        counts = (count if t.ndim else 1 for count, t in zip(counts, tensors, strict=True))
        return TensorLayout(tree, tuple(tensor.ndim for tensor in tensors), tuple(counts))

    def sample(self, width: values.Width) -> Features:
        """Draws the networks of one width, or reads them from the cache."""
        layout, shapes = self.layout, jax.eval_shape(lambda: self._network(width, 0))
        tensors = jax.tree.leaves(shapes.params)
        in_group, features = self.size.draws // GROUPS, sum(layout.counts)
        train, test = (
            np.empty((GROUPS, len(split) * self._outputs, in_group, features), np.float32)
            for split in (self.data.train, self.data.test)
        )
        for number, rows in enumerate(self._draws(width, range(self.size.draws), CACHE_SECONDS)):
            group, index = divmod(number, in_group)
            by_row = np.split(self.model.gain(width) * rows, [train.shape[1]])
            train[group, :, index], test[group, :, index] = by_row
        multiplicity = np.divide([tensor.size for tensor in tensors], layout.counts)
        by_feature = (
            np.repeat(by_tensor, layout.counts).astype(np.float32)
            for by_tensor in (multiplicity, *self._factors(width, shapes.params))
        )
        by_split = (split.reshape(*split.shape[:2], -1) for split in (train, test))
        return Features(*by_split, *by_feature)

    def compute_share(self, width: values.Width, part: job.Part) -> None:
        """Computes the draws that fall to one process of a job, and saves them all in the cache."""
        for _ in self._draws(width, range(part.rank, self.size.draws, part.size), -math.inf):
            pass

    def _draws(self, width: values.Width, numbers: range, seconds: float) -> Iterator[np.ndarray]:
        """Yields the `_jacobian` of each numbered draw, using all of this process's devices.

        A draw that takes longer than `seconds` is saved in the cache.
        """
        family, devices = self._family(width), jax.local_devices()
        shapes = jax.eval_shape(lambda: self._network(width, 0))
        points = functools.cache(lambda: self._points_together(width, shapes))
        name = functools.cache(lambda: self._digest(width))

        def compute(number: int) -> np.ndarray:
            entries = self._entries(width, number, jax.tree.leaves(shapes.params))
            with jax.default_device(devices[numbers.index(number) % len(devices)]):
                network = self._network(width, number)
                return np.asarray(_jacobian(family, points(), network, self._x, entries))

        def draw(number: int) -> np.ndarray:
            return self.cache.remember(
                lambda: disk_cache.digest(name(), number), lambda: compute(number), seconds
            )

        title = f"Drawing untrained networks of width {values.first_width(width)}"
        with (
            Progress(title, len(numbers)) as progress,
            concurrent.futures.ThreadPoolExecutor(len(devices)) as pool,
        ):
            for rows in pool.map(draw, numbers):
                yield rows
                progress.advance()

    def _digest(self, width: values.Width) -> str:
        """Identifies the draws of one width. The pilot's gradients reveal edits to a module."""
        parts = (self._x, self._pilot[1], np.array(self.layout.counts), np.array(width))
        return disk_cache.digest("features", *parts, self._outputs, self.seed)

    @functools.cached_property
    def _x(self) -> np.ndarray:
        """The training points, followed by the test points."""
        return as_inputs(np.concatenate([self.data.train.x, self.data.test.x]))

    @property
    def _outputs(self) -> int:
        return self.recipe.objective.outputs(self.data)

    @functools.cached_property
    def _pilot(self) -> tuple[Params, np.ndarray]:
        """One more network's parameters, and the sum of each tensor's absolute gradients."""
        width, x = self.pilot_width, self._x[evenly_spaced(len(self.data.train), _PILOT_POINTS)]
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(x), self._outputs))
        network = self._network(width, -1)
        sizes = _gradient_sizes(self._family(width), network, x, signs)
        return network.params, np.asarray(sizes, np.float64)

    def _family(self, width: values.Width) -> _Family:
        return _Family(self.model, width, self._outputs)

    def _network(self, width: values.Width, number: int) -> _Draw:
        variance = np.float32(self.weight_variance)
        return _init(self._family(width), variance, self._key(width, number), self._x[:1])

    def _key(self, width: values.Width, number: int) -> np.ndarray:
        """Returns the raw random key of a draw. The pilot has the number −1."""
        entropy = [_STREAM, self.seed, values.first_width(width), number + 1]
        return np.random.SeedSequence(entropy).generate_state(2)

    def _entries(
        self, width: values.Width, number: int, tensors: Sequence[jax.ShapeDtypeStruct]
    ) -> list[Entries]:
        rng = np.random.default_rng(self._key(width, number))
        return [
            stratified_entries(rng, tensor.shape, count)
            for tensor, count in zip(tensors, self.layout.counts, strict=True)
        ]

    def _factors(self, width: values.Width, params: Params) -> tuple[np.ndarray, np.ndarray]:
        """Returns the networks' own factors on each tensor's gradient and update, without γ."""
        factors = _optimizer_factors(self._family(width), self.recipe, params, self._x[:1])
        gradient, update = np.array(factors, np.float64)
        return gradient * self.model.gain(width), update / self.model.gain(width)

    def _points_together(self, width: values.Width, shapes: _Draw) -> int:
        """Returns how many points' gradients fit in memory together.

        For a dense layer the compiler computes only the wanted entries of a gradient, and for other
        layers it may build the whole, so we ask it how much memory it needs.
        """
        points = min(len(self._x), math.ceil(_ROWS / self._outputs))
        entries = self._entries(width, 0, jax.tree.leaves(shapes.params))
        program = _jacobian.lower(self._family(width), points, shapes, self._x, entries).compile()
        needed = program.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
        return max(1, points * _WORK_BYTES // max(needed, _WORK_BYTES))


def stratified_entries(rng: np.random.Generator, shape: tuple[int, ...], count: int) -> Entries:
    """Chooses `count` entries of a tensor, each of which is uniformly distributed.

    Along each axis, no index is taken again until all have been taken. So every output of a
    read-out, and every neuron of a layer, gets its fair share of the sample.
    """

    def along(length: int) -> np.ndarray:
        rounds = np.tile(np.arange(length, dtype=np.int32), (math.ceil(count / length), 1))
        return rng.permuted(rounds, axis=1).ravel()[:count]

    return tuple(map(along, shape))


@functools.partial(jax.jit, static_argnums=0)
def _init(family: _Family, weight_variance: jax.Array, raw_key: jax.Array, x: jax.Array) -> _Draw:
    module = family.model.network(family.width, family.outputs, weight_variance)
    key = jax.random.wrap_key_data(raw_key, impl="threefry2x32")
    return _Draw(weight_variance, *forward.init(module, key, x))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _optimizer_factors(
    family: _Family, recipe: Recipe, params: Params, x: jax.Array
) -> tuple[jax.Array, ...]:
    """Returns the factors on the gradient and on the update, each with an entry for each tensor."""
    factors = recipe.optimizer_factors(family.model, family.width, params, x, family.outputs)
    assert factors or recipe.optimizer.linear, "Its scaling has not been measured."
    trees = factors[:2] if factors else [jax.tree.map(lambda _: 1.0, params)] * 2
    return tuple(jnp.array([jnp.ravel(f)[0] for f in jax.tree.leaves(t)]) for t in trees)


def _vjp(family: _Family, network: _Draw, x: jax.Array) -> Callable[[jax.Array], list[jax.Array]]:
    """Returns the map from a gradient in the `(points, outputs)` to that in each tensor."""
    module = family.model.network(family.width, family.outputs, network.weight_variance)

    def outputs(params: Params) -> jax.Array:
        return forward.apply_eval(module, params, x, network.statistics)[0].reshape(len(x), -1)

    vjp = jax.vjp(outputs, network.params)[1]
    return lambda output_grad: jax.tree.leaves(vjp(output_grad))


@functools.partial(jax.jit, static_argnums=0)
def _gradient_sizes(
    family: _Family, network: _Draw, x: jax.Array, output_grad: jax.Array
) -> jax.Array:
    return jnp.array([jnp.abs(grad).sum() for grad in _vjp(family, network, x)(output_grad)])


@functools.partial(jax.jit, static_argnums=(0, 1))
def _jacobian(
    family: _Family, together: int, network: _Draw, x: jax.Array, entries: list[Entries]
) -> jax.Array:
    """Returns those entries of each output's gradient, `(points · outputs, features)`."""

    def at_point(point: jax.Array) -> jax.Array:
        vjp = _vjp(family, network, point[None])

        def output_row(output_grad: jax.Array) -> jax.Array:
            grads = zip(vjp(output_grad[None]), entries, strict=True)
            return jnp.concatenate([grad[index].ravel() for grad, index in grads])

        return jax.vmap(output_row)(jnp.eye(family.outputs))

    # Whole chunks need only one copy of the program, so the last is filled with repeated points.
    rows = np.resize(np.arange(len(x)), (math.ceil(len(x) / together), together))
    chunks = jax.lax.map(jax.vmap(at_point), x[rows])
    return chunks.reshape(-1, chunks.shape[-1])[: len(x) * family.outputs]
