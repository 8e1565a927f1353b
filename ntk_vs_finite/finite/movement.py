"""How far a member's outputs and hidden layers have moved: a few forward passes."""

import jax
import jax.numpy as jnp

from ntk_vs_finite.estimators import features
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.task import Chunks, Task, over_chunks
from ntk_vs_finite.models.model import Params


def movement(learner: Learner, member: Member, task: Task) -> dict[str, jax.Array]:
    """`output_move` and, if the network has hidden layers, their part of a `Measurement`.

    The start is taken with today's running statistics, whose change would pass for learning.
    """
    learner = learner.carrying(member.running)

    def distances(reference: Params) -> jax.Array:
        """`(2, 1 + layers)`: the RMS change from `reference`, and its RMS, outputs first."""

        def squares(chunk: Chunks) -> tuple[jax.Array, None]:
            (z0, before), (z, after) = (
                learner.apply(task, params, chunk.x) for params in (reference, member.params)
            )

            def total(values: jax.Array) -> jax.Array:
                return (jnp.square(values).reshape(len(values), -1).mean(1) * chunk.real).sum()

            pairs = zip((z0, *before), (z, *after), strict=True)
            return jnp.array([(total(h - h0), total(h0)) for h0, h in pairs]).T, None

        return jnp.sqrt(over_chunks(squares, task.train)[0] / learner.train_size)

    change, size = distances(member.start)
    measured = {"output_move": change[0]}
    if len(size) == 1:
        return measured
    if learner.recipe.may_decay:
        learned, shrunk = distances(jax.tree.map(_only_shrunk, member.start, member.shift))
        measured["learned_drift"] = learned[1:] / shrunk[1:]
    return measured | {
        "feature_drift": change[1:] / size[1:],
        "feature_size": size[1:],
        "kernel_alignment": _alignments(learner, member, task),
    }


def _only_shrunk(start: jax.Array, shift: jax.Array) -> jax.Array:
    """The multiple of an initial tensor that is nearest to the trained one.

    It stands for a copy that only decays. Running the optimiser on zero gradients would not do,
    since LAMB, or Adam on a penalty, then blows the decay up to the size of a whole update.
    """
    square = jnp.vdot(start, start)
    return start + start * jnp.vdot(start, shift) / jnp.where(square > 0, square, 1)


def _alignments(learner: Learner, member: Member, task: Task) -> jax.Array:
    [x], [y], _ = task.train.as_one(learner.train_size)
    if len(rows := evenly_spaced(learner.train_size, features.ALIGNMENT_POINTS)) < len(x):
        x, y = x[rows], y[rows]
    hidden = learner.apply(task, member.params, x)[1]
    with jax.default_matmul_precision("highest"):
        return jnp.stack([features.alignment(h, y) for h in hidden])
