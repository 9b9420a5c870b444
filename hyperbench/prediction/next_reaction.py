"""Many paths from many starts at the L² rates, by the next reaction method (Gibson & Bruck 2000, JPC A 104:1876).

Each trait has a time left until it changes, and the least one wins. A change of the rates only stretches the others, so
a path is decided by a first exponential number for each trait. Those are stratified (a Latin hypercube) and shared by
all starts and all models, which makes a forecast far more precise than as many paths of Gillespie's algorithm would.

The traits lie in SIMD lanes: a vector over them is B = ⌈L / 8⌉ rows.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels import lanes
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import (
    WIDTH,
    across,
    any_below,
    exchange_1,
    exchange_2,
    exchange_4,
    if_above,
    larger,
    like,
    load,
    store,
)

_POOL_BITS = 14
_MIXER = 0x2545F4914F6CDD1D  # an odd multiplier whose high bits are well mixed


class Race(NamedTuple):
    """gain_waits, loss_waits: (B, 8), the mean waits for each trait's gain in the empty state, and for its loss.

    stretches: (2 L B, 8). Vector 2k + 1 multiplies the waits for gains when trait k is gained, and 2k when it is lost.
    numbers: (B, 8), of the traits. first_draws: (paths · B, 8). later_draws: a pool, from which a hash picks.
    """

    gain_waits: Array
    loss_waits: Array
    stretches: Array
    numbers: Array
    first_draws: Array
    later_draws: Array


def _in_lanes(vectors: Array, padding: float) -> Array:
    padded = np.full((len(vectors), -(-vectors.shape[1] // WIDTH) * WIDTH), padding)
    padded[:, : vectors.shape[1]] = vectors
    rows = lanes.zeros(padded.size // WIDTH, WIDTH)
    rows[:] = padded.reshape(rows.shape)
    return rows


@lru_cache(maxsize=8)
def _draws(n_paths: int, n_traits: int, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng([seed, 1])
    strata = rng.permuted(np.arange(1, n_paths + 1)[:, None].repeat(n_traits, axis=1), axis=0)
    pool = (rng.permutation(1 << _POOL_BITS) + 0.5) / (1 << _POOL_BITS)
    return _in_lanes(-np.log((strata - rng.random(strata.shape)) / n_paths), 1.0), -np.log(pool)


def race_of(theta: Array, loss_rates: Array, n_paths: int, seed: int) -> Race:
    n, influences = len(theta), theta - np.diag(theta.diagonal())
    with np.errstate(divide="ignore"):
        waits = (_in_lanes(values[None], np.inf) for values in (np.exp(-theta.diagonal()), 1 / loss_rates))
        gain_waits, loss_waits = waits
    stretches = _in_lanes(np.exp(np.stack([influences, -influences], axis=1)).reshape(2 * n, n), 1.0)
    return Race(gain_waits, loss_waits, stretches, _in_lanes(np.arange(n)[None], 0.0), *_draws(n_paths, n, seed))


@lean_kernel
def _least(times: Any) -> Any:
    """In every lane."""
    times = if_above(times, exchange_4(times), exchange_4(times), times)
    times = if_above(times, exchange_2(times), exchange_2(times), times)
    return if_above(times, exchange_1(times), exchange_1(times), times)


def shares(race: Race, durations: Array, starts: Array, counts: Array) -> Array:
    """(n, 2, L): the shares of the paths in which each trait is there at some moment, and is there at the end.

    durations: (paths,). Each of the n results takes all the paths, of which the next counts[k] begin in starts[k].
    """
    sums = lanes.zeros(counts.sum() // len(durations) * 2 * len(race.numbers), WIDTH)
    _run(race, durations, np.ascontiguousarray(starts), counts, lanes.zeros(7 * len(race.numbers), WIDTH), sums)
    return np.asarray(sums.reshape(-1, 2, race.numbers.size)[:, :, : starts.shape[1]] / len(durations))


@lean_kernel
def _run(race: Race, durations: Array, starts: Array, counts: Array, work: Array, sums: Array) -> None:
    """Add each path's two outcomes to its (2 B, 8) part of `sums`. work: (7 B, 8)."""
    n_paths, n_traits, size = len(durations), starts.shape[1], len(race.numbers)
    # The vectors of `work`: the times left, the waits for gains, what is there and what has been; and the start's.
    times, waits, held, ever = 0, size, 2 * size, 3 * size
    start_waits, start_held, first_waits = 4 * size, 5 * size, 6 * size
    done = 0
    for k in range(len(starts)):
        for row in range(size):
            store(work, start_held + row, 0.0)
            wait = load(race.gain_waits, row)
            for j in range(n_traits):
                wait = wait * load(race.stretches, (2 * j + 1) * size + row) if starts[k, j] else wait
            store(work, start_waits + row, wait)
        for j in range(n_traits):
            work[start_held + j // WIDTH, j % WIDTH] = starts[k, j]
        for row in range(size):
            wait = if_above(
                load(work, start_held + row), 0.0, load(race.loss_waits, row), load(work, start_waits + row)
            )
            store(work, first_waits + row, wait)
        result, first = done // n_paths * 2 * size, done % n_paths
        for path in range(first, first + counts[k]):
            time_left, n_losses, soonest = like(work, durations[path]), 0, like(work, np.inf)
            for row in range(size):
                time = load(race.first_draws, path * size + row) * load(work, first_waits + row)
                soonest = if_above(soonest, time, time, soonest)
                store(work, times + row, time)
                store(work, waits + row, load(work, start_waits + row))
                store(work, held + row, load(work, start_held + row))
                store(work, ever + row, load(work, start_held + row))
            step = _least(soonest)
            while any_below(step, time_left):
                time_left, soonest, codes = time_left - step, like(work, np.inf), like(work, 0.0)
                for row in range(size):
                    code = 2 * load(race.numbers, row) + 1 - load(work, held + row)
                    codes += if_above(load(work, times + row), step, 0.0, code)
                change = min(int(across(codes)), 2 * n_traits - 1)  # two times are the same with a chance of about 0
                n_losses += 1 - (change & 1)
                key = (path * _MIXER + n_losses * 2 * n_traits + change) * _MIXER
                draw = race.later_draws[((key ^ (key >> 32)) * _MIXER >> 40) & ((1 << _POOL_BITS) - 1)]
                for row in range(size):
                    time, has, stretch = (
                        load(work, times + row),
                        load(work, held + row),
                        load(race.stretches, change * size + row),
                    )
                    has, wait = if_above(time, step, has, 1 - has), load(work, waits + row) * stretch
                    anew = if_above(has, 0.0, load(race.loss_waits, row), wait) * draw
                    time = if_above(time, step, (time - step) * if_above(has, 0.0, 1.0, stretch), anew)
                    soonest = if_above(soonest, time, time, soonest)
                    store(work, times + row, time)
                    store(work, waits + row, wait)
                    store(work, held + row, has)
                    store(work, ever + row, larger(load(work, ever + row), has))
                step = _least(soonest)
            for row in range(size):
                store(sums, result + row, load(sums, result + row) + load(work, ever + row))
                store(sums, result + size + row, load(sums, result + size + row) + load(work, held + row))
        done += counts[k]
