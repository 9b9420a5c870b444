"""What becomes of states within a given time: summed exactly where that is affordable, and otherwise simulated.

On a relaxed clock, the time is the length of a tip's branch, and the result is the mean over its effective length.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench import parallel
from hyperbench.arrays import Array, evenly, groups, pack
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN
from hyperbench.errors import Refusal
from hyperbench.models.dynamics import Dynamics
from hyperbench.models.rates import Rates
from hyperbench.observation.pruning import all_states
from hyperbench.observation.relaxed_clock import FEATURES, BranchFeatures
from hyperbench.observation.tree import EXACT_TRAITS, OnTree
from hyperbench.prediction import next_reaction
from hyperbench.prediction.outlook import Batch, Outlook, batch_costs, in_batches, paths_for
from hyperbench.prediction.spread import spread
from hyperbench.results.decoding import TimedChain, timed_chains
from hyperbench.results.fit import Fit
from hyperbench.simulation import Branches, Simulator

_MOST_CHAINS, _MOST_REPLICATES = 1000, 100
_EXACT_WORK = 1e7  # terms times states, for one sum
_PARTS = 4  # of the rows, which threads share
_MOST_LOSSES = 2000  # on a simulated path
_SIMULATED_CELLS = 3e7
_MOST_PATHS, _MOST_IN_A_REPLICATE = 50_000, 4_000
_STRATIFIED_SHARE = 0.2  # of a replicate's paths, which give its intervals as precisely if they are stratified


class Forecast(NamedTuple):
    """`chances` has two kinds: that each trait has changed at some moment, and that it is changed at the end.

    error: the largest Monte Carlo standard error of the fit's own values.
    """

    chances: Outlook
    unit: str
    error: float


class _Span(NamedTuple):
    """A lineage runs for the time `mean`. If `moving` is given, it runs with that chance, for an exponential time."""

    mean: float
    moving: float | None = None

    @classmethod
    def of(cls, observation: OnTree, time: float) -> "_Span":
        """Past the lengths that a relaxed clock tells apart, the mean goes on in proportion to the time."""
        if (clock := observation.clock) is None:
            return cls(float(time))
        branch = Forest(np.array([-1, 0]), np.array([0.0, time]), np.zeros((2, 1)), clock.typical, "", is_series=False)
        features = BranchFeatures.of(branch, clock.typical)
        moving, means = clock.paces_from(features)
        counted_as = clock.typical * np.exp(features.values[1, FEATURES.index("length")])
        return cls(float(means[1] * time / counted_as), float(moving[1]))

    @property
    def longest(self) -> float:
        """A time that is passed with a chance of at most 1e-9."""
        return self.mean if self.moving is None else 21 * self.mean

    def jump_chances(self, rate: float) -> Array:
        """Of each number of events that come at this rate. It is Poisson, or else 0 or geometric."""
        mean, most = rate * self.mean, rate * self.longest
        jumps = np.arange(int(most + 8 * most**0.5 + 12))
        if self.moving is None:
            return np.asarray(np.exp(jumps * np.log(mean) - mean - scipy.special.gammaln(jumps + 1)))
        return np.asarray(self.moving * (mean / (1 + mean)) ** jumps / (1 + mean) + (1 - self.moving) * (jumps == 0))

    def durations(self, n: int) -> Array:
        """n quantiles, in an order that has nothing to do with that of the paths' starts."""
        if self.moving is None:
            return np.full(n, self.mean)
        beyond = (np.random.default_rng(0).permutation(n) + 0.5) / n
        return np.asarray(self.mean * np.log(np.maximum(self.moving / beyond, 1)))


def _summed(rates: Array, span: _Span) -> Array:
    """(2^L, 2, L) from every state, by uniformisation of the backward equation (Jensen 1953). rates: (2^L, L)."""
    (size, n), states = rates.shape, all_states(rates.shape[1])
    leaving, targets = rates.sum(axis=1), np.arange(size)[:, None] ^ (1 << np.arange(n))
    rate = max(leaving.max(), 1e-12 / span.mean)
    changes = scipy.sparse.csr_array((rates.ravel(), targets.ravel(), np.arange(size + 1) * n))
    step = (changes - scipy.sparse.diags_array(leaving)) / rate
    values = np.c_[states, states].astype(np.float64)
    total = np.zeros_like(values)
    for weight in span.jump_chances(rate):
        total += weight * values
        values += step @ values
        np.maximum(values[:, :n], states, out=values[:, :n])  # a trait that is there has been there
    return np.asarray(total.reshape(size, 2, n).clip(0, 1))


def _is_plain(timed: TimedChain) -> bool:
    """Whether it has the L² rates alone, with no constraints and no bound."""
    return type(timed.chain) is Rates and timed.chain.rules is None and timed.observation.fastest is None


def _simulator(timed: TimedChain, durations: Array, seed: int) -> Callable[[Array, Array], Array]:
    """What gives `next_reaction.shares` from the starts and their counts, under any chain."""
    (chain, observation), n_paths = timed, len(durations)
    if _is_plain(timed):
        race = next_reaction.race_of(cast(Rates, chain).theta, observation.loss_rates, n_paths, seed)
        return partial(next_reaction.shares, race, durations)
    simulator, paths = Simulator(chain), Branches(np.full(n_paths, -1), durations)

    def shares(starts: Array, counts: Array) -> Array:
        results = []
        for of_row in groups((counts.cumsum() - 1) // n_paths):
            evolved = simulator.evolve(
                paths, starts[of_row].repeat(counts[of_row], axis=0), np.random.default_rng(seed)
            )
            results.append([np.ones(n_paths, np.float32) @ has for has in (evolved.ever, evolved.states)])
        return np.array(results, np.float64) / n_paths

    return shares


def _forecaster(
    timed: TimedChain, time: float, cells: float, most: int, seed: int
) -> tuple[Callable[[Batch], Array], float]:
    """What gives a batch's (n, 2, L) chances under this chain, and their largest Monte Carlo error."""
    (chain, observation), n, table = timed, timed.chain.n_traits, None
    span = _Span.of(observation, time)
    if n <= EXACT_TRAITS:
        rates = observation.rates(chain, all_states(n))
        if rates.sum(axis=1).max() * span.longest * len(rates) <= _EXACT_WORK:
            table = _summed(rates, span)
    n_paths = int(np.clip(cells / n / (n + 2 * observation.loss_rates.sum() * span.mean), 200, most))
    simulated = _simulator(timed, span.durations(n_paths), seed) if table is None else None

    def chances(batch: Batch) -> Array:
        result, gaps = np.empty((len(batch.rows), 2, n)), (batch.rows == UNKNOWN).any(axis=1)
        if simulated is None:
            for which, completions in batch.completions(chain, seed):
                from_states = cast(Array, table)[pack(completions.states)[:, 0]].reshape(-1, 2 * n)
                result[which] = (completions.chances @ from_states).reshape(-1, 2, n)
            return result
        if len(complete := np.flatnonzero(~gaps)):
            result[complete] = simulated(batch.rows[complete] == 1, np.full(len(complete), n_paths))
        for which, completions in Batch(batch.rows[gaps], batch.n_paths).completions(chain, seed):
            for k, row in enumerate(np.flatnonzero(gaps)[which]):
                weights = completions.chances[[k]]
                picks = np.searchsorted(weights.data.cumsum(), (np.arange(n_paths) + 0.5) / n_paths)
                picked, counts = np.unique(picks, return_counts=True)
                result[row] = simulated(completions.states[weights.indices[picked]], counts)[0]
        return result

    return chances, 0.5 / n_paths**0.5 if table is None else 0.0


def _mixed_forecaster(
    dynamics: Dynamics, time: float, cells: float, most: int
) -> tuple[Callable[[Batch], Array], float]:
    """As `_forecaster`. The chains of a mixture count by their weights."""
    chains, weights, _ = dynamics.components(_MOST_CHAINS)
    timed = [timed_chains(chain)[0] for chain in chains]
    parts = [_forecaster(chain, time, cells * weights[k], most, k) for k, chain in enumerate(timed)]

    def chances(batch: Batch) -> Array:
        return np.asarray(sum(weight * of_chain(batch) for (of_chain, _), weight in zip(parts, weights, strict=True)))

    return chances, float(weights @ [error for _, error in parts])


def forecast(fit: Fit, rows: Array, time: float) -> Forecast:
    """For rows coded as in `Records`. Each gets the result that it would get alone."""
    if not 0 < time < np.inf:
        raise Refusal(f"The time is {time}. Give a number above 0.")
    chains = timed_chains(fit.dynamics)
    unit = chains[0].observation.time_unit
    if (losses := max(timed.observation.loss_rates.sum() for timed in chains)) * time > _MOST_LOSSES:
        raise Refusal(
            f"By a time of {time:g}, traits have come and gone thousands of times. Give at most "
            f"{0.99 * _MOST_LOSSES / losses:.3g}, where 1 is a {unit}."
        )
    fitted, error = _mixed_forecaster(fit.dynamics, time, _SIMULATED_CELLS, _MOST_PATHS)
    chosen = [fit.replicates[k] for k in evenly(len(fit.replicates), _MOST_REPLICATES)]
    share = _STRATIFIED_SHARE if all(map(_is_plain, chains)) else 1
    effort = share * _SIMULATED_CELLS / 10, round(share * _MOST_IN_A_REPLICATE)
    drawn = [_mixed_forecaster(replicate, time, *effort)[0] for replicate in chosen]

    def work(some: Array) -> Outlook:
        batch = Batch(some, paths_for(max(len(drawn), 1)))
        parts = [Batch(part, paths_for(len(chains))) for part in np.array_split(some, min(len(some), _PARTS))]
        pieces = [partial(fitted, part) for part in parts] + [partial(chances, batch) for chances in drawn]
        results = parallel.map(operator.call, pieces)
        values, draws = np.concatenate(results[: len(parts)]), np.array(results[len(parts) :])
        return Outlook(values, *spread(draws)) if len(draws) > 1 else Outlook(values)

    return Forecast(in_batches(rows, partial(batch_costs, fit), work), unit, error)
