"""One path for each record, and the model that the paths follow, as the kernels of `histories` hold them."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.rates import pick


class Model(NamedTuple):
    """factors: 2 L + 2 rows: those of `rates.event_factors`, a row of ones, and the inverses of the first L. A trait's
        factor on itself is `gibbs.HELD` and not 0, so that it too has an inverse.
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


@lean_kernel
def draw_between(weights: Array, first: int, last: int, rng: np.random.Generator) -> int:
    """One of first, …, last, by its weight."""
    total = 0.0
    for i in range(first, last + 1):
        total += weights[i]
    return first + pick(weights[first : last + 1], rng.random() * total)


@lean_kernel
def hold_start(paths: Paths, r: int, held: Array) -> int:
    """Set `held` to the record's start, and return its number of traits."""
    for j in range(len(held)):
        held[j] = False
    for i in range(paths.start_ptr[r], paths.start_ptr[r + 1]):
        held[paths.start[i]] = True
    return int(paths.start_ptr[r + 1] - paths.start_ptr[r])


@lean_kernel
def set_emissions(chances: Array, values: Array, first_row: int, n_rows: int, trait: int, out: Array) -> float:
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
def allowed_places(paths: Paths, r: int, path: Array, first: int, length: int, trait: int) -> tuple[int, int]:
    """The first and last place in path[first:first + length] that record r's orders leave for the trait."""
    low, high = 0, length
    for k in range(paths.order_ptr[r], paths.order_ptr[r + 1]):
        before, after = paths.orders[k, 1], paths.orders[k, 2]
        for q in range(length if after == trait else 0):
            low = max(low, q + 1) if path[first + q] == before else low
        for q in range(length if before == trait else 0):
            high = min(high, q) if path[first + q] == after else high
    return low, high
