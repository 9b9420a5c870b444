"""The L² models' compiled loops: the chances of what comes next in many states, and simulated paths.

Both hold SIMD rates, as `kernels.rates` lays them out, and multiply them by a row of factors for each trait gained.
"""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.histories.model import by_event, rows_of_rates
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import WIDTH, across, like, load, store
from hyperbench.kernels.rates import at, event_factors, set_relative_rates

_BUCKET_BITS = 12
_PATHS_AT_ONCE = 16  # they take each step together, so that the processor can overlap their work
_WIDEST_LOG_RATE = 600.0  # within which no product of factors overflows or underflows


def _factors(theta: Array, effects: Array | None = None) -> Array:
    factors = rows_of_rates(len(theta) + 1, len(theta))
    with np.errstate(over="ignore"):
        event_factors(theta, effects, by_event(factors, len(theta)))
    return factors


class Departures(NamedTuple):
    """A hash table of the states whose rates have further factors (Zobrist 1970).

    A state's hash is the exclusive or of its traits' random 64-bit `codes`. Those whose first bits are k are
    hashes[ptr[k]:ptr[k + 1]], and `factors` has a SIMD row for each.
    """

    codes: Array
    ptr: Array
    hashes: Array
    factors: Array

    @classmethod
    def of(cls, states: Array, log_factors: Array) -> "Departures":
        """Both are (K, L)."""
        codes = np.asarray(np.random.default_rng(0).integers(2**64, size=states.shape[1], dtype=np.uint64))
        hashes = np.bitwise_xor.reduce(states * codes, axis=1)
        order, buckets = np.argsort(hashes), (hashes >> np.uint64(64 - _BUCKET_BITS)).astype(np.intp)
        ptr = np.r_[0, np.bincount(buckets, minlength=2**_BUCKET_BITS).cumsum()].astype(np.uint32)
        factors = rows_of_rates(*states.shape) + 1
        by_event(factors, len(codes))[:, :-1] = np.exp(log_factors[order])
        return cls(codes, ptr, hashes[order], factors)

    @classmethod
    def none(cls, n_traits: int) -> "Departures":
        return _NO_DEPARTURES._replace(codes=np.zeros(n_traits, np.uint64))


_NO_DEPARTURES = Departures(
    np.zeros(0, np.uint64), np.zeros(1 + 2**_BUCKET_BITS, np.uint32), np.zeros(0, np.uint64), np.zeros((0, WIDTH))
)


@lean_kernel
def _departure(ptr: Array, hashes: Array, state_hash: int) -> int:
    """The number of a state among the `Departures`, or -1."""
    bucket, number = state_hash >> np.uint64(64 - _BUCKET_BITS), -1
    for k in range(ptr[bucket], ptr[bucket + np.uint64(1)]):
        if hashes[k] == state_hash:
            number = int(np.int64(k))
    return number


@lean_kernel
def _multiply(rates: Array, row: int, source: int, factors: Array, factor: int, blocks: int, passed: Array) -> float:
    """Set a SIMD row of the rates to another times a row of factors, and return its sum.

    passed: for each block of the rates, the sum of those before it in its row.
    """
    total = 0.0
    for block in range(blocks):
        product = load(rates, source * blocks + block) * load(factors, factor * blocks + block)
        store(rates, row * blocks + block, product)
        store(passed, row * blocks + block, total)
        total += across(product)
    return total


def multiplies_safely(theta: Array, effects: Array | None) -> bool:
    """Whether `event_chances` can take these."""
    columns = np.abs(theta).sum(axis=0).max(initial=0), 0 if effects is None else np.abs(effects).sum()
    return bool(max(columns) < _WIDEST_LOG_RATE)


def event_chances(theta: Array, effects: Array | None, departures: Departures, states: Array) -> tuple[Array, Array]:
    """In each of the (n, L) states: the chances of gaining each trait next, and of being observed first.

    effects: as in `event_factors`.
    """
    n, factors = len(theta), _factors(theta, effects)
    gains, stops = np.empty(states.shape), np.empty(len(states))
    products = rows_of_rates(n + 2, n)
    depths, hashes = np.zeros(n + 1, np.int64), np.zeros(n + 1, np.uint64)
    _event_chances(factors, departures, np.array(states, np.bool_, order="C"), products, depths, hashes, gains, stops)
    return gains, stops


@lean_kernel
def _event_chances(
    factors: Array,
    departures: Departures,
    states: Array,
    products: Array,
    depths: Array,
    hashes: Array,
    gains: Array,
    stops: Array,
) -> None:
    """Row d of `products` has the rates after the state's d highest traits, of which depths[j] are trait j or above.

    A state keeps the rows of the one before as far as they agree, which in a lattice's order is nearly all.
    """
    n = states.shape[1]
    blocks = len(factors) // (n + 1)
    for block in range(blocks):
        store(products, block, load(factors, n * blocks + block))
    for i in range(len(states)):
        highest = n - 1
        while i and highest >= 0 and states[i, highest] == states[i - 1, highest]:
            highest -= 1
        depth = depths[highest + 1]
        for j in range(highest, -1, -1):
            if states[i, j]:
                for block in range(blocks):
                    product = load(products, depth * blocks + block) * load(factors, j * blocks + block)
                    store(products, (depth + 1) * blocks + block, product)
                hashes[depth + 1] = hashes[depth] ^ departures.codes[j]
                depth += 1
            depths[j] = depth
        first, sums = depth * blocks, like(products, 0.0)
        departure = _departure(departures.ptr, departures.hashes, hashes[depth])
        if departure >= 0:
            first = (n + 1) * blocks
            for block in range(blocks):
                product = load(products, depth * blocks + block) * load(departures.factors, departure * blocks + block)
                store(products, first + block, product)
        for block in range(blocks):
            sums += load(products, first + block)
        total = across(sums)
        scale = 1 / total if total > 0 else 0.0
        for j in range(n):
            gains[i, j] = min(at(products, first, j) * scale, 1.0)
        stops[i] = min(at(products, first, n) * scale, 1.0)


class _Walkers(NamedTuple):
    """Scratch arrays for the paths that are simulated together."""

    rates: Array  # SIMD rows: one of ones, a spare one, and one for each path and θ
    passed: Array  # as in `_multiply`
    totals: Array  # of each row
    hashes: Array  # (paths,)
    state: Array  # (L,)
    afresh: Array  # a SIMD row, and the same memory as
    relative: Array  # (L,)


def finish_paths(
    thetas: Array, paths: Array, taken: Array, rng: np.random.Generator, departures: Departures | None = None
) -> None:
    """Fill paths[i, taken[i]:], stepping by the mean of the next-trait probabilities of an (M, L, L) stack of θ.

    departures: only for paths that have taken no step.
    """
    n, factors = paths.shape[1], np.concatenate([_factors(theta) for theta in thetas])
    rates, afresh = rows_of_rates(n_rows := 2 + len(thetas) * _PATHS_AT_ONCE, n), rows_of_rates(1, n)
    rates[: len(afresh)] = 1
    sums, hashes = (np.empty(len(rates)), np.empty(n_rows)), np.zeros(_PATHS_AT_ONCE, np.uint64)
    walkers = _Walkers(rates, *sums, hashes, np.empty(n, np.bool_), afresh, afresh.ravel()[:n])
    ends = (n - taken).cumsum()
    uniforms = rng.random((ends[-1] if len(ends) else 0, 2))
    _finish_paths(thetas, factors, departures or Departures.none(n), paths, taken, uniforms, ends, walkers)


@lean_kernel
def _pick(rates: Array, passed: Array, first: int, blocks: int, target: float) -> int:
    """As `kernels.rates.pick`, for the SIMD row at the block `first`, but no branch depends on chance."""
    block = lane = 0
    for k in range(1, blocks):
        block += load(passed, first + k) <= target
    so_far = load(passed, first + block)
    for k in range(WIDTH - 1):
        so_far += rates[np.uint64(first + block), k]
        lane += so_far <= target
    trait = block * WIDTH + lane
    while trait and not at(rates, first, trait) > 0:  # rounding has passed the last trait that has a rate
        trait -= 1
    return trait


@lean_kernel
def _finish_paths(
    thetas: Array,
    factors: Array,
    departures: Departures,
    paths: Array,
    taken: Array,
    uniforms: Array,
    ends: Array,
    walkers: _Walkers,
) -> None:
    """Choosing one θ afresh at each step is the same as stepping by their mean.

    uniforms: for each step that is missing, one for the θ and one for the trait. Those of path i end at ends[i].
    """
    rates, passed, totals, hashes, state = walkers[:5]
    n, n_thetas, blocks = paths.shape[1], len(thetas), len(walkers.afresh)
    for begin in range(0, len(paths), _PATHS_AT_ONCE):
        n_walkers = min(_PATHS_AT_ONCE, len(paths) - begin)
        for step in range(n):
            for m in range(n_thetas):
                for walker in range(n_walkers):
                    i, row = np.uint64(begin + walker), 2 + m * _PATHS_AT_ONCE + walker
                    source, gained = (row, paths[i, np.uint64(step - 1)]) if step else (0, n)
                    total = _multiply(rates, row, source, factors, m * (n + 1) + gained, blocks, passed)
                    if not 1e-100 < total < 1e100:  # before a product overflows
                        for j in range(n):
                            state[j] = False
                        for earlier in range(step):
                            state[paths[i, earlier]] = True
                        set_relative_rates(thetas[m], state, walkers.relative)
                        total = _multiply(rates, row, 0, walkers.afresh, 0, blocks, passed)
                    store(totals, row, total)
            for walker in range(n_walkers):
                i = np.uint64(begin + walker)
                if step >= taken[i]:
                    draw = np.uint64(ends[i] - n + step)
                    chosen = 2 + int(uniforms[draw, 0] * n_thetas) * _PATHS_AT_ONCE + walker
                    departure = -1
                    if len(departures.hashes):
                        code = departures.codes[paths[i, step - 1]] if step else hashes[walker]
                        hashes[walker] ^= code
                        departure = _departure(departures.ptr, departures.hashes, hashes[walker])
                    if departure >= 0:
                        store(totals, 1, _multiply(rates, 1, chosen, departures.factors, departure, blocks, passed))
                    picked = 1 if departure >= 0 else chosen
                    target = uniforms[draw, 1] * load(totals, picked)
                    paths[i, np.uint64(step)] = _pick(rates, passed, picked * blocks, blocks, target)
