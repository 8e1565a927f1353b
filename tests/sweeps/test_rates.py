"""Sweeps over the learning rate: one tiny sweep, and what is settled before any run."""

import json
import shutil
from unittest import mock

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from support import rows, settings, without_figures

from ntk_vs_finite import UserError, config
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.store.disk_cache import DiskCache
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.sweeps import Sweep, sweep
from ntk_vs_finite.sweeps.folder import SweepFolder, SweepRecord
from ntk_vs_finite.sweeps.plan import SweepPlan
from ntk_vs_finite.training.optimizers import Update
from ntk_vs_finite.training.optimizers.user import UserOptimizer

RATE = "finite.learning_rate"
RATES = (0.003, 0.03, 1e4)  # Plain descent overflows at the last.
KEYS = {"data.train_size": 8, "data.test_size": 4, "model.depth": 1, "finite.widths": (8,)}
KEYS |= {"finite.members": 3, "finite.measure": (), "finite.steps": (10,)}


def swept(workdir, rates):
    with without_figures():
        return sweep(config.to_dict(settings(KEYS)), workdir, {RATE: rates})


@pytest.fixture(scope="module")
def grown(tmp_path_factory, without_sharpness):
    """A sweep of one rate that gains two more, and the programs that those two have compiled."""
    workdir, compiled = tmp_path_factory.mktemp("rates"), []
    swept(workdir, RATES[:1])

    def note(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compiled.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        result = swept(workdir, RATES)
        by_the_sweep = list(compiled)
        jax.jit(lambda x: x + 1)(0)
        assert len(compiled) > len(by_the_sweep)  # The listener does hear of a compilation.
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    return result, by_the_sweep


def test_further_rates_compile_nothing(grown):
    assert set(grown[1]) <= {"jit(_intact)"}  # It checks the state that a diverged run restores.


def test_every_rate_takes_the_same_steps_and_one_that_diverges_is_a_result(grown):
    result = grown[0]
    losses = pd.read_csv(f"{result.workdir}/rate_losses.csv")
    assert losses.diverged.tolist() == [False, False, True] and not result.failures
    trained = rows(result.results, "trained", "loss", "train", step=10)
    np.testing.assert_allclose(losses.loss[:2], trained.value)
    assert trained[RATE].tolist() == list(RATES[:2])


def test_the_table_and_the_page_give_the_conclusion(grown):
    result = grown[0]
    table = pd.read_csv(f"{result.workdir}/transfer.csv")
    names = "width best_rate best_low best_high exponent exponent_low exponent_high verdict"
    assert list(table) == names.split() and table.best_rate.item() == 0.03
    pd.testing.assert_frame_equal(Sweep.load(result.workdir).transfer, table, check_dtype=False)
    page = Folder.at(result.workdir).report.read_text()
    assert page.split("<p")[1].startswith(' class="headline">This sweep cannot tell whether')
    curve, diverged, best = (
        line for line in result.plot("transfer").axes[0].lines if line.get_marker() in "ox*"
    )
    assert (list(diverged.get_xdata()), list(best.get_xdata())) == ([1e4], [0.03])
    assert np.isfinite(curve.get_ydata()).tolist() == [True, True, False]


def test_resuming_does_not_train_a_diverged_rate_again(grown, tmp_path):
    copy = shutil.copytree(grown[0].workdir, tmp_path / "copy")
    (copy / f"{RATE}=10000.0" / "report.html").unlink()  # So that the run is not simply skipped.
    with mock.patch.object(Ensemble, "advance", side_effect=AssertionError):
        pd.testing.assert_frame_equal(swept(copy, RATES).transfer, grown[0].transfer)


@pytest.mark.parametrize(
    ("keys", "over", "message"),
    [
        ({"finite.optimizer": "flow"}, {}, "flow follows the same path at any learning rate"),
        ({}, {"finite.max_tau": (1.0, 3.0)}, "sweep over finite.max_tau would change nothing"),
        ({"finite.optimizer": lambda learning_rate: optax.sgd(0.1)}, {}, "does not use its arg"),
    ],
)
def test_a_sweep_that_could_only_mislead_is_refused(tmp_path, keys, over, message):
    with pytest.raises(UserError, match=message):
        sweep(config.to_dict(settings(KEYS | keys)), tmp_path / "new", {RATE: RATES} | over)
    assert not (tmp_path / "new").exists()


def test_a_sweep_that_began_at_times_tau_goes_on_so(tmp_path):
    folder, plan = SweepFolder.at(tmp_path), SweepPlan(settings(KEYS), {RATE: RATES})
    folder.write_record(SweepRecord(plan))
    saved = json.loads((tmp_path / "sweep.json").read_text()) | {"format_version": 2}
    del saved["compares_rates"], saved["config"]["finite"]["count_steps"]
    (tmp_path / "sweep.json").write_text(json.dumps(saved))
    continued = plan.continuing(folder.record().plan, {plan.runs[0].name}, tmp_path)
    assert all(run.plan.setup.eval_times.timed for run in continued.runs)
    assert not any(run.plan.setup.eval_times.timed for run in plan.runs)


def cosine(learning_rate):
    return optax.adam(optax.warmup_cosine_decay_schedule(0.0, learning_rate, 1, 10))


@pytest.mark.parametrize(
    ("function", "shares_programs"),
    [(optax.adamw, True), (cosine, False), (optax.inject_hyperparams(optax.sgd), False)],
)
def test_a_users_optimiser_takes_the_steps_that_optax_does(function, shares_programs):
    ours, other = (UserOptimizer("mine", function).with_rate(rate) for rate in (0.3, 0.01))
    assert (ours == other) == shares_programs  # Compiled programs are looked up by it.

    @jax.jit
    def second_updates(rate, params):
        theirs = function(learning_rate=0.3)
        our_state, their_state = ours.init(params), theirs.init(params)
        for _ in range(2):
            our_update, our_state = ours.apply(Update(rate), params, our_state, params)
            their_update, their_state = theirs.update(params, their_state, params)
        return our_update, their_update

    np.testing.assert_allclose(*second_updates(0.3, np.array([1.0, -2.0])), rtol=1e-6)


def test_a_run_copies_what_its_sibling_has_cached(tmp_path):
    first = Folder.at(tmp_path / "first")
    second = Folder(first.path.parent / "second", sibling=first)
    DiskCache.in_folder(first, writable=True).put("draws", [np.arange(3)])
    DiskCache.in_folder(second, writable=True).remember(lambda: "draws", pytest.fail, 0)
    shutil.rmtree(first.path)
    assert DiskCache.in_folder(second, writable=False).get("draws")[0].tolist() == [0, 1, 2]
