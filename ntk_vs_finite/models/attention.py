"""Self-attention, in the form whose softmax has a kernel."""

import dataclasses
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models import tangents
from ntk_vs_finite.models.layer import Layer, Place, Shape, Signal
from ntk_vs_finite.models.parameterizations import Affine, Role, Scaling
from ntk_vs_finite.models.tangents import Kernel, StaxLayer


@dataclasses.dataclass(frozen=True)
class Attention(Layer):
    """Each head gives `softmax(k kᵀ/d) v` over all positions, and an affine map joins the heads.

    The keys `k` and values `v` are affine in the input, with `d = ⌈width/heads⌉` channels each. The
    keys are the queries too, and the scores are over `d`, not `√d`, so they tend to the keys'
    covariance. This is stax's `GlobalSelfAttention` with `linear_scaling`, but with a bias in each
    map, and under any parameterisation.
    """

    heads: int = 1

    spatial = True
    mixes_positions = True
    width_count = 1

    def roles(self, place: Place) -> tuple[Role, Role]:
        """That of the keys and of the values, and that of the map which joins the heads."""
        [width] = place.widths
        inner = self.heads * math.ceil(width / self.heads)
        return Role((place.shape[-1], inner), first=place.number == 1), Role((inner, width))

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        (inward, outward), name = self.roles(place), f"layer_{place.number}"
        keys = Affine(inward, scaling, name=f"{name}_keys")(h)
        values = Affine(inward, scaling, name=f"{name}_values")(h)
        shares = self._shares(keys)
        owner.sow("intermediates", "shares", shares)  # So that the memory plan counts them.
        return Affine(outward, scaling, name=name)(self._weighted(shares, values))

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        stax = tangents.load("stax")
        inward, outward = (
            stax.Dense(role.shape[-1], **scaling.stax_options(role)) for role in self.roles(place)
        )
        attend = tangents.weightless(
            lambda both: self._weighted(self._shares(both[0]), both[1]),
            _kernel,
            diagonal_spatial=stax.Diagonal(input=stax.Bool.NO),
        )
        return stax.serial(stax.FanOut(2), stax.parallel(inward, inward), attend, outward)

    def output_shape(self, place: Place) -> Shape:
        return (*place.shape[:-1], *place.widths)

    def after(self, signal: Signal) -> Signal:
        if not (isinstance(self.heads, int) and self.heads > 0):
            raise ValueError(f"{self} needs a positive integer for heads.")
        signal.require_positions(self)
        return signal._replace(gaussian=True, wide=True)

    def as_first(self) -> tuple[Layer, ...]:
        return (Tokens(), self)

    def _by_head(self, h: jax.Array) -> jax.Array:
        """`(N, positions, heads, d)`."""
        return h.reshape(len(h), -1, self.heads, h.shape[-1] // self.heads)

    def _shares(self, keys: jax.Array) -> jax.Array:
        """`(N, heads, positions, positions)`, summing to 1 along the last axis."""
        keys = self._by_head(keys)
        scores = jnp.einsum("nphd,nqhd->nhpq", keys, keys, precision="highest")
        return jax.nn.softmax(scores / keys.shape[-1])

    def _weighted(self, shares: jax.Array, values: jax.Array) -> jax.Array:
        heads = jnp.einsum("nhpq,nqhd->nphd", shares, self._by_head(values), precision="highest")
        return heads.reshape(values.shape)


def _kernel(both: Sequence[Kernel]) -> Kernel:
    """Each point mixes the positions of the values by shares that are the same in every head.

    The gradient through the shares vanishes with width, so the keys add nothing to the NTK.
    """
    keys, values = both
    left, right = (jax.nn.softmax(cov, axis=(2, 4)) for cov in (keys.cov1, keys.cov2))

    def between(kernel: jax.Array) -> jax.Array:
        return jnp.einsum("maibk,mnijkl,ncjdl->mnacbd", left, kernel, right)

    def within(shares: jax.Array, kernel: jax.Array) -> jax.Array:
        return jnp.einsum("maibk,mijkl,mcjdl->macbd", shares, kernel, shares)

    return values.replace(
        nngp=between(values.nngp),
        ntk=between(values.ntk),
        cov1=within(left, values.cov1),
        cov2=within(right, values.cov2),
    )


@dataclasses.dataclass(frozen=True)
class Tokens(Layer):
    """A sequence of `(length, features)` arrives as a grey image. Its features become channels."""

    spatial = True

    def flax(self, h: jax.Array, place: Place, scaling: Scaling, owner: nn.Module) -> jax.Array:
        return h.reshape(len(h), *self.output_shape(place))

    def stax(self, place: Place, scaling: Scaling) -> StaxLayer:
        def kernel(k: Kernel) -> Kernel:
            raise NotImplementedError("Apply it to the inputs, as `kernel.evaluate` does.")

        return tangents.weightless(lambda h: h.reshape(len(h), *self.output_shape(place)), kernel)

    def output_shape(self, place: Place) -> Shape:
        length, features, channels = place.shape
        return (length, 1, features) if channels == 1 else place.shape

    def after(self, signal: Signal) -> Signal:
        return signal
