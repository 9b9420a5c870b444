"""The maximum-likelihood flow for complete snapshots, at any L, with a certificate."""

import time
from dataclasses import dataclass

import numpy as np

from hyperbench import memory, progress
from hyperbench.arrays import Array, distinct_rows, pack
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.passes import clear, heaviest_chain, spread
from hyperbench.likelihood.base import Trace
from hyperbench.models.flow import Flow

_FLOOR = 1e-40  # an edge that reached 0 could never grow back
_CERTIFY_EVERY = 8


@dataclass(frozen=True)
class Optimum:
    """The best possible log-likelihood lies between the trace's last and that plus `gap`."""

    flow: Flow
    gap: float
    trace: Trace


def certificate(ptr: Array, dst: Array, reach: Array, observed: Array, counts: Array) -> float:
    """An upper bound on the distance to the best log-likelihood. It overwrites `reach`.

    The log-likelihood is concave in the flow and its gradient is count / reach at each observed state, so
    no flow gains more than the heaviest chain's sum of that, less the number of records.
    """
    with np.errstate(divide="ignore"):
        gains = counts / reach[observed]
    reach[:] = 0
    reach[observed] = gains
    return max(heaviest_chain(ptr, dst, reach) - float(counts.sum()), 0.0)


def maximise_flow(snapshots: Array, gap: float, max_iterations: int, weights: Array | None = None) -> Optimum:
    """Accelerated EM on the Hasse diagram of the distinct rows of an (n, L) boolean array, with these weights."""
    begun = time.perf_counter()
    n_traits = snapshots.shape[1]
    keys = np.concatenate([pack(snapshots), pack(np.repeat([[False], [True]], n_traits, axis=1))])
    first, inverse = distinct_rows(keys)
    order = np.argsort(np.bitwise_count(keys[first]).sum(axis=1), kind="stable")
    keys, counts = keys[first[order]], np.bincount(inverse[:-2], weights, len(first))[order].astype(float)
    memory.require(len(keys) ** 2 / 8, f"comparing its {len(keys):,} distinct states")
    ptr, dst = _hasse_diagram(keys)
    degrees = np.diff(ptr)
    p = np.repeat(1 / np.maximum(degrees, 1), degrees)
    plain, status = p.copy(), np.array([-np.inf, np.inf])
    marks: list[tuple[int, float, float]] = []
    done = 0
    with progress.phase("Iterating", max_iterations, at_most=True) as step:
        while done < max_iterations and not status[1] <= gap:
            burst = min(1 + done // 3, 1 + 50_000_000 // len(dst), max_iterations - done)
            done += _accelerated_em(ptr, dst, counts, p, plain, status, gap, burst)
            step.done = done
            marks.append((done, time.perf_counter() - begun, status[0]))
    p = p if status[1] <= gap else plain
    reach = np.zeros(len(keys))
    reach[0] = 1
    spread(ptr, dst, p, reach)
    marks[-1] = (done, time.perf_counter() - begun, float(counts @ np.log(reach)))
    src = np.repeat(np.arange(len(keys)), degrees)
    flow = Flow(n_traits, keys, src, dst, reach[src] * p)
    return Optimum(flow, certificate(ptr, dst, reach, np.arange(len(keys)), counts), Trace(*np.transpose(marks)))


@kernel
def _hasse_diagram(keys: Array) -> tuple[Array, Array]:
    """Edges from each state to the least states above it. Keys are in order of size.

    above[s] is the bit set of the states above s. One already in it is not a least one, and is not tested.
    """
    n = len(keys)
    above = np.zeros((n, (n + 63) // 64), np.uint64)
    ptr, backwards = np.zeros(n + 1, np.uint32), [np.uint32(0) for _ in range(0)]
    for s in range(n - 1, -1, -1):
        for t in range(s + 1, n):
            bit = np.uint64(1) << np.uint64(t & 63)
            if above[s, t >> 6] & bit:
                continue
            outside = np.uint64(0)
            for word in range(keys.shape[1]):
                outside |= keys[s, word] & ~keys[t, word]
            if not outside:
                backwards.append(np.uint32(t))
                above[s, t >> 6] |= bit
                for word in range(t >> 6, above.shape[1]):
                    above[s, word] |= above[t, word]
        ptr[s] = len(backwards)
    dst = np.empty(len(backwards), np.uint32)
    for e in range(len(dst)):
        dst[e] = backwards[len(dst) - 1 - e]
    for s in range(n + 1):
        ptr[s] = len(dst) - ptr[s]
    return ptr, dst


@kernel
def _accelerated_em(
    ptr: Array, dst: Array, counts: Array, p: Array, plain: Array, status: Array, gap: float, budget: int
) -> int:
    """EM with momentum on the logarithms: p becomes new² / plain, where plain is the last EM update.

    When the likelihood falls, p restarts from `plain`, which cannot be worse than the best so far.
    status is (that best log-likelihood, the last certificate).
    """
    f, b = np.empty(len(counts)), np.empty(len(counts))
    n_records = 0.0
    for count in counts:
        n_records += count
    for done in range(1, budget + 1):
        clear(f)
        f[0] = 1
        spread(ptr, dst, p, f)
        value = 0.0
        for s in range(len(f)):
            value += counts[s] * np.log(f[s])
        if value < status[0] - 1e-13 * abs(status[0]):
            for e in range(len(p)):  # a slice would take a second to compile
                p[e] = plain[e]
            status[0] -= 1e-13 * abs(status[0])  # so that rounding cannot reject the restart too
            continue
        status[0] = value
        if done % _CERTIFY_EVERY == 1:
            for s in range(len(f)):
                b[s] = counts[s] / f[s]
            status[1] = heaviest_chain(ptr, dst, b) - n_records
            if status[1] <= gap:
                return done
        for s in range(len(f) - 1, -1, -1):
            ahead = 0.0
            for e in range(ptr[s], ptr[s + 1]):
                ahead += p[e] * b[dst[e]]
            b[s] = ahead + counts[s] / f[s]
            if ahead > 0:
                scale, total = 1 / ahead, 0.0
                for e in range(ptr[s], ptr[s + 1]):
                    new = max(p[e] * b[dst[e]] * scale, _FLOOR)
                    p[e], plain[e] = new * new / plain[e], new
                    total += p[e]
                scale = 1 / total
                for e in range(ptr[s], ptr[s + 1]):
                    p[e] = max(p[e] * scale, _FLOOR)
    return budget
