"""Your own architecture: from the project's layers, and as any Flax module."""

import flax.linen as nn
import jax

import ntk_vs_finite
from ntk_vs_finite import Activation, Dense, Residual


class Gated(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(1)(nn.Dense(self.width)(x) * nn.sigmoid(nn.Dense(self.width)(x)))


networks = {
    # These have a kernel, so each member is compared with its infinitely wide twin.
    "layers": (Dense(), Residual(Activation("gelu"), Dense()), Activation("erf")),
    # This has none, so each member is compared with its own linearisation.
    "module": Gated,
}
for key, network in networks.items():
    config = ntk_vs_finite.get_config("gaussian")
    config.model[key] = network
    config.taus = (0.03, 0.3)
    config.finite.widths, config.finite.members = (16, 128), 8
    table = ntk_vs_finite.run(config, f"runs/own_{key}").results
    gaps = table.query("quantity == 'output_rms' and split == 'test' and tau == 0.3")
    print(f"model.{key}\n{gaps[['width', 'value', 'stderr']].to_string(index=False)}")
