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

from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.precision import in_float64
from ntk_vs_finite.training.recipe import Recipe
from ntk_vs_finite.training.schedule import Block, Schedule


class Problem(NamedTuple):
    """`Θ`, the `(N, k)` targets, and the `(N, networks, k)` outputs at the start."""

    ntk: jax.Array
    targets: jax.Array
    start: jax.Array


class Walked(NamedTuple):
    """`α` and `Θ α`, `(N, networks, k)` each, and each network's Fisher length so far."""

    alpha: np.ndarray
    moved: np.ndarray
    length: np.ndarray


class _State(NamedTuple):
    pair: tuple[jax.Array, jax.Array]  # `α` and `Θ α`, with a column for each network and output.
    optimizer: optax.OptState
    position: jax.Array
    length: jax.Array


def walk(
    recipe: Recipe, schedule: Schedule, ntk: np.ndarray, targets: np.ndarray, start: np.ndarray
) -> Iterator[Walked]:
    """At each of the schedule's marks."""
    with in_float64():
        problem = Problem(jnp.asarray(ntk), jnp.asarray(targets), jnp.asarray(start))
        state = _begin(recipe, problem)

    def reached() -> Walked:
        alpha, moved = (np.asarray(part).reshape(start.shape) for part in state.pair)
        return Walked(alpha, moved, np.asarray(state.length))

    if 0 in schedule.marks:
        yield reached()
    with tqdm.tqdm(desc="The limit", total=max(schedule.marks), disable=None, leave=False) as bar:
        for first, last in schedule.spans():
            with in_float64():
                state = _advance(recipe, problem, state, schedule.block(first, last, np.float64))
            jax.block_until_ready(state)
            bar.update(last - first)
            if last in schedule.marks:
                yield reached()


@functools.partial(jax.jit, static_argnums=0)
def _begin(recipe: Recipe, problem: Problem) -> _State:
    points, networks, outputs = problem.start.shape
    pair = (jnp.zeros((points, networks * outputs)),) * 2
    position = _position(recipe, problem.start)
    return _State(pair, recipe.optimizer.init(pair), position, jnp.zeros(networks))


@functools.partial(jax.jit, static_argnums=0)
def _advance(recipe: Recipe, problem: Problem, state: _State, block: Block) -> _State:
    ntk, targets, start = problem

    def outputs(pair: tuple[jax.Array, jax.Array]) -> jax.Array:
        return start + pair[1].reshape(start.shape)

    def update(i: jax.Array, s: _State) -> _State:
        rows = block.batches[i] if recipe.batch_size else slice(None)
        z = outputs(s.pair)[rows]
        pull = recipe.objective.gradients(z, targets[rows][:, None]).reshape(len(z), -1)
        pull /= recipe.divisor(len(z), len(start))
        grads = (jnp.zeros_like(s.pair[0]).at[rows].add(pull), ntk[rows].T @ pull)
        grads = optax.tree.add_scale(grads, recipe.ridge, s.pair)
        this = Update(block.rates[i], block.decays[i])
        moves, optimizer = recipe.optimizer.apply(this, grads, s.optimizer, s.pair)
        pair = optax.apply_updates(s.pair, moves)
        position = jnp.where(block.on_path[i + 1], _position(recipe, outputs(pair)), s.position)
        length = s.length + jnp.sqrt(jnp.square(position - s.position).sum((0, 2)))
        return _State(pair, optimizer, position, length)

    return jax.lax.fori_loop(0, block.length, update, state)


def _position(recipe: Recipe, z: jax.Array) -> jax.Array:
    rows = recipe.path_rows(len(z))
    if len(rows) == len(z):
        return recipe.objective.position(z)
    return recipe.objective.position(z[rows]) * math.sqrt(len(z) / len(rows))
