"""A folder in a bucket, without training. `test_processes.py` trains a job in one."""

import subprocess
import sys

import pytest
from emulator import serving
from support import ROOT, finish

HOLDER = """
import os
import numpy as np
import tensorstore
from etils.epath import gpath
from ntk_vs_finite import UserError
from ntk_vs_finite.store import checkpoints, events, files
from ntk_vs_finite.store.folder import Folder

# As if TensorFlow were installed. Any use of its backend would fail to import it.
gpath._is_tf_installed, gpath._is_zonal_gcs_bucket = lambda: True, lambda name: False

def attempt(action):
    try:
        action()
    except UserError as error:
        print(error, flush=True)

attempt(Folder.at("gs://absent/run").locked().__enter__)

listed = Folder.at("gs://bucket/listed").path
for name in "ab":
    tensorstore.KvStore.open(f"{listed}/").result().write(name, "by another client").result()
    print("Lists", sorted(path.name for path in listed.iterdir()), flush=True)

checkpoint = Folder.at("gs://bucket/with a space").checkpoints / "measurement_0"
for value in (1, 2):
    checkpoints.save(checkpoint, {"train": np.full((1, 1), value, np.float32)})
print("Reads", checkpoints.read(checkpoint)["train"].item(), flush=True)

folder = Folder.at("gs://bucket/lost")
with folder.locked():
    log, events.UPLOAD_SECONDS = events.EventLog(folder.tensorboard), 0
    for tag in ("early", "late"):
        log.write(0, {tag: 1})
    log.close()
    (folder.path / ".claims").rmtree()  # As a job does that finds the claim out of date.
    attempt(lambda: files.write(folder.report, "too late"))

with Folder.at("gs://bucket/killed").locked():
    os.kill(os.getpid(), 9)
"""


@pytest.fixture(scope="module")
def aftermath():
    """The bucket, and what `HOLDER` printed. A client reads its settings once for each process."""
    with pytest.MonkeyPatch.context() as patch, serving(patch) as bucket:
        command = [sys.executable, "-c", HOLDER]
        process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        yield bucket, finish(process, -9)


def test_a_bucket_that_does_not_exist_is_named(aftermath):
    assert "Could not use gs://absent/run" in aftermath[1]


def test_a_listing_shows_what_others_have_written_since_the_last(aftermath):
    assert "Lists ['a', 'b']" in aftermath[1]


def test_a_checkpoint_is_saved_and_replaced_without_tensorflows_backend(aftermath):
    assert "Reads 2.0" in aftermath[1]


def test_a_job_that_has_lost_its_folder_writes_no_more(aftermath):
    bucket, output = aftermath
    assert "Another job has taken over gs://bucket/lost" in output
    assert not bucket.names("lost/report.html")


def test_a_killed_job_gives_up_its_claim_at_once(aftermath):
    bucket, _ = aftermath
    assert any(name.startswith("killed/.claims/") for name in bucket.uploads)
    assert not bucket.names("killed/.*")


def test_each_tensorboard_event_is_uploaded_once(aftermath):
    bucket, _ = aftermath
    names = sorted(bucket.names("lost/tensorboard/events.out.tfevents.*"))
    assert [bucket.uploads[name] for name in names] == [1, 1]
    tags = [[tag in bucket.read(name) for tag in (b"early", b"late")] for name in names]
    assert tags == [[True, False], [False, True]]
