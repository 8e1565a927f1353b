"""One member's state, and the pure functions that start it and train it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.config import values
from ntk_vs_finite.estimators import path
from ntk_vs_finite.finite.learner import Learner, Running
from ntk_vs_finite.finite.task import Task
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.training.optimizers import InitContext, Loss, SinglePoints, Update
from ntk_vs_finite.training.schedule import Block

# Outputs carry rounding of about 1e-7 of their size. Added up over every step of a long run it
# would pass for length. So a move is counted once it is this large, and none is left out.
_RESOLVED = 1e-4


class Member(NamedTuple):
    """All that a checkpoint holds of one network. `store/fields.py` names each part there.

    Attributes:
      start, shift: The parameters are their sum.
      anchor, length: A recent position on the path, and the Fisher length up to it.
      losses: The objective at the start, at its lowest, and at the last point of the path.
      rose: Whether the objective has ever risen by more than rounding could explain.
      probe: The power iteration's vector. Empty where curvature is not watched.
      running: Empty but for a user's module with statistics or a training mode.
    """

    start: Params
    shift: Params
    optimizer: optax.OptState
    anchor: jax.Array
    length: jax.Array
    losses: jax.Array
    rose: jax.Array
    probe: Params
    running: Running

    @property
    def params(self) -> Params:
        return optax.tree.add(self.start, self.shift)


def init(learner: Learner, number: jax.Array, task: Task) -> Member:
    """Member `number`. It depends on the seed and on its own width, and on nothing else."""
    key = jax.random.fold_in(jax.random.key(task.seed), number)
    key = jax.random.fold_in(key, values.first_width(learner.width))
    params_key, *keys = jax.random.split(key, 3)
    start, statistics = forward.init(
        learner.network(task.weight_variance), params_key, task.ntk_x[:1]
    )
    running = Running(statistics=statistics)
    learner = learner.carrying(running)
    if learner.model.has_train_mode:
        running = running | Running(key=jax.random.key_data(jax.random.fold_in(params_key, 1)))
    shift, optimizer = optax.tree.zeros_like(start), learner.recipe.optimizer
    loss, _, z = learner.gradient(task, start, shift, task.train, learner.train_size)
    return Member(
        start=start,
        shift=shift,
        optimizer=learner.start_optimizer(
            task, start, InitContext(keys, learner.train_size, learner.test_size)
        ),
        anchor=learner.position(task, start, shift, z),
        length=jnp.zeros((), jnp.float32),
        losses=jnp.full(3, loss),
        rose=jnp.zeros((), bool),
        probe=start if optimizer.checks_curvature else (),
        running=running,
    )


def advance(learner: Learner, member: Member, task: Task, block: Block) -> Member:
    """Takes the block's updates."""

    def update(i: jax.Array, m: Member) -> Member:
        at_i = (
            block.rates[i],
            block.momentum[i],
            block.batches[i],
            block.completes_step[i],
            block.on_path[i],
        )
        return _update(learner.carrying(m.running), m, member.start, task, *at_i)

    moved = jax.lax.fori_loop(0, block.length, update, member._replace(start=(), probe=()))
    return moved._replace(start=member.start, probe=member.probe)


def _update(
    learner: Learner,
    m: Member,
    start: Params,
    task: Task,
    rate: jax.Array,
    decay: jax.Array,
    batch: jax.Array,
    whole: jax.Array,
    on_path: jax.Array,
) -> Member:
    points, count = learner.points(task, batch)
    loss, grads, z = learner.gradient(task, start, m.shift, points, count)
    params = optax.tree.add(start, m.shift)

    def point_gradient(split: str, row: jax.Array) -> Params:
        return learner.gradient(task, start, m.shift, getattr(task, split).take(row[None]), 1)[1]

    def loss_at(other: Params) -> jax.Array:
        return learner.gradient(task, start, optax.tree.sub(other, start), points, count)[0]

    this = Update(
        rate, decay, SinglePoints(point_gradient, learner.train_size), Loss(loss, loss_at)
    )
    moves, state = learner.update(task, this, grads, m.optimizer, params)
    z_is_of_the_path = not (learner.recipe.batch_size or learner.model.has_train_mode)
    position = learner.position(task, start, m.shift, z if z_is_of_the_path else None)
    return _visit(m, position, loss, whole, on_path)._replace(
        shift=optax.apply_updates(m.shift, moves),
        optimizer=state,
        running=learner.run_on(task, params, points, count),
    )


def _visit(
    member: Member, position: jax.Array, loss: jax.Array, whole: jax.Array, on_path: jax.Array
) -> Member:
    """Notes the loss after a whole step, and extends the path if it runs through this point."""
    move = path.distance(member.anchor, position)
    counted = on_path & (move > _RESOLVED * jnp.linalg.norm(position))
    first, lowest, _ = member.losses
    losses = jnp.stack([first, jnp.minimum(lowest, loss), loss])
    return member._replace(
        anchor=jnp.where(counted, position, member.anchor),
        length=member.length + jnp.where(counted, move, 0),
        losses=jnp.where(whole, losses, member.losses),
        rose=member.rose | (whole & (loss > 1.05 * lowest + 1e-5 * first)),
    )
