"""Checks the limit of Adam and its kin: against known kernels, and against ever wider networks."""

import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import runs
from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import width_scaling
from ntk_vs_finite.limits import LimitSnapshot
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.limits.sampled_features import SampledFeatures
from ntk_vs_finite.limits.steps import KernelSteps, StepMethod, StepRequest
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.scoring import sampled
from ntk_vs_finite.training.observed import DataSize, Observed
from ntk_vs_finite.training.optimizers import OptimizerTraits

POINTS, STEPS = 24, 40
ADAM = {"finite.optimizer": "adam", "finite.steps": STEPS, "finite.members": 8}
ADAM |= {"finite.widths": (32, 64, 128, 256), "model.parameterization": "ntk"}


class Gated(nn.Module):
    """A residual gated block with LayerNorm."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = nn.Dense(self.width)(x)
        u = nn.LayerNorm()(h)
        h += nn.Dense(self.width)(nn.silu(nn.Dense(self.width)(u)) * nn.Dense(self.width)(u))
        return nn.Dense(1)(nn.LayerNorm()(h))


class Attention(nn.Module):
    """A residual attention block on four tokens, with heads of size 8."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = nn.Dense(self.width)(x.reshape(len(x), 4, -1))
        h += nn.MultiHeadDotProductAttention(self.width // 8)(nn.LayerNorm()(h))
        return nn.Dense(1)(jnp.tanh(h).mean(1))


def known_kernels() -> str:
    """Compares twins on sampled features with the exact ones, where a kernel gives those."""
    keys: dict[str, Any] = {"model.activation": "relu", "finite.learning_rate": 0.02}
    twins = _twins(SampledFeatures, keys | {"model.depth": 2})[2]
    lines = [_agreement("SGD", twins, _twins(KernelSteps, keys | {"model.depth": 2})[2].whole)]

    keys |= {"finite.optimizer": "optax.sign_sgd", "finite.learning_rate": 0.001}
    keys |= {"finite.batch_size": 1, "model.depth": 1, "model.bias_variance": 0.0}
    data, batches, twins = _twins(SampledFeatures, keys)
    x, z = np.concatenate([data.train.x, data.test.x]), np.zeros(2 * POINTS)
    for [row] in batches:  # At the base width of 64, the rate is as written.
        z -= 0.001 * np.sqrt(64) * np.sign(z[row] - data.train.y[row, 0]) * _sign_kernel(x, x[row])
    return "; ".join([*lines, _agreement("sign descent", twins, z[POINTS:])])


def adam_on_images() -> str:
    """Fits the gap's exponent for an MLP under Adam, cross-entropy and batches on Fashion-MNIST."""
    keys = {"finite.objective": "cross_entropy", "finite.batch_size": 16, "model.depth": 2}
    return _approach(runs.fashion(64, 64) | keys | {"finite.learning_rate": 0.005})


def adam_on_modules() -> str:
    """Fits the gap's exponent for a gated block and for an attention block under Adam."""
    x = np.random.default_rng(0).normal(size=(2 * POINTS, 8))
    y = np.sin(x[:, :1] + x[:, 1:2])
    arrays = {"train": (x[:POINTS], y[:POINTS]), "test": (x[POINTS:], y[POINTS:])}
    return "; ".join(
        f"{module.__name__}: {_approach({'model.module': module}, **arrays)}"
        for module in (Gated, Attention)
    )


def _approach(keys: runs.Keys, **arrays: Any) -> str:
    """Runs Adam, and describes how the members' distance from their twins falls with width."""
    began = time.process_time()
    conclusions = runs.results(ADAM | dict(keys), **arrays)
    gaps = runs.ensemble_rows(conclusions, "gap").query("quantity == 'output_rms'")
    distances = ", ".join(
        f"{r.value:.3f} ± {r.stderr:.3f}" for r in gaps.itertuples() if r.split == "test"
    )
    fit = runs.last(conclusions.verdicts, "output_rms")
    return (
        f"{distances}; exponent {fit.exponent:.2f} ({fit.exponent_low:.2f} to "
        f"{fit.exponent_high:.2f}) in {time.process_time() - began:.0f} s of CPU"
    )


def _twins(
    method: type[StepMethod], keys: runs.Keys
) -> tuple[data_lib.Dataset, np.ndarray, sampled.Replicates[np.ndarray]]:
    """Returns the data, the batches, and the last test outputs of a twin that starts at zero."""
    fixed = {"data.train_size": POINTS, "data.test_size": POINTS, "data.name": "single_index"}
    fixed |= {"finite.widths": 256, "finite.steps": STEPS, "model.weight_variances": 1.0}
    settings = config.parse({}, fixed | {"model.center": True, "taus": 0.8} | dict(keys))
    data = data_lib.load(settings.data).canonical()
    observed = Observed(OptimizerTraits(entrywise=True), data_size=DataSize(POINTS, POINTS, 1))
    plan = Plan.from_config(settings, config.Rules(), observed)
    exponents = width_scaling.measure_exponents(plan.setup, data)
    problem = plan.observing(observed._replace(exponents=exponents)).limits.problem
    rate, zeros = keys["finite.learning_rate"], np.zeros((1, POINTS, 1))
    request = StepRequest(
        KernelSolver(problem, data, 1.0),
        256,
        rate,
        schedule := problem.setup.schedule(rate, POINTS),
        {"train": zeros, "test": zeros},
        lambda solved: [LimitSnapshot(None, 0.0, None, {0: solved[-1].twins._asdict()})],
        frozenset(["errors"]),
    )
    solution = method(problem).solve(request)
    replicates = solution.replicates or sampled.Replicates(solution, [])
    outputs = replicates.map(lambda each: each.snapshots[0].counterparts[0]["test"].ravel())
    return data, schedule.rows(0, STEPS), outputs


def _sign_kernel(x: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Returns `Σⱼ φⱼ(x) sign φⱼ(other) / √width` for one hidden layer of ReLUs without biases."""
    norms = np.linalg.norm(x, axis=1)
    cosine = np.clip(x @ other / (norms * np.linalg.norm(other)), -1, 1)
    read_out = norms * (1 + cosine) / (2 * np.sqrt(2 * np.pi))
    hidden = np.sqrt(2 / np.pi) * (np.pi - np.arccos(cosine)) / (2 * np.pi) * (x @ np.sign(other))
    return (read_out + hidden) / np.sqrt(len(other))


def _agreement(name: str, twins: sampled.Replicates[np.ndarray], exact: np.ndarray) -> str:
    off, error = (
        np.linalg.norm(part) / np.linalg.norm(exact)
        for part in (twins.whole - exact, sampled.signed_errors(twins))
    )
    return f"{name} is {off:.1%} from its kernel, with a stated error of {error:.1%}"
