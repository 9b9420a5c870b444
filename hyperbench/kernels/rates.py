"""The L² rates: in state s, trait j comes at the rate exp(θ[j, j] + Σ over i in s of θ[i, j]).

`log_rates` is the definition, and all Python code calls it. Kernels avoid its exponentials: they hold `factors`,
which is exp θ, and multiply the rates by row i when trait i is gained. The primitives for that come in two layouts.
Scalar rates are (L,). SIMD rates are those of the L + 1 events of `event_factors`, in blocks of `lanes.WIDTH`: event j
is at [j // WIDTH, j % WIDTH], and row i of a table begins at block i · blocks.
"""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import lean_kernel
from hyperbench.kernels.lanes import WIDTH, across, like, load, store

SAFE = 1e60  # running products are kept between this and its inverse


def log_rates(theta: Array, states: Array) -> Array:
    """(n, L): the log rate of gaining each trait in each of the (n, L) states. An (M, L, L) stack gives (M, n, L).

    A trait that a state holds gets the rate that it would have if it were lost, so callers mask it.
    """
    base = theta.diagonal(axis1=-2, axis2=-1)[..., None, :]
    influences = np.where(np.eye(theta.shape[-1], dtype=np.bool_), 0.0, theta)
    if not influences.any():  # spare the matrix product, which is most of the cost at large L
        return np.asarray(base + np.zeros((len(states), 1)))
    return np.asarray(base + states.astype(np.float64) @ influences)


def event_factors(theta: Array, effects: Array | None, out: Array) -> Array:
    """Fill and return `out`, which is (L + 1, L + 1) zeros. The events are the L gains and, last, being observed.

    Row i multiplies the rates when trait i is gained, and so has 0 for i itself. Row L has the empty state's rates.
    effects: (L,), how each trait changes the log rate of being observed on a clock. With None, that rate is 0.
    """
    n = len(theta)
    out[:n, :n] = np.exp(theta)
    out[n, :n] = out.diagonal()[:n]
    np.fill_diagonal(out[:n], 0)
    if effects is not None:
        out[:, n] = np.exp(np.r_[effects, 0])
    return out


@lean_kernel
def pick(rates: Array, target: float) -> int:
    """The first trait with a rate at which the running sum of the rates passes the target."""
    last = 0
    for j in range(len(rates)):
        if rates[j] > 0:
            last = j
            target -= rates[j]
            if target < 0:
                break
    return last


@lean_kernel
def set_rates(factors: Array, state: Array, rates: Array) -> None:
    """rates[j] = factors[j, j] · Π factors[i, j], over the state's traits i ≠ j. It is exp of `log_rates`."""
    for j in range(len(rates)):
        rates[j] = factors[j, j]
        for i in range(len(rates)):
            if state[i] and i != j:
                rates[j] *= factors[i, j]


@lean_kernel
def flip(factors: Array, rates: Array, trait: int, gained: bool) -> None:
    """Update the rates of `set_rates` after a trait is gained or lost."""
    unchanged = rates[trait]
    for j in range(len(rates)):
        rates[j] = rates[j] * factors[trait, j] if gained else rates[j] / factors[trait, j]
    rates[trait] = unchanged


@lean_kernel
def set_relative_rates(theta: Array, state: Array, rates: Array) -> None:
    """The rates out of one state, over the largest, with 0 for its own traits. It adds logs, so no θ overflows."""
    for j in range(len(rates)):
        rates[j] = -np.inf if state[j] else theta[j, j]
    for i in range(len(rates)):
        if state[i]:
            for j in range(len(rates)):
                rates[j] += theta[i, j]
    largest = -np.inf
    for rate in rates:
        largest = max(largest, rate)
    for j in range(len(rates)):
        rates[j] = np.exp(rates[j] - largest)


@lean_kernel
def at(rows: Array, first_block: int, j: int) -> float:
    """Event j of the SIMD row that begins at that block."""
    return float(rows[np.uint64(first_block + j // WIDTH), np.uint64(j % WIDTH)])


@lean_kernel
def rescale(rates: Array, total: float) -> None:
    """Divide SIMD rates by their total, unless that is 0."""
    if total > 0:
        for block in range(len(rates)):
            store(rates, block, load(rates, block) / total)


@lean_kernel
def simd_gain(rates: Array, factors: Array, row: int) -> float:
    """Make SIMD rates those of the state that also has the trait of this row, and return their sum.

    They are rescaled before they can overflow, so they are known only up to a factor.
    """
    blocks, sums = len(rates), like(rates, 0.0)
    for block in range(blocks):
        product = load(rates, block) * load(factors, row * blocks + block)
        store(rates, block, product)
        sums += product
    total = float(across(sums))
    if total > SAFE or 0 < total < 1 / SAFE:
        rescale(rates, total)
        return 1.0
    return total


@lean_kernel
def gated_total(rates: Array, gate: Array, factors: Array, row: int) -> float:
    """Σ rates[j] · gate[j] · factors[row, j], over SIMD rows. The gate closes the events that rules forbid."""
    blocks, sums = len(rates), like(rates, 0.0)
    for block in range(blocks):
        sums += load(rates, block) * load(gate, block) * load(factors, row * blocks + block)
    return float(across(sums))
