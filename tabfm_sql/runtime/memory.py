"""How much of the host's memory this process may still take."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from tabfm_sql.errors import LimitError

UNCHECKED_BYTES = 10**8  # finding out how much is free takes too long to do for less

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")

# For cgroup v2 and v1: the folder, the limit, the use, and the file cache that the kernel can drop.
_CGROUP_FILES = {
    "": ("", "memory.max", "memory.current", ("inactive_file", "active_file")),
    "memory": (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_inactive_file", "total_active_file"),
    ),
}


def free_bytes() -> int:
    """The least of what the machine, the container and `ulimit` leave."""
    return max(0, min(psutil.virtual_memory().available, *_linux_headroom(), 2**63))


def require(needed: int, what: str, fix: str) -> None:
    """Refuses ``what`` if the host does not have the bytes that it needs."""
    if needed > UNCHECKED_BYTES:
        require_within(free_bytes(), needed, what, fix)


def require_within(free: int, needed: int, what: str, fix: str, kind: str = "memory") -> None:
    if needed > free:
        raise LimitError(
            f"{what} needs about {show_bytes(needed)} of {kind}, and {show_bytes(free)} is free. "
            f"{fix}."
        )


def keep_freed_blocks() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones for reuse.

    Until then it hands each batch's arrays back to the kernel, and faults them in again.
    """
    np.empty(31 << 20, np.uint8)


def return_freed_blocks() -> None:
    """glibc keeps what a thread has freed for that thread, which adds up over many threads."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def show_bytes(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _linux_headroom() -> Iterator[int]:
    if not OWN_CGROUPS.exists():
        return
    process = psutil.Process()
    used = process.memory_info()
    for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        mount, limit_file, use_file, droppable = _CGROUP_FILES[controller]
        own = Path(path.lstrip("/"))
        for folder in (CGROUP_ROOT / mount / level for level in (own, *own.parents)):
            try:
                limit = int((folder / limit_file).read_text())
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                in_use = int((folder / use_file).read_text())
            except (OSError, ValueError):  # no such level in this container, or 'max'
                continue
            yield limit - in_use + sum(int(stats.get(name, 0)) for name in droppable)
