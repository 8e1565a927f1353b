"""What this machine has to spare."""

import os
import pathlib
from collections.abc import Iterator

import psutil

_MEMBERSHIP = pathlib.Path("/proc/self/cgroup")
_CGROUPS = pathlib.Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Bytes that this process may still take, within the limits of its container or Slurm job."""
    rooms = (limit - used for limit, used in _cgroups())
    return max(0, min([psutil.virtual_memory().available, *rooms]))


def cores() -> int:
    """Those that it may run on. Only Linux ties a process to some."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cgroups() -> Iterator[tuple[int, int]]:
    """Each limit from this process's cgroup upwards, and its use. Slurm's is above the task."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, limit_file, counters = _CGROUPS, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):
            root, limit_file = _CGROUPS / "memory", "memory.limit_in_bytes"
            counters = ("total_rss", "total_shmem")
        else:
            continue
        own = pathlib.PurePath(name.lstrip("/"))
        for group in (own, *own.parents):
            if (limit := _read(root / group / limit_file)).isdigit():
                yield int(limit), _used(root / group, counters)


def _used(group: pathlib.Path, counters: tuple[str, ...]) -> int:
    """By all of the group's processes. Cached files do not count, since they give way."""
    stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    if not stat:
        return psutil.Process().memory_info().rss
    return sum(int(stat.get(counter, 0)) for counter in counters)


def _read(path: pathlib.Path) -> str:
    """Empty where the system has no such file, or hides it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
