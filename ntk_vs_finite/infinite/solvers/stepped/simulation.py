"""Trains infinitely wide networks through a schedule, one update at a time and in float64.

Such a network moves only along its gradients, so `θ − θ₀ = Jᵀα` for one coefficient `α` at each
training point and output. Its outputs are then `z(x) = z₀(x) + Θ(x, X) α`. Here `J` is the Jacobian
of the outputs on the training inputs `X`, and `Θ` is the NTK. An optimiser that is linear in the
gradients, such as SGD or momentum, acts on `α` and on `Θ α` as it does on `θ`. The state holds
both, so that an update needs only the batch's rows of `Θ`.

The simulation also measures each network's path length: the distance that its outputs travel, in
the Fisher metric. The path is taken as straight lines between its corners, which are the steps
that `Schedule.on_path` marks.
"""

import abc
import functools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.runtime.precision import float64_device_for, in_float64
from ntk_vs_finite.runtime.progress import Progress
from ntk_vs_finite.store import disk_cache
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Block, Schedule

SAVE_SECONDS = 120.0  # A long simulation saves its state this often.
# Roughly the number of arrays of the outputs' size that an update holds at once: the state before
# and after it, the gradients and the optimiser's updates.
_STATE_ARRAYS = 20


class SimulationData(NamedTuple):
    """What stays fixed in a simulation.

    Attributes:
      targets: `(points, outputs)`.
      start: The initial outputs on the training set, `(points, networks, outputs)`.
    """

    targets: jax.Array
    start: jax.Array


class LimitState(NamedTuple):
    """What changes in a simulation.

    Attributes:
      coefficients: `α` and `Θ α`, each `(points, networks · outputs)`.
      optimizer: The optimiser's state for both.
      position: Each network's outputs at the last corner of its path, in coordinates in which
        Fisher length is Euclidean.
      length: `(networks,)`, the length of each path up to that corner.
    """

    coefficients: tuple[jax.Array, jax.Array]
    optimizer: optax.OptState
    position: jax.Array
    length: jax.Array


class SimulatedNetworks(NamedTuple):
    """The networks at an eval step (a step at which they are measured), as NumPy arrays.

    Attributes:
      alpha: `α`, `(points, networks, outputs)`.
      moved: `Θ α`, the change in the training outputs, of the same shape.
      length: `(networks,)`, each network's Fisher path length.
    """

    alpha: np.ndarray
    moved: np.ndarray
    length: np.ndarray


class Updater(abc.ABC):
    """Applies updates to a simulation's state, with the NTK in whatever form it is held."""

    @property
    @abc.abstractmethod
    def device_bytes(self) -> int:
        """The most memory that the NTK takes on the device which holds the state."""

    @abc.abstractmethod
    def advance(
        self,
        recipe: Recipe,
        schedule: Schedule,
        data: SimulationData,
        state: LimitState,
        steps: range,
    ) -> Iterator[tuple[int, LimitState]]:
        """Takes some of the schedule's updates, and yields the state at intervals.

        Args:
          recipe, schedule, data: Those of the simulation.
          state: The state before the first of these updates.
          steps: The indices of the updates in the schedule.

        Yields:
          The number of updates taken since training began, and the state then. The last pair comes
            after the last update. A state's memory may be reused once the next is asked for.
        """

    @property
    def cache(self) -> DiskCache:
        """Where a long simulation saves its state. By default it is not saved."""
        return NO_CACHE

    @property
    def ntk_digest(self) -> str:
        """Identifies the NTK in the names of saved states. An updater with a cache must give it."""
        raise NotImplementedError


def simulate(
    recipe: Recipe, schedule: Schedule, updater: Updater, targets: np.ndarray, start: np.ndarray
) -> Iterator[SimulatedNetworks]:
    """Trains infinitely wide networks, and yields them at each of the schedule's eval steps.

    It runs on an accelerator if one has room, and otherwise on the host. If the updater has a
    cache, a long simulation saves its state there and resumes from it.

    Args:
      recipe: The objective, the ridge and a linear optimiser.
      schedule: The updates to take.
      updater: Holds the NTK on the training set.
      targets: `(points, outputs)`.
      start: The networks' initial outputs on the training set, `(points, networks, outputs)`.
    """
    device = float64_device_for(updater.device_bytes + 8 * _STATE_ARRAYS * start.size)
    with in_float64(device):
        data = SimulationData(jnp.asarray(targets), jnp.asarray(start))
        state = initial_state(recipe, data)
    cache, step, saved_at = updater.cache, 0, time.monotonic()
    digest = functools.cache(lambda: _digest(recipe, schedule, data, updater))

    with Progress("The limit's steps", max(schedule.eval_steps)) as progress:
        for eval_step in schedule.eval_steps:
            with in_float64(device):
                if cache.in_use() and (saved := cache.get(_name(digest(), schedule, eval_step))):
                    step, leaves = int(saved[0]), [jnp.array(leaf) for leaf in saved[1:]]
                    state = jax.tree.unflatten(jax.tree.structure(state), leaves)
                    progress.skip(step - progress.done)
                updates = updater.advance(recipe, schedule, data, state, range(step, eval_step))
                for step, state in updates:
                    jax.block_until_ready(state)
                    progress.advance(step - progress.done)
                    is_long = progress.seconds_per_piece * progress.total > SAVE_SECONDS
                    is_due = time.monotonic() - saved_at > SAVE_SECONDS
                    if cache.writable and (is_due or (is_long and step == eval_step)):
                        arrays = [np.array(step), *map(np.asarray, jax.tree.leaves(state))]
                        cache.put(_name(digest(), schedule, eval_step), arrays)
                        saved_at = time.monotonic()
                length = np.array(_length_so_far(recipe, data, state))
            alpha, moved = (np.array(part).reshape(start.shape) for part in state.coefficients)
            yield SimulatedNetworks(alpha, moved, length)


@functools.partial(jax.jit, static_argnums=0)
def initial_state(recipe: Recipe, data: SimulationData) -> LimitState:
    """Returns the state before the first update."""
    points, networks, outputs = data.start.shape
    zeros = (jnp.zeros((points, networks * outputs)),) * 2
    position = _position(recipe, data.start)
    return LimitState(zeros, recipe.optimizer.init(zeros), position, jnp.zeros(networks))


def batch_rows(recipe: Recipe, block: Block, i: jax.Array) -> jax.Array | slice:
    """Returns the indices of the training points in one update's batch.

    `block` is a stretch of consecutive updates from the schedule, and `i` counts within it. In
    full-batch training the result is a slice of all points.
    """
    return jnp.asarray(block.batches[i]) if recipe.batch_size else slice(None)


@functools.partial(jax.jit, static_argnums=0)
def output_gradient(
    recipe: Recipe, data: SimulationData, state: LimitState, block: Block, i: jax.Array
) -> jax.Array:
    """Returns the gradient of one update's loss with respect to the networks' outputs.

    Args:
      recipe, data: Those of the simulation.
      state: The state before the update.
      block, i: The update is number `i` of that stretch of the schedule.

    Returns:
      An array of shape `(points of the batch, networks · outputs)`.
    """
    rows = batch_rows(recipe, block, i)
    z = _outputs(data, state.coefficients)[rows]
    gradient = recipe.objective.gradients(z, data.targets[rows][:, None]).reshape(len(z), -1)
    return gradient / recipe.divisor(len(z), len(data.start))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=2)
def apply_update(
    recipe: Recipe,
    data: SimulationData,
    state: LimitState,
    block: Block,
    i: jax.Array,
    output_grad: jax.Array,
    ntk_times_grad: jax.Array,
) -> LimitState:
    """Takes one optimiser step of the infinitely wide networks, and extends their paths.

    Args:
      recipe, data: Those of the simulation.
      state: The state before the update. Its memory is reused for the result.
      block, i: The update is number `i` of that block of the schedule.
      output_grad: The result of `output_gradient`.
      ntk_times_grad: The NTK between the training set and the batch, times `output_grad`.
    """
    before = state.coefficients
    scattered = jnp.zeros_like(before[0]).at[batch_rows(recipe, block, i)].add(output_grad)
    grads = optax.tree.add_scale((scattered, ntk_times_grad), recipe.ridge, before)
    update = Update(block.rates[i], block.momentum[i])
    moves, optimizer = recipe.optimizer.apply(update, grads, state.optimizer, before)
    after = optax.apply_updates(before, moves)
    now = _position(recipe, _outputs(data, after))
    position = jnp.where(block.on_path[i + 1], now, state.position)
    length = state.length + jnp.sqrt(jnp.square(position - state.position).sum((0, 2)))
    return LimitState(after, optimizer, position, length)


@functools.partial(jax.jit, static_argnums=0)
def _length_so_far(recipe: Recipe, data: SimulationData, state: LimitState) -> jax.Array:
    """Returns the paths' lengths, with a last straight line from their last corner."""
    now = _position(recipe, _outputs(data, state.coefficients))
    return state.length + jnp.sqrt(jnp.square(now - state.position).sum((0, 2)))


def _outputs(data: SimulationData, coefficients: tuple[jax.Array, jax.Array]) -> jax.Array:
    return data.start + coefficients[1].reshape(data.start.shape)


def _position(recipe: Recipe, z: jax.Array) -> jax.Array:
    """Returns the outputs on the path's points, in coordinates where Fisher length is Euclidean."""
    rows = recipe.path_rows(len(z))
    if len(rows) == len(z):
        return recipe.objective.position(z)
    return recipe.objective.position(z[rows]) * math.sqrt(len(z) / len(rows))


def _digest(recipe: Recipe, schedule: Schedule, data: SimulationData, updater: Updater) -> str:
    """Returns a hash that identifies a simulation in the cache.

    It includes the text of the lowered programs, so it changes if a user's optimiser does.
    """
    block = schedule.block(0, 0, np.float64)
    state = jax.eval_shape(functools.partial(initial_state, recipe), data)
    grad = jax.eval_shape(functools.partial(output_gradient, recipe), data, state, block, 0)
    programs = (
        output_gradient.lower(recipe, data, state, block, 0),
        apply_update.lower(recipe, data, state, block, 0, grad, state.coefficients[1]),
    )
    texts = (program.as_text() for program in programs)
    return disk_cache.digest(*texts, updater.ntk_digest, *map(np.asarray, data))


def _name(digest: str, schedule: Schedule, eval_step: int) -> str:
    """Returns the name in the cache of the latest state on the way to an eval step."""
    updates = schedule.rates[:eval_step], schedule.momentum[:eval_step]
    corners = schedule.on_path[: eval_step + 1]
    return disk_cache.digest(digest, repr(schedule.batches), *updates, corners)
