"""The memory that a fit may take for kernel values, when its user has named no amount."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

USUAL = 200 * 2**20  # bytes: what all but the cache of rows keep to, and enough for most fits
UNNOTICED = 2**25  # bytes, for which asking the system would take longer than the fit
SHARE = 1 / 3  # of the free memory, so that the data, the model and other programs have room
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By a hierarchy's controllers: its folder, and the files of a group's limit and usage.
_HIERARCHIES = {
    "": ("", "memory.max", "memory.current", "inactive_file"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_CLAIMS: list[tuple[int, int]] = []  # of the fits that are running: the process, and the bytes
_LOCK = threading.Lock()


def free_memory() -> float:
    """Return the bytes that this process can take, within its container's and its own limits."""
    free = [psutil.virtual_memory().available, *_left_in_cgroups()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(limit - process.memory_info().vms)
    return float(min(free))


def _left_in_cgroups() -> Iterator[int]:
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controllers not in _HIERARCHIES:
            continue
        root, limit, usage, reclaimable = _HIERARCHIES[controllers]
        for group in (Path(own), *Path(own).parents):
            folder = CGROUPS / root / group.relative_to("/")
            with suppress(OSError, ValueError, KeyError):  # no such group here, or no limit
                left = int((folder / limit).read_text()) - int((folder / usage).read_text())
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield left + int(counts[reclaimable])


@contextmanager
def claimed_memory(wanted: float, share_of_machine: float) -> Iterator[int]:
    """Yield the bytes for a fit that could use so many, and keep other fits from counting on them.

    They are a power of two, so that small changes in the free memory leave a model as it is.
    """
    if wanted <= UNNOTICED:
        yield USUAL
        return
    free = free_memory()
    with _LOCK:
        free -= sum(size for process, size in _CLAIMS if process == os.getpid())
        allowed = max(SHARE * free * share_of_machine, min(SHARE * free, USUAL), UNNOTICED / 4)
        size = 2 ** int(math.log2(min(allowed, 2 * max(wanted, USUAL))))
        size = max(size, USUAL) if allowed >= USUAL else size
        _CLAIMS.append(claim := (os.getpid(), size))
    try:
        yield size
    finally:
        _CLAIMS.remove(claim)
