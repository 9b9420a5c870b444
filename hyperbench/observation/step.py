"""Records taken after a number of steps that does not depend on the path, as HyperHMM and HyperTraPS assume."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.records import UNKNOWN, Records, Snapshots
from hyperbench.histories.model import ANNEALING, NearestRates, PathModel
from hyperbench.kernels.guided import guided_walk
from hyperbench.observation.base import SAMPLE_SIZES, PathObservation, Process, Runs, Scoring
from hyperbench.trellis.build import path_orders
from hyperbench.trellis.trellis import Trellis

_CELLS_AT_ONCE = 1e6  # guided paths times traits


class ByStep(PathObservation):
    """A record is the state after some number of steps, so only the order of the gains matters.

    noise: the recording errors.
    step_weights: (L + 1,), the share of snapshots taken at each step, for true states that errors or gaps hide.
        By default the steps are equally likely.
    """

    sampling: ClassVar[str] = "step"

    def __init__(self, noise: Noise = NO_NOISE, step_weights: Array | None = None) -> None:
        self.noise, self.step_weights = noise, step_weights

    def _weights(self, n_traits: int) -> Array:
        return np.full(n_traits + 1, 1 / (n_traits + 1)) if self.step_weights is None else self.step_weights

    def stops(self, trellis: Trellis) -> Array:
        """The weights of the trellis's stops."""
        weights = self._weights(trellis.lattice.n_traits)
        if not trellis.hidden:  # the step is known, so the likelihood is conditioned on it
            return np.ones(trellis.n_stops)
        return weights[trellis.lattice.steps] if trellis.stops_by_state else weights[: trellis.n_stops]

    def parameters(self, chain: Process, trellis: Trellis) -> Array:
        edges = trellis.lattice.edge_values(chain.next_probabilities)
        return trellis.parameters(edges, self.stops(trellis), self.noise)

    def path_model(self, rates: NearestRates, records: Records) -> PathModel:
        log_steps = None
        if isinstance(records, Snapshots) and (self.noise or records.n_unknown):
            log_steps = np.log(np.maximum(self._weights(records.n_traits), 1e-30))
        return PathModel(rates.theta, rates.rules, self.noise, log_steps=log_steps)

    def event_log_probabilities(self, chain: Process, states: Array, gained: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.where(gained < 0, 0, np.log(chain.next_probabilities(states)[np.arange(len(states)), gained]))

    def _is_guided(self, chain: Process, scoring: Scoring) -> bool:
        """On complete records, a chain that is not an L² model draws guided paths of its own."""
        return not (chain.nearest_rates().same or self.noise or scoring.records.n_unknown)

    def sampled(self, chain: Process, scoring: Scoring, heavy: Records, log_steps: Array | None) -> Array:
        if not self._is_guided(chain, scoring):
            return super().sampled(chain, scoring, heavy, log_steps)
        n_paths = SAMPLE_SIZES.guided_paths
        batches = (guided_log_reach(chain, heavy, n_paths, scoring.rng) for _ in range(ANNEALING.batches))
        return np.array([np.bincount(heavy.owners, batch) for batch in batches])

    def posterior_paths(self, chain: Process, scoring: Scoring, heavy: Records, n_draws: int) -> Runs:
        if not self._is_guided(chain, scoring):
            return super().posterior_paths(chain, scoring, heavy, n_draws)
        return Runs([_guided_draws(chain, heavy, n_draws, scoring.rng) for _ in range(ANNEALING.batches)], heavy.owners)

    def log_likelihoods(self, chain: Process, scoring: Scoring) -> Array:
        records = scoring.records
        if isinstance(records, Snapshots) and not (self.noise or records.n_unknown or len(path_orders(records))):
            known = chain.known_log_reach(records.states == 1)
            if not np.isnan(known).any():
                return known[None]
        return self.summed(chain, scoring)

    def scores(self, chain: Process, scoring: Scoring) -> Array:
        """With noise the number of traits is the one recorded.

        A record with unknown values has no such number, so all numbers are equally likely, for all methods alike.
        """
        values = ByStep(self.noise).log_likelihoods(chain, scoring)
        if not self.noise and not scoring.records.n_unknown:
            return values
        return np.asarray(values - _log_count_likelihoods(scoring.records, self.noise))


def path_observations(chain: Process, records: Records, reverses: bool) -> list[PathObservation]:
    """How the chain explains the order of these records' gains, and then any way to try where that has no path.

    reverses: whether a record lacks a trait that it had before.
    """
    observation, with_errors = chain.observation.along_paths(), ByStep(chain.observation.noise)
    if (observation.stops_by_state and not isinstance(records, Snapshots)) or reverses:
        return [with_errors]  # only snapshots are taken on a clock, and only an error can undo a gain
    return [observation, with_errors] if with_errors.noise and not observation.noise else [observation]


def _guided_draws(
    chain: Process, records: Records, n_draws: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array]]:
    """For complete records: draws of a guided path to each row, as their log weights and their `Histories.places`."""
    n_rows, n = records.states.shape
    for draws in np.array_split(np.arange(n_draws), min(1 + int(n_draws * n_rows * n // _CELLS_AT_ONCE), n_draws)):
        copies = records.take(np.tile(np.arange(records.n_records), len(draws)))
        starts, log_weights = copies.starts(), np.full(len(copies.states), -np.inf)
        places, goals = np.where(starts, -1, n), (starts, copies.states == 1, None)
        walk = guided_walk(chain.next_probabilities, *goals, lambda at, _: rng.random(len(at)), path_orders(copies))
        for step, at in enumerate(walk):
            places[at.paths] = np.minimum(places[at.paths], np.where(at.states, step - 1, n))
            log_weights[at.paths[at.done]] = at.log_weights[at.done]
        yield from zip(log_weights.reshape(-1, n_rows), places.reshape(-1, n_rows, n), strict=True)


def guided_log_reach(chain: Process, records: Records, n_paths: int, rng: np.random.Generator) -> Array:
    """For each row of complete records, the log of an unbiased estimate of its reach, by paths that keep its orders."""
    if not len(path_orders(records)):
        return chain.sampled_log_reach(records.starts(), records.states == 1, n_paths, rng)
    log_weights = [weights for weights, _ in _guided_draws(chain, records, n_paths, rng)]
    return np.asarray(scipy.special.logsumexp(log_weights, axis=0) - np.log(n_paths))


def _log_count_likelihoods(records: Records, noise: Noise) -> Array:
    """The likelihood of each record's recorded numbers of traits, when its true numbers are equally likely."""
    n = records.n_traits
    emissions = np.c_[noise.recorded_counts(n), np.ones(n + 1)].T
    gaps = np.bincount(records.owners, (records.states == UNKNOWN).any(axis=1))[records.owners] > 0
    counts = np.where(gaps, n + 1, (records.states == 1).sum(axis=1))
    floor = records.starts().sum(axis=1) * np.roll(records.last_rows, 1)  # what each record's first row starts with
    with np.errstate(divide="ignore"):
        weights = np.log(emissions[counts] * (np.arange(n + 1) >= floor[:, None]))
    for row in np.flatnonzero(~records.last_rows):
        weights[row + 1] += np.logaddexp.accumulate(weights[row])
    totals = np.logaddexp.reduce(weights[records.last_rows], axis=1)
    return np.asarray(totals - np.log(n + 1) if isinstance(records, Snapshots) else totals)
