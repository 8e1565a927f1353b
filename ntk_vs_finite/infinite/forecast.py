"""Predicts how far wide networks will end from their twins, using only untrained networks.

A network's twin is the infinitely wide network that starts from the same outputs.

Most of their distance arises because a network's NTK `Θ̂ = Θ + δ` is random at the start. Let
`Θ = V Λ Vᵀ` on the training points `X`, let `r` be the ridge, and let `R = Vᵀ(Y − z₀)` be the
initial residual. With `g(λ) = (1 − e^(−τ(λ + r)))/(λ + r)`, the outputs differ to first order by

    δz(x) = δ(x, X) V g R + Θ(x, X) V (G ∘ Vᵀ δ V) R         Gᵢⱼ = (gᵢ − gⱼ)/(λᵢ − λⱼ)

`δ` is never formed. At every τ, `g` and all rows of `G` lie in the span of a few functions of λ. So
each network multiplies only a few vectors by its `Θ̂`, including its blocks between outputs.

The initial outputs `z₀` are drawn from the NNGP kernel. A narrow network's own outputs are
correlated with its `δ`, which would add a term of order outputs · points/width that wide networks
lack.

The forecast needs networks whose mean NTK is `Θ`: built-in layers, or a rescaled module.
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
from ntk_vs_finite.infinite import algebra
from ntk_vs_finite.infinite.kernels import Kernel, SampledKernel
from ntk_vs_finite.models import forward
from ntk_vs_finite.models.model import Model, Params
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.training.recipe import Recipe

# The width of the untrained dense and convolutional networks. The forecast's own error is of order
# 1/width.
WIDTH, CHANNELS = 128, 32

_TEST_POINTS = 1024
_SPAN_TOLERANCE = 1e-3  # The share of each function of λ that may lie outside the basis.
_RELATIVE_ERROR = 0.025  # More networks are drawn until the standard error is this small.
_AT_A_TIME, _MOST_NETWORKS = 16, 256
_MOST_WORK = 5e9  # Drawing also stops after this many products of a parameter and a point.


class Expansion(NamedTuple):
    """The arrays that turn the products `δ V (basis ∘ R)` into `δz` at every τ.

    Attributes:
      vectors: The NTK's eigenvectors `V`, `(training points, modes)`.
      features: `Θ(x, X) V` for the training and then the test points, `(points, modes)`.
      start: A square root of the covariance of `z₀` on the training points.
      basis: `(modes, functions)`, the few functions of λ.
      direct: The coefficients of `g` in that basis, `(taus, functions)`.
      indirect: Those of each row of `G`, `(taus, modes, functions)`.
    """

    vectors: np.ndarray
    features: np.ndarray
    start: np.ndarray
    basis: np.ndarray
    direct: np.ndarray
    indirect: np.ndarray


def coefficients(
    kernel: Kernel,
    data: Dataset,
    recipe: Recipe,
    taus: Sequence[float],
    seed: int,
    like: values.Width = 1,
) -> dict[str, list[Estimate]]:
    """Estimates the constant `C` in `output_rms ≈ C/√width` under gradient flow.

    `output_rms` is the root mean square difference between a network's outputs and its twin's.

    Args:
      kernel: The infinite network.
      data: The data, sorted by `Dataset.canonical` so that the order of a file does not matter.
      recipe: Its ridge and its centring matter here.
      taus: The times.
      seed: Fixes the untrained networks.
      like: An entry of `finite.widths`, whose proportions the networks' layers keep. The width in
        the formula is that of the first layer.

    Returns:
      For each split, an estimate at each of the `taus`.
    """
    model, (points, outputs) = kernel.model, data.train.y.shape
    x = np.concatenate([data.train.x, data.test.x[evenly_spaced(len(data.test), _TEST_POINTS)]])
    expansion = expand(kernel, data, x[points:], recipe, taus)
    if not expansion.basis.size:  # Every τ is 0, where a network is its twin.
        return {split: [Estimate(0.0)] * len(taus) for split in SPLITS}
    spatial = model.spatial or (model.analytic is None and x.ndim > 2)
    first = CHANNELS if spatial else WIDTH
    if isinstance(kernel, SampledKernel):  # A module may accept only the multiples of some width.
        first = math.ceil(first / kernel.sampler.survey.width) * kernel.sampler.survey.width
    width: values.Width = first
    if not isinstance(like, int):
        width = tuple(max(1, round(first * n / like[0])) for n in like)
    finite = model.network(width, outputs, kernel.weight_variance)
    shapes = jax.eval_shape(functools.partial(forward.init, finite), jax.random.key(0), x[:1])[0]
    parameters = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    positions = math.prod(x.shape[1:-1]) if spatial else 1
    affordable = _MOST_WORK / (parameters * positions * len(x) * expansion.basis.shape[1])

    squares, rng = np.zeros((0, len(taus), len(SPLITS))), np.random.default_rng(seed)
    with on_host():
        shared = jax.device_put((kernel.weight_variance, x, expansion))
        while True:
            numbers = len(squares) + np.arange(_AT_A_TIME)
            draws = rng.standard_normal((_AT_A_TIME, expansion.start.shape[1], outputs))
            residuals = data.train.y - expansion.start @ draws
            more = _mean_squares(model, width, seed, numbers, residuals, *shared)
            squares = np.concatenate([squares, first * np.asarray(more)])
            mean, error = squares.mean(0), squares.std(0, ddof=1) / math.sqrt(len(squares))
            if (error <= 2 * _RELATIVE_ERROR * mean)[:, -1].all() or len(squares) >= min(
                affordable, _MOST_NETWORKS
            ):
                break
    return {
        split: [estimate.from_draws(draws).sqrt() for draws in squares[..., i].T]
        for i, split in enumerate(SPLITS)
    }


def expand(
    kernel: Kernel, data: Dataset, test: np.ndarray, recipe: Recipe, taus: Sequence[float]
) -> Expansion:
    """Builds the `Expansion` of `δz` on the training set and on some test inputs.

    `test` holds those inputs, `(points, ...)`. The other arguments are those of `coefficients`.
    """
    train = kernel.on_train(data.train.x)
    eigenvalues, vectors = algebra.eigenmodes(train.ntk)
    features = np.concatenate(
        [vectors * eigenvalues, kernel.on_test(test, data.train.x).ntk @ vectors]
    )
    y = data.train.y
    start = np.zeros((len(y), 1)) if recipe.center else algebra.covariance_root(train.nngp)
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
    span = span[sizes > _SPAN_TOLERANCE].T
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
    """Returns `g`, given the rates `λ + r`."""
    return -np.expm1(-tau * rates) / rates


def _slopes(rows: np.ndarray, rates: np.ndarray, tau: float) -> np.ndarray:
    """Returns rows of `G`. Between close rates it takes `g′`, since a difference would round."""
    apart, middle = rows[:, None] - rates, (rows[:, None] + rates) / 2
    close = np.abs(apart) < 1e-4 * (middle + (1 / tau if tau else math.inf))
    slopes = (_filter(rows, tau)[:, None] - _filter(rates, tau)) / np.where(close, 1, apart)
    slopes[close] = -special.gammainc(2, tau * middle[close]) / middle[close] ** 2
    return slopes


def first_order(
    outputs: Callable[[Params], jax.Array], params: Params, residual: jax.Array, e: Expansion
) -> jax.Array:
    """Returns `δz` for one network, `(taus, points, outputs)`.

    Args:
      outputs: Maps its parameters to its outputs on the training and then the test points.
      params: Its initial parameters.
      residual: `Y − z₀`, `(training points, outputs)`.
      e: The result of `expand` for those points.
    """
    z, linearized = jax.linearize(outputs, params)
    transposed, points = jax.linear_transpose(linearized, params), len(residual)
    by_mode = e.vectors.T @ residual

    def times_delta(function: jax.Array) -> jax.Array:
        along = function[:, None] * by_mode
        [move] = transposed(jnp.zeros_like(z).at[:points].set(e.vectors @ along))
        return linearized(move) - e.features @ along

    products = jax.lax.map(times_delta, e.basis.T)
    mixed = jnp.einsum("tif,ni,fnk->tik", e.indirect, e.vectors, products[:, :points])
    return jnp.einsum("tf,fnk->tnk", e.direct, products) + e.features @ mixed


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _mean_squares(
    model: Model,
    width: values.Width,
    seed: jax.Array,
    numbers: jax.Array,
    residuals: jax.Array,
    weight_variance: jax.Array,
    x: jax.Array,
    expansion: Expansion,
) -> jax.Array:
    """Returns the mean square of `δz`, `(networks, taus, splits)`, for the numbered networks."""
    _, points, outputs = residuals.shape
    finite = model.network(width, outputs, weight_variance)
    if jnp.issubdtype(x.dtype, jnp.floating):  # Token ids must stay integers.
        x = x.astype(jnp.float64)

    def mean_squares(number: jax.Array, residual: jax.Array) -> jax.Array:
        key = jax.random.fold_in(jax.random.key(seed), number)
        params, statistics = forward.init(finite, key, x[:1])

        def predict(params: Params) -> jax.Array:
            return forward.apply_eval(finite, params, x, statistics)[0].reshape(len(x), outputs)

        change = first_order(predict, optax.tree.cast(params, jnp.float64), residual, expansion)
        parts = jnp.split(change, [points], 1)
        return jnp.stack([jnp.square(part).mean((1, 2)) for part in parts], 1)

    return jax.lax.map(lambda pair: mean_squares(*pair), (numbers, residuals))
