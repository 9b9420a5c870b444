"""What an observation is, and what it may ask of a chain."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from hyperbench.arrays import Array, groups
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.orders import rows_of
from hyperbench.data.records import Records
from hyperbench.errors import TooLarge
from hyperbench.histories import histories
from hyperbench.histories.model import ANNEALING, NearestRates, PathModel
from hyperbench.stored import Stored
from hyperbench.trellis.build import compile_records, exact_cost, light_records
from hyperbench.trellis.trellis import Trellis, order_posteriors

# By `exact_cost`: up to the first, all records are summed exactly. Past it, the lightest are, up to the second.
_EXACT_COST, _LIGHT_COST = 1.2e7, 1e6
# The first for a chain that is not an L² model, whose sampled scores are rougher, and roughest with gaps or errors.
_OTHER_KINDS_COST, _OTHER_KINDS_HIDDEN_COST = 4e7, 3e8
# Orders take a backward pass for each record. If those would visit more edges than the first in all, records that can
# have more traits than the second are sampled, which costs about as much as a sum over so many.
_ORDER_EDGES, _ORDER_TRAITS = 3e7, 12
_PATH_CELLS = 3e7  # the most steps times traits, of the sampled paths that are held together


@dataclass(frozen=True)
class SampleSizes:
    """How much is simulated where a score cannot be summed. They trade time against error, and were not calibrated."""

    # Chains of a mixture that are scored, if some records are sampled.
    chains: int = 16
    # Guided paths for each row and batch, under a chain that is not an L² model.
    guided_paths: int = 8
    # For the chance of each number of traits: particles in each batch on a clock, and draws from a network of traits.
    counting_paths: int = 1000
    counting_draws: int = 100_000
    # Paths of each heavy record from which the order of its traits is estimated, over all batches and chains.
    order_paths: int = 1000
    # Gibbs sweeps of a tree's histories that are dropped, and that are kept.
    burn_in: int = 50
    sweeps: int = 300


SAMPLE_SIZES = SampleSizes()


class Process(Protocol):
    """The members of `Chain`, which is in a later layer, that observations use."""

    n_traits: int
    observation: "Observation"

    def next_probabilities(self, states: Array) -> Array: ...

    def log_rates(self, states: Array) -> Array: ...

    def event_chances(self, states: Array, effects: Array) -> tuple[Array, Array]: ...

    def nearest_rates(self) -> NearestRates: ...

    def known_log_reach(self, states: Array) -> Array: ...

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array: ...


def sums_exactly(chain: Process, records: Records, noise: Noise, stops_by_state: bool) -> bool:
    """Whether one trellis of all the records is worth its cost."""
    other_kinds = _OTHER_KINDS_HIDDEN_COST if noise or records.n_unknown else _OTHER_KINDS_COST
    return exact_cost(records, noise, stops_by_state) <= (_EXACT_COST if chain.nearest_rates().same else other_kinds)


class Split(NamedTuple):
    """Which records are light enough to sum over, and their trellis if there are any."""

    light: Array
    trellis: Trellis | None


class Runs(NamedTuple):
    """Independent runs of a sampler of some records' paths.

    draws: each run's draws, which have (paths,) log importance weights and (paths, L) `Histories.places`.
    owners: the record of each path in a draw. A record's paths are independent parts of its history.
    """

    draws: list[Iterator[tuple[Array, Array]]]
    owners: Array

    def share_in_order(self, pairs: Array) -> Array:
        """(runs, pairs): how often B is gained after A, by importance sampling that is normalised over all the runs."""
        runs, owners = self
        paths, pair_of = rows_of(owners, pairs[:, 0])
        sums, totals, top = np.zeros((len(runs), len(paths))), np.zeros(len(owners)), np.full(len(owners), -1e300)
        for number, run in enumerate(runs):
            for log_weights, places in run:
                shrink, top = np.exp(np.minimum(top - log_weights, 0)), np.maximum(top, log_weights)
                weights, (first, second) = np.exp(log_weights - top), places[paths, pairs[pair_of, 1:].T]
                totals, sums = totals * shrink + weights, sums * shrink[paths]
                sums[number] += weights[paths] * ((first < second) & (second < places.shape[1]))
        possible = np.bincount(owners, totals == 0)[pairs[:, 0]] == 0
        shares = len(runs) * sums / np.maximum(totals, 1)[paths]
        return np.array([np.bincount(pair_of, run_shares, len(pairs)) * possible for run_shares in shares])


class Scoring:
    """Records that are being scored, with the work that the chains of a mixture share.

    most_seconds: that sampling may take for one chain.
    """

    def __init__(self, records: Records, most_seconds: float = np.inf) -> None:
        self.records, self.most_seconds = records, most_seconds
        self.rng = np.random.default_rng(0)
        self._splits: dict[tuple[bool, ...], Split] = {}

    def split(self, chain: Process, noise: Noise, stops_by_state: bool = False, for_orders: bool = False) -> Split:
        """Chains that allow the same kinds of error share one split and one trellis.

        for_orders: the trellis is for `order_posteriors`, so it also holds the way to a record that has every trait.
        """
        records, pairwise, to_full = self.records, chain.nearest_rates().same, stops_by_state or for_orders
        if (key := (noise.adds, noise.misses, stops_by_state, pairwise, for_orders)) not in self._splits:
            light, trellis = np.ones(records.n_records, np.bool_), None
            if not sums_exactly(chain, records, noise, to_full):
                light = light_records(records, noise, to_full, _LIGHT_COST)
            if for_orders:
                span = histories.Extent.of(records, noise).free.sum(axis=1)
                if (span * 2.0 ** (np.minimum(span, 900) - 1))[light].sum() > _ORDER_EDGES:
                    light &= span <= _ORDER_TRAITS
            if light.any():
                part = records if light.all() else records.take(np.flatnonzero(light))
                whole_cube = for_orders and bool((part.states == 1).all(axis=1).any())
                trellis = compile_records(
                    part, noise, stops_by_state=stops_by_state, whole_cube=whole_cube, hidden=records.n_unknown > 0
                )
            self._splits[key] = Split(light, trellis)
        return self._splits[key]

    def affordable_chains(self, chain: Process) -> int:
        """How many chains of a mixture, if they are like this one."""
        light, trellis = self.split(chain, chain.observation.along_paths().noise)
        if trellis is None or not light.all():
            return SAMPLE_SIZES.chains
        cost = trellis.lattice.n_states * self.records.n_traits + len(self.records.states)
        return int(np.clip(1e8 // cost, 16, 400))


class Observation(Stored, ABC):
    """How the states of a chain become records: when one is taken, and with what errors.

    Results are (batches, records): one batch if they are exact, and otherwise several independent estimates.
    """

    sampling: ClassVar[str]  # when records are taken, as summary.json says it
    noise: Noise = NO_NOISE

    @abstractmethod
    def scores(self, chain: Process, scoring: Scoring) -> Array:
        """Each record's log-likelihood given its number of traits, which is how all methods are compared."""

    def log_likelihoods(self, chain: Process, scoring: Scoring) -> Array:
        """Each record's log-likelihood, as a fit reports it."""
        return self.scores(chain, scoring)

    @abstractmethod
    def along_paths(self) -> "PathObservation":
        """The observation under which the records' histories are decoded."""


class PathObservation(Observation):
    """A record is a state on a path of the chain, so its likelihood is a sum over paths: on a trellis, or sampled."""

    stops_by_state: ClassVar[bool] = False

    @abstractmethod
    def parameters(self, chain: Process, trellis: Trellis) -> Array:
        """The weights of the trellis's graph."""

    @abstractmethod
    def path_model(self, rates: NearestRates, records: Records) -> PathModel:
        """Those rates with this observation."""

    @abstractmethod
    def event_log_probabilities(self, chain: Process, states: Array, gained: Array) -> Array:
        """Of gaining that trait in each state, or for -1 of the path's ending there."""

    def along_paths(self) -> "PathObservation":
        return self

    def summed(
        self, chain: Process, scoring: Scoring, wanted: Array | None = None, log_steps: Array | None = None
    ) -> Array:
        """The log-likelihoods: exact for the light records, and sampled for the others.

        wanted: the records whose values will be read. By default, all.
        log_steps: (L + 1,). On a clock, a further log weight for truly having so many traits.
        """
        light, trellis = scoring.split(chain, self.noise, self.stops_by_state)
        heavy = np.flatnonzero(~light if wanted is None else wanted & ~light)
        values = np.zeros((ANNEALING.batches if len(heavy) else 1, len(light)))
        if trellis is not None:
            p = self.parameters(chain, trellis)
            if log_steps is not None:
                p[trellis.stops] *= np.exp(log_steps[trellis.lattice.steps])
            values[:, light] = trellis.record_log_likelihoods(p)
        if len(heavy):
            values[:, heavy] = self.sampled(chain, scoring, scoring.records.take(heavy), log_steps)
        return values

    def sampled(self, chain: Process, scoring: Scoring, heavy: Records, log_steps: Array | None) -> Array:
        """(batches, heavy records), by annealed importance sampling under the L² model that is nearest the chain."""
        rates = chain.nearest_rates()
        model = self.path_model(rates, scoring.records)
        model = model if log_steps is None else replace(model, log_steps=log_steps)
        if histories.seconds(model, heavy) > scoring.most_seconds:
            raise TooLarge("sampling these records' likelihood would take too long")
        events = None if rates.same else partial(self.event_log_probabilities, chain)
        return histories.log_likelihoods(model, heavy, scoring.rng, events)

    def order_chances(self, chain: Process, scoring: Scoring, pairs: Array, share: float = 1.0) -> Array:
        """(batches, pairs): for each row (record, A, B), the probability given the record that it gained B after A.

        It is 0 if no path gives the record. share: of the sampled paths, for a chain with that weight in a mixture.
        """
        light, trellis = scoring.split(chain, self.noise, self.stops_by_state, for_orders=True)
        is_summed = light[pairs[:, 0]]
        chances = np.zeros((1 if is_summed.all() else ANNEALING.batches, len(pairs)))
        if trellis is not None and is_summed.any():
            summed = np.c_[light.cumsum()[pairs[is_summed, 0]] - 1, pairs[is_summed, 1:]]
            chances[:, is_summed] = order_posteriors(trellis, self.parameters(chain, trellis), summed)
        heavy, records = np.unique(pairs[~is_summed, 0]), scoring.records
        n_draws = 1 + int(share * SAMPLE_SIZES.order_paths / ANNEALING.batches)
        for part in groups(np.arange(len(heavy)) * records.n_traits**2 // _PATH_CELLS):
            rows = np.flatnonzero(np.isin(pairs[:, 0], heavy[part]))
            runs = self.posterior_paths(chain, scoring, records.take(heavy[part]), n_draws)
            chances[:, rows] = runs.share_in_order(np.c_[heavy[part].searchsorted(pairs[rows, 0]), pairs[rows, 1:]])
        return chances

    def posterior_paths(self, chain: Process, scoring: Scoring, heavy: Records, n_draws: int) -> Runs:
        """Draws of the records' paths, by Gibbs sampling under the L² model that is nearest the chain."""
        rates = chain.nearest_rates()
        events = None if rates.same else partial(self.event_log_probabilities, chain)
        arguments = self.path_model(rates, scoring.records), heavy, scoring.rng, events, n_draws
        runs = [histories.posterior_paths(*arguments) for _ in range(ANNEALING.batches)]
        return Runs(runs, np.arange(heavy.n_records))
