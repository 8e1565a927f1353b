"""Do networks with pooling, LayerNorm and attention approach their twins as width^−½?

The data is Fashion-MNIST, from the folder that `FASHION_MNIST` names or else through TFDS.
"""

import os
import tempfile
import time
from typing import Any

import numpy as np

import ntk_vs_finite
from ntk_vs_finite import (
    Activation,
    Attention,
    Conv,
    Dense,
    GlobalAvgPool,
    LayerNorm,
    Residual,
)
from ntk_vs_finite.config import DataSettings
from ntk_vs_finite.data import load

POINTS, MEMBERS, TAU = 16, 8, 1.0
_RELU = Activation("relu")
_MLP = (Dense(), LayerNorm(), _RELU, Dense(), _RELU, LayerNorm())
_BLOCK = (Attention(2), Residual(LayerNorm(), Conv(1, 1), _RELU, Conv(1, 1)), GlobalAvgPool())
# Attention reads an image as the sequence of its rows.
NETWORKS: dict[str, tuple[dict[str, Any], tuple[int, ...]]] = {
    "pooled CNN": ({"kind": "pooled_cnn"}, (16, 32, 64, 128)),
    "MLP with LayerNorm": ({"layers": _MLP}, (64, 128, 256, 512)),
    "attention block": ({"layers": _BLOCK}, (32, 64, 128, 256)),
}


def _images() -> dict[str, Any]:
    """Averaged down to 7×7."""
    folder = os.environ.get("FASHION_MNIST")
    data = load(DataSettings("fashion_mnist", folder, train_size=POINTS, test_size=POINTS))
    return {
        name: (split.x.reshape(-1, 7, 4, 7, 4).mean((2, 4)), np.asarray(split.labels))
        for name, split in (("train", data.train), ("test", data.test))
    }


def _measured(name: str, arrays: dict[str, Any]) -> str:
    model, widths = NETWORKS[name]
    finite = {"widths": widths, "members": MEMBERS, "max_tau": TAU, "measure": ()}
    config = {"taus": (TAU,), "data": {"task": "classification"}, "model": model, "finite": finite}
    start = time.process_time()
    with tempfile.TemporaryDirectory() as workdir:
        run = ntk_vs_finite.run(config, workdir, **arrays)
        last = f"quantity == 'output_rms' and split == 'test' and tau == {TAU}"
        law, gaps = run.convergence.query(last).iloc[0], run.results.query(last)
    return (
        f"{name}: {', '.join(f'{gap:.3g}' for gap in gaps.value)} at widths {widths}, exponent "
        f"{law.exponent:.2f} ({law.exponent_low:.2f} to {law.exponent_high:.2f}), "
        f"in {time.process_time() - start:.0f} CPU seconds"
    )


def main() -> str:
    arrays = _images()
    return "; ".join(_measured(name, arrays) for name in NETWORKS)
