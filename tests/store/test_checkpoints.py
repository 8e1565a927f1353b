"""Files that are damaged, and files that only cannot be read or written now."""

import builtins
import os
import pathlib
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from support import (
    KEPT,
    SMALL,
    assert_same_table,
    contents,
    rows,
    run,
    saved,
)

from ntk_vs_finite import UserError
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder


@pytest.mark.parametrize("name", ["data.npz", "checkpoints/variance_1.0/width_16/setup.json"])
def test_a_damaged_file_is_named(copy, name):
    (copy / name).write_text("{}")
    with pytest.raises(UserError, match=f"{name} is missing or damaged"):
        run(KEPT, copy)


def test_checkpoints_are_never_scored_against_other_data(copy):
    (copy / "data.npz").unlink()
    with pytest.raises(UserError, match=r"data.npz is missing"):
        run(KEPT, copy)


def damage(checkpoint, how):
    files = [path for path in checkpoint.rglob("*") if path.is_file() and path.parent.name == "d"]
    for path in files:
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0x10
        path.write_bytes(content if how == "a flipped bit" else content[: len(content) // 3])
    if how == "no metadata":
        (checkpoint / "_METADATA").unlink()


ARRAYS = {"kernel": np.random.default_rng(0).normal(size=(3, 2000)).astype(np.float32)}
READERS = {
    "measurement": checkpoints.read,
    "state": lambda path: checkpoints.restore(path, jax.device_put(ARRAYS), 3),
}


@pytest.fixture
def checkpoint(tmp_path):
    path = Folder.at(tmp_path).path / "checkpoint"
    checkpoints.save(path, ARRAYS)
    return path


@pytest.mark.parametrize("how", ["a flipped bit", "cut short", "no metadata"])
@pytest.mark.parametrize("kind", READERS)
def test_a_damaged_checkpoint_is_named_and_not_read(checkpoint, caplog, kind, how):
    np.testing.assert_array_equal(READERS[kind](checkpoint)["kernel"], ARRAYS["kernel"])
    damage(pathlib.Path(checkpoint), how)
    assert READERS[kind](checkpoint) is None
    assert f"{checkpoint} is damaged" in caplog.text


@pytest.mark.parametrize("index", ["_METADATA", "manifest.ocdbt", "d/*"])
def test_a_flipped_bit_anywhere_in_an_index_is_harmless_or_called_damage(checkpoint, index):
    # An index holds random file names, so one fixed position would meet a new fault in each run.
    [path] = pathlib.Path(checkpoint).glob(index)
    content, readings = path.read_bytes(), []
    for position in range(0, len(content), 3):
        flipped = bytearray(content)
        flipped[position] ^= 0x10
        path.write_bytes(flipped)
        readings.append(checkpoints.read(checkpoint))
    assert any(arrays is None for arrays in readings)
    for arrays in filter(None, readings):
        np.testing.assert_array_equal(arrays["kernel"], ARRAYS["kernel"])


def test_training_goes_on_from_the_last_intact_checkpoint(whole, copy, caplog, updates):
    *_, sound, last = saved(copy, "state")
    damage(last, "a flipped bit")
    assert_same_table(run(KEPT, copy).results, whole.results)
    assert f"{last} is damaged" in caplog.text
    assert sum(updates) == int(last.name[6:]) - int(sound.name[6:])


def test_a_damaged_measurement_is_left_out_until_it_is_trained_again(whole, tmp_path):
    run(SMALL, tmp_path, mode="train")
    assert len(saved(tmp_path, "state")) == 1  # By default only the last parameters stay.
    damage(saved(tmp_path, "measurement")[1], "a flipped bit")
    partial = run(SMALL, tmp_path, mode="analyze")
    assert set(rows(partial.results, "trained", "loss").tau) == {0.3, 1.0}
    assert any("measurement_" in note and "damaged" in note for note in partial.notes)
    assert_same_table(run(SMALL, tmp_path).results, whole.results)


def test_a_save_that_fails_for_another_cause_does_not_blame_the_disk(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise ValueError("Connection reset by peer")

    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", fail)
    with pytest.raises(UserError, match=r"Connection reset by peer\. The same command resumes"):
        checkpoints.save(Folder.at(tmp_path).checkpoints, ARRAYS)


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
def test_a_checkpoint_that_cannot_be_read_now_is_not_damaged(checkpoint, monkeypatch, kind, error):
    before = contents(checkpoint)
    monkeypatch.setattr(ocp.PyTreeCheckpointHandler, "restore", mock.Mock(side_effect=error))
    with pytest.raises(UserError, match=r"Could not read .*checkpoint: .*Nothing was removed"):
        READERS[kind](checkpoint)
    assert contents(checkpoint) == before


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


def test_a_run_that_cannot_read_back_what_it_trained_fails(copy, monkeypatch):
    save = checkpoints.save

    def on_a_bad_disk(path, tree):
        save(path, tree)
        damage(pathlib.Path(path), "cut short")

    damage(saved(copy, "measurement")[-1], "cut short")
    monkeypatch.setattr(checkpoints, "save", on_a_bad_disk)
    with pytest.raises(UserError, match=r"measurement_\d+ was saved, but cannot be read back"):
        run(KEPT, copy, mode="train")
