"""The standard deviations and intervals of many probabilities, from a fit's replicates."""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.lanes import WIDTH, any_below, fused, if_above, like, load, store
from hyperbench.results.intervals import ENDS

_ROUNDING = 1e-9  # of a sum of weights


@lean_kernel
def _from_the_end(values: Array, weights: Array, mass: float, sign: float, out: Array) -> None:
    """In each lane of the (replicates, WIDTH) values: the first by which so much weight has been passed.

    It goes up from the least, or with a sign of -1 down from the greatest. Each pass finds the next value, which is
    far quicker than sorting, since a tail has few.
    """
    last, wanted = like(values, -np.inf), like(values, mass)
    for _ in range(len(values) + 1):
        passed, following, other = like(values, 0.0), like(values, np.inf), like(values, np.inf)
        for r in range(len(values)):
            value = load(values, r) * sign
            passed += if_above(value, last, 0.0, load(weights, r))
            later = if_above(value, last, value, np.inf)
            following, other = other, if_above(following, later, later, following)  # two minima, which overlap
        if not any_below(passed, wanted):
            break
        last = if_above(wanted, passed, if_above(following, other, other, following), last)
    store(out, 0, last * sign)


@kernel
def _variance_and_tails(draws: Array, weights: Array, masses: Array, signs: Array) -> Array:
    """draws: (replicates, n, K). weights: (n, replicates), whose rows sum to 1.

    Returns (1 + masses, n, K): the variance, and `_from_the_end` for each mass and sign.
    """
    n_draws, n, size = draws.shape
    result, values = np.empty((1 + len(masses), n, size)), np.zeros((n_draws, WIDTH))
    out = np.empty((len(result), WIDTH))
    for i in range(n):
        its_weights = weights[i]
        for first in range(0, size, WIDTH):
            width, mean, variance = min(WIDTH, size - first), like(values, 0.0), like(values, 0.0)
            for r in range(n_draws):
                for lane in range(WIDTH):
                    values[r, lane] = draws[r, i, np.uint64(first + min(lane, width - 1))]
            for r in range(n_draws):
                mean = fused(load(values, r), load(its_weights, r), mean)
            for r in range(n_draws):
                gap = load(values, r) - mean
                variance = fused(gap * gap, load(its_weights, r), variance)
            store(out, 0, variance)
            for k in range(len(masses)):
                _from_the_end(values, its_weights, masses[k], signs[k], out[1 + k :])
            for k in range(len(result)):
                for lane in range(width):
                    result[k, i, first + lane] = out[k, lane]
    return result


def spread(draws: Array, weights: Array | None = None) -> tuple[Array, Array, Array]:
    """Of (replicates, n, …) values: the standard deviation, and the ends of the 95% interval.

    weights: (replicates, n), for each row. With them an end is one of the values. Without, it lies between two, as in
        `intervals.interval`.
    """
    n_draws, n = draws.shape[:2]
    tails, signs = np.array([ENDS[0], 1 - ENDS[1]]), np.array([1.0, -1.0])
    masses, (share, rank) = tails - signs * _ROUNDING, np.modf(tails * (n_draws - 1))
    if equal := weights is None:
        masses, signs = (np.r_[rank, rank + 1] + 0.5) / n_draws, np.tile(signs, 2)
    by_row = np.full((n, n_draws), 1 / n_draws) if weights is None else np.ascontiguousarray(weights.T)
    flat = np.ascontiguousarray(draws, np.float64).reshape(n_draws, n, -1)
    variance, *ends = _variance_and_tails(flat, by_row, masses, signs).reshape(-1, *draws.shape[1:])
    if equal:
        ends = [ends[k] + share[k] * (ends[k + 2] - ends[k]) for k in range(2)]
    return np.sqrt(variance * (n_draws / (n_draws - 1))), ends[0], ends[1]
