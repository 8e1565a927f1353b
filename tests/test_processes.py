"""The command in processes of its own: devices, jobs, signals and a disk that takes no more."""

import dataclasses
import random
import re
import signal
import socket
import time

import jax
import numpy as np
import psutil
import pytest
from support import SMALL, assert_same_table, finish, flags, images, run, settings, start

import ntk_vs_finite
from ntk_vs_finite import data as data_lib
from ntk_vs_finite.finite import optimizers, schedule, sweep
from ntk_vs_finite.finite.devices import Devices

UNEVEN = SMALL | {"data.train_size": 997, "finite.members": 7, "finite.keep": "all"}
UNEVEN |= {"taus": (0.005, 0.02)}
LONG = SMALL | {"taus": (1, 10, 30, 100, 200, 300), "finite.max_tau": 300}


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    return run(UNEVEN, tmp_path_factory.mktemp("one")).results


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return run(LONG, tmp_path_factory.mktemp("undisturbed")).results


def job(keys, workdir, *more, devices):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        place = f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--num_processes=2"
    return [
        start(*flags(keys, workdir), *more, *place, f"--process_id={i}", devices=devices)
        for i in (0, 1)
    ]


def wait_for(folder, measurements, process):
    while len(list(folder.glob("checkpoints/*/*/*/measurement_*[0-9]"))) < measurements:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)


def test_four_devices_give_the_table_of_one(one_device, tmp_path):
    finish(start(*flags(UNEVEN | {"finite.measure": ()}, tmp_path), devices=4))
    four = ntk_vs_finite.load(tmp_path).results
    shared = one_device.merge(four[one_device.columns[:-2]])
    assert_same_table(four, shared, 1e-4)
    # One device then reads their parameters, to measure what they left out.
    assert_same_table(run(UNEVEN, tmp_path, mode="analyze").results, one_device, 1e-4)


def test_two_processes_give_the_table_of_one(one_device, tmp_path):
    first, second = map(finish, job(UNEVEN, tmp_path, devices=2))
    assert "Report: " in first
    assert "Report: " not in second
    assert_same_table(ntk_vs_finite.load(tmp_path).results, one_device, 1e-4)


def test_a_job_that_loses_a_process_ends_and_resumes(undisturbed, tmp_path):
    first, second = job(LONG, tmp_path, "--mode=train", devices=1)
    wait_for(tmp_path, 3, second)
    second.kill()
    finish(second, -signal.SIGKILL)
    assert "The same command resumes" in finish(first, 1)
    leader, _ = map(finish, job(LONG, tmp_path, "--mode=train", devices=1))
    assert "resuming from step" in leader
    assert_same_table(run(LONG, tmp_path, mode="analyze").results, undisturbed, 1e-4)


def test_sigkill_at_random_moments_loses_nothing(undisturbed, tmp_path):
    moments = random.Random(0)
    for measurements in (1, 3, 5):
        process = start(*flags(LONG, tmp_path), "--mode=train")
        wait_for(tmp_path, measurements, process)
        time.sleep(moments.uniform(0, 0.1))
        process.kill()
        finish(process, -signal.SIGKILL)
    assert_same_table(run(LONG, tmp_path).results, undisturbed)


def test_sigterm_saves_first(undisturbed, tmp_path):
    process = start(*flags(LONG, tmp_path), "--mode=train")
    wait_for(tmp_path, 5, process)
    process.terminate()
    step = re.search(r"saved at step (\d+)", finish(process, 143))[1]
    assert list(tmp_path.glob(f"checkpoints/*/*/*/state_{step}"))
    assert_same_table(run(LONG, tmp_path).results, undisturbed)


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux limits another process.")
def test_a_disk_that_takes_no_more_is_a_clear_error(undisturbed, tmp_path):
    process = start(*flags(LONG, tmp_path), "--mode=train")
    psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))
    output = finish(process, 1)
    assert re.search("Error: Could not write .*state_.* room on the disk", output)
    assert "Traceback" not in output
    assert_same_table(run(LONG, tmp_path).results, undisturbed)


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
    given = settings(keys | {"finite.members": 8})
    data = data_lib.load(given.data, images(6), images(4))
    here = sweep.ensemble(given, data, 1.5, 4, Devices.of(jax.devices()))
    mesh = jax.sharding.AbstractMesh((4,), ("members",))
    pod = dataclasses.replace(here, devices=Devices(mesh), together=True)
    task = jax.tree.map(np.asarray, here.task)
    block = optimizers.block(schedule.build(given, 0.01), 0, 10)
    traced = pod.stepper.trace(pod.abstract(), task, block)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "num_partitions = 4" in text
    assert "manual_computation" in text  # So the partitioner may add no traffic of its own.
    assert not re.search("f64|all_gather|all_reduce|all_to_all|collective_|reduce_scatter", text)
    products = re.findall(r"stablehlo\.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
