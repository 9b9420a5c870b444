"""The compiled Gibbs sampler of the records' paths under the L² model, and the sums over its present paths.

Rates are in the SIMD layout of `kernels.rates`: a row has one for each of the L traits and then, at L, that of being
observed. A move takes one trait out of a path and puts it back, which costs O(L · length).
"""

import math
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.hamiltonian import kick_and_drift
from hyperbench.kernels.lanes import WIDTH, across, fused, like, load, store
from hyperbench.kernels.rates import SAFE, at, gated_total, pick, rescale, simd_gain

LARGEST_SHIFT = 30.0  # of a log rate by covariates, so that an outlying value overflows nothing
_AFRESH = 0.05  # the share of moves that ignore where the trait was, so that no path can cycle
_TRIES = 8  # draws from the urn, of which one is kept by its weight


class Model(NamedTuple):
    """factors: L + 2 rows. They are those of `rates.event_factors`, and then a row of ones.
    steps: (1 or records, L + 1), a further weight for a path of each length.
    chances: [truly present, recorded value + 1].
    needs: (E, 2), a trait and one that it cannot come before. Those of trait j are need_ptr[j]:need_ptr[j + 1].
    dependents: (E,). The traits that need trait i are dependent_ptr[i]:dependent_ptr[i + 1].
    listed, allowed, sizes: from the state listed[k], of sizes[k] traits, only allowed[k] may come.
    closed: what a rate that these rules forbid is multiplied by. It is 0, except while annealing.
    design, slopes: (records, C) and (C, L). Covariates add their product to each record's log base rates.
    """

    factors: Array
    on_clock: bool
    steps: Array
    chances: Array
    needs: Array
    need_ptr: Array
    dependents: Array
    dependent_ptr: Array
    listed: Array
    allowed: Array
    sizes: Array
    closed: float
    design: Array
    slopes: Array


class Paths(NamedTuple):
    """Record r has the rows values[row_ptr[r]:row_ptr[r + 1]], and starts with start[start_ptr[r]:start_ptr[r + 1]].

    The traits that it can have gained are free[ptr[r]:ptr[r + 1]]. Its path is the `length[r]` traits from
    path[ptr[r]] on, and `visit` has, for each of them, the first of the record's rows in which it is truly present.
    Each row (record, before, after) of orders[order_ptr[r]:order_ptr[r + 1]] forbids `after` to precede `before` on it.
    """

    values: Array
    row_ptr: Array
    start: Array
    start_ptr: Array
    free: Array
    ptr: Array
    path: Array
    visit: Array
    length: Array
    orders: Array
    order_ptr: Array


class Walk(NamedTuple):
    """Scratch for one record. All are one row, but for `held`, which is (L,), and `residuals`, which is L + 1 rows."""

    first: Array  # the rates at its start
    rates: Array
    gate: Array  # 1, or `closed` for what the rules forbid
    other_gate: Array
    later: Array
    residuals: Array
    held: Array


class Turns(NamedTuple):
    """Record r moves `moves[r]` of its free traits in a sweep, and goes on from `cursor[r]` in the next."""

    moves: Array
    cursor: Array


class Places(NamedTuple):
    """Scratch for one move. All are (L + 1,), but for `emitted`, which has one more than the most rows of a record."""

    here: Array
    so_far: Array
    emitted: Array
    trial: Array


@lean_kernel
def _copy(source: Array, target: Array) -> None:
    for block in range(len(target)):
        store(target, block, load(source, block))


@lean_kernel
def _add_row(target: Array, row: int, weight: float, source: Array, source_row: int, blocks: int) -> None:
    """target[row] += weight · source[source_row], for SIMD rows of so many blocks."""
    for block in range(blocks):
        total = load(target, row * blocks + block) + load(source, source_row * blocks + block) * weight
        store(target, row * blocks + block, total)


@lean_kernel
def _draw(weights: Array, first: int, last: int, rng: np.random.Generator) -> int:
    """One of first, …, last, by its weight."""
    total = 0.0
    for i in range(first, last + 1):
        total += weights[i]
    return first + pick(weights[first : last + 1], rng.random() * total)


@lean_kernel
def _begin(model: Model, paths: Paths, r: int, walk: Walk) -> None:
    """Set `walk.first` to the rates at the start of record r."""
    for block in range(len(walk.first)):
        store(walk.first, block, 1.0)
    for j in range(len(walk.held) if len(model.slopes) else 0):
        shift = 0.0
        for c in range(len(model.slopes)):
            shift += model.design[r, c] * model.slopes[c, j]
        walk.first[j // WIDTH, j % WIDTH] = np.exp(min(max(shift, -LARGEST_SHIFT), LARGEST_SHIFT))
    simd_gain(walk.first, model.factors, len(walk.held))
    for i in range(paths.start_ptr[r], paths.start_ptr[r + 1]):
        simd_gain(walk.first, model.factors, paths.start[i])


@lean_kernel
def _hold_start(paths: Paths, r: int, held: Array) -> int:
    """Set `held` to the record's start, and return its number of traits."""
    for j in range(len(held)):
        held[j] = False
    for i in range(paths.start_ptr[r], paths.start_ptr[r + 1]):
        held[paths.start[i]] = True
    return int(paths.start_ptr[r + 1] - paths.start_ptr[r])


@lean_kernel
def _set_gate(model: Model, held: Array, n_held: int, gate: Array) -> None:
    """Set the gate of the state `held`, which has n_held traits: 1, or `model.closed` for what the rules forbid."""
    for block in range(len(gate)):
        store(gate, block, 1.0)
    for k in range(len(model.needs)):
        if not held[model.needs[k, 1]]:
            gate[model.needs[k, 0] // WIDTH, model.needs[k, 0] % WIDTH] = model.closed
    for k in range(len(model.sizes)):
        same = model.sizes[k] == n_held
        for j in range(len(held) if same else 0):
            same = same and held[j] == model.listed[k, j]
        for j in range(len(held) if same else 0):
            if not model.allowed[k, j]:
                gate[j // WIDTH, j % WIDTH] = model.closed


@lean_kernel
def _advance_gate(model: Model, held: Array, n_held: int, gained: int, gate: Array) -> None:
    """`_set_gate`, given the gate of the state before `gained` came. Only the traits that need it can have opened.

    gained: past L if there was no such state.
    """
    if gained > len(held) or len(model.sizes):
        _set_gate(model, held, n_held, gate)
        return
    for k in range(model.dependent_ptr[gained], model.dependent_ptr[gained + 1]):
        j, is_open = model.dependents[k], True
        for need in range(model.need_ptr[j], model.need_ptr[j + 1]):
            is_open = is_open and held[model.needs[need, 1]]
        if is_open:
            gate[j // WIDTH, j % WIDTH] = 1.0


@lean_kernel
def _emissions(chances: Array, values: Array, first_row: int, n_rows: int, trait: int, out: Array) -> float:
    """out[v] is the chance of the trait's recorded values if it is truly present from row v on, or at v = n_rows never.

    They are divided by a factor whose logarithm is returned.
    """
    if n_rows == 1:
        out[0], out[1] = chances[1, values[first_row, trait] + 1], chances[0, values[first_row, trait] + 1]
        return 0.0
    out[n_rows] = 0.0
    for v in range(n_rows - 1, -1, -1):
        out[v] = out[v + 1] + np.log(chances[1, values[first_row + v, trait] + 1])
    absent, largest = 0.0, max(out[0], -1e300)
    for v in range(n_rows):
        absent += np.log(chances[0, values[first_row + v, trait] + 1])
        out[v + 1] += absent
        largest = max(largest, out[v + 1])
    for v in range(n_rows + 1):
        out[v] = np.exp(out[v] - largest)
    return float(largest)


@lean_kernel
def _follow(model: Model, paths: Paths, r: int, walk: Walk, sign: float) -> float:
    """The log probability of record r's path and, on a clock, of its stop. `_begin` must have been called.

    Row q of `residuals` becomes sign times the probabilities of the next event after q steps, plus 1 for the one that
    came. By step nothing comes after the last, and that row is 0.
    """
    rates, gate, residuals, factors = walk.rates, walk.gate, walk.residuals, model.factors
    n, blocks, first, length = len(walk.held), len(rates), paths.ptr[r], paths.length[r]
    ruled = len(model.needs) + len(model.sizes) > 0
    n_held = _hold_start(paths, r, walk.held) if ruled else 0
    _copy(walk.first, rates)
    gained, product, logarithm = n + 1, 1.0, 0.0
    for q in range(length + model.on_clock):
        total = simd_gain(rates, factors, gained)
        gained = paths.path[first + q] if q < length else n
        if ruled:
            _set_gate(model, walk.held, n_held + q, gate)
            total = gated_total(rates, gate, factors, n + 1)
            if q < length:
                walk.held[gained] = True
        scale = 1 / (total + 1e-300)
        for block in range(blocks):
            store(residuals, q * blocks + block, load(rates, block) * load(gate, block) * (sign * scale))
        residuals[q * blocks + gained // WIDTH, gained % WIDTH] += 1
        product *= at(rates, 0, gained) * at(gate, 0, gained) * scale
        if product < 1 / SAFE:
            product, logarithm = 1.0, logarithm + np.log(product)
    for block in range(0 if model.on_clock else blocks):
        store(residuals, length * blocks + block, 0.0)
    return float(logarithm + np.log(product))


@lean_kernel
def _window(paths: Paths, r: int, path: Array, first: int, length: int, trait: int) -> tuple[int, int]:
    """The first and last place in path[first:first + length] that record r's orders leave for the trait."""
    low, high = 0, length
    for k in range(paths.order_ptr[r], paths.order_ptr[r + 1]):
        before, after = paths.orders[k, 1], paths.orders[k, 2]
        for q in range(length if after == trait else 0):
            low = max(low, q + 1) if path[first + q] == before else low
        for q in range(length if before == trait else 0):
            high = min(high, q) if path[first + q] == after else high
    return low, high


@lean_kernel
def _overrelaxed(here: Array, so_far: Array, last: int, somewhere: float, place: int, rng: np.random.Generator) -> int:
    """A new place from 0 to `last`, or -1 for nowhere, at the quantile opposite to the present one's.

    This over-relaxation keeps the conditional distribution, and successive paths err in opposite ways, which cancels.
    here[q] / so_far[q] is the chance of place q, given that it is no later. `so_far` becomes the distribution function.
    """
    below = somewhere
    for q in range(last, -1, -1):
        share = here[q] / (so_far[q] + 1e-300)
        so_far[q], below = below, below * (1 - share)
    target = rng.random()
    if rng.random() > _AFRESH:
        low, high = (somewhere, 1.0) if place < 0 else (so_far[place - 1] if place else 0.0, so_far[place])
        target = 1 - low - target * (high - low)
    if target >= somewhere and somewhere < 1:
        return -1
    new_place = 0
    for q in range(last):
        new_place += so_far[q] <= min(target, somewhere * (1 - 1e-15))
    return new_place


@lean_kernel
def _reinsert(
    model: Model, paths: Paths, r: int, walk: Walk, places: Places, n_moves: int, cursor: int, rng: np.random.Generator
) -> None:
    """Take each of n_moves traits out of the path, and put it back where its exact conditional says, or nowhere.

    Along the path of the others, `without` is the weight of not having gained the trait yet, and `with_` that of having
    gained it. Both leave out the rates that they share. At place q, here[q] moves from one to the other.
    """
    factors, path, visit, rates, held = model.factors, paths.path, paths.visit, walk.rates, walk.held
    here, so_far, emitted, gate, other_gate = places.here, places.so_far, places.emitted, walk.gate, walk.other_gate
    n, blocks, first, n_rows = len(held), len(rates), paths.ptr[r], paths.row_ptr[r + 1] - paths.row_ptr[r]
    ruled, length = len(model.needs) + len(model.sizes) > 0, paths.length[r]
    ordered, steps = paths.order_ptr[r + 1] > paths.order_ptr[r], model.steps[min(r, len(model.steps) - 1)]
    place_matters = n_rows > 1 or ordered  # to the chance of what was recorded
    for move in range(n_moves):
        trait = paths.free[first + (cursor + move) % (paths.ptr[r + 1] - first)]
        place, row = -1, 0
        for q in range(length):
            if place >= 0:
                path[first + q - 1], visit[first + q - 1] = path[first + q], visit[first + q]
            elif path[first + q] == trait:
                place, row = q, visit[first + q]
        length -= place >= 0
        low, high = _window(paths, r, path, first, length, trait) if ordered else (0, length)
        _emissions(model.chances, paths.values, paths.row_ptr[r], n_rows, trait, emitted)
        n_held = _hold_start(paths, r, held) if ruled else 0
        _copy(walk.first, rates)
        gained, without, with_, total, total_with, chance = n + 1, 1.0, 0.0, 1.0, 1.0, emitted[0]
        for q in range(length + 1):
            sums = sums_with = like(rates, 0.0)
            for block in range(blocks):
                product = load(rates, block) * load(factors, gained * blocks + block)
                store(rates, block, product)
                sums, sums_with = sums + product, fused(product, load(factors, trait * blocks + block), sums_with)
            total, total_with = across(sums), across(sums_with)
            if not 1 / SAFE < total < SAFE:
                rescale(rates, total)
                total, total_with = 1.0, total_with / total
            if ruled:
                _advance_gate(model, held, n_held + q, gained, gate)
                held[trait] = True
                _advance_gate(model, held, n_held + q + 1, gained, other_gate)
                held[trait] = False
                total = gated_total(rates, gate, factors, n + 1)
                total_with = gated_total(rates, other_gate, factors, trait)
            if place_matters:
                chance = 0.0
                for v in range(visit[first + q - 1] if q else 0, visit[first + q] + 1 if q < length else n_rows):
                    chance += emitted[v]
                chance = chance if low <= q <= high else 0.0
            here[q] = without * (chance * at(rates, 0, trait) * at(gate, 0, trait) / total)
            so_far[q] = with_ = with_ + here[q]
            if q < length:
                gained = path[first + q]
                with_ *= at(factors, trait * blocks, gained) * total / total_with
                if ruled:
                    without, with_ = without * at(gate, 0, gained), with_ * at(other_gate, 0, gained)
                    held[gained] = True
                if not 1 / SAFE < without + with_ < SAFE:
                    without, with_ = without / (without + with_), with_ / (without + with_)
        without, with_ = without * emitted[n_rows] * steps[length], with_ * steps[length + 1]
        if model.on_clock:
            with_ *= at(factors, trait * blocks, n) * total / total_with
        if 0 < without + with_ < np.inf:  # or else the record is impossible, and its path stays
            place = _overrelaxed(here, so_far, length, with_ / (without + with_), place, rng)
            if place >= 0 and n_rows > 1:
                last = visit[first + place] if place < length else n_rows - 1
                row = _draw(emitted, visit[first + place - 1] if place else 0, last, rng)
        if place >= 0:
            for q in range(length, place, -1):
                path[first + q], visit[first + q] = path[first + q - 1], visit[first + q - 1]
            path[first + place], visit[first + place], length = trait, row, length + 1
    paths.length[r] = length


@lean_kernel
def _propose_guided(model: Model, paths: Paths, r: int, walk: Walk, places: Places, rng: np.random.Generator) -> None:
    """A Metropolis-Hastings move that proposes a whole new order: a path of `kernels.guided` through each visit.

    Listed edges can leave orders that no move of one trait joins.
    """
    n, first, length, rates, trial = len(walk.held), paths.ptr[r], paths.length[r], walk.rates, places.trial
    log_ratio = 0.0
    for redraw in range(2):
        n_held, gained = _hold_start(paths, r, walk.held), n + 1
        _copy(walk.first, rates)
        for q in range(length):
            trial[q] = paths.path[first + q]
        for q in range(length):
            simd_gain(rates, model.factors, gained)
            _set_gate(model, walk.held, n_held + q, walk.gate)
            inside, last = 0.0, q - 1
            while last + 1 < length and paths.visit[first + last + 1] == paths.visit[first + q]:
                last += 1
                places.here[last] = at(rates, 0, trial[last]) * at(walk.gate, 0, trial[last])
                inside += places.here[last]
            log_ratio += (2 * redraw - 1) * np.log(inside / gated_total(rates, walk.gate, model.factors, n + 1))
            if redraw:
                chosen = _draw(places.here, q, last, rng)
                trial[q], trial[chosen] = trial[chosen], trial[q]
            gained = trial[q]
            walk.held[gained] = True
    for q in range(length):
        low, high = _window(paths, r, trial, 0, length, trial[q])
        log_ratio = log_ratio if low <= q <= high else -np.inf
    if np.log(rng.random()) < log_ratio:
        for q in range(length):
            paths.path[first + q] = trial[q]


@lean_kernel
def _add_gradient(model: Model, paths: Paths, r: int, walk: Walk, weight: float, gradient: Array) -> None:
    """A trait's row gets the residuals of all events after it. The base rates' and the covariates' get those of all."""
    later, blocks = walk.later, len(walk.later)
    for block in range(blocks):
        store(later, block, 0.0)
    for q in range(paths.length[r], -1, -1):
        _add_row(later, 0, 1.0, walk.residuals, q, blocks)
        _add_row(gradient, paths.path[paths.ptr[r] + q - 1] if q else len(walk.held), weight, later, 0, blocks)
    for i in range(paths.start_ptr[r], paths.start_ptr[r + 1]):
        _add_row(gradient, paths.start[i], weight, later, 0, blocks)
    for c in range(len(model.slopes)):
        _add_row(gradient, len(walk.held) + 1 + c, weight * model.design[r, c], later, 0, blocks)


@lean_kernel
def sweep(
    model: Model,
    paths: Paths,
    turns: Turns,
    weights: Array,
    walk: Walk,
    places: Places,
    shares: Array,
    gradient: Array,
    densities: Array,
    rng: np.random.Generator,
) -> None:
    """One Gibbs sweep over the paths of the records that have a weight.

    densities: (2, records), for their log densities before and after.
    shares: (2,), how much the paths before and after count in the gradient, which is added to L + 1 rows as in the
    model's factors, and then one for each covariate. Where a share is NaN the paths are not followed, and if the second
    is, they are not moved either.
    """
    for r in range(len(weights)):
        if not weights[r]:
            continue
        _begin(model, paths, r, walk)
        for after in range(2):
            if np.isnan(shares[after]):
                continue
            if after and turns.moves[r]:
                _reinsert(model, paths, r, walk, places, turns.moves[r], turns.cursor[r], rng)
                turns.cursor[r] += turns.moves[r]
                if len(model.sizes):
                    _propose_guided(model, paths, r, walk, places, rng)
            densities[after, r] = _follow(model, paths, r, walk, -1.0)
            if shares[after]:
                _add_gradient(model, paths, r, walk, weights[r] * shares[after], gradient)


@kernel
def leapfrog(
    model: Model, paths: Paths, weights: Array, walk: Walk, x: Array, v: Array, step: float, n_steps: int, bound: float
) -> None:
    """Leapfrog steps of Hamiltonian Monte Carlo on θ given the paths, in place. x and v are (L²,), θ and its velocity.

    The model's factors follow x.
    """
    n, factors = len(walk.held), model.factors.reshape(len(walk.held) + 2, -1)
    gradient, force = np.empty(model.factors.shape), np.empty(n * n)
    by_event = gradient.reshape(factors.shape)
    for k in range(n_steps + 1):
        for i in range(n):
            for j in range(n):
                factors[n if i == j else i, j] = np.exp(x[i * n + j])
        gradient[:] = 0
        for r in range(len(weights)):
            _begin(model, paths, r, walk)
            _follow(model, paths, r, walk, -1.0)
            _add_gradient(model, paths, r, walk, weights[r], gradient)
        for i in range(n):
            for j in range(n):
                force[i * n + j] = by_event[n if i == j else i, j]
        kick_and_drift(x, v, force, step if 0 < k < n_steps else step / 2, step if k < n_steps else 0.0, bound)


@kernel
def add_curvature(
    model: Model, paths: Paths, weights: Array, walk: Walk, number: Array, size: int, joint: Array, alone: Array
) -> None:
    """The information about each event's log rate, given the paths, as in a Poisson regression on the traits held.

    An event counts half by its probability and half by having come, which bounds a Newton step for a rare one.
    number: (L + 1 + C,), from 0 to size - 1 for the traits whose joint information is wanted, for the base rates, at L,
        and for the covariates, which count as earlier than those. Others have -1.
    joint: size² rows. Row a · size + b gets the events in states with both, if a came no earlier than b.
    alone: L + 1 rows. Each other trait's gets its events times the number of such traits held, which bounds the rest.
    """
    n, later, crowded, blocks = len(walk.held), walk.later, walk.rates, len(walk.later)
    order = np.empty(n + 1, np.int64)
    for r in range(len(weights)):
        if not weights[r]:
            continue
        _begin(model, paths, r, walk)
        _follow(model, paths, r, walk, 1.0)
        n_start, n_others = paths.start_ptr[r + 1] - paths.start_ptr[r], 0
        order[0], in_start, in_path = n, paths.start_ptr[r], paths.ptr[r] - n_start
        for i in range(n_start + paths.length[r]):
            order[i + 1] = paths.start[in_start + i] if i < n_start else paths.path[in_path + i]
            n_others += number[order[i + 1]] < 0
        for block in range(blocks):
            store(later, block, 0.0)
            store(crowded, block, 0.0)
        for i in range(n_start + paths.length[r], -1, -1):
            if i >= n_start:
                _add_row(later, 0, 0.5, walk.residuals, i - n_start, blocks)
                _add_row(crowded, 0, 0.5 * n_others, walk.residuals, i - n_start, blocks)
            if number[order[i]] < 0:
                _add_row(alone, order[i], weights[r], crowded, 0, blocks)
                n_others -= 1
                continue
            for earlier in range(i + 1):
                if number[order[earlier]] >= 0:
                    _add_row(joint, number[order[i]] * size + number[order[earlier]], weights[r], later, 0, blocks)
            for c in range(len(model.slopes)):
                row = number[order[i]] * size + number[n + 1 + c]
                _add_row(joint, row, weights[r] * model.design[r, c], later, 0, blocks)
        for c in range(len(model.slopes)):
            for other in range(c + 1):
                weight = weights[r] * model.design[r, c] * model.design[r, other]
                _add_row(joint, number[n + 1 + c] * size + number[n + 1 + other], weight, later, 0, blocks)


@kernel
def true_states(paths: Paths) -> Array:
    """(rows, L): what each row truly has, by the present paths."""
    states = np.zeros(paths.values.shape, np.bool_)
    for r in range(len(paths.length)):
        for row in range(paths.row_ptr[r], paths.row_ptr[r + 1]):
            for i in range(paths.start_ptr[r], paths.start_ptr[r + 1]):
                states[row, paths.start[i]] = True
            for i in range(paths.ptr[r], paths.ptr[r] + paths.length[r]):
                states[row, paths.path[i]] = paths.row_ptr[r] + paths.visit[i] <= row
    return states


@lean_kernel
def _n_after(paths: Paths, r: int, trait: int, visit: Array) -> int:
    """How many of the traits that record r's orders put after this one have the `visit` 0."""
    n_after = 0
    for k in range(paths.order_ptr[r], paths.order_ptr[r + 1]):
        n_after += paths.orders[k, 1] == trait and visit[paths.orders[k, 2]] == 0
    return n_after


@kernel
def draw_uniform(paths: Paths, chances: Array, most_rows: int, rng: np.random.Generator) -> Array:
    """Give every record a path of the uniform model, where annealing starts. Returns their log importance weights.

    If n[v] of the A absent traits first come at visit v, with "never" as one more, the orders that fit have the
    probability Π n[v]! / A!. So the traits join visits in turn, as in Pólya's urn, each by its emission times n[v] + 1.
    Those that are certain go first. The weight is then the likelihood itself, unless there are errors or partial gaps.

    The path ignores its record's orders, which `draw_linear_extensions` then imposes. They make a false positive far
    likelier, so the urn looks ahead: later traits go first, and a trait's odds are divided by 1 + those after it.
    """
    n = paths.values.shape[1]
    weights, emitted, held = np.zeros(len(paths.length)), np.empty((n, most_rows + 1)), np.empty(n, np.bool_)
    certain, counts, odds = np.empty(most_rows + 1), np.empty(most_rows + 1), np.empty(most_rows + 1)
    visit, trial, doubtful = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n, np.int64)
    ranks, everything = np.empty(n, np.int64), np.zeros(n, np.int64)
    for r in range(len(weights)):
        n_rows, n_doubtful, first = paths.row_ptr[r + 1] - paths.row_ptr[r], 0, paths.ptr[r]
        weight = -math.lgamma(n - _hold_start(paths, r, held) + 1)
        for v in range(n_rows + 1):
            certain[v] = 0
        for j in range(n):
            weight += _emissions(chances, paths.values, paths.row_ptr[r], n_rows, j, emitted[j])
            visit[j], ways = n_rows, 0
            for v in range(0 if held[j] else n_rows + 1):
                if emitted[j, v] > 0:
                    visit[j], ways = v, ways + 1
            trial[j] = visit[j]
            if held[j]:
                weight += np.log(emitted[j, 0])
            elif ways > 1:
                other = int(rng.random() * (n_doubtful + 1))
                doubtful[n_doubtful] = doubtful[other]
                doubtful[other], n_doubtful = j, n_doubtful + 1
            else:
                certain[visit[j]] += 1
                weight += np.log(emitted[j, visit[j]] * certain[visit[j]])
        ordered = paths.order_ptr[r + 1] > paths.order_ptr[r]
        for i in range(n_doubtful if ordered else 0):  # an insertion sort by the number of later traits
            trait, rank, place = doubtful[i], _n_after(paths, r, doubtful[i], everything), i
            while place and ranks[place - 1] > rank:
                doubtful[place], ranks[place], place = doubtful[place - 1], ranks[place - 1], place - 1
            doubtful[place], ranks[place] = trait, rank
        total, kept_tilt = -np.inf, 0.0
        for _ in range(_TRIES if n_doubtful else 0):
            log_weight = tilt = 0.0
            for i in range(n_doubtful):
                trial[doubtful[i]] = n_rows
            for v in range(n_rows + 1):
                counts[v] = certain[v]
            for i in range(n_doubtful):
                trait, either = doubtful[i], 0.0
                ahead = 1 + _n_after(paths, r, trait, trial) if ordered else 1
                for v in range(n_rows + 1):
                    odds[v] = emitted[trait, v] * (counts[v] + 1) / (1 if v else ahead)
                    either += odds[v]
                trial[trait], log_weight = _draw(odds, 0, n_rows, rng), log_weight + np.log(either)
                counts[trial[trait]] += 1
                tilt += np.log(ahead) if ordered and trial[trait] == 0 else 0.0
            total = np.logaddexp(total, log_weight)
            for i in range(n_doubtful if np.log(rng.random()) <= log_weight - total else 0):
                visit[doubtful[i]], kept_tilt = trial[doubtful[i]], tilt
        weights[r], length = weight + kept_tilt + (total - np.log(_TRIES) if n_doubtful else 0.0), 0
        for v in range(n_rows):
            begun = length
            for j in range(n):
                if visit[j] == v:
                    other = first + begun + int(rng.random() * (length - begun + 1))
                    paths.path[first + length], paths.visit[first + length] = paths.path[other], v
                    paths.path[other], length = j, length + 1
        paths.length[r] = length
    return weights


@kernel
def draw_linear_extensions(paths: Paths, rng: np.random.Generator) -> Array:
    """Reorder the paths of `draw_uniform` to agree with their records' orders. Returns the logs of further weights.

    A step chooses among the traits that wait for no other, each in proportion to 1 + the number that wait for it. For
    the ancestors and descendants of a tree that is exactly uniform (the hook length formula), and the weight is then
    the share of all orders that agree.
    """
    n = paths.values.shape[1]
    log_weights, path, is_left = np.zeros(len(paths.length)), paths.path, np.zeros(n, np.bool_)
    odds, is_free, offers = np.empty(n), np.empty(n), np.empty(n)
    for r in range(len(log_weights)):
        first = paths.ptr[r]
        stop = first + paths.length[r] if paths.order_ptr[r + 1] > paths.order_ptr[r] else first
        for q in range(first, stop):
            for i in range(q, stop):
                is_left[path[i]], odds[path[i]], is_free[path[i]] = True, 1.0, 1.0
            for k in range(paths.order_ptr[r], paths.order_ptr[r + 1]):
                before, after = paths.orders[k, 1], paths.orders[k, 2]
                if is_left[before] and is_left[after]:
                    odds[before], is_free[after] = odds[before] + 1, 0.0
            total = 0.0
            for i in range(q, stop):
                offers[i - q] = odds[path[i]] * is_free[path[i]]
                total += offers[i - q]
            chosen = pick(offers[: stop - q], rng.random() * total)
            log_weights[r] += np.log(total / (offers[chosen] * (stop - q)))
            path[q], path[q + chosen] = path[q + chosen], path[q]
            is_left[path[q]] = False
    return log_weights


@lean_kernel
def _lacking(model: Model, held: Array, trait: int) -> int:
    """A trait that this one needs and that is not held, or -1."""
    for k in range(model.need_ptr[trait], model.need_ptr[trait + 1]):
        if not held[model.needs[k, 1]]:
            return int(model.needs[k, 1])
    return -1


@lean_kernel
def _take_out(paths: Paths, r: int, trait: int) -> None:
    """Remove the trait from record r's path, if it is on it."""
    first, kept = paths.ptr[r], 0
    for q in range(first, first + paths.length[r]):
        if paths.path[q] != trait:
            paths.path[first + kept], paths.visit[first + kept] = paths.path[q], paths.visit[q]
            kept += 1
    paths.length[r] = kept


@lean_kernel
def _put_in(paths: Paths, r: int, trait: int, place: int, row: int) -> None:
    """Move the trait to that place of record r's path, from wherever it was, as first present in that row."""
    _take_out(paths, r, trait)
    first = paths.ptr[r]
    for q in range(first + paths.length[r], first + place, -1):
        paths.path[q], paths.visit[q] = paths.path[q - 1], paths.visit[q - 1]
    paths.path[first + place], paths.visit[first + place] = trait, row
    paths.length[r] += 1


@kernel
def mend(model: Model, paths: Paths, broken: Array) -> Array:
    """Make the paths that the (records,) mask marks keep to `needs`. Returns the mask of those that could be.

    No move of one trait mends a path that breaks two rules. So each is walked again: a trait that comes too early
    gives way to what it waits for, which is brought forward if its record allows that. Otherwise the trait is put off
    to a later visit, or dropped.
    """
    n, path, visit = paths.values.shape[1], paths.path, paths.visit
    mended, held, emitted = broken.copy(), np.empty(n, np.bool_), np.empty(len(paths.values) + 1)
    for r in range(len(mended)):
        first, n_rows, q = paths.ptr[r], paths.row_ptr[r + 1] - paths.row_ptr[r], 0
        _hold_start(paths, r, held)
        while mended[r] and q < paths.length[r]:
            trait, row = path[first + q], visit[first + q]
            for _ in range(n):
                waited_for, low = (
                    _lacking(model, held, trait),
                    _window(paths, r, path, first, paths.length[r], trait)[0],
                )
                if waited_for < 0 and low <= q:
                    break
                trait = waited_for if waited_for >= 0 else path[first + low - 1]
            low, high = _window(paths, r, path, first, paths.length[r], trait)
            _emissions(model.chances, paths.values, paths.row_ptr[r], n_rows, trait, emitted)
            if emitted[row] > 0 and low <= q <= high and _lacking(model, held, trait) < 0:
                _put_in(paths, r, trait, q, row)
                held[trait], q = True, q + 1
                continue
            trait, row = path[first + q], row + 1
            _emissions(model.chances, paths.values, paths.row_ptr[r], n_rows, trait, emitted)
            while row <= n_rows and not emitted[row] > 0:
                row += 1
            mended[r] = row <= n_rows
            if row < n_rows:
                _put_in(paths, r, trait, q - 1 + (visit[first + q : first + paths.length[r]] < row).sum(), row)
            elif row == n_rows:
                _take_out(paths, r, trait)
    return mended
