"""Full-batch Langevin training, with the running sums behind two generalisation bounds.

Each member follows one training point and one held-out point, chosen at random. With `βη = 2η²/v`:

    Negrea et al. (2019)      Σ βη ‖ξ‖²                 ξ = (∇ℓᵢ − the others' mean gradient)/N
    Haghifam et al. (2020)    Σ βη ‖ζ‖² (1 − θ(Λ))²     ζ = ∇ℓ(held out) − ∇ℓᵢ

`Λ` is the log-likelihood ratio, so far, that `i` and not its partner is in the training set.
"""

from typing import TypedDict

import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.training.optimizers.base import InitContext, Optimizer, Update


class Bounds(TypedDict):
    points: jax.Array  # The training point and the held-out one.
    negrea: jax.Array
    haghifam: jax.Array
    evidence: jax.Array  # Λ


class State(TypedDict):
    steps: jax.Array
    key: jax.Array  # As raw data, which a checkpoint can hold.
    bounds: Bounds


def variance(step: jax.Array) -> jax.Array:
    """`v = 2η/β`, on the schedule of both papers."""
    return 1e-8 + (3e-6 - 1e-8) * jnp.exp(-0.5 * (step // 50).astype(jnp.float32))


class Langevin(Optimizer):
    """`θ ← θ − rate · ∇L + √v ε`."""

    averaged = noisy = True
    needs_whole_set = "has bounds that hold only for full batches"

    def init(self, params: optax.Params, start: InitContext | None = None) -> State:
        assert start is not None
        noise_key, points_key = start.keys
        sizes = jnp.array([start.train_size, start.test_size], jnp.int32)
        points = jax.random.randint(points_key, (2,), 0, sizes, jnp.int32)
        zero = jnp.zeros((), jnp.float32)
        return State(
            steps=jnp.zeros((), jnp.int32),
            key=jax.random.key_data(noise_key),
            bounds=Bounds(points=points, negrea=zero, haghifam=zero, evidence=zero),
        )

    def transformation(self, update: Update) -> optax.GradientTransformation:
        def step(
            grads: optax.Updates, state: State, params: optax.Params | None = None
        ) -> tuple[optax.Updates, State]:
            key = jax.random.fold_in(jax.random.wrap_key_data(state["key"]), state["steps"])
            noise, v = optax.tree.random_like(key, grads), variance(state["steps"])
            moves = jax.tree.map(lambda g, e: jnp.sqrt(v) * e - update.rate * g, grads, noise)
            bounds = _follow(state["bounds"], update, grads, noise, 2 * update.rate**2 / v)
            return moves, State(steps=state["steps"] + 1, key=state["key"], bounds=bounds)

        return optax.GradientTransformation(self.init, step)

    def totals(self, state: State) -> dict[str, jax.Array]:
        return {"negrea": state["bounds"]["negrea"], "haghifam": state["bounds"]["haghifam"]}


def _follow(
    bounds: Bounds, update: Update, grads: optax.Updates, noise: optax.Updates, beta_eta: jax.Array
) -> Bounds:
    assert update.points is not None
    n, (own_row, held_out_row) = update.points.train_size, bounds["points"]
    own = update.points.gradient("train", own_row)
    zeta = optax.tree.sub(update.points.gradient("test", held_out_row), own)

    xi_sq = optax.tree.norm(optax.tree.sub(own, grads), squared=True) / (n - 1.0) ** 2
    zeta_sq, along = optax.tree.norm(zeta, squared=True), optax.tree.vdot(zeta, noise)
    doubt = jax.lax.erfc(bounds["evidence"]) / 2  # 1 − θ(Λ)
    gained = beta_eta * zeta_sq / (4.0 * n**2) + jnp.sqrt(beta_eta / 2) * along / n
    return Bounds(
        points=bounds["points"],
        negrea=bounds["negrea"] + beta_eta * xi_sq,
        haghifam=bounds["haghifam"] + beta_eta * zeta_sq * doubt**2,
        evidence=bounds["evidence"] + gained,
    )
