"""Rounds of parallel tempering: a Hamiltonian trajectory on each rung of a `Ladder`, then exchanges between rungs."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.hamiltonian import Target, leapfrog, multiply_into
from hyperbench.kernels.ladder import log_density, take_bearings
from hyperbench.kernels.lanes import WIDTH
from hyperbench.kernels.passes import clear

_PERSISTENCE = 0.8  # of a walker's momentum from one trajectory to the next


class Walkers(NamedTuple):
    """A column for each rung."""

    x: Array  # (size, WIDTH)
    momenta: Array  # (size, WIDTH) standard normal
    values: Array  # (2, WIDTH) as `Workspace.values`, without the rung's power


class Tally(NamedTuple):
    """What the rounds gave: the first rung's x after each, and sums over them for the tuning."""

    draws: Array  # (rounds, size)
    chances: Array  # (3,) of accepting a trajectory, and an exchange, each as a mean over rungs; walkers that moved
    shares: Array  # (K, WIDTH) as `Bearings.shares`


@kernel
def _energies(target: Target, walkers: Walkers, out: Array) -> None:
    """Add each walker's log density on its own rung, less its kinetic energy."""
    take_bearings(target.ladder, walkers.x, target.bearings)
    for rung in range(WIDTH):
        out[rung] += log_density(target.ladder, rung, target.bearings, walkers.values[0], rung)
        out[rung] += walkers.values[1, rung]
        for i in range(len(walkers.x)):
            out[rung] -= walkers.momenta[i, rung] ** 2 / 2


@kernel
def _travel(
    target: Target, roots: Array, now: Walkers, then: Walkers, v: Array, step: float, n: int, rng: np.random.Generator
) -> tuple[float, int]:
    """The mean chance of acceptance, and the number accepted. A walker that is refused turns round."""
    gains = np.zeros(WIDTH)
    for i in range(len(v)):
        for rung in range(WIDTH):
            fresh = (1 - _PERSISTENCE**2) ** 0.5 * rng.standard_normal()
            now.momenta[i, rung], then.x[i, rung] = _PERSISTENCE * now.momenta[i, rung] + fresh, now.x[i, rung]
    _energies(target, now, gains)
    clear(v)
    multiply_into(v, now.momenta, 1.0, roots[0])
    leapfrog(target, then.x, v, step, n)
    clear(then.momenta)
    multiply_into(then.momenta, v, 1.0, roots[1])
    for rung in range(WIDTH):
        then.values[0, rung] = target.work.values[0, rung] / target.ladder.power[0, rung]
        then.values[1, rung], gains[rung] = target.work.values[1, rung], -gains[rung]
    _energies(target, then, gains)
    total, moved = 0.0, 0
    for rung in range(WIDTH):
        chance = 1.0 if 0 < gains[rung] < np.inf else np.exp(gains[rung]) if gains[rung] <= 0 else 0.0
        accepted = rng.random() < chance
        total, moved = total + chance, moved + accepted
        for i in range(len(v)):
            now.momenta[i, rung] = then.momenta[i, rung] if accepted else -now.momenta[i, rung]
            now.x[i, rung] = then.x[i, rung] if accepted else now.x[i, rung]
        for i in range(2 * accepted):
            now.values[i, rung] = then.values[i, rung]
    return total / WIDTH, moved


@kernel
def _exchange(target: Target, walkers: Walkers, first: int, rng: np.random.Generator) -> float:
    """Every second pair of neighbours, from rung `first`, offers to change places. Returns their mean chance."""
    ladder, at, values, total = target.ladder, target.bearings, walkers.values[0], 0.0
    for cold in range(first, WIDTH - 1, 2):
        hot = cold + 1
        gain = log_density(ladder, cold, at, values, hot) + log_density(ladder, hot, at, values, cold)
        gain -= log_density(ladder, cold, at, values, cold) + log_density(ladder, hot, at, values, hot)
        chance = 1.0 if gain > 0 else np.exp(gain)
        total += chance
        if rng.random() < chance:
            for part in walkers:
                for i in range(len(part)):
                    part[i, cold], part[i, hot] = part[i, hot], part[i, cold]
    return total / ((WIDTH - first) // 2)


@kernel
def run_rounds(
    target: Target,
    roots: Array,
    now: Walkers,
    then: Walkers,
    v: Array,
    steps: Array,
    lengths: Array,
    tally: Tally,
    rng: np.random.Generator,
) -> None:
    """A round for each of `steps` and `lengths`, of which there is an even number. `then` and `v` are scratch.

    roots: (2, size, size), the symmetric square root of `target.spread`, and its inverse.
    """
    for r in range(len(steps)):
        chance, moved = _travel(target, roots, now, then, v, steps[r], lengths[r], rng)
        take_bearings(target.ladder, now.x, target.bearings)
        for k in range(len(tally.shares)):
            for rung in range(WIDTH):
                tally.shares[k, rung] += target.bearings.shares[k, rung]
        tally.chances[0] += chance
        tally.chances[1] += _exchange(target, now, r % 2, rng)
        tally.chances[2] += moved
        for i in range(len(v)):
            tally.draws[r, i] = now.x[i, 0]
