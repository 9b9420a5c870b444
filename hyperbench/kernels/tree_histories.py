"""Gibbs sampling of every change on a forest, at a cost that is polynomial in the traits.

Given the other traits' changes, trait j is a two-state process whose rates are constant between them (Rao & Teh 2013,
JMLR 14:3295). Over such a *segment* it has the generator

    M = [[-gain - rest₀, gain], [loss, -loss - rest₁]],

where rest is the total rate of the other traits' changes, without j and with it. Each gain of a trait k also weighs j's
presence by exp θ[j, k]. A segment of length t has the weights T = exp(Mt). On a branch whose length is exponential with
mean μ, only the order of the changes is kept, and the times are summed out: T = (I - μM)⁻¹ for each segment.

So j's whole history is drawn exactly: messages go up the forest, and states are drawn on the way down.
An *era* is the part of the forest between one change and the next ones, in which the state is the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import (
    WIDTH,
    absolute,
    across,
    any_below,
    if_above,
    larger,
    like,
    load,
    square_root,
    store,
)


class Shape(NamedTuple):
    """parents, crowded: (nodes,), as in `Forest`. A root's branch comes from the origin.

    recorded: (L, nodes). origin_log_odds: (L,), of one more trait at the origin, by how many others it has.
    fewest: (nodes,). A tip that was chosen for having so many traits is sampled only once it has them: with fewer, its
        branch, whose length must be random, surely moves and does not end.
    """

    parents: Array
    crowded: Array
    recorded: Array
    origin_log_odds: Array
    fewest: Array


class Lengths(NamedTuple):
    """Both are (nodes,). Where `moving` is 0, the branch is as long as `means` says.

    Any other has an exponential length of that mean with the chance `moving`, and otherwise no length.
    """

    means: Array
    moving: Array


class History(NamedTuple):
    """The changes above a node are first[node] to first[node + 1], in order, each at a `place` from 0 to 1 along it.

    On a branch of random length, the places mean something only after `draw_lengths`.
    """

    origin: Array
    first: Array
    trait: Array
    place: Array
    is_gain: Array


class Gates(NamedTuple):
    """The constraints. offsets: (L, L), added to θ.

    A state whose traits' `codes` xor to listed[k] has its rates multiplied by factors[k], and any other by the last
    row. Rows are padded to a multiple of `WIDTH` traits.
    """

    offsets: Array
    codes: Array
    listed: Array
    factors: Array


class Model(NamedTuple):
    """base_rates, losses: the rates of each trait. chances: [trait, recorded, true].

    factors: row 2k + 1 multiplies the gain rates when trait k is gained, and row 2k when it is lost. The same rows of
    `steps` are added to the indicators of the lacking traits. All that concerns gains is padded as in `Gates`.
    """

    base_rates: Array
    losses: Array
    chances: Array
    factors: Array
    steps: Array
    gates: Gates


class Proposals(NamedTuple):
    """For each trait, other rates to try with its history summed out, so that unseen changes do not pin them.

    paces: factors on `Model.base_rates`. losses, chances: as in `Model`.
    log_ratios: the prior's; -inf proposes nothing. accepted: gets whether each passed its Metropolis-Hastings test.
    """

    paces: Array
    losses: Array
    chances: Array
    log_ratios: Array
    accepted: Array


class Eras(NamedTuple):
    """A history's eras. Era 0 begins at the origin, and era e + 1 at change e.

    states, rates: (eras, L), with each trait's rate of gain, or 0 if it is there. leaving: (eras,), with the losses.
    sizes: (eras,), the numbers of traits.
    before: (changes,), the era that each ends. at_node: (nodes,), the era in which each lies.
    """

    states: Array
    rates: Array
    leaving: Array
    sizes: Array
    before: Array
    at_node: Array


class _Segments(NamedTuple):
    """The forest cut at the other traits' changes, from the top down. Segment 0 is the origin, and has no length.

    table: [s // WIDTH, column, s % WIDTH]. above: the segment before. change: the one that ends it, or -1 for a node.
    crowded: as in `Forest`. of_node: (nodes,), the segment that ends at each.
    """

    table: Array
    above: Array
    change: Array
    crowded: Array
    of_node: Array


# Columns of `_Segments.table`. SHORT is by how many the other traits fall short of `Shape.fewest`. TIME and MOVING are
# as in `Lengths`, and WHOLE says that the segment is all of its branch. SEEN weighs j's state at the segment's end.
GAIN, REST_0, REST_1, SHORT, TIME, MOVING, WHOLE, SEEN_0, SEEN_1, N_COLUMNS = range(10)
# Columns of the table of weights. STILL is the part of T[s, s] that surely has no change. LEAVE is as in `_timed`.
T00, T01, T10, T11, STILL_0, STILL_1, LEAVE_0, LEAVE_1, N_WEIGHTS = range(9)
_BITS, _LANE = WIDTH.bit_length() - 1, WIDTH - 1  # s >> _BITS and s & _LANE are quicker than a signed division
# A record that cannot be wrong counts as wrong with this chance, so that what the others say of it is not lost.
_NEVER = 1e-30
# The weight of a chosen tip with too few traits. With 0, a chain that starts with no changes could not get going.
_TOO_FEW = 1e-9


@kernel
def chances_of(error_rates: Array) -> Array:
    """`Model.chances`, from (2, L) error rates."""
    chances = np.ones((error_rates.shape[1], 3, 2))
    for j in range(len(chances)):
        for true in range(2):
            chances[j, true, true] = 1 - error_rates[true, j]
            chances[j, 1 - true, true] = max(error_rates[true, j], _NEVER)
    return chances


@kernel
def model_of(theta: Array, losses: Array, error_rates: Array, gates: Gates) -> Model:
    """theta: (L, L). losses: (L,). error_rates: (2, L)."""
    n, padded = len(theta), gates.factors.shape[1]
    base_rates, factors, steps = np.zeros(padded), np.ones((2 * n, padded)), np.zeros((2 * n, padded))
    for k in range(n):
        for j in range(n):
            factor = math.exp(theta[k, j] + gates.offsets[k, j])
            if j == k:
                base_rates[j], steps[2 * k, k], steps[2 * k + 1, k] = factor, 1, -1
            else:
                factors[2 * k, j], factors[2 * k + 1, j] = 1 / factor, factor
    return Model(base_rates, losses, chances_of(error_rates), factors, steps, gates)


@lean_kernel
def _gate(listed: Array, code: int) -> int:
    """The row of `Gates.factors` for the state with this code."""
    for k in range(len(listed)):
        if listed[k] == code:
            return k
    return len(listed)


@kernel
def _cut(shape: Shape, lengths: Lengths, history: History, j: int, room: Array) -> _Segments:
    """Trait j's segments, with their TIME, MOVING and WHOLE, and with SHORT as if there were no other trait."""
    n_nodes, size = len(shape.parents), 1 + len(shape.parents)
    for k in history.trait:
        size += k != j
    table = room[: (size + WIDTH - 1) // WIDTH * N_COLUMNS].reshape(-1, N_COLUMNS, WIDTH)
    for column in range(N_COLUMNS):
        for lane in range(WIDTH):
            table[0, column, lane] = table[-1, column, lane] = 0
    above, change, of_node = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(n_nodes, np.int64)
    crowded, s, n_roots = np.zeros(size, np.bool_), 1, 0
    above[0] = change[0] = -1
    for node in range(n_nodes):
        parent, mean, moving, begin = shape.parents[node], lengths.means[node], lengths.moving[node], 0.0
        above[s], n_roots = 0 if parent < 0 else of_node[parent], n_roots + (parent < 0)
        top = s
        for e in range(history.first[node], history.first[node + 1]):
            if history.trait[e] != j:
                end, block, lane = 1.0 if moving else history.place[e], s >> _BITS, s & _LANE
                table[block, TIME, lane], table[block, MOVING, lane] = (end - begin) * mean, moving
                table[block, SHORT, lane], table[block, WHOLE, lane] = shape.fewest[node], 0
                change[s], above[s + 1], s = e, s, s + 1
                moving, begin = (1.0, 0.0) if moving else (0.0, end)
        block, lane = s >> _BITS, s & _LANE
        table[block, TIME, lane], table[block, MOVING, lane] = (1 - begin) * mean, moving
        table[block, SHORT, lane], table[block, WHOLE, lane] = shape.fewest[node], s == top
        change[s], crowded[s], of_node[node], s = -1, shape.crowded[node], s, s + 1
    crowded[0] = n_roots > 1
    return _Segments(table, above, change, crowded, of_node)


@kernel
def _add_rates(segments: _Segments, history: History, model: Model, j: int, influential: bool, room: Array) -> None:
    """Fill in GAIN, REST, SHORT and SEEN. An era's rates are those of the era before it, changed as in `rates.flip`.

    Unless j is `influential`, REST is left at 0, which spares the work on the other traits' rates. That is right
    where lengths are fixed, since only the difference between the two counts there.
    """
    table, gates, n_rows = segments.table, model.gates, len(model.base_rates) // WIDTH
    low, high = (0, n_rows) if influential else (j // WIDTH, j // WIDTH + 1)
    n_eras, size = len(segments.above) - len(segments.of_node), high - low
    rates, lacking = room[: n_eras * size], room[n_eras * size :]
    factors, steps = model.factors.reshape(-1, WIDTH), model.steps.reshape(-1, WIDTH)
    gating, base_rates = gates.factors.reshape(-1, WIDTH), model.base_rates.reshape(-1, WIDTH)
    codes, losing, era_after = np.zeros(n_eras, np.int64), np.zeros(n_eras), np.empty(len(segments.above), np.int64)
    of_era, own, without, with_j = np.zeros((n_eras, 4)), j // WIDTH - low, 0, 0
    for row in range(size):
        store(rates, row, load(base_rates, low + row))
        store(lacking, row, 1.0)
    lacking[own, j % WIDTH] = 0
    for k in range(len(history.origin)):
        if history.origin[k] and k != j:
            codes[0], losing[0] = codes[0] ^ gates.codes[k], losing[0] + model.losses[k]
            of_era[0, SHORT] -= 1
            for row in range(size):
                at = (2 * k + 1) * n_rows + low + row
                store(rates, row, load(rates, row) * load(factors, at))
                store(lacking, row, load(lacking, row) + load(steps, at))
    new, gated = 0, len(gates.listed) > 0
    for s in range(len(segments.above)):
        e, era = segments.change[s], era_after[segments.above[s]] if s else 0
        era_after[s], short = era, table[s >> _BITS, SHORT, s & _LANE] + of_era[era, SHORT]
        table[s >> _BITS, SHORT, s & _LANE] = short
        table[s >> _BITS, SEEN_0, s & _LANE] = _TOO_FEW if short > 0 and e < 0 else 1.0
        table[s >> _BITS, SEEN_1, s & _LANE] = _TOO_FEW if short > 1 else 1.0
        if e >= 0:
            k, is_gain, new = history.trait[e], history.is_gain[e], new + 1
            codes[new], era_after[s] = codes[era] ^ gates.codes[k], new
            losing[new] = losing[era] + (2 * is_gain - 1) * model.losses[k]
            of_era[new, SHORT] = of_era[era, SHORT] - (2 * is_gain - 1)
            for row in range(size):
                at = (2 * k + is_gain) * n_rows + low + row
                store(rates, new * size + row, load(rates, era * size + row) * load(factors, at))
                store(lacking, new * size + row, load(lacking, era * size + row) + load(steps, at))
            table[s >> _BITS, SEEN_1, s & _LANE] = model.factors[2 * j + 1, k] if is_gain else 1
            if gated and is_gain:
                table[s >> _BITS, SEEN_0, s & _LANE] *= gates.factors[_gate(gates.listed, codes[era]), k]
                table[s >> _BITS, SEEN_1, s & _LANE] *= gates.factors[
                    _gate(gates.listed, codes[era] ^ gates.codes[j]), k
                ]
        if e >= 0 or s == 0:
            if gated:
                without, with_j = _gate(gates.listed, codes[new]), _gate(gates.listed, codes[new] ^ gates.codes[j])
            of_era[new, GAIN] = rates[new * size + own, j % WIDTH] * gates.factors[without, j]
            if influential:
                rest_0 = rest_1 = like(rates, 0.0)
                for row in range(size):
                    others = load(rates, new * size + row) * load(lacking, new * size + row)
                    rest_0 += others * load(gating, without * size + row)
                    rest_1 += others * load(gating, with_j * size + row) * load(factors, (2 * j + 1) * size + row)
                of_era[new, REST_0], of_era[new, REST_1] = across(rest_0) + losing[new], across(rest_1) + losing[new]
        for column in range(3):
            table[s >> _BITS, column, s & _LANE] = of_era[era, column]


@lean_kernel
def _timed(table: Array, at: int, pace: float, loss: float, weights: Array, to: int) -> Any:
    """T = exp(Mt) / exp(λt) for a row of segments, where λ is M's larger eigenvalue. Returns (λ + rest₀) t.

    Between given ends, the process is the two-state chain that leaves s at the rate LEAVE = λ - M[s, s]. That chain
    forgets its state at the sum of the two rates, and STILL is the chance that it never does.
    """
    gain, t = pace * load(table, at + GAIN), if_above(load(table, at + MOVING), 0.0, 0.0, load(table, at + TIME))
    half = (loss + load(table, at + REST_1) - load(table, at + REST_0) - gain) / 2
    large = larger(square_root(half * half + gain * loss) + absolute(half), 1e-30)
    small = gain * loss / large
    leave_0, leave_1 = if_above(half, 0.0, small, large), if_above(half, 0.0, large, small)
    # exp(-x) and 1 - exp(-x), each to a small relative error, from a series at x / 1024 that is squared ten times.
    x = (small + large) * t
    x = if_above(x, 200.0, 200.0, x) * (1 / 1024)
    moved = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720))))))
    kept = 1 - moved
    for _ in range(10):
        moved, kept = moved * (1 + kept), kept * kept
    moved = moved / (small + large)
    store(weights, to + T00, kept + leave_1 * moved)
    store(weights, to + T01, gain * moved)
    store(weights, to + T10, loss * moved)
    store(weights, to + T11, kept + leave_0 * moved)
    store(weights, to + STILL_0, kept)
    store(weights, to + STILL_1, kept)
    store(weights, to + LEAVE_0, leave_0)
    store(weights, to + LEAVE_1, leave_1)
    return (leave_0 - gain) * t


@lean_kernel
def _exponential(table: Array, at: int, pace: float, loss: float, weights: Array, to: int) -> None:
    """T = (1 - moving) I + moving (I - μM)⁻¹, for those of a row of segments whose length is random.

    LEAVE is the chance that j's change is the next event in state s, before any other's and the branch's end.
    """
    mean, moving, short = load(table, at + TIME), load(table, at + MOVING), load(table, at + SHORT)
    gains, losses = mean * pace * load(table, at + GAIN), mean * loss
    moving_0, moving_1 = if_above(short, 0.0, 1.0, moving), if_above(short, 1.0, 1.0, moving)
    ends_0 = if_above(short, 0.0, 0.0, 1.0) + mean * load(table, at + REST_0)
    ends_1 = if_above(short, 1.0, 0.0, 1.0) + mean * load(table, at + REST_1)
    all_0, all_1 = ends_0 + gains, ends_1 + losses
    share, per_0, per_1 = 1 / (ends_0 * all_1 + gains * ends_1), 1 / all_0, 1 / all_1
    still_0, still_1 = (1 - moving_0) * load(table, at + WHOLE), (1 - moving_1) * load(table, at + WHOLE)
    values = (
        still_0 + moving_0 * all_1 * share,
        moving_0 * gains * share,
        moving_1 * losses * share,
        still_1 + moving_1 * all_0 * share,
        still_0 + moving_0 * per_0,
        still_1 + moving_1 * per_1,
        gains * per_0,
        losses * per_1,
    )
    for column in range(N_WEIGHTS):
        store(weights, to + column, if_above(moving, 0.0, values[column], load(weights, to + column)))


@kernel
def _upward(
    segments: _Segments, recorded: Array, origin_odds: float, pace: float, loss: float, chances: Array, room: Array
) -> tuple[float, Array, Array]:
    """Felsenstein's pruning for one trait: the message at a segment's start is T · (the message at its end).

    Returns the log-likelihood of all else with its history summed out, but for a constant; the table of weights, laid
    out as `_Segments.table`; and the (segments, 2) messages at their ends.
    """
    table, above, crowded = segments.table, segments.above, segments.crowded
    rows, weight_rows = table.reshape(-1, WIDTH), room[: len(table) * N_WEIGHTS]
    weights, messages = weight_rows.reshape(-1, N_WEIGHTS, WIDTH), room[len(weight_rows) :].reshape(-1, 2)[: len(above)]
    exponents, zero = like(rows, 0.0), like(rows, 0.0)
    for block in range(len(table)):
        at, to = block * N_COLUMNS, block * N_WEIGHTS
        if any_below(load(rows, at + MOVING), like(rows, 1e-300)):
            exponents += _timed(rows, at, pace, loss, weight_rows, to)
        if any_below(zero, load(rows, at + MOVING)):
            _exponential(rows, at, pace, loss, weight_rows, to)
    for s in range(len(above)):
        messages[s, 0], messages[s, 1] = table[s >> _BITS, SEEN_0, s & _LANE], table[s >> _BITS, SEEN_1, s & _LANE]
    for node, s in enumerate(segments.of_node):
        m0, m1 = messages[s, 0] * chances[recorded[node], 0], messages[s, 1] * chances[recorded[node], 1]
        messages[s, 0], messages[s, 1] = (np.log(m0), np.log(m1)) if crowded[s] else (m0, m1)
    messages[0, 0], messages[0, 1] = (0.0, np.log(origin_odds)) if crowded[0] else (1.0, origin_odds)
    total = across(exponents)
    for s in range(len(above) - 1, -1, -1):
        m0, m1 = messages[s, 0], messages[s, 1]
        if crowded[s]:
            top = max(m0, m1)
            m0, m1, total = math.exp(m0 - top), math.exp(m1 - top), total + top
            messages[s, 0], messages[s, 1] = m0, m1
        up_0 = weights[s >> _BITS, T00, s & _LANE] * m0 + weights[s >> _BITS, T01, s & _LANE] * m1
        up_1 = weights[s >> _BITS, T10, s & _LANE] * m0 + weights[s >> _BITS, T11, s & _LANE] * m1
        norm = up_0 + up_1
        if norm < 1e-20 or norm > 1e20 or s == 0:
            up_0, up_1, total = up_0 / norm, up_1 / norm, total + np.log(norm)
        if s and crowded[above[s]]:
            messages[above[s], 0] += np.log(up_0)
            messages[above[s], 1] += np.log(up_1)
        elif s:
            messages[above[s], 0] *= up_0
            messages[above[s], 1] *= up_1
    return total, weights, messages


@kernel
def _add_marginals(
    segments: _Segments, weights: Array, messages: Array, recorded: Array, chances: Array, sums: Array
) -> None:
    """Add to (2, nodes) sums each node's chance of the trait, and 1 / P(what was recorded of it | all else).

    Both are given the other traits' histories. The second is the posterior mean of 1 / chances[recorded, true].
    """
    shares = np.empty((len(messages), 2))
    shares[0, 0], shares[0, 1] = messages[0, 0], messages[0, 1]
    for s in range(1, len(messages)):
        m0, m1, block, lane = messages[s, 0], messages[s, 1], s >> _BITS, s & _LANE
        t00, t01 = weights[block, T00, lane] * m0, weights[block, T01, lane] * m1
        t10, t11 = weights[block, T10, lane] * m0, weights[block, T11, lane] * m1
        from_0 = shares[segments.above[s], 0] / (t00 + t01 + 1e-280)
        from_1 = shares[segments.above[s], 1] / (t10 + t11 + 1e-280)
        shares[s, 0], shares[s, 1] = from_0 * t00 + from_1 * t10, from_0 * t01 + from_1 * t11
    norm = 1 / (messages[0, 0] + messages[0, 1])
    for node, s in enumerate(segments.of_node):
        sums[0, node] += norm * shares[s, 1]
        sums[1, node] += norm * (shares[s, 0] / chances[recorded[node], 0] + shares[s, 1] / chances[recorded[node], 1])


@kernel
def _downward(
    segments: _Segments, weights: Array, messages: Array, rng: np.random.Generator
) -> tuple[bool, list[tuple[int, float, bool]]]:
    """Draw the trait's state at the origin, and its changes: each a segment, a share of it, and whether it is a gain.

    A segment is STILL with the chance STILL[state] · m[state] / (T · m)[state]. Most are, so one uniform number is
    compared with the running product of those chances, until that falls below it.
    """
    states, changes = np.empty(len(messages), np.int64), [(0, 0.0, True)][:0]
    states[0] = rng.random() * (messages[0, 0] + messages[0, 1]) < messages[0, 1]
    product, threshold = 1.0, rng.random()
    for s in range(1, len(messages)):
        state, block, lane = states[segments.above[s]], s >> _BITS, s & _LANE
        same, flips = messages[s, state], weights[block, 1 + state, lane] * messages[s, 1 - state]
        still, stays = weights[block, STILL_0 + state, lane] * same, weights[block, 3 * state, lane] * same
        product *= still / (stays + flips)
        if product < threshold:
            # Given that it is not still, it ends in the other state or comes back.
            goal = 1 - state if rng.random() * (flips + max(stays - still, 0.0)) < flips else state
            if segments.table[block, MOVING, lane]:
                # Once in the goal, it leaves and returns with the product of the two LEAVE chances, again and again.
                again = weights[block, LEAVE_0, lane] * weights[block, LEAVE_1, lane]
                n_changes = 1 if goal != state else 2 if again else 0
                while again and rng.random() < again:
                    n_changes += 2
                for _ in range(n_changes):
                    state = 1 - state
                    changes.append((s, 1.0, state == 1))
            elif goal != state or weights[block, LEAVE_0 + state, lane]:
                # It last forgets its state at a truncated exponential time before the end, and is free until then.
                t = segments.table[block, TIME, lane]
                forgets = (weights[block, LEAVE_0, lane] + weights[block, LEAVE_1, lane]) * t
                last, now = 1 + math.log1p(rng.random() * math.expm1(-forgets)) / forgets, 0.0
                while True:
                    now -= np.log(rng.random()) / (weights[block, LEAVE_0 + state, lane] * t)
                    if not now < last:
                        break
                    state = 1 - state
                    changes.append((s, now, state == 1))
                if state != goal:
                    state = goal
                    changes.append((s, last, state == 1))
            product, threshold = 1.0, rng.random()
        states[s] = state
    return states[0] == 1, changes


@kernel
def _merged(
    segments: _Segments, history: History, j: int, at_origin: bool, changes: list[tuple[int, float, bool]]
) -> History:
    """The history with these as trait j's changes."""
    size = len(segments.above) - len(segments.of_node) - 1 + len(changes)
    trait, place, is_gain = np.empty(size, np.int64), np.empty(size), np.empty(size, np.bool_)
    first, origin = np.zeros(len(segments.of_node) + 1, np.int64), history.origin.copy()
    origin[j], n, taken, node, begin = at_origin, 0, 0, 0, 0.0
    changes.append((-1, 0.0, True))
    upcoming = changes[0][0]
    for s in range(1, len(segments.above)):
        e = segments.change[s]
        end = history.place[e] if e >= 0 else 1.0
        while upcoming == s:
            trait[n], place[n], is_gain[n] = j, min(begin + changes[taken][1] * (end - begin), end), changes[taken][2]
            n, taken, upcoming = n + 1, taken + 1, changes[taken + 1][0]
        if e >= 0:
            trait[n], place[n], is_gain[n], n, begin = history.trait[e], end, history.is_gain[e], n + 1, end
        else:
            first[node + 1], node, begin = n, node + 1, 0.0
    return History(origin, first, trait, place, is_gain)


@kernel
def eras_of(parents: Array, history: History, model: Model) -> Eras:
    n, n_eras, gates = len(history.origin), len(history.trait) + 1, model.gates
    states, rates, leaving = np.empty((n_eras, n), np.bool_), np.empty((n_eras, n)), np.empty(n_eras)
    before, at_node, codes = (
        np.empty(n_eras - 1, np.int64),
        np.empty(len(parents), np.int64),
        np.zeros(n_eras, np.int64),
    )
    for j in range(n):
        states[0, j], rates[0, j] = history.origin[j], model.base_rates[j]
        codes[0] ^= gates.codes[j] * history.origin[j]
        for k in range(n):
            rates[0, j] *= model.factors[2 * k + 1, j] if history.origin[k] else 1.0
    for node in range(len(parents)):
        era = 0 if parents[node] < 0 else at_node[parents[node]]
        for e in range(history.first[node], history.first[node + 1]):
            k, row = history.trait[e], 2 * history.trait[e] + history.is_gain[e]
            for j in range(n):
                states[e + 1, j], rates[e + 1, j] = states[era, j], rates[era, j] * model.factors[row, j]
            states[e + 1, k], codes[e + 1], before[e], era = history.is_gain[e], codes[era] ^ gates.codes[k], era, e + 1
        at_node[node] = era
    sizes = np.zeros(n_eras, np.int64)
    for era in range(n_eras):
        gate, total = _gate(gates.listed, codes[era]), 0.0
        for j in range(n):
            rates[era, j] *= gates.factors[gate, j] * (not states[era, j])
            total += rates[era, j] + model.losses[j] * states[era, j]
            sizes[era] += states[era, j]
        leaving[era] = total
    return Eras(states, rates, leaving, sizes, before, at_node)


@kernel
def draw_lengths(fewest: Array, lengths: Lengths, history: History, eras: Eras, rng: np.random.Generator) -> Array:
    """(nodes,): each branch's length given its changes. Where that is random, their places are drawn too, in place.

    The wait for each change, and for the branch's end, is exponential at the rate 1 / μ + `leaving`, or at
    `leaving` with fewer traits than `Shape.fewest`.
    """
    drawn = lengths.means.copy()
    for node in range(len(drawn)):
        moving = lengths.moving[node]
        if moving:
            mean, first, stop, now = lengths.means[node], history.first[node], history.first[node + 1], 0.0
            for e in range(first, stop):
                era = eras.before[e]
                now -= np.log(1 - rng.random()) * mean / ((eras.sizes[era] >= fewest[node]) + mean * eras.leaving[era])
                history.place[e] = now
            ends = 1 / (1 + mean * eras.leaving[eras.at_node[node]])
            if stop > first or rng.random() * (1 - moving + moving * ends) >= 1 - moving:
                now -= np.log(1 - rng.random()) * mean * ends
            for e in range(first, stop):
                history.place[e] /= now
            drawn[node] = now
    return drawn


@kernel
def _rooms(n_rows: int) -> Array:
    """(3, n_rows, WIDTH), aligned as by `lanes.zeros`. The traits share them, since fresh memory is slow to touch."""
    raw = np.empty((3 * n_rows + 1) * WIDTH)
    skip = -np.int64(raw.ctypes.data) % 64 // 8
    return raw[skip : skip + 3 * n_rows * WIDTH].reshape(3, n_rows, WIDTH)


@kernel
def sweep(
    shape: Shape,
    lengths: Lengths,
    history: History,
    model: Model,
    proposals: Proposals,
    sums: Array,
    rng: np.random.Generator,
) -> History:
    """Draw each trait's history once, after testing its proposal. One that passes changes `model`.

    sums: (L, 2, nodes), for `_add_marginals`, or empty.
    The traits that change no other's rate come last, and are drawn given the lengths, which costs far less.
    """
    n, fixed, rooms = len(history.origin), False, _rooms(0)
    influential, any_chosen = np.zeros(n, np.bool_), False
    for fewest in shape.fewest:
        any_chosen |= fewest > 0
    for j in range(n):
        for k in range(n):
            influential[j] |= model.factors[2 * j, k] != 1 or len(model.gates.listed) > 0 or any_chosen
    for turn in range(2 * n):
        j = turn % n
        if influential[j] != (turn < n):
            continue
        if not influential[j] and not fixed:
            drawn = draw_lengths(shape.fewest, lengths, history, eras_of(shape.parents, history, model), rng)
            lengths, fixed = Lengths(drawn, np.zeros(len(drawn))), True
        n_eras = len(history.trait) + 1
        for_weights = ((len(shape.parents) + n_eras) // WIDTH + 1) * (N_WEIGHTS + 2)
        n_rows = max(for_weights, 2 * n_eras * len(model.base_rates) // WIDTH)
        if n_rows > rooms.shape[1]:
            rooms = _rooms(n_rows * 5 // 4)
        segments, recorded, n_others = _cut(shape, lengths, history, j, rooms[0]), shape.recorded[j], 0
        _add_rates(segments, history, model, j, influential[j], rooms[1])
        for k in range(n):
            n_others += history.origin[k] and k != j
        odds = math.exp(shape.origin_log_odds[n_others])
        value, weights, messages = _upward(segments, recorded, odds, 1.0, model.losses[j], model.chances[j], rooms[1])
        if proposals.log_ratios[j] > -np.inf:
            other = _upward(
                segments, recorded, odds, proposals.paces[j], proposals.losses[j], proposals.chances[j], rooms[2]
            )
            if np.log(rng.random()) < other[0] - value + proposals.log_ratios[j]:
                (value, weights, messages), proposals.accepted[j] = other, True
                model.base_rates[j], model.losses[j] = model.base_rates[j] * proposals.paces[j], proposals.losses[j]
        if len(sums):
            chances = proposals.chances[j] if proposals.accepted[j] else model.chances[j]
            _add_marginals(segments, weights, messages, recorded, chances, sums[j])
        at_origin, changes = _downward(segments, weights, messages, rng)
        history = _merged(segments, history, j, at_origin, changes)
    return history
