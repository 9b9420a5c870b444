"""What every method returns: a distribution over the orders in which traits are acquired.

The simplest is a `Chain`: a Markov chain on the hypercube, which carries the way that it is observed.
"""

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np
import scipy

from hyperbench import parallel, progress
from hyperbench.arrays import Array, choose, distinct_rows
from hyperbench.data.carriers import order_shares
from hyperbench.data.noise import Noise
from hyperbench.data.records import Phylogeny, Records, Series
from hyperbench.errors import Refusal
from hyperbench.histories.histories import pooled
from hyperbench.histories.model import NearestRates
from hyperbench.kernels.guided import guided_walk
from hyperbench.kernels.lattice import DENSE, whole_cube
from hyperbench.observation.base import Observation, Scoring
from hyperbench.observation.carriers import EFFORT, Carriers
from hyperbench.observation.step import ByStep, path_observations
from hyperbench.observation.tree import OnTree
from hyperbench.observation.tree_orders import CONSTANTS as TREE_ORDERS
from hyperbench.observation.tree_orders import inherited_orders
from hyperbench.stored import Stored

_COMPARISONS_AT_ONCE = 500_000


class Matrix(NamedTuple):
    """Values, and the largest Monte Carlo standard error among them (0 if they are exact)."""

    values: Array
    error: float = 0.0


class Components(NamedTuple):
    """Chains and their probabilities. Unless `whole`, they are a sample of a larger mixture."""

    chains: Sequence["Chain"]
    weights: Array
    whole: bool


def states_after(paths: Array, steps: Array) -> Array:
    """The state of each path, an (n, L) array of traits in order, after that many steps."""
    return np.asarray(np.argsort(paths, axis=1) < steps[:, None])


def count_steps(paths: Array) -> Array:
    """[trait, step]: how many of the (n, L) paths gain the trait at that step."""
    n_traits = paths.shape[1]
    return np.bincount((paths * n_traits + np.arange(n_traits)).ravel(), minlength=n_traits**2).reshape(n_traits, -1)


def count_precedences(paths: Array) -> Array:
    """[i, j]: how many of the (n, L) paths gain trait i before trait j. Packed bits are far quicker to count."""
    n, n_traits = paths.shape
    steps, counts = np.zeros((n_traits, -(-n // 64) * 64), np.int16), np.zeros((n_traits, n_traits), np.int64)
    steps[paths, np.arange(n)[:, None]] = np.arange(n_traits, dtype=np.int16)
    for first in range(0, n_traits, rows := max(_COMPARISONS_AT_ONCE // steps.size, 1)):
        before = np.packbits(steps[first : first + rows, None] < steps[first:], axis=2).view(np.uint64)
        counts[first : first + rows, first:] = np.bitwise_count(before).sum(axis=2)
    return np.asarray(np.triu(counts, 1) + np.tril(n - counts.T, -1))


class Dynamics(Stored, ABC):
    """A process that starts with no traits and gains one a step: a `Chain`, or a `Mixture` of chains.

    States are (n, L) boolean arrays. Summaries are exact up to `DENSE` traits and simulated above, unless a kind
    has a closed form.
    """

    n_traits: int

    @abstractmethod
    def next_probabilities(self, states: Array) -> Array:
        """(n, L): the probability that a path which is in each state gains each trait next. Zero for the full state."""

    @abstractmethod
    def components(self, most: int) -> Components:
        """At most that many of the Markov chains that this is made of."""

    @abstractmethod
    def dense_flux(self) -> Array:
        """(2^L, L): the flux of every edge, by the key of the state that it leaves. For small L only."""

    @abstractmethod
    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        """(n, L): the traits of n independent paths, in the order gained."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The memory that it holds."""

    def known_log_reach(self, states: Array) -> Array:
        """The log probability that a path passes each state, where that has a closed form, and NaN elsewhere."""
        return np.full(len(states), np.nan)

    def many_paths(self, n: int, rng: np.random.Generator) -> Array:
        """As `sample_paths`, for summaries. It may use its random numbers in a quicker way than datasets do."""
        return self.sample_paths(n, rng)

    def simulated_paths(self) -> Array:
        """The same large sample of paths at every call."""
        return _simulated_paths(weakref.ref(self)).astype(np.int64)

    def ordering(self) -> Matrix:
        """[trait, step]: the probability that the trait is gained at that step."""
        n = self.n_traits
        if n <= DENSE:
            return Matrix(self.dense_flux().T @ (whole_cube(n).steps[:, None] == np.arange(n)))
        paths = self.simulated_paths()
        return _frequencies(count_steps(paths), paths)

    def precedence(self) -> Matrix:
        """[i, j]: the probability that trait i comes before trait j."""
        if self.n_traits <= DENSE:
            return Matrix(whole_cube(self.n_traits).states().T @ self.dense_flux())
        paths = self.simulated_paths()
        return _frequencies(count_precedences(paths), paths)

    def follows(self) -> Matrix:
        """[i, j]: the probability that trait j comes directly after trait i."""
        n = self.n_traits
        if n > DENSE:
            paths = self.simulated_paths()
            return _frequencies(np.bincount((paths[:, :-1] * n + paths[:, 1:]).ravel(), minlength=n**2), paths)
        cube, parts = whole_cube(n), self.components(2 ** max(4, 18 - n))
        arrivals = cube.dst * np.intp(n) + cube.traits

        def follows(chain: Chain) -> Array:
            rows, arriving = chain.next_probabilities(cube.states()), np.zeros((cube.n_states, n))
            edges = rows.take(cube.cells)
            arriving.ravel()[arrivals] = cube.reach(edges).take(cube.src) * edges
            return np.asarray(arriving.T @ rows)

        total = np.tensordot(parts.weights, parallel.map(follows, parts.chains), 1)
        return Matrix(total, 0.0 if parts.whole else 0.5 / len(parts.chains) ** 0.5)

    def error_rates(self) -> Noise:
        """The recording errors of its observation, averaged over a mixture."""
        parts = self.components(200)
        noises = [chain.observation.noise for chain in parts.chains]
        rates = np.array([(noise.false_positive, noise.false_negative) for noise in noises])
        return Noise(*(rates[0] + parts.weights @ (rates - rates[0])).tolist())

    def scores(self, records: Records) -> Matrix:
        """Each record's log-likelihood given its number of traits, and the Monte Carlo error of their sum."""
        return self._pooled(Scoring(records), lambda chain, scoring: chain.observation.scores(chain, scoring))

    def log_likelihoods(self, records: Records, most_seconds: float = np.inf) -> Matrix:
        """As `scores`, except that by step, errors and gaps hide the number of traits, so it is not given.

        most_seconds: refuse if sampling would take about so long, going by sizes alone.
        """
        scoring = Scoring(records, most_seconds=most_seconds)
        return self._pooled(scoring, lambda chain, scoring: chain.observation.log_likelihoods(chain, scoring))

    def order_probabilities(self, records: Records, pairs: Array) -> Matrix:
        """For each row (record, A, B) of `pairs`: P(A came before B, given that record and that it truly has both).

        Each chain uses its own observation: exactly for light records, and from sampled paths for heavy ones. In a
        mixture, chains count by their `scores` of the record. A chain with no path to a record allows for its recording
        errors, if it has any. If no path has both traits, or a pair's ancestor has both already, the answer is ½.
        """
        pairs = np.asarray(pairs, np.intp).reshape(-1, 3)
        if ((pairs < 0) | (pairs >= [records.n_records, self.n_traits, self.n_traits])).any():
            raise Refusal("A row of pairs names no record or no trait. Give (record, A, B), each counted from 0.")
        if not len(pairs):
            return Matrix(np.zeros(0))
        asked, owners = np.unique(pairs[:, 0], return_inverse=True)
        records, alike = records.take(asked).distinct()
        pairs = np.c_[alike[owners], pairs[:, 1:]]
        both_ways = np.r_[pairs, pairs[:, [0, 2, 1]]]
        first, inverse = distinct_rows(both_ways)
        scoring, queries = Scoring(records), both_ways[first]
        joint = np.zeros((1, len(queries)))
        for chain, shares in self._explanations(scoring):
            joint = joint + shares[queries[:, 0]] * _order_chances(chain, scoring, queries, shares.max())
        forward, backward = joint[:, inverse].reshape(len(joint), 2, -1).swapaxes(0, 1)
        either = (forward + backward).mean(axis=0)
        values = np.divide(forward.mean(axis=0), either, out=np.full(len(pairs), 0.5), where=either > 0)
        # The standard error of a ratio of means, by the delta method.
        residuals = (forward - values * (forward + backward)) / np.where(either > 0, either, 1)
        return Matrix(values, float(residuals.std(axis=0).max() / np.sqrt(max(len(joint) - 1, 1))))

    def order_in_carriers(self, records: Records, weights: Array | None = None) -> Matrix:
        """[i, j]: of the records that truly have both traits, the expected share in which i came before j.

        That is the mean of `order_probabilities` over those records, and NaN if there can be none. On a phylogeny it is
        over the tips, and concerns the gains that they inherit. A pair whose ancestor has both traits does not count.
        weights: how much each record counts. By default, once.
        """
        if self.follows_lineages(records):
            chains, shares, _ = self.components(EFFORT.most_chains)
            inherited = inherited_orders(chains, shares, records, weights)
            return Matrix(inherited.probability, 0.5 / TREE_ORDERS.sweeps**0.5)
        carriers = Carriers(records, weights)
        return Matrix(order_shares(self.expected_orders(carriers)), carriers.error)

    def follows_lineages(self, records: Records) -> bool:
        """Whether it explains these records by gains and losses in continuous time, along a tree or in series."""
        observation = self.components(1).chains[0].observation
        return isinstance(observation, OnTree) and isinstance(
            records, Series if observation.is_for_series else Phylogeny
        )

    def expected_orders(self, carriers: Carriers, effort: float = 1.0) -> Array:
        """As `Carriers.expected_orders`. Where some records are sampled, a mixture's chains count by their weights."""
        parts = self.components(1)
        if not parts.whole:
            parts = self.components(carriers.affordable_chains(parts.chains[0], effort * EFFORT.estimate_seconds))
        if len(parts.chains) > 1 and all(map(carriers.is_exact, parts.chains)):
            explanations = self._explanations(Scoring(carriers.distinct), parts)
            return np.asarray(sum(carriers.expected_orders(chain, effort, shares) for chain, shares in explanations))
        chains = zip(parts.chains, parts.weights, strict=True)
        return np.asarray(sum(weight * chain.expected_orders(carriers, effort * weight) for chain, weight in chains))

    def _explanations(self, scoring: Scoring, parts: Components | None = None) -> list[tuple["Chain", Array]]:
        """Its chains, or those parts, each with the chance that it is the one behind each record."""
        return [(self.components(1).chains[0], np.ones(scoring.records.n_records))]

    def _pooled(self, scoring: Scoring, batches_of: Callable[["Chain", Scoring], Array]) -> Matrix:
        """The records' likelihoods, averaged over the chains batch by batch."""
        parts = self.components(1)
        if not parts.whole:
            parts = self.components(scoring.affordable_chains(parts.chains[0]))
        batches = np.full((1, scoring.records.n_records), -np.inf)
        scoring.most_seconds /= len(parts.chains)
        with progress.phase("Scoring", len(parts.chains) if len(parts.chains) > 2 else None) as step:
            for chain, weight in zip(parts.chains, parts.weights, strict=True):
                batches = np.logaddexp(batches, batches_of(chain, scoring) + np.log(weight))
                step()
        return Matrix(*pooled(batches))


@lru_cache(maxsize=1)  # a fit's summary, tables and report all want them
def _simulated_paths(reference: weakref.ref[Dynamics]) -> Array:
    """The reference is weak, so that the cache keeps no large model alive."""
    dynamics = cast(Dynamics, reference())
    n = int(np.clip(1_000_000 // dynamics.n_traits, 2_000, 20_000))
    return dynamics.many_paths(n, np.random.default_rng(0)).astype(np.int16)


def _order_chances(chain: "Chain", scoring: Scoring, queries: Array, share: float) -> Array:
    """As `PathObservation.order_chances`, for any chain. `queries` has each pair of traits in both orders."""
    observation, *fallbacks = path_observations(chain, scoring.records, scoring.records.first_reversal() is not None)
    chances = observation.order_chances(chain, scoring, queries, share)
    for with_errors in fallbacks:
        pathless = np.bincount(queries[:, 0], chances.sum(axis=0))[queries[:, 0]] == 0
        if pathless.any():
            again = with_errors.order_chances(chain, scoring, queries[pathless], share)
            chances = chances + np.zeros((len(again), 1))
            chances[:, pathless] = again
    return chances


def _frequencies(counts: Array, paths: Array) -> Matrix:
    """(L · L,) counts over some simulated paths, as an (L, L) matrix of shares with their binomial error."""
    n, n_traits = paths.shape
    values = counts.reshape(n_traits, n_traits) / n
    return Matrix(values, float(np.sqrt((values * (1 - values)).max() / n)))


class Chain(Dynamics):
    """The next trait depends on the state alone. A new kind needs only `n_traits` and `next_probabilities`."""

    observation: Observation = ByStep()
    also_stored: ClassVar[tuple[str, ...]] = ("observation",)

    def observed(self, observation: Observation) -> Self:
        """The same chain, whose records arise in this way."""
        other = copy.copy(self)
        other.observation = observation
        return other

    def log_rates(self, states: Array) -> Array:
        """(n, L): the log rate of gaining each trait, or -inf. By default every state is left at a total rate of 1."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.next_probabilities(states)))

    def event_chances(self, states: Array, effects: Array) -> tuple[Array, Array]:
        """On a clock: the (n, L) chances that each trait comes next, and the (n,) that the record is taken first.

        effects: (L,), how having each trait changes the log rate of being observed.
        """
        log_rates, observing = self.log_rates(states), states @ effects
        top = np.maximum(log_rates.max(axis=1), observing)
        rates, observing = np.exp(log_rates - top[:, None]), np.exp(observing - top)
        totals = rates.sum(axis=1) + observing
        return rates / totals[:, None], observing / totals

    def nearest_rates(self) -> NearestRates:
        """An L² model like it, whose paths are sampled and reweighted where records are too heavy to sum over."""
        return NearestRates(np.zeros((self.n_traits,) * 2))

    @property
    def nbytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in vars(self).values())

    def components(self, most: int) -> Components:
        return Components([self], np.ones(1), True)

    def expected_orders(self, carriers: Carriers, effort: float = 1.0) -> Array:
        return carriers.expected_orders(self, effort)

    def dense_flux(self) -> Array:
        cube = whole_cube(self.n_traits)
        rows = self.next_probabilities(cube.states())
        return np.asarray(rows * cube.reach(rows.take(cube.cells))[:, None])

    def _next_rows(self, states: Array) -> Array:
        """`next_probabilities`, computed once for each distinct state."""
        first, inverse = distinct_rows(states)
        return np.asarray(self.next_probabilities(states[first])[inverse])

    def _begin_paths(
        self, n: int, rng: np.random.Generator, goes_on: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """(n, L) paths, and how many steps of each are filled. goes_on: from which states. By default, from all."""
        paths, states = np.empty((n, self.n_traits), np.int64), np.zeros((n, self.n_traits), np.bool_)
        rows, taken = np.arange(n), np.full(n, self.n_traits)
        for step in range(self.n_traits):
            paths[rows, step] = gained = choose(self._next_rows(states), rng)
            states[np.arange(len(rows)), gained] = True
            if goes_on and not (moving := goes_on(states)).all():
                taken[rows[~moving]], rows, states = step + 1, rows[moving], states[moving]
                if not len(rows):
                    break
        return paths, taken

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        return self._begin_paths(n, rng)[0]

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
        """The log of an unbiased estimate of reach(start, end), for (n, L) states, from n_paths guided paths each."""
        log_reach = np.where(starts.any(axis=1), np.nan, self.known_log_reach(ends))
        if len(rows := np.flatnonzero(np.isnan(log_reach)).repeat(n_paths)):
            weights = np.full(len(rows), -np.inf)
            for at in guided_walk(self._next_rows, starts[rows], ends[rows], None, lambda at, _: rng.random(len(at))):
                weights[at.paths[at.done]] = at.log_weights[at.done]
            log_reach[rows[::n_paths]] = scipy.special.logsumexp(weights.reshape(-1, n_paths), axis=1) - np.log(n_paths)
        return log_reach
