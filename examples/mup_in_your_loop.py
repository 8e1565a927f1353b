"""μP in your own Flax and Optax loop: one learning rate suits every width."""

import flax.linen as nn
import jax
import numpy as np
import optax

import ntk_vs_finite


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.gelu(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)


x = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
y = np.sin(x[:, :1] * x[:, 1:2])

# The exponents are measured once. At the base width the module and the optimiser are as written.
base = ntk_vs_finite.scale_to_width(Mlp, x, optax.adamw(0.01), width=64, base_width=64)
print(base.exponents.to_string(index=False))


def final_loss(width: int) -> float:
    module, scaling = Mlp(width), base.at(width)

    def loss(params: optax.Params) -> jax.Array:
        return optax.l2_loss(scaling.output_scale * module.apply(params, x), y).mean()

    @jax.jit
    def step(params: optax.Params, state: optax.OptState) -> tuple[optax.Params, optax.OptState]:
        updates, state = scaling.optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, updates), state

    params = module.init(jax.random.key(0), x)
    state = scaling.optimizer.init(params)
    for _ in range(20):
        params, state = step(params, state)
    return float(loss(params))


for width in (64, 256, 1024):
    print(f"width {width}: loss {final_loss(width):.4f} after 20 steps")
