"""The forward-backward algorithm (Rabiner 1989, Proc. IEEE 77:257), on a graph whose edges go up in node number.

Every float array is (n,), or (n, WIDTH) for several problems in SIMD lanes: see `lanes`.
"""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import fused, if_above, larger, like, load, store, xlogy

LEAST_LIKELIHOOD = 1e-280  # backward passes divide by no less


class Graph(NamedTuple):
    """Edge e out of node s, for e in ptr[s]:ptr[s + 1], leads to dst[e] and weighs p[parameter[e]].

    Paths begin at `sources`, and the weight that arrives at ends[k] is the likelihood of term k. All are uint32.

    A long series would underflow, so it is rescaled at each visit. A row (first, stop, term) of `rescalings` says
    that nodes first:stop are divided by their sum on arrival, which is kept in node stop as a factor of that term.
    """

    ptr: Array
    dst: Array
    parameter: Array
    sources: Array
    ends: Array
    rescalings: Array


class Moves(NamedTuple):
    """Further edges of a graph, whose weights are worked out in passing, since so many would not fit in the cache.

    Edge e out of node s, for e in ptr[s]:ptr[s + 1], leads to dst[e]. With k = state[s], it weighs
    scale[k] · table[low[k] + column[e]] · table[high[k] + column[e]]. A backward pass adds its expected uses to `uses`
    at both of those places, and to leaving[k].
    """

    ptr: Array
    dst: Array
    column: Array
    state: Array
    low: Array
    high: Array
    table: Array
    scale: Array
    uses: Array
    leaving: Array


@lean_kernel
def clear(values: Array) -> None:
    for i in range(len(values)):
        store(values, i, 0.0)


@lean_kernel
def spread(ptr: Array, dst: Array, p: Array, mass: Array) -> None:
    """The forward pass with a weight for each edge: mass[t] += Σ mass[s] · p[s → t], in place, with p (edges,)."""
    for s in range(len(mass)):
        here = load(mass, s)
        for e in range(ptr[s], ptr[s + 1]):
            store(mass, dst[e], load(mass, dst[e]) + here * load(p, e))


@lean_kernel
def heaviest_chain(ptr: Array, dst: Array, gain: Array) -> float:
    """The largest sum of the (nodes,) `gain` along any path from node 0: gain[s] += max gain[t], in place."""
    for s in range(len(gain) - 1, -1, -1):
        best = 0.0
        for e in range(ptr[s], ptr[s + 1]):
            best = max(best, gain[dst[e]])
        gain[s] += best
    return float(gain[0])


@lean_kernel
def _divide(values: Array, first: int, stop: int, f: Array) -> None:
    """values[first:stop] /= f[stop], unless that is 0."""
    total = load(f, stop)
    scale = if_above(total, LEAST_LIKELIHOOD, 1.0 / total, 0.0)
    for s in range(first, stop):
        store(values, s, load(values, s) * scale)


@lean_kernel
def forward(graph: Graph, p: Array, f: Array, moves: Moves | None = None) -> None:
    """f[source] = 1 and f[t] = Σ f[s] · p[parameter of s → t], with p (parameters,) and f (nodes,)."""
    ptr, dst, parameter, rescalings = graph.ptr, graph.dst, graph.parameter, graph.rescalings
    clear(f)
    for source in graph.sources:
        store(f, source, 1.0)
    done = 0
    for r in range(len(rescalings) + 1):
        first = int(np.int64(rescalings[r, 0])) if r < len(rescalings) else len(f)
        for s in range(np.uint64(done), np.uint64(first)):
            here = load(f, s)
            for e in range(ptr[s], ptr[s + np.uint64(1)]):
                store(f, dst[e], load(f, dst[e]) + here * load(p, parameter[e]))
            if moves is not None:
                k = moves.state[s]
                low, high, scaled = moves.low[k], moves.high[k], here * load(moves.scale, k)
                for e in range(moves.ptr[s], moves.ptr[s + np.uint64(1)]):
                    rate = load(moves.table, low + moves.column[e]) * load(moves.table, high + moves.column[e])
                    store(f, moves.dst[e], fused(scaled, rate, load(f, moves.dst[e])))
        done = first
        if r < len(rescalings):
            stop = int(np.int64(rescalings[r, 1]))
            for t in range(first, stop):
                store(f, stop, load(f, stop) + load(f, t))
            _divide(f, first, stop, f)


@lean_kernel
def backward(graph: Graph, p: Array, weights: Array, f: Array, b: Array, g: Array, moves: Moves | None = None) -> None:
    """b[s] = Σ p · b[t], which is ∂LL/∂f, and g = ∂LL/∂p, for LL = Σ weights[k] · log likelihood of term k.

    f and b are (nodes,), p and g (parameters,), and weights (terms,). The expected uses of each parameter are p · g.
    """
    ptr, dst, parameter, ends, rescalings = graph.ptr, graph.dst, graph.parameter, graph.ends, graph.rescalings
    clear(g)
    for k in range(len(ends)):
        store(b, ends[k], load(weights, k) / larger(load(f, ends[k]), LEAST_LIKELIHOOD))
    done = len(f)
    for r in range(len(rescalings) - 1, -2, -1):
        first = int(np.int64(rescalings[r, 0])) if r >= 0 else 0
        for s in range(done - 1, first - 1, -1):
            node, after_node = np.uint64(s), np.uint64(s + 1)
            here, total, goes_on = load(f, s), like(f, 0.0), ptr[node] < ptr[after_node]
            if moves is not None and moves.ptr[node] < moves.ptr[after_node]:
                k, goes_on = moves.state[node], True
                low, high, scaled = moves.low[k], moves.high[k], here * load(moves.scale, k)
                for e in range(moves.ptr[node], moves.ptr[after_node]):
                    first_factor, second_factor = low + moves.column[e], high + moves.column[e]
                    onward = load(moves.table, first_factor) * load(moves.table, second_factor) * load(b, moves.dst[e])
                    total += onward
                    store(moves.uses, first_factor, fused(scaled, onward, load(moves.uses, first_factor)))
                    store(moves.uses, second_factor, fused(scaled, onward, load(moves.uses, second_factor)))
                store(moves.leaving, k, fused(scaled, total, load(moves.leaving, k)))
                total *= load(moves.scale, k)
            for e in range(ptr[node], ptr[after_node]):
                after, used = load(b, dst[e]), parameter[e]
                total += load(p, used) * after
                store(g, used, load(g, used) + here * after)
            if goes_on:
                store(b, s, total)
        done = first
        if r >= 0:
            _divide(b, first, int(np.int64(rescalings[r, 1])), f)


@lean_kernel
def log_likelihood(graph: Graph, weights: Array, f: Array, out: Array, at: int) -> None:
    """out[at] = Σ weights[k] · log likelihood of term k, from the f of a forward pass."""
    total = like(f, 0.0)
    for k in range(len(graph.ends)):
        total += xlogy(load(weights, k), load(f, graph.ends[k]))
    for r in range(len(graph.rescalings)):
        total += xlogy(load(weights, graph.rescalings[r, 2]), load(f, graph.rescalings[r, 1]))
    store(out, at, total)
