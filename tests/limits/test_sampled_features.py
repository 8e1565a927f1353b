"""The limit of optimisers that treat each entry by itself."""

from unittest import mock

import jax
import numpy as np
import optax
import pytest
from support import plan, rows, settings, without_figures

from ntk_vs_finite import Recorder, config, preflight
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite.solvers.features import draws
from ntk_vs_finite.limits import LimitSnapshot, kernel_regime
from ntk_vs_finite.limits.kernel_solver import KernelSolver
from ntk_vs_finite.limits.sampled_features import SampledFeatures
from ntk_vs_finite.limits.steps import KernelSteps, StepRequest
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.runtime import job
from ntk_vs_finite.scoring import sampled
from ntk_vs_finite.store.disk_cache import NO_CACHE, DiskCache
from ntk_vs_finite.training.observed import DataSize, Observed
from ntk_vs_finite.training.optimizers import OptimizerTraits

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 4)), RNG.normal(size=(20, 1))
KEYS = {"model.depth": 1, "model.activation": "relu", "model.weight_variances": (1.0,)}
KEYS |= {"model.bias_variance": 0.0, "finite.widths": (64,), "finite.steps": (1, 6)}
KEYS |= {"data.standardize": False, "data.train_size": None, "data.test_size": None}
ENTRYWISE = OptimizerTraits(entrywise=True)


def solve(method, keys, y, starts, cache=NO_CACHE):
    """Returns the data, the schedule, and the twins' replicates at the last step."""
    keys, outputs = KEYS | keys, starts.shape[2]
    data = data_lib.load(settings(keys).data, (X[:12], y[:12]), (X[12:], y[12:]))
    observed = Observed(ENTRYWISE, data_size=DataSize(12, 8, outputs))
    problem, rate = plan(keys).observing(observed).limits.problem, keys["finite.learning_rate"]
    request = StepRequest(
        KernelSolver(problem, data, 1.0, cache=cache),
        64,
        rate,
        schedule := problem.setup.schedule(rate, 12),
        {"train": starts[:, :12], "test": starts[:, 12:]},
        lambda solved: [LimitSnapshot(None, 0.0, now.twins) for now in solved],
        frozenset(["errors"]),
    )
    solution = method(problem).solve(request)
    replicates = solution.replicates or sampled.Replicates(solution, [])
    return data, schedule, replicates.map(lambda each: each.snapshots[-1].ensemble)


def assert_within_errors(replicates, exact, scale):
    """The values must be close to the exact ones, and about as close as their errors say."""
    error = np.linalg.norm(sampled.signed_errors(replicates))
    assert error / 4 < np.linalg.norm(replicates.whole - exact) < 3 * error
    assert error < 0.08 * np.linalg.norm(scale)


def test_under_momentum_the_features_agree_with_the_kernel():
    keys = {"finite.optimizer": "momentum", "finite.learning_rate": 0.3, "finite.ridge": 0.2}
    keys |= {"finite.objective": "cross_entropy", "data.task": "classification"}
    keys |= {"finite.batch_size": 4, "model.bias_variance": 0.5}
    starts, labels = np.random.default_rng(1).normal(size=(3, 20, 3)), np.arange(20) % 3
    twins = solve(SampledFeatures, keys, labels, starts)[2]
    exact = solve(KernelSteps, keys, labels, starts)[2].whole
    assert_within_errors(twins.map(lambda t: t.test), exact.test, exact.test - exact.untrained)
    np.testing.assert_allclose(twins.whole.path_length, exact.path_length, rtol=0.04)
    np.testing.assert_allclose(twins.whole.param_distance_sq, exact.param_distance_sq, rtol=0.06)


def sign_kernel(x, other):
    """`Σⱼ φⱼ(x) sign φⱼ(other) / √width` for one hidden layer of ReLUs without biases."""
    norms = np.linalg.norm(x, axis=1)
    cosine = np.clip(x @ other / (norms * np.linalg.norm(other)), -1, 1)
    read_out = norms * (1 + cosine) / (2 * np.sqrt(2 * np.pi))
    hidden = np.sqrt(2 / np.pi) * (np.pi - np.arccos(cosine)) / (2 * np.pi) * (x @ np.sign(other))
    return (read_out + hidden) / np.sqrt(len(other))


def test_lazy_sign_descent_on_single_points_follows_the_sign_kernel_at_any_richness():
    keys = {"finite.optimizer": "optax.sign_sgd", "finite.learning_rate": 0.01}
    keys |= {"finite.batch_size": 1, "model.parameterization": "mup", "model.richness": 3.0}
    data, schedule, twins = solve(SampledFeatures, keys, Y, np.zeros((1, 20, 1)))
    x, z = np.concatenate([data.train.x, data.test.x]), np.zeros(20)
    for [row] in schedule.rows(0, 6):
        z -= 0.01 * np.sign(z[row] - data.train.y[row, 0]) * sign_kernel(x, x[row])
    assert_within_errors(twins.map(lambda t: t.test[0, :, 0]), z[12:], z[12:])


def by_tensor(learning_rate):
    """Adam on a schedule, at three times the rate for the read-out's matrix."""

    def is_read_out(path, tensor):
        return tensor.ndim == 2 and path[0].key == "read_out"

    faster = optax.masked(optax.scale(3.0), lambda tree: jax.tree.map_with_path(is_read_out, tree))
    return optax.chain(optax.adam(lambda step: learning_rate / (1 + step)), faster)


def recorded(workdir, rescaled):
    """Trains networks with `by_tensor` in NumPy, with or without the NTK scaling of its steps."""
    keys = KEYS | {"finite.optimizer": by_tensor, "finite.learning_rate": 0.02}
    recorder = Recorder(config.to_dict(settings(keys)), workdir, (X[:12], Y[:12]), (X[12:], Y[12:]))
    for width, member in np.ndindex(2, 4):
        width, rng = (64, 256)[width], np.random.default_rng([width, member])
        w, a = rng.normal(size=(4, width)), rng.normal(size=(width, 1))
        moments, factor = np.zeros((2, 2)).tolist(), np.sqrt(64 / width) if rescaled else 1.0
        for step in range(7):
            h = np.maximum(X / 2 @ w, 0)
            z = h @ a / np.sqrt(width)
            if step in (0, 1, 6):
                recorder.add(width, member, step, z[:12], z[12:])
            error = (z - Y)[:12] / np.sqrt(width)
            grads = X[:12].T / 2 @ (error @ a.T * (h[:12] > 0)), h[:12].T @ error
            for tensor, grad, moment, rate in zip((w, a), grads, moments, (1, 3), strict=True):
                moment[:] = 0.9 * moment[0] + 0.1 * grad, 0.999 * moment[1] + 0.001 * grad**2
                mean = moment[0] / (1 - 0.9 ** (step + 1))
                square = moment[1] / (1 - 0.999 ** (step + 1))
                tensor -= factor * rate * 0.02 / (1 + step) * mean / (np.sqrt(square) + 1e-8)
    with without_figures():
        return recorder.finish()


def test_a_recorded_loop_has_twins_only_if_it_rescales_its_optimiser(tmp_path):
    run = recorded(tmp_path / "rescaled", rescaled=True)
    start, end = (run.predictions(256, step=step).members for step in (0, 6))
    assert rows(run.results, "gap", "output_rms", "test", step=0).value.tolist() == [0, 0]
    gaps = rows(run.results, "gap", "output_rms", "test", step=6)
    assert gaps.value.iloc[1] < min(0.75 * gaps.value.iloc[0], 0.3 * np.std(end - start))

    run = recorded(tmp_path / "as written", rescaled=False)
    assert set(run.results.ensemble) == {"trained"}
    assert any("at width 256" in note and "scale_to_width" in note for note in run.notes)


ADAM = {"finite.optimizer": "adam"}
SMALL_DATA = Observed(data_size=DataSize(100, 100, 1))


@pytest.mark.parametrize(
    ("keys", "observed", "reason"),
    [
        ({"finite.weight_decay": 0.1}, SMALL_DATA, "weight_decay"),
        ({"model.parameterization": "lecun"}, SMALL_DATA, "must be rescaled"),
        ({"finite.optimizer": "optax.lion"}, SMALL_DATA, "weight_decay=0"),
        ({"finite.steps": (10**7,)}, SMALL_DATA, "end finite.steps at"),
        ({}, Observed(data_size=DataSize(5000, 1000, 10)), "GB"),
    ],
)
def test_a_run_without_sampled_features_is_extrapolated_and_told_why(
    keys, observed, reason, caplog
):
    choice = plan(ADAM | keys).observing(observed).limits
    assert [limit.name for limit in choice.chosen] == ["extrapolated"]
    assert reason in choice.why_no_twins
    preflight.announce_size_limits(choice)
    assert (reason in caplog.text) == (reason in ("GB", "end finite.steps at"))


def test_adam_has_twins_or_a_lazy_limit_except_in_a_folder_of_an_earlier_release():
    def chosen(keys, rules):
        limits = Plan.from_config(settings(ADAM | keys), rules, SMALL_DATA).limits
        return [limit.name for limit in limits.chosen]

    mup, earlier = {"model.parameterization": "mup"}, config.Rules(measured_scaling=False)
    assert chosen({}, config.Rules()) == ["matched"]
    assert chosen(mup, config.Rules()) == ["extrapolated", "lazy"]
    assert chosen({}, earlier) == chosen(mup, earlier) == ["extrapolated"]


def test_widths_share_a_limit_only_if_their_layers_are_in_the_same_proportions():
    def by_width(*widths):
        problem = plan(ADAM | {"model.depth": 2, "finite.widths": widths}).limits.problem
        return kernel_regime.Matched(problem).by_width

    assert not by_width(16, (32, 32)) and not by_width((16, 8), (64, 32))
    assert by_width((16, 8), (64, 8))


def test_the_processes_of_a_job_draw_all_the_features_between_them(tmp_path):
    keys, cache = KEYS | {"finite.learning_rate": 0.01}, DiskCache(tmp_path, writable=True)
    starts = np.zeros((1, 20, 1))
    data, _, alone = solve(SampledFeatures, keys, Y, starts)
    problem = plan(keys).observing(Observed(data_size=DataSize(12, 8, 1))).limits.problem
    for rank in range(2):
        SampledFeatures(problem).compute_share(data, cache, job.Part(rank, 2))
        assert len(list(tmp_path.iterdir())) == 32 * (rank + 1)
    with mock.patch.object(draws, "_jacobian", side_effect=AssertionError):
        shared = solve(SampledFeatures, keys, Y, starts, cache)[2]
    np.testing.assert_array_equal(shared.whole.test, alone.whole.test)
