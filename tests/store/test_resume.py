"""A run's folder: resuming, growing, damage, and what it refuses."""

import builtins
import json
import math
import os
import shutil
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from support import DATA, SMALL, assert_same_table, contents, rows, run, without_figures

import ntk_vs_finite
from ntk_vs_finite import UserError
from ntk_vs_finite.finite import ensemble, grid, memory, trainer
from ntk_vs_finite.store.folder import FORMAT_VERSION, Folder
from ntk_vs_finite.store.widths import Stop

KEPT = SMALL | {"finite.keep": "all"}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(KEPT, tmp_path_factory.mktemp("whole"))


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.workdir, tmp_path / "moved")


@pytest.fixture
def updates(monkeypatch):
    """How many updates each call of a compiled training program took."""
    taken, advance = [], ensemble.Ensemble.advance

    def counting(self, state, block):
        taken.append(int(block.length))
        return advance(self, state, block)

    def uncounted(self, opening):
        """The first updates are also taken aside, for the regime."""
        with monkeypatch.context() as patch:
            patch.setattr(ensemble.Ensemble, "advance", advance)
            return first_steps(self, opening)

    first_steps = ensemble.Ensemble.first_steps
    monkeypatch.setattr(ensemble.Ensemble, "advance", counting)
    monkeypatch.setattr(ensemble.Ensemble, "first_steps", uncounted)
    return taken


def saved(folder, kind):
    found = folder.glob(f"checkpoints/*/*/trained_0/{kind}_*")
    return sorted(found, key=lambda path: int(path.name.split("_")[1]))


def test_train_then_analyze_is_one_run(whole, tmp_path):
    run(KEPT, tmp_path, mode="train")
    assert not (tmp_path / "results.csv").exists()
    assert_same_table(run(KEPT, tmp_path, mode="analyze").results, whole.results)


def test_a_finished_run_trains_no_further(whole, copy, updates, caplog):
    caplog.set_level("INFO", "ntk_vs_finite")
    assert_same_table(run(KEPT, copy).results, whole.results)
    assert not updates
    assert "already trained" in caplog.text


def test_only_the_last_parameters_stay_by_default(whole, copy, tmp_path):
    assert_same_table(run(SMALL, tmp_path / "last").results, whole.results)
    assert (len(saved(tmp_path / "last", "state")), len(saved(copy, "state"))) == (1, 4)


def test_a_run_grows_into_the_one_that_began_larger(tmp_path, updates):
    small = SMALL | {"finite.optimizer": "flow", "model.depth": 1, "finite.measure": ()}
    large = small | {"taus": (*SMALL["taus"], 30), "finite.max_tau": 30}
    large |= {"finite.widths": (8, 16), "model.weight_variances": (1.0, 2.0)}
    run(small, tmp_path / "grown")
    grown = run(large, tmp_path / "grown").results
    in_two_goes = sum(updates)
    assert_same_table(grown, run(large, tmp_path / "direct").results)
    assert sum(updates) == 2 * in_two_goes


def in_fours(keys, workdir, **arguments):
    """As if only four members fitted, for whom the programs are compiled already."""
    plan = memory.plan
    with mock.patch.object(memory, "plan", lambda *given: plan(*given)._replace(members=4)):
        return run(keys, workdir, **arguments)


@pytest.fixture(scope="module")
def eleven(tmp_path_factory):
    return in_fours(SMALL | {"finite.members": 11}, tmp_path_factory.mktemp("eleven"))


def groups(folder):
    return sorted(int(path.name.split("_")[1]) for path in folder.glob("checkpoints/*/*/trained_*"))


def test_more_members_train_only_the_new_ones(eleven, copy, updates):
    before = contents(copy / "checkpoints/variance_1.0/width_16/trained_0")
    more = KEPT | {"finite.members": 11}
    for mode in ("analyze", "report"):
        with pytest.raises(UserError, match=r"finite.members was 4 and is now 11. Only --mode=all"):
            run(more, copy, mode=mode)
    grown = in_fours(more, copy)
    assert_same_table(grown.results, eleven.results, 1e-5)
    assert sum(updates) == 2 * eleven.results.step.max()
    assert before.items() <= contents(copy).items()
    (module, ours), (_, theirs) = grown.member(16, 6), eleven.member(16, 6)
    x = grown.data.test.x
    np.testing.assert_allclose(module.apply(ours, x), module.apply(theirs, x), atol=1e-5)


def test_a_partial_group_stays_partial_through_a_kill(eleven, tmp_path, monkeypatch):
    in_fours(SMALL | {"finite.members": 7}, tmp_path, mode="train")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(grid, "train", mock.Mock(side_effect=KeyboardInterrupt))
        run(SMALL | {"finite.members": 9}, tmp_path)
    grown = in_fours(SMALL | {"finite.members": 11}, tmp_path)
    assert groups(tmp_path) == [0, 4, 7]
    assert_same_table(grown.results, eleven.results, 1e-5)


@pytest.mark.parametrize("unstable", [1, 6], ids=["an old member", "a new member"])
def test_a_stop_holds_for_old_and_new_members(eleven, tmp_path, monkeypatch, unstable):
    judge, last = trainer.Trainer._judge, eleven.results.step.max()

    def unstable_at_the_end(self, step, *rest):
        unsound = step == last and unstable in self.group.members
        return Stop(step, "rose", 0.5) if unsound else judge(self, step, *rest)

    monkeypatch.setattr(trainer.Trainer, "_judge", unstable_at_the_end)
    run(SMALL, tmp_path, mode="train")
    grown = in_fours(SMALL | {"finite.members": 11}, tmp_path).results
    sound = eleven.results[eleven.results.width.isna() | (eleven.results.tau < 1)]
    assert_same_table(grown, sound.reset_index(drop=True), 1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"finite.members": 3},
        {"finite.widths": 32},
        {"finite.headroom": 9},
        {"finite.max_tau": 0.3},
        {"model.activation": "relu"},
        {"data.train_size": 13},
        {"taus": (0.01, *SMALL["taus"])},
    ],
    ids=lambda change: next(iter(change)),
)
@pytest.mark.parametrize("mode", ["all", "analyze"])
def test_any_other_change_is_refused_by_name(copy, change, mode):
    before = contents(copy)
    with pytest.raises(UserError, match=f"other settings: {next(iter(change))} was .* and is now"):
        run(KEPT | change, copy, mode=mode)
    assert contents(copy) == before


def test_changed_contents_of_the_data_are_refused(tmp_path):
    text = (DATA / "reference" / "train.csv").read_text()
    for name, content in {"a": text, "moved": text, "edited": text.replace("0.299", "0.3")}.items():
        (tmp_path / f"{name}.csv").write_text(content)

    def from_file(name, mode="all"):
        keys = {"data.name": "file", "data.path": tmp_path / f"{name}.csv", "finite.widths": ()}
        return run(keys, tmp_path / "run", mode=mode)

    from_file("a")
    from_file("moved")
    before = contents(tmp_path / "run")
    for mode in ("all", "analyze", "report"):
        with pytest.raises(UserError, match=r"contents of the data, edited.csv, have changed"):
            from_file("edited", mode)
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("name", ["data.npz", "checkpoints/variance_1.0/width_16/setup.json"])
def test_a_damaged_file_is_named(copy, name):
    (copy / name).write_text("{}")
    with pytest.raises(UserError, match=f"{name} is missing or damaged"):
        run(KEPT, copy)


def test_checkpoints_are_never_scored_against_other_data(copy):
    (copy / "data.npz").unlink()
    with pytest.raises(UserError, match=r"data.npz is missing"):
        run(KEPT, copy)


def test_a_table_that_the_run_has_outgrown_says_so(copy):
    grown = KEPT | {"taus": (*SMALL["taus"], 2), "finite.max_tau": 2}
    assert "since this table was made" in run(grown, copy, mode="train").notes[0]
    assert "since this table" not in " ".join(run(grown, copy, mode="analyze").notes)


def test_an_interrupted_run_is_analysed_as_far_as_it_got_and_resumes(
    whole, tmp_path, monkeypatch, updates
):
    advance, last = ensemble.Ensemble.advance, whole.results.step.max()

    def interrupted(self, state, block):
        if sum(updates) + block.length == last:
            raise KeyboardInterrupt
        return advance(self, state, block)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "SAVE_SECONDS", 0.0)
        patch.setattr(ensemble.Ensemble, "advance", interrupted)
        run(KEPT, tmp_path)
    partial = run(KEPT, tmp_path, mode="analyze")
    assert set(rows(partial.results, "gap", "loss").tau) == {0.05, 0.3}
    assert any("unfinished" in note for note in partial.notes)
    assert_same_table(run(KEPT, tmp_path).results, whole.results)
    assert sum(updates) == last  # Saves between the measurements lost no step.


def test_kept_parameters_give_what_was_not_recorded(whole, tmp_path):
    bare = run(KEPT | {"finite.measure": ()}, tmp_path).results
    assert rows(bare, "trained", "gibbs_i_xt").empty
    assert_same_table(run(KEPT, tmp_path, mode="analyze").results, whole.results, 1e-6)


def damage(checkpoint, how):
    files = [path for path in checkpoint.rglob("*") if path.is_file() and path.parent.name == "d"]
    for path in files:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0x10
        path.write_bytes(content if how == "a flipped bit" else content[: len(content) // 3])
    if how == "no metadata":
        (checkpoint / "_METADATA").unlink()


@pytest.mark.parametrize("how", ["a flipped bit", "cut short", "no metadata"])
def test_training_goes_on_from_the_last_sound_checkpoint(whole, copy, caplog, updates, how):
    *_, sound, last = saved(copy, "state")
    damage(last, how)
    assert_same_table(run(KEPT, copy).results, whole.results)
    assert f"{last} is damaged" in caplog.text
    assert sum(updates) == int(last.name[6:]) - int(sound.name[6:])


def test_a_damaged_measurement_is_named_and_never_read(tmp_path):
    sound = run(SMALL, tmp_path).results
    damage(saved(tmp_path, "measurement")[1], "a flipped bit")
    partial = run(SMALL, tmp_path, mode="analyze")
    assert set(rows(partial.results, "trained", "loss").tau) == {0.3, 1.0}
    assert any("measurement_" in note and "damaged" in note for note in partial.notes)
    assert_same_table(run(SMALL, tmp_path).results, sound)


def test_a_save_that_fails_for_another_cause_does_not_blame_the_disk(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise ValueError("Connection reset by peer")

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", fail)
    with pytest.raises(UserError, match=r"Connection reset by peer\. The same command resumes"):
        run(SMALL, tmp_path)


def test_a_folder_in_use_is_refused(copy):
    with Folder.at(copy).locked(), pytest.raises(UserError, match="in use by another job"):
        run(KEPT, copy)


def test_a_strangers_files_are_never_replaced(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(UserError, match=r"holds results.csv"):
        run(SMALL, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_newer_format_is_refused(copy):
    header = json.loads((copy / "config.json").read_text())
    assert {"jax", "flax", "neural-tangents"} < set(header["versions"])
    assert header["devices"] == ["cpu"]
    (copy / "config.json").write_text(json.dumps(header | {"format_version": 99}))
    for open_it in (ntk_vs_finite.load, lambda folder: run(KEPT, folder)):
        with pytest.raises(UserError, match=r"format version 99, which is newer.*Upgrade"):
            open_it(copy)


def test_a_header_that_lacks_a_part_is_named(copy):
    (copy / "config.json").write_text(json.dumps({"format_version": 1}))
    with pytest.raises(UserError, match=r"config.json has no 'config'"):
        ntk_vs_finite.load(copy)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_folder_of_each_format_opens_and_resumes(version, tmp_path, updates):
    shutil.unpack_archive(DATA / "runs" / f"format-{version}.tar.gz", tmp_path, filter="data")
    old = ntk_vs_finite.load(tmp_path)
    table, config = old.results, old.config
    module, variables = old.member(16, 2)
    outputs = old.predictions(16).members[2]
    np.testing.assert_allclose(module.apply(variables, old.data.test.x), outputs, atol=1e-5)

    config.taus, config.finite.max_tau = (0.3, 1.0, 2.0, math.inf), 2.0
    with without_figures():
        grown = ntk_vs_finite.run(config, tmp_path).results
    assert sum(updates) == 2 * (grown.step.max() - table.step.max())  # With the linearisations.
    place = list(table.columns[:-2])
    both = table.merge(grown, on=place, suffixes=("", "_now"))
    assert len(both) == len(table)
    sampled = 4 * both.stderr.fillna(0) * both.quantity.str.match("gibbs|path_length")
    assert ((both.value - both.value_now).abs() <= 1e-4 + sampled).all()
    assert rows(grown, "gap", "output_rms", "test", tau=2.0).value.item() < 0.6


def test_tensorboard_gets_scalars(copy):
    [events] = copy.glob("tensorboard/**/events.out.tfevents.*")
    assert all(tag in events.read_bytes() for tag in (b"objective", b"path_length", b"curvature"))


def write_table(path, target="y", scale=1.0, shift=0.0, seed=0):
    x = np.random.default_rng(seed).normal(size=(20, 2))
    table = np.column_stack([x, scale * np.sin(x.sum(1)) + shift])
    np.savetxt(path, table, delimiter=",", header=f"a,b,{target}", comments="")
    return {"data.name": "file", "data.path": path, "finite.widths": ()}


def test_a_job_that_is_overtaken_on_a_new_folder_compares_its_data(tmp_path, monkeypatch):
    folder, locked = tmp_path / "run", Folder.locked

    def overtaken(self):
        monkeypatch.setattr(Folder, "locked", locked)
        run(write_table(tmp_path / "first.csv"), folder, mode="train")
        return locked(self)

    monkeypatch.setattr(Folder, "locked", overtaken)
    with pytest.raises(UserError, match=r"contents of the data, second.csv, have changed"):
        run(write_table(tmp_path / "second.csv", seed=1), folder)
    assert json.loads((folder / "config.json").read_text())["data"]["name"] == "first.csv"


@pytest.mark.parametrize(
    ("change", "named"),
    [({"scale": 1000}, "mean"), ({"shift": 1e-3}, "mean"), ({"target": "z"}, "name")],
)
def test_a_rescaled_or_renamed_target_is_refused(tmp_path, change, named):
    run(write_table(tmp_path / "a.csv"), tmp_path / "run", mode="train")
    before = contents(tmp_path / "run")
    with pytest.raises(UserError, match=f"target of the data.* its {named} was .* and is now"):
        run(write_table(tmp_path / "a.csv", **change), tmp_path / "run")
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("measurement", PermissionError(13, "Permission denied")),
        ("measurement", ValueError("DEADLINE_EXCEEDED: Error reading from the bucket")),
        ("state", TimeoutError()),
        ("state", MemoryError()),
        ("state", jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")),
    ],
    ids=lambda given: given if isinstance(given, str) else type(given).__name__,
)
def test_a_checkpoint_that_cannot_be_read_now_is_not_damaged(copy, monkeypatch, kind, error):
    restore, before = ocp.PyTreeCheckpointHandler.restore, contents(copy / "checkpoints")

    def failing(self, path, *args, **kwargs):
        if path.name.startswith(kind):
            raise error
        return restore(self, path, *args, **kwargs)

    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", failing)
    with pytest.raises(UserError, match=rf"Could not read .*{kind}_\d+: .*Nothing was removed"):
        run(KEPT, copy)
    assert contents(copy / "checkpoints") == before


def test_a_file_that_may_not_be_opened_is_not_taken_for_a_missing_one(copy, monkeypatch):
    before, last = contents(copy), saved(copy, "state")[-1]
    exists, opener = os.path.exists, builtins.open

    def forbidding(path, *args, **kwargs):
        if str(path).startswith(f"{last}/"):
            raise PermissionError(13, "Permission denied")
        return opener(path, *args, **kwargs)

    # As in a folder that may not be entered. File modes would not bind a superuser.
    with monkeypatch.context() as patch, pytest.raises(UserError, match="Permission denied"):
        patch.setattr("os.path.exists", lambda p: exists(p) and not str(p).startswith(f"{last}/"))
        patch.setattr("builtins.open", forbidding)
        run(KEPT, copy)
    assert contents(copy) == before


def test_training_needs_room_for_the_kernel_and_not_for_the_closed_form(tmp_path, monkeypatch):
    def leave_room_for(matrices):
        monkeypatch.setattr("ntk_vs_finite.host.free_memory", lambda: 1e9 + matrices * 8 * 12**2)

    leave_room_for(1)
    with pytest.raises(UserError, match="kernel on 12 training points"):
        run(SMALL, tmp_path, mode="train")
    leave_room_for(3)
    run(SMALL, tmp_path, mode="train")
    assert saved(tmp_path, "state")
    with pytest.raises(UserError, match="closed form on 12 training"):
        run(SMALL, tmp_path, mode="analyze")


@pytest.mark.parametrize("stats", [None, {"bytes_in_use": 0}])
def test_a_device_that_does_not_tell_its_memory_gets_the_hosts(monkeypatch, caplog, stats):
    monkeypatch.setattr("ntk_vs_finite.host.free_memory", lambda: 10e9)
    device = mock.Mock(platform="gpu", device_kind=f"Mute {stats}", memory_stats=lambda: stats)
    assert 5e9 < memory.budget(mock.Mock(mesh=mock.Mock(local_devices=[device])), None) < 10e9
    assert "finite.memory_gb" in caplog.text
