"""Checks that networks with pooling, LayerNorm or attention approach their twins as width^−½."""

from typing import Any

import numpy as np

from benchmarks import runs
from ntk_vs_finite import (
    Activation,
    Attention,
    Conv,
    Dense,
    GlobalAvgPool,
    LayerNorm,
    Residual,
    config,
)
from ntk_vs_finite.data import load

_RELU = Activation("relu")
_MLP = {"model.layers": (Dense(), LayerNorm(), _RELU, Dense(), _RELU, LayerNorm())}
# Attention reads an image as the sequence of its rows.
_FEED_FORWARD = Residual(LayerNorm(), Conv(1, 1), _RELU, Conv(1, 1))
_BLOCK = {"model.layers": (Attention(2), _FEED_FORWARD, GlobalAvgPool())}


def layers() -> str:
    """Fits the gap's exponent for three architectures, with an output for each of ten classes."""
    networks = {
        "pooled CNN": {"model.kind": "pooled_cnn", "finite.widths": (16, 32, 64, 128)},
        "MLP with LayerNorm": _MLP | {"finite.widths": (64, 128, 256, 512)},
        "attention block": _BLOCK | {"finite.widths": (32, 64, 128, 256)},
    }
    return _measure_exponents(networks, {"data.task": "classification", "taus": 1.0})


def wide_layers() -> str:
    """Fits the exponent at greater widths.

    The attention block is measured earlier, and has one output: whether the class is odd.
    """
    odd = {"data.task": "parity", "taus": 0.3, "finite.members": 16}
    networks = {
        "MLP with LayerNorm": _MLP | {"finite.widths": (512, 1024, 2048)},
        "attention block": _BLOCK | odd | {"finite.widths": (64, 128, 256, 512)},
    }
    return _measure_exponents(networks, {"data.task": "classification", "taus": 1.0})


def _measure_exponents(networks: dict[str, Any], shared: runs.Keys) -> str:
    """Trains each named config on 16 images, averaged down to 7×7, and reports its gaps."""
    data = load(config.parse({}, runs.fashion(16, 16)).data)
    arrays = {
        name: (split.x.reshape(-1, 7, 4, 7, 4).mean((2, 4)), np.asarray(split.labels))
        for name, split in (("train", data.train), ("test", data.test))
    }
    lines = []
    for name, keys in networks.items():
        conclusions = runs.results({"finite.members": 8, **shared, **keys}, **arrays)
        law = runs.last(conclusions.verdicts, "output_rms")
        gaps = conclusions.table.query("quantity == 'output_rms' and split == 'test'").value
        lines.append(
            f"{name}: {', '.join(f'{gap:.3g}' for gap in gaps)}, with an exponent of "
            f"{law.exponent:.2f} ({law.exponent_low:.2f} to {law.exponent_high:.2f})"
        )
    return "\n  ".join(lines)
