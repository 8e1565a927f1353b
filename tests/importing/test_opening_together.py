"""Several Recorders that share one folder, each for its own member."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from etils import epath
from support import settings

from ntk_vs_finite import Recorder, UserError, config
from ntk_vs_finite.store import files
from ntk_vs_finite.store.folder import Folder

X = np.random.default_rng(0).normal(size=(12, 3))
BATCHES = np.random.default_rng(1).integers(12, size=(20, 4))


def together(work, count):
    """Calls `work(i)` in threads that start at once. Each takes the lock as a process would."""
    barrier = threading.Barrier(count)

    def start(index):
        barrier.wait()
        return work(index)

    with ThreadPoolExecutor(count) as pool:
        return [pool.submit(start, index) for index in range(count)]


def open_recorder(workdir, batches, x=X):
    keys = {"finite.learning_rate": 0.01, "model.weight_variances": 1.0}
    return Recorder(config.to_dict(settings(keys)), workdir, (x, x[:, 0]), (X, X[:, 0]), batches)


def test_recorders_open_a_new_folder_together_and_the_longest_batches_stay(tmp_path):
    def record(member):
        recorder = open_recorder(tmp_path, BATCHES[: 20 - member])
        recorder.add(8, member, 0, X[:, 1] + member, X[:, 1] + member)
        return recorder.steps(8, member)

    assert [future.result() for future in together(record, 6)] == [(0,)] * 6
    assert len(Folder.at(tmp_path).batches()) == 20


def test_a_run_that_begins_while_its_folder_is_examined_is_not_taken_for_stray_files(tmp_path):
    open_recorder(tmp_path, BATCHES)
    folder, hidden = Folder.at(tmp_path), ["config.json"]
    exists = type(folder.path).exists

    def exists_but_not_at_first(path):
        return not (path.name in hidden and hidden.pop()) and exists(path)

    with mock.patch.object(type(folder.path), "exists", exists_but_not_at_first):
        assert folder.holds_run() and not hidden


@pytest.mark.parametrize("differing", ["batches", "data"])
def test_of_two_recorders_that_disagree_exactly_one_opens_the_folder(tmp_path, differing):
    def record(index):
        if differing == "data":
            return open_recorder(tmp_path, BATCHES, X + index)
        return open_recorder(tmp_path, (BATCHES + index) % 12)

    [error] = filter(None, (future.exception() for future in together(record, 2)))
    assert isinstance(error, UserError) and "differ" in str(error)


def test_writers_of_one_file_do_not_share_a_temporary_name(tmp_path):
    def write(index):
        for _ in range(50):
            files.write(epath.Path(tmp_path / "file"), bytes([index]) * 10_000)

    assert not any(future.exception() for future in together(write, 4))
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
    assert len(set((tmp_path / "file").read_bytes())) == 1
