"""Checks that under `mup` every tensor goes on learning, for many optimisers and modules."""

import time
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd

from benchmarks import runs

WIDTHS = (64, 192, 512)
TOLERANCE = 0.15
_HEAD_SIZE = 16


class Gated(nn.Module):
    """A residual block with LayerNorm and a gated product, as in a transformer's MLP."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = nn.Dense(self.width)(x)
        normed = nn.LayerNorm()(h)
        gated = nn.silu(nn.Dense(self.width)(normed)) * nn.Dense(self.width)(normed)
        return nn.Dense(1)(h + nn.Dense(self.width)(gated))


class Convolutional(nn.Module):
    """Two convolutions with BatchNorm, and a read-out of their mean over the image."""

    width: int

    @nn.compact
    def __call__(self, h: jax.Array, train: bool) -> jax.Array:
        for _ in range(2):
            h = nn.Conv(self.width, (2, 2), padding="VALID")(h)
            h = nn.relu(nn.BatchNorm(use_running_average=not train)(h))
        return nn.Dense(1)(h.mean((1, 2)))


class Attention(nn.Module):
    """A residual attention block whose number of heads grows with the width."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = nn.Dense(self.width)(x)
        h += nn.MultiHeadDotProductAttention(self.width // _HEAD_SIZE)(nn.LayerNorm()(h))
        return nn.Dense(1)(h.mean(1))


def clipped_sgd(learning_rate: float) -> optax.GradientTransformation:
    """Returns SGD behind a clip that is low enough to act in every step."""
    return optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(learning_rate))


def warmed_adamw(learning_rate: float) -> optax.GradientTransformation:
    """Returns AdamW as transformers are trained with it: a warm-up from zero, and a clip."""
    schedule = optax.linear_schedule(0, learning_rate, transition_steps=10)
    return optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=0.1))


# Each network, with the shape of one input. None stands for the built-in MLP.
NETWORKS = {
    "our layers": (None, (8,)),
    "gated": (Gated, (8,)),
    "BatchNorm": (Convolutional, (4, 3, 2)),
    "attention": (Attention, (3, 8)),
}
OPTIMIZERS = {
    "sgd": ("sgd", 1e-4),
    "clipped sgd": (clipped_sgd, 1e-2),
    "adam": ("adam", 3e-4),
    "lion": (optax.lion, 3e-4),
    "lamb": (optax.lamb, 1e-3),
    "adafactor": (optax.adafactor, 1e-3),
    "muon": (optax.contrib.muon, 1e-3),
    "adamw with a warm-up and a clip": (warmed_adamw, 1e-3),
}


def effects(
    network: str, optimizer: str, widths: Sequence[int] = WIDTHS, **keys: Any
) -> pd.DataFrame:
    """Returns the rows of `scaling.csv` for the tensors that have a gradient, under `mup`."""
    (module, shape), (update_rule, rate) = NETWORKS[network], OPTIMIZERS[optimizer]
    x = np.random.default_rng(0).normal(size=(40, *shape))
    y = 1 + np.sin(x.reshape(len(x), -1)[:, :2].sum(1))  # Off centre, so the last bias learns too.
    keys |= {"model.module": module, "model.parameterization": "mup", "data.standardize": False}
    keys |= {"finite.optimizer": update_rule, "finite.learning_rate": rate}
    keys |= {"finite.widths": widths, "finite.members": 8}
    table = runs.scaling_table(keys, train=(x[:32], y[:32]), test=(x[32:], y[32:]))
    return table[table.verdict != "no gradient"]


def misses(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the tensors whose exponent has a 95% interval that stays beyond the tolerance."""
    return table[~((table.effect_low <= TOLERANCE) & (table.effect_high >= -TOLERANCE))]


def describe(network: str, optimizer: str) -> str:
    """Returns one line on one network under one optimiser."""
    began, table = time.process_time(), effects(network, optimizer)
    exponents, missed = table.effect_exponent, misses(table)
    line = f"{network}, {optimizer}: {len(table) - len(missed)} of {len(table)} tensors"
    line += f", exponents {exponents.min():.2f} to {exponents.max():.2f}"
    for row in missed.itertuples():
        line += f", {row.tensor} {row.effect_low:.2f} to {row.effect_high:.2f}"
    return f"{line} ({time.process_time() - began:.0f} s)"


def any_optimizer() -> str:
    """Counts the tensors whose effect is the same at every width, for each pair."""
    return "\n  ".join(["", *(describe(n, o) for n in NETWORKS for o in OPTIMIZERS)])
