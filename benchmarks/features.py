"""Checks the feature-learning limit and the regimes."""

import collections
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from benchmarks import runs
from ntk_vs_finite import config
from ntk_vs_finite.data import Dataset, load
from ntk_vs_finite.width_fits import least_squares

SEEDS = range(10)
TASK = {"data.name": "single_index", "data.train_size": 32, "data.test_size": 128}
_WIDE, _RATE, _STEPS = 2048, 0.004, 120


@functools.partial(jax.jit, static_argnums=0)
def wide_network(
    depth: int, key: jax.Array, x: jax.Array, y: jax.Array, test_x: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    """Trains one wide μP network in a loop that shares no code with the package.

    Returns:
      Its test outputs, and its hidden layers on the training set.
    """
    sizes = [x.shape[1], *[_WIDE] * depth, 1]
    keys = jax.random.split(key, len(sizes) - 1)
    start = [jax.random.normal(k, sizes[i : i + 2]) for i, k in enumerate(keys)]

    def outputs(weights: list[jax.Array], h: jax.Array) -> jax.Array:
        for w in weights:
            u = h @ w * (2 / len(w)) ** 0.5
            h = jax.nn.relu(u)
        return u / _WIDE**0.5

    centred = y + outputs(start, x)

    def step(_: int, weights: list[jax.Array]) -> list[jax.Array]:
        grads = jax.grad(lambda w: jnp.square(outputs(w, x) - centred).sum() / 2)(weights)
        return [w - _WIDE * _RATE * g for w, g in zip(weights, grads, strict=True)]

    end = jax.lax.fori_loop(0, _STEPS, step, start)
    layers = [x]
    for w in end[:-1]:
        layers.append(jax.nn.relu(layers[-1] @ w * (2 / len(w)) ** 0.5))
    return outputs(end, test_x) - outputs(start, test_x), layers[1:]


def _information(likelihoods: np.ndarray) -> float:
    """Returns an outcome's information about a uniform input, from `(inputs, outcomes)` weights."""
    probs = likelihoods / likelihoods.sum(1, keepdims=True)
    return special.rel_entr(probs, probs.mean(0)).sum(1).mean()


def _wide_values(depth: int, seed: int, data: Dataset) -> dict[tuple[str, int], float]:
    """Returns the quantities of four wide networks, by name and layer. Their layers are joined."""
    arrays = data.train.x, data.train.y, data.test.x
    draws = jax.random.split(jax.random.key(seed), 4)
    outputs, layers = zip(*(wide_network(depth, key, *arrays) for key in draws), strict=True)
    z, grid = np.array(outputs, float), np.linspace(-15, 15, 1001)
    values = {
        ("loss", 0): np.square(z - data.test.y).mean() / 2,
        ("i_zx_observed", 0): _information(np.exp(-np.square(z - grid) / 2).mean(0)),
    }
    for layer, activations in enumerate(zip(*layers, strict=True), start=1):
        values["gibbs_i_xt", layer] = _information(np.exp(np.hstack(activations), dtype=float))
    return values


def extrapolation() -> str:
    """Compares the limits extrapolated from widths 32 to 256 with networks of width 2,048.

    It takes the test loss, `i_zx_observed` and each layer's Gibbs information. Each seed draws its
    own data. A limit that the run does not give counts as a miss.
    """
    lines = []
    for depth in (1, 2):
        misses = collections.defaultdict(list)
        for seed in SEEDS:
            keys = TASK | {"seed": seed, "data.seed": seed, "model.depth": depth}
            keys |= {"model.parameterization": "mup", "model.weight_variances": 2}
            keys |= {"model.bias_variance": 0, "finite.members": 8, "finite.measure": "gibbs"}
            keys |= {"finite.learning_rate": _RATE, "taus": _RATE * _STEPS}
            rows = runs.ensemble_rows(runs.results(keys), "extrapolated").fillna({"layer": 0})
            rows = rows[(rows.split == "test") | (rows.layer > 0)]
            limits = {(row.quantity, row.layer): row for row in rows.itertuples()}
            for name, wide in _wide_values(depth, seed, load(config.parse({}, keys).data)).items():
                if limit := limits.get(name):
                    margin = least_squares.t_multiplier(8) * limit.stderr
                    misses[name].append(((limit.value - wide) / wide, margin / wide))
        for (quantity, layer), pairs in misses.items():
            miss, margin = np.abs(pairs).T
            lines.append(
                f"depth {depth}, {quantity}{f' of layer {layer}' if layer else ''}: within the "
                f"interval in {np.sum(miss <= margin)} of {len(SEEDS)} seeds, median miss "
                f"{np.median(miss):.1%}, median half-width {np.median(margin):.1%}"
            )
    return "; ".join(lines)


class Starved(nn.Module):
    """A network whose read-out is scaled by 1/width, so that it stops training as it widens."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        normal = nn.initializers.normal(1.0)
        h = nn.relu(nn.Dense(self.width, kernel_init=normal)(x) / x.shape[1] ** 0.5)
        self.sow("intermediates", "hidden", h)
        return nn.Dense(1, use_bias=False, kernel_init=normal)(h) / self.width


def regimes() -> str:
    """Counts, over ten seeds, the regimes that are reported for a network of each known regime."""
    known: dict[str, dict] = {
        "kernel": {},
        "features": {"model.parameterization": "mup"},
        "diverging": {"model.parameterization": "lecun", "finite.optimizer": "adam"},
        "frozen": {"model.module": Starved, "finite.learning_rate": 0.03},
    }
    base = TASK | {"finite.widths": (32, 128, 512), "finite.members": 8}
    base |= {"taus": 0.3, "finite.steps": 10}
    lines = []
    for name, keys in known.items():
        seeded = (base | keys | {"seed": seed, "data.seed": seed} for seed in SEEDS)
        called = collections.Counter(runs.results(run).regimes.regime[0] for run in seeded)
        lines.append(f"{name} was called {dict(called)}")
    return "; ".join(lines)
