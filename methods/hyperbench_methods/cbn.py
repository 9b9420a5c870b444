"""Conjunctive Bayesian networks: hill climbing over partial orders of the traits, with EM for each order's rates.

A partial order is an (L, L) array in which needs[j, i] says that trait j waits for trait i, directly or not. In the
kernels a state is a key, with bit j for trait j, and needs[j] is the key of the traits that trait j waits for. x holds
the L log rates and then the log of the error rate.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import scipy
from pydantic import Field

from hyperbench import progress
from hyperbench.arrays import Array
from hyperbench.data.clusters import effective_records, record_weights
from hyperbench.data.noise import Noise
from hyperbench.data.records import Kind, Records
from hyperbench.data.resampling import trait_ranks
from hyperbench.errors import TooLarge
from hyperbench.kernels.compile import kernel
from hyperbench.models.rates import Rates
from hyperbench.models.rules import Rules
from hyperbench.observation.clock import OnClock
from hyperbench.plugins.contracts import Context, Estimate, Method

Move = Callable[[Array], Array]


def closure(needs: Array) -> Array:
    while ((wider := needs | needs @ needs) != needs).any():
        needs = wider
    return needs


def direct(needs: Array) -> Array:
    """The relations that no others imply."""
    return np.asarray(needs & ~(needs @ needs))


def seldom_violated(states: Array, counts: Array, share: float) -> Array:
    """A trait needs each commoner one that at most this share of its records lack."""
    together = (states.T * counts) @ states
    totals = together.diagonal()
    place = np.argsort(np.argsort(-totals, kind="stable"))
    return closure((together >= (1 - share) * totals[:, None]) & (place[:, None] > place))


def _add(later: int, earlier: int, needs: Array) -> Array:
    if needs[earlier, later]:
        return needs
    itself = np.eye(len(needs), dtype=np.bool_)
    return np.asarray(needs | np.outer(needs[:, later] | itself[later], needs[earlier] | itself[earlier]))


def _remove(later: int, earlier: int, needs: Array) -> Array:
    """Drop one direct relation, and keep those that followed from it."""
    fewer = needs.copy()
    fewer[later, earlier] = False
    return closure(fewer)


def _cut(later: int, earlier: int, needs: Array) -> Array:
    """Drop one direct relation, with those that followed from it."""
    return _remove(later, earlier, direct(needs))


def _swap(one: int, other: int, needs: Array) -> Array:
    order = np.arange(len(needs))
    order[[one, other]] = other, one
    return np.asarray(needs[order][:, order])


def _free(trait: int, needs: Array) -> Array:
    fewer = needs.copy()
    fewer[trait] = fewer[:, trait] = False
    return fewer


def _hang(later: int, earlier: int, needs: Array) -> Array:
    """Take a trait out, and put it back after another."""
    return _add(later, earlier, _free(later, needs))


def moves(n_traits: int) -> Iterator[Move]:
    """Each turns any partial order into one that is near it, or into itself."""
    yield from (partial(_free, trait) for trait in range(n_traits))
    for one, other in itertools.permutations(range(n_traits), 2):
        yield from (partial(move, one, other) for move in (_add, _remove, _cut, _hang))
        if one < other:
            yield partial(_swap, one, other)


_LOG_RATE_BOUND = 14.0
_MOST_ERRORS = 0.49


class Counted(NamedTuple):
    """The distinct keys that were recorded, and how often."""

    keys: Array
    counts: Array


class Steps(NamedTuple):
    """The states that a partial order allows, ascending. The k-th can gain traits[ptr[k] : ptr[k + 1]]."""

    states: Array
    ptr: Array
    traits: Array


@kernel
def allowed_steps(needs: Array) -> Steps:
    n = len(needs)
    reached = np.zeros(1 << n, np.bool_)
    states, ptr, traits = np.empty(1 << n, np.uint32), np.zeros((1 << n) + 1, np.uint32), np.empty(n << n, np.uint32)
    reached[0], k, e = True, 0, 0
    for state in range(1 << n):
        if reached[state]:
            for j in range(n):
                if not state >> j & 1 and not needs[j] & ~state:
                    reached[state | 1 << j], traits[e] = True, j
                    e += 1
            states[k], ptr[k + 1] = state, e
            k += 1
    return Steps(states[:k], ptr[: k + 1], traits[:e])


@kernel
def _flip(values: Array, error: float) -> None:
    """Spread (2^L,) values, in place, as flipping each trait with the chance `error` does.

    Each pass takes the lowest bit and moves it to the top, so that every pass is one long loop, which vectorises.
    """
    half, source, target = len(values) // 2, values, np.empty_like(values)
    for _ in range(int(np.log2(len(values)) + 0.5)):
        upper = target[half:]
        for k in range(half):
            absent, present = source[2 * k], source[2 * k + 1]
            moved = error * (present - absent)
            target[k], upper[k] = absent + moved, present - moved
        source, target = target, source
    for k in range(len(values)):
        values[k] = source[k]


@kernel
def _bounded(x: Array, n_records: float) -> Array:
    """The error rate is at least half an error in all the data, so that no unseen record is impossible."""
    n = len(x) - 1
    bounded = np.minimum(np.maximum(x, -_LOG_RATE_BOUND), _LOG_RATE_BOUND)
    bounded[n] = min(max(x[n], np.log(0.5 / (n * n_records))), np.log(_MOST_ERRORS))
    return bounded


@kernel
def em_step(steps: Steps, data: Counted, x: Array) -> tuple[float, Array]:
    """The log-likelihood at x, and the next x of expectation-maximisation.

    With R(s) the sum of the rates out of s, the expected time in s before the observation, which is also the
    probability of being observed there, is stay(s) = Σ stay(s - j) · rate[j] / (1 + R(s)). Flipping it gives the
    recorded distribution, and flipping count / recorded gives each state's worth w. Backwards,
    ahead(s) = (w(s) + Σ rate[j] · ahead(s + j)) / (1 + R(s)). A new rate is the trait's expected gains over the
    expected time for which it could have come.
    """
    n, n_records = len(x) - 1, data.counts.sum()
    rates, error, one = np.exp(x[:n]), np.exp(x[n]), np.uint32(1)
    states, ptr, traits = steps
    stay, waits = np.zeros(1 << n), np.empty(len(states))
    stay[0] = 1
    for k in range(len(states)):
        state, leaving = states[k], 1.0
        for e in range(ptr[k], ptr[k + 1]):
            leaving += rates[traits[e]]
        waits[k] = 1 / leaving
        here = stay[state] = stay[state] * waits[k]
        for e in range(ptr[k], ptr[k + 1]):
            stay[state | one << traits[e]] += here * rates[traits[e]]
    recorded, ahead = stay.copy(), np.zeros(1 << n)
    _flip(recorded, error)
    value, derivative = 0.0, 0.0  # the derivative in the error rate, times 1 - 2 · error
    for i in range(len(data.keys)):
        key = data.keys[i]
        value += data.counts[i] * np.log(recorded[key])
        ahead[key] = data.counts[i] / recorded[key]
        for j in range(n):
            derivative += ahead[key] * (recorded[key ^ 1 << j] - recorded[key])
    _flip(ahead, error)
    gains, exposure = np.zeros(n), np.zeros(n)
    for k in range(len(states) - 1, -1, -1):
        state = states[k]
        total, here = ahead[state], stay[state]
        for e in range(ptr[k], ptr[k + 1]):
            onward = rates[traits[e]] * ahead[state | one << traits[e]]
            total += onward
            gains[traits[e]] += here * onward
        ahead[state] = total * waits[k]
        time = here * total * waits[k]
        for e in range(ptr[k], ptr[k + 1]):
            exposure[traits[e]] += time
    new = np.empty(n + 1)
    for j in range(n):
        new[j] = np.log(gains[j] / exposure[j]) if exposure[j] > 0 else x[j]
    new[n] = np.log(max(error + error * (1 - error) * derivative / ((1 - 2 * error) * n * n_records), 1e-300))
    return value, _bounded(new, n_records)


@kernel
def maximise(needs: Array, data: Counted, x: Array, rounds: int, tolerance: float) -> tuple[float, Array, bool]:
    """The log-likelihood, its x, and whether a round gained less than `tolerance` before the rounds ran out.

    A round is two steps of EM and an extrapolation along them, which is shortened if it overshoots. That is SQUAREM
    (Varadhan & Roland 2008, Scand J Stat 35:335).
    """
    steps, n_records = allowed_steps(needs), data.counts.sum()
    x = _bounded(x, n_records)
    value, first = em_step(steps, data, x)
    for _ in range(rounds):
        before = value
        least, second = em_step(steps, data, first)
        change, second_difference = first - x, second - 2 * first + x
        length = min(
            max(np.sqrt((change * change).sum() / ((second_difference * second_difference).sum() + 1e-300)), 1.0), 100.0
        )
        while True:
            leap = _bounded(x + 2 * length * change + length * length * second_difference, n_records)
            value, first = em_step(steps, data, leap)
            if value >= least or length == 1:
                break
            length = max(length / 3, 1.0)
        x = leap
        if value - before < tolerance:
            return value, x, True
    return value, x, False


@dataclass(frozen=True)
class Constants:
    """All that decides where the search ends. They trade time against the chance of missing the likeliest order."""

    # Each start allows this share of a trait's records to lack one that it needs. Below 0, it needs none.
    violations: tuple[float, ...] = (-1, 0.3, 0.5, 0.7)
    # In nats, for a move to be made.
    least_gain: float = 0.01
    # Of the moves that look no better after one round of EM, so many of the best are still fitted in full.
    retried: int = 12


CONSTANTS = Constants()


class Network(NamedTuple):
    """A partial order with its fitted x. It has `settled` if x stopped changing."""

    needs: Array
    log_likelihood: float
    x: Array
    settled: bool


class Search:
    """Hill climbing over the partial orders of the columns of an (n, L) boolean array, with a weight for each row."""

    def __init__(self, states: Array, weights: Array | None = None) -> None:
        self.bits = 1 << np.arange(states.shape[1])
        keys, number = np.unique(states @ self.bits, return_inverse=True)
        self.data = Counted(keys, np.bincount(number, weights).astype(np.float64))
        self.moves = list(moves(states.shape[1]))
        self.local_maxima: set[bytes] = set()

    def fit(
        self, needs: Array, start: Array, rounds: int = 50, tolerance: float = CONSTANTS.least_gain / 10
    ) -> Network:
        return Network(needs, *maximise(needs @ self.bits, self.data, start, rounds, tolerance))

    def start(self, violations: float) -> Network:
        needs = seldom_violated(self.data.keys[:, None] & self.bits > 0, self.data.counts, violations)
        return self.fit(needs, np.r_[np.zeros(len(needs)), np.log(0.05)])

    def _sweep(self, network: Network) -> Network:
        """Glance at every neighbour, and then make each promising move that still helps after those before it."""
        # EM leaves extreme values slowly, and a new order may want ordinary ones.
        start = np.r_[network.x[:-1].clip(-5, 3), max(network.x[-1], -5)]
        glances, seen = [], {network.needs.tobytes()}
        for move in self.moves:
            if (key := (needs := move(network.needs)).tobytes()) not in seen:
                seen.add(key)
                glances.append((self.fit(needs, start, rounds=1), move))
        glances.sort(key=lambda glance: -glance[0].log_likelihood)
        n_better = sum(glance.log_likelihood > network.log_likelihood for glance, _ in glances)
        best = network
        for glance, move in glances[: n_better + CONSTANTS.retried]:
            if ((needs := move(best.needs)) != best.needs).any():
                refitted = self.fit(needs, glance.x)
                if refitted.log_likelihood > best.log_likelihood + CONSTANTS.least_gain:
                    best = refitted
        return best

    def hill_climb(self, network: Network, max_sweeps: int) -> tuple[Network, int, bool]:
        """The network that it ends at, the sweeps that it took, and whether no move helps there."""
        for sweep in range(max_sweeps):
            if network.needs.tobytes() in self.local_maxima:
                return network, sweep, True
            if (better := self._sweep(network)) is network:
                self.local_maxima.add(network.needs.tobytes())
                return network, sweep + 1, True
            network = better
        return network, max_sweeps, False


class CBN(Method):
    """A conjunctive Bayesian network on a clock: a trait needs all its parents, and records have errors."""

    max_iterations: int = Field(100, ge=1, description="sweeps over the neighbouring orders, from each start")
    max_traits: int = Field(14, ge=1, le=20, description="refuse more; each further trait doubles the time or more")

    citation: ClassVar[str] = "Gerstung et al. 2009, Bioinformatics 25:2809"
    kinds: ClassVar[tuple[Kind, ...]] = ("snapshots",)
    takes_weights: ClassVar[bool] = True

    def fit(self, records: Records, context: Context) -> Estimate:
        if records.n_traits > self.max_traits:
            raise TooLarge(f"it sums over all states of {records.n_traits} traits, and max_traits is {self.max_traits}")
        ranks = trait_ranks(records)  # the search breaks ties by position, which must not be the file's
        search = Search(records.states[:, np.argsort(ranks)] == 1, record_weights(records))
        searches = []
        with progress.phase("Searching the orders", len(CONSTANTS.violations)) as step:
            for share in CONSTANTS.violations:
                searches.append(search.hill_climb(search.start(share), self.max_iterations))
                step()
        local_maxima, sweeps, ended = zip(*searches, strict=True)
        best = max(local_maxima, key=lambda network: network.log_likelihood)
        best = search.fit(best.needs, best.x, rounds=10_000, tolerance=1e-7)
        needs, log_rates, error = direct(best.needs)[ranks][:, ranks], best.x[ranks], float(np.exp(best.x[-1]))
        converged = all(ended) and best.settled
        return Estimate(
            Rates(np.diag(log_rates), Rules.from_needs(needs)).observed(OnClock(Noise(error, error))),
            converged,
            "no neighbouring order is more likely" if converged else "max_iterations",
            max(sweeps),
            details={
                "error_rate": error,
                "rates": dict(zip(records.traits, np.exp(log_rates).tolist(), strict=True)),
                "objective": -best.log_likelihood / effective_records(records),
            },
            graph=tuple(
                (i, j, float(scipy.special.expit(log_rates[j])))
                for j, parents in enumerate(needs)
                for i in np.flatnonzero(parents).tolist() or [-1]
            ),
        )
