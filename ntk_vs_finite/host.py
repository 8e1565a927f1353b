"""What this machine has to spare."""

import pathlib

import psutil

_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    """Bytes that this process may still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return free if limit == "max" else min(free, int(limit) - psutil.Process().memory_info().rss)
