"""Pruning over all 2^L states when each branch's length is 0 or exponential, in the layout of `kernels.pruning`.

An exponential length with mean μ turns exp(Qt) into the resolvent R = (I - μQ)⁻¹, and a branch that moves with the
chance p applies (1 - p) I + p R. R is applied by sweeps of successive over-relaxation (SOR). Without losses Q is
triangular, and one sweep is exact, whatever the length.

A table holds Q or Qᵀ in B (L + 1) rows: for each row of states, the rate of each trait's change, and then the total
rate of leaving.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import (
    NO_DENORMALS,
    absolute,
    across,
    any_below,
    fused,
    if_above,
    like,
    load,
    log,
    store,
    swap_float_mode,
)
from hyperbench.kernels.pruning import LANE_TRAITS, _absorb, _change_0, _change_1, _change_2, _from_logs

_RELAXED_SWEEPS = 80  # over-relaxation may diverge, so after these a solve begins again without it


class Generator(NamedTuple):
    """table: Q or Qᵀ. order: the rows, in an order in which one sweep is exact if nothing is lost.

    turnover: about the rate of changes in the long run, which is 0 without losses. It only tunes the sweeps.
    Sweeps stop once no entry changes by a share of `tolerance`, or after `most_sweeps`. With a tolerance of 0, each
    solve is told how many to make.
    """

    table: Array
    order: Array
    n_traits: int
    turnover: float
    tolerance: float
    most_sweeps: int


class Branches(NamedTuple):
    """For each node: its parent or -1; p and μ of the branch above it; its row of `emissions`; `Forest.crowded`; and
    the bits that the number of a row may have if its states can lead to the records below the node.

    From node `first_divisor` on, a branch's message divides its parent's vector, and all of its terms are negated.
    sweeps: (2, nodes), how many the latest upward and downward passes took.
    """

    parents: Array
    moving: Array
    means: Array
    patterns: Array
    crowded: Array
    possible: Array
    first_divisor: int
    sweeps: Array


@cache
def rows_upward(n_rows: int) -> Array:
    """By their number of traits. Neighbours in this order are independent, so the processor overlaps them."""
    return np.array(sorted(range(n_rows), key=int.bit_count))


@lean_kernel
def solve(
    generator: Generator, mean: float, given: Array, start: int, out: Array, first: int, possible: int, n_sweeps: int
) -> int:
    """x = (I - μQ)⁻¹ v, from x[s] = (v[s] + μ Σ_j Q[s, s ^ j] x[s ^ j]) / (1 + μ · the rate of leaving s).

    v begins at row `start` of `given`, and x at row `first` of `out`. Only the `possible` rows of x are filled.
    It returns the number of sweeps, which is `n_sweeps` if the tolerance is 0.
    The factor of over-relaxation is Young's, for a Jacobi iteration that converges at the chance of one more change.
    """
    table, order, n_traits = generator.table, generator.order, generator.n_traits
    ending, n_rounds = 1 / mean, LANE_TRAITS + 1 if generator.most_sweeps == 1 else 2
    factor = min(2 / (1 + math.sqrt(1 - (generator.turnover / (generator.turnover + ending)) ** 2)), 1.6)
    for sweep in range(generator.most_sweeps):
        if sweep in (0, _RELAXED_SWEEPS):
            factor = 1.0 if sweep else factor
            for row in range(len(order)):
                store(out, first + row, 0.0)
        changing = False
        for row in order:
            if row & ~possible:
                continue
            at, far, old = row * (n_traits + 1), load(given, start + row) * ending, load(out, first + row)
            for j in range(n_traits - LANE_TRAITS):
                far = fused(load(table, at + LANE_TRAITS + j), load(out, first + (row ^ (1 << j))), far)
            stay, new = 1.0 / (load(table, at + n_traits) + ending), old
            for _ in range(n_rounds):  # the lanes depend on each other
                near = fused(load(table, at + 1), _change_1(new), load(table, at + 2) * _change_2(new))
                new = (fused(load(table, at), _change_0(new), far) + near) * stay
            store(out, first + row, fused(new - old, factor, old))
            changing |= any_below(new * generator.tolerance, absolute(new - old))
        if not changing or (generator.tolerance == 0 and sweep + 1 == n_sweeps):
            return sweep + 1
    return generator.most_sweeps


@kernel
def upward(branches: Branches, moves: Generator, emissions: Array, nodes: Array, moved: Array, flow: Array) -> Array:
    """As `kernels.pruning.upward`. `moved`, which is like `nodes`, gets each node's R v. flow is (2 B, 8)."""
    mode = swap_float_mode(NO_DENORMALS)
    n_nodes, n_rows = len(branches.parents), len(moves.order)
    log_scales, scratch = np.zeros(n_nodes), flow[n_rows:]
    for node in range(n_nodes):
        for row in range(n_rows):
            emission = load(emissions, branches.patterns[node] * n_rows + row)
            store(nodes, node * n_rows + row, log(emission) if branches.crowded[node] else emission)
    for node in range(n_nodes - 1, -1, -1):
        parent, first, p = branches.parents[node], node * n_rows, branches.moving[node]
        if branches.crowded[node]:
            log_scales[node] += _from_logs(nodes, first, n_rows)
        if parent < 0:
            continue
        mean, possible, sweeps = branches.means[node], branches.possible[node], branches.sweeps[0, node]
        branches.sweeps[0, node] = solve(moves, mean, nodes, first, moved, first, possible, sweeps)
        for row in range(n_rows):
            message = fused(load(moved, first + row), p, load(nodes, first + row) * (1 - p))
            store(flow, row, message if node < branches.first_divisor else if_above(message, 0.0, 1.0 / message, 0.0))
        log_scales[parent] += log_scales[node]
        if branches.crowded[parent]:
            for row in range(n_rows):
                store(nodes, parent * n_rows + row, load(nodes, parent * n_rows + row) + log(load(flow, row)))
        else:
            log_scales[parent] += np.log(_absorb(nodes, parent * n_rows, flow, n_rows, scratch))
    swap_float_mode(mode)
    return log_scales


@lean_kernel
def _add_product(gradient: Array, at: int, one: Array, other: Array) -> None:
    store(gradient, at, fused(one, other, load(gradient, at)))


@kernel
def downward(
    branches: Branches, arrivals: Generator, nodes: Array, moved: Array, flow: Array, gradient: Array, seen: Array
) -> Array:
    """As `kernels.pruning.downward`, with the gradient by Q. Returns (2, nodes): that by log μ, and by p's log odds.

    On a branch with the message m = (1 - p) v + p R v, let a = posterior(parent) / m and y = Rᵀ a. The child's
    posterior is v ⊙ ((1 - p) a + p y). The derivative of the log-likelihood by Q[s, s'] is p μ y[s] (R v)[s'], that by
    log μ is p y · (R v - v), and that by the log odds is p (1 - p) a · (R v - v).
    """
    mode = swap_float_mode(NO_DENORMALS)
    n_traits, n_rows, slopes = arrivals.n_traits, len(arrivals.order), np.zeros((2, len(branches.parents)))
    for node in range(len(branches.parents)):
        parent, first, p = branches.parents[node], node * n_rows, branches.moving[node]
        if parent >= 0:
            for row in range(n_rows):
                message = fused(load(moved, first + row), p, load(nodes, first + row) * (1 - p))
                store(flow, row, if_above(message, 0.0, load(nodes, parent * n_rows + row) / message, 0.0))
            mean, possible, sweeps = branches.means[node], branches.possible[node], branches.sweeps[1, node]
            branches.sweeps[1, node] = solve(arrivals, mean, flow, 0, flow, n_rows, possible, sweeps)
            by_mean = by_odds = like(flow, 0.0)
            signed = p if node < branches.first_divisor else -p
            for row in range(n_rows):
                if row & ~possible:
                    continue
                above, reached = load(flow, row), load(flow, n_rows + row)
                below, after = load(nodes, first + row), load(moved, first + row)
                by_mean, by_odds = fused(reached, after - below, by_mean), fused(above, after - below, by_odds)
                store(nodes, first + row, below * fused(reached, p, above * (1 - p)))
                at, after = row * (n_traits + 1), after * (signed * mean)
                _add_product(gradient, at + n_traits, reached, after)
                _add_product(gradient, at, _change_0(reached), after)
                _add_product(gradient, at + 1, _change_1(reached), after)
                _add_product(gradient, at + 2, _change_2(reached), after)
                for j in range(n_traits - LANE_TRAITS):
                    _add_product(gradient, at + LANE_TRAITS + j, load(flow, n_rows + (row ^ (1 << j))), after)
            slopes[0, node], slopes[1, node] = signed * across(by_mean), signed * (1 - p) * across(by_odds)
        for row in range(n_rows):
            at = branches.patterns[node] * n_rows + row
            store(seen, at, load(seen, at) + load(nodes, first + row))
    swap_float_mode(mode)
    return slopes
