"""How far wide networks will be from their twins, from untrained networks alone.

Most of that distance arises because a network's kernel `Θ̂ = Θ + δ` is random at the start. With
`Θ = V Λ Vᵀ`, `g(λ) = (1 − e^(−τ(λ + r)))/(λ + r)` and `R = Vᵀ(Y − z₀)`, to first order

    δz(x) = δ(x, X) V g R + Θ(x, X) V (G ∘ Vᵀ δ V) R         Gᵢⱼ = (gᵢ − gⱼ)/(λᵢ − λⱼ)

`δ` is never formed. `g` and all rows of `G`, at every τ, lie in the span of a few functions of λ.
So each network multiplies only a few vectors by its `Θ̂`, with all its blocks between outputs.

`z₀` is drawn from the NNGP kernel. A narrow network's own outputs go with its `δ`, which would add
a term of order outputs · points/width that wide networks lack.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from ntk_vs_finite.config import values
from ntk_vs_finite.data.dataset import SPLITS, Dataset
from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.estimators.estimate import Estimate
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.infinite import spectrum
from ntk_vs_finite.infinite.kernels import AnalyticKernel
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.layered import Layered
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.training.recipe import Recipe

WIDTH, CHANNELS = 128, 32  # Of the untrained networks. The result's own error is of order 1/width.

_TEST_POINTS = 1024
_SPANNED = 1e-3  # What may lie outside the span, as a share of each function.
_AIM = 0.025  # More networks are drawn until the standard error is this share of the result.
_AT_A_TIME, _MOST_NETWORKS = 16, 256
_WORK = 5e9  # Or until so many products of a parameter and a point have been spent.


class Expansion(NamedTuple):
    """`δz` at every τ, as a linear function of `δ V (basis ∘ R)`.

    Attributes:
      vectors, features: `V`, and `Θ(x, X) V` for the training and then the test points.
      start: A square root of the covariance of `z₀` on the training points.
      basis: `(modes, functions)`.
      direct, indirect: `g`, `(taus, functions)`, and `G`, `(taus, modes, functions)`, in it.
    """

    vectors: np.ndarray
    features: np.ndarray
    start: np.ndarray
    basis: np.ndarray
    direct: np.ndarray
    indirect: np.ndarray


def coefficients(
    network: AnalyticKernel,
    data: Dataset,
    recipe: Recipe,
    taus: Sequence[float],
    seed: int,
    like: values.Width = 1,
) -> dict[str, list[Estimate]]:
    """For each split and τ, the `C` of `output_rms ≈ C/√width`, with layers `like` those."""
    model, (points, outputs) = network.model, data.train.y.shape
    x = np.concatenate([data.train.x, data.test.x[evenly_spaced(len(data.test), _TEST_POINTS)]])
    expansion = expand(network, data, x[points:], recipe, taus)
    if not expansion.basis.size:  # Every τ is 0, where a network is its twin.
        return {split: [Estimate(0.0)] * len(taus) for split in SPLITS}
    first = CHANNELS if model.spatial else WIDTH
    width: values.Width = first
    if not isinstance(like, int):
        width = tuple(max(1, round(first * each / like[0])) for each in like)
    finite = model.network(width, outputs, network.weight_variance)
    shapes = jax.eval_shape(finite.init, jax.random.key(0), x[:1])
    parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    positions = math.prod(x.shape[1:-1]) if model.spatial else 1
    affordable = _WORK / (parameters * positions * len(x) * expansion.basis.shape[1])

    squares, rng = np.zeros((0, len(taus), len(SPLITS))), np.random.default_rng(seed)
    with on_host():
        shared = jax.device_put((network.weight_variance, x, expansion))
        while True:
            numbers = len(squares) + np.arange(_AT_A_TIME)
            draws = rng.standard_normal((_AT_A_TIME, expansion.start.shape[1], outputs))
            residuals = data.train.y - expansion.start @ draws
            more = _squares(model, width, seed, numbers, residuals, *shared)
            squares = np.concatenate([squares, first * np.asarray(more)])
            mean, error = squares.mean(0), squares.std(0, ddof=1) / math.sqrt(len(squares))
            if (error <= 2 * _AIM * mean)[:, -1].all() or len(squares) >= min(
                affordable, _MOST_NETWORKS
            ):
                break
    return {
        split: [estimate.from_draws(draws).sqrt() for draws in squares[..., i].T]
        for i, split in enumerate(SPLITS)
    }


def expand(
    network: AnalyticKernel, data: Dataset, test: np.ndarray, recipe: Recipe, taus: Sequence[float]
) -> Expansion:
    train = network.on_train(data.train.x)
    eigenvalues, vectors = spectrum.eigenmodes(train.ntk)
    features = np.concatenate(
        [vectors * eigenvalues, network.on_test(test, data.train.x).ntk @ vectors]
    )
    y = data.train.y
    start = np.zeros((len(y), 1)) if recipe.center else spectrum.factor(train.nngp)
    power = np.square(vectors.T @ y).sum(1) + y.shape[1] * np.square(vectors.T @ start).sum(1)
    # A mode counts by the size of its row of the Jacobian, times that of its residual.
    weights, rates = np.sqrt(eigenvalues * power), eigenvalues + recipe.ridge

    sampled = np.geomspace(rates.min(), rates.max(), 24)
    functions = weights * np.concatenate(
        [[_filter(rates, tau), *_slopes(sampled, rates, tau)] for tau in taus]
    )
    functions = functions[functions.any(1)]
    functions /= np.linalg.norm(functions, axis=1, keepdims=True)
    _, sizes, span = np.linalg.svd(functions, full_matrices=False)
    span = span[sizes > _SPANNED].T
    onto = weights[:, None] * span
    blocks = np.array_split(rates, math.ceil(len(rates) / 512))
    return Expansion(
        vectors,
        features,
        start,
        basis=span / np.where(weights > 0, weights, np.inf)[:, None],
        direct=np.array([_filter(rates, tau) @ onto for tau in taus]),
        indirect=np.array(
            [
                np.concatenate([_slopes(block, rates, tau) @ onto for block in blocks])
                for tau in taus
            ]
        ),
    )


def _filter(rates: np.ndarray, tau: float) -> np.ndarray:
    """`g`, of `λ + r`."""
    return -np.expm1(-tau * rates) / rates


def _slopes(rows: np.ndarray, rates: np.ndarray, tau: float) -> np.ndarray:
    """`G`. Between close neighbours it is `g′`, where the difference would be rounding."""
    apart, middle = rows[:, None] - rates, (rows[:, None] + rates) / 2
    close = np.abs(apart) < 1e-4 * (middle + (1 / tau if tau else math.inf))
    slopes = (_filter(rows, tau)[:, None] - _filter(rates, tau)) / np.where(close, 1, apart)
    slopes[close] = -special.gammainc(2, tau * middle[close]) / middle[close] ** 2
    return slopes


def first_order(
    outputs: Callable[[Params], jax.Array], params: Params, residual: jax.Array, e: Expansion
) -> jax.Array:
    """`δz`, `(taus, points, k)`, of the network whose `outputs(params)` are at all the points."""
    z, push = jax.linearize(outputs, params)
    pull, points = jax.linear_transpose(push, params), len(residual)
    by_mode = e.vectors.T @ residual

    def times_delta(function: jax.Array) -> jax.Array:
        along = function[:, None] * by_mode
        [move] = pull(jnp.zeros_like(z).at[:points].set(e.vectors @ along))
        return push(move) - e.features @ along

    products = jax.lax.map(times_delta, e.basis.T)
    mixed = jnp.einsum("tif,ni,fnk->tik", e.indirect, e.vectors, products[:, :points])
    return jnp.einsum("tf,fnk->tnk", e.direct, products) + e.features @ mixed


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _squares(
    model: Layered,
    width: values.Width,
    seed: jax.Array,
    numbers: jax.Array,
    residuals: jax.Array,
    weight_variance: jax.Array,
    x: jax.Array,
    expansion: Expansion,
) -> jax.Array:
    """`(networks, taus, splits)`: the mean square of `δz`."""
    _, points, outputs = residuals.shape
    finite, x = model.network(width, outputs, weight_variance), x.astype(jnp.float64)

    def of_network(number: jax.Array, residual: jax.Array) -> jax.Array:
        variables = finite.init(jax.random.fold_in(jax.random.key(seed), number), x[:1])
        params = optax.tree.cast(variables["params"], jnp.float64)
        change = first_order(
            lambda p: forward.apply_eval(finite, p, x)[0], params, residual, expansion
        )
        parts = jnp.split(change, [points], 1)
        return jnp.stack([jnp.square(part).mean((1, 2)) for part in parts], 1)

    return jax.lax.map(lambda each: of_network(*each), (numbers, residuals))
