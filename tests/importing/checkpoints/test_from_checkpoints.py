"""The checkpoints of a plain Flax loop give the rows of the same training in a run of our own."""

import pathlib
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState
from support import PLACE, contents, rows, run, settings, without_figures

import ntk_vs_finite
from benchmarks import plain_loop
from ntk_vs_finite import UserError, cli, config
from ntk_vs_finite.importing.checkpoints import formats

RATE, STEPS, WIDTH = 0.01, range(5), 16
KEYS = {"model.module": plain_loop.Mlp, "model.parameterization": "mup", "model.base_width": 8}
KEYS |= {"finite.learning_rate": RATE, "finite.widths": WIDTH, "finite.members": 3}
KEYS |= {"finite.optimizer": "adam", "finite.steps": list(STEPS), "infinite.kernel": "analytic"}
KEYS |= {"data.train_size": 12, "data.test_size": 9}

pytestmark = pytest.mark.usefixtures("without_sharpness")


@pytest.fixture(scope="module")
def ours(tmp_path_factory, without_sharpness):
    return run(KEYS | {"model.center": False}, tmp_path_factory.mktemp("ours"))


@pytest.fixture(scope="module")
def states(ours):
    """Each member at each step, from a loop that does not subtract the initial outputs."""
    x, y = (array.astype("f") for array in (ours.data.train.x, ours.data.train.y))
    scaling = ntk_vs_finite.scale_to_width(plain_loop.Mlp, x, optax.adam(RATE), WIDTH, base_width=8)
    apply, trained = plain_loop.Mlp(WIDTH).apply, []
    for member in range(3):
        params = ours.member(WIDTH, member, step=0)[1]["params"]
        state = TrainState.create(apply_fn=apply, params=params, tx=scaling.optimizer)
        trained.append(list(plain_loop.train(state, x, y, STEPS, scaling.output_scale)))
    return trained


def save(states, root, steps=STEPS, form="msgpack"):
    for member, history in enumerate(states):
        for step in steps:
            pattern = plain_loop.save(history[step], root / "saved", form, WIDTH, member)
    return pattern


def imported(root, pattern, keys=(), **arguments):
    with without_figures():
        described = config.to_dict(settings(KEYS | dict(keys)))
        return ntk_vs_finite.from_checkpoints(described, root / "run", pattern, **arguments)


def assert_same_rows(ours, theirs):
    both = ours.results.merge(theirs.results, on=PLACE, how="left", suffixes=("", "_theirs"))
    for column in ("value", "stderr"):
        np.testing.assert_allclose(both[f"{column}_theirs"], both[column], rtol=2e-3, atol=1e-5)


def test_a_job_is_followed_to_the_rows_of_our_own_run(ours, states, tmp_path, monkeypatch):
    pattern, folder = save(states, tmp_path, steps=(0, 1, 2, 3)), tmp_path / "saved/w16"
    (folder / "seed1/3.msgpack").write_bytes((folder / "seed1/3.msgpack").read_bytes()[:500])
    before = contents(tmp_path / "saved")
    first = imported(tmp_path, pattern)
    assert contents(tmp_path / "saved") == before
    assert first.config.model.center is False  # The first update has shown it.
    assert "seed1/3.msgpack is damaged or still being written" in first.notes[0]
    assert first.predictions(WIDTH, step=3).members.shape[0] == 2

    (folder / "seed0/0.msgpack").unlink()  # As a job does that keeps only its latest checkpoints.
    plain_loop.save(states[1][3], tmp_path / "saved", "msgpack", WIDTH, 1)
    save(states, tmp_path, steps=[4])
    opened, open_checkpoint = [], formats.open_checkpoint
    monkeypatch.setattr(
        formats, "open_checkpoint", lambda path: opened.append(path) or open_checkpoint(path)
    )
    second = imported(tmp_path, pattern)
    names = [f"{path.parent.name}/{path.stem}" for path in opened]
    assert names == ["seed0/4", "seed1/3", "seed1/4", "seed2/4"]
    assert_same_rows(ours, second)
    assert len(second.notes) == len(ours.notes)
    for folder in (pathlib.Path(ours.workdir), tmp_path / "run"):
        assert "layer 1 is the input of Dense_1" in (folder / "report.html").read_text()
    assert list(second.scaling.tensor) == list(ours.scaling.tensor)
    for change, cause in (({"item": "params"}, "item was None"), ({}, "the pattern was")):
        with pytest.raises(UserError, match=cause):
            imported(
                tmp_path, pattern.replace("{member}", "0") if not change else pattern, **change
            )


def test_a_config_that_does_not_fit_is_named_and_can_be_mended_in_place(states, tmp_path):
    pattern = save(states[:1], tmp_path, steps=(0, 2))
    shutil.copytree(tmp_path / "saved/w16", tmp_path / "saved/w24")
    with pytest.raises(UserError, match=r"w24/seed0/0\.msgpack does not fit .*\(16,\).*\(24,\)"):
        imported(tmp_path, pattern, {"model.center": False})
    shutil.rmtree(tmp_path / "saved/w24")
    found = imported(tmp_path, pattern, {"model.center": False, "finite.learning_rate": RATE / 2})
    assert "The config does not describe how" in found.notes[0]
    keys = {"model.center": False, "finite.learning_rate": RATE / 2}
    mended = imported(tmp_path, pattern, keys, rate_factor=lambda width: 2)
    assert "does not describe" not in " ".join(mended.notes)


def test_a_restarted_job_does_not_inherit_the_steps_that_it_deleted(states, tmp_path):
    def steps_after_import():
        found = imported(tmp_path, pattern, {"model.center": False})
        return list(rows(found.results, "trained", "loss", "test").step)

    pattern = save(states[:1], tmp_path, steps=(0, 1, 3))
    assert steps_after_import() == [0, 1, 3]
    shutil.rmtree(tmp_path / "saved")
    save(states[:1], tmp_path, steps=(0, 1))  # The same networks, as after a copy to another disk.
    assert steps_after_import() == [0, 1, 3]
    shutil.rmtree(tmp_path / "saved")
    save(states[:1], tmp_path, steps=(0, 2))  # The seed is the same, but the training may not be.
    assert steps_after_import() == [0, 2]


def test_a_counter_divergence_rounding_and_a_stray_file_are_not_passed_over(ours, states, tmp_path):
    [history], folder = states[:1], tmp_path / "saved/w16/seed0"
    # Here rounding is all that has changed since step 0.
    coarse = jax.tree.map(lambda array: np.asarray(array).astype(jnp.bfloat16), history[0].params)
    diverged = jax.tree.map(lambda array: np.asarray(array) * np.inf, history[4].params)
    history = [history[0], history[1].replace(params=coarse), *history[2:4]]
    pattern = save([[*history, states[0][4].replace(params=diverged)]], tmp_path, (0, 1, 3, 4))
    (folder / "3.msgpack").rename(folder / "2.msgpack")
    plain_loop.save(states[1][4].replace(step=5), tmp_path / "saved", "msgpack", WIDTH, 0)
    found = imported(tmp_path, pattern, {"model.center": False})
    assert list(rows(found.results, "trained", "loss", "test").step) == [0, 1, 3]
    assert list(rows(found.results, "trained", "param_distance_sq").step) == [0, 3]
    assert "5.msgpack has no trace of the parameters" in found.notes[0]
    for note in ("4.msgpack has numbers that are not", "2.msgpack has counted 3", "in 16 bits"):
        assert note in " ".join(found.notes)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--mode=import"], "give both"),
        (["--checkpoints={width}/{step}"], "give both"),
        (["--mode=import", "--checkpoints={width}/{step}", "--sweep.seed=0,1"], "--sweep cannot"),
        (["--mode=import", "--checkpoints={width}/{step}", "--distributed"], "one process"),
    ],
)
def test_the_command_refuses_a_mix_that_cannot_work(flags, cause):
    with pytest.raises(UserError, match=cause):
        cli._run(*cli.flags.parse(["ntk-vs-finite", "--config=gaussian", *flags]))


def test_no_test_text_is_held_out_of_a_text_that_the_networks_have_trained_on(tmp_path):
    (tmp_path / "book.txt").write_text("To be, or not to be. " * 50)
    (tmp_path / "w16_0.npz").touch()
    keys = {"data.name": "text", "data.task": "next_token", "data.path": tmp_path / "book.txt"}
    with pytest.raises(UserError, match=r"book\.txt has no test set"):
        imported(tmp_path, f"{tmp_path}/w{{width}}_{{step}}.npz", keys)
