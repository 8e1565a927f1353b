"""A plain Flax MLP under `mup`, against μP written by hand from Tensor Programs V, table 8.

That table divides the read-out by `m`, and starts it at the base width's variance. Under SGD the
input weights, the hidden biases and the read-out's weights take `m` times the rate. Under Adam the
hidden matrix takes `1/m` times the rate.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import run

import ntk_vs_finite

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

BASE, WIDTH, STEPS = 16, 64, (1, 2, 5)
M = WIDTH / BASE
X = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)
Y = np.sin(X[:, :1])
RATES = {"sgd": 0.003, "adam": 0.01}


class Mlp(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.tanh(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)


def by_the_table(params, optimizer):
    """The centred outputs at all points after each step, in float64 and without Optax."""
    start = [np.float64(params[f"Dense_{i}"][n]) for i in range(3) for n in ("kernel", "bias")]
    start[4] = start[4] * np.sqrt(M)
    factors = {"sgd": (M, M, 1, M, M, 1), "adam": (1, 1, 1 / M, 1, 1, 1)}[optimizer]

    def forward(w):
        h1 = np.tanh(X @ w[0] + w[1])
        h2 = np.tanh(h1 @ w[2] + w[3])
        return h1, h2, h2 @ w[4] / M + w[5]

    w, mean, square, outputs = start, [0] * 6, [0] * 6, {}
    for t in range(1, STEPS[-1] + 1):
        h1, h2, z = forward(w)
        d3 = (z - forward(start)[2] - Y) * (np.arange(20) < 12)[:, None]
        d2 = d3 @ w[4].T / M * (1 - h2**2)
        d1 = d2 @ w[2].T * (1 - h1**2)
        steps = [X.T @ d1, d1.sum(0), h1.T @ d2, d2.sum(0), h2.T @ d3 / M, d3.sum(0)]
        if optimizer == "adam":
            mean = [0.9 * a + 0.1 * g for a, g in zip(mean, steps, strict=True)]
            square = [0.999 * a + 0.001 * g**2 for a, g in zip(square, steps, strict=True)]
            steps = [
                a / (1 - 0.9**t) / np.sqrt(b / (1 - 0.999**t))
                for a, b in zip(mean, square, strict=True)
            ]
        w = [a - RATES[optimizer] * f * s for a, f, s in zip(w, factors, steps, strict=True)]
        outputs[t] = forward(w)[2] - forward(start)[2]
    return outputs


@pytest.mark.parametrize("optimizer", RATES)
def test_a_run_follows_the_table_step_by_step(optimizer, tmp_path):
    keys = {"model.module": Mlp, "model.parameterization": "mup", "model.base_width": BASE}
    keys |= {"finite.optimizer": optimizer, "finite.learning_rate": RATES[optimizer]}
    keys |= {"finite.widths": WIDTH, "finite.members": 3, "finite.measure": ()}
    keys |= {"finite.steps": STEPS, "taus": RATES["sgd"] * np.array(STEPS)}
    keys |= {"data.standardize": False}
    found = run(keys, tmp_path, train=(X[:12], Y[:12]), test=(X[12:], Y[12:]), mode="train")
    expected = by_the_table(found.member(WIDTH, 1, step=0)[1]["params"], optimizer)
    for step in STEPS:
        outputs = found.predictions(WIDTH, step=step).members[1]
        np.testing.assert_allclose(outputs, expected[step][12:], atol=2e-5)
    module, variables = found.member(WIDTH, 1)
    np.testing.assert_allclose(module.apply(variables, X), expected[STEPS[-1]], atol=2e-5)


@pytest.mark.parametrize("optimizer", RATES)
def test_a_users_own_loop_follows_the_table(optimizer):
    written = getattr(optax, optimizer)(RATES[optimizer])
    scaling = ntk_vs_finite.scale_to_width(Mlp, X, written, 2 * WIDTH, base_width=BASE).at(WIDTH)
    start = Mlp(WIDTH).init(jax.random.key(0), X)

    def outputs(variables):
        return scaling.output_scale * (Mlp(WIDTH).apply(variables, X) - Mlp(WIDTH).apply(start, X))

    @jax.jit
    def step(variables, state):
        grads = jax.grad(lambda v: jnp.sum((outputs(v) - Y)[:12] ** 2) / 2)(variables)
        updates, state = scaling.optimizer.update(grads, state, variables)
        return optax.apply_updates(variables, updates), state

    carry, expected = (
        (start, scaling.optimizer.init(start)),
        by_the_table(start["params"], optimizer),
    )
    for t in range(1, STEPS[-1] + 1):
        carry = step(*carry)
        np.testing.assert_allclose(outputs(carry[0]), expected[t], atol=2e-5)
