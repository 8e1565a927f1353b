"""Resuming a run, and what its folder keeps."""

import pytest
from support import KEPT, assert_same_table, rows, run, saved

from ntk_vs_finite.finite import ensemble, trainer
from ntk_vs_finite.store import checkpoints
from ntk_vs_finite.store.folder import Folder


def test_a_finished_run_trains_no_further(whole, copy, updates, caplog):
    caplog.set_level("INFO", "ntk_vs_finite")
    assert_same_table(run(KEPT, copy).results, whole.results)
    assert not updates
    assert "already trained" in caplog.text


def test_keep_all_keeps_the_parameters_of_every_measurement(copy):
    assert len(saved(copy, "state")) == len(saved(copy, "measurement")) == 4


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
    run(KEPT | {"finite.measure": ()}, tmp_path, mode="train")
    assert not (tmp_path / "results.csv").exists()
    assert "gibbs" not in checkpoints.read(Folder.at(saved(tmp_path, "measurement")[-1]).path)
    assert_same_table(run(KEPT, tmp_path, mode="analyze").results, whole.results, 1e-6)


def test_tensorboard_gets_scalars(copy):
    [events] = copy.glob("tensorboard/**/events.out.tfevents.*")
    assert all(tag in events.read_bytes() for tag in (b"objective", b"path_length", b"curvature"))
