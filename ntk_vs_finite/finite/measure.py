"""The one function that measures a member from its state, whether live or restored."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite import config
from ntk_vs_finite.estimators import gibbs, path
from ntk_vs_finite.finite.learner import Learner, Params, Points, Task, over_chunks
from ntk_vs_finite.finite.member import Member


def wanted(settings: config.Settings, linearized: bool) -> frozenset[str]:
    """Which of `COSTLY` a run records. A linearisation has no hidden layers and a fixed NTK."""
    names = {*settings.finite.measure, *(["ntk"] if settings.linearized else [])}
    if settings.finite.objective == "cross_entropy":
        names.discard("fisher_trace")
    return frozenset(() if linearized else names)


def measure(learner: Learner, costly: frozenset[str], member: Member, task: Task) -> dict[str, Any]:
    train, test = (
        learner.unchunked(task, member.start, member.shift, points)
        for points in (task.train, task.test)
    )
    record = {
        "train": train[: learner.train_size],
        "test": test[: learner.test_size],
        "path_length": member.length + path.distance(member.anchor, learner.position(train)),
        "param_distance_sq": optax.tree.norm(member.shift, squared=True),
    }
    if member.bounds:
        record |= {"negrea": member.bounds.negrea, "haghifam": member.bounds.haghifam}
    params = optax.tree.add(member.start, member.shift)
    return record | {name: COSTLY[name](learner, task, params) for name in sorted(costly)}


def gibbs_layers(learner: Learner, task: Task, params: Params) -> jax.Array:
    """`(1 + layers, 2)`: I(X;T) and I(Y;T) of layer `l` in row `l`. Row 0 is unused."""

    def tally(chunk: Points) -> tuple[Any, Any]:
        hidden = learner.apply(task, params, chunk.x)[1]
        return [gibbs.tally_layer(t, chunk.classes) for t in hidden], ()

    with jax.default_matmul_precision("highest"):
        tallies, _ = over_chunks(tally, task.train)
    counts = task.train.classes.sum((0, 1))
    return jnp.array([(0.0, 0.0), *(gibbs.information(t, counts) for t in tallies)], jnp.float32)


def fisher_trace(learner: Learner, task: Task, params: Params) -> jax.Array:
    """`Tr JᵀJ`, from a few rows of the Jacobian at a time."""

    def of_point(x: jax.Array) -> jax.Array:
        rows = jax.jacrev(lambda params: learner.apply(task, params, x[None])[0])(params)
        return optax.tree.norm(rows, squared=True)

    def of_chunk(chunk: Points) -> tuple[jax.Array, Any]:
        rows = 2**23 // (optax.tree.size(params) * learner.outputs)
        batch = max(b for b in range(1, max(1, min(rows, 32)) + 1) if len(chunk.x) % b == 0)
        traces = jax.lax.map(of_point, chunk.x, batch_size=batch)
        return (traces * chunk.classes.sum(1)).sum(), ()

    return over_chunks(of_chunk, task.train)[0]


def ntk(learner: Learner, task: Task, params: Params) -> jax.Array:
    """`(n, n)`: `JJᵀ` on `task.ntk_x`, averaged over the outputs. Each column is `J (Jᵀe)`."""

    def outputs(params: Params, x: jax.Array) -> jax.Array:
        return learner.apply(task, params, x)[0]

    n, k = len(task.ntk_x), learner.outputs
    _, push = jax.linearize(lambda params: outputs(params, task.ntk_x), params)

    def column(entry: jax.Array) -> jax.Array:
        point, output = jnp.divmod(entry, k)
        row = jax.grad(lambda params: outputs(params, task.ntk_x[point][None])[0, output])(params)
        return push(row)[:, output]

    return jax.lax.map(column, jnp.arange(n * k)).reshape(n, k, n).mean(1)


COSTLY = {"gibbs": gibbs_layers, "fisher_trace": fisher_trace, "ntk": ntk}
