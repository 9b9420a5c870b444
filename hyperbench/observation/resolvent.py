"""Pruning over all 2^L states when each branch's length is 0 or exponential, in the layout of `kernels.pruning`.

An exponential length with mean μ turns exp(Qt) into the resolvent R = (I - μQ)⁻¹, and a branch that moves with the
chance p applies (1 - p) I + p R. R is applied by sweeps of successive over-relaxation (SOR). Without losses Q is
triangular, and one sweep is exact, whatever the length.

A table holds Q or Qᵀ in B (L + 1) rows: for each row of states, the rate of each trait's change, and then the total
rate of leaving.
"""

import math
from typing import NamedTuple

from hyperbench.arrays import Array
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import (
    NO_DENORMALS,
    absolute,
    across,
    any_below,
    exchange_1,
    exchange_2,
    exchange_4,
    fused,
    if_above,
    like,
    load,
    store,
    swap_float_mode,
)
from hyperbench.kernels.pruning import LANE_TRAITS, Nodes, absorb, clear, finish

_RELAXED_SWEEPS = 80  # over-relaxation may diverge, so after these a solve begins again without it


class Generator(NamedTuple):
    """table: Q or Qᵀ. backward: whether it is Q, whose sweeps must begin at the rows with the most traits.

    turnover: about the rate of changes in the long run, which is 0 without losses. It only tunes the sweeps.
    Sweeps stop once no entry changes by a share of `tolerance`, or after `most_sweeps`. With a tolerance of 0, each
    solve is told how many to make.
    """

    table: Array
    backward: bool
    n_traits: int
    turnover: float
    tolerance: float
    most_sweeps: int


class Branches(NamedTuple):
    """p and μ of the branch above each node.

    From node `first_twin` on, a branch's message m is the chance that a tip is passed over, and counts as 1 / (1 - m).
    sweeps: (2, nodes), how many the latest upward and downward passes took.
    """

    moving: Array
    means: Array
    first_twin: int
    sweeps: Array


@lean_kernel
def solve(generator: Generator, mean: float, given: Array, start: int, out: Array, rows: Array, n_sweeps: int) -> int:
    """x = (I - μQ)⁻¹ v, from x[s] = (v[s] + μ Σ_j Q[s, s ^ j] x[s ^ j]) / (1 + μ · the rate of leaving s).

    v begins at row `start` of `given`. x fills these rows of `out`, which must begin with B rows of zeros.
    It returns the number of sweeps, which is `n_sweeps` if the tolerance is 0.
    The factor of over-relaxation is Young's, for a Jacobi iteration that converges at the chance of one more change.
    """
    table, n_traits = generator.table, generator.n_traits
    ending, n_rounds = 1 / mean, LANE_TRAITS if generator.most_sweeps == 1 else 1
    factor = min(2 / (1 + math.sqrt(1 - (generator.turnover / (generator.turnover + ending)) ** 2)), 1.6)
    for sweep in range(generator.most_sweeps):
        if sweep == _RELAXED_SWEEPS:
            factor = 1.0
            clear(out, rows, 0, 1)
        changing = False
        for k in range(len(rows)):
            row = rows[len(rows) - 1 - k if generator.backward else k]
            at, far, old = row * (n_traits + 1), load(given, start + row) * ending, load(out, row)
            for j in range(n_traits - LANE_TRAITS):
                far = fused(load(table, at + LANE_TRAITS + j), load(out, row ^ (1 << j)), far)
            stay = 1.0 / (load(table, at + n_traits) + ending)
            new = old if sweep else far * stay
            for _ in range(n_rounds + (sweep > 0)):  # the lanes depend on each other
                near = fused(load(table, at + 1), exchange_2(new), load(table, at + 2) * exchange_4(new))
                new = (fused(load(table, at), exchange_1(new), far) + near) * stay
            store(out, row, fused(new - old, factor, old))
            changing |= any_below(new * generator.tolerance, absolute(new - old))
        if not changing or (generator.tolerance == 0 and sweep + 1 == n_sweeps):
            return sweep + 1
    return generator.most_sweeps


@lean_kernel
def upward(nodes: Nodes, which: Array, branches: Branches, moves: Generator, moved: Array, flow: Array) -> None:
    """As `kernels.pruning.upward`. `moved`, which is like the nodes' vectors, gets each R v."""
    mode = swap_float_mode(NO_DENORMALS)
    n_rows, vectors = nodes.visits.shape[1], nodes.vectors
    for k in range(len(which) - 1, -1, -1):
        node = which[k]
        if nodes.crowded[node]:
            finish(nodes, node)
        parent, first, p = nodes.parents[node], node * n_rows, branches.moving[node]
        if parent < 0:
            continue
        rows = nodes.rows[nodes.first[node] : nodes.stop[node]]
        sweeps = branches.sweeps[0, node]
        branches.sweeps[0, node] = solve(moves, branches.means[node], vectors, first, flow, rows, sweeps)
        for row in rows:
            store(moved, first + row, load(flow, row))
            store(flow, row, fused(load(flow, row), p, load(vectors, first + row) * (1 - p)))
        if node >= branches.first_twin:
            parents_rows = nodes.rows[nodes.first[parent] : nodes.stop[parent]]
            for row in parents_rows:
                store(flow, row, if_above(1.0, load(flow, row), 1.0 / (1.0 - load(flow, row)), 0.0))
            absorb(nodes, node, flow)
            clear(flow, parents_rows, n_rows, 1)
        else:
            absorb(nodes, node, flow)
        clear(flow, rows, n_rows, 1)
    swap_float_mode(mode)


@lean_kernel
def _add_product(gradient: Array, at: int, one: Array, other: Array) -> None:
    store(gradient, at, fused(one, other, load(gradient, at)))


@lean_kernel
def downward(
    nodes: Nodes,
    which: Array,
    branches: Branches,
    arrivals: Generator,
    moved: Array,
    slopes: Array,
    flow: Array,
    gradient: Array,
) -> None:
    """As `kernels.pruning.downward`, with the gradient by Q. `slopes` gets (2, nodes): that by log μ and p's log odds.

    On a branch with the message m = (1 - p) v + p R v, let a = posterior(parent) / m and y = Rᵀ a. The child's
    posterior is v ⊙ ((1 - p) a + p y). The derivative of the log-likelihood by Q[s, s'] is p μ y[s] (R v)[s'], that by
    log μ is p y · (R v - v), and that by the log odds is p (1 - p) a · (R v - v). A twin has 1 - m in place of m in a.
    """
    mode = swap_float_mode(NO_DENORMALS)
    n_traits, n_rows, vectors = arrivals.n_traits, nodes.visits.shape[1], nodes.vectors
    for node in which:
        parent, first, p, mean = nodes.parents[node], node * n_rows, branches.moving[node], branches.means[node]
        if parent < 0:
            continue
        rows = nodes.rows[nodes.first[node] : nodes.stop[node]]
        for row in rows:
            message = fused(load(moved, first + row), p, load(vectors, first + row) * (1 - p))
            message = message if node < branches.first_twin else 1.0 - message
            store(flow, n_rows + row, if_above(message, 0.0, load(vectors, parent * n_rows + row) / message, 0.0))
        branches.sweeps[1, node] = solve(arrivals, mean, flow, n_rows, flow, rows, branches.sweeps[1, node])
        by_mean = by_odds = like(flow, 0.0)
        for row in rows:
            above, reached = load(flow, n_rows + row), load(flow, row)
            below, after = load(vectors, first + row), load(moved, first + row)
            by_mean, by_odds = fused(reached, after - below, by_mean), fused(above, after - below, by_odds)
            store(vectors, first + row, below * fused(reached, p, above * (1 - p)))
            at, after = row * (n_traits + 1), after * (p * mean)
            visits = reached * after * (load(arrivals.table, at + n_traits) + 1 / mean)
            nodes.visits[node, row] = across(fused(above * below, 1 - p, visits))
            _add_product(gradient, at + n_traits, reached, after)
            _add_product(gradient, at, exchange_1(reached), after)
            _add_product(gradient, at + 1, exchange_2(reached), after)
            _add_product(gradient, at + 2, exchange_4(reached), after)
            for j in range(n_traits - LANE_TRAITS):
                _add_product(gradient, at + LANE_TRAITS + j, load(flow, row ^ (1 << j)), after)
        slopes[0, node], slopes[1, node] = p * across(by_mean), p * (1 - p) * across(by_odds)
        clear(flow, rows, n_rows, 1)
    swap_float_mode(mode)
