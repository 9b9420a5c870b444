"""The compiled Gibbs sampler of the records' paths under the L² model, and the sums over its present paths.

Rates are in the SIMD layout of `kernels.rates`: a row has one for each of the L traits and then, at L, that of being
observed. A move takes one trait out of a path and puts it back, which costs O(L · length). The rates along a path are
kept while its traits move, so that each place which a trait could take costs only one inner product.
"""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.hamiltonian import kick_and_drift
from hyperbench.kernels.lanes import WIDTH, across, fused, like, load, store
from hyperbench.kernels.rates import SAFE, at, gated_total, rescale, simd_gain
from hyperbench.kernels.record_paths import Model, Paths, allowed_places, draw_between, hold_start, set_emissions

LARGEST_SHIFT = 30.0  # of a log rate by covariates, so that an outlying value overflows nothing
HELD = 1e-140  # what a trait's rate is multiplied by once it is gained. It is as good as 0 in any sum
_AFRESH = 0.05  # the share of moves that ignore where the trait was, so that no path can cycle
_LEAST_LOG_FACTOR = -100.0  # as good as a factor of 0, which a move could not undo
_LEAST_TOTAL = 1e-20  # or its inverse, of the rates along a path, which leaves those that are held room below it


class Walk(NamedTuple):
    """Scratch for one record. All are one row, but for `along` and `residuals`, which are L + 1, and the last two."""

    first: Array  # the rates at its start
    rates: Array
    gate: Array  # 1, or `closed` for what the rules forbid
    other_gate: Array
    later: Array
    along: Array  # the rates after each number of steps of its path, whatever the rules say
    residuals: Array
    totals: Array  # (L + 1,), of the rows of `along`, each of which is known only up to a factor
    held: Array  # (L,)


class Turns(NamedTuple):
    """Record r moves `moves[r]` of its free traits in a sweep, and goes on from `cursor[r]` in the next."""

    moves: Array
    cursor: Array


class Places(NamedTuple):
    """Scratch for one move. All are (L + 1,), but for `emitted`, which has one more than the most rows of a record."""

    here: Array
    ratios: Array
    emitted: Array
    trial: Array
    place_of: Array


@lean_kernel
def set_factors(theta: Array, effects: Array, factors: Array) -> None:
    """Fill a model's `factors`, which begin as zeros. effects: as in `rates.event_factors`, but empty by step."""
    n = len(theta)
    width = factors.size // (2 * n + 2)
    flat = factors.reshape(-1)
    for i in range(n):
        for j in range(n + (len(effects) > 0)):
            factor = np.exp(max(theta[i, j] if j < n else effects[i], _LEAST_LOG_FACTOR))
            if i == j:
                flat[n * width + j], factor = factor, HELD
            flat[i * width + j], flat[(n + 2 + i) * width + j] = factor, 1 / factor
    flat[n * width + n] = len(effects) > 0
    flat[(n + 1) * width : (n + 1) * width + n + 1] = 1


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
def _inner(rows: Array, row: int, factors: Array, factor_row: int, blocks: int) -> float:
    """Σ rows[row, j] · factors[factor_row, j], for SIMD rows of so many blocks."""
    sums, start, factor_start = like(rows, 0.0), row * blocks, factor_row * blocks
    for block in range(blocks):
        sums = fused(load(rows, start + block), load(factors, factor_start + block), sums)
    return float(across(sums))


@lean_kernel
def _retrace(along: Array, totals: Array, factors: Array, path: Array, blocks: int, low: int, high: int) -> None:
    """along[q + 1] = along[q] · factors[path[q]], with its total, for q from `low` up to `high`."""
    for q in range(low, high):
        sums, gained = like(along, 0.0), path[np.uint64(q)] * blocks
        for block in range(blocks):
            product = load(along, q * blocks + block) * load(factors, gained + block)
            store(along, (q + 1) * blocks + block, product)
            sums += product
        total = across(sums)
        if not _LEAST_TOTAL < total < 1 / _LEAST_TOTAL and total > 0:
            rescale(along[(q + 1) * blocks : (q + 2) * blocks], total)
            total = 1.0
        store(totals, q + 1, total)


@lean_kernel
def _trace(model: Model, paths: Paths, r: int, walk: Walk) -> None:
    """Set the walk to record r: its `first` rates, and those `along` its path."""
    _begin(model, paths, r, walk)
    along, blocks = walk.along, len(walk.first)
    _copy(walk.first, along[:blocks])
    walk.totals[0] = _inner(along, 0, model.factors, len(walk.held) + 1, blocks)
    _retrace(along, walk.totals, model.factors, paths.path[paths.ptr[r] :], blocks, 0, paths.length[r])


@lean_kernel
def _follow(model: Model, paths: Paths, r: int, walk: Walk, sign: float) -> float:
    """The log probability of record r's path and, on a clock, of its stop. `_trace` must have been called.

    Row q of `residuals` becomes sign times the probabilities of the next event after q steps, plus 1 for the one that
    came. By step nothing comes after the last, and that row is 0. With a sign of 0 they are left alone.
    """
    along, gate, residuals = walk.along, walk.gate, walk.residuals
    n, blocks, first, length = len(walk.held), len(gate), paths.ptr[r], paths.length[r]
    ruled = len(model.needs) + len(model.sizes) > 0
    n_held = hold_start(paths, r, walk.held) if ruled else 0
    product, logarithm = 1.0, 0.0
    for q in range(length + model.on_clock):
        total, gained = load(walk.totals, q), paths.path[first + q] if q < length else n
        rate = at(along, q * blocks, gained)
        if ruled:
            _set_gate(model, walk.held, n_held + q, gate)
            total, rate = _inner(along, q, gate, 0, blocks), rate * at(gate, 0, gained)
            if q < length:
                walk.held[gained] = True
        scale = 1 / (total + 1e-300)
        if sign:
            for block in range(blocks):
                chances = load(along, q * blocks + block) * load(gate, block)
                store(residuals, q * blocks + block, chances * (sign * scale))
            residuals[q * blocks + gained // WIDTH, gained % WIDTH] += 1
        product *= rate * scale
        if product < 1 / SAFE:
            product, logarithm = 1.0, logarithm + np.log(product)
    for block in range(0 if model.on_clock else blocks):
        store(residuals, length * blocks + block, 0.0)
    return float(logarithm + np.log(product))


@lean_kernel
def _overrelaxed(so_far: Array, last: int, nowhere: float, place: int, uniform: float) -> int:
    """A new place from 0 to `last`, or -1 for nowhere, at the quantile opposite to the present one's.

    This over-relaxation keeps the conditional distribution, and successive paths err in opposite ways, which cancels.
    so_far[q] is the weight of all the places up to q.
    """
    somewhere = load(so_far, last)
    total = somewhere + nowhere
    target = total * uniform * (1 / _AFRESH)
    if uniform >= _AFRESH:
        low, high = (somewhere, total) if place < 0 else (so_far[place - 1] if place else 0.0, so_far[place])
        target = total - low - (uniform - _AFRESH) * (1 / (1 - _AFRESH)) * (high - low)
    if target >= somewhere and somewhere < total:
        return -1
    new_place, target = 0, min(max(target, 0.0), somewhere * (1 - 1e-15))
    for q in range(last):
        new_place += load(so_far, q) <= target
    return new_place


@lean_kernel
def _weigh_places(
    along: Array, totals: Array, factors: Array, path: Array, trait: int, old: int, here: Array, ratios: Array
) -> None:
    """After q of the path's other traits, let the total rate be Z without this trait t and Y with it, and g come next.

    Then here[q] = rate of t / Z is the chance of gaining t. ratios[q] = Y / (Z · factor[t, g]) is that of g without t,
    over that with it. After the last trait, g is being observed.

    Up to t's `old` place `along` has the rates without it, and from there on those with it. So one of Z and Y is in
    `totals`, and the other is an inner product with t's factors or their inverses.
    """
    n = len(totals) - 1
    blocks, inverse, length = n // WIDTH + 1, n + 2 + trait, len(path)
    for q in range(min(old, length + 1)):
        share, gained = 1 / load(totals, q), path[np.uint64(q)] if q < length else n
        store(here, q, at(along, q * blocks, trait) * share)
        store(ratios, q, _inner(along, q, factors, trait, blocks) * share * at(factors, inverse * blocks, gained))
    for q in range(old + 1, length + 1):
        share, gained = 1 / _inner(along, q, factors, inverse, blocks), path[np.uint64(q)] if q < length else n
        store(here, q - 1, at(along, q * blocks, trait) * (1 / HELD) * share)
        store(ratios, q - 1, load(totals, q) * share * at(factors, inverse * blocks, gained))


@lean_kernel
def _weigh_open_places(model: Model, paths: Paths, r: int, walk: Walk, places: Places, trait: int, old: int) -> None:
    """`_weigh_places` under rules. A ratio is 0 where g needs t, and infinite where t rules g out."""
    factors, held, gate, other_gate = model.factors, walk.held, walk.gate, walk.other_gate
    n, blocks, length = len(held), len(gate), paths.length[r]
    n_held, gained, inverse, ones = hold_start(paths, r, held), n + 1, n + 2 + trait, n + 1
    for q in range(length + (old > length)):
        _advance_gate(model, held, n_held + q, gained, gate)
        held[trait] = True
        _advance_gate(model, held, n_held + q + 1, gained, other_gate)
        held[trait], row = False, q + (q >= old)
        rates, without, with_ = walk.along[row * blocks : (row + 1) * blocks], ones, trait
        if q >= old:
            without, with_ = inverse, ones
        share = 1 / (gated_total(rates, gate, factors, without) + 1e-300)
        places.here[q] = at(rates, 0, trait) * at(factors, without * blocks, trait) * share * at(gate, 0, trait)
        gained = paths.path[paths.ptr[r] + row] if row < length else n
        ratio = (
            (gated_total(rates, other_gate, factors, with_) + 1e-300) * share * at(factors, inverse * blocks, gained)
        )
        is_open, is_open_with = at(gate, 0, gained), at(other_gate, 0, gained)
        places.ratios[q] = ratio * is_open / is_open_with if is_open_with else is_open * np.inf
        if row < length:
            held[gained] = True


@lean_kernel
def _accumulate(here: Array, ratios: Array, last: int) -> float:
    """Place q has the weight here[q] · Π ratios[:q]. Replace here[q] by the sum of the weights up to q.

    Returns the product of all the ratios up to `last`, which is the weight of no place. All have a common factor.
    """
    product, total = 1.0, 0.0
    for q in range(last + 1):
        total += product * load(here, q)
        store(here, q, total)
        product *= load(ratios, q)
        if not 1 / SAFE < product + total < SAFE:
            scale = 1 / (product + total)
            for earlier in range(q + 1):
                here[earlier] *= scale
            product, total = product * scale if scale else 1.0, total * scale
    return product


@lean_kernel
def _reinsert(
    model: Model, paths: Paths, r: int, walk: Walk, places: Places, n_moves: int, cursor: int, rng: np.random.Generator
) -> int:
    """Take each of n_moves traits out of the path, and put it back where its exact conditional says, or nowhere.

    `_trace` must have been called, and the walk is kept up to date. Returns the cursor for the next sweep.
    """
    here, ratios, emitted, place_of = places.here, places.ratios, places.emitted, places.place_of
    slots, first_row, length = slice(paths.ptr[r], paths.ptr[r + 1]), paths.row_ptr[r], paths.length[r]
    path, visit, free = paths.path[slots], paths.visit[slots], paths.free[slots]
    n_rows, ordered = paths.row_ptr[r + 1] - first_row, paths.order_ptr[r + 1] > paths.order_ptr[r]
    steps = model.steps[min(r, len(model.steps) - 1)]
    for trait in free:
        place_of[trait] = -1
    for q in range(length):
        place_of[path[q]] = q
    for _ in range(n_moves):
        trait, cursor = free[cursor], cursor + 1 if cursor + 1 < len(free) else 0
        place = place_of[trait]
        old, others = (place, length - 1) if place >= 0 else (length + 1, length)
        if len(model.needs) + len(model.sizes):
            _weigh_open_places(model, paths, r, walk, places, trait, old)
        else:
            _weigh_places(walk.along, walk.totals, model.factors, path[:length], trait, old, here, ratios)
        if n_rows > 1 or ordered:  # the place matters to the chance of what was recorded
            set_emissions(model.chances, paths.values, first_row, n_rows, trait, emitted)
            low, high = allowed_places(paths, r, path, 0, length, trait)
            for q in range(others + 1):
                chance, last = 0.0, visit[q + (q >= old)] if q < others else n_rows - 1
                for v in range(visit[q - (q <= old)] if q else 0, last + 1):
                    chance += emitted[v]
                here[q] *= chance if low - (low > old) <= q <= high - (high > old) else 0.0
            if_absent, if_present = emitted[n_rows], 1.0
        else:
            value = paths.values[first_row, trait] + 1
            if_absent, if_present = model.chances[0, value], model.chances[1, value]
        if_absent, if_present = if_absent * steps[others], if_present * steps[others + 1]
        if not model.on_clock:
            ratios[others] = 1.0
        nowhere = _accumulate(here, ratios, others) * if_absent
        if if_present:
            nowhere /= if_present
        else:
            here[others] = 0.0
        if not 0 < nowhere + here[others] < np.inf:  # the record is impossible, and its path stays
            continue
        new = _overrelaxed(here, others, nowhere, place, rng.random())
        old, target = min(old, length), new if new >= 0 else others
        if n_rows > 1:
            last = visit[target + (target >= old)] if target < others else n_rows - 1
            row = draw_between(emitted, visit[target - (target <= old)] if target else 0, last, rng)
            for q in range(old, target, 1 if target > old else -1):
                visit[q] = visit[q + (1 if target > old else -1)]
            visit[target] = row
        q, step = old, 1 if target > old else -1
        while q != target:
            moved = path[np.uint64(q)] = path[np.uint64(q + step)]
            place_of[np.uint64(moved)], q = q, q + step
        path[target], place_of[trait] = trait, new
        length = paths.length[r] = others + (new >= 0)
        stop = max(old, target) if min(place, new) >= 0 else length
        _retrace(walk.along, walk.totals, model.factors, path, len(walk.gate), min(old, target), stop)
    return cursor


@lean_kernel
def _propose_guided(model: Model, paths: Paths, r: int, walk: Walk, places: Places, rng: np.random.Generator) -> None:
    """A Metropolis-Hastings move that proposes a whole new order: a path of `kernels.guided` through each visit.

    Listed edges can leave orders that no move of one trait joins.
    """
    n, first, length, rates, trial = len(walk.held), paths.ptr[r], paths.length[r], walk.rates, places.trial
    log_ratio = 0.0
    for redraw in range(2):
        n_held, gained = hold_start(paths, r, walk.held), n + 1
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
                chosen = draw_between(places.here, q, last, rng)
                trial[q], trial[chosen] = trial[chosen], trial[q]
            gained = trial[q]
            walk.held[gained] = True
    for q in range(length):
        low, high = allowed_places(paths, r, trial, 0, length, trial[q])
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
        row = (paths.path[paths.ptr[r] + q - 1] if q else len(walk.held)) * blocks
        for block in range(blocks):
            sums = load(later, block) + load(walk.residuals, q * blocks + block)
            store(later, block, sums)
            store(gradient, row + block, fused(sums, weight, load(gradient, row + block)))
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
        _trace(model, paths, r, walk)
        for after in range(2):
            if np.isnan(shares[after]):
                continue
            if after and turns.moves[r]:
                turns.cursor[r] = _reinsert(model, paths, r, walk, places, turns.moves[r], turns.cursor[r], rng)
                if len(model.sizes):
                    _propose_guided(model, paths, r, walk, places, rng)
                    _trace(model, paths, r, walk)
            densities[after, r] = _follow(model, paths, r, walk, -1.0 if shares[after] else 0.0)
            if shares[after]:
                _add_gradient(model, paths, r, walk, weights[r] * shares[after], gradient)


@kernel
def leapfrog(
    model: Model, paths: Paths, weights: Array, walk: Walk, x: Array, v: Array, step: float, n_steps: int, bound: float
) -> None:
    """Leapfrog steps of Hamiltonian Monte Carlo on θ given the paths, in place. x and v are (L²,), θ and its velocity.

    The model's factors follow x.
    """
    n, factors = len(walk.held), model.factors.reshape(2 * len(walk.held) + 2, -1)
    gradient, force = np.empty(model.factors.shape), np.empty(n * n)
    by_event, effects = gradient.reshape(factors.shape), np.log(factors[: n * model.on_clock, n])
    for k in range(n_steps + 1):
        set_factors(x.reshape(n, n), effects, model.factors)
        gradient[:] = 0
        for r in range(len(weights)):
            _trace(model, paths, r, walk)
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
        _trace(model, paths, r, walk)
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
