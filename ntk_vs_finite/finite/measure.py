"""The one function that measures a member from its state, whether live or restored."""

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.estimators import gibbs, path
from ntk_vs_finite.finite.curvature import sharpness
from ntk_vs_finite.finite.learner import Learner
from ntk_vs_finite.finite.member import Member
from ntk_vs_finite.finite.task import Chunks, Task, over_chunks
from ntk_vs_finite.models import jacobian
from ntk_vs_finite.models.model import Params


def measure(
    learner: Learner, costly: frozenset[str], member: Member, task: Task
) -> dict[str, jax.Array]:
    """One member's part of a `Measurement`."""
    learner = learner.carrying(member.running)
    train, test = (
        learner.unchunked(task, member.start, member.shift, points)
        for points in (task.train, task.test)
    )
    position = learner.position(task, member.start, member.shift, train)
    always = {
        "train": train[: learner.train_size],
        "test": test[: learner.test_size],
        "path_length": member.length + path.distance(member.anchor, position),
        "param_distance_sq": optax.tree.norm(member.shift, squared=True) / learner.gain**2,
    }
    asked = {name: COSTLY[name](learner, member, task) for name in sorted(costly)}
    return always | learner.recipe.optimizer.totals(member.optimizer) | asked


def gibbs_layers(learner: Learner, member: Member, task: Task) -> jax.Array:
    def tally(chunk: Chunks) -> tuple[list[gibbs.Tally], None]:
        hidden = learner.apply(task, member.params, chunk.x)[1]
        return [gibbs.tally_layer(t, chunk.classes) for t in hidden], None

    with jax.default_matmul_precision("highest"):
        tallies, _ = over_chunks(tally, task.train)
    counts = task.train.classes.sum((0, 1))
    return jnp.array([(0.0, 0.0), *(gibbs.information(t, counts) for t in tallies)], jnp.float32)


def fisher_trace(learner: Learner, member: Member, task: Task) -> jax.Array:
    def of_chunk(chunk: Chunks) -> tuple[jax.Array, None]:
        traces = _jacobian(learner, member, task).traces(chunk.x)
        return (traces * chunk.real).sum(), None

    return over_chunks(of_chunk, task.train)[0]


def ntk(learner: Learner, member: Member, task: Task) -> jax.Array:
    return _jacobian(learner, member, task).ntk(task.ntk_x, task.ntk_x)


def _jacobian(learner: Learner, member: Member, task: Task) -> jacobian.Jacobian:
    """Times γ, so that the kernel is the one that training follows."""

    def outputs(params: Params, x: jax.Array) -> jax.Array:
        return learner.gain * learner.apply(task, params, x)[0]

    return jacobian.for_model(learner.model, outputs, member.params, learner.outputs)


COSTLY = {"gibbs": gibbs_layers, "fisher_trace": fisher_trace, "ntk": ntk, "sharpness": sharpness}
