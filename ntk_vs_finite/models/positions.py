"""Kernels between different positions, which pooling and attention need.

stax holds such a kernel as `(..., height, height, width, width)`, or with the widths first if it
`is_reversed`. Its cheap form, between equal positions only, is `(..., height, width)`.
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Layer, Place, Signal
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.models.tangents import Kernel, StaxLayer


def _diagonal(kernel: jax.Array) -> jax.Array:
    return jnp.einsum("...hhww->...hw", kernel)


def by_form(cheap: StaxLayer, between_all: StaxLayer) -> StaxLayer:
    """One elementwise layer, with another way to its kernel between all positions."""
    stax = tangents.load("stax")

    @stax.requires(diagonal_spatial=stax.Diagonal())
    def kernel(k: Kernel, **keywords: object) -> Kernel:
        _, _, chosen = cheap if k.diagonal_spatial or k.nngp.ndim == 2 else between_all
        return chosen(k, **keywords)

    return *cheap[:2], kernel


@dataclasses.dataclass(frozen=True)
class EqualPositions(Layer):
    """Changes nothing in a network. Its kernel goes over to the cheap form."""

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        return h

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        def kernel(k: Kernel) -> Kernel:
            if len(place.shape) == 1:
                return k
            k = k.reverse() if k.is_reversed else k
            arrays = {name: _diagonal(getattr(k, name)) for name in ("nngp", "ntk", "cov1", "cov2")}
            return k.replace(**arrays, diagonal_spatial=True)

        return tangents.weightless(lambda h: h, kernel)

    def after(self, signal: Signal) -> Signal:
        return signal

    def ignores_mean(self, later: bool) -> bool:
        return later
