"""Your own architecture and its infinitely wide twins: from our layers, or as any Flax module."""

import flax.linen as nn
import jax

import ntk_vs_finite
from ntk_vs_finite import Activation, Dense, Residual


class Gated(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(1)(nn.Dense(self.width)(x) * nn.sigmoid(nn.Dense(self.width)(x)))


# These layers have an analytic kernel, which gradient descent follows.
layers = ntk_vs_finite.get_config("gaussian")
layers.model.layers = (Dense(), Residual(Activation("gelu"), Dense()), Activation("erf"))
layers.taus = (0.03, 0.3)

# A module under Adam has none. Its twins train on features sampled from wide untrained networks.
module = ntk_vs_finite.get_config("gaussian")
module.model.module, module.model.parameterization = Gated, "ntk"
module.finite.optimizer, module.finite.steps = "adam", (1, 10, 40)

for name, config in {"layers": layers, "module": module}.items():
    config.finite.widths, config.finite.members = (16, 128), 8
    table = ntk_vs_finite.run(config, f"runs/own_{name}").results
    gaps = table.query("ensemble == 'gap' and quantity == 'output_rms' and split == 'test'")
    last = gaps.groupby("width").tail(1)[["width", "value", "stderr"]]
    print(f"model.{name}: distance from the twins\n{last.to_string(index=False)}")
