"""How many cores this process may really use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The cores that this process may run on, or its CPU quota if that is less."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    groups = {Path()}
    with suppress(OSError):
        for line in own.read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    for group in groups:
        v1 = [cgroups / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([cgroups / group / "cpu.max"], v1):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cores = min(cores, max(math.floor(quota / period), 1))
    return cores
