"""The memory that a cluster on this machine may use."""

import os
from pathlib import Path

# In a container, this holds the container's own limit.
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def usable_mib() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
    if limit != "max":
        memory = min(memory, int(limit))
    return memory >> 20
