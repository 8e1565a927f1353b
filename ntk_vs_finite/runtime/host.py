"""The memory and the cores of this machine that a run may use."""

import os
import pathlib
from collections.abc import Iterator

import psutil

_MEMBERSHIP = pathlib.Path("/proc/self/cgroup")
_CGROUPS = pathlib.Path("/sys/fs/cgroup")


def free_memory() -> int:
    """Returns the bytes that this process may still take, within its container's or job's limit."""
    headrooms = (limit - used for limit, used in _cgroups())
    return max(0, min([psutil.virtual_memory().available, *headrooms]))


def cores() -> int:
    """Returns the number of cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cgroups() -> Iterator[tuple[int, int]]:
    """Yields the memory limit and use, in bytes, of this process's cgroup and of its parents."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, limit_file, counters = _CGROUPS, "memory.max", ("anon", "shmem")
        elif "memory" in controllers.split(","):
            root, limit_file = _CGROUPS / "memory", "memory.limit_in_bytes"
            counters = ("total_rss", "total_shmem")
        else:
            continue
        own_group = pathlib.PurePath(name.lstrip("/"))
        for group in (own_group, *own_group.parents):
            if (limit := _read(root / group / limit_file)).isdigit():
                yield int(limit), _used(root / group, counters)


def _used(group: pathlib.Path, counters: tuple[str, ...]) -> int:
    """Returns the bytes that a cgroup's processes use, apart from cached files, which give way."""
    stat = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    if not stat:
        return psutil.Process().memory_info().rss
    return sum(int(stat.get(counter, 0)) for counter in counters)


def _read(path: pathlib.Path) -> str:
    """Returns a file's text, or nothing if the system lacks the file or hides it."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
