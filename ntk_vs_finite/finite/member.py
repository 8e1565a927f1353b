"""One member's state, and the pure functions that start it, train it and watch it."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite import config, values
from ntk_vs_finite.estimators import path
from ntk_vs_finite.finite import langevin, optimizers
from ntk_vs_finite.finite.learner import Learner, Params, Task

# Outputs carry rounding of about 1e-7 of their size. Added up over every step of a long run it
# would pass for length. So a move is counted once it is this large, and none is left out.
_RESOLVED = 1e-4


class Member(NamedTuple):
    """All that a checkpoint holds of one network.

    Attributes:
      start, shift: The parameters are their sum.
      anchor, length: A recent position on the path, and the Fisher length up to it.
      losses: The objective at the start, at its lowest, and at the last point of the path.
      rose: Whether the objective has ever risen by more than rounding could explain.
      probe: The power iteration's vector. Empty where curvature is not watched.
      bounds: The running sums of the Langevin bounds. Empty under any other optimiser.
    """

    start: Params
    shift: Params
    optimizer: Any
    anchor: jax.Array
    length: jax.Array
    losses: jax.Array
    rose: jax.Array
    probe: Params
    bounds: Any


def init(learner: Learner, number: Any, task: Task) -> Member:
    """Member `number`. It depends on the seed and on its own width, and on nothing else."""
    key = jax.random.fold_in(jax.random.key(task.seed), number)
    key = jax.random.fold_in(key, values.first_width(learner.width))
    params_key, noise_key, points_key = jax.random.split(key, 3)
    start = learner.module(task.weight_variance).init(params_key, task.ntk_x[:1])["params"]
    shift = optax.tree.zeros_like(start)
    loss, _, z = learner.gradient(task, start, shift)
    return Member(
        start=start,
        shift=shift,
        optimizer=optimizers.build(learner.optimizer, learner.momentum, key=noise_key).init(shift),
        anchor=learner.position(z),
        length=jnp.zeros((), jnp.float32),
        losses=jnp.full(3, loss),
        rose=jnp.zeros((), bool),
        probe=start if learner.optimizer in config.DESCENTS else (),
        bounds=langevin.init(learner, points_key) if learner.optimizer == "langevin" else (),
    )


def advance(learner: Learner, member: Member, task: Task, block: optimizers.Block) -> Member:
    """Takes the block's updates."""
    start, probe = member.start, member.probe

    def update(i: jax.Array, m: Member) -> Member:
        loss, grads, z = learner.gradient(task, start, m.shift)
        visited = _visit(m, learner.position(z), loss)
        m = m._replace(**{k: jnp.where(block.on_path[i], v, getattr(m, k)) for k, v in visited})
        rate = block.rates[i]
        optimizer = optimizers.build(learner.optimizer, learner.momentum, rate, block.decays[i])
        updates, state = optimizer.update(grads, m.optimizer)
        if learner.optimizer == "langevin":
            step = langevin.Step(grads, updates, rate, m.optimizer.steps)
            m = m._replace(bounds=langevin.follow(learner, task, start, m.shift, m.bounds, step))
        return m._replace(shift=optax.apply_updates(m.shift, updates), optimizer=state)

    moved = jax.lax.fori_loop(0, block.count, update, member._replace(start=(), probe=()))
    return moved._replace(start=start, probe=probe)


def _visit(member: Member, position: jax.Array, loss: jax.Array) -> list[tuple[str, jax.Array]]:
    """The fields that change at a point of the path."""
    move = path.distance(member.anchor, position)
    counted = move > _RESOLVED * jnp.linalg.norm(position)
    first, lowest, _ = member.losses
    return [
        ("anchor", jnp.where(counted, position, member.anchor)),
        ("length", member.length + jnp.where(counted, move, 0)),
        ("losses", jnp.stack([first, jnp.minimum(lowest, loss), loss])),
        ("rose", member.rose | (loss > 1.05 * lowest + 1e-5 * first)),
    ]


def watch(learner: Learner, member: Member, task: Task, rounds: Any) -> tuple[Params, jax.Array]:
    """The next probe, and the Hessian's largest curvature after `rounds` of power iteration.

    The probe starts from the last one, stirred with the gradient, which is where a mode that has
    begun to oscillate shows first.
    """

    def gradient(shift: Params) -> Params:
        return learner.gradient(task, member.start, shift)[1]

    def iterate(i: jax.Array, carry: tuple[Params, jax.Array]) -> tuple[Params, jax.Array]:
        probe, _ = carry
        grads, product = jax.jvp(gradient, (member.shift,), (probe,))
        stir = jnp.where(i == 0, jnp.copysign(0.3, optax.tree.vdot(grads, product)), 0)
        stirred = optax.tree.add_scale(_unit(product), stir, _unit(grads))
        return _unit(stirred), optax.tree.norm(product)

    return jax.lax.fori_loop(0, rounds, iterate, (_unit(member.probe), jnp.float32(math.nan)))


def _unit(tree: Params) -> Params:
    norm = optax.tree.norm(tree)
    return optax.tree.scale(jnp.where(norm > 0, 1 / norm, 0), tree)
