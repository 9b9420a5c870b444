"""The compiled sums over a row's completions under the L² model, for `outlook`.

Rates are SIMD rows, as in `kernels.rates`, but that of being observed is kept apart. Each row is known up to a factor.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hyperbench.arrays import Array
from hyperbench.kernels import lanes
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import WIDTH, across, any_below, fused, if_above, larger, like, load, store
from hyperbench.kernels.rates import SAFE


class Model(NamedTuple):
    """factors: L SIMD rows, each with 0 for its own trait, and then the rates of the empty state.
    effects: (L,), what each trait multiplies the rate of being observed by. That rate begins at 1, or at 0 by step.
    steps: (L + 1,), the weight of being observed with each number of traits, by step.
    uniforms: (groups, L, WIDTH), for each step of the n_paths of every sampled row. They are padded with -1.
    """

    factors: Array
    effects: Array
    steps: Array
    on_clock: bool
    uniforms: Array
    n_paths: int

    @classmethod
    def of(cls, theta: Array, effects: Array | None, steps: Array, uniforms: Array) -> "Model":
        """effects: as in `OnClock`, or None by step. uniforms: (paths, L)."""
        n = len(theta)
        rows = (factors := lanes.zeros((n + 1) * -(-n // WIDTH), WIDTH)).reshape(n + 1, -1)
        with np.errstate(over="ignore"):
            rows[:n, :n] = np.exp(theta)
            rows[n, :n] = rows.diagonal()[:n]
            np.fill_diagonal(rows[:n], 0)
            by_trait = np.ones(n) if effects is None else np.exp(effects)
        padded = np.full((-(-len(uniforms) // WIDTH) * WIDTH, n), -1.0)
        padded[: len(uniforms)] = uniforms
        by_lane = padded.reshape(-1, WIDTH, n).transpose(0, 2, 1).copy()
        return cls(factors, by_trait, np.array(steps, np.float64), effects is not None, by_lane, len(uniforms))


class _States(NamedTuple):
    """Scratch for some states, of which the first is the empty one. `rates` has a SIMD row for each."""

    rates: Array
    flat: Array  # the same memory
    shares: Array  # one over the total of the rates, or 0 if there are none
    odds: Array  # of being observed before the next gain
    reach: Array
    unseen: Array  # the reach, times the chance of getting there without being observed


class _Paths(NamedTuple):
    """Scratch for WIDTH paths, one in each lane. The first two have a row for each trait of the record."""

    rates: Array
    has: Array
    totals: Array
    effects: Array  # of the trait that was gained last
    chosen: Array
    weights: Array


@lean_kernel
def _gain(factors: Array, rates: Array, blocks: int, before: int, trait: int, after: int, scale: float) -> float:
    """rates[after] = rates[before] · factors[trait] · scale. Returns their total."""
    sums = like(rates, 0.0)
    for block in range(blocks):
        product = load(rates, before * blocks + block) * load(factors, trait * blocks + block) * scale
        store(rates, after * blocks + block, product)
        sums += product
    return float(across(sums))


@lean_kernel
def _share(total: Any) -> Any:
    return if_above(total, 0.0, 1.0 / total, 0.0)


@lean_kernel
def _stopping(odds: Any, step: int, steps: Array, on_clock: bool) -> Any:
    """The weight of being observed in a state that has `step` traits, with these odds on a clock."""
    if on_clock and step < len(steps) - 1:
        return odds / (1.0 + odds)
    return odds * 0.0 + (1.0 if on_clock else load(steps, step))


@lean_kernel
def _add_rates(sums: Array, rates: Array, row: int, weight: float) -> None:
    for block in range(len(sums)):
        store(sums, block, fused(load(rates, row * len(sums) + block), weight, load(sums, block)))


@lean_kernel
def _summed(
    model: Model, traits: Array, n_present: int, states: _States, coming: Array, held: Array
) -> tuple[float, float]:
    """Sum over the completions of one row: the subsets of `traits` that have the first n_present.

    reach[s + k] += reach[s] · p(k | s), and likewise `unseen`. Returns the completions' total reach, and the weight of
    being observed in one. By that weight, the SIMD row `coming` gets their next-trait probabilities, and `held` the
    unknown ones among `traits` that they have.
    """
    rates, flat, shares, odds, reach, unseen = states
    blocks, size, needed = len(coming), 1 << len(traits), (1 << n_present) - 1
    for k in range(len(traits)):
        trait, effect = traits[k], model.effects[traits[k]]
        for s in range(1 << k):
            share = _share(_gain(model.factors, rates, blocks, s, trait, s + (1 << k), load(shares, s)))
            store(shares, s + (1 << k), share)
            store(odds, s + (1 << k), load(odds, s) * effect * share)
    total, seen = 0.0, 0.0
    for s in range(size):
        arriving, arriving_unseen, step, left = 0.0 if s else 1.0, 0.0 if s else 1.0, 0, s
        while left:
            before = s ^ (left & -left)
            rate = load(flat, before * blocks * WIDTH + traits[np.uint64(trailing_zeros(left))])
            arriving, arriving_unseen = (
                arriving + rate * load(reach, before),
                arriving_unseen + rate * load(unseen, before),
            )
            step, left = step + 1, left & (left - 1)
        share = load(shares, s)
        store(reach, s, arriving * share)  # what leaves for each unit of rate
        store(unseen, s, arriving_unseen * share / (1 + load(odds, s)))
        if s & needed == needed:
            weight = arriving_unseen * _stopping(load(odds, s), step, model.steps, model.on_clock)
            total, seen = total + arriving, seen + weight
            _add_rates(coming, rates, s, weight * share)
            for k in range(n_present, len(traits)):
                held[k] += weight * (s >> k & 1)
    return total, seen


@lean_kernel
def _sampled(
    model: Model, traits: Array, n_present: int, states: _States, paths: _Paths, coming: Array, held: Array
) -> tuple[float, float]:
    """Estimate what `_summed` sums, from the paths that `guided_walk` draws with the model's uniforms."""
    rates, flat, blocks, n_traits = states.rates, states.flat, len(coming), len(traits)
    zero, total, seen = like(rates, 0.0), 0.0, 0.0
    for group in range(len(model.uniforms)):
        numbers = model.uniforms[group]
        reach = unseen = if_above(zero, load(numbers, 0), 0.0, 1.0)
        left, share, odds = zero + n_present, zero + states.shares[0], zero + states.odds[0]
        for k in range(n_traits):
            store(paths.rates, k, flat[traits[k]])
            store(paths.has, k, 0.0)
        for step in range(n_traits + 1):
            is_last = step == n_traits
            if step >= n_present:
                weights = if_above(left, 0.0, 0.0, unseen * _stopping(odds, step, model.steps, model.on_clock))
                total, seen = total + across(if_above(left, 0.0, 0.0, reach)), seen + across(weights)
                for k in range(n_present, n_traits):
                    held[k] += across(weights * load(paths.has, k))
                store(paths.weights, 0, (zero + across(weights) if is_last else weights) * share)
                for path in range(1 if is_last else WIDTH):
                    if paths.weights[0, path]:
                        _add_rates(coming, rates, path + 1 if step else 0, paths.weights[0, path])
            if is_last:
                break
            required = optional = so_far = chosen = zero
            for k in range(n_present):
                required += load(paths.rates, k)
            for k in range(n_present, n_traits):
                optional += load(paths.rates, k)
            boosted = if_above(required, 0.0, larger(1.0 - optional * share, required * share), 0.0)
            boost, offered = boosted * _share(required), boosted + optional * share
            if any_below(offered, zero + 1e-300):
                return np.nan, np.nan
            target = larger(load(numbers, step), 0.0) * offered * (1 - 1e-12)
            for k in range(n_traits - 1):
                so_far = fused(load(paths.rates, k), boost if k < n_present else share, so_far)
                chosen += if_above(so_far, target, 0.0, 1.0)
            factor = if_above(zero + n_present, chosen, offered * share / boost, offered)
            reach, unseen = reach * factor, unseen * factor / (1.0 + odds)
            left -= if_above(zero + n_present, chosen, 1.0, 0.0)
            store(paths.chosen, 0, chosen)
            store(paths.weights, 0, share)
            is_last = step == n_traits - 1  # every path then gets to the same state, so the first stands for all
            for path in range(WIDTH):
                number = np.uint64(paths.chosen[0, path])
                paths.has[number, path] = 1.0
                if path and is_last:
                    continue
                trait, before, scale = traits[number], path + 1 if step else 0, paths.weights[0, path]
                paths.totals[0, path] = _gain(model.factors, rates, blocks, before, trait, path + 1, scale)
                paths.effects[0, path] = load(model.effects, trait)
                for other in range(n_traits):
                    paths.rates[other, path] = load(flat, (path + 1) * blocks * WIDTH + traits[other])
            share = _share(load(paths.totals, 0))
            odds = odds * load(paths.effects, 0) * share
            if is_last:
                store(paths.weights, 0, odds)
                share, odds = zero + _share(paths.totals[0, 0]), zero + paths.weights[0, 0]
    return total / model.n_paths, seen


@kernel
def _complete_rows(model: Model, rows: Array, most_summed: int, states: _States, chances: Array) -> Array:
    """The loop of `complete`."""
    n, blocks = rows.shape[1], -(-rows.shape[1] // WIDTH)
    for block in range(blocks):
        store(states.rates, block, 1.0)
    states.shares[0] = _share(_gain(model.factors, states.rates, blocks, 0, n, 0, 1.0))
    states.odds[0] = model.on_clock * states.shares[0]
    log_reach, listed, coming = np.empty(len(rows)), np.empty(n + 1, np.int64), np.empty((blocks, WIDTH))
    held, flat_coming, by_lane = np.empty(n), coming.reshape(-1), np.zeros((2 * n + 4, WIDTH))
    paths = _Paths(by_lane[4 : n + 4], by_lane[n + 4 :], by_lane[:1], by_lane[1:2], by_lane[2:3], by_lane[3:4])
    for r in range(len(rows)):
        n_present, n_possible = 0, 0
        for code in (1, -1):
            n_present = n_possible
            for j in range(n):
                listed[np.uint64(n_possible)] = j
                n_possible += rows[r, j] == code
        for block in range(blocks):
            store(coming, block, 0.0)
        for k in range(n_present, n_possible):
            held[k] = 0.0
        traits = listed[:n_possible]
        if n_possible <= most_summed:
            total, seen = _summed(model, traits, n_present, states, coming, held)
        else:
            total, seen = _sampled(model, traits, n_present, states, paths, coming, held)
        scale, sums = 1 / seen, like(coming, 0.0)
        for block in range(blocks):
            sums += load(coming, block)
        is_right = seen > 1e-280 and abs(across(sums) * scale) < SAFE and (n_possible == n or across(sums) > seen / 2)
        log_reach[r] = np.log(total) if is_right else np.nan
        for j in range(n):
            chances[r, 0, j] = flat_coming[j] * scale
        if chances.shape[1] > 1:
            for j in range(n):
                chances[r, 1, j] = rows[r, j] == 1
            for k in range(n_present, n_possible):
                chances[r, 1, traits[k]] = held[k] * scale
    return log_reach


def complete(model: Model, rows: Array, most_summed: int, chances: Array) -> Array:
    """Returns each row's log reach, which is not finite if the rates are too extreme for products.

    rows: (n, L), coded as in `Records`.
    most_summed: a row with at most so many present and unknown traits is summed exactly, and any other is sampled.
    chances: (n, 1 or 2, L). It gets the chances that each trait comes next and, if there is room, that it is there.
    """
    size = max(1 << max(most_summed, 0), 1 + WIDTH)
    rates = lanes.zeros(size * len(model.factors) // len(model.steps), WIDTH)
    states = _States(rates, rates.reshape(-1), *(np.zeros(size) for _ in range(4)))
    return _complete_rows(model, rows, most_summed, states, chances)
