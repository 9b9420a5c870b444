"""The cores and memory that this process may use, and the machine and versions that a timing belongs to."""

import hashlib
import math
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import psutil
from threadpoolctl import ThreadpoolController

_LIBRARIES = ("hyperbench-evam", "numpy", "scipy", "numba", "emcee")
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# In cgroup versions 2 and 1: the limit, the usage, and the prefix of the statistics that include the groups below.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}


@cache
def describe() -> dict[str, Any]:
    """The host's name is kept only as a short hash, since reports get published."""
    model = _text(Path("/proc/cpuinfo")).partition("model name")[2].partition("\n")[0].strip("\t :")
    processor = model or platform.processor() or platform.machine()
    memory = min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])
    return {
        "name": f"{processor} #{hashlib.sha256(platform.node().encode()).hexdigest()[:4]}",
        "cores": usable_cores(),
        "memory_gb": round(memory / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions(),
    }


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control group and of those above it, in cgroup versions 1 and 2.

    A container's limits are at the top of what it can see, and a SLURM job's are on a group above its tasks' own.
    """
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top, below = _CGROUPS / controller if controllers else _CGROUPS, Path(group.lstrip("/"))
            yield from (top / part for part in (below, *below.parents))


def _text(path: Path) -> str:
    """Empty if there is no such file, as outside Linux or where a group sets no limit."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Each control group's limit and what it now holds, in bytes, less the cached files that the kernel can drop."""
    for group in _control_groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _text(group / limit_file)).isdigit():
                counts = dict(line.split()[:2] for line in _text(group / "memory.stat").splitlines())
                cached = sum(int(counts.get(f"{prefix}{name}", 0)) for name in ("active_file", "inactive_file"))
                yield int(limit), max(int(_text(group / usage_file) or 0) - cached, 0)


def available_memory() -> int:
    """The bytes that are free both on the machine and within the limits of a container or a cluster's job."""
    return max(min([psutil.virtual_memory().available, *(limit - held for limit, held in _memory_limits())]), 0)


def usable_cores() -> int:
    """Those that this process may run on, or fewer if a container or a cluster's job has a quota of processor time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        version_1 = [_text(group / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
        quota, period = _text(group / "cpu.max").split() or version_1
        if quota.isdigit():  # no quota is "max", or -1
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def overloaded() -> bool:
    """Whether more processes have lately wanted a core than there are cores."""
    return bool(psutil.getloadavg()[0] > (psutil.cpu_count() or 1))


@lru_cache(maxsize=1)
def _thread_pools(n_modules: int) -> Any:
    """Finding them takes as long as a small fit, and only an import brings a new one."""
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[object]:
    """Within it, linear algebra keeps to the calling thread. More would spoil timings, and spin on a busy machine."""
    return cast(AbstractContextManager[object], _thread_pools(len(sys.modules)).limit(limits=1))
