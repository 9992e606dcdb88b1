"""The room that this machine has."""

import math
import os
from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_CONTAINER_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def total_memory() -> int:
    """In bytes. Inside a container psutil sees the host, so the container's limit counts too."""
    total: int = psutil.virtual_memory().total
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        return min(total, int(limit))
    return total


def free_memory() -> int:
    free: int = psutil.virtual_memory().available
    return min(free, total_memory() - int(psutil.Process().memory_info().rss))


def usable_cores() -> int:
    """Those that the process may run on, and no more than a container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota, period = _CONTAINER_QUOTA.read_text().split() if _CONTAINER_QUOTA.exists() else ("", "")
    paid = math.ceil(int(quota) / int(period)) if quota.isdigit() else math.inf
    return int(min(cores or 1, paid))
