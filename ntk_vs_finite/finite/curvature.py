"""The objective's largest curvature: roughly and often, to watch it, or closely, to report it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.packing import Packed, pack, unpack
from ntk_vs_finite.finite.task import Chunks, Task
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.probing import pseudorandom_like

# Fewer rounds at first could settle on the guess before a larger eigenvalue has shown itself.
_FIRST_ROUNDS, _FURTHER_ROUNDS, _MOST_ROUNDS = 6, 2, 60
_RESIDUAL = 3e-3  # Some eigenvalue lies within this share of the result, and usually far closer.


def watch(
    learner: Learner, member: Member, task: Task, batch: jax.Array, rounds: jax.Array
) -> tuple[Params, jax.Array]:
    """The next probe, and the curvature on that batch after `rounds` of power iteration.

    The probe starts from the last one, stirred with the gradient, which is where a mode that has
    begun to oscillate shows first.
    """
    learner = learner.carrying(member.running)
    derivatives = _derivatives(learner, member, task, *learner.points(task, batch))

    def iterate(i: jax.Array, carry: tuple[Packed, jax.Array]) -> tuple[Packed, jax.Array]:
        probe, _ = carry
        grads, product = derivatives(probe)
        stir = jnp.where(i == 0, jnp.copysign(0.3, optax.tree.vdot(grads, product)), 0)
        stirred = optax.tree.add_scale(_unit(product), stir, _unit(grads))
        return _unit(stirred), optax.tree.norm(product)

    first = (_unit(pack(member.probe)), jnp.float32(math.nan))
    probe, curvature = jax.lax.fori_loop(0, rounds, iterate, first)
    return unpack(probe, member.probe), curvature


def sharpness(learner: Learner, member: Member, task: Task) -> jax.Array:
    """The largest eigenvalue of the whole objective's Hessian. NaN if it does not converge."""
    derivatives = _derivatives(learner, member, task, task.train, learner.train_size)
    guess = _unit(jax.tree.map(pseudorandom_like, pack(member.shift)))
    if (
        learner.recipe.optimizer.checks_curvature
    ):  # The probe may have found the most negative one instead.
        guess = optax.tree.add_scale(_unit(pack(member.probe)), 0.1, guess)
    return _lanczos(lambda v: derivatives(v)[1], _unit(guess))


def _derivatives(
    learner: Learner, member: Member, task: Task, points: Chunks, count: int
) -> Callable[[Packed], tuple[Packed, Packed]]:
    """For a vector: the objective's gradient on those points, and its Hessian times the vector."""

    def gradient(shift: Params) -> Params:
        return learner.gradient(task, member.start, shift, points, count)[1]

    def by_chunks(vector: Packed) -> tuple[Packed, Packed]:
        grads, product = jax.jvp(gradient, (member.shift,), (unpack(vector, member.shift),))
        return pack(grads), pack(product)

    if len(points.x) > 1:  # There is room for the activations of only one chunk.
        return by_chunks
    # The Hessian is symmetric, and forward mode would end in transposes, which are slow on a CPU.
    grads, multiply = jax.vjp(gradient, member.shift)
    return lambda vector: (pack(grads), pack(multiply(unpack(vector, member.shift))))


class _Lanczos(NamedTuple):
    """The last two vectors of the basis, and the tridiagonal matrix in it."""

    rounds: jax.Array
    previous: Packed
    current: Packed
    diagonal: jax.Array
    beside: jax.Array


def _lanczos(multiply: Callable[[Packed], Packed], start: Packed) -> jax.Array:
    def extend(_: jax.Array, s: _Lanczos) -> _Lanczos:
        product = multiply(s.current)
        alpha, last = optax.tree.vdot(s.current, product), s.beside[s.rounds - 1]
        rest = jax.tree.map(
            lambda p, c, b: p - alpha * c - last * b, product, s.current, s.previous
        )
        diagonal = s.diagonal.at[s.rounds].set(alpha)
        beside = s.beside.at[s.rounds].set(optax.tree.norm(rest))
        return _Lanczos(s.rounds + 1, s.current, _unit(rest), diagonal, beside)

    def try_more(carry: tuple[_Lanczos, jax.Array]) -> tuple[_Lanczos, jax.Array]:
        s, _ = carry
        s = jax.lax.fori_loop(0, jnp.where(s.rounds, _FURTHER_ROUNDS, _FIRST_ROUNDS), extend, s)
        # The rows to come stand apart, and below the top eigenvalue.
        row = jnp.arange(_MOST_ROUNDS)
        filled = jnp.where(row < s.rounds, s.diagonal, s.diagonal[0] - s.beside[0])
        beside = jnp.where(row < s.rounds - 1, s.beside, 0)[:-1]
        matrix = jnp.diag(filled) + jnp.diag(beside, 1) + jnp.diag(beside, -1)
        values, vectors = jnp.linalg.eigh(matrix)
        residual = s.beside[s.rounds - 1] * jnp.abs(vectors[s.rounds - 1, -1])
        return s, jnp.where(residual <= _RESIDUAL * jnp.abs(values[-1]), values[-1], math.nan)

    def goes_on(carry: tuple[_Lanczos, jax.Array]) -> jax.Array:
        return jnp.isnan(carry[1]) & (carry[0].rounds < _MOST_ROUNDS)

    zeros = jnp.zeros(_MOST_ROUNDS, jnp.float32)
    first = _Lanczos(jnp.int32(0), start, start, zeros, zeros)
    return jax.lax.while_loop(goes_on, try_more, (first, jnp.float32(math.nan)))[1]


def _unit(tree: Packed) -> Packed:
    norm = optax.tree.norm(tree)
    return optax.tree.scale(jnp.where(norm > 0, 1 / norm, 0), tree)
