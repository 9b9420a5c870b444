"""What memory a fit may take, and what it took."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import psutil

from hyperbench.errors import TooLarge
from hyperbench.machine import available_memory

LIMIT_VARIABLE = "HYPERBENCH_MEMORY_MB"
_ALWAYS_FITS = 50e6


def budget() -> float:
    """Bytes that a fit may still allocate."""
    free = 0.9 * available_memory()
    if limit := os.environ.get(LIMIT_VARIABLE):
        return min(free, max(float(limit) * 1e6 - psutil.Process().memory_info().rss, 0))
    return free


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:.3g} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:.3g} MB"


def require(n_bytes: float, purpose: str) -> None:
    """Refuse an allocation that would not fit, before it is made."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := budget()):
        raise TooLarge(f"{purpose} would need about {size_text(n_bytes)} of memory, and {size_text(free)} is available")


def give_back() -> None:
    """Return freed memory to the system. glibc keeps tens of megabytes of it."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def reset_peak() -> float:
    """Start a new high-water mark, and return it. Only Linux can; elsewhere the mark is the process's."""
    give_back()
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return peak_mb()


def peak_mb() -> float:
    """The most resident memory, in 10^6 bytes, since `reset_peak`."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text(errors="replace")
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
