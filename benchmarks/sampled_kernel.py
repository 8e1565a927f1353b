"""Checks the sampled kernel: against analytic kernels, against wider networks, and for speed."""

import dataclasses
import functools
import math
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import harness, runs
from benchmarks.sampled_features import Attention, Gated
from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.analysis.tables.comparison import Comparison
from ntk_vs_finite.data import Dataset
from ntk_vs_finite.infinite.kernels import SampledKernel
from ntk_vs_finite.infinite.kernels.sampled import uniform_weights
from ntk_vs_finite.limits import GradientFlow, LimitInputs, LimitProblem, surveying
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.scoring.quantities import Estimates, Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.training.observed import Observed

SEEDS = 10
UNTRAINED = {"finite.widths": (), "taus": 1.0}
MODULE = UNTRAINED | {"model.parameterization": "ntk"}
COMPARED = (
    Key("loss", "test"),
    Key("i_zx_lower", "test"),
    Key("path_length"),
    Key("gibbs_i_xt", layer=2),
)


class Mlp(nn.Module):
    """Two hidden layers, with Flax's default initialisers."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = nn.relu(nn.Dense(self.width)(x))
        return nn.Dense(1)(x)


class TwoHeads(nn.Module):
    """The block `Attention`, but with two heads at every width."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        h = nn.Dense(self.width)(x.reshape(len(x), 4, -1))
        h += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(h))
        return nn.Dense(1)(jnp.tanh(h).mean(1))


def sampled_layers() -> str:
    """Counts how often a sampled limit's 95% interval holds the analytic value."""
    lines, hits = [], []
    for kind, shape in (("mlp", (8,)), ("cnn", (3, 3, 1)), ("resnet", (8,))):
        keys, data = UNTRAINED | {"model.kind": kind}, _data(16, 16, shape)
        problem = _problem(keys | {"infinite.kernel": "sampled", "infinite.draws": 32}, data)
        exact, deviations, errors = _limit(_problem(keys, data), data, 0), [], []
        for seed in range(SEEDS):
            ours = _limit(problem, data, seed)
            deviations.append([ours[key].value - exact[key].value for key in COMPARED])
            errors.append([ours[key].stderr for key in COMPARED])
        hits.append(np.abs(deviations) < 1.96 * np.array(errors))
        shares = np.mean(errors, 0) / [exact[key].value for key in COMPARED]
        by_quantity = zip(COMPARED, hits[-1].sum(0), shares, strict=True)
        lines.append(
            f"{kind}: " + ", ".join(f"{k.quantity} {n} (±{e:.1%})" for k, n, e in by_quantity)
        )
    return "\n  ".join([f"{np.mean(hits):.0%} of {np.size(hits)} intervals hold it", *lines])


def module_as_written() -> str:
    """Compares the `matched` rows of a hand-written MLP with those of the same under `lecun`."""
    keys = {"data.train_size": 24, "data.test_size": 24, "finite.widths": (32, 128)}
    shared = keys | {"finite.members": 3, "finite.learning_rate": 2**-11}
    ours, exact = (
        runs.ensemble_rows(runs.results(shared | own), "matched")
        for own in (
            {"model.module": Mlp, "taus": (2**-8, 2**-6)},
            {"model.parameterization": "lecun", "finite.steps": (8, 32)},
        )
    )
    both = ours.merge(exact, on=["width", "step", "split", "layer", "quantity"])
    deviations = (both.value_x - both.value_y).abs() / np.hypot(
        both.stderr_x, both.stderr_y.fillna(0)
    )
    return (
        f"{(deviations < 1.96).sum()} of {len(both)} rows are within 1.96 standard errors, and "
        f"all within {deviations.max():.1f}"
    )


def sgd_on_gated() -> str:
    """Fits the exponent of a gated block's distance from its twins."""
    return _approach(Gated, (32, 64, 128, 256), tau=0.005)


def sgd_on_attention() -> str:
    """Fits the same for an attention block, at fewer widths since each is slow to compile."""
    return _approach(Attention, (32, 96, 256), tau=0.01)


def _approach(module: type[nn.Module], widths: tuple[int, ...], tau: float) -> str:
    data = _data(24, 24)
    arrays = {name: (data.split(name).x, data.split(name).y) for name in ("train", "test")}
    keys = {"model.module": module, "finite.widths": widths, "finite.members": 8, "taus": tau}
    conclusions = runs.results(MODULE | keys, **arrays)
    gaps = runs.ensemble_rows(conclusions, "gap").query("quantity == 'output_rms'")
    distances = (f"{r.value:.3f} ± {r.stderr:.3f}" for r in gaps.itertuples() if r.split == "test")
    fit = runs.last(conclusions.verdicts, "output_rms")
    floor = any("no fixed kernel" in note for note in conclusions.notes)
    return (
        f"{', '.join(distances)}; exponent {fit.exponent:.2f} ({fit.exponent_low:.2f} to "
        f"{fit.exponent_high:.2f}); {'a' if floor else 'no'} floor"
    )


def two_heads() -> str:
    """Reports what is found before training, for attention with two heads at every width."""
    survey = _problem(MODULE | {"model.module": TwoHeads}, _data(24, 24)).setup.kernel_survey
    assert survey is not None
    return survey.obstacle or " ".join(surveying.notes(survey)) or "No floor was found."


def uniform_inputs() -> str:
    """Measures how far uniform weights move the limit's predictions, by the number of inputs."""
    lines = []
    keys = {"model.parameterization": "pytorch", "finite.widths": 64, "model.depth": 1}
    for inputs in (3, 20, 60):
        data, predictions = _data(24, 24, (inputs,)), []
        for name in ("analytic", "sampled"):
            problem = _problem(keys | {"infinite.kernel": name, "infinite.draws": 2048}, data)
            kernel, x = problem.build_kernel(1 / 3, 64, data=data), data.train.x
            weights = np.linalg.solve(kernel.on_train(x).ntk, data.train.y)
            predictions.append(kernel.on_test(data.test.x, x).ntk @ weights)
        shift = np.linalg.norm(np.subtract(*predictions)) / np.linalg.norm(data.test.y)
        layered = problem.setup.model.analytic
        assert layered is not None
        chosen = "sampled" if uniform_weights.matter(layered, 1 / 3, 64, x) else "analytic"
        lines.append(f"{inputs} inputs: {shift:.1%}, {chosen}")
    return "; ".join(lines)


def sampled_speed() -> str:
    """Compares the time to a 1% error in the NTK with that of full Jacobian contractions."""
    lines = []
    for module in (Mlp, Attention):
        ours = harness.cost(_sampled, module, 1000)
        theirs = _contractions(module, 1000)
        lines.append(
            f"{module.__name__}: {ours}, against {theirs:.0f} s ({theirs / ours.seconds:.0f}×)"
        )
    lines.append(f"Mlp on a tenth of the points: {harness.cost(_sampled, Mlp, 100)}")
    return "\n  ".join(lines)


def _sampled(module: type[nn.Module], points: int) -> tuple[float, None]:
    """Returns the CPU seconds to a 1% error, from the time and the spread of 8 draws."""
    data = _data(points, points // 2)
    problem = _problem(MODULE | {"model.module": module, "infinite.draws": 8}, data)
    kernel = problem.build_kernel(math.nan, data=data)
    assert isinstance(kernel, SampledKernel)
    groups = kernel.sampler.groups(kernel.cache)
    ntks, began = [next(groups).kernels[1]], time.process_time()  # The first one compiles.
    ntks += [group.kernels[1] for group in groups]
    return (time.process_time() - began) / (len(ntks) - 1) * _draws_needed(np.array(ntks)), None


def _contractions(module: type[nn.Module], points: int, width: int = 256) -> float:
    """Returns the same for `J Jᵀ`. One draw gives the time, and 16 on few points the spread."""
    data, network = _data(points, points // 2), module(width)
    x = np.concatenate([data.train.x, data.test.x]).astype(np.float32)

    @functools.partial(jax.jit, static_argnums=2)
    def ntk(key: jax.Array, x: jax.Array, columns: int) -> jax.Array:
        params = network.init(key, x[:1])
        grads = jax.vmap(jax.grad(lambda p, u: jnp.sum(network.apply(p, u[None]))), (None, 0))
        kernel = jnp.zeros((len(x), columns))
        for path, leaf in jax.tree.leaves_with_path(grads(params, x)):
            # Every matrix but the first has a share of the kernel that grows with the width.
            grows = leaf.ndim > 2 and leaf[0].size >= width and leaf.shape[1] > 8
            rows = leaf.reshape(len(x), -1)
            kernel += (
                (64 / width if grows and "kernel" in str(path) else 1) * rows @ rows[:columns].T
            )
        return kernel

    spread = np.array([ntk(jax.random.key(seed), x[:64], 64) for seed in range(16)])
    compiled, began = ntk.lower(jax.random.key(0), x, points).compile(), time.process_time()
    compiled(jax.random.key(0), x).block_until_ready()
    return (time.process_time() - began) * _draws_needed(spread)


def _draws_needed(ntks: np.ndarray) -> float:
    """Returns how many draws like these have a mean whose relative Frobenius error is 1%."""
    return float(ntks.var(0, ddof=1).sum() / np.square(ntks.mean(0)).sum() / 0.01**2)


def _data(train: int, test: int, shape: tuple[int, ...] = (8,)) -> Dataset:
    x = np.random.default_rng(0).normal(size=(train + test, *shape))
    y = np.sin(x.reshape(len(x), -1)[:, :2].sum(1))
    settings = config.parse({}, {"data.name": "arrays"}).data
    return data_lib.load(settings, (x[:train], y[:train]), (x[train:], y[train:])).canonical()


def _problem(keys: dict[str, Any], data: Dataset) -> LimitProblem:
    plan = Plan.from_config(config.parse({}, keys), config.Rules())
    if plan.limits.problem.may_sample:
        plan = plan.observing(
            Observed(kernel_survey=surveying.survey(plan.settings, plan.setup, data))
        )
    return plan.limits.problem


def _limit(problem: LimitProblem, data: Dataset, seed: int) -> Estimates:
    """Returns the quantities under gradient flow at the one time, with draws from that seed."""
    problem = dataclasses.replace(
        problem, settings=dataclasses.replace(problem.settings, seed=seed)
    )
    [variance] = problem.setup.weight_variances
    inputs = LimitInputs(data, KernelSolver(problem, data, variance), (), (), problem.settings.taus)
    comparison = Comparison(Scorer(data, problem.setup.recipe, seed), variance, ())
    return comparison.score(GradientFlow(problem), inputs).rows[0].estimates
