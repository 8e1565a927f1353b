"""Awkward names of a run's folder: each either works, or is refused before anything is written."""

import pathlib

import numpy as np
import pytest
from etils.epath import backend, gpath
from support import KEPT, rows, run

from ntk_vs_finite import UserError
from ntk_vs_finite.importing.log import MemberLog
from ntk_vs_finite.store import bucket, checkpoints
from ntk_vs_finite.store.folder import Folder
from ntk_vs_finite.sweeps.folder import SweepFolder


def test_a_run_trains_below_a_folder_with_brackets_and_spaces(whole):
    assert "proj [old]" in whole.workdir
    assert set(rows(whole.results, "trained", "loss").tau) == {0.05, 0.3, 1.0}


@pytest.mark.parametrize(
    "name", ["proj [old]", "**", "a?{b}", "%20#", "'\"", "é日本", "a\nb", "s3:", "dots..."]
)
def test_what_is_saved_under_an_awkward_name_is_found_again(tmp_path, name):
    folder = Folder(SweepFolder.at(tmp_path / name / name).path / "seed=0")
    outputs = np.arange(6, dtype=np.float32).reshape(3, 2)
    checkpoints.save(folder.checkpoints / "measurement_0", {"train": outputs})
    saved = checkpoints.read(folder.checkpoints / "measurement_0")
    np.testing.assert_array_equal(saved["train"], outputs)

    member = MemberLog(folder, 16, 0)
    member.write(3, {"train": outputs})
    assert MemberLog.all_in(folder) == [member]
    assert member.steps() == (3,)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_wildcard_in_the_name_does_not_match_another_run(tmp_path):
    MemberLog(Folder.at(tmp_path / "run1"), 16, 0).write(3, {"train": np.ones(2)})
    assert MemberLog(Folder.at(tmp_path / "run?"), 16, 0).steps() == ()


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("a\\b", "backslash"),
        ("a\0b", "null character"),
        ("a\udcffb", "UTF-8"),
        ("logs:", "bucket"),
        ("a.__lock", "reserves"),
        ("a" * 256, "255 bytes"),
        ("a://b", "neither a local folder nor a bucket"),
    ],
    ids=["backslash", "null", "bytes", "gs", "lock", "long", "url"],
)
def test_a_name_that_cannot_work_is_refused_at_once(tmp_path, name, reason):
    with pytest.raises(UserError, match=reason):
        run(KEPT, f"{tmp_path}/{name}/run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("workdir", "reason"),
    [
        ("s3://bucket/run", "Amazon S3, and s3:// is not supported"),
        ("az://bucket/run", "Azure Blob Storage, and az:// is not supported"),
        ("gs://bucket/run[1]", "part of a pattern"),
        ("gs://bucket/run#1", "part of a pattern"),
        ("gs://", "neither a local folder nor a bucket"),
        (pathlib.Path("gs://bucket/run"), "lost a slash"),
        ("/s3/run", "for a bucket"),
    ],
)
def test_a_bucket_that_cannot_work_is_refused_without_a_request(monkeypatch, workdir, reason):
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda url: pytest.fail("It connected."))
    with pytest.raises(UserError, match=reason):
        Folder.at(workdir)


@pytest.fixture
def refusing_client(monkeypatch):
    """TensorFlow seems to be installed, and gcsfs is replaced by a client that always fails."""

    def refuse(*args):
        raise RuntimeError("403 from gcsfs")

    monkeypatch.setattr(gpath, "_is_tf_installed", lambda: True)
    monkeypatch.setattr(gpath, "_is_zonal_gcs_bucket", lambda name: False, raising=False)
    monkeypatch.setattr(type(backend.tf_backend), "tf", property(lambda _: pytest.fail("TF")))
    monkeypatch.setattr(bucket, "connect", lambda url: gpath.PosixGPath(url))
    monkeypatch.setattr(backend.fsspec_backend, "fs", refuse)


@pytest.mark.usefixtures("refusing_client")
def test_with_tensorflow_a_bucket_still_goes_through_gcsfs_and_its_errors_are_explained():
    folder = Folder.at("gs://bucket/run")
    for action in (folder.holds_run, lambda: folder.write_batches(np.zeros(1))):
        with pytest.raises(UserError, match=r"Could not use gs://bucket/run.*403 from gcsfs"):
            action()
