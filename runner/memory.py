"""How much memory a job's processes hold.

The limit is kept by polling, and by the peak that the kernel reports at exit. `RLIMIT_AS` would
break numpy and DuckDB at import.
"""

import contextlib
import glob
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import psutil

_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")


def exceeds(allowance: float) -> bool:
    """Whether this process's descendants hold over `allowance` bytes. Shared pages count once."""
    ours = psutil.Process()
    processes = set(_below(ours.pid)) if _LISTS_CHILDREN else ours.children(recursive=True)
    resident = _sizes(processes, lambda process: process.memory_info().rss)
    if sum(resident) <= allowance:
        return False
    # PSS is slow to read, and overcounts while processes that share pages exit. So read it twice.
    return max(resident) > allowance or all(
        sum(_sizes(processes, _share)) > allowance for _ in range(2)
    )


def peak(usage: resource.struct_rusage) -> int:
    """The most bytes that an exited process, or any one below it, ever held."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _below(parent: int) -> Iterator[psutil.Process]:
    """A process's descendants. Quicker than psutil, which reads every process on the machine."""
    pending = [parent]
    while pending:
        for listing in glob.glob(f"/proc/{pending.pop()}/task/*/children"):
            with contextlib.suppress(OSError, psutil.Error):  # the next poll sees what this misses
                children = [int(pid) for pid in Path(listing).read_text().split()]
                pending += children
                yield from map(psutil.Process, children)


def _share(process: psutil.Process) -> int:
    try:
        sizes = process.memory_full_info()
    except psutil.AccessDenied:
        return process.memory_info().rss
    return getattr(sizes, "pss", sizes.uss)  # only Linux divides shared pages


def _sizes(processes: Iterable[psutil.Process], size: Callable[[psutil.Process], int]) -> list[int]:
    sizes = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            sizes.append(size(process))
    return sizes
