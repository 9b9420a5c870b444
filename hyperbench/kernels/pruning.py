"""Felsenstein's pruning algorithm (1981, J. Mol. Evol. 17:368) over all 2^L states, with its gradient.

A vector over the states is B = 2^L / 8 rows of eight SIMD lanes, so L is at least 3. Changing one of the first three
traits exchanges lanes, and changing another exchanges rows.

A branch of length t applies exp(Qt) = Σ_k w_k P^k, by uniformisation (Jensen's method): P = I + Q / Λ, and w is
Poisson(Λt).

A table of `moves` holds P in B (L + 1) rows: for each row of states, the chance that each trait changes, and then
the chance that none does.

Each branch has a list of the rows that count on it. Paths through any other are left out of the sums.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import (
    NO_DENORMALS,
    WIDTH,
    across,
    exchange_1,
    exchange_2,
    exchange_4,
    fused,
    if_above,
    like,
    load,
    log,
    store,
    swap_float_mode,
)

LANE_TRAITS = 3
_TAIL = 1e-10


class Nodes(NamedTuple):
    """For each node: its parent or -1; its row of `emissions`; and `Forest.crowded`.

    rows[first[node] : stop[node]] count at the node and on its branch. Those with fewer traits come first.
    vectors: (nodes · B, 8), with zeros in all other rows. log_scales: (nodes,), the log of the factor that each lacks.
    visits: (nodes, B), how often each row is expected to be entered on that branch, or to be where it begins.
    """

    parents: Array
    patterns: Array
    crowded: Array
    rows: Array
    first: Array
    stop: Array
    vectors: Array
    log_scales: Array
    visits: Array


class Workspace(NamedTuple):
    """partial_sums: ((most terms + 1) · B, 8). flow: (4 B, 8). poisson: (most terms + 1,).

    The first two hold zeros between one branch and the next, since a row that does not count is read as a neighbour.
    """

    partial_sums: Array
    flow: Array
    poisson: Array


def most_terms(span: float, n_traits: int) -> int:
    """A bound on the number of terms that a branch needs."""
    return int(span + 8 * math.sqrt(span) + n_traits + 20)


@lean_kernel
def begin(nodes: Nodes, which: Array, emissions: Array) -> None:
    """Set these nodes' vectors to their emissions, (patterns · B, 8). A crowded node's is in logs until `finish`."""
    n_rows = nodes.visits.shape[1]
    for node in which:
        nodes.log_scales[node] = 0
        for row in nodes.rows[nodes.first[node] : nodes.stop[node]]:
            emission = load(emissions, nodes.patterns[node] * n_rows + row)
            store(nodes.vectors, node * n_rows + row, log(emission) if nodes.crowded[node] else emission)


@lean_kernel
def absorb(nodes: Nodes, child: int, message: Array) -> None:
    """Multiply the parent's vector by the message's first B rows, and rescale it if it nears underflow or overflow."""
    node, vectors = nodes.parents[child], nodes.vectors
    rows, first = nodes.rows[nodes.first[node] : nodes.stop[node]], node * nodes.visits.shape[1]
    nodes.log_scales[node] += nodes.log_scales[child]
    if nodes.crowded[node]:
        for row in rows:
            store(vectors, first + row, load(vectors, first + row) + log(load(message, row)))
        return
    sums = like(vectors, 0.0)
    for row in rows:
        product = load(vectors, first + row) * load(message, row)
        store(vectors, first + row, product)
        sums += product
    total = across(sums)
    if not 1e-20 < total < 1e20:
        nodes.log_scales[node] += np.log(total)
        for row in rows:
            store(vectors, first + row, load(vectors, first + row) * (1 / total if total > 0 else 0.0))


@lean_kernel
def finish(nodes: Nodes, node: int) -> None:
    """Turn a crowded node's logs into numbers whose largest is 1."""
    rows, first, top = nodes.rows[nodes.first[node] : nodes.stop[node]], node * nodes.visits.shape[1], -1e300
    for row in rows:
        for lane in range(WIDTH):
            top = max(top, nodes.vectors[first + row, lane])
    for row in rows:
        for lane in range(WIDTH):
            nodes.vectors[first + row, lane] = math.exp(nodes.vectors[first + row, lane] - top)
    nodes.log_scales[node] += top


@lean_kernel
def add_by_pattern(nodes: Nodes, which: Array, sums: Array) -> None:
    """Add these nodes' vectors to the (patterns · B, 8) sums."""
    n_rows = nodes.visits.shape[1]
    for node in which:
        for row in nodes.rows[nodes.first[node] : nodes.stop[node]]:
            at = nodes.patterns[node] * n_rows + row
            store(sums, at, load(sums, at) + load(nodes.vectors, node * n_rows + row))


@lean_kernel
def clear(scratch: Array, rows: Array, n_rows: int, n_vectors: int) -> None:
    for k in range(n_vectors):
        for row in rows:
            store(scratch, k * n_rows + row, 0.0)


@lean_kernel
def _poisson(span: float, n_traits: int, weights: Array) -> int:
    """Fill w_0 … w_K and return K. However short the branch, K leaves room for every trait to change."""
    mode = int(span) if span > 100 else 0  # where exp(-span) would be too small to start from
    weights[mode] = math.exp(mode * math.log(span) - span - math.lgamma(mode + 1.0) if mode else -span)
    for k in range(mode, 0, -1):
        weights[k - 1] = weights[k] * k / span
    k = mode
    while span and k < len(weights) - 1 and (k < n_traits + 3 or weights[k] * span > _TAIL * (k + 1 - span)):
        weights[k + 1] = weights[k] * (span / (k + 1))
        k += 1
    return k


@lean_kernel
def _horner(
    moves: Array, n_traits: int, work: Workspace, vectors: Array, node: int, rows: Array, last: int, keep: int
) -> None:
    """h_K = w_K v and h_k = w_k v + P h_(k+1), for the node's vector v, so that h_0 = exp(Qt) v.

    h_k goes to place k & keep of `partial_sums`: with keep = -1 all stay, and with 1 only the last two.
    """
    n_rows, sums = 1 << (n_traits - LANE_TRAITS), work.partial_sums
    first = node * n_rows
    for row in rows:
        store(sums, (last & keep) * n_rows + row, load(vectors, first + row) * work.poisson[last])
    for k in range(last - 1, -1, -1):
        source, target, weight = ((k + 1) & keep) * n_rows, (k & keep) * n_rows, work.poisson[k]
        for row in rows:
            at, here = row * (n_traits + 1), load(sums, source + row)
            near = fused(load(moves, at + n_traits), here, load(vectors, first + row) * weight)
            near = fused(load(moves, at), exchange_1(here), near)
            near = fused(load(moves, at + 1), exchange_2(here), near)
            far = load(moves, at + 2) * exchange_4(here)
            for j in range(n_traits - LANE_TRAITS):
                far = fused(load(moves, at + LANE_TRAITS + j), load(sums, source + (row ^ (1 << j))), far)
            store(sums, target + row, near + far)


@lean_kernel
def upward(nodes: Nodes, which: Array, spans: Array, moves: Array, n_traits: int, work: Workspace) -> None:
    """v(node) = emission(node) ⊙ Π over its children of exp(Qt) v(child): the chance of all that lies below it.

    `which` nodes, from the last to the first, pass their messages on to their parents. spans: (nodes,), Λt.
    """
    mode = swap_float_mode(NO_DENORMALS)
    for k in range(len(which) - 1, -1, -1):
        node = which[k]
        if nodes.crowded[node]:
            finish(nodes, node)
        if nodes.parents[node] >= 0:
            rows = nodes.rows[nodes.first[node] : nodes.stop[node]]
            _horner(moves, n_traits, work, nodes.vectors, node, rows, _poisson(spans[node], n_traits, work.poisson), 1)
            absorb(nodes, node, work.partial_sums)
            clear(work.partial_sums, rows, nodes.visits.shape[1], 2)
    swap_float_mode(mode)


@lean_kernel
def _arrive(arrivals: Array, gradient: Array, at: int, source: Any, below: Any, total: Any) -> Any:
    """One term of Pᵀ u, added to `total`, and that move's term of the gradient."""
    store(gradient, at, fused(source, below, load(gradient, at)))
    return fused(load(arrivals, at), source, total)


@lean_kernel
def downward(
    nodes: Nodes,
    which: Array,
    spans: Array,
    moves: Array,
    arrivals: Array,
    n_traits: int,
    work: Workspace,
    gradient: Array,
) -> None:
    """Turn each v of `upward` into the node's posterior, given that its parent's already is, and add up the gradient.

    On a branch u_0 = posterior(parent) / h_0 and u_(k+1) = Pᵀ u_k. The child's posterior is v ⊙ Σ_k w_k u_k, the visits
    are Σ_k u_k ⊙ h_k, and the derivative of the log-likelihood by P[s, s'] is Σ_k u_k[s] h_(k+1)[s'].

    `arrivals` is Pᵀ, laid out as `moves`, and so is `gradient`.
    """
    mode = swap_float_mode(NO_DENORMALS)
    n_rows, vectors, sums, flow = nodes.visits.shape[1], nodes.vectors, work.partial_sums, work.flow
    reached, visited = 2 * n_rows, 3 * n_rows
    for node in which:
        parent, first, rows = nodes.parents[node], node * n_rows, nodes.rows[nodes.first[node] : nodes.stop[node]]
        if parent < 0:
            continue
        last = _poisson(spans[node], n_traits, work.poisson)
        _horner(moves, n_traits, work, vectors, node, rows, last, -1)
        for row in rows:
            message, start = load(sums, row), load(vectors, parent * n_rows + row)
            above = if_above(message, 0.0, start / message, 0.0)
            store(flow, row, above)
            store(flow, reached + row, above * work.poisson[0])
            store(flow, visited + row, start)
        for k in range(last):
            source, target, weight = (k & 1) * n_rows, (~k & 1) * n_rows, work.poisson[k + 1]
            for row in rows:
                at, here, below = row * (n_traits + 1), load(flow, source + row), load(sums, (k + 1) * n_rows + row)
                near = _arrive(arrivals, gradient, at + n_traits, here, below, like(flow, 0.0))
                near = _arrive(arrivals, gradient, at, exchange_1(here), below, near)
                near = _arrive(arrivals, gradient, at + 1, exchange_2(here), below, near)
                far = _arrive(arrivals, gradient, at + 2, exchange_4(here), below, like(flow, 0.0))
                for j in range(n_traits - LANE_TRAITS):
                    other = load(flow, source + (row ^ (1 << j)))
                    far = _arrive(arrivals, gradient, at + LANE_TRAITS + j, other, below, far)
                store(flow, target + row, near + far)
                store(flow, reached + row, fused(near + far, weight, load(flow, reached + row)))
                store(flow, visited + row, fused(near + far, below, load(flow, visited + row)))
                store(sums, (k + 1) * n_rows + row, 0.0)
        for row in rows:
            store(vectors, first + row, load(vectors, first + row) * load(flow, reached + row))
            nodes.visits[node, row] = across(load(flow, visited + row))
        clear(sums, rows, n_rows, 1)
        clear(flow, rows, n_rows, 2)
    swap_float_mode(mode)
