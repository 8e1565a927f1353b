"""Reads each parameter tensor's effect at every width, and fits its exponent of width.

A tensor's effect is how far its own change, in the first few updates, moves a hidden layer or the
outputs. Its exponent is the `p` in `effect ∝ width^p`. A member is one network of an ensemble.
"""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ntk_vs_finite.estimators import estimate
from ntk_vs_finite.store import fields
from ntk_vs_finite.store.fields import Measurement
from ntk_vs_finite.width_fits import trends
from ntk_vs_finite.width_fits.series import WidthSeries
from ntk_vs_finite.width_fits.trends import Exponent

# A gradient whose norm is under this share of the largest tensor's is only rounding noise.
_NO_GRADIENT = 1e-5


class TensorEffect(NamedTuple):
    """How one parameter tensor's own part in the first updates changes with width.

    Attributes:
      name: The tensor's name, such as `Dense_0/kernel`.
      layer: The first hidden layer after it, counted from 1, or 0 for the outputs.
      exponent: The exponent of width in its effect on that layer.
      on_outputs: The exponent in its effect on the outputs, through all the layers after it.
      widens: Whether its number of entries grows with width. That of the read-out's bias does not.
      has_gradient: Whether its gradient is more than rounding noise at some width.
      moves: Whether the updates changed it at some width, other than by decay.
      overflows: Whether its effect left the range of float32 at some width.
      to_targets: The exponent in the part of its effect on the outputs that is along the targets.
    """

    name: str
    layer: int
    exponent: Exponent
    on_outputs: Exponent = Exponent()
    widens: bool = True
    has_gradient: bool = True
    moves: bool = True
    overflows: bool = False
    to_targets: Exponent = Exponent()


class _AtWidth(NamedTuple):
    """One tensor in one ensemble. `effects` is `(members, 1 + layers)`, and `to_targets` a row."""

    effects: np.ndarray
    to_targets: np.ndarray
    has_gradient: bool
    size: float


def fit(starts: Mapping[int, Measurement]) -> list[TensorEffect]:
    """Fits the exponents of every tensor, and returns them in the order of the layers.

    Args:
      starts: Each width's measurement at step 0, with the arrays of the effects.
    """
    by_tensor: dict[str, dict[int, _AtWidth]] = collections.defaultdict(dict)
    for width, start in sorted(starts.items()):
        norms = start["gradient_norms"]
        is_noise = (norms < _NO_GRADIENT * norms.max(1, keepdims=True)).mean(0) > 0.5
        to_targets = start.get("effects_to_targets", np.full(norms.shape, np.nan))
        for i, name in enumerate(fields.decode_names(start["tensor_names"])):
            effects, size = start["effects"][:, i], start["tensor_sizes"][0, i]
            by_tensor[name][width] = _AtWidth(effects, to_targets[:, i], not is_noise[i], size)
    tensors = (_fit_tensor(name, by_width) for name, by_width in by_tensor.items())
    return sorted(tensors, key=lambda tensor: tensor.layer or np.inf)


def exponent_of_mean(by_width: Mapping[int, np.ndarray]) -> Exponent:
    """Fits the exponent `p` in `mean ∝ width^p`, given the `(members,)` values at each width.

    A width is left out if any of its values is not finite.
    """
    finite = {width: values for width, values in by_width.items() if np.isfinite(values).all()}
    if not finite:
        return Exponent()
    means = {width: estimate.from_members(values) for width, values in finite.items()}
    return trends.fit(WidthSeries.from_estimates(means, min(map(len, finite.values()))))


def _fit_tensor(name: str, by_width: Mapping[int, _AtWidth]) -> TensorEffect:
    measured = list(by_width.values())
    layers = {width: _first_layer(tensor.effects) for width, tensor in by_width.items()}
    own = {width: tensor.effects[:, layers[width]] for width, tensor in by_width.items()}
    return TensorEffect(
        to_targets=exponent_of_mean({w: tensor.to_targets for w, tensor in by_width.items()}),
        name=name,
        layer=layers[min(layers)],
        exponent=exponent_of_mean(own),
        on_outputs=exponent_of_mean({w: tensor.effects[:, 0] for w, tensor in by_width.items()}),
        widens=len({tensor.size for tensor in measured}) > 1,
        has_gradient=any(tensor.has_gradient for tensor in measured),
        moves=any(values.any() for values in own.values()),
        overflows=not all(np.isfinite(values).all() for values in own.values()),
    )


def _first_layer(effects: np.ndarray) -> int:
    """Returns the first hidden layer that a tensor moves in any member, or else 0."""
    moved = np.flatnonzero((effects[:, 1:] > 0).any(0))
    return int(moved[0]) + 1 if len(moved) else 0
