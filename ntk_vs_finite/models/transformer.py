"""The decoder-only transformer that `model.kind=transformer` trains.

It is an ordinary Flax module. The rest of the package rescales it, measures it and samples its
limits exactly as it does a user's module, so this file is also a template for writing one.

Two choices give it a limit at infinite width. Every weight matrix starts with a variance of
1/fan-in and every embedding with a variance of 1, so that no activation grows or fades with the
width. And the heads keep their size while their number grows, so that the randomness of each head
averages out (Bordelon, Chaudhry and Pehlevan 2024).
"""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from ntk_vs_finite.errors import UserError
from ntk_vs_finite.models.branches import Branch, NamedBranches

_EXPANSION = 4  # The hidden layer of a feed-forward network is this many times the width.


class CausalAttention(nn.Module):
    """Multi-head self-attention, in which a position sees only itself and earlier positions.

    It maps `(sequences, positions, width)` to the same shape.

    Attributes:
      head_size: The number of channels in each head. There are `width / head_size` heads.
    """

    head_size: int

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        sequences, positions, width = h.shape

        def heads(name: str) -> jax.Array:
            projected = nn.Dense(width, use_bias=False, name=name)(h)
            return projected.reshape(sequences, positions, -1, self.head_size)

        causal = jnp.tri(positions, dtype=bool)
        mixed = nn.dot_product_attention(heads("query"), heads("key"), heads("value"), mask=causal)
        return nn.Dense(width, use_bias=False, name="out")(mixed.reshape(h.shape))


class FeedForward(nn.Module):
    """A network with one hidden GELU layer, which acts on each position by itself."""

    @nn.compact
    def __call__(self, h: jax.Array) -> jax.Array:
        width = h.shape[-1]
        return nn.Dense(width, name="down")(nn.gelu(nn.Dense(_EXPANSION * width, name="up")(h)))


class Block(nn.Module):
    """Adds attention and then a feed-forward network to the residual stream.

    Each of these two branches reads a normalised copy of the stream ("pre-LayerNorm").

    Attributes:
      head_size: The number of channels in each attention head.
      scale: The factor on what each branch adds.
    """

    head_size: int
    scale: float = 1.0

    @nn.compact
    def __call__(self, stream: jax.Array) -> jax.Array:
        normalized = nn.LayerNorm(name="attention_norm")(stream)
        stream += self.scale * CausalAttention(self.head_size, name="attention")(normalized)
        normalized = nn.LayerNorm(name="feed_forward_norm")(stream)
        return stream + self.scale * FeedForward(name="feed_forward")(normalized)


def _stored_in_units(module: type[Block], unit: float, initializing: bool) -> type[Block]:
    """Returns the same module, with its parameters stored divided by `unit`.

    Gradient descent then trains it `unit²` times as fast.
    """
    if unit == 1:
        return module
    return nn.map_variables(
        module,
        "params",
        trans_in_fn=lambda stored: optax.tree.scale(unit, stored),
        trans_out_fn=lambda weights: optax.tree.scale(1 / unit, weights),
        init=initializing,
    )


class Transformer(nn.Module):
    """A decoder-only transformer with learned position embeddings.

    Its inputs are token ids, `(sequences, positions)`, or else vectors, `(sequences, positions,
    features)`. Its hidden layers are the residual stream after each block.

    Attributes:
      width: The number of channels in the residual stream, a multiple of `head_size`.
      depth: The number of blocks.
      head_size: The number of channels in each attention head.
      vocabulary_size: The number of different token ids, or 0 if the inputs are vectors.
      outputs: The number of outputs in one prediction.
      every_position: Whether each position makes a prediction, so that the result is `(sequences,
        positions, outputs)`. Otherwise only the last does, and it is `(sequences, outputs)`.
      branch: How the residual branches are scaled with the depth. By default they are not.
    """

    width: int
    depth: int
    head_size: int
    vocabulary_size: int
    outputs: int
    every_position: bool
    branch: Branch = Branch()

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        stream = self._embed(x)
        block = _stored_in_units(Block, self.branch.unit, self.is_initializing())
        for number in range(1, self.depth + 1):
            stream = block(self.head_size, self.branch.scale, name=f"block_{number}")(stream)
            self.sow("intermediates", "hidden", stream)
        if not self.every_position:
            stream = stream[:, -1]  # Only the last position has seen the whole sequence.
        return nn.Dense(self.outputs, name="read_out")(nn.LayerNorm(name="final_norm")(stream))

    def _embed(self, x: jax.Array) -> jax.Array:
        """Returns the residual stream before the first block, `(sequences, positions, width)`."""
        if x.ndim != (2 if self.vocabulary_size else 3):
            raise UserError(
                f"model.kind=transformer needs sequences, but each example has the shape "
                f"{x.shape[1:]}. Give token ids as (examples, positions), with data.tokens=True, "
                "or vectors as (examples, positions, features)."
            )

        def table(rows: int, name: str) -> nn.Embed:
            # Flax's default variance of 1/width would fade beside what the blocks add.
            return nn.Embed(rows, self.width, embedding_init=nn.initializers.normal(1.0), name=name)

        if self.vocabulary_size:
            content = table(self.vocabulary_size, "tokens")(x)
        else:
            content = nn.Dense(self.width, name="features")(x)
        positions = x.shape[1]
        return content + table(positions, "positions")(jnp.arange(positions))


@dataclasses.dataclass(frozen=True)
class TransformerFactory:
    """Builds a `Transformer` of any width, as the value of `model.module` builds a user's network.

    Equal factories share compiled programs, which two `functools.partial` objects would not. The
    attributes are those of `Transformer`. `outputs` is None until the data has been loaded.
    """

    depth: int
    head_size: int
    vocabulary_size: int
    outputs: int | None
    every_position: bool
    branch: Branch

    @property
    def branches(self) -> NamedBranches:
        """The name of each block, if its branches are scaled, with their factors."""
        blocks = range(1, self.depth + 1) if self.branch != Branch() else ()
        return tuple((f"block_{number}", self.branch) for number in blocks)

    def __call__(self, width: int) -> Transformer:
        assert self.outputs is not None, "The plan has not been given the size of the data."
        return Transformer(width=width, **vars(self))
