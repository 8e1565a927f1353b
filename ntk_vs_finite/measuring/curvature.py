"""The largest eigenvalue of the objective's Hessian, from Hessian-vector products.

`power_iteration` is rough and cheap, so that training can check its stability often. `sharpness`
runs the Lanczos method to convergence, for the value that is reported.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from ntk_vs_finite.measuring.chunks import ChunkedSplit
from ntk_vs_finite.measuring.network import FlaxNetwork, TrainedParams
from ntk_vs_finite.models.model import Params
from ntk_vs_finite.models.probing import pseudorandom_like

# Lanczos iterations before the first test of convergence, between tests, and at most. With fewer
# at first, it could settle on the guess before a larger eigenvalue has appeared.
_FIRST_ITERATIONS, _FURTHER_ITERATIONS, _MAX_ITERATIONS = 6, 2, 60
_TOLERANCE = 3e-3  # An eigenvalue lies within this share of the result, and usually far closer.


def power_iteration(
    network: FlaxNetwork,
    params: TrainedParams,
    batch: ChunkedSplit,
    train_size: int,
    eigenvector: Params,
    iterations: jax.Array,
) -> tuple[Params, jax.Array]:
    """Estimates the largest absolute eigenvalue of the Hessian of the objective on a batch.

    Some of the gradient is mixed into the first iterate, because a mode that has begun to
    oscillate shows there first.

    Args:
      network: The network, with its objective.
      params: The parameters at which the Hessian is taken.
      batch: The examples of the objective.
      train_size: The size of the whole training set.
      eigenvector: The vector to start from, in the shape of the parameters.
      iterations: The number of Hessian-vector products to take.

    Returns:
      The improved eigenvector, to start the next call from, and the eigenvalue.
    """
    derivatives = _gradient_and_hvp(network, params, batch, train_size)

    def iterate(i: jax.Array, carry: tuple[Params, jax.Array]) -> tuple[Params, jax.Array]:
        grads, product = derivatives(carry[0])
        share = jnp.where(i == 0, jnp.copysign(0.3, optax.tree.vdot(grads, product)), 0)
        mixed = optax.tree.add_scale(_normalized(product), share, _normalized(grads))
        return _normalized(mixed), optax.tree.norm(product)

    first = (_normalized(eigenvector), jnp.float32(math.nan))
    return jax.lax.fori_loop(0, iterations, iterate, first)


def sharpness(
    network: FlaxNetwork, params: TrainedParams, train: ChunkedSplit, guess: Params | None
) -> jax.Array:
    """Computes the largest eigenvalue of the Hessian of the objective on the whole training set.

    Args:
      network: The network, with its objective.
      params: The parameters at which the Hessian is taken.
      train: The training set.
      guess: A guess at the top eigenvector, in the shape of the parameters, or None.

    Returns:
      The eigenvalue, or NaN if the Lanczos method does not converge.
    """
    derivatives = _gradient_and_hvp(network, params, train, train.size)
    flat, unravel = ravel_pytree(params.delta)
    start = _normalized(unravel(pseudorandom_like(flat)))
    if guess is not None:  # Some noise stays, since the guess may be the most negative direction.
        start = optax.tree.add_scale(_normalized(guess), 0.1, start)
    return _lanczos(lambda vector: derivatives(vector)[1], _normalized(start))


def _gradient_and_hvp(
    network: FlaxNetwork, params: TrainedParams, batch: ChunkedSplit, train_size: int
) -> Callable[[Params], tuple[Params, Params]]:
    """Returns a function from a vector to the gradient, and the Hessian times that vector."""

    def gradient(delta: Params) -> Params:
        return network.loss_and_grad(params.initial, delta, batch, train_size)[1]

    if len(batch.chunks.x) > 1:  # Forward mode holds the activations of only one chunk.
        return lambda vector: jax.jvp(gradient, (params.delta,), (vector,))
    # The Hessian is symmetric, and forward mode would end in transposes, which are slow on a CPU.
    grads, multiply = jax.vjp(gradient, params.delta)
    return lambda vector: (grads, multiply(vector)[0])


class _LanczosState(NamedTuple):
    """The last two vectors of the Krylov basis, and the tridiagonal matrix in that basis."""

    iterations: jax.Array
    previous: Params
    current: Params
    diagonal: jax.Array
    off_diagonal: jax.Array


def _lanczos(multiply: Callable[[Params], Params], start: Params) -> jax.Array:
    """Returns a symmetric operator's largest eigenvalue, or NaN if that does not converge."""

    def extend(_: jax.Array, state: _LanczosState) -> _LanczosState:
        n, previous, current, diagonal, off_diagonal = state
        product = multiply(current)
        alpha, beta = optax.tree.vdot(current, product), off_diagonal[n - 1]
        rest = jax.tree.map(lambda w, v, u: w - alpha * v - beta * u, product, current, previous)
        diagonal = diagonal.at[n].set(alpha)
        off_diagonal = off_diagonal.at[n].set(optax.tree.norm(rest))
        return _LanczosState(n + 1, current, _normalized(rest), diagonal, off_diagonal)

    def refine(carry: tuple[_LanczosState, jax.Array]) -> tuple[_LanczosState, jax.Array]:
        count = jnp.where(carry[0].iterations, _FURTHER_ITERATIONS, _FIRST_ITERATIONS)
        state = jax.lax.fori_loop(0, count, extend, carry[0])
        n, row = state.iterations, jnp.arange(_MAX_ITERATIONS)
        # The matrix has a fixed size. Its unused rows are decoupled, and below the top eigenvalue.
        diagonal = jnp.where(row < n, state.diagonal, state.diagonal[0] - state.off_diagonal[0])
        off_diagonal = jnp.where(row < n - 1, state.off_diagonal, 0)[:-1]
        matrix = jnp.diag(diagonal) + jnp.diag(off_diagonal, 1) + jnp.diag(off_diagonal, -1)
        values, vectors = jnp.linalg.eigh(matrix)
        residual = state.off_diagonal[n - 1] * jnp.abs(vectors[n - 1, -1])
        return state, jnp.where(residual <= _TOLERANCE * jnp.abs(values[-1]), values[-1], math.nan)

    def unconverged(carry: tuple[_LanczosState, jax.Array]) -> jax.Array:
        return jnp.isnan(carry[1]) & (carry[0].iterations < _MAX_ITERATIONS)

    zeros = jnp.zeros(_MAX_ITERATIONS, jnp.float32)
    first = _LanczosState(jnp.int32(0), start, start, zeros, zeros)
    return jax.lax.while_loop(unconverged, refine, (first, jnp.float32(math.nan)))[1]


def _normalized(tree: Params) -> Params:
    norm = optax.tree.norm(tree)
    return optax.tree.scale(jnp.where(norm > 0, 1 / norm, 0), tree)
