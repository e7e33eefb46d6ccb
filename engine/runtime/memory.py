"""The host memory that this process may use. This module does not import torch."""

from pathlib import Path

import psutil

GIB = 2**30
CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the container's limit if that is lower."""
    total_bytes = psutil.virtual_memory().total
    if CGROUP_MEMORY_LIMIT.exists() and (limit := CGROUP_MEMORY_LIMIT.read_text().strip()).isdigit():
        return min(total_bytes, int(limit))
    return total_bytes
