"""Trains linear models on sampled features, with the networks' own optimiser and schedule.

Each model stands for one infinitely wide network. It has its own value of every sampled parameter,
and its own optimiser state. The draws are held in groups. Either the groups together drive one
model, which gives the limit, or each drives its own, which gives the limit's error. One compiled
program does both.

A draw is one untrained network, and a feature is the derivative of its outputs in one parameter. An
eval step is a step at which the networks are measured.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.infinite.solution import Diverges, NetworkSample, SplitOutputs
from ntk_vs_finite.infinite.solvers.features.draws import Features, TensorLayout
from ntk_vs_finite.infinite.solvers.features.sizes import GROUPS
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Block, Schedule

CACHE_SECONDS = 10.0  # Models that take longer than this to train are cached.
_ENTRIES_TOGETHER = 2**22  # Models are trained in chunks that have about this many parameters.
# Adam may overshoot many times over and still recover, so only outputs that have moved by this
# multiple of the targets and of the initial outputs count as diverged.
_DIVERGED = 1e4


class _Inputs(NamedTuple):
    """What stays fixed while a chunk of models trains.

    Attributes:
      features: The sample, on the device.
      targets: `(points, outputs)`.
      start: The initial outputs on the training set, `(models, points, outputs)`.
      pooled: Whether all groups drive the same outputs.
    """

    features: Features
    targets: jax.Array
    start: jax.Array
    pooled: jax.Array


class _State(NamedTuple):
    """What changes while a chunk of models trains.

    Attributes:
      params: The sum of the optimiser's updates, `(groups · models · draws of a group, features)`.
      optimizer: The optimiser's state for each row of `params`.
      moved: The change in the training outputs, `(groups, models, points, outputs)`.
      position: The last corner of each path, in the coordinates of the Fisher metric.
      length: `(groups, models)`, the length of each path up to that corner.
    """

    params: jax.Array
    optimizer: optax.OptState
    moved: jax.Array
    position: jax.Array
    length: jax.Array


@dataclasses.dataclass(frozen=True)
class FeatureModels:
    """The linear models on one sample of features.

    Attributes:
      recipe: The objective, the ridge, and an optimiser that treats each entry by itself.
      layout: Which tensor each feature belongs to.
      features: The sample.
      targets: `(points, outputs)`.
      cache: Where slow results are kept, so that a later command resumes from them.
    """

    recipe: Recipe
    layout: TensorLayout
    features: Features
    targets: np.ndarray
    cache: DiskCache = NO_CACHE

    def train(self, schedule: Schedule, starts: SplitOutputs) -> list[NetworkSample]:
        """Trains a model from each start on all the draws, and returns them at each eval step.

        Args:
          schedule: The updates to take.
          starts: The initial outputs, `(models, points, outputs)` for each split.

        Raises:
          Diverges: If the outputs grow without bound.
        """
        return self._train(schedule, starts, pooled=True)[0]

    def train_by_group(self, schedule: Schedule, starts: SplitOutputs) -> list[list[NetworkSample]]:
        """Returns, for each group of the draws, what `train` would give from that group alone."""
        return self._train(schedule, starts, pooled=False)

    def _train(
        self, schedule: Schedule, starts: SplitOutputs, pooled: bool
    ) -> list[list[NetworkSample]]:
        models, features = len(starts["train"]), GROUPS * self.features.train.shape[-1]
        count = math.ceil(models / max(1, _ENTRIES_TOGETHER // features))
        chunks = np.resize(np.arange(models), (count, math.ceil(models / count)))
        with Progress("The limit's steps", count * max(schedule.eval_steps)) as progress:
            parts = [
                self._train_chunk(schedule, starts["train"][chunk], pooled, progress)
                for chunk in chunks
            ]
        records = np.concatenate(parts, axis=2)[: 1 if pooled else GROUPS, :, :models]
        scale = max(np.abs(starts["train"]).max(), np.abs(self.targets).max())
        if not np.abs(records[..., 2:]).max() <= _DIVERGED * scale:
            raise Diverges
        return [[_unpacked(record, starts) for record in group] for group in records]

    def _train_chunk(
        self, schedule: Schedule, start: np.ndarray, pooled: bool, progress: Progress
    ) -> np.ndarray:
        """Returns what `_record` does at each eval step, `(groups, eval steps, models, ...)`."""
        targets, initial = (jnp.asarray(array, jnp.float32) for array in (self.targets, start))
        inputs = _Inputs(self._on_device, targets, initial, jnp.asarray(pooled))
        static, steps = (self.recipe, self.layout), max(schedule.eval_steps)

        def simulate() -> np.ndarray:
            state = _initial_state(*static, inputs)
            records = [_record(self.recipe, inputs, state)] if 0 in schedule.eval_steps else []
            for first, stop in schedule.block_ranges():
                state = _advance(*static, inputs, state, schedule.block(first, stop))
                jax.block_until_ready(state)
                progress.advance(stop - first)
                if stop in schedule.eval_steps:
                    records.append(_record(self.recipe, inputs, state))
            return np.stack(jax.device_get(records), axis=1)

        def name() -> str:
            state = jax.eval_shape(functools.partial(_initial_state, *static), inputs)
            # The program's text covers a user's optimiser too.
            program = _advance.lower(*static, inputs, state, schedule.block(0, 0)).as_text()
            updates = (schedule.rates, schedule.on_path, np.array(list(schedule.eval_steps)))
            fixed = (self._digest, self.targets, start, pooled)
            return disk_cache.digest(program, repr(schedule.batches), *updates, *fixed)

        done = progress.done
        records = self.cache.remember(name, simulate, CACHE_SECONDS)
        progress.skip(done + steps - progress.done)
        return records

    @functools.cached_property
    def _on_device(self) -> Features:
        return jax.device_put(self.features)

    @functools.cached_property
    def _digest(self) -> str:
        return disk_cache.digest(*self.features)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _initial_state(recipe: Recipe, layout: TensorLayout, inputs: _Inputs) -> _State:
    models, features = len(inputs.start), sum(layout.counts)
    rows = GROUPS * models * inputs.features.train.shape[-1] // features
    params, moved = jnp.zeros((rows, features)), jnp.zeros((GROUPS, *inputs.start.shape))
    optimizer = jax.vmap(lambda row: recipe.optimizer.init(layout.to_tree(row)))(params)
    position = _position(recipe, inputs.start + moved)
    return _State(params, optimizer, moved, position, jnp.zeros((GROUPS, models)))


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=3)
def _advance(
    recipe: Recipe, layout: TensorLayout, inputs: _Inputs, state: _State, block: Block
) -> _State:
    """Takes all the updates of the block."""
    features, (models, points, outputs) = inputs.features, inputs.start.shape

    def update(i: jax.Array, state: _State) -> _State:
        rows = jnp.asarray(block.batches[i]) if recipe.batch_size else slice(None)
        z = (inputs.start + state.moved)[:, :, rows]
        output_grad = recipe.objective.gradients(z, inputs.targets[rows])
        output_grad /= recipe.divisor(z.shape[2], points)
        in_batch = features.train.reshape(GROUPS, points, outputs, -1)[:, rows]
        grads = jnp.matmul(
            output_grad.reshape(GROUPS, models, -1),
            in_batch.reshape(GROUPS, -1, in_batch.shape[-1]),
            precision="highest",
        ).reshape(state.params.shape)
        grads += recipe.ridge * features.update_factor * state.params

        def step(grads: jax.Array, optimizer: optax.OptState, params: jax.Array) -> tuple:
            moves, optimizer = recipe.optimizer.apply(
                Update(block.rates[i], block.momentum[i]),
                layout.to_tree(grads),
                optimizer,
                layout.to_tree(params),
            )
            return params + layout.to_flat(moves), optimizer

        params, optimizer = jax.vmap(step)(
            features.gradient_factor * grads, state.optimizer, state.params
        )
        moved = _moves(inputs, features.train, params).reshape(state.moved.shape)
        now = _position(recipe, inputs.start + moved)
        position = jnp.where(block.on_path[i + 1], now, state.position)
        length = state.length + jnp.linalg.norm(position - state.position, axis=(2, 3))
        return _State(params, optimizer, moved, position, length)

    return jax.lax.fori_loop(0, block.length, update, state)


@functools.partial(jax.jit, static_argnums=0)
def _record(recipe: Recipe, inputs: _Inputs, state: _State) -> jax.Array:
    """Joins each model's path length, `‖θ − θ₀‖²`, and moves on the training and the test set."""
    features, shape = inputs.features, (*state.length.shape, -1)
    last_chord = _position(recipe, inputs.start + state.moved) - state.position
    length = state.length + jnp.linalg.norm(last_chord, axis=(2, 3))
    by_draw = (features.multiplicity * jnp.square(features.update_factor * state.params)).sum(1)
    distance = _pool(inputs, by_draw.reshape(shape).mean(2, keepdims=True))
    test = _moves(inputs, features.test, state.params)
    return jnp.concatenate([length[..., None], distance, state.moved.reshape(shape), test], axis=2)


def _unpacked(record: np.ndarray, starts: SplitOutputs) -> NetworkSample:
    """Turns one group's part of `_record` into the networks that began at `starts`."""
    train, test = starts["train"], starts["test"]
    length, distance, on_train, on_test = np.split(
        record.astype(np.float64), [1, 2, 2 + train[0].size], axis=1
    )
    outputs = train + on_train.reshape(train.shape), test + on_test.reshape(test.shape)
    return NetworkSample(*outputs, length[:, 0], distance[:, 0], test)


def _moves(inputs: _Inputs, at_points: np.ndarray, params: jax.Array) -> jax.Array:
    """Returns the change in the outputs at some points, `(groups, models, points · outputs)`."""
    features = inputs.features
    draws = at_points.shape[-1] // params.shape[-1]
    weighted = params * (features.multiplicity * features.update_factor / draws)
    weighted = weighted.reshape(GROUPS, len(inputs.start), -1)
    return _pool(inputs, jnp.einsum("gmf,gpf->gmp", weighted, at_points, precision="highest"))


def _pool(inputs: _Inputs, by_group: jax.Array) -> jax.Array:
    """Gives every group the mean of all groups, if they are pooled."""
    return jnp.where(inputs.pooled, by_group.mean(0), by_group)


def _position(recipe: Recipe, z: jax.Array) -> jax.Array:
    """Returns the outputs on the path's points, in coordinates where Fisher length is Euclidean."""
    rows = recipe.path_rows(points := z.shape[2])
    on_path = z if len(rows) == points else z[:, :, rows]
    return recipe.objective.position(on_path) * math.sqrt(points / len(rows))
