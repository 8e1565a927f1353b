"""The solver for whole data sets against the exact one, which shares none of its linear algebra."""

import dataclasses
import math
from unittest import mock

import jax
import numpy as np
import pytest
from support import rows, run, settings, training_setup

from ntk_vs_finite import data as data_lib
from ntk_vs_finite.errors import UserError
from ntk_vs_finite.infinite import gibbs_limit, solvers
from ntk_vs_finite.infinite.kernels import AnalyticKernel, blocks
from ntk_vs_finite.infinite.kernels.analytic import formulas, tiles, wide_networks
from ntk_vs_finite.infinite.solvers import memory
from ntk_vs_finite.infinite.solvers.distributed import block_stores, gram
from ntk_vs_finite.infinite.solvers.distributed.block_stores import DeviceStore, HostStore
from ntk_vs_finite.infinite.solvers.distributed.share import KernelShare
from ntk_vs_finite.infinite.solvers.lanczos import initial_draws, regression
from ntk_vs_finite.infinite.solvers.stepped import dynamics, simulation, updaters
from ntk_vs_finite.runtime import job
from ntk_vs_finite.runtime.precision import on_host
from ntk_vs_finite.scoring.quantities import Key
from ntk_vs_finite.scoring.scorer import Scorer
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder

RNG = np.random.default_rng(0)
LABELS = np.arange(184) % 3
X = RNG.normal(size=(184, 24)) + np.eye(24)[LABELS]
X[1] = X[0]  # With another label.
ARRAYS = {"train": (X[:160], LABELS[:160]), "test": (X[160:], LABELS[160:])}
KEYS = {
    "data.task": "classification",
    "data.train_size": None,
    "data.test_size": None,
    "model.depth": 1,
    "model.bias_variance": 0.2,
    "taus": (0.01, 0.3, math.inf),
    "finite.max_tau": 0.3,
}
DATA = data_lib.load(settings(KEYS).data, **ARRAYS).canonical()
NETWORK = AnalyticKernel(training_setup(KEYS).model, 1.5)
EXACT, ITERATIVE = solvers.ExactSolver(DATA, 0), solvers.IterativeSolver(DATA, 0)
STARTS = {s: RNG.normal(size=(2, len(DATA.split(s)), 3)) for s in ("train", "test")}


@pytest.fixture(scope="module", autouse=True)
def small():
    """Fifteen blocks, some of them ragged, and few draws."""
    original = AnalyticKernel._source

    def source(*arguments):
        large = original(*arguments)
        formula = dataclasses.replace(large.formula, size=36, span=1)
        return dataclasses.replace(large, formula=formula)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AnalyticKernel, "_source", source)
        patch.setattr(wide_networks, "WIDTH", 128)
        patch.setattr(initial_draws, "draw_count", lambda _: 16)
        patch.setattr(dynamics, "sample_size", lambda *_: 16)
        yield
    gram.release()


def assert_within_errors(ours, theirs):
    for key, found in ours.items():
        exact = theirs[key]
        error = math.hypot(np.nan_to_num(found.stderr), np.nan_to_num(exact.stderr))
        assert found.value == pytest.approx(
            exact.value, abs=4 * error + 1e-4 * abs(exact.value) + 1e-8
        ), key
        assert error < 0.3 * abs(exact.value) + 1e-2, key


@pytest.mark.parametrize(("ridge", "center"), [(0.0, False), (0.3, False), (0.3, True)])
def test_flow_is_the_exact_solvers(ridge, center):
    recipe = training_setup(KEYS | {"finite.ridge": ridge, "model.center": center}).recipe
    ours, theirs = (solver.under_flow(NETWORK, recipe) for solver in (ITERATIVE, EXACT))
    assert ours.fisher_trace == pytest.approx(theirs.fisher_trace)
    for one, other in zip(
        ours.flow(KEYS["taus"]).snapshots, theirs.flow(KEYS["taus"]).snapshots, strict=True
    ):
        for split, z in one.outputs.items():
            np.testing.assert_allclose(z.mean, other.outputs[split].mean, atol=1e-4)
        assert one.totals.keys() == other.totals.keys()
        assert_within_errors(one.totals, other.totals)
        assert math.isnan(one.totals["path_length"].stderr) == center
    np.testing.assert_allclose(
        ours.predict(2.0, "test").mean, theirs.predict(2.0, "test").mean, atol=1e-4
    )


def test_sampled_rows_lie_within_their_errors():
    recipe = training_setup(KEYS).recipe
    ours, theirs = (
        list(
            Scorer(DATA, recipe, 0).score_limit(
                [
                    *solver.under_flow(NETWORK, recipe).flow((0.0, 0.3)).snapshots,
                    *solver.posterior(NETWORK, 0.2).snapshots,
                ],
                {},
            )
        )
        for solver in (ITERATIVE, EXACT)
    )
    for one, other in zip(ours, theirs, strict=True):
        assert_within_errors(one, other)
    assert ours[0][Key("loss")].value == pytest.approx(theirs[0][Key("loss")].value)
    assert ours[1][Key("loss")].stderr > 0
    assert math.isnan(ours[1][Key("ensemble_loss")].stderr)


def test_gibbs_information_needs_only_columns(monkeypatch):
    monkeypatch.setattr(gibbs_limit, "NEURONS", 36)
    [ours], [theirs] = (NETWORK.gibbs_information(DATA, 0, whole) for whole in (False, True))
    assert_within_errors(dict(enumerate(ours)), theirs)


def test_wide_networks_keep_the_bias_of_the_narrow_ones():
    keys = KEYS | {"model.parameterization": "pytorch", "model.bias_variance": 3.0}
    limit = AnalyticKernel(training_setup(keys).model, 0.1, 2)
    drawn = limit.draw_outputs(DATA, 64, 50, 0)["train"]
    hidden = 0.1 * np.square(DATA.train.x).mean() + 3.0 / 24
    assert np.square(drawn).mean() == pytest.approx(0.1 * hidden / 2 + 3.0 / 2, rel=0.08)


@pytest.mark.parametrize(
    "keys",
    [
        {"finite.optimizer": "momentum", "finite.ridge": 0.1},
        {"finite.objective": "cross_entropy", "finite.steps": (2, 9), "finite.batch_size": 64},
        {"finite.objective": "cross_entropy", "finite.steps": (2, 9), "model.center": True},
    ],
    ids=["modes", "batches", "centred steps"],
)
def test_twins_are_the_exact_solvers(keys, monkeypatch):
    monkeypatch.setattr("ntk_vs_finite.infinite.solvers.lanczos.dynamics._TWIN_COLUMNS", 3)
    given = training_setup(KEYS | keys)
    schedule = given.schedule(0.002 if given.eval_times.timed else 0.5, 160)
    starts = {split: z * (not given.recipe.center) for split, z in STARTS.items()}
    followed = (
        s.under_steps(NETWORK, given.recipe).solve(schedule, starts).snapshots
        for s in (ITERATIVE, EXACT)
    )
    pairs = list(zip(*followed, strict=True))
    assert len(pairs) == 2
    for one, other in pairs:
        for ours, theirs in zip(*map(jax.tree.leaves, (one.twins, other.twins)), strict=True):
            np.testing.assert_allclose(
                ours, theirs, atol=3e-4 if given.eval_times.timed else 1e-7, rtol=1e-5
            )
        if given.eval_times.timed:
            assert_within_errors(one.ensemble.totals, other.ensemble.totals)
        else:
            lengths = [at.ensemble.path_length.mean() for at in (one, other)]
            assert lengths[0] == pytest.approx(lengths[1], rel=0.3)


def test_the_step_size_is_the_exact_solvers():
    assert ITERATIVE.largest_eigenvalue(NETWORK) == pytest.approx(
        EXACT.largest_eigenvalue(NETWORK), rel=1e-8
    )
    assert not gram._held


@pytest.mark.parametrize(("dtype", "cheap"), [(np.float64, True), (np.float32, False)])
def test_shares_make_up_the_kernel_wherever_their_blocks_are(dtype, cheap, monkeypatch):
    monkeypatch.setattr(formulas.ProductFormula, "cheap", cheap)
    x, vectors = X[2:162], RNG.normal(size=(160, 2))
    kernel, source = NETWORK.on_train(x).ntk, gram.Gram(NETWORK, x, "ntk").source
    layout, tolerance = source.layout(160), {"atol": 1e-5, "rtol": 0}

    def half(number, *room):
        return KernelShare(
            source, x, blocks.assigned_to(job.Part(number, 2), layout), dtype, list(room)
        )

    first, second = half(0, HostStore(1e9)), half(1, HostStore(1e9))
    assert first.nbytes == pytest.approx(second.nbytes, rel=0.1)
    assert first.nbytes < 0.32 * kernel.size * np.dtype(dtype).itemsize
    cramped = half(1, DeviceStore(11_000, jax.devices()[0]), HostStore(11_000))
    assert cramped.missing
    assert set(map(type, cramped.held)) == {DeviceStore, HostStore}
    on_devices = half(1, *(DeviceStore(1e9, jax.devices()[0]) for _ in "12"), HostStore(0))
    assert len(on_devices.held) == 2
    wanted = np.array([159, 3, 3, 77])
    for other in (second, cramped, on_devices):
        product = first.times(vectors.astype(dtype)) + other.times(vectors.astype(dtype))
        np.testing.assert_allclose(product, kernel @ vectors, **tolerance)
        np.testing.assert_allclose(
            first.rows(wanted) + other.rows(wanted), kernel[wanted], **tolerance
        )


def test_a_kernel_that_was_rounded_too_far_gives_only_its_early_times(monkeypatch):
    gram.release()
    monkeypatch.setattr(gram.Gram, "_dtype", np.dtype(np.float16))
    limit = solvers.IterativeSolver(DATA, 0).under_flow(
        NETWORK, training_setup(KEYS | {"model.center": True}).recipe
    )
    monkeypatch.setattr("ntk_vs_finite.infinite.solvers.lanczos.block_lanczos._CAREFUL_PASSES", 99)
    solved = limit.flow((0.01, math.inf))
    assert len(solved.snapshots) == 1
    assert "not converged at τ = inf" in solved.notes[-1]


def test_a_test_input_that_was_trained_on_keeps_no_variance():
    data = dataclasses.replace(DATA, test=DATA.train.take(np.arange(24)))
    limit = solvers.IterativeSolver(data, 0).under_flow(NETWORK, training_setup(KEYS).recipe)
    assert not limit.predict(math.inf, "test").variance.any()


@pytest.fixture
def keeping(tmp_path, monkeypatch):
    monkeypatch.setattr(gram, "WORTH_KEEPING_SECONDS", 0.0)
    monkeypatch.setattr(simulation, "SAVE_SECONDS", 0.0)
    return dataclasses.replace(NETWORK, cache=DiskCache.in_folder(Folder.at(tmp_path), True))


def dying(owner, name, after):
    def call(*arguments):
        if spy.call_count > after:
            raise KeyboardInterrupt
        return real(*arguments)

    real, spy = getattr(owner, name), mock.Mock(side_effect=call)
    return mock.patch.object(owner, name, spy)


def test_passes_resume_after_a_kill(keeping):
    def solve(network):
        gram.release()
        solver = regression.start_lanczos(gram.Gram(network, DATA.train.x, "ntk"), DATA.train.y)
        ritz, progress = solver.converge(lambda values: np.ones((1, len(values))))
        return solver.passes, ritz.filtered(progress / ritz.values)

    passes, alpha = solve(NETWORK)
    with dying(gram, "_times", after=5), pytest.raises(KeyboardInterrupt):
        solve(keeping)
    with dying(gram, "_times", after=passes - 5):
        np.testing.assert_array_equal(solve(keeping)[1], alpha)


def test_steps_resume_after_a_kill_and_no_other_simulation_takes_their_state(keeping):
    given = training_setup(
        KEYS
        | {"finite.objective": "cross_entropy", "finite.steps": (2, 9), "finite.batch_size": 64}
    )

    def solve(network, rate=0.5):
        reached = ITERATIVE.under_steps(network, given.recipe).solve(
            given.schedule(rate, 160), STARTS
        )
        return np.array([at.twins.test for at in reached.snapshots])

    with dying(updaters, "update_from_rows", after=5), pytest.raises(KeyboardInterrupt):
        solve(keeping)
    with dying(updaters, "update_from_rows", after=4):
        resumed = solve(keeping)
    np.testing.assert_array_equal(resumed, solve(NETWORK))
    np.testing.assert_array_equal(solve(keeping, 0.4), solve(NETWORK, 0.4))


def test_auto_says_what_it_took_and_what_it_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "bytes_needed", lambda *_: 1e18)
    monkeypatch.setattr(memory, "basis_size", lambda _: 60)
    monkeypatch.setattr(gibbs_limit, "NEURONS", 36)
    monkeypatch.setattr(gram, "WORTH_KEEPING_SECONDS", 0.0)
    keys = KEYS | {"finite.widths": (), "taus": (1e-5, math.inf), "infinite.nngp": True}
    found = run(keys, tmp_path, **ARRAYS)
    assert set(found.results.tau) == {1e-5}
    assert len(rows(found.results, "infinite", "gibbs_i_xt")) == 1
    for said in ("takes the iterative", "at τ = inf", "for nngp", "table of modes"):
        assert any(said in note for note in found.notes), said
    assert not (tmp_path / "modes.csv").exists()
    assert not list(tmp_path.rglob("unfinished"))
    with pytest.raises(UserError, match="does not converge at τ = inf"):
        found.predictions()


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_programs_lower_for_accelerators(platform):
    """A TPU has no float64, so a run leaves all but the wide networks to its host."""
    given = training_setup(KEYS | {"finite.objective": "cross_entropy", "finite.batch_size": 4})
    recipe, block = given.recipe, given.schedule(0.1, 8).block(0, 1, np.float64)
    problem, ntk = (
        simulation.SimulationData(np.zeros((8, 3)), np.zeros((8, 2, 3))),
        np.zeros((8, 8)),
    )
    formula, tile = gram.Gram(NETWORK, X, "ntk").source.formula, np.zeros((36, 24))
    network, x = (
        wide_networks.widened(NETWORK.model, 1.5, 1, NETWORK.model.layers, 1),
        tile.astype(np.float32),
    )

    def lowered(program, *arguments):
        text = program.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
        assert "custom_call" not in text  # Nothing that only one platform has.
        return text

    params = jax.eval_shape(network.init, jax.random.key(0), x)["params"]
    assert "f64" not in lowered(wide_networks._apply, network, params, x)
    with on_host():
        held = block_stores.HeldBlock(np.zeros(2, np.int32), 0.0, x[:24])
        assert lowered(block_stores.add_products, tile, held, x).count("[HIGHEST, HIGHEST]") == 2
        state = jax.eval_shape(lambda: simulation.initial_state(recipe, problem))
        grad, product = np.zeros((4, 6)), np.zeros((8, 6))
        for text in (
            lowered(tiles.tile_at, formula, "ntk", tile, held.at),
            lowered(updaters.update_block, recipe, ntk, problem, state, block),
            lowered(updaters.update_from_rows, recipe, problem, state, block, 0, ntk[:4]),
            lowered(simulation.apply_update, recipe, problem, state, block, 0, grad, product),
        ):
            assert "f64" in text
            assert "f32" not in text
