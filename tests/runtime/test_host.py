"""The memory that a container or a Slurm job leaves to a process."""

from unittest import mock

import pytest

from ntk_vs_finite.runtime import host

SLURM_V2 = {
    "cgroup": "0::/slurm/job_7/step_0/task_1",
    "slurm/job_7/step_0/task_1/memory.max": "max",
    "slurm/job_7/step_0/memory.max": "9000",
    "slurm/job_7/step_0/memory.stat": "anon 1000\nfile 3000\nshmem 0",
    "slurm/job_7/memory.max": "8000",
    "slurm/job_7/memory.stat": "anon 2500\nfile 3000\nshmem 500",
}
SLURM_V1 = {
    "cgroup": "5:cpu,cpuacct:/\n4:memory:/slurm/job_7/step_0\n0::/",
    "memory/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712",
    "memory/slurm/job_7/memory.limit_in_bytes": "8000",
    "memory/slurm/job_7/memory.stat": "rss 0\ntotal_rss 3000\ntotal_cache 4000",
}
CONTAINER = {"cgroup": "0::/", "memory.max": "8000", "memory.stat": "anon 3000"}


@pytest.mark.parametrize(
    ("files", "free"),
    [(SLURM_V2, 5000), (SLURM_V1, 5000), (CONTAINER, 5000), ({}, 20_000)],
    ids=["slurm-v2", "slurm-v1", "container", "none"],
)
def test_the_tightest_limit_counts_less_what_the_whole_job_uses(tmp_path, monkeypatch, files, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: mock.Mock(available=20_000))
    assert host.free_memory() == free
