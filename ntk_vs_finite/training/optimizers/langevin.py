"""Full-batch Langevin training, with the running sums behind two generalisation bounds.

Each member (one network of the ensemble) follows one training point `i` of `N` and one held-out
point, chosen at random. With learning rate `η`, noise variance `v` and `βη = 2η²/v`, the sums are:

    Negrea et al. (2019)      Σ βη ‖ξ‖²                 ξ = (∇ℓᵢ − the others' mean gradient)/N
    Haghifam et al. (2020)    Σ βη ‖ζ‖² (1 − θ(Λ))²     ζ = ∇ℓ(held out) − ∇ℓᵢ

`Λ` is the log-likelihood ratio, so far, that `i` and not its partner is in the training set.
"""

from typing import TypedDict

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.training.optimizers.base import InitContext, Optimizer, Update


class BoundSums(TypedDict):
    """The running sums of the two bounds for one member. The keys are stored in checkpoints."""

    points: jax.Array  # The rows of the member's training point and of its held-out point.
    negrea: jax.Array
    haghifam: jax.Array
    evidence: jax.Array  # Λ


class LangevinState(TypedDict):
    """The state of `Langevin` for one member. The keys are stored in checkpoints."""

    steps: jax.Array
    key: jax.Array  # The key of the noise, as raw data that a checkpoint can hold.
    bounds: BoundSums


def noise_variance(step: jax.Array) -> jax.Array:
    """Returns the variance `v = 2η/β` of the noise at a step, on the schedule of both papers."""
    return 1e-8 + (3e-6 - 1e-8) * jnp.exp(-0.5 * (step // 50).astype(jnp.float32))


class Langevin(Optimizer):
    """Gradient descent with noise: `θ ← θ − rate · ∇L + √v ε`, where `ε` is standard normal."""

    averaged = noisy = True
    needs_whole_set = "has bounds that hold only for full batches"

    def init(self, params: optax.Params, context: InitContext | None = None) -> LangevinState:
        assert context is not None
        noise_key, points_key = context.keys
        sizes = jnp.array([context.train_size, context.test_size], jnp.int32)
        points = jax.random.randint(points_key, (2,), 0, sizes, jnp.int32)
        zero = jnp.zeros((), jnp.float32)
        return LangevinState(
            steps=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(noise_key),
            bounds=BoundSums(points=points, negrea=zero, haghifam=zero, evidence=zero),
        )

    def transformation(self, update: Update) -> optax.GradientTransformation:
        def step(
            grads: optax.Updates, state: LangevinState, params: optax.Params | None = None
        ) -> tuple[optax.Updates, LangevinState]:
            key = jax.random.fold_in(jax.random.wrap_key_data(state["key"]), state["steps"])
            noise, v = optax.tree.random_like(key, grads), noise_variance(state["steps"])
            updates = jax.tree.map(lambda g, e: jnp.sqrt(v) * e - update.rate * g, grads, noise)
            bounds = _accumulate_bounds(
                state["bounds"], update, grads, noise, 2 * update.rate**2 / v
            )
            return updates, LangevinState(steps=state["steps"] + 1, key=state["key"], bounds=bounds)

        return optax.GradientTransformation(self.init, step)

    def totals(self, state: LangevinState) -> dict[str, jax.Array]:
        return {"negrea": state["bounds"]["negrea"], "haghifam": state["bounds"]["haghifam"]}


def _accumulate_bounds(
    bounds: BoundSums,
    update: Update,
    grads: optax.Updates,
    noise: optax.Updates,
    beta_eta: jax.Array,
) -> BoundSums:
    """Adds one update's terms to the sums that the module's docstring defines."""
    assert update.points is not None
    n, (train_row, held_out_row) = update.points.train_size, bounds["points"]
    train_grad = update.points.gradient("train", train_row)
    zeta = optax.tree.sub(update.points.gradient("test", held_out_row), train_grad)

    xi_sq = optax.tree.norm(optax.tree.sub(train_grad, grads), squared=True) / (n - 1.0) ** 2
    zeta_sq, zeta_dot_noise = optax.tree.norm(zeta, squared=True), optax.tree.vdot(zeta, noise)
    error_prob = jax.lax.erfc(bounds["evidence"]) / 2  # 1 − θ(Λ)
    log_ratio_increase = (
        beta_eta * zeta_sq / (4.0 * n**2) + jnp.sqrt(beta_eta / 2) * zeta_dot_noise / n
    )
    return BoundSums(
        points=bounds["points"],
        negrea=bounds["negrea"] + beta_eta * xi_sq,
        haghifam=bounds["haghifam"] + beta_eta * zeta_sq * error_prob**2,
        evidence=bounds["evidence"] + log_ratio_increase,
    )
