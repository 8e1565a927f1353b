"""Checks that a transformer's best learning rate transfers under μP, and how well it is found."""

import functools
import itertools
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import ntk_vs_finite
from ntk_vs_finite import config
from ntk_vs_finite.analysis.sweeps.transfer import RateTransfer

# These are the flags of the command in docs/guides/rate-transfer.md.
_TRANSFORMER = {
    "model.depth": 1,
    "model.center": False,
    "data.context": 16,
    "data.test_size": 32,
    "finite.widths": (32, 64, 128, 256),
    "finite.members": 4,
    "finite.optimizer": "adam",
    "finite.weight_decay": 0,
    "finite.batch_size": 16,
    "finite.steps": 100,
    "finite.measure": (),
}
_SWEPT = {
    "model.parameterization": ("mup", None),
    "finite.learning_rate": (0.00125, 0.0025, 0.005, 0.01, 0.02, 0.04),
}

_PER_DOUBLING = 8  # The fine grid has this many rates for each factor of 2.
_FINE_RATES = 2.0 ** (np.arange(-11 * _PER_DOUBLING, _PER_DOUBLING + 1) / _PER_DOUBLING)
_NETWORKS, _TRIALS = 64, 32
# The width, whether the networks classify in batches or else regress, and the number of steps.
_PROBLEMS = ((16, False, 10), (32, False, 30), (16, True, 16), (32, True, 32))


def transfer() -> str:
    """Sweeps the transformer's Adam rate under μP and as written, and draws the manual's figure."""
    settings = config.parse(ntk_vs_finite.get_config("transformer"), _TRANSFORMER)
    with tempfile.TemporaryDirectory() as workdir:
        swept = ntk_vs_finite.sweep(config.to_dict(settings), workdir, _SWEPT)
        swept.plot("transfer").savefig("docs/figures/transfer.png", dpi=150)
        assert swept.transfer is not None
        return "\n" + swept.transfer.drop(columns="verdict").to_string(index=False)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _fine_losses(width: int, classifies: bool, steps: int) -> jax.Array:
    """Trains small MLPs in a loop of its own, and returns their `(rates, networks)` last losses."""
    x = jnp.array(np.random.default_rng(0).normal(size=(64, 8)), jnp.float32)
    y = jnp.tanh(2 * x[:, 0]) * x[:, 1]
    labels, everything = (y > 0) * 1 + (x[:, 2] > 0.5), jnp.arange(len(x))
    sizes = [8, width, width, 3 if classifies else 1]

    def loss(weights: list[jax.Array], rows: jax.Array) -> jax.Array:
        z = jax.nn.relu(jax.nn.relu(x[rows] @ weights[0]) @ weights[1]) @ weights[2]
        if classifies:
            return optax.softmax_cross_entropy_with_integer_labels(z, labels[rows]).mean()
        return optax.l2_loss(z[:, 0], y[rows]).mean()

    def train(rate: jax.Array, key: jax.Array) -> jax.Array:
        keys, adam = jax.random.split(key, 3), optax.adam(rate)
        start = [
            jax.random.normal(k, sizes[i : i + 2]) / sizes[i] ** 0.5 for i, k in enumerate(keys)
        ]

        def step(t: jax.Array, carry: tuple) -> tuple:
            rows = (8 * t + jnp.arange(8)) % len(x) if classifies else everything
            updates, state = adam.update(jax.grad(loss)(carry[0], rows), carry[1])
            return optax.apply_updates(carry[0], updates), state

        return loss(jax.lax.fori_loop(0, steps, step, (start, adam.init(start)))[0], everything)

    keys = jax.random.split(jax.random.key(0), _NETWORKS)
    return jax.lax.map(lambda rate: jax.vmap(train, (None, 0))(rate, keys), _FINE_RATES)


def _coarse_sweep(
    losses: np.ndarray, factor: int, members: int, exponent: float, rng: np.random.Generator
) -> RateTransfer:
    """Makes up a sweep over widths 32 to 256 from fine losses, with a known exponent.

    Every width has the same curve, moved along the rates. It is seen through a few of the networks,
    on a grid whose rates are `factor` apart.
    """
    stride, tables = _PER_DOUBLING * int(np.log2(factor)), []
    offset = rng.integers(stride)
    for doublings in range(4):
        shift = round(-exponent * doublings * _PER_DOUBLING)
        rows = np.arange((offset + shift) % stride, len(losses), stride)
        rates = _FINE_RATES[rows] * 2.0 ** (exponent * doublings)
        sample = losses[rows][:, rng.choice(_NETWORKS, members, replace=False)]
        table = pd.DataFrame(itertools.product(rates, range(members)), columns=["rate", "member"])
        tables.append(table.assign(width=32 * 2**doublings, loss=sample.ravel()))
    table = pd.concat(tables).assign(data_seed=0, seed=0, initial_loss=losses[0].mean())
    return RateTransfer({}, table, 0, "")


def best_rate_coverage() -> str:
    """Counts how often a coarse sweep's intervals hold the truth, which a fine grid gives."""
    rng, trials = np.random.default_rng(0), []
    for problem in _PROBLEMS:
        losses = np.asarray(_fine_losses(*problem), float)
        near = losses.mean(1).argmin() + np.arange(-3, 4)
        curvature, slope, _ = np.polyfit(np.log(_FINE_RATES[near]), losses.mean(1)[near], 2)
        truth = np.exp(-slope / (2 * curvature))
        for case in itertools.product((2, 4), (3, 8), (0, -0.5)):
            for _ in range(_TRIALS):
                sweep = _coarse_sweep(losses, *case, rng)
                narrowest, exponent = sweep.table.iloc[0], sweep.law.exponent
                covered = narrowest.best_low <= truth <= narrowest.best_high
                held = exponent.low <= case[2] <= exponent.high
                denied = "does not transfer" in sweep.verdict
                trials.append((*case, covered, held, sweep.transfers, denied))
    cases = ["factor", "members", "true exponent"]
    outcomes = ["rate covered", "exponent covered", "transfers", "does not transfer"]
    shares = pd.DataFrame(trials, columns=cases + outcomes).groupby(cases).mean()
    return "\n" + shares.round(2).to_string()
