"""The largest eigenvalue of a module's NTK at any width, from untrained networks of one width."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.scaling.draws import Untrained, draw_key
from ntk_vs_finite.scaling.exponents import Exponents
from ntk_vs_finite.scaling.measure import WidthPair

_DRAWS, _ITERATIONS = 4, 12


def largest_eigenvalues(
    pair: WidthPair, exponents: Exponents, x: np.ndarray, widths: Sequence[int]
) -> list[float]:
    """Estimates the largest eigenvalue of the unscaled module's mean NTK, at each of `widths`.

    A tensor's share of the kernel grows as `width^a`. So the same wide draws serve every width, and
    the result is smooth in the width, as that of one network at each width would not be.

    Args:
      pair: The untrained networks. The wider ones are used.
      exponents: Each tensor's `a`.
      x: The inputs among which the kernel is taken, `(points, ...)`.
      widths: The widths.
    """
    drawn_width = pair.widths[1]
    untrained = Untrained(pair.network(drawn_width))
    fill_vectors = jnp.array(pair.fill_vectors)

    @jax.jit
    def power_iteration(x: jax.Array, ratio: jax.Array) -> jax.Array:
        def times_kernel(number: jax.Array, vector: jax.Array) -> jax.Array:
            params, outputs = untrained.draw(draw_key(number), x, fill_vectors)
            _, jvp = jax.linearize(outputs, params)
            [grads] = jax.linear_transpose(jvp, params)(vector)
            weights = exponents.map(lambda tensor: ratio ** (tensor.gradient or 0), grads)
            return jvp(optax.tree.mul(grads, weights))

        def iterate(_: jax.Array, vector: jax.Array) -> jax.Array:
            unit = vector / jnp.linalg.norm(vector)
            return jax.lax.map(lambda i: times_kernel(i, unit), jnp.arange(_DRAWS)).mean(0)

        def initial_outputs() -> jax.Array:
            params, outputs = untrained.draw(draw_key(0), x, jnp.array(True))
            return outputs(params)

        start = 1 + jax.random.normal(draw_key(0), jax.eval_shape(initial_outputs).shape)
        return jnp.linalg.norm(jax.lax.fori_loop(0, _ITERATIONS, iterate, start))

    return [float(power_iteration(x, width / drawn_width)) for width in widths]
