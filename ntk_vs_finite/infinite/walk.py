"""Infinitely wide networks taken through a schedule one update at a time, in float64.

Such a network moves only along its gradients: `θ − θ₀ = Jᵀα`, so `z(x) = z₀(x) + Θ(x, X) α`. A
linear optimiser acts on `α` as it does on `θ`, and so on `Θ α` too. Carrying both, an update costs
only the batch's rows of `Θ`.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tqdm

from ntk_vs_finite.runtime.precision import float64_device_for, in_float64
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Block, Schedule


class Problem(NamedTuple):
    """The `(N, k)` targets, and the `(N, networks, k)` outputs at the start."""

    targets: jax.Array
    start: jax.Array


class Walked(NamedTuple):
    """`α` and `Θ α`, `(N, networks, k)` each, and each network's Fisher length so far."""

    alpha: np.ndarray
    moved: np.ndarray
    length: np.ndarray


class State(NamedTuple):
    pair: tuple[jax.Array, jax.Array]  # `α` and `Θ α`, with a column for each network and output.
    optimizer: optax.OptState
    position: jax.Array
    length: jax.Array


def walk(
    recipe: Recipe, schedule: Schedule, ntk: np.ndarray, targets: np.ndarray, start: np.ndarray
) -> Iterator[Walked]:
    """At each of the schedule's eval_steps."""
    # An update may copy the kernel. It also holds some twenty arrays of the outputs' size: the
    # state before and after it, the gradients and the moves.
    device = float64_device_for(8 * (2 * ntk.size + 20 * start.size))
    with in_float64(device):
        kernel, problem = jnp.asarray(ntk), Problem(jnp.asarray(targets), jnp.asarray(start))
        state = begin(recipe, problem)

    if 0 in schedule.eval_steps:
        yield reached(recipe, problem, state)
    with tqdm.tqdm(
        desc="The limit", total=max(schedule.eval_steps), disable=None, leave=False
    ) as bar:
        for first, last in schedule.block_ranges():
            with in_float64(device):
                state = advance(
                    recipe, kernel, problem, state, schedule.block(first, last, np.float64)
                )
            jax.block_until_ready(state)
            bar.update(last - first)
            if last in schedule.eval_steps:
                yield reached(recipe, problem, state)


def reached(recipe: Recipe, problem: Problem, state: State) -> Walked:
    """Copies a state to the host, with the path extended from its last point to the present."""
    with in_float64(*state.length.devices()):
        length = np.array(_length(recipe, problem, state))
    alpha, moved = (np.array(part).reshape(problem.start.shape) for part in state.pair)
    return Walked(alpha, moved, length)


@functools.partial(jax.jit, static_argnums=0)
def _length(recipe: Recipe, problem: Problem, state: State) -> jax.Array:
    now = _position(recipe, _outputs(problem, state.pair))
    return state.length + jnp.sqrt(jnp.square(now - state.position).sum((0, 2)))


@functools.partial(jax.jit, static_argnums=0)
def begin(recipe: Recipe, problem: Problem) -> State:
    points, networks, outputs = problem.start.shape
    pair = (jnp.zeros((points, networks * outputs)),) * 2
    position = _position(recipe, problem.start)
    return State(pair, recipe.optimizer.init(pair), position, jnp.zeros(networks))


@functools.partial(jax.jit, static_argnums=0)
def advance(recipe: Recipe, ntk: jax.Array, problem: Problem, state: State, block: Block) -> State:
    def update(i: jax.Array, s: State) -> State:
        pull = pull_on(recipe, problem, s, block, i)
        return step(recipe, problem, s, block, i, pull, ntk[_rows(recipe, block, i)].T @ pull)

    return jax.lax.fori_loop(0, block.length, update, state)


def pull_on(recipe: Recipe, problem: Problem, s: State, block: Block, i: jax.Array) -> jax.Array:
    """`∂L/∂z` in the block's update `i`: `(points of the batch, networks · k)`."""
    rows = _rows(recipe, block, i)
    z = _outputs(problem, s.pair)[rows]
    pull = recipe.objective.gradients(z, problem.targets[rows][:, None]).reshape(len(z), -1)
    return pull / recipe.divisor(len(z), len(problem.start))


def step(
    recipe: Recipe,
    problem: Problem,
    s: State,
    block: Block,
    i: jax.Array,
    pull: jax.Array,
    spread: jax.Array,
) -> State:
    """That update, given its `pull`, and `spread`: the batch's columns of `Θ` times that."""
    grads = (jnp.zeros_like(s.pair[0]).at[_rows(recipe, block, i)].add(pull), spread)
    grads = optax.tree.add_scale(grads, recipe.ridge, s.pair)
    this = Update(block.rates[i], block.momentum[i])
    moves, optimizer = recipe.optimizer.apply(this, grads, s.optimizer, s.pair)
    pair = optax.apply_updates(s.pair, moves)
    now = _position(recipe, _outputs(problem, pair))
    position = jnp.where(block.on_path[i + 1], now, s.position)
    length = s.length + jnp.sqrt(jnp.square(position - s.position).sum((0, 2)))
    return State(pair, optimizer, position, length)


def _rows(recipe: Recipe, block: Block, i: jax.Array) -> jax.Array | slice:
    return jnp.asarray(block.batches[i]) if recipe.batch_size else slice(None)


def _outputs(problem: Problem, pair: tuple[jax.Array, jax.Array]) -> jax.Array:
    return problem.start + pair[1].reshape(problem.start.shape)


def _position(recipe: Recipe, z: jax.Array) -> jax.Array:
    rows = recipe.path_rows(len(z))
    if len(rows) == len(z):
        return recipe.objective.position(z)
    return recipe.objective.position(z[rows]) * math.sqrt(len(z) / len(rows))
