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

    table: [column, s], padded to a multiple of `WIDTH`. above: the segment before. crowded: as in `Forest`.
    change: the one that ends it, or -1 for a node. of_node, of_change: the segment that ends at each.
    Indices are unsigned, which spares the test for a negative one.
    """

    table: Array
    above: Array
    change: Array
    crowded: Array
    of_node: Array
    of_change: Array


# Columns of `_Segments.table`. SHORT is by how many the other traits fall short of `Shape.fewest`. TIME and MOVING are
# as in `Lengths`, and WHOLE says that the segment is all of its branch. SEEN weighs j's state at the segment's end.
GAIN, REST_0, REST_1, SHORT, TIME, MOVING, WHOLE, SEEN_0, SEEN_1, N_COLUMNS = range(10)
# Columns of the table of weights. STILL is the part of T[s, s] that surely has no change. LEAVE is as in `_timed`.
# MESSAGE is that at the segment's end.
T00, T01, T10, T11, STILL_0, STILL_1, LEAVE_0, LEAVE_1, MESSAGE_0, MESSAGE_1, N_WEIGHTS = range(11)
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
    table = room[: (size + WIDTH - 1) // WIDTH * N_COLUMNS].reshape(N_COLUMNS, -1)
    for column in range(N_COLUMNS):
        for lane in range(WIDTH):
            table[column, 0] = table[column, -1 - lane] = 0
    times, movings, shorts, wholes = table[TIME], table[MOVING], table[SHORT], table[WHOLE]
    above, change, crowded = np.empty(size, np.uint32), np.empty(size, np.int32), np.zeros(size, np.bool_)
    of_node, of_change = np.empty(n_nodes, np.uint32), np.empty(len(history.trait), np.uint32)
    above[0], change[0], s, n_roots = 0, -1, 1, 0
    for node in range(n_nodes):
        parent, mean, moving, begin = shape.parents[node], lengths.means[node], lengths.moving[node], 0.0
        above[np.uint32(s)], n_roots, top = 0 if parent < 0 else of_node[parent], n_roots + (parent < 0), s
        for e in range(history.first[node], history.first[node + 1]):
            if history.trait[e] != j:
                end, at = 1.0 if moving else history.place[e], np.uint32(s)
                times[at], movings[at], shorts[at], wholes[at] = (end - begin) * mean, moving, shape.fewest[node], 0
                change[at], of_change[e], above[np.uint32(s + 1)], s = e, s, s, s + 1
                moving, begin = (1.0, 0.0) if moving else (0.0, end)
        at = np.uint32(s)
        times[at], movings[at], shorts[at], wholes[at] = (1 - begin) * mean, moving, shape.fewest[node], s == top
        change[at], crowded[at], of_node[node], s = -1, shape.crowded[node], s, s + 1
    crowded[0] = n_roots > 1
    return _Segments(table, above, change, crowded, of_node, of_change)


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
    codes, losing, era_after = np.zeros(n_eras, np.int64), np.zeros(n_eras), np.zeros(len(segments.above), np.uint32)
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
    gains, rests_0, rests_1, shorts = table[GAIN], table[REST_0], table[REST_1], table[SHORT]
    seen_0, seen_1 = table[SEEN_0], table[SEEN_1]
    new, gated = 0, len(gates.listed) > 0
    for s in range(len(segments.above)):
        e, era = segments.change[s], era_after[segments.above[s]]
        era_after[s], short = era, shorts[s] + of_era[era, SHORT]
        shorts[s], seen_0[s] = short, _TOO_FEW if (short > 0) & (e < 0) else 1.0
        seen_1[s] = _TOO_FEW if short > 1 else 1.0
        if e >= 0:
            k, is_gain, new = history.trait[e], history.is_gain[e], new + 1
            codes[new], era_after[s] = codes[era] ^ gates.codes[k], new
            losing[new] = losing[era] + (2 * is_gain - 1) * model.losses[k]
            of_era[new, SHORT] = of_era[era, SHORT] - (2 * is_gain - 1)
            for row in range(size):
                at = (2 * k + is_gain) * n_rows + low + row
                store(rates, new * size + row, load(rates, era * size + row) * load(factors, at))
                store(lacking, new * size + row, load(lacking, era * size + row) + load(steps, at))
            seen_1[s] = model.factors[2 * j + 1, k] if is_gain else 1
            if gated and is_gain:
                seen_0[s] *= gates.factors[_gate(gates.listed, codes[era]), k]
                seen_1[s] *= gates.factors[_gate(gates.listed, codes[era] ^ gates.codes[j]), k]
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
        gains[s], rests_0[s], rests_1[s] = of_era[era, GAIN], of_era[era, REST_0], of_era[era, REST_1]


@lean_kernel
def _timed(table: Array, at: int, step: int, pace: float, loss: float, weights: Array) -> Any:
    """T = exp(Mt) / exp(λt) for a row of segments, where λ is M's larger eigenvalue. Returns (λ + rest₀) t.

    Both tables are in rows of `WIDTH`, of which a column has `step`.
    Between given ends, the process is the two-state chain that leaves s at the rate LEAVE = λ - M[s, s]. That chain
    forgets its state at the sum of the two rates, and STILL is the chance that it never does.
    """
    gain, t = (
        pace * load(table, at + GAIN * step),
        if_above(load(table, at + MOVING * step), 0.0, 0.0, load(table, at + TIME * step)),
    )
    half = (loss + load(table, at + REST_1 * step) - load(table, at + REST_0 * step) - gain) / 2
    large = larger(square_root(half * half + gain * loss) + absolute(half), 1e-30)
    small = gain * loss / large
    leave_0, leave_1 = if_above(half, 0.0, small, large), if_above(half, 0.0, large, small)
    # exp(-x) and 1 - exp(-x), each to a small relative error, from a series at x / 2^n that is squared n times.
    x = (small + large) * t
    n_squarings = 10 if any_below(like(table, 0.8), x) else 2
    x = if_above(x, 200.0, 200.0, x) * (1 / 1024 if n_squarings == 10 else 1 / 4)
    moved = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720))))))
    kept = 1 - moved
    for _ in range(n_squarings):
        moved, kept = moved * (1 + kept), kept * kept
    moved = moved / (small + large)
    store(weights, at + T00 * step, kept + leave_1 * moved)
    store(weights, at + T01 * step, gain * moved)
    store(weights, at + T10 * step, loss * moved)
    store(weights, at + T11 * step, kept + leave_0 * moved)
    store(weights, at + STILL_0 * step, kept)
    store(weights, at + STILL_1 * step, kept)
    store(weights, at + LEAVE_0 * step, leave_0)
    store(weights, at + LEAVE_1 * step, leave_1)
    return (leave_0 - gain) * t


@lean_kernel
def _exponential(table: Array, at: int, step: int, pace: float, loss: float, weights: Array) -> None:
    """T = (1 - moving) I + moving (I - μM)⁻¹, for those of a row of segments whose length is random.

    LEAVE is the chance that j's change is the next event in state s, before any other's and the branch's end.
    """
    mean, moving, short = load(table, at + TIME * step), load(table, at + MOVING * step), load(table, at + SHORT * step)
    gains, losses = mean * pace * load(table, at + GAIN * step), mean * loss
    moving_0, moving_1 = if_above(short, 0.0, 1.0, moving), if_above(short, 1.0, 1.0, moving)
    ends_0 = if_above(short, 0.0, 0.0, 1.0) + mean * load(table, at + REST_0 * step)
    ends_1 = if_above(short, 1.0, 0.0, 1.0) + mean * load(table, at + REST_1 * step)
    all_0, all_1 = ends_0 + gains, ends_1 + losses
    share, per_0, per_1 = 1 / (ends_0 * all_1 + gains * ends_1), 1 / all_0, 1 / all_1
    still_0, still_1 = (1 - moving_0) * load(table, at + WHOLE * step), (1 - moving_1) * load(table, at + WHOLE * step)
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
    for column in range(len(values)):
        to = at + column * step
        store(weights, to, if_above(moving, 0.0, values[column], load(weights, to)))


@kernel
def _upward(
    segments: _Segments, recorded: Array, origin_odds: float, pace: float, loss: float, chances: Array, room: Array
) -> tuple[float, Array]:
    """Felsenstein's pruning for one trait: the message at a segment's start is T · (the message at its end).

    Returns the log-likelihood of all else with its history summed out, but for a constant; and the table of weights,
    laid out as `_Segments.table`.
    """
    above, crowded, step = segments.above, segments.crowded, segments.table.shape[1] // WIDTH
    rows, weight_rows = segments.table.reshape(-1, WIDTH), room[: step * N_WEIGHTS]
    weights, exponents, zero = weight_rows.reshape(N_WEIGHTS, -1), like(rows, 0.0), like(rows, 0.0)
    for at in range(step):
        if any_below(load(rows, at + MOVING * step), like(rows, 1e-300)):
            exponents += _timed(rows, at, step, pace, loss, weight_rows)
        if any_below(zero, load(rows, at + MOVING * step)):
            _exponential(rows, at, step, pace, loss, weight_rows)
        store(weight_rows, at + MESSAGE_0 * step, load(rows, at + SEEN_0 * step))
        store(weight_rows, at + MESSAGE_1 * step, load(rows, at + SEEN_1 * step))
    t00, t01, t10, t11 = weights[T00], weights[T01], weights[T10], weights[T11]
    absent, present, chances = weights[MESSAGE_0], weights[MESSAGE_1], chances.reshape(-1)
    for node in range(len(recorded)):
        s, value = segments.of_node[node], 2 * min(np.uint8(recorded[node]), np.uint8(2))
        m0, m1 = absent[s] * load(chances, value), present[s] * load(chances, value + 1)
        absent[s], present[s] = (np.log(m0), np.log(m1)) if crowded[s] else (m0, m1)
    absent[0], present[0] = (0.0, np.log(origin_odds)) if crowded[0] else (1.0, origin_odds)
    total = across(exponents)
    for number in range(len(above) - 1, -1, -1):
        s = np.uint32(number)
        m0, m1, up = absent[s], present[s], above[s]
        if crowded[s]:
            top = max(m0, m1)
            m0, m1, total = math.exp(m0 - top), math.exp(m1 - top), total + top
            absent[s], present[s] = m0, m1
        up_0, up_1 = t00[s] * m0 + t01[s] * m1, t10[s] * m0 + t11[s] * m1
        norm = up_0 + up_1
        if not s:
            total += np.log(norm)
            break
        if norm < 1e-20 or norm > 1e20:
            up_0, up_1, total = up_0 / norm, up_1 / norm, total + np.log(norm)
        if crowded[up]:
            absent[up], present[up] = absent[up] + np.log(up_0), present[up] + np.log(up_1)
        else:
            absent[up], present[up] = absent[up] * up_0, present[up] * up_1
    return total, weights


@kernel
def _add_marginals(segments: _Segments, weights: Array, recorded: Array, chances: Array, sums: Array) -> None:
    """Add to (2, nodes) sums each node's chance of the trait, and 1 / P(what was recorded of it | all else).

    Both are given the other traits' histories. The second is the posterior mean of 1 / chances[recorded, true].
    """
    absent, present, inverses = weights[MESSAGE_0], weights[MESSAGE_1], np.empty(6)
    shares = np.empty((len(segments.above), 2))
    shares[0, 0], shares[0, 1] = absent[0] / (absent[0] + present[0]), present[0] / (absent[0] + present[0])
    for s in range(1, len(shares)):
        t00, t01 = weights[T00, s] * absent[s], weights[T01, s] * present[s]
        t10, t11 = weights[T10, s] * absent[s], weights[T11, s] * present[s]
        # The divisions do not wait for the segment above.
        from_0 = shares[segments.above[s], 0] * (1 / (t00 + t01 + 1e-280))
        from_1 = shares[segments.above[s], 1] * (1 / (t10 + t11 + 1e-280))
        shares[s, 0], shares[s, 1] = from_0 * t00 + from_1 * t10, from_0 * t01 + from_1 * t11
    for k in range(len(inverses)):
        inverses[k] = 1 / chances[k // 2, k % 2]
    for node in range(len(recorded)):
        s, value = segments.of_node[node], 2 * min(np.uint8(recorded[node]), np.uint8(2))
        sums[0, node] += shares[s, 1]
        sums[1, node] += shares[s, 0] * load(inverses, value) + shares[s, 1] * load(inverses, value + 1)


@kernel
def _downward(
    segments: _Segments, weights: Array, rng: np.random.Generator
) -> tuple[bool, list[tuple[int, float, bool]]]:
    """Draw the trait's state at the origin, and its changes: each a segment, a share of it, and whether it is a gain.

    A segment is STILL with the chance STILL[state] · m[state] / (T · m)[state]. Most are, so one uniform number is
    compared with the running product of those chances, until that falls below it.
    """
    states, changes = np.empty(len(segments.above), np.uint8), [(0, 0.0, True)][:0]
    states[0] = rng.random() * (weights[MESSAGE_0, 0] + weights[MESSAGE_1, 0]) < weights[MESSAGE_1, 0]
    product, threshold, flat, step = 1.0, rng.random(), weights.reshape(-1), weights.shape[1]
    for s in range(1, len(states)):
        state = np.int64(states[segments.above[s]])
        same, other = load(flat, (MESSAGE_0 + state) * step + s), load(flat, (MESSAGE_1 - state) * step + s)
        flips, stays = load(flat, (T01 + state) * step + s) * other, load(flat, T11 * state * step + s) * same
        still = load(flat, (STILL_0 + state) * step + s) * same
        product *= still / (stays + flips)
        if product < threshold:
            # Given that it is not still, it ends in the other state or comes back.
            goal = 1 - state if rng.random() * (flips + max(stays - still, 0.0)) < flips else state
            if segments.table[MOVING, s]:
                # Once in the goal, it leaves and returns with the product of the two LEAVE chances, again and again.
                again = weights[LEAVE_0, s] * weights[LEAVE_1, s]
                n_changes = 1 if goal != state else 2 if again else 0
                while again and rng.random() < again:
                    n_changes += 2
                for _ in range(n_changes):
                    state = 1 - state
                    changes.append((s, 1.0, state == 1))
            elif goal != state or weights[LEAVE_0 + state, s]:
                # It last forgets its state at a truncated exponential time before the end, and is free until then.
                t = segments.table[TIME, s]
                forgets = (weights[LEAVE_0, s] + weights[LEAVE_1, s]) * t
                last, now = 1 + math.log1p(rng.random() * math.expm1(-forgets)) / forgets, 0.0
                while True:
                    now -= np.log(rng.random()) / (weights[LEAVE_0 + state, s] * t)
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
    origin[j], n, taken = at_origin, 0, 0
    changes.append((len(segments.above) + 1, 0.0, True))
    upcoming = changes[0][0]
    for e in range(len(history.trait) + 1):
        is_last = e == len(history.trait)
        if not is_last and history.trait[e] == j:
            continue
        while upcoming <= (len(segments.above) if is_last else segments.of_change[e]):
            before, after = segments.change[upcoming - 1], segments.change[upcoming]
            begin, end = history.place[before] if before >= 0 else 0.0, history.place[after] if after >= 0 else 1.0
            trait[n], place[n], is_gain[n] = j, min(begin + changes[taken][1] * (end - begin), end), changes[taken][2]
            n, taken, upcoming = n + 1, taken + 1, changes[taken + 1][0]
        if not is_last:
            trait[n], place[n], is_gain[n], n = history.trait[e], history.place[e], history.is_gain[e], n + 1
    taken, upcoming = 0, changes[0][0]
    for node in range(len(segments.of_node)):
        while upcoming <= segments.of_node[node]:
            taken, upcoming = taken + 1, changes[taken + 1][0]
        first[node + 1] = segments.of_node[node] - node - 1 + taken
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
        for_weights = ((len(shape.parents) + n_eras) // WIDTH + 1) * N_WEIGHTS
        n_rows = max(for_weights, 2 * n_eras * len(model.base_rates) // WIDTH)
        if n_rows > rooms.shape[1]:
            rooms = _rooms(n_rows * 5 // 4)
        segments, recorded, n_others = _cut(shape, lengths, history, j, rooms[0]), shape.recorded[j], 0
        _add_rates(segments, history, model, j, influential[j], rooms[1])
        for k in range(n):
            n_others += history.origin[k] and k != j
        odds = math.exp(shape.origin_log_odds[n_others])
        value, weights = _upward(segments, recorded, odds, 1.0, model.losses[j], model.chances[j], rooms[1])
        if proposals.log_ratios[j] > -np.inf:
            other = _upward(
                segments, recorded, odds, proposals.paces[j], proposals.losses[j], proposals.chances[j], rooms[2]
            )
            if np.log(rng.random()) < other[0] - value + proposals.log_ratios[j]:
                (value, weights), proposals.accepted[j] = other, True
                model.base_rates[j], model.losses[j] = model.base_rates[j] * proposals.paces[j], proposals.losses[j]
        if len(sums):
            chances = proposals.chances[j] if proposals.accepted[j] else model.chances[j]
            _add_marginals(segments, weights, recorded, chances, sums[j])
        at_origin, changes = _downward(segments, weights, rng)
        history = _merged(segments, history, j, at_origin, changes)
    return history
