"""What becomes of states within a given time: summed exactly where that is affordable, and otherwise simulated.

On a relaxed clock, the time is the length of a tip's branch, and the result is the mean over its effective length.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array, evenly, pack
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN
from hyperbench.errors import Refusal
from hyperbench.kernels.compile import kernel
from hyperbench.models.dynamics import Dynamics
from hyperbench.observation.pruning import all_states
from hyperbench.observation.relaxed_clock import FEATURES, BranchFeatures
from hyperbench.observation.tree import EXACT_TRAITS, OnTree
from hyperbench.prediction.outlook import Batch, Outlook, batch_costs, in_batches, paths_for, spread
from hyperbench.results.decoding import TimedChain, timed_chains
from hyperbench.results.fit import Fit
from hyperbench.simulation import Branches, Simulator

_MOST_CHAINS, _MOST_REPLICATES = 1000, 100
_EXACT_WORK = 1e7  # terms times states, for one sum
_MOST_LOSSES = 2000  # on a simulated path
_SIMULATED_CELLS = 3e7
_MOST_PATHS, _MOST_IN_A_REPLICATE = 50_000, 4_000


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


@kernel
def _shares(ever: Array, states: Array) -> Array:
    """(2, L): the means of the columns of both, which numpy takes as long to find as the paths take to simulate."""
    counts = np.zeros((2, states.shape[1]), np.int32)
    for path in range(len(states)):
        for j in range(states.shape[1]):
            counts[0, j] += ever[path, j]
            counts[1, j] += states[path, j]
    return counts / len(states)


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
    simulator, paths = Simulator(chain), Branches(np.full(n_paths, -1), span.durations(n_paths))

    def simulated(starts: Array) -> Array:
        states, ever, _ = simulator.evolve(paths, starts, np.random.default_rng(seed))
        return _shares(ever, states)

    def chances(batch: Batch) -> Array:
        result, gaps = np.empty((len(batch.rows), 2, n)), (batch.rows == UNKNOWN).any(axis=1)
        if table is not None:
            for which, completions in batch.completions(chain, seed):
                from_states = table[pack(completions.states)[:, 0]].reshape(-1, 2 * n)
                result[which] = (completions.chances @ from_states).reshape(-1, 2, n)
            return result
        for row in np.flatnonzero(~gaps):
            result[row] = simulated(batch.rows[row] == 1)
        for which, completions in Batch(batch.rows[gaps], batch.n_paths).completions(chain, seed):
            for k, row in enumerate(np.flatnonzero(gaps)[which]):
                weights = completions.chances[[k]]
                picks = np.searchsorted(weights.data.cumsum(), (np.arange(n_paths) + 0.5) / n_paths)
                result[row] = simulated(completions.states[weights.indices[picks]])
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
    drawn = [_mixed_forecaster(replicate, time, _SIMULATED_CELLS / 10, _MOST_IN_A_REPLICATE)[0] for replicate in chosen]

    def work(some: Array) -> Outlook:
        values = fitted(Batch(some, paths_for(len(chains))))
        if len(drawn) < 2:
            return Outlook(values)
        batch = Batch(some, paths_for(len(drawn)))
        return Outlook(values, *spread(np.array([chances(batch) for chances in drawn])))

    return Forecast(in_batches(rows, partial(batch_costs, fit), work), unit, error)
