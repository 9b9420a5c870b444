"""Forward and backward passes, and the Baum-Welch iteration built from them.

Every float array is (n,) or (n, WIDTH): see `lanes`. `lattice` is (ptr, dst, absent) and `circuit` is
(ptr, dst, parameter, sources, ends, tails), as `Trellis` describes them.
"""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.cube.compile import kernel
from hyperbench.cube.lanes import (
    NO_DENORMALS,
    absolute,
    fused,
    if_above,
    larger,
    like,
    load,
    log,
    store,
    swap_float_mode,
)

Arrays = tuple[Array, ...]
# Counts are scaled up by this, so that flushing to zero happens where gradual underflow would end.
COUNT_SCALE = 2.0**53
_LEAST_LIKELIHOOD = 1e-280


@kernel
def clear(values: Array) -> None:
    for i in range(len(values)):
        store(values, i, 0.0)


@kernel
def spread(ptr: Array, dst: Array, p: Array, mass: Array) -> None:
    """mass[t] += Σ mass[s] · p[s → t], in place over a graph whose edges go up."""
    for s in range(len(mass)):
        here = load(mass, s)
        for e in range(ptr[s], ptr[s + 1]):
            store(mass, dst[e], load(mass, dst[e]) + here * load(p, e))


@kernel
def heaviest_chain(ptr: Array, dst: Array, gain: Array) -> float:
    """The largest sum of `gain`, which it overwrites, along any path from node 0."""
    for s in range(len(gain) - 1, -1, -1):
        best = 0.0
        for e in range(ptr[s], ptr[s + 1]):
            best = max(best, gain[dst[e]])
        gain[s] += best
    return float(gain[0])


@kernel
def forward(circuit: Arrays, p: Array, f: Array) -> None:
    """f[source] = 1 and f[t] = Σ f[s] · p[parameter of s → t]; f[end] is then a term's likelihood."""
    ptr, dst, parameter, sources, _, _ = circuit
    clear(f)
    for s in sources:
        store(f, s, 1.0)
    for s in range(len(f)):
        here = load(f, s)
        for e in range(ptr[s], ptr[s + 1]):
            store(f, dst[e], load(f, dst[e]) + here * load(p, parameter[e]))


@kernel
def backward(circuit: Arrays, p: Array, weights: Array, f: Array, b: Array, g: Array) -> None:
    """b = ∂LL/∂f and g = ∂LL/∂p for LL = Σ weight · log f[end]. The expected counts are p · g."""
    ptr, dst, parameter, _, ends, _ = circuit
    clear(g)
    for r in range(len(ends)):
        store(b, ends[r], load(weights, r) / larger(load(f, ends[r]), _LEAST_LIKELIHOOD))
    for s in range(len(f) - 1, -1, -1):
        if ptr[s] < ptr[s + 1]:
            here, total = load(f, s), like(f, 0.0)
            for e in range(ptr[s], ptr[s + 1]):
                after, k = load(b, dst[e]), parameter[e]
                total += load(p, k) * after
                store(g, k, load(g, k) + here * after)
            store(b, s, total)


@kernel
def log_likelihood(ends: Array, stride: int, weights: Array, f: Array, out: Array, at: int) -> None:
    total = like(f, 0.0)
    for r in range(len(ends)):
        weight = load(weights, r)
        total += weight * log(if_above(weight, 0.0, load(f, stride * ends[r]), 1.0))
    store(out, at, total)


@kernel
def _snapshot_iteration(lattice: Arrays, ends: Array, work: Arrays, trace: Array, at: int) -> None:
    """One iteration on complete snapshots, in two passes over the edges and no other per-edge array.

    Up: f[t] = Σ f[s]·p and tail[t] = count[t] + Σ tail[s]·p. Down: b[s] = count[s] / f[s] + Σ p·b[t]
    replaces f[s], and the row of s is set in proportion to p · (f[s]·b[t] + tail[s]).
    f and tail alternate in one array: edges have power-of-two strides, which crowd the cache's sets.
    """
    ptr, dst, absent = lattice
    p, exits, weights, _, _, _, both, change, _ = work
    clear(both)
    store(both, 0, 1.0)
    for r in range(len(ends)):
        store(both, 2 * ends[r] + 1, load(weights, r))
    for s in range(len(exits)):
        reach, onward = load(both, 2 * s), load(both, 2 * s + 1)
        for e in range(ptr[s], ptr[s + 1]):
            t, a = 2 * dst[e], load(p, e)
            store(both, t, fused(reach, a, load(both, t)))
            store(both, t + 1, fused(onward, a, load(both, t + 1)))
    if len(trace):
        log_likelihood(ends, 2, weights, both, trace, at)
    moved = like(p, 0.0)
    r = len(ends) - 1
    for s in range(len(exits) - 1, -1, -1):
        reach, onward, ahead = load(both, 2 * s), load(both, 2 * s + 1), like(p, 0.0)
        back = np.uint64(ptr[s + 1])
        while back > ptr[s]:  # the nearest neighbour last, since its b has only just been stored
            back -= np.uint64(1)
            ahead = fused(load(p, back), load(both, 2 * dst[back]), ahead)
        total = reach * ahead + onward
        scale = if_above(total, 0.0, 1.0 / total, 0.0)
        by_data, by_tail = reach * scale, onward * scale
        reset = if_above(total, 0.0, 0.0, 1.0 / absent[s])
        row_moved = like(p, 0.0)
        for e in range(ptr[s], ptr[s + 1]):
            old = load(p, e)
            new = fused(old * load(both, 2 * dst[e]), by_data, fused(old, by_tail, reset))
            row_moved = larger(row_moved, absolute(new - old))
            store(p, e, new)
        n_exits = np.int64(absent[s]) - np.int64(ptr[s + 1] - ptr[s])
        if n_exits:
            old = load(exits, s)
            new = old * by_tail + reset * n_exits
            row_moved = larger(row_moved, absolute(new - old) * (1.0 / n_exits))
            store(exits, s, new)
        moved = larger(moved, row_moved)
        if r >= 0 and ends[r] == s:
            ahead += load(weights, r) / larger(reach, _LEAST_LIKELIHOOD)
            r -= 1
        store(both, 2 * s, ahead)
    store(change, 0, moved)


@kernel
def maximise(lattice: Arrays, work: Arrays, prior: Arrays) -> None:
    """Set each row in proportion to p · (g + tail) + strength · prior. With no count, it is the prior."""
    ptr, _, absent = lattice
    p, exits, _, _, _, g, tail, change, strength = work
    prior_edges, prior_exits = prior
    moved, kappa = like(p, 0.0), load(strength, 0)
    for s in range(len(exits)):
        onward = load(tail, s)
        total = kappa + onward * load(exits, s)
        for e in range(ptr[s], ptr[s + 1]):
            total += load(p, e) * (load(g, e) + onward)
        scale = if_above(total, 0.0, 1.0 / total, 0.0)
        by_prior = if_above(total, 0.0, kappa * scale, 1.0)
        row_moved = like(p, 0.0)
        for e in range(ptr[s], ptr[s + 1]):
            old = load(p, e)
            new = old * (load(g, e) + onward) * scale + by_prior * prior_edges[e]
            row_moved = larger(row_moved, absolute(new - old))
            store(p, e, new)
        n_exits = np.int64(absent[s]) - np.int64(ptr[s + 1] - ptr[s])
        if n_exits:
            old = load(exits, s)
            new = old * onward * scale + by_prior * prior_exits[s]
            row_moved = larger(row_moved, absolute(new - old) * (1.0 / n_exits))
            store(exits, s, new)
        moved = larger(moved, row_moved)
    store(change, 0, moved)


@kernel
def _circuit_iteration(lattice: Arrays, circuit: Arrays, work: Arrays, prior: Arrays, trace: Array, at: int) -> None:
    p, _, weights, f, b, g, tail, _, _ = work
    _, dst, parameter, _, ends, tails = circuit
    forward(circuit, p, f)
    if len(trace):
        log_likelihood(ends, 1, weights, f, trace, at)
    backward(circuit, p, weights, f, b, g)
    if len(tails):
        clear(tail)
        for i in range(len(tails)):
            e, node, state = tails[i, 0], tails[i, 1], tails[i, 2]
            store(tail, state, load(tail, state) + load(f, node) * load(p, parameter[e]) * load(b, dst[e]))
        spread(lattice[0], lattice[1], p, tail)
    maximise(lattice, work, prior)


@kernel
def iterate(
    lattice: Arrays, circuit: Arrays, work: Arrays, prior: Arrays, tolerances: Array, budget: int, trace: Array
) -> int:
    """Iterate until a lane moves by less than its tolerance, at most `budget` times; return how often.

    A circuit with no edges means complete snapshots, whose `ends` are states of the lattice. If `trace` has
    room, it gets the log-likelihood before each iteration.
    """
    mode = swap_float_mode(NO_DENORMALS)
    change = work[7].reshape(-1)
    done, stop = 0, False
    while done < budget and not stop:
        if len(circuit[1]):
            _circuit_iteration(lattice, circuit, work, prior, trace, done)
        else:
            _snapshot_iteration(lattice, circuit[4], work, trace, done)
        done += 1
        for lane in range(len(change)):
            stop |= change[lane] < tolerances[lane]
    swap_float_mode(mode)
    return done
