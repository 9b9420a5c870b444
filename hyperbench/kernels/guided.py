"""Guided paths: importance sampling of the paths that lead to a record.

A guided path chooses only among the traits that its record has, and its weight is multiplied at each step by their
share of the total rate. The mean weight is an unbiased estimate of the probability that a free path gets there. This is
the estimator of HyperTraPS (Johnston & Williams 2016, Cell Systems 2:101).

`guided_walk` is the sampler, for any chain. `sampled_log_reach` and `prediction.completions` are compiled forms of
it for the L² model, which tests hold to the same results.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.orders import NO_ORDERS, rows_of
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.rates import pick, set_relative_rates

LEAST_CHANCE = 1e-300  # stands for a chance of zero, so that a row which the chain cannot make still gets an answer


class Arrivals(NamedTuple):
    """The guided paths that have taken some number of steps. The next step overwrites the arrays."""

    paths: Array  # (n,) their indices
    states: Array  # (n, L)
    chances: Array  # (n, L) the chain's own next-trait probabilities there
    log_weights: Array  # (n,)
    done: Array  # (n,) whether each has all of its required traits


def guided_walk(
    next_probabilities: Callable[[Array], Array],
    starts: Array,
    required: Array,
    optional: Array | None,
    uniforms: Callable[[Array, int], Array],
    orders: Array = NO_ORDERS,
) -> Iterator[Arrivals]:
    """Yield the paths at their starts and after each step, until none has a trait left to gain.

    starts, required: (n, L), each path's first state and the traits that it must gain. A path of weight 0 is dropped.
    optional: (n, L), traits that it may gain, such as a record's unknown ones. They keep their own chances, and the
        required traits share all the rest. Every state that has the required traits is then a completion of the record.
    uniforms: gives a uniform random number for each of some paths, from their indices and the step.
    orders: sorted rows (path, before, after) of required traits. A path is offered `after` only once it has `before`.
    """
    paths, states, log_weights = np.arange(len(starts)), starts.copy(), np.zeros(len(starts))
    for step in count():
        chances, wanted = next_probabilities(states), required[paths] & ~states
        done = np.asarray(~wanted.any(axis=1))
        yield Arrivals(paths, states, chances, log_weights, done)
        if len(orders):
            pairs, row = rows_of(orders[:, 0], paths)
            waiting = ~states[row, orders[pairs, 1]]
            wanted[row[waiting], orders[pairs[waiting], 2]] = False
        if optional is None:
            offers, boosts, moving = chances * wanted, np.ones(len(paths)), ~done & np.isfinite(log_weights)
        else:
            chances, free = np.maximum(chances, LEAST_CHANCE), optional[paths] & ~states
            boosts = (chances * (~states & ~free)).sum(axis=1) / np.where(done, 1, (chances * wanted).sum(axis=1))
            offers, moving = chances * (free + wanted * boosts[:, None]), ~done | free.any(axis=1)
        if not len(rows := np.flatnonzero(moving)):
            return
        paths, states, totals = paths[rows], states[rows], offers[rows].cumsum(axis=1)
        gained = (totals >= (1 - uniforms(paths, step))[:, None] * totals[:, -1:]).argmax(axis=1)
        states[np.arange(len(rows)), gained] = True
        with np.errstate(divide="ignore"):
            log_weights = log_weights[rows] + np.log(totals[:, -1] / np.where(wanted[rows, gained], boosts[rows], 1))


@kernel
def sampled_log_reach(theta: Array, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
    """(n,): the estimated log of reach(start, end), for (n, L) starts and ends, from n_paths paths each.

    Paths that have made the same choices so far travel as one bundle, which a multinomial draw splits. That is the same
    estimator as one path at a time, with shared steps computed once. The bundles are followed depth first: rates[d] are
    the rates after d steps, with the wanted traits first, and bundles[d, j] paths wait there to gain trait order[j].
    """
    n_traits = len(theta)
    factors = np.exp(theta)
    log_reach = np.zeros(len(starts))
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
        set_relative_rates(theta, starts[r], first_rates)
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
        log_reach[r] = largest + np.log(total_weight / n_paths)
    return log_reach
