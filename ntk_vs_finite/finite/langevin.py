"""The running sums behind two generalisation bounds for full-batch Langevin training.

Each member follows one training point and one held-out point, chosen at random. With `βη = 2η²/v`:

    Negrea et al. (2019)      Σ βη ‖ξ‖²                 ξ = (∇ℓᵢ − the others' mean gradient)/N
    Haghifam et al. (2020)    Σ βη ‖ζ‖² (1 − θ(Λ))²     ζ = ∇ℓ(held out) − ∇ℓᵢ

`Λ` is the log-likelihood ratio, so far, that `i` and not its partner is in the training set.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.finite import optimizers
from ntk_vs_finite.finite.learner import Learner, Params, Points, Task


class Bounds(NamedTuple):
    points: jax.Array  # The training point and the held-out one.
    negrea: jax.Array
    haghifam: jax.Array
    evidence: jax.Array  # Λ


class Step(NamedTuple):
    """One update of the `langevin` optimiser, with the mean loss's gradient that led to it."""

    grads: Params
    updates: Params
    rate: jax.Array
    number: jax.Array


def init(learner: Learner, key: jax.Array) -> Bounds:
    sizes = jnp.array([learner.train_size, learner.test_size], jnp.int32)
    zero = jnp.zeros((), jnp.float32)
    return Bounds(jax.random.randint(key, (2,), 0, sizes, jnp.int32), zero, zero, zero)


def follow(
    learner: Learner, task: Task, start: Params, shift: Params, bounds: Bounds, step: Step
) -> Bounds:
    def loss(shift: Params, point: Points) -> jax.Array:
        return learner.loss(learner.predict(task, start, shift, point.x), point)

    own = jax.grad(loss)(shift, task.train.point(bounds.points[0]))
    held_out = jax.grad(loss)(shift, task.test.point(bounds.points[1]))
    n, variance = learner.train_size, optimizers.langevin_variance(step.number)
    beta_eta = 2 * step.rate**2 / variance

    xi_sq = optax.tree.norm(optax.tree.sub(own, step.grads), squared=True) / (n - 1.0) ** 2
    zeta = optax.tree.sub(held_out, own)
    zeta_sq = optax.tree.norm(zeta, squared=True)
    noise = optax.tree.add_scale(step.updates, step.rate, step.grads)
    along = optax.tree.vdot(zeta, noise) / jnp.sqrt(variance)  # ⟨ζ, ε⟩
    doubt = jax.lax.erfc(bounds.evidence) / 2  # 1 − θ(Λ)
    return Bounds(
        bounds.points,
        bounds.negrea + beta_eta * xi_sq,
        bounds.haghifam + beta_eta * zeta_sq * doubt**2,
        bounds.evidence + beta_eta * zeta_sq / (4.0 * n**2) + jnp.sqrt(beta_eta / 2) * along / n,
    )
