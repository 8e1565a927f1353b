"""Layer normalisation, and what it takes out of the kernel of an activation before it."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Layer, Place, Signal
from ntk_vs_finite.models.parameterizations import Scaling
from ntk_vs_finite.models.tangents import Kernel, StaxLayer

EPSILON = 1e-6  # Flax's. It is part of the function, and so of its kernel too.


@dataclasses.dataclass(frozen=True)
class LayerNorm(Layer):
    """`(h − mean)/√(variance + ε)` over the channels of each position, with no gain or bias."""

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        h = (h - h.mean(-1, keepdims=True)) * jax.lax.rsqrt(h.var(-1, keepdims=True) + EPSILON)
        owner.sow("intermediates", "normalized", h)  # So that the memory plan counts them.
        return h

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        return tangents.load("stax").LayerNorm(eps=EPSILON)

    def after(self, signal: Signal) -> Signal:
        if not signal.wide:
            raise ValueError(
                f"{self} must come after a Dense, a Conv or an Attention. To normalise the inputs "
                "themselves, do so in the data."
            )
        return signal

    def ignores_mean(self, later: bool) -> bool:
        return True


def centered(activation: StaxLayer) -> StaxLayer:
    """The activation less its mean over the channels.

    The NNGP kernel loses `E φ(u) E φ(v)`, which is its own value at zero covariance. The NTK loses
    nothing, as the mean's gradient vanishes with width.
    """
    _, apply, of_activation = activation

    def function(u: jax.Array) -> jax.Array:
        h = apply((), u)
        return h - h.mean(-1, keepdims=True)

    def kernel(k: Kernel) -> Kernel:
        def means(cov1: jax.Array, cov2: jax.Array) -> jax.Array:
            zero = jnp.zeros((len(cov1), *cov2.shape), cov1.dtype)
            return of_activation(k.replace(nngp=zero, ntk=None, cov1=cov1, cov2=cov2)).nngp

        own_means = jax.vmap(lambda cov: means(cov[None], cov[None])[0, 0])
        whole = of_activation(k)
        return whole.replace(
            nngp=whole.nngp - means(k.cov1, k.cov2),
            cov1=whole.cov1 - own_means(k.cov1),
            cov2=whole.cov2 - own_means(k.cov2),
            is_gaussian=True,  # stax's LayerNorm asks for this, and needs only a mean of zero.
        )

    return tangents.weightless(function, kernel)
