"""Whole runs whose kernel is sampled, against the analytic kernel of the same networks."""

import itertools
import math
import shutil

import flax.linen as nn
import jax
import numpy as np
import pandas as pd
import pytest
from sampled_modules import Mlp
from support import (
    SMALL,
    assert_summarizes_the_estimators,
    plan,
    rows,
    run,
    settings,
    without_figures,
)

import ntk_vs_finite
from ntk_vs_finite import config
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.infinite.kernels import AnalyticKernel, SampledKernel
from ntk_vs_finite.infinite.kernels.sampled import draws, uniform_weights
from ntk_vs_finite.limits import surveying
from ntk_vs_finite.models.parameterizations import AffineSpec
from ntk_vs_finite.plan import Plan
from ntk_vs_finite.runtime import job
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder

pytestmark = pytest.mark.usefixtures("without_sharpness", "without_effects")

KEYS = SMALL | {"model.activation": "relu", "model.depth": 1, "finite.measure": ()}
UNTRAINED = KEYS | {"finite.widths": (), "taus": (0.3,), "infinite.nngp": True, "finite.ridge": 0.1}
MODULE = KEYS | {"model.module": Mlp, "taus": (0.05,), "finite.widths": (16, 32)}
MODULE |= {"finite.measure": "gibbs"}


def deviations(sampled, exact, ensemble):
    """How many of its standard errors each sampled row lies from the exact one."""
    place = ["width", "tau", "split", "layer", "quantity"]
    ours, theirs = (table[table.ensemble == ensemble] for table in (sampled, exact))
    both = ours.merge(theirs, on=place, suffixes=("", "_exact"))
    assert len(both) == len(theirs) > 8
    errors = np.hypot(both.stderr, both.stderr_exact.fillna(0))
    return (both.value - both.value_exact).abs() / (errors + 1e-9)


def test_built_in_layers_get_their_analytic_rows_within_the_errors(tmp_path):
    keys = UNTRAINED | {"model.bias_variance": 0.5}
    exact = run(keys, tmp_path).results
    sampled = run(keys | {"infinite.kernel": "sampled"}, tmp_path).results
    for ensemble in ("infinite", "nngp"):
        assert deviations(sampled, exact, ensemble).max() < 4
    [loss] = rows(sampled, "infinite", "loss", "test").itertuples()
    assert 0.001 < loss.stderr / loss.value < 0.03


@pytest.fixture(scope="module")
def as_written(tmp_path_factory):
    return run(MODULE, tmp_path_factory.mktemp("as_written"))


def test_a_module_has_its_modes_drawn_although_it_has_no_weight_variance(as_written):
    spectrum, _, learned = as_written.plot("modes").axes
    assert len(spectrum.lines[0].get_ydata()) > 1 and learned.lines


@pytest.mark.parametrize("width", [16, 32])
def test_a_module_as_written_has_the_kernel_of_lecun_at_each_width(as_written, width):
    problem = plan(
        KEYS | {"model.parameterization": "lecun", "model.bias_variance": 0}
    ).limits.problem
    exact = problem.build_kernel(1.0, width).on_test(
        as_written.data.test.x, as_written.data.train.x
    )
    for ours, theirs in zip(as_written.kernels("test", width=width), exact, strict=False):
        assert np.linalg.norm(ours - theirs) < 0.04 * np.linalg.norm(theirs)


def test_a_modules_twins_follow_its_clock_and_every_row_has_an_error(as_written):
    table = as_written.results
    assert {"matched", "twin", "gap", "corrected"} < set(table.ensemble)
    assert table.stderr.notna().all()
    moves, gaps = (
        rows(table, *names).value.to_numpy()
        for names in (("trained", "output_move"), ("gap", "output_rms", "train"))
    )
    assert (gaps < 0.4 * moves).all()
    assert len(rows(table, "matched", "gibbs_i_xt")) == 2


def test_the_summary_has_the_three_estimators_on_both_sides(as_written):
    assert_summarizes_the_estimators(as_written, "matched")


def test_the_folder_is_analysed_again_without_the_code(as_written, tmp_path):
    shutil.copytree(as_written.workdir, tmp_path / "copy")
    loaded = ntk_vs_finite.load(tmp_path / "copy")
    np.testing.assert_array_equal(loaded.spectrum(width=16), as_written.spectrum(width=16))
    keys = MODULE | {"model.module": loaded.config.model.module, "infinite.solver": "iterative"}
    again = run(keys, tmp_path / "copy", mode="analyze").results
    np.testing.assert_allclose(
        *(rows(table, "twin", "loss").value for table in (again, as_written.results)), rtol=1e-4
    )


def test_only_the_groups_that_are_missing_are_drawn_again(as_written, tmp_path, monkeypatch):
    shutil.copytree(as_written.workdir, tmp_path / "copy")
    for path in sorted((tmp_path / "copy" / "kept").glob("*.npz"))[:3]:
        path.unlink()
    drawn, group = [], draws.Sampler._group
    monkeypatch.setattr(draws.Sampler, "_group", lambda *args: drawn.append(1) or group(*args))
    again = run(MODULE, tmp_path / "copy", mode="analyze").results
    assert len(drawn) == 3
    np.testing.assert_allclose(again.value, as_written.results.value, rtol=1e-9)


def test_too_many_points_fall_back_before_any_network_is_run():
    hopeful = plan(MODULE | {"data.train_size": 4000, "data.test_size": 1000})
    survey = surveying.survey(hopeful.settings, hopeful.setup, data_lib.load(hopeful.settings.data))
    choice = hopeful.observing(hopeful.observed._replace(kernel_survey=survey)).limits
    assert "4,000 training and 1,000 test points are too many" in choice.why_no_twins
    assert [limit.name for limit in choice.chosen] == ["linearized", "extrapolated"]


@pytest.mark.parametrize(
    ("inputs", "sparse", "off"), [(3, 0, True), (200, 0, False), (200, 1, True)]
)
def test_uniform_weights_matter_where_few_inputs_do(inputs, sparse, off):
    x = np.random.default_rng(0).normal(size=(50, inputs))
    model = plan(KEYS | {"model.parameterization": "pytorch"}).setup.model
    assert uniform_weights.matter(model, 1 / 3, 16, np.eye(inputs) if sparse else x) == off


def test_a_folder_of_an_earlier_release_keeps_its_rules():
    older = config.Rules(sampled_kernels=False, uniform_pytorch=False)
    assert plan(MODULE).limits.problem.kernel is SampledKernel
    assert Plan.from_config(settings(MODULE), older).setup.linearized
    pytorch = settings(KEYS | {"model.parameterization": "pytorch"})
    for rules, uniform in ((older, False), (config.Rules(), True)):
        problem = Plan.from_config(pytorch, rules).limits.problem
        assert (problem.kernel, problem.may_sample) == (AnalyticKernel, uniform)
        spec = AffineSpec((4, 2000))
        init = problem.setup.model.parameterization.weights(spec, 2.0).init
        weights = np.asarray(init(jax.random.key(0), spec.shape))
        assert weights.std() == pytest.approx(1, rel=0.03)
        assert (np.abs(weights).max() < 1.74) == uniform


def test_a_rescaled_module_has_a_limit_and_a_forecast_without_any_training(tmp_path):
    keys = MODULE | {"model.parameterization": "ntk", "finite.widths": (), "infinite.draws": 16}
    limit = run(keys, tmp_path)
    lecun = plan(KEYS | {"model.parameterization": "lecun"}).limits.problem.build_kernel(1.0, 64)
    exact = lecun.on_train(limit.data.train.x).ntk  # At the base width a module is as written.
    assert np.linalg.norm(limit.kernels().ntk - exact) < 0.06 * np.linalg.norm(exact)
    assert rows(limit.results, "infinite", "i_zx_lower").stderr.item() > 0
    assert run(keys, tmp_path, mode="forecast").forecast.coefficient.between(0.3, 3).all()


def test_a_module_that_returns_a_vector_and_holds_a_constant_has_a_forecast(tmp_path):
    class Scaled(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x, train):
            x *= self.variable("constants", "scale", np.ones, x.shape[-1], "f").value
            return nn.Dense(1)(nn.relu(nn.Dense(self.width)(x)))[:, 0]

    keys = MODULE | {"model.module": Scaled, "model.parameterization": "ntk", "infinite.draws": 8}
    assert run(keys, tmp_path, mode="forecast").forecast.coefficient.between(0.1, 3).all()


def test_a_recorded_module_gets_the_twins_of_a_trained_one(as_written, tmp_path):
    [clock, _] = pd.read_csv(f"{as_written.workdir}/widths.csv").clock
    step = rows(as_written.results, "trained", "loss", "test", width=16).step.item()
    rate = 0.05 / clock / step  # The run shortened its steps to end at that τ.
    keys = {"model.module": Mlp, "finite.learning_rate": rate}
    splits = {name: as_written.data.split(name) for name in ("train", "test")}
    arrays = {name: (split.x, split.y) for name, split in splits.items()}
    recorder = ntk_vs_finite.Recorder(config.to_dict(settings(keys)), tmp_path, **arrays)
    for at, member in itertools.product((0, int(step)), range(4)):
        outputs = {s: as_written.predictions(16, step=at, split=s).members[member] for s in splits}
        recorder.add(width=16, member=member, step=at, **outputs)
    with without_figures():
        recorded = recorder.finish()
    ours, theirs = (r.predictions(16, ensemble="twin").members for r in (recorded, as_written))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_processes_of_a_job_share_the_groups_between_them(as_written, tmp_path):
    folder, cache = Folder.at(as_written.workdir), DiskCache(tmp_path, writable=True)
    problem = plan(MODULE).as_trained(folder).limits.problem
    kernel = problem.build_kernel(math.nan, 16, cache, as_written.data.canonical())
    for rank in range(2):
        kernel.compute_share(job.Part(rank, 2))
        assert len(list(tmp_path.iterdir())) == draws.GROUPS * (rank + 1)
    analysed = {path.name for path in (folder.path / "kept").glob("*.npz")}
    assert {path.name for path in tmp_path.iterdir()} == analysed
