"""Small modules on token ids, as a user would write them."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

VOCABULARY = 3
IDS = np.random.default_rng(0).integers(VOCABULARY, size=6000)


class Bigram(nn.Module):
    """Predicts from the current token alone, so it treats each position as a separate example."""

    width: int
    rows: int = VOCABULARY
    outputs: int = VOCABULARY

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.outputs)(jnp.tanh(nn.Embed(self.rows, self.width)(x)))


class Tables(nn.Module):
    """Adds logits for this token and for the last. It is linear, and so equal to its own twin."""

    width: int

    @nn.compact
    def __call__(self, x):
        tables = self.param("tables", nn.initializers.normal(1.0), (2, VOCABULARY, VOCABULARY))
        return tables[0, x] + jnp.pad(tables[1, x[:, :-1]], ((0, 0), (1, 0), (0, 0)))


class Attending(nn.Module):
    """One attention layer with a tied read-out. `sees` is how far ahead a position can look."""

    width: int
    sees: int = 0

    @nn.compact
    def __call__(self, x):
        embed, mask = nn.Embed(VOCABULARY, self.width), jnp.tri(x.shape[1], k=self.sees, dtype=bool)
        return embed.attend(nn.MultiHeadDotProductAttention(2)(embed(x), mask=mask))
