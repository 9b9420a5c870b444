"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

import numpy as np
import pytest

import hyperbench


def peer(variable):
    return os.environ.get(variable) or pytest.skip(f"set {variable} to the peer's program")


class Usage(NamedTuple):
    seconds: float
    peak: int  # bytes
    processor_seconds: float


def whole_process(*arguments, python=sys.executable, **variables):
    """-P keeps this checkout off another version's path. The peak is at least the memory of the calling process."""
    begun = time.perf_counter()
    process = subprocess.Popen([python, "-P", *arguments], env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return Usage(time.perf_counter() - begun, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime)


def median(key, repeats, *arguments, **settings):
    """On one thread."""
    return float(np.median([hyperbench.fit(*arguments, jobs=1, **settings).summary[key] for _ in range(repeats)]))
