"""The paths from which Gibbs sampling starts: draws from the uniform model, made to keep to orders and rules."""

import math

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.rates import pick
from hyperbench.kernels.record_paths import Model, Paths, allowed_places, draw_between, hold_start, set_emissions

_TRIES = 8  # draws from the urn, of which one is kept by its weight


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
        weight = -math.lgamma(n - hold_start(paths, r, held) + 1)
        for v in range(n_rows + 1):
            certain[v] = 0
        for j in range(n):
            weight += set_emissions(chances, paths.values, paths.row_ptr[r], n_rows, j, emitted[j])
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
                trial[trait], log_weight = draw_between(odds, 0, n_rows, rng), log_weight + np.log(either)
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
        hold_start(paths, r, held)
        while mended[r] and q < paths.length[r]:
            trait, row = path[first + q], visit[first + q]
            for _ in range(n):
                waited_for, low = (
                    _lacking(model, held, trait),
                    allowed_places(paths, r, path, first, paths.length[r], trait)[0],
                )
                if waited_for < 0 and low <= q:
                    break
                trait = waited_for if waited_for >= 0 else path[first + low - 1]
            low, high = allowed_places(paths, r, path, first, paths.length[r], trait)
            set_emissions(model.chances, paths.values, paths.row_ptr[r], n_rows, trait, emitted)
            if emitted[row] > 0 and low <= q <= high and _lacking(model, held, trait) < 0:
                _put_in(paths, r, trait, q, row)
                held[trait], q = True, q + 1
                continue
            trait, row = path[first + q], row + 1
            set_emissions(model.chances, paths.values, paths.row_ptr[r], n_rows, trait, emitted)
            while row <= n_rows and not emitted[row] > 0:
                row += 1
            mended[r] = row <= n_rows
            if row < n_rows:
                _put_in(paths, r, trait, q - 1 + (visit[first + q : first + paths.length[r]] < row).sum(), row)
            elif row == n_rows:
                _take_out(paths, r, trait)
    return mended
