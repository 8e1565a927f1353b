"""The Optax optimisers, and what the linear ones do to each mode of the closed form."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.finite.schedule import Schedule

BLOCK = 256  # The most updates in one call of a compiled program.


class FlowState(NamedTuple):
    velocity: optax.Updates


def flow(rate: Any, decay: Any) -> optax.GradientTransformation:
    """One stage of a damped Chebyshev step: `v ← decay · v − rate · ∇L`, then `θ ← θ + v`.

    A `Schedule` holds each stage's `rate` and `decay`. `optax.inject_hyperparams` takes both.
    """

    def init(params: optax.Params) -> FlowState:
        return FlowState(optax.tree.zeros_like(params))

    def update(grads: optax.Updates, state: Any, params: Any = None) -> tuple[Any, FlowState]:
        velocity = jax.tree.map(lambda v, g: decay * v - rate * g, state.velocity, grads)
        return velocity, FlowState(velocity)

    return optax.GradientTransformation(init, update)


class LangevinState(NamedTuple):
    steps: jax.Array
    key: jax.Array  # As raw data, which a checkpoint can hold.


def langevin_variance(step: jax.Array) -> jax.Array:
    """`v = 2η/β`, on the schedule of Negrea et al. (2019) and Haghifam et al. (2020)."""
    return 1e-8 + (3e-6 - 1e-8) * jnp.exp(-0.5 * (step // 50).astype(jnp.float32))


def langevin(rate: Any, key: jax.Array | None) -> optax.GradientTransformation:
    """`θ ← θ − rate · ∇L + √v ε`. Only `init` needs the `key`."""

    def init(params: optax.Params) -> LangevinState:
        assert key is not None
        return LangevinState(jnp.zeros((), jnp.int32), jax.random.key_data(key))

    def update(grads: optax.Updates, state: Any, params: Any = None) -> tuple[Any, LangevinState]:
        step_key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.steps)
        noise = optax.tree.random_like(step_key, grads)
        deviation = jnp.sqrt(langevin_variance(state.steps))
        updates = jax.tree.map(lambda g, e: deviation * e - rate * g, grads, noise)
        return updates, LangevinState(state.steps + 1, state.key)

    return optax.GradientTransformation(init, update)


def build(
    name: str, momentum: float, rate: Any = 0.0, decay: Any = 0.0, key: jax.Array | None = None
) -> optax.GradientTransformation:
    """The optimiser of one update. Its state has the same form whatever `rate` and `decay` are."""
    match name:
        case "flow":
            return flow(rate, decay)
        case "langevin":
            return langevin(rate, key)
        case "adam":
            return optax.adam(rate)
    return optax.sgd(rate, momentum if name == "momentum" else None)


class Block(NamedTuple):
    """The next `count` updates, in arrays padded to `(BLOCK,)`. `on_path` is before each."""

    rates: Any
    decays: Any
    on_path: Any
    count: Any


def block(schedule: Schedule, start: int, stop: int, dtype: Any = np.float32) -> Block:
    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array[start:stop], (0, BLOCK - (stop - start)))

    rates, decays = padded(schedule.rates).astype(dtype), padded(schedule.decays).astype(dtype)
    return Block(rates, decays, padded(schedule.on_path), np.int32(stop - start))


def replay(
    name: str, momentum: float, schedule: Schedule, eigenvalues: np.ndarray, marks: list[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Runs the optimiser in float64 on `½λ(h − 1)²` from `h = 0`, for each eigenvalue `λ`.

    That `h` is the mode's progress, `λ g(λ)`. Yields the step reached, which is each of `marks`
    in its turn, and `h` at the points of the path since the last yield: `(points, modes)`.
    """
    host = jax.local_devices(backend="cpu")[0]
    carry: Any = None
    step = 0
    for mark in marks:
        while step < mark:
            stop = min(mark, step + BLOCK)
            with jax.enable_x64(True), jax.default_device(host):
                if carry is None:
                    h = jnp.zeros(len(eigenvalues))
                    carry = (h, build(name, momentum).init(h))
                updates = block(schedule, step, stop, np.float64)
                carry, trail = _replay_block(name, momentum, carry, eigenvalues, updates)
                visited = np.asarray(trail)[: stop - step][schedule.on_path[step + 1 : stop + 1]]
            step = stop
            yield step, visited


@functools.partial(jax.jit, static_argnums=(0, 1))
def _replay_block(
    name: str, momentum: float, carry: Any, eigenvalues: jax.Array, updates: Block
) -> tuple[Any, jax.Array]:
    def step(i: jax.Array, both: Any) -> Any:
        (h, state), trail = both
        optimizer = build(name, momentum, updates.rates[i], updates.decays[i])
        move, state = optimizer.update(eigenvalues * (h - 1), state)
        return (h + move, state), trail.at[i].set(h + move)

    return jax.lax.fori_loop(0, updates.count, step, (carry, jnp.zeros((BLOCK, len(eigenvalues)))))
