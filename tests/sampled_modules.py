"""Small modules for the tests of sampled kernels."""

import flax.linen as nn
import jax.numpy as jnp


class Mlp(nn.Module):
    width: int
    outputs: int = 1

    @nn.compact
    def __call__(self, x):
        hidden = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(self.outputs)(hidden)


class Bottleneck(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        hidden = nn.relu(nn.Dense(self.width)(nn.Dense(2, name="neck")(x)))
        return nn.Dense(1)(hidden)


class Tied(nn.Module):
    """Reads out by the transpose of its first weights."""

    width: int

    @nn.compact
    def __call__(self, x):
        table = self.param("table", nn.initializers.normal(1.0), (x.shape[-1], self.width))
        return jnp.tanh(x @ table) @ table.T / self.width**0.5


class Squashed(Mlp):
    @nn.compact
    def __call__(self, x):
        hidden = nn.relu(nn.Dense(self.width)(x))
        return jnp.tanh(nn.Dense(1)(hidden))


class FixedDeviation(nn.Module):
    """Its outputs grow with the width, since its read-out ignores the fan-in."""

    width: int

    @nn.compact
    def __call__(self, x):
        hidden = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(1, kernel_init=nn.initializers.normal(0.02))(hidden)
