"""One sampled path for every record, as extra variables of the chain."""

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.cube.compile import kernel

MOST_PROPOSALS = 8  # more paths in one redraw cost more than they help


class Histories:
    """Row r gains path[ptr[r]:ptr[r + 1]] from starts[group[r]]. Rows are sorted by group."""

    def __init__(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> None:
        first, group = distinct_rows(starts)
        order = np.argsort(group, kind="stable")
        gains = (ends & ~starts)[order]
        path = np.ascontiguousarray(np.nonzero(gains)[1])
        self.rows = (np.ascontiguousarray(starts[first]), group[order], np.r_[0, gains.sum(axis=1).cumsum()], path)
        self.shape, self.gradient = (starts.shape[1],) * 2, np.zeros(starts.shape[1] ** 2)
        self.proposals, self.rng = min(n_paths, MOST_PROPOSALS), rng

    def redraw(self, x: Array) -> None:
        _redraw(x.reshape(self.shape), *self.rows, self.proposals, self.rng)

    def log_density(self, x: Array) -> float:
        """The log-likelihood of the paths. It leaves its gradient in `gradient`."""
        return _log_density(x.reshape(self.shape), *self.rows, self.gradient.reshape(self.shape))


@kernel
def _start_rates(theta: Array, start: Array, rates: Array) -> None:
    for j in range(len(rates)):
        rates[j] = -np.inf if start[j] else theta[j, j]
    for i in range(len(rates)):
        if start[i]:
            for j in range(len(rates)):
                rates[j] += theta[i, j]
    largest, total = rates.max(), 0.0
    for j in range(len(rates)):
        rates[j] = np.exp(rates[j] - largest)
        total += rates[j]
    rates *= 1 / total


@kernel
def _advance(before: Array, factors: Array, gained: int, after: Array) -> None:
    """Next-trait probabilities, from those before a trait was gained."""
    for j in range(len(after)):
        after[j] = before[j] * factors[gained, j]
    after[gained] = 0
    even = odd = 0.0
    for j in range(0, len(after) - 1, 2):
        even, odd = even + after[j], odd + after[j + 1]
    scale = 1 / (even + odd + after[-1] * (len(after) % 2) + 1e-300)
    for j in range(len(after)):
        after[j] *= scale


@kernel
def _log_density(theta: Array, starts: Array, group: Array, ptr: Array, path: Array, gradient: Array) -> float:
    """A step adds (chosen - probabilities) to the gradient's diagonal and to the row of each trait held."""
    n = len(theta)
    factors, rows = np.exp(theta), np.empty((n + 1, n))
    later, by_group = np.empty(n), np.zeros((len(starts), n))
    gradient[:] = 0
    total = 0.0
    for r in range(len(group)):
        if r == 0 or group[r] != group[r - 1]:
            _start_rates(theta, starts[group[r]], rows[0])
        steps = ptr[r + 1] - ptr[r]
        for k in range(steps):
            total += np.log(rows[k, path[ptr[r] + k]])
            if k + 1 < steps:
                _advance(rows[k], factors, path[ptr[r] + k], rows[k + 1])
        later[:] = 0
        for k in range(steps - 1, -1, -1):
            gained = path[ptr[r] + k]
            for j in range(n):
                gradient[gained, j] += later[j]
                later[j] -= rows[k, j]
            later[gained] += 1
        for j in range(n):
            by_group[group[r], j] += later[j]
    for g in range(len(starts)):
        for i in range(n):
            gradient[i, i] += by_group[g, i]
            if starts[g, i]:
                for j in range(n):
                    gradient[i, j] += by_group[g, j]
    return total


@kernel
def _redraw(
    theta: Array, starts: Array, group: Array, ptr: Array, path: Array, proposals: int, rng: np.random.Generator
) -> None:
    """Choose among the current path and new HyperTraPS paths by weight, which keeps P(path | θ, record)."""
    n = len(theta)
    factors, first, row = np.exp(theta), np.empty(n), np.empty(n)
    trial = np.empty(n, np.int64)
    for r in range(len(group)):
        if r == 0 or group[r] != group[r - 1]:
            _start_rates(theta, starts[group[r]], first)
        steps, best = ptr[r + 1] - ptr[r], -np.inf
        for attempt in range(proposals + 1 if steps > 1 else 0):
            for j in range(n):
                row[j] = first[j]
            for k in range(steps):
                trial[k] = path[ptr[r] + k]
            weight = -np.log(-np.log(rng.random()))  # the largest of weight + Gumbel is a draw by weight
            for k in range(steps):
                inside = 0.0
                for i in range(k, steps):
                    inside += row[trial[i]]
                weight += np.log(inside)
                if attempt:
                    i, target = k, rng.random() * inside - row[trial[k]]
                    while target >= 0 and i + 1 < steps:
                        i += 1
                        target -= row[trial[i]]
                    trial[k], trial[i] = trial[i], trial[k]
                _advance(row, factors, trial[k], row)
            if weight > best:
                best = weight
                for k in range(steps):
                    path[ptr[r] + k] = trial[k]
