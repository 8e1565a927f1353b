"""What a finite network's Jacobian gives: its empirical NTK, and the trace of that."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ntk_vs_finite.models.model import Params

Outputs = Callable[[Params, jax.Array], jax.Array]  # Parameters and a batch give `(points, k)`.

NTK_POINTS = 32


def evenly_spaced(points: int, most: int) -> np.ndarray:
    """At most that many of the rows."""
    return np.linspace(0, points - 1, min(points, most)).round().astype(int)


def ntk_rows(points: int) -> np.ndarray:
    """The training points on which empirical NTKs are recorded."""
    return evenly_spaced(points, NTK_POINTS)


def ntk(outputs: Outputs, params: Params, x1: jax.Array, x2: jax.Array) -> jax.Array:
    """`(n1, n2)`: `J(x1) J(x2)ᵀ`, averaged over the outputs. Each row is `J(x2) (J(x1)ᵀe)`."""
    z, push = jax.linearize(lambda params: outputs(params, x2), params)
    k = z.shape[1]

    def row(entry: jax.Array) -> jax.Array:
        point, output = jnp.divmod(entry, k)
        grads = jax.grad(lambda params: outputs(params, x1[point][None])[0, output])(params)
        return push(grads)[:, output]

    return jax.lax.map(row, jnp.arange(len(x1) * k)).reshape(len(x1), k, len(x2)).mean(1)


def traces(outputs: Outputs, params: Params, x: jax.Array, k: int) -> jax.Array:
    """`(n,)`: each point's term of `Tr JᵀJ`, from a few rows of the Jacobian at a time."""

    def of_point(point: jax.Array) -> jax.Array:
        rows = jax.jacrev(lambda params: outputs(params, point[None]))(params)
        return optax.tree.norm(rows, squared=True)

    most = points_at_once(optax.tree.size(params) * k)
    return jax.lax.map(
        of_point, x, batch_size=max(b for b in range(1, most + 1) if len(x) % b == 0)
    )


def points_at_once(entries: int) -> int:
    """The most that `traces` takes, if the Jacobian has so many entries for each."""
    room = 2**21 if jax.default_backend() == "cpu" else 2**23  # A CPU's must stay in its cache.
    return max(1, min(room // entries, 32))
