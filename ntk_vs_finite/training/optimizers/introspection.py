"""What an optimiser does, found by running it on made-up gradients and a network's own parameters.

The gradient of step `t` is `s · (cos(t) A + (½ + sin(t/7)) B)`, for fixed irregular `A` and `B`.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.probing import Fingerprint, pseudorandom_like
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.training.optimizers.base import Loss, Optimizer, OptimizerTraits, Update


def traits(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> OptimizerTraits:
    """Finds out whether a user's optimiser is linear and memoryless, up to the last of `steps`."""
    linear = is_linear(optimizer, params, steps)
    return OptimizerTraits(linear, linear and _is_memoryless(optimizer, max(*steps, 2)))


def _is_memoryless(optimizer: Optimizer, steps: int) -> bool:
    """Gives one number a gradient on even steps and another on odd steps, and sees if it coasts."""

    def step(state: optax.OptState, t: jax.Array) -> tuple[optax.OptState, jax.Array]:
        gradient = jax.nn.one_hot(t % 2, 2)
        move, state = optimizer.apply(Update(0.0), gradient, state, jnp.zeros(2))
        return state, move @ (1 - gradient)

    with on_host():
        return not jax.lax.scan(step, optimizer.init(jnp.zeros(2)), jnp.arange(steps))[1].any()


def decay_share(optimizer: Optimizer, steps: int) -> float:
    """Returns the share by which a user's optimiser shrinks a matrix that has no gradient.

    It is NaN if the optimiser cannot be run on a made-up layer, as when its code is not at hand.
    """
    params = {"kernel": jnp.ones((2, 2))}
    zeros = optax.tree.zeros_like(params)
    try:
        shift = _shifts(optimizer, True, params, zeros, zeros, np.array([steps]))
    except Exception:  # It may also need names that only the network's tree has.
        return math.nan
    return float(jnp.abs(shift["kernel"]).max())


def is_linear(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> bool:
    """Whether, up to the last of `steps`, it applies one linear rule to every gradient.

    If so, two bare numbers whose gradients are the factors of `A` and of `B` tell where all the
    parameters go. Clipping, decay, noise, masks and rates by layer each break that at some size.
    """
    eval_steps = np.array(sorted({1, *steps} - {0}))
    with on_host():
        params = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf), jnp.float64), params)
        a, b = _directions(params)
        try:
            pair = _shifts(optimizer, False, jnp.zeros(2), *jnp.eye(2), eval_steps)
            found = {
                s: _shifts(optimizer, False, params, *_times(s, a, b), eval_steps) for s in _SIZES
            }
        except Exception:  # It needs the loss, or names that only the network's tree has.
            return False
        for size, shifts in found.items():
            for leaves in zip(*map(jax.tree.leaves, (shifts, a, b)), strict=True):
                shift, *both = (np.asarray(leaf) for leaf in leaves)
                expected = size * np.tensordot(pair, both, 1)
                scale = size * np.abs(pair).sum(1).reshape(-1, *[1] * (shift.ndim - 1))
                if not (np.abs(shift - expected) <= 1e-7 * scale).all():
                    return False
    return True


_SIZES = (1e-12, 1e-4, 1.0, 1e4, 1e12)


def fingerprint(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> Fingerprint:
    """For each of `steps`, a few numbers that change with what it has done by then."""
    eval_steps, (a, b) = np.array(sorted({1, *steps} - {0})), _directions(params)
    signatures = []
    for size in (0.0, 1e-7, 1e-2, 1e3):
        shifts = _shifts(optimizer, True, params, *_times(size, a, b), eval_steps)
        for shift, along in zip(jax.tree.leaves(shifts), jax.tree.leaves(b), strict=True):
            flat = np.asarray(shift, np.float64).reshape(len(eval_steps), -1)
            unit = np.ravel(along) / np.linalg.norm(np.ravel(along))
            with np.errstate(all="ignore"):  # What has not moved has no logarithm, and counts as 0.
                norm = np.linalg.norm(flat, axis=1)
                signatures += [np.log(norm), flat @ unit / norm]
    numbers = np.nan_to_num(signatures, posinf=0, neginf=0).T
    return {f"step {mark}": own.tolist() for mark, own in zip(eval_steps, numbers, strict=True)}


def first_difference(one: Fingerprint, other: Fingerprint) -> str | None:
    """The first step of both at which they differ by more than rounding."""
    shared = (step for step in one if step in other)
    return next((s for s in shared if not np.allclose(one[s], other[s], rtol=0, atol=1e-3)), None)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _shifts(
    optimizer: Optimizer,
    with_loss: bool,
    params: Params,
    a: Params,
    b: Params,
    eval_steps: jax.Array,
) -> Params:
    """How far the parameters have moved by each mark, along a new first axis."""

    def step(t: jax.Array, carry: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
        shift, state = carry
        grads = jax.tree.map(lambda a, b: jnp.cos(t) * a + (0.5 + jnp.sin(t / 7)) * b, a, b)
        now = optax.tree.add(params, shift)

        def value_fn(at: Params) -> jax.Array:
            move = optax.tree.sub(at, now)
            return 1 + optax.tree.vdot(grads, move) + optax.tree.norm(move, squared=True)

        update = Update(0.0, loss=Loss(value_fn(now), value_fn) if with_loss else None)
        moves, state = optimizer.apply(update, grads, state, now)
        return optax.apply_updates(shift, moves), state

    def to_mark(carry: tuple, span: jax.Array) -> tuple[tuple, Params]:
        carry = jax.lax.fori_loop(span[0], span[1], step, carry)
        return carry, carry[0]

    spans = jnp.stack([jnp.pad(eval_steps[:-1], (1, 0)), eval_steps], axis=1)
    return jax.lax.scan(to_mark, (optax.tree.zeros_like(params), optimizer.init(params)), spans)[1]


@jax.jit
def _directions(params: Params) -> tuple[Params, Params]:
    a = jax.tree.map(lambda leaf: pseudorandom_like(leaf).astype(leaf.dtype), params)
    return a, jax.tree.map(lambda leaf: 0.25 + jnp.sin(50 * leaf), a)


@jax.jit
def _times(size: float, *trees: Params) -> tuple[Params, ...]:
    return optax.tree.scale(size, trees)
