"""Notices residual blocks that blow up the activations of an untrained network.

Each block adds its branch to the residual stream. If the branch grows with its input, as a ReLU
does, every block multiplies the stream's size by a constant. A deep network then starts with huge
outputs, which training removes on the training points and nowhere else.
"""

import functools
import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from ntk_vs_finite.models.layers.base import Shape
from ntk_vs_finite.models.layers.kernel import entries_per_pair
from ntk_vs_finite.models.layers.residual import Residual

if TYPE_CHECKING:
    from ntk_vs_finite.models.layered import Layered

# Beyond this growth, the untrained outputs' squared error is dozens of times that of predicting 0.
_MOST_GROWTH = 5.0
_WIDTH, _SPATIAL_WIDTH = 256, 32  # Wide enough to give the growth's order of magnitude.
_POINTS = 2
_MOST_POSITION_PAIRS = 2**26  # Attention over more might not fit in memory, which is checked later.


@functools.lru_cache(maxsize=64)
def caution(model: "Layered", weight_variance: float, shape: Shape) -> str | None:
    """Returns a warning with the cause and the cure, if residual blocks inflate the outputs.

    Args:
      model: The family of networks.
      weight_variance: σw².
      shape: The shape of one input.
    """
    blocks = [layer for layer in model.hidden if isinstance(layer, Residual)]
    if not blocks or entries_per_pair(model.layers, shape) > _MOST_POSITION_PAIRS:
        return None
    if (factor := growth(model, weight_variance, shape)) <= _MOST_GROWTH:
        return None
    fault = "its activations overflow float32"
    if factor < math.inf:
        fault = f"its outputs are about {float(f'{factor:.1g}'):g} times as large as without them"
    stable_scale = len(blocks) ** -0.5
    if max(block.scale for block in blocks) > stable_scale * (1 + 1e-2):
        cure = (
            "To scale the branches down, set model.branch_exponent=0.5 in a new folder, or in "
            f"model.layers give each block Residual(…, scale={stable_scale:.2g})."
        )
    else:
        cure = "Lower model.weight_variances, or the scale of the branches, in a new folder."
    return (
        f"The residual blocks blow up the untrained network: at a weight variance of "
        f"{weight_variance:g}, {fault}, because each of the {len(blocks)} blocks adds its branch "
        f"to all that came before. Expect a large test loss, at any width. {cure}"
    )


def growth(model: "Layered", weight_variance: float, shape: Shape) -> float:
    """Measures by what factor the residual blocks multiply the size of the untrained outputs.

    It compares the root mean square of the read-out's inputs in one untrained network with that in
    the same network without its blocks, on standard normal inputs. An overflow gives infinity.
    """
    network = model.network(_SPATIAL_WIDTH if model.spatial else _WIDTH, 1, weight_variance)
    x = np.random.default_rng(0).standard_normal((_POINTS, *shape), np.float32)
    without_blocks = tuple(layer for layer in model.hidden if not isinstance(layer, Residual))

    def size(layers: tuple) -> float:
        # Run eagerly, all blocks share a few small programs, and a deep network costs no more.
        body = network.clone(layers=layers, gain=1.0)
        h = np.asarray(body.init_with_output(jax.random.key(0), x)[0], np.float64)
        return math.sqrt(np.mean(np.square(h))) if np.isfinite(h).all() else math.inf

    return size(model.hidden) / size(without_blocks)
