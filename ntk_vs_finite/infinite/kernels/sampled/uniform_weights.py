"""Decides whether uniform weights take a network too far from its analytic kernel.

The analytic kernel assumes Gaussian pre-activations. A sum of many uniform weights is Gaussian, so
only the first layer can differ, and only if few of its inputs matter. Its pre-activation on the
input `x` has an excess kurtosis of `−1.2 Σx⁴ / (Σx²)²`, and the kernel's error is proportional to
that.
"""

import math

import jax
import numpy as np

from ntk_vs_finite.config import values
from ntk_vs_finite.estimators.subsets import evenly_spaced
from ntk_vs_finite.models.layered import Layered

# At this mean `Σx⁴ / (Σx²)²` the limit's predictions move by about 1% of the targets' size.
_MOST_CONCENTRATION = 0.05
_POINTS = 256


def matter(model: Layered, weight_variance: float, width: values.Width, x: np.ndarray) -> bool:
    """Returns whether the analytic kernel's predictions on the inputs `x` are off by over 1%."""
    if not (model.parameterization.uniform and model.hidden_layers):
        return False
    x = x[evenly_spaced(len(x), _POINTS)].astype(np.float64)
    fan_in = _first_fan_in(model, width, x)
    # A convolution sums over a patch. Consecutive entries of the image stand in for those.
    patches = x.reshape(len(x), -1)[:, : x[0].size // fan_in * fan_in].reshape(-1, fan_in)
    squares = np.column_stack([weight_variance * patches**2, [model.bias_variance] * len(patches)])
    totals = squares.sum(1)
    return bool(np.square(squares).sum() > _MOST_CONCENTRATION * totals @ totals)


def _first_fan_in(model: Layered, width: values.Width, x: np.ndarray) -> int:
    """Returns the fan-in of the first weights, which is the same at any width."""
    doubled = 2 * width if isinstance(width, int) else tuple(2 * n for n in width)
    narrow, wide = (
        jax.tree.leaves(jax.eval_shape(model.network(w, 1, 1.0).init, jax.random.key(0), x[:1]))
        for w in (width, doubled)
    )
    pairs = zip(narrow, wide, strict=True)
    fixed = [a.shape[:-1] for a, b in pairs if a.ndim > 1 and a.shape[:-1] == b.shape[:-1]]
    return min([x[0].size, *map(math.prod, fixed)])
