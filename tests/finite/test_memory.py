"""How training is fitted into memory."""

from unittest import mock

import pytest
from support import SMALL, assert_same_table, run, saved

from ntk_vs_finite import UserError
from ntk_vs_finite.finite import memory
from ntk_vs_finite.finite.devices import Devices


def test_training_needs_room_for_the_kernel_and_not_for_the_closed_form(tmp_path, monkeypatch):
    def leave_room_for(matrices):
        monkeypatch.setattr(
            "ntk_vs_finite.runtime.host.free_memory", lambda: 1e9 + matrices * 8 * 12**2
        )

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
    monkeypatch.setattr("ntk_vs_finite.runtime.host.free_memory", lambda: 10e9)
    device = mock.Mock(platform="gpu", device_kind=f"Mute {stats}", memory_stats=lambda: stats)
    assert 5e9 < memory.budget(Devices(mock.Mock(local_devices=[device])), None) < 10e9
    assert "finite.memory_gb" in caplog.text


def test_the_budget_leaves_out_what_is_in_use_on_the_fullest_device():
    def gpu(in_use):
        stats = {"bytes_limit": 16e9, "bytes_in_use": in_use}
        return mock.Mock(platform="gpu", memory_stats=lambda: stats)

    devices = Devices(mock.Mock(local_devices=[gpu(1e9), gpu(12e9)]))
    assert 3e9 < memory.budget(devices, None) < 4e9


def test_groups_and_chunks_change_nothing(tmp_path, monkeypatch):
    keys = SMALL | {"finite.members": 6, "data.train_size": 13, "model.depth": 1}
    whole = run(keys, tmp_path / "whole").results
    layout = memory.MemoryLayout(members=3, chunk_size=5, vectorized=False)
    monkeypatch.setattr(memory, "choose_layout", lambda *_: layout)
    assert_same_table(run(keys, tmp_path / "parts").results, whole, 1e-4)
    assert len(list(tmp_path.glob("parts/checkpoints/*/*/trained_*"))) == 2
