"""The one simulator of a fitted or true model, for datasets, null distributions, forecasts and bootstraps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, choose, unpack
from hyperbench.data.forest import Forest
from hyperbench.data.noise import misrecorded
from hyperbench.data.records import UNKNOWN
from hyperbench.kernels import gillespie
from hyperbench.kernels.gillespie import Branches, JumpRates
from hyperbench.models.dynamics import Chain
from hyperbench.models.rates import DepartingRates, Rates
from hyperbench.observation.tree import OnTree, slowing

__all__ = ["Branches", "Evolved", "Simulator"]


class Evolved(NamedTuple):
    """What happened on each of n branches.

    states, ever: (n, L), the traits at its end, and those that were there at any moment.
    spans: (n, 2), from when and until when the counted traits were as they are at the end. Only the compiled loop
        gives them.
    """

    states: Array
    ever: Array
    spans: Array | None = None


class Simulator:
    """Simulates all of a chain: its gains, constraints and departures, and its observation's losses and errors.

    The caller says when records are taken, by the branches that it gives. Under a relaxed clock their durations are
    random, and `durations_on` draws them.

    chain: with its observation.
    compiled: whether the L² rates, with any constraints and departures, run in the compiled loop. Other chains run in a
        numpy loop, which takes durations alone. The two have one distribution, but use random numbers in another order.
    """

    def __init__(self, chain: Chain, compiled: bool = True) -> None:
        self.chain, observation = chain, chain.observation
        if isinstance(observation, OnTree):
            self.loss_rates, self.error_rates = observation.loss_rates, observation.error_rates
            self._fastest, self._clock = observation.fastest, observation.clock
        else:
            self.loss_rates, self._fastest, self._clock = np.zeros(chain.n_traits), None, None
            self.error_rates = np.array([[observation.noise.false_positive], [observation.noise.false_negative]])
        self._jump_rates = _jump_rates(chain, self.loss_rates, self._fastest) if compiled else None

    def durations_on(self, forest: Forest) -> Callable[[np.random.Generator], Array]:
        """What draws the effective length of the branch above each node. On a strict clock that is its length."""
        return (lambda _: forest.lengths) if self._clock is None else self._clock.paces(forest).draw

    def evolve(self, branches: Branches, starts: Array, rng: np.random.Generator) -> Evolved:
        """The true states, by Gillespie's algorithm.

        starts: (n, L), or (L,) for all alike. Only those of branches with no parent are read.
        """
        states = np.empty((len(branches.parents), self.chain.n_traits), np.bool_)
        states[:] = starts
        if self._jump_rates is not None:
            return Evolved(states, *gillespie.evolve(self._jump_rates, branches, states, rng))
        if len(branches.loss_paces) or len(branches.gain_paces) or len(branches.quotas):
            raise ValueError("only the compiled loop takes paces and quotas")
        # All the branches at one depth run together.
        ever, parents = states.copy(), branches.parents
        at_depth = parents < 0
        self._run(np.flatnonzero(at_depth & (branches.durations > 0)), branches.durations, states, ever, rng)
        while len(rows := np.flatnonzero(at_depth := at_depth[parents] & (parents >= 0))):
            states[rows] = ever[rows] = states[parents[rows]]
            self._run(rows, branches.durations, states, ever, rng)
        return Evolved(states, ever)

    def _run(self, rows: Array, durations: Array, states: Array, ever: Array, rng: np.random.Generator) -> None:
        """The numpy loop. It overwrites these rows of `states` and `ever`."""
        time_left = durations[rows]
        with np.errstate(divide="ignore", over="ignore"):
            while len(rows):
                log_rates = np.where(states[rows], np.log(self.loss_rates), self.chain.log_rates(states[rows]))
                largest = log_rates.max(axis=1).clip(-1e300)
                relative = np.exp(log_rates - largest[:, None])
                totals = relative.sum(axis=1)
                log_total = largest + np.log(totals)
                mean_waits = np.exp(-log_total) / slowing(np.exp(log_total), self._fastest)[0]
                time_left = time_left - rng.exponential(size=len(rows)) * mean_waits
                changing = time_left > 0
                rows, time_left = rows[changing], time_left[changing]
                traits = choose(relative[changing] / totals[changing, None], rng)
                states[rows, traits] ^= True
                ever[rows, traits] = True

    def recorded(self, true: Array, like: Array, rng: np.random.Generator) -> Array:
        """(n, L) true states as they are recorded: with the observation's errors, and unknown wherever `like` is."""
        false_positive, false_negative = self.error_rates
        seen = misrecorded(true, false_positive, false_negative, rng) if self.error_rates.any() else true
        return np.asarray(seen.view(np.int8) | (like == UNKNOWN) * np.int8(UNKNOWN))  # all bits of UNKNOWN are set


def _jump_rates(chain: Chain, loss_rates: Array, fastest: float | None) -> JumpRates | None:
    """The chain as the compiled loop takes it, or None if it is not made of the L² rates."""
    base, n = chain.base if type(chain) is DepartingRates else chain, chain.n_traits
    if type(base) is not Rates:
        return None
    needs, listed, multipliers = np.zeros((0, 2), np.int64), [np.zeros((0, n), np.bool_)], [np.zeros((0, n))]
    if base.rules is not None:
        needs = np.ascontiguousarray(np.argwhere(base.rules.needs))
        listed.append(base.rules.listed)
        multipliers.append(base.rules.allowed)
    if isinstance(chain, DepartingRates):
        listed.append(unpack(chain.keys, n))
        multipliers.append(np.exp(chain.departures))
    # Two states share a code with a chance of 2^-64.
    trait_codes = np.random.default_rng(0).integers(2**64, size=n, dtype=np.uint64)
    codes, rows = np.unique(np.bitwise_xor.reduce(np.vstack(listed) * trait_codes, axis=1), return_inverse=True)
    np.multiply.at(combined := np.ones((len(codes), n)), rows, np.vstack(multipliers))
    losses = np.array(loss_rates, np.float64)
    return JumpRates(np.exp(base.theta), losses, float(fastest or np.inf), needs, trait_codes, codes, combined)
