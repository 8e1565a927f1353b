"""Transformers on text: the built-in config, twins on a short text, and users' own modules."""

import os
import pathlib
import resource
import subprocess
import sys
import tempfile
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import ntk_vs_finite
from benchmarks import runs
from benchmarks.first_run import LAUNCH
from benchmarks.harness import cost, timed
from ntk_vs_finite import config

_ROWS, _CONTEXT = 128, 8
TEXT = {"data.name": "text", "data.task": "next_token", "finite.objective": "cross_entropy"}


def _command(*flags: str) -> tuple[float, str]:
    """Runs the transformer config with nothing compiled yet, and describes the outcome."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(LAUNCH), "--config=transformer", f"--workdir={folder}/run"]
        cold = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        seconds, _ = timed(
            lambda: subprocess.run([*command, *flags], env=cold, check=True, capture_output=True)
        )
        size = sum(path.stat().st_size for path in pathlib.Path(folder, "run").rglob("*"))
        usage, outcome = resource.getrusage(resource.RUSAGE_CHILDREN), ""
        if "--mode=train" not in flags:
            outcome = _outcome(ntk_vs_finite.load(f"{folder}/run"))
    processor = usage.ru_utime + usage.ru_stime
    return seconds, f"{processor:.0f} CPU s, a folder of {size / 1e6:.0f} MB{outcome}"


def _outcome(run: ntk_vs_finite.Run) -> str:
    """Compares the test loss with that of the characters' frequencies in the training text."""
    corpus = ntk_vs_finite.data.load(config.parse(run.config).data).corpus
    assert corpus is not None and corpus.sequences is not None
    counts = np.bincount(corpus.sequences.y.ravel(), minlength=len(run.data.vocabulary))
    baseline = -np.log(counts[run.data.test.y] / counts.sum()).mean()
    table = run.summary()[["quantity", "finite", "limit", "limit_stderr"]].to_string()
    return f"; regime {run.regimes.regime[0]}; frequencies give {baseline:.2f} nats\n{table}"


def transformer_run() -> str:
    """Times `--config=transformer` from the start of Python to the report."""
    run = cost(_command)
    return f"{run}, {run.result}"


def long_text() -> str:
    """Compares the peak memory and the folder's size of a few steps on 1 MB and on 100 MB."""
    lines, small = [], ["--config.finite.widths=32", "--config.finite.steps=10", "--mode=train"]
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (1, 100):
            path = pathlib.Path(folder, "text.txt")
            np.random.default_rng(0).integers(32, 127, megabytes * 10**6, np.uint8).tofile(path)
            as_written = "--config.model.parameterization=None"
            run = cost(_command, f"--config.data.path={path}", as_written, *small)
            lines.append(f"{megabytes} MB: {run}, {run.result}")
    return "; ".join(lines)


def transformer_twins() -> str:
    """Fits the exponent of the transformer's distance from its twins, under SGD and under Adam."""
    keys = TEXT | {"model.kind": "transformer", "model.parameterization": "ntk", "model.depth": 1}
    keys |= {"data.context": 4, "finite.widths": (32, 64, 128, 256), "finite.members": 8}
    ids, lines = np.random.default_rng(0).integers(4, size=60), []
    for optimizer, rate in (("sgd", None), ("adam", 0.001)):
        recipe = {"finite.optimizer": optimizer, "finite.learning_rate": rate, "finite.steps": 20}
        conclusions = runs.results(keys | recipe, train=ids)
        gaps = runs.ensemble_rows(conclusions, "gap")
        distances = gaps.query("quantity == 'output_rms' and split == 'test'").value
        fit = runs.last(conclusions.verdicts, "output_rms")
        lines.append(
            f"{optimizer}: {', '.join(f'{distance:.3f}' for distance in distances)}; exponent "
            f"{fit.exponent:.2f} ({fit.exponent_low:.2f} to {fit.exponent_high:.2f})"
        )
    return "; ".join(lines)


class LinenDecoder(nn.Module):
    """One block with Flax's default initialisers, whose read-out may be its embedding."""

    width: int
    tied: bool

    @nn.compact
    def __call__(self, ids: jax.Array) -> jax.Array:
        embed = nn.Embed(_ROWS, self.width)
        h = embed(ids) + nn.Embed(_CONTEXT, self.width)(jnp.arange(_CONTEXT))
        attention = nn.MultiHeadDotProductAttention(self.width // 8)
        h += attention(nn.LayerNorm()(h), mask=nn.make_causal_mask(ids))
        h += nn.Dense(self.width)(nn.gelu(nn.Dense(4 * self.width)(nn.LayerNorm()(h))))
        return (embed.attend if self.tied else nn.Dense(_ROWS))(nn.LayerNorm()(h))


class NnxDecoder(nnx.Module):
    """The same block in NNX, with its read-out tied."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.tokens = nnx.Embed(_ROWS, width, rngs=rngs)
        self.positions = nnx.Embed(_CONTEXT, width, rngs=rngs)
        self.norms = nnx.List([nnx.LayerNorm(width, rngs=rngs) for _ in range(3)])
        self.attention = nnx.MultiHeadAttention(width // 8, width, decode=False, rngs=rngs)
        self.up = nnx.Linear(width, 4 * width, rngs=rngs)
        self.down = nnx.Linear(4 * width, width, rngs=rngs)

    def __call__(self, ids: jax.Array) -> jax.Array:
        h = self.tokens(ids) + self.positions(jnp.arange(_CONTEXT))
        h += self.attention(self.norms[0](h), mask=nnx.make_causal_mask(ids))
        h += self.down(nnx.gelu(self.up(self.norms[1](h))))
        return self.tokens.attend(self.norms[2](h))


def own_transformers() -> str:
    """Trains users' transformers under μP and AdamW, and reports the regime and the test loss."""
    modules: dict[str, Any] = {
        "NNX, tied": NnxDecoder,
        "Linen": lambda width: LinenDecoder(width, tied=False),
    }
    keys = TEXT | {"data.context": _CONTEXT, "data.test_size": 32, "model.parameterization": "mup"}
    keys |= {"finite.optimizer": "adamw", "finite.learning_rate": 0.003, "finite.batch_size": 32}
    keys |= {"finite.widths": (32, 64, 128, 256), "finite.members": 4, "finite.steps": 40}
    lines = []
    for name, module in modules.items():
        conclusions = runs.results(keys | {"model.module": module, "finite.weight_decay": 0.01})
        losses = runs.ensemble_rows(conclusions, "trained").query("quantity == 'loss'")
        by_width = ", ".join(f"{loss:.3f}" for loss in losses[losses.split == "test"].value)
        [regime] = conclusions.regimes.itertuples()
        lines.append(f"{name}: {regime.regime} ({regime.reason}) Test losses {by_width}")
    return "; ".join(lines)
