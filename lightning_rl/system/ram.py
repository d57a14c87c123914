"""How much memory this process uses, keeps, and may use."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. The second is as high as it can be set.
_MALLOC_OPTIONS = {-1: 512 << 20, -3: 32 << 20}


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's tensors to the system, only to fault them in again.

    On a virtual machine those faults can cost more than the update's arithmetic.
    """
    with suppress(OSError, AttributeError, TypeError):  # Another C library.
        for option, value in _MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


@contextmanager
def one_collection() -> Iterator[None]:
    """Collect garbage once, after a block that makes many lasting objects, and not all along."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect()
            gc.enable()


@contextmanager
def importing_torch() -> Iterator[None]:
    """Spare a command's imports from garbage collection, which takes a quarter of their time."""
    is_first = gc.isenabled() and "torch" not in sys.modules
    if is_first:
        gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
            gc.enable()


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def limit_bytes() -> int:
    """Return the machine's memory, or a container's or a job's limit if that is lower."""
    limits = [psutil.virtual_memory().total]
    for path in _cgroup_limits():
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limits() -> Iterator[Path]:
    """A limit may be set on any group above this process's own, as SLURM's is."""
    groups = [Path()]
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                own = Path(group.lstrip("/"))
                groups += [own, *own.parents]
    for folder in groups:
        yield _CGROUPS / folder / "memory.max"
        yield _CGROUPS / "memory" / folder / "memory.limit_in_bytes"
