"""How far a member's outputs and hidden layers have moved: a few forward passes."""

import jax
import jax.numpy as jnp

from ntk_vs_finite.estimators import features
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.task import Chunks, Task, over_chunks


def movement(learner: Learner, member: Member, task: Task) -> dict[str, jax.Array]:
    """`output_move` and, if the network has hidden layers, their part of a `Measurement`.

    The start is taken with today's running statistics, whose change would pass for learning.
    """
    learner = learner.carrying(member.running)

    def squares(chunk: Chunks) -> tuple[jax.Array, None]:
        """`(2, 1 + layers)`: of the change and of the start, for the outputs and for each layer."""
        (z0, before), (z, after) = (
            learner.apply(task, params, chunk.x) for params in (member.start, member.params)
        )

        def total(values: jax.Array) -> jax.Array:
            return (jnp.square(values).reshape(len(values), -1).mean(1) * chunk.real).sum()

        pairs = zip((z0, *before), (z, *after), strict=True)
        return jnp.array([(total(h - h0), total(h0)) for h0, h in pairs]).T, None

    change, size = jnp.sqrt(over_chunks(squares, task.train)[0] / learner.train_size)
    if len(size) == 1:
        return {"output_move": change[0]}
    return {
        "output_move": change[0],
        "feature_drift": change[1:] / size[1:],
        "feature_size": size[1:],
        "kernel_alignment": _alignments(learner, member, task),
    }


def _alignments(learner: Learner, member: Member, task: Task) -> jax.Array:
    [x], [y], _ = task.train.as_one(learner.train_size)
    if len(rows := evenly_spaced(learner.train_size, features.ALIGNMENT_POINTS)) < len(x):
        x, y = x[rows], y[rows]
    hidden = learner.apply(task, member.params, x)[1]
    with jax.default_matmul_precision("highest"):
        return jnp.stack([features.alignment(h, y) for h in hidden])
