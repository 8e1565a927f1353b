"""Self-attention, in the form whose softmax has an analytic kernel."""

import dataclasses
import math
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from ntk_vs_finite.models.layers import tangents
from ntk_vs_finite.models.layers.base import (
    InputProperties,
    Layer,
    LayerContext,
    Shape,
)
from ntk_vs_finite.models.layers.tangents import StaxKernel, StaxLayer
from ntk_vs_finite.models.parameterizations import Affine, AffineSpec, Scaling


@dataclasses.dataclass(frozen=True)
class Attention(Layer):
    """Multi-head self-attention over all positions, with the keys tied to the queries.

    Each head gives `softmax(k kᵀ/d) v`, and an affine map then joins the heads. The keys `k` and
    the values `v` are affine in the input, with `d = ⌈width/heads⌉` channels in each head. The
    scores are divided by `d` and not by `√d`, so that at infinite width they tend to the keys'
    covariance and are no longer random.

    This is stax's `GlobalSelfAttention` with `linear_scaling`, except that each affine map has a
    bias and follows the network's parameterisation.

    Attributes:
      heads: The number of heads. The infinite-width limit does not depend on it.
    """

    heads: int = 1

    spatial = True
    mixes_positions = True
    width_count = 1

    def _specs(self, context: LayerContext) -> tuple[AffineSpec, AffineSpec]:
        """Describes the projection to keys or values, and the projection that joins the heads."""
        [width] = context.widths
        channels = self.heads * math.ceil(width / self.heads)
        input_spec = AffineSpec((context.shape[-1], channels), first=context.number == 1)
        return input_spec, AffineSpec((channels, width))

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        (input_spec, output_spec), name = self._specs(context), f"layer_{context.number}"
        keys = Affine(input_spec, scaling, name=f"{name}_keys")(h)
        values = Affine(input_spec, scaling, name=f"{name}_values")(h)
        weights = self._attention_weights(keys)
        parent.sow("intermediates", "shares", weights)  # The memory estimate counts what is sown.
        return Affine(output_spec, scaling, name=name)(self._attend(weights, values))

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        stax = tangents.load("stax")
        project_in, project_out = (
            stax.Dense(spec.shape[-1], **scaling.stax_options(spec))
            for spec in self._specs(context)
        )

        def attend(keys_and_values: Sequence[jax.Array]) -> jax.Array:
            keys, values = keys_and_values
            return self._attend(self._attention_weights(keys), values)

        attention = tangents.parameter_free_layer(
            attend, _attention_kernel, diagonal_spatial=stax.Diagonal(input=stax.Bool.NO)
        )
        return stax.serial(
            stax.FanOut(2), stax.parallel(project_in, project_in), attention, project_out
        )

    def output_shape(self, context: LayerContext) -> Shape:
        return (*context.shape[:-1], *context.widths)

    def propagate(self, inputs: InputProperties) -> InputProperties:
        if not (isinstance(self.heads, int) and self.heads > 0):
            raise ValueError(f"{self} needs a positive integer for heads.")
        inputs.require_positions(self)
        return inputs._replace(gaussian=True, wide=True)

    def as_first_layer(self) -> tuple[Layer, ...]:
        return (RowsToPositions(), self)

    def _split_heads(self, h: jax.Array) -> jax.Array:
        """Reshapes `(batch, height, width, channels)` into `(batch, positions, heads, d)`."""
        return h.reshape(len(h), -1, self.heads, h.shape[-1] // self.heads)

    def _attention_weights(self, keys: jax.Array) -> jax.Array:
        """Returns `softmax(k kᵀ/d)`, of shape `(batch, heads, positions, positions)`."""
        keys = self._split_heads(keys)
        scores = jnp.einsum("nphd,nqhd->nhpq", keys, keys, precision="highest")
        return jax.nn.softmax(scores / keys.shape[-1])

    def _attend(self, weights: jax.Array, values: jax.Array) -> jax.Array:
        """Averages `values` over the positions with each head's `weights`, keeping their shape."""
        by_head = self._split_heads(values)
        heads = jnp.einsum("nhpq,nqhd->nphd", weights, by_head, precision="highest")
        return heads.reshape(values.shape)


def _attention_kernel(keys_and_values: Sequence[StaxKernel]) -> StaxKernel:
    """Returns the kernel of the attention's output, from the kernels of its keys and values.

    At infinite width every head has the same attention weights: the softmax of the covariance of
    one point's keys between its positions. The output is linear in the values, so their kernel is
    multiplied by these weights on both sides. The gradient through the weights vanishes with
    width, so the keys add nothing to the NTK.
    """
    keys, values = keys_and_values
    weights1, weights2 = (jax.nn.softmax(cov, axis=(2, 4)) for cov in (keys.cov1, keys.cov2))

    # `m` and `n` index points. The other letters index rows and columns of positions.
    def between_points(kernel: jax.Array) -> jax.Array:
        return jnp.einsum("maibk,mnijkl,ncjdl->mnacbd", weights1, kernel, weights2)

    def within_points(weights: jax.Array, kernel: jax.Array) -> jax.Array:
        return jnp.einsum("maibk,mijkl,mcjdl->macbd", weights, kernel, weights)

    return values.replace(
        nngp=between_points(values.nngp),
        ntk=between_points(values.ntk),
        cov1=within_points(weights1, values.cov1),
        cov2=within_points(weights2, values.cov2),
    )


@dataclasses.dataclass(frozen=True)
class RowsToPositions(Layer):
    """Reshapes a sequence for a first layer of attention. Users never name this layer.

    Data of shape `(length, features)` is loaded as a one-channel image, `(length, features, 1)`.
    This makes it `(length, 1, features)`, so that each row is one position. Inputs with several
    channels are left as they are.
    """

    spatial = True

    def flax(
        self, h: jax.Array, context: LayerContext, scaling: Scaling, parent: nn.Module
    ) -> jax.Array:
        return h.reshape(len(h), *self.output_shape(context))

    def stax(self, context: LayerContext, scaling: Scaling) -> StaxLayer:
        def reshape(h: jax.Array) -> jax.Array:
            return h.reshape(len(h), *self.output_shape(context))

        def kernel(k: StaxKernel) -> StaxKernel:
            raise NotImplementedError("Apply this layer to the inputs, as `kernel.evaluate` does.")

        return tangents.parameter_free_layer(reshape, kernel)

    def output_shape(self, context: LayerContext) -> Shape:
        length, features, channels = context.shape
        return (length, 1, features) if channels == 1 else context.shape

    def propagate(self, inputs: InputProperties) -> InputProperties:
        return inputs
