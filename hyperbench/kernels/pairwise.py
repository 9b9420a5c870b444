"""The exact likelihood of the L² model and its gradient, by forward-backward on a trellis.

x is the vector of parameters. Float arrays are (n,), or (n, WIDTH) for several x in SIMD lanes: see `lanes`.
"""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import WIDTH, fused, if_above, like, load, log, store
from hyperbench.kernels.passes import Graph, Moves, backward, clear, forward, log_likelihood


class Events(NamedTuple):
    """What can happen next in each state: a trait is gained or, on a clock, the record is taken.

    A log rate is a sum over the state's traits, so the rate is the product of a factor for its first few traits and one
    for the others. Many states share each, so a table of them is small. It has a row for each such set of traits, and a
    column for each event. Row 0 holds ones, and entry [r, j] of any other is [parent[r], j] times exp x[factor[r, j]],
    where the parent lacks the set's highest trait. One more exp x is 1. A state that departs from the L² model has a
    row of its own.

    The events that the constraints allow in state k are column[ptr[k]:ptr[k + 1]], and its rows begin at the entries
    low[k] and high[k]. The rest are as in `Moves`: the edges of the trellis that are events. All are unsigned.
    """

    parent: Array
    factor: Array
    ptr: Array
    column: Array
    low: Array
    high: Array
    move_ptr: Array
    move_dst: Array
    move_column: Array
    node_state: Array


class Emissions(NamedTuple):
    """The parameters of the edges that are not events: n_steps step weights, then products of error chances.

    Product k multiplies the chances product_chances[product_ptr[k]:product_ptr[k + 1]] of `Noise.chances`. x ends
    with n_steps log step weights and then, if the errors are estimated, two logits.
    """

    n_steps: int
    estimate_errors: bool
    product_ptr: Array
    product_chances: Array


class Workspace(NamedTuple):
    exp_x: Array  # (len(x) + 1,)
    table: Array  # (entries,) of `Events`
    table_uses: Array  # (entries,)
    scale: Array  # (states,) one over the total rate
    leaving: Array  # (states,) how often each is expected to be left
    p: Array  # (parameters,) of the graph
    g: Array  # (parameters,)
    f: Array  # (nodes,)
    b: Array  # (nodes,)
    chances: Array  # (4,) as `Noise.chances`; the caller sets them unless they are estimated
    uses: Array  # (4,) the expected uses of each chance
    gradient: Array  # (len(x) + 1,) out: of the log-likelihood plus the log prior; the last is spare
    values: Array  # (2,) out: the log-likelihood, and the log prior of the step weights and error rates


class Lanes(NamedTuple):
    """Room for WIDTH arguments side by side."""

    x: Array
    weights: Array


@lean_kernel
def exponentials(x: Array, out: Array) -> None:
    """exp to a relative 1e-13 for |x| ≤ 30, as a series for x / 64 squared six times: libm has no lanes."""
    for i in range(len(x)):
        small, value = load(x, i) * (1 / 64), like(x, 1.0)
        for k in range(13, 0, -1):
            value = 1.0 + value * (small * (1 / k))
        for _ in range(6):
            value = value * value
        store(out, i, value)
    store(out, len(x), 1.0)


@lean_kernel
def _set_emissions(emissions: Emissions, x: Array, work: Workspace) -> None:
    """Step weights are a softmax, and an estimated error rate is half a logistic.

    Their prior is a flat Dirichlet, and uniform below one half.
    """
    exp_x, p, chances, n_steps = work.exp_x, work.p, work.chances, emissions.n_steps
    first = len(x) - n_steps - 2 * emissions.estimate_errors
    total, prior = like(p, 0.0), like(p, 0.0)
    for k in range(n_steps):
        total += load(exp_x, first + k)
        prior += load(x, first + k) - load(exp_x, first + k)
    for k in range(n_steps):
        store(p, k, load(exp_x, first + k) / total)
    for k in range(2 * emissions.estimate_errors):
        odds = load(exp_x, first + n_steps + k)
        store(chances, 2 * k, 0.5 * odds / (1.0 + odds))
        store(chances, 2 * k + 1, 1.0 - load(chances, 2 * k))
        prior += load(x, first + n_steps + k) - 2.0 * log(1.0 + odds)
    for k in range(len(emissions.product_ptr) - 1):
        product = like(p, 1.0)
        for i in range(emissions.product_ptr[k], emissions.product_ptr[k + 1]):
            product *= load(chances, emissions.product_chances[i])
        store(p, n_steps + k, product)
    store(work.values, 1, prior)


@lean_kernel
def _emission_gradient(emissions: Emissions, work: Workspace) -> None:
    """The gradient by the log step weights and the error logits, from their expected uses p · g, with their prior's."""
    exp_x, p, g, chances, uses, n_steps = work.exp_x, work.p, work.g, work.chances, work.uses, emissions.n_steps
    first = len(exp_x) - 1 - n_steps - 2 * emissions.estimate_errors
    total = like(p, 0.0)
    for k in range(n_steps):
        total += load(p, k) * load(g, k)
    for k in range(n_steps):
        residual = load(p, k) * (load(g, k) - total)
        store(work.gradient, first + k, residual + 1.0 - load(exp_x, first + k))
    if not emissions.estimate_errors:
        return
    clear(uses)
    for k in range(len(emissions.product_ptr) - 1):
        count = load(p, n_steps + k) * load(g, n_steps + k)
        for i in range(emissions.product_ptr[k], emissions.product_ptr[k + 1]):
            store(uses, emissions.product_chances[i], load(uses, emissions.product_chances[i]) + count)
    for k in range(2):
        rest = 1.0 / (1.0 + load(exp_x, first + n_steps + k))
        residual = load(uses, 2 * k) - load(uses, 2 * k + 1) * load(chances, 2 * k) / load(chances, 2 * k + 1)
        store(work.gradient, first + n_steps + k, 2.0 * rest - 1.0 + rest * residual)


@lean_kernel
def evaluate(
    events: Events,
    emissions: Emissions,
    graph: Graph,
    weights: Array,
    x: Array,
    work: Workspace,
    with_value: bool,
    with_gradient: bool,
) -> None:
    """Fill `work.values` and `work.gradient` for x, with (terms,) weights.

    An event's chance is its rate over the total of its state. After the two passes, ∂LL/∂log rate is its expected
    count less its chance times the count of all the state's events. That goes to both of its factors in the table, and
    from each row on to its parent.
    """
    parent, factor, ptr, column, low, high = events[:6]
    exp_x, table, uses, scale, leaving = work.exp_x, work.table, work.table_uses, work.scale, work.leaving
    moves = Moves(
        events.move_ptr, events.move_dst, events.move_column, events.node_state, low, high, table, scale, uses, leaving
    )
    width = factor.shape[1]
    exponentials(x, exp_x)
    for j in range(width):
        store(table, j, 1.0)
    for r in range(1, len(parent)):
        for j in range(width):
            store(table, r * width + j, load(table, parent[r] * width + j) * load(exp_x, factor[r, j]))
    for k in range(len(low)):
        total, first, second = like(table, 0.0), low[k], high[k]
        for e in range(ptr[k], ptr[k + 1]):
            total = fused(load(table, first + column[e]), load(table, second + column[e]), total)
        store(scale, k, if_above(total, 0.0, 1.0 / total, 0.0))
    _set_emissions(emissions, x, work)
    forward(graph, work.p, work.f, moves)
    if with_value:
        log_likelihood(graph, weights, work.f, work.values, 0)
    if not with_gradient:
        return
    clear(uses)
    backward(graph, work.p, weights, work.f, work.b, work.g, moves)
    for k in range(len(low)):
        per_rate, first, second = 0.0 - load(leaving, k) * load(scale, k), low[k], high[k]
        store(leaving, k, 0.0)
        for e in range(ptr[k], ptr[k + 1]):
            first_factor, second_factor = first + column[e], second + column[e]
            rate = load(table, first_factor) * load(table, second_factor)
            store(uses, first_factor, fused(per_rate, rate, load(uses, first_factor)))
            store(uses, second_factor, fused(per_rate, rate, load(uses, second_factor)))
    clear(work.gradient)
    for r in range(len(parent) - 1, 0, -1):
        for j in range(width):
            residual, inherited = load(uses, r * width + j), parent[r] * width + j
            store(uses, inherited, load(uses, inherited) + residual)
            store(work.gradient, factor[r, j], load(work.gradient, factor[r, j]) + residual)
    _emission_gradient(emissions, work)


@kernel
def evaluate_rows(
    events: Events, emissions: Emissions, graph: Graph, weights: Array, x: Array, work: Workspace, lanes: Lanes
) -> tuple[Array, Array]:
    """For (n, terms) weights and (n, size) x, WIDTH rows at a time: (n,) log posteriors and (n, size) gradients."""
    values, gradients = np.empty(len(x)), np.empty(x.shape)
    for first in range(0, len(x), WIDTH):
        for lane in range(WIDTH):
            row = min(first + lane, len(x) - 1)
            for i in range(x.shape[1]):
                lanes.x[i, lane] = x[row, i]
            for k in range(weights.shape[1]):
                lanes.weights[k, lane] = weights[row, k]
        evaluate(events, emissions, graph, lanes.weights, lanes.x, work, len(x) > 0, len(x) > 0)
        for lane in range(min(WIDTH, len(x) - first)):
            values[first + lane] = work.values[0, lane] + work.values[1, lane]
            for i in range(x.shape[1]):
                gradients[first + lane, i] = work.gradient[i, lane]
    return values, gradients
