"""The command in processes of its own: devices, jobs, buckets, signals and a full disk."""

import dataclasses
import io
import itertools
import re
import signal

import jax
import numpy as np
import pandas as pd
import psutil
import pytest
from emulator import free_port, serving
from support import (
    KEPT,
    SMALL,
    assert_same_table,
    finish,
    flags,
    images,
    run,
    settings,
    start,
    training_setup,
)

import ntk_vs_finite
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite.devices import Devices
from ntk_vs_finite.finite.ensemble import Ensemble
from ntk_vs_finite.finite.trainer import Trainer

UNEVEN = SMALL | {"data.train_size": 997, "finite.members": 7, "finite.keep": "all"}
UNEVEN |= {"taus": (0.005, 0.02), "model.depth": 1}
PLAIN = SMALL | {"model.depth": 1, "finite.measure": ()}  # It is measured at 0 and at three times.


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return run(UNEVEN, tmp_path_factory.mktemp("one")).results


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return run(PLAIN, tmp_path_factory.mktemp("undisturbed")).results


@pytest.fixture
def bucket(monkeypatch):
    with serving(monkeypatch) as served:
        yield served


def job(keys, workdir, *more, devices=1):
    job_flags = f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=2"
    return [
        start(*flags(keys, workdir), *more, *job_flags, f"--process_id={i}", devices=devices)
        for i in (0, 1)
    ]


def running_first(code, folder):
    """A flag for a config file that runs `code` in each process, before it joins the job."""
    path = folder / "hooked.py"
    path.write_text(f"from ntk_vs_finite.configs.from_file import get_config\n{code}")
    return f"--config={path}"


def on_call(function, number, statement):
    """Code for `running_first`, which runs `statement` before a function's `number`th call."""
    return f"""
import itertools, os, resource, signal, threading
import jax
import orbax.checkpoint as ocp
from ntk_vs_finite.store import fields

def hooked(*args, original={function}, calls=itertools.count(1)):
    if next(calls) == {number}:
        {statement}
    return original(*args)

{function} = hooked
"""


def test_minibatches_resume_on_four_devices_to_the_table_of_one(tmp_path, monkeypatch):
    keys = KEPT | {"finite.batch_size": 5, "finite.members": 7, "model.depth": 1}
    bare = keys | {"finite.measure": ()}
    save = Trainer._save
    whole = run(keys, tmp_path / "whole").results

    def save_and_die(trainer, state, step, eval_steps):
        save(trainer, state, step, eval_steps)
        if step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "_save", save_and_die)
    with pytest.raises(KeyboardInterrupt):
        run(bare, tmp_path / "killed")
    output = finish(start(*flags(bare, tmp_path / "killed"), "--mode=train", devices=4))
    assert "resuming from step" in output
    # One device then reads the parameters that four saved, to measure what they left out.
    assert_same_table(run(keys, tmp_path / "killed", mode="analyze").results, whole, 1e-4)


NO_REPORT = """
from ntk_vs_finite import report
from ntk_vs_finite.analysis import forecast
report.write, forecast.is_automatic = print, lambda *_: False
"""
SLOW_ANALYSIS = """
import functools, time
from jaxlib import _jax
from scipy.sparse import linalg
from ntk_vs_finite.report import saving
from ntk_vs_finite.analysis import forecast
from ntk_vs_finite.store.folder import Folder

def after(action, function):
    return lambda *args, **kwargs: (action(), function(*args, **kwargs))[1]

saving.render = lambda draw: {"png": b"", "pdf": b""}
forecast.is_automatic = lambda *_: False
# JAX's 300 s at the shutdown barrier become 4, and analysis outlasts them.
for name in ("get_distributed_runtime_client", "get_distributed_runtime_service"):
    def impatient(make, *args, **kwargs):
        return make(*args, **kwargs | {"shutdown_timeout": 4})
    setattr(_jax, name, functools.partial(impatient, getattr(_jax, name)))
Folder.write_results = after(lambda: time.sleep(4), Folder.write_results)
linalg.eigsh = after(lambda: print("Has the kernel", flush=True), linalg.eigsh)
"""
SHARED_KERNEL = """
import dataclasses, numpy as np
from ntk_vs_finite import config
from ntk_vs_finite.runtime import job
from ntk_vs_finite.errors import UserError

def share_a_kernel():
    from ntk_vs_finite.infinite.kernels import AnalyticKernel
    from ntk_vs_finite.infinite.solvers.distributed import gram
    from ntk_vs_finite.models.layered import Layered

    x, vectors = np.random.default_rng(0).normal(size=(2, 128, 3))
    model = Layered.from_config(config.ModelSettings(depth=0, bias_variance=0.01))
    ntk = gram.Gram(AnalyticKernel(model, 3.0), x, "ntk")
    small = dataclasses.replace(ntk.source.formula, size=16, span=2)
    vars(ntk)["source"] = dataclasses.replace(ntk.source, formula=small)
    kernel = x @ x.T + 0.01
    np.testing.assert_allclose(ntk.times(vectors), kernel @ vectors)
    np.testing.assert_allclose(ntk.cross_times(x[:70], vectors), kernel[:70] @ vectors)
    gram.release()
    try:
        job.on_all(gram._times, vectors)  # No process has a share now, so each one fails.
    except UserError as error:
        print(error)

Folder.write_results = after(share_a_kernel, Folder.write_results)
"""


def test_two_processes_give_the_table_of_one_and_wait_for_it(one_device, tmp_path):
    hooks = running_first(SLOW_ANALYSIS + SHARED_KERNEL, tmp_path)
    first, second = map(finish, job(UNEVEN, tmp_path / "run", hooks, devices=2))
    for done_once in ("Has the kernel", "Report: "):
        assert done_once in first
        assert done_once not in second
    assert "The processes hold 0.04096, 0.04096 MB of the kernel." in first
    assert "The job's process 0 failed: ValueError" in first
    # Gloo waits only 30 s to connect, so it must do so before the processes can drift apart.
    assert first.rindex("[Gloo]") < first.index("Has the kernel")
    assert_same_table(ntk_vs_finite.load(tmp_path / "run").results, one_device, 1e-4)


def test_sigterm_ends_a_job_that_is_not_training_yet(tmp_path):
    code = (
        "import os, time, ntk_vs_finite.data\n"
        "ntk_vs_finite.data.load = lambda *_: (os.kill(os.getpid(), 15), time.sleep(5), exit(3))"
    )
    job_flags = f"--coordinator=127.0.0.1:{free_port()}", "--num_processes=1", "--process_id=0"
    process = start(*flags(SMALL, tmp_path / "run"), running_first(code, tmp_path), *job_flags)
    finish(process, -signal.SIGTERM)


def test_a_job_on_a_bucket_holds_it_loses_a_process_and_resumes(undisturbed, bucket, tmp_path):
    group = "run/checkpoints/variance_1.0/width_16/trained_0"

    def committed(kind):
        found = bucket.names(rf"{group}/{kind}_\d+/commit_success.txt")
        return sorted(found, key=lambda name: int(re.search(r"_(\d+)/commit", name)[1]))

    keys = PLAIN | {"finite.keep": "all"}
    second_hangs = "if jax.process_index(): print('Hangs', flush=True); threading.Event().wait()"
    hook = running_first(on_call("fields.save_measurement", 4, second_hangs), tmp_path)
    first, second = job(keys, "gs://bucket/run", hook)
    try:
        output = list(itertools.takewhile(lambda line: line != "Hangs\n", second.stdout))
        assert len(committed("state")) == 3, "".join(output)
        other = start("--workdir=gs://bucket/run", "--mode=report")
        assert "in use by another job" in finish(other, 1)
        # As when a machine goes down, the process that would give up the claim is gone too.
        for process in (*psutil.Process(first.pid).children(), second):
            process.kill()
        finish(second, -signal.SIGKILL)
        assert "The same command resumes" in finish(first, 1)
    finally:
        first.kill()
        second.kill()
    [claim] = bucket.names(r"run/\.claims/.*")
    bucket.backdate(claim, seconds=58)
    *_, whole, unfinished = committed("state")
    bucket.remove(unfinished)

    leader, _ = map(finish, job(keys, "gs://bucket/run", running_first(NO_REPORT, tmp_path)))
    step = re.search(r"state_(\d+)", whole)[1]
    assert f"resuming from step {step}." in leader
    assert "damaged" not in leader
    assert not bucket.names(r"run/\.claims/.*")
    table = pd.read_csv(io.BytesIO(bucket.read("run/results.csv")), dtype=dict(undisturbed.dtypes))
    assert_same_table(table, undisturbed, 1e-4)
    events = bucket.names("run/tensorboard/.*")
    assert [bucket.uploads[name] for name in events] == [1, 1]  # Each job leaves one file.
    assert all(b"objective" in bucket.read(name) for name in events)


def test_a_full_disk_then_sigkill_then_sigterm_lose_nothing(undisturbed, tmp_path, monkeypatch):
    """One run meets all three in turn, and each command resumes from what the last one left."""

    folder = tmp_path / "run"

    def train(code):
        return start(*flags(PLAIN, folder), running_first(code, tmp_path), "--mode=train")

    # The limit on a file's size would also cut short any bytecode that Python then wrote.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    # One array of a state takes 7,680 bytes, so the first state fails however Orbax packs them.
    fill = "resource.setrlimit(resource.RLIMIT_FSIZE, (5_000, 5_000))"
    output = finish(train(on_call("fields.save_state", 1, fill)), 1)
    assert re.search("Error: Could not write .*state_0.* room on the disk", output)
    assert "Traceback" not in output

    # Measurements and states are saved in turn, so the fourth checkpoint is the second state.
    kill = "os.kill(os.getpid(), signal.SIGKILL)"
    finish(train(on_call("ocp.PyTreeCheckpointHandler.finalize", 4, kill)), -signal.SIGKILL)
    assert list(folder.glob("checkpoints/*/*/*/state_*tmp*"))

    terminate = "os.kill(os.getpid(), signal.SIGTERM)"
    output = finish(train(on_call("fields.save_state", 2, terminate)), 143)
    step = re.search(r"saved at step (\d+)", output)[1]
    assert list(folder.glob(f"checkpoints/*/*/*/state_{step}"))
    assert int(step) not in set(undisturbed.step.dropna())  # It was between two measurements.
    assert_same_table(run(PLAIN, folder).results, undisturbed)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
@pytest.mark.parametrize(
    "keys",
    [
        {"model.kind": "cnn"},
        {"finite.optimizer": "flow"},
        {"finite.optimizer": "langevin", "finite.objective": "cross_entropy"},
    ],
    ids=["cnn", "flow", "langevin"],
)
def test_the_step_lowers_with_no_float64_and_no_traffic(platform, keys):
    setup = training_setup(keys | {"finite.members": 8})
    data = data_lib.load(settings(keys).data, images(6), images(4))
    here = Ensemble.build(setup, data, 1.5, 4, Devices.from_devices(jax.devices()))
    mesh = jax.sharding.AbstractMesh((4,), ("members",))
    pod = dataclasses.replace(here, devices=Devices(mesh), vectorized=True)
    task = jax.tree.map(np.asarray, here.shared)
    block = setup.eval_times.schedule(0.01).block(0, 10)
    traced = pod.training_program.trace(pod.abstract(), task, block)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "num_partitions = 4" in text
    assert "manual_computation" in text  # So the partitioner may add no traffic of its own.
    assert not re.search("f64|all_gather|all_reduce|all_to_all|collective_|reduce_scatter", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
