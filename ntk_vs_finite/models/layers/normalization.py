"""Layer normalisation, and its effect on the kernel of an activation that precedes it."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
)
from ntk_vs_finite.models.layers.tangents import StaxKernel, StaxLayer
from ntk_vs_finite.models.parameterizations import Scaling

EPSILON = 1e-6  # Flax's default. It is part of the layer's function, and so of its kernel too.


@dataclasses.dataclass(frozen=True)
class LayerNorm(Layer):
    """Layer normalisation with no learned gain or bias.

    It gives `(h − mean)/√(variance + 1e-6)`, with the moments taken over the channels of each
    position.
    """

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        h = (h - h.mean(-1, keepdims=True)) * jax.lax.rsqrt(h.var(-1, keepdims=True) + EPSILON)
        parent.sow("intermediates", "normalized", h)  # The memory estimate counts what is sown.
        return h

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").LayerNorm(eps=EPSILON)

    def propagate(self, inputs: InputProperties) -> InputProperties:
        if not inputs.wide:
            raise ValueError(
                f"{self} must come after a Dense, a Conv or an Attention. To normalise the inputs "
                "themselves, do so in the data."
            )
        return inputs

    def ignores_mean(self, output_centered: bool) -> bool:
        return True


def subtract_mean(activation: StaxLayer) -> StaxLayer:
    """Returns a stax layer that applies `activation` and subtracts the mean over the channels.

    stax's `LayerNorm` assumes an input of mean zero, which the output of an activation `φ` is not.
    Subtracting the mean takes `E[φ(u)] E[φ(v)]` from the NNGP kernel, and that is the activation's
    own kernel at zero covariance. The NTK is unchanged, since the gradient of the mean vanishes
    with width.
    """
    _, apply_fn, kernel_fn = activation

    def function(u: jax.Array) -> jax.Array:
        h = apply_fn((), u)
        return h - h.mean(-1, keepdims=True)

    def kernel(k: StaxKernel) -> StaxKernel:
        def product_of_means(cov1: jax.Array, cov2: jax.Array) -> jax.Array:
            zero = jnp.zeros((len(cov1), *cov2.shape), cov1.dtype)
            return kernel_fn(k.replace(nngp=zero, ntk=None, cov1=cov1, cov2=cov2)).nngp

        squared_means = jax.vmap(lambda cov: product_of_means(cov[None], cov[None])[0, 0])
        uncentered = kernel_fn(k)
        return uncentered.replace(
            nngp=uncentered.nngp - product_of_means(k.cov1, k.cov2),
            cov1=uncentered.cov1 - squared_means(k.cov1),
            cov2=uncentered.cov2 - squared_means(k.cov2),
            is_gaussian=True,  # stax's LayerNorm demands this, but needs only a mean of zero.
        )

    return tangents.parameter_free_layer(function, kernel)
