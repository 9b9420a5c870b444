"""Sums over the paths of the L² model, and draws of them. θ is (L, L), and a stack of them (M, L, L)."""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.gillespie import pick, row_total
from hyperbench.kernels.lanes import WIDTH, across, like, load, store


@lean_kernel
def _products(factors: Array, n: int, first: int, stop: int, out: Array) -> None:
    """out[s · n + j] = out[j] · Π factors[i · n + j], over the traits i of a state s on the traits first:stop."""
    for i in range(first, stop):
        size = n << i - first
        for at in range(0, size, n):
            for j in range(n):
                store(out, size + at + j, load(out, at + j) * load(factors, i * n + j))


@kernel
def cube_sums(factors: Array, share: Array, ptr: Array, traits: Array, ordering: Array, flux: Array) -> None:
    """Add the ordering matrices of WIDTH models, and if `flux` has room, their fluxes times `share`. See `lanes`.

    factors, ordering: (L · L, WIDTH), exp θ and the result. share: (1, WIDTH). flux: (2^L, L).
    traits[ptr[s]:ptr[s + 1]] can be gained in state s. A rate is the product of one for each half of the traits.
    """
    n = flux.shape[1]
    half = n // 2
    low, high = np.empty((n << half, WIDTH)), np.empty((n << n - half, WIDTH))
    reach, rates, steps = np.zeros((1 << n, WIDTH)), np.empty((n, WIDTH)), np.zeros(1 << n, np.int64)
    for j in range(n):
        store(low, j, load(factors, j * n + j))
        store(high, j, 1.0)
    _products(factors, n, 0, half, low)
    _products(factors, n, half, n, high)
    store(reach, 0, 1.0)
    for s in range(len(reach) - 1):
        step = steps[s] = steps[s >> 1] + (s & 1)
        in_low, in_high, total = (s & (1 << half) - 1) * n, (s >> half) * n, like(reach, 0.0)
        for e in range(ptr[s], ptr[s + 1]):
            rate = load(low, in_low + traits[e]) * load(high, in_high + traits[e])
            store(rates, traits[e], rate)
            total += rate
        scale = load(reach, s) / total
        for e in range(ptr[s], ptr[s + 1]):
            j = traits[e]
            onward = load(rates, j) * scale
            store(ordering, j * n + step, load(ordering, j * n + step) + onward)
            store(reach, s | 1 << j, load(reach, s | 1 << j) + onward)
            if len(flux):
                flux[s, j] += across(onward * load(share, 0))


@kernel
def rates_at(theta: Array, present: Array, rates: Array) -> None:
    """The rates out of one state, scaled so that the largest is 1."""
    for j in range(len(rates)):
        rates[j] = -np.inf if present[j] else theta[j, j]
    for i in range(len(rates)):
        if present[i]:
            for j in range(len(rates)):
                rates[j] += theta[i, j]
    largest = rates.max()
    for j in range(len(rates)):
        rates[j] = np.exp(rates[j] - largest)


@kernel
def finish_paths(thetas: Array, paths: Array, taken: Array, rng: np.random.Generator) -> None:
    """Fill paths[i, taken[i]:], stepping by the mean over θ of the next-trait probabilities."""
    n_draws, n_traits = len(thetas), paths.shape[1]
    factors, rates, totals = np.exp(thetas), np.empty((n_draws, n_traits)), np.empty(n_draws)
    present = np.empty(n_traits, np.bool_)
    for i in range(len(paths)):
        present[:], totals[:] = False, 0.0
        for step in range(taken[i]):
            present[paths[i, step]] = True
        for step in range(taken[i], n_traits):
            m = int(rng.random() * n_draws)
            for each in range(n_draws):
                if not 1e-100 < totals[each] < 1e100:
                    rates_at(thetas[each], present, rates[each])
                    totals[each] = row_total(rates, each, n_traits)
            gained = paths[i, step] = pick(rates[m], rng.random() * totals[m])
            present[gained] = True
            for each in range(n_draws):
                rates[each, gained] = 0.0
                for j in range(n_traits):
                    rates[each, j] *= factors[each, gained, j]
                totals[each] = row_total(rates, each, n_traits)


@kernel
def sampled_log_reach(theta: Array, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
    """The HyperTraPS estimate of log reach(start, end), each row from its own n_paths paths.

    A path chooses only among the traits that the end has, and its weight is multiplied at each step by
    their share of the total rate. Paths that have made the same choices so far travel as one bundle, which
    a multinomial draw splits: the same estimator as one path at a time, with shared steps computed once.
    """
    n_traits = len(theta)
    factors = np.exp(theta)
    result = np.zeros(len(starts))
    order, first_rates = np.empty(n_traits, np.int64), np.empty(n_traits)
    local, rates = np.empty((n_traits, n_traits)), np.empty((n_traits, n_traits))
    bundles = np.zeros((n_traits, n_traits), np.int64)
    cursor, log_weight, totals = np.zeros(n_traits, np.int64), np.zeros(n_traits), np.zeros(n_traits)
    for r in range(len(starts)):
        wanted = 0
        for j in range(n_traits):
            if ends[r, j] and not starts[r, j]:
                order[wanted] = j
                wanted += 1
        absent = wanted
        for j in range(n_traits):
            if not ends[r, j]:
                order[absent] = j
                absent += 1
        if wanted in (0, absent):
            continue
        rates_at(theta, starts[r], first_rates)
        for j in range(absent):
            rates[0, j] = first_rates[order[j]]
            for i in range(wanted):
                local[i, j] = factors[order[i], order[j]] * (i != j)
        depth, n, largest, total_weight = 0, n_paths, -1e300, 0.0
        while depth >= 0:
            if n:  # a bundle of n paths arrives at this depth
                inside = 0.0
                for j in range(wanted):
                    inside += rates[depth, j]
                totals[depth] = inside
                for j in range(wanted, absent):
                    totals[depth] += rates[depth, j]
                weight = (log_weight[depth - 1] if depth else 0.0) + np.log(inside / totals[depth])
                if depth == wanted - 1 or not inside > 0:
                    if weight > largest:
                        total_weight, largest = total_weight * np.exp(largest - weight) + n, weight
                    elif inside > 0:
                        total_weight += n * np.exp(weight - largest)
                    depth, n = depth - 1, 0
                    continue
                log_weight[depth], cursor[depth] = weight, 0
                for j in range(wanted):
                    if n > 16 and rates[depth, j] > 0:
                        bundles[depth, j] = rng.binomial(n, min(rates[depth, j] / inside, 1.0))
                        n -= bundles[depth, j]
                        inside = rates[depth, j + 1 : wanted].sum()
                        cursor[depth] = j + 1
                rest = cursor[depth]
                for _ in range(n):
                    target = rng.random() * inside
                    bundles[depth, rest + pick(rates[depth, rest:wanted], target)] += 1
                cursor[depth] = 0
            i = cursor[depth]
            while i < wanted and bundles[depth, i] == 0:
                i += 1
            if i == wanted:
                depth, n = depth - 1, 0
                continue
            n, bundles[depth, i], cursor[depth] = bundles[depth, i], 0, i + 1
            scale = 1 / totals[depth]
            for j in range(absent):
                rates[depth + 1, j] = rates[depth, j] * local[i, j] * scale
            depth += 1
        result[r] = largest + np.log(total_weight / n_paths)
    return result
