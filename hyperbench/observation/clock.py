"""Snapshots taken at a random time, so that a state which is left slowly is seen more often."""

from typing import ClassVar

import numpy as np
import scipy

from hyperbench.arrays import Array, choose
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.records import UNKNOWN, Records, Snapshots
from hyperbench.histories.model import ANNEALING, NearestRates, PathModel
from hyperbench.kernels.lattice import DENSE, Lattice, whole_cube
from hyperbench.observation.base import SAMPLE_SIZES, PathObservation, Process, Scoring
from hyperbench.observation.step import ByStep
from hyperbench.trellis.trellis import Trellis

_LEAST_CHANCE = 1e-260  # of a simulated event, so that some particles go on even where the rules leave no way


class OnClock(PathObservation):
    """Taking the snapshot competes with the chain's rates, at rate 1: it comes at an Exp(1) moment, as in MHN.

    noise: the recording errors.
    effects: (L,), how having each trait changes the log rate of being observed. By default none does.
    """

    sampling: ClassVar[str] = "clock"
    stops_by_state: ClassVar[bool] = True

    def __init__(self, noise: Noise = NO_NOISE, effects: Array | None = None) -> None:
        self.noise, self.effects = noise, effects

    def _effects(self, n_traits: int) -> Array:
        return np.zeros(n_traits) if self.effects is None else self.effects

    def _log_observing(self, states: Array) -> Array:
        return np.zeros(len(states)) if self.effects is None else np.asarray(states @ self.effects)

    def stop_log_odds(self, chain: Process, states: Array) -> Array:
        """The log odds that a path in each state is observed before it moves on."""
        log_rates = chain.log_rates(states)
        top = np.where(states.all(axis=1), 0, log_rates.max(axis=1))
        with np.errstate(divide="ignore"):
            leaving = top + np.log(np.exp(log_rates - top[:, None]).sum(axis=1))
        return np.asarray(self._log_observing(states) - leaving)

    def _edges_and_stops(self, chain: Process, lattice: Lattice) -> tuple[Array, Array]:
        """The chances of each edge of the lattice, and of being observed in each of its states."""
        stops: list[Array] = []

        def gains(states: Array) -> Array:
            rows, stopping = chain.event_chances(states, self._effects(chain.n_traits))
            stops.append(stopping)
            return rows

        return lattice.edge_values(gains), np.concatenate(stops)

    def parameters(self, chain: Process, trellis: Trellis) -> Array:
        return trellis.parameters(*self._edges_and_stops(chain, trellis.lattice), self.noise)

    def path_model(self, rates: NearestRates, records: Records) -> PathModel:
        return PathModel(rates.theta, rates.rules, self.noise, self._effects(records.n_traits))

    def event_log_probabilities(self, chain: Process, states: Array, gained: Array) -> Array:
        events = np.c_[chain.log_rates(states), self._log_observing(states)]
        return np.asarray(events[np.arange(len(states)), gained] - scipy.special.logsumexp(events, axis=1))

    def log_count_probabilities(self, chain: Process, most: int, exact: bool) -> Array:
        """(batches, most + 1): the probability that a snapshot truly has so many traits. It is summed, or simulated.

        The simulation is a particle filter with systematic resampling: paths that are observed give way to copies of
        those that go on, so rare numbers are reached too.
        """
        if exact:
            cube = whole_cube(chain.n_traits)
            edges, stops = self._edges_and_stops(chain, cube)
            with np.errstate(divide="ignore"):
                return np.log(np.bincount(cube.steps, cube.reach(edges) * stops)[None, : most + 1])
        rng, n_batches, n_paths = np.random.default_rng(0), ANNEALING.batches, SAMPLE_SIZES.counting_paths
        states, counts = np.zeros((n_batches * n_paths, chain.n_traits), np.bool_), np.empty((n_batches, most + 1))
        reached = np.zeros(n_batches)
        for count in range(most + 1):
            gains, stops = chain.event_chances(states, self._effects(chain.n_traits))
            gains = np.maximum(gains, _LEAST_CHANCE * ~states)
            stops, goes = np.reshape([stops.clip(_LEAST_CHANCE), gains @ np.ones(chain.n_traits)], (2, n_batches, -1))
            counts[:, count] = reached + np.log(stops.mean(axis=1))
            if count < most:
                reached += np.log(goes.mean(axis=1))
                shares = (goes / goes.sum(axis=1, keepdims=True)).cumsum()
                kept = np.searchsorted(shares[:-1], (np.arange(len(states)) + rng.random()) / n_paths)
                states = states[kept]
                states[np.arange(len(states)), choose(gains[kept], rng)] = True
        return counts

    def scores(self, chain: Process, scoring: Scoring) -> Array:
        """With unknown values all true numbers of traits are equally likely, as they are by step.

        Pairs and series show only the order of their changes, so they are scored by step.
        """
        records, n = scoring.records, chain.n_traits
        if not isinstance(records, Snapshots):
            return ByStep(self.noise).scores(chain, scoring)
        most = n if self.noise.misses else int((records.states != 0).sum(axis=1).max())
        by_count = self.log_count_probabilities(chain, most, n <= DENSE)
        by_count[np.isinf(by_count)] = -700  # its states are impossible, and must stay so when divided by it
        recorded, gaps = by_count, (records.states == UNKNOWN).any(axis=1)
        if self.noise:
            with np.errstate(divide="ignore"):
                recorded = scipy.special.logsumexp(
                    by_count[..., None] + np.log(self.noise.recorded_counts(n)[: most + 1]), axis=1
                )
        values = self.summed(chain, scoring, ~gaps) - recorded[:, (records.states == 1).sum(axis=1)]
        if gaps.any():
            by_count = scipy.special.logsumexp(by_count, axis=0) - np.log(len(by_count))
            log_steps = np.pad(-by_count - np.log(n + 1), (0, n - most), "edge")
            values = np.where(gaps, self.summed(chain, scoring, gaps, log_steps), values)
        return np.asarray(values)
