"""Finds out what a user's optimiser does, by running it on synthetic gradients.

Its code cannot be inspected, but a run must know whether it is linear or entrywise, which decides
the limits, and whether it has changed since the run began. The synthetic gradient of step `t` is
`s · (cos(t) A + (½ + sin(t/7)) B)`, for a scale `s` and fixed pseudorandom trees `A` and `B`.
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
from ntk_vs_finite.training.schedule import FIRST_STEPS

_SIZES = (1e-12, 1e-4, 1.0, 1e4, 1e12)  # The gradient scales at which linearity is tested.
_RATE = 1e-3  # The learning rate of the tests whose answer does not depend on it.


def traits(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> OptimizerTraits:
    """Finds out whether an optimiser is linear, memoryless or entrywise.

    Args:
      optimizer: The user's optimiser.
      params: A network's parameters, since an optimiser may treat them by name or by shape.
      steps: The steps at which the run is measured. The optimiser is run up to the last of them,
        and at least as far as the coordinate check runs it.
    """
    steps = (*steps[:-1], max(steps[-1], FIRST_STEPS))
    if is_linear(optimizer, params, steps):
        return OptimizerTraits(linear=True, memoryless=_is_memoryless(optimizer, steps[-1]))
    return OptimizerTraits(entrywise=is_entrywise(optimizer, params, steps))


def is_entrywise(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> bool:
    """Returns whether each entry's updates depend only on that entry's own gradients.

    If they do, a few entries of each tensor move in the same way when they are taken out of it and
    start from zero. Rates and masks may depend on a tensor's name and its number of axes. Decay,
    noise, clipping by a norm, and rates that depend on a tensor's shape each change the moves.
    The arguments are those of `traits`.
    """

    def few(tensor: jax.Array, leading: int = 0) -> np.ndarray:
        kept, axes = tensor.shape[:leading], tensor.ndim - leading
        entries = np.reshape(np.asarray(tensor), (*kept, -1))[..., :-4:-1]
        return entries.reshape((*kept, *[1] * (axes - 1), -1) if axes else kept)

    eval_steps = np.array(sorted({1, *steps} - {0}))
    with on_host():
        params = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf), jnp.float64), params)
        zeros = jax.tree.map(lambda leaf: np.zeros_like(few(leaf)), params)
        for size in _SIZES:
            a, b = _scaled(size, *_directions(params))
            try:
                inside = _displacements(optimizer, False, params, a, b, eval_steps)
                alone = _displacements(
                    optimizer, False, zeros, *jax.tree.map(few, (a, b)), eval_steps
                )
            except Exception:  # It needs the loss, or the tensors' own shapes.
                return False
            for whole, part in zip(
                *jax.device_get([*map(jax.tree.leaves, (inside, alone))]), strict=True
            ):
                if not (np.abs(few(whole, 1) - part) <= 1e-7 * np.abs(part).max()).all():
                    return False
    return True


def _is_memoryless(optimizer: Optimizer, steps: int) -> bool:
    """Returns whether a parameter never moves in a step in which its gradient is zero."""

    def step(state: optax.OptState, t: jax.Array) -> tuple[optax.OptState, jax.Array]:
        gradient = jax.nn.one_hot(t % 2, 2)
        move, state = optimizer.apply(Update(_RATE), gradient, state, jnp.zeros(2))
        return state, move @ (1 - gradient)

    with on_host():
        return not jax.lax.scan(step, optimizer.init(jnp.zeros(2)), jnp.arange(steps))[1].any()


def decay_share(optimizer: Optimizer, steps: int, rate: float) -> float:
    """Returns the share by which a user's optimiser shrinks a matrix that has no gradient.

    The share is that over `steps` updates at the learning rate `rate`. It is NaN if the optimiser
    cannot be run on a made-up layer, as when its code is not at hand.
    """
    params = {"kernel": jnp.ones((2, 2))}
    zeros = optax.tree.zeros_like(params)
    try:
        shift = _displacements(
            optimizer.with_rate(rate), True, params, zeros, zeros, np.array([steps]), rate
        )
    except Exception:  # It may also need names that only the network's tree has.
        return math.nan
    return float(jnp.abs(shift["kernel"]).max())


def is_linear(optimizer: Optimizer, params: Params, steps: Sequence[int]) -> bool:
    """Returns whether an optimiser applies the same linear rule to every parameter's gradients.

    If it does, then two scalar parameters, whose gradients are the coefficients of `A` and of `B`,
    predict where all of `params` go. Clipping, decay, noise, masks and rates by layer each break
    that prediction at some scale of the gradients. The arguments are those of `traits`.
    """
    eval_steps = np.array(sorted({1, *steps} - {0}))
    with on_host():
        params = jax.tree.map(lambda leaf: jnp.asarray(np.asarray(leaf), jnp.float64), params)
        a, b = _directions(params)
        try:
            scalar_shifts = _displacements(optimizer, False, jnp.zeros(2), *jnp.eye(2), eval_steps)
            shifts_by_size = {
                s: _displacements(optimizer, False, params, *_scaled(s, a, b), eval_steps)
                for s in _SIZES
            }
        except Exception:  # It needs the loss, or names that only the network's tree has.
            return False
        for size, shifts in shifts_by_size.items():
            for leaves in zip(*map(jax.tree.leaves, (shifts, a, b)), strict=True):
                shift, *directions = (np.asarray(leaf) for leaf in leaves)
                expected = size * np.tensordot(scalar_shifts, directions, 1)
                scale = size * np.abs(scalar_shifts).sum(1).reshape(-1, *[1] * (shift.ndim - 1))
                if not (np.abs(shift - expected) <= 1e-7 * scale).all():
                    return False
    return True


def fingerprint(
    optimizer: Optimizer, params: Params, steps: Sequence[int], rate: float
) -> Fingerprint:
    """Returns numbers that identify an optimiser, so that a folder can refuse another.

    For step 1 and for each of `steps`, they are the size and the direction of the parameters'
    displacement under synthetic gradients of several scales, at the learning rate `rate`. The other
    arguments are those of `traits`.
    """
    optimizer = optimizer.with_rate(rate)
    eval_steps, (a, b) = np.array(sorted({1, *steps} - {0})), _directions(params)
    signatures = []
    for size in (0.0, 1e-7, 1e-2, 1e3):
        shifts = _displacements(optimizer, True, params, *_scaled(size, a, b), eval_steps, rate)
        for shift, direction in zip(jax.tree.leaves(shifts), jax.tree.leaves(b), strict=True):
            flat = np.asarray(shift, np.float64).reshape(len(eval_steps), -1)
            unit = np.ravel(direction) / np.linalg.norm(np.ravel(direction))
            with np.errstate(all="ignore"):  # What has not moved has no logarithm, and counts as 0.
                norm = np.linalg.norm(flat, axis=1)
                signatures += [np.log(norm), flat @ unit / norm]
    numbers = np.nan_to_num(signatures, posinf=0, neginf=0).T
    return {f"step {step}": row.tolist() for step, row in zip(eval_steps, numbers, strict=True)}


def first_difference(saved: Fingerprint, current: Fingerprint) -> str | None:
    """Returns the first step, such as "step 10", at which two fingerprints differ, or None.

    Differences of the size of rounding, and steps that only one of them has, are ignored.
    """
    shared = (step for step in saved if step in current)
    return next(
        (s for s in shared if not np.allclose(saved[s], current[s], rtol=0, atol=1e-3)), None
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _displacements(
    optimizer: Optimizer,
    with_loss: bool,
    params: Params,
    a: Params,
    b: Params,
    eval_steps: jax.Array,
    rate: float = _RATE,
) -> Params:
    """Returns `θ − θ₀` at each eval step, on a new first axis. `a` is `sA`, and `b` is `sB`."""

    def step(t: jax.Array, carry: tuple[Params, optax.OptState]) -> tuple[Params, optax.OptState]:
        shift, state = carry
        grads = jax.tree.map(lambda a, b: jnp.cos(t) * a + (0.5 + jnp.sin(t / 7)) * b, a, b)
        current = optax.tree.add(params, shift)

        def value_fn(at: Params) -> jax.Array:
            move = optax.tree.sub(at, current)
            return 1 + optax.tree.vdot(grads, move) + optax.tree.norm(move, squared=True)

        update = Update(rate, loss=Loss(value_fn(current), value_fn) if with_loss else None)
        updates, state = optimizer.apply(update, grads, state, current)
        return optax.apply_updates(shift, updates), state

    def run_to_eval_step(carry: tuple, span: jax.Array) -> tuple[tuple, Params]:
        carry = jax.lax.fori_loop(span[0], span[1], step, carry)
        return carry, carry[0]

    spans = jnp.stack([jnp.pad(eval_steps[:-1], (1, 0)), eval_steps], axis=1)
    return jax.lax.scan(
        run_to_eval_step, (optax.tree.zeros_like(params), optimizer.init(params)), spans
    )[1]


@jax.jit
def _directions(params: Params) -> tuple[Params, Params]:
    """Returns the pseudorandom trees `A` and `B`, in the structure of `params`."""
    a = jax.tree.map(lambda leaf: pseudorandom_like(leaf).astype(leaf.dtype), params)
    return a, jax.tree.map(lambda leaf: 0.25 + jnp.sin(50 * leaf), a)


@jax.jit
def _scaled(size: float, *trees: Params) -> tuple[Params, ...]:
    return optax.tree.scale(size, trees)
