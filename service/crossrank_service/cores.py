"""How many cores this process may really use, and using them."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_MOST_THREADS = 16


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


def in_parallel[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """As `map`, on a thread for each core, with no more items in hand than threads."""
    if (threads := min(usable_cores(), _MOST_THREADS)) == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Out]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
