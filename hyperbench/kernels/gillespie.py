"""Gillespie's direct method at the L² rates (Gillespie 1977, J Phys Chem 81:2340).

In each state, wait for an exponential time at the total rate, and then change one trait, chosen in proportion to its
rate. This is the one compiled loop that does so. `hyperbench.simulation` prepares its arguments.
"""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.rates import flip, pick, set_rates


class JumpRates(NamedTuple):
    """The rate of every change in every state.

    factors: (L, L), exp θ.
    loss_rates: (L,).
    fastest: the bound on the total rate, as `OnTree` has it, or infinity.
    needs: (E, 2), a trait and one that it cannot come before.
    trait_codes: (L,) uint64. A state's code is the exclusive-or of those of its traits (Zobrist hashing).
    listed_codes, multipliers: (K,) ascending and (K, L). In the state with the code listed_codes[k], the rates of gain
        are multiplied by multipliers[k]. That is 0 for a forbidden edge, and exp(departure) for a departure.
    """

    factors: Array
    loss_rates: Array
    fastest: float
    needs: Array
    trait_codes: Array
    listed_codes: Array
    multipliers: Array


class Branches(NamedTuple):
    """The stretches of time to simulate: separate lineages, the visits of series, or the branches of a tree.

    parents: (n,), the earlier branch that each continues, or -1 if it starts from a given state.
    durations: (n,), which may be infinite if no trait is lost.
    loss_paces: (n,), a factor on the loss rates on each branch. It is empty if there is none.
    quotas, counted: (n,) and (n, L). A branch also ends just before its counted traits would change more often than
        its quota allows, which is how records are taken by step. Both are empty if there are no quotas.
    gain_paces: (n, L), a factor on each trait's rate of gain on each branch. It is empty if there is none.
    """

    parents: Array
    durations: Array
    loss_paces: Array = np.zeros(0)
    quotas: Array = np.zeros(0, np.int64)
    counted: Array = np.zeros((0, 0), np.bool_)
    gain_paces: Array = np.zeros((0, 0))


@lean_kernel
def _listed_row(listed_codes: Array, code: np.uint64) -> int:
    """The code's index, or -1. This binary search has no branch to mispredict, and so is quicker than numpy's."""
    low, size = 0, len(listed_codes)
    while size > 1:
        half = size // 2
        low += half * (listed_codes[low + half] <= code)
        size -= half
    return low if size and listed_codes[low] == code else -1


@lean_kernel
def _move_start(factors: Array, states: Array, row: int, start: Array, gain_rates: Array) -> None:
    """Make `start` that row of the states, and keep its rates of gain up to date, by whichever way is less work."""
    n_held = n_different = 0
    for j in range(len(start)):
        n_held += states[row, j]
        n_different += states[row, j] != start[j]
    for j in range(len(start) if n_different else 0):
        if states[row, j] != start[j]:
            start[j] = states[row, j]
            if n_different < n_held:
                flip(factors, gain_rates, j, start[j])
    if n_different and n_different >= n_held:
        set_rates(factors, start, gain_rates)


@kernel
def evolve(model: JumpRates, branches: Branches, states: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """Overwrite the (n, L) states with those at the ends of the branches. Rows with no parent hold their starts.

    Returns (n, L), the traits that were there at any moment of each branch, and (n, 2): the times of its last counted
    change, and of the change that did not happen because the branch had ended.
    """
    factors, loss_rates, fastest, needs, trait_codes, listed_codes, multipliers = model
    parents, durations, loss_paces, quotas, counted, gain_paces = branches
    n = len(factors)
    ever, spans = np.empty(states.shape, np.bool_), np.zeros((len(states), 2))
    start, state = np.zeros(n, np.bool_), np.empty(n, np.bool_)
    start_rates, gain_rates, rates = np.empty(n), np.empty(n), np.empty(n)
    set_rates(factors, start, start_rates)
    for row in range(len(states)):
        _move_start(factors, states, row if parents[row] < 0 else parents[row], start, start_rates)
        code = np.uint64(0)
        for j in range(n):
            state[j], ever[row, j], gain_rates[j] = start[j], start[j], start_rates[j]
            code ^= trait_codes[j] * np.uint64(start[j])
        loss_pace, quota, time = loss_paces[row] if len(loss_paces) else 1.0, quotas[row] if len(quotas) else 0, 0.0
        while True:
            listed = _listed_row(listed_codes, code)
            for j in range(n):
                gain_rate = gain_rates[j] if listed < 0 else gain_rates[j] * multipliers[listed, j]
                rates[j] = loss_rates[j] * loss_pace if state[j] else gain_rate
            for j in range(n if len(gain_paces) else 0):
                rates[j] *= 1.0 if state[j] else gain_paces[row, j]
            for k in range(len(needs)):
                if not state[needs[k, 0]] and not state[needs[k, 1]]:
                    rates[needs[k, 0]] = 0.0
            total = 0.0
            for j in range(n):
                total += rates[j]
            share = fastest / 2 / total if total > fastest / 2 else 1.0  # as in `observation.tree.slowing`
            time += rng.standard_exponential() / (total * share * (2 - share))
            if not time < durations[row]:
                break
            trait = pick(rates, rng.random() * total)
            if len(quotas) and counted[row, trait]:
                if not quota:
                    break
                quota, spans[row, 0] = quota - 1, time
            state[trait], ever[row, trait] = not state[trait], True
            code ^= trait_codes[trait]
            flip(factors, gain_rates, trait, state[trait])
        spans[row, 1] = time
        for j in range(n):
            states[row, j] = state[j]
    return ever, spans
