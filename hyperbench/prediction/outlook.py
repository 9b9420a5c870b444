"""What a fit predicts for many rows at once: which trait comes next, and what their unknown cells are.

A row is coded as in `Records`, and its known cells are taken as true. Its *completions* are the complete states that it
may be. A prediction is the mean over them, weighted by their probabilities, which are summed exactly for light rows and
estimated by importance sampling for heavy ones. A row's result never depends on the other rows.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from hyperbench import parallel, progress
from hyperbench.arrays import Array, distinct_rows, groups
from hyperbench.data.records import UNKNOWN
from hyperbench.kernels import guided
from hyperbench.kernels.lattice import DENSE, Lattice
from hyperbench.models.dynamics import Chain, Dynamics
from hyperbench.models.mixture import Mixture, shares_given
from hyperbench.models.rates import Rates
from hyperbench.observation.clock import OnClock
from hyperbench.observation.step import ByStep
from hyperbench.prediction import completions
from hyperbench.prediction.spread import spread
from hyperbench.results.fit import Fit

_NUMBERS = 1e7  # that a batch of rows holds at once
_MOST_CHAINS, _MOST_IN_A_REPLICATE = 200, 16
_PATHS, _FEWEST_PATHS = 4096, 64  # for a row with unknown cells: over all the chains, and for each
_REACH_PATHS = 8  # for a complete row, where they only estimate how often each chain reaches it
_FEWEST_EFFECTIVE = 40  # replicates, which put one beyond each end of a 95% interval

Compiler = Callable[[Dynamics, int, int], completions.Model | None]


class Completions(NamedTuple):
    """states, next: (S, L), complete states and their next-trait probabilities.
    chances: (n, S), sparse, the probability that each row is each state.
    log_reach: (n,), the log of the sum, over a row's states, of the probability that a path passes it.
    """

    states: Array
    next: Array
    chances: "scipy.sparse.csr_array"
    log_reach: Array


def step_weights(chain: Chain) -> Array:
    """(L + 1,): how often a record is taken at each step, if that does not depend on the path."""
    observation = chain.observation.along_paths()
    if isinstance(observation, ByStep) and observation.step_weights is not None:
        return observation.step_weights
    return np.ones(chain.n_traits + 1)


def _log_stopping(chain: Chain, states: Array) -> tuple[Array, Array]:
    """The log chances that a path in each state goes on unobserved, and that it is observed there."""
    if isinstance(observation := chain.observation.along_paths(), OnClock):
        odds = observation.stop_log_odds(chain, states)
        return -np.logaddexp(0, odds), -np.logaddexp(0, -odds)
    return np.zeros(len(states)), np.log(np.maximum(step_weights(chain), guided.LEAST_CHANCE))[states.sum(axis=1)]


class Enumerated:
    """Every completion of some rows, in the lattice below them, which all chains share."""

    def __init__(self, rows: Array) -> None:
        self.lattice, unknown = Lattice.below(rows != 0), rows == UNKNOWN
        self.states, counts = self.lattice.states(), unknown.sum(axis=1)
        self.ptr = np.r_[0, np.cumsum(2**counts)]
        self.places, self.owners = np.empty(self.ptr[-1], np.int64), np.repeat(np.arange(len(rows)), 2**counts)
        for same in groups(counts):
            codes = np.arange(2 ** counts[same[0]])
            states = np.repeat(rows[same] == 1, len(codes), axis=0)
            values = codes[:, None] >> np.arange(counts[same[0]]) & 1
            states[np.repeat(unknown[same], len(codes), axis=0)] = np.tile(values.ravel(), len(same))
            self.places[(self.ptr[same, None] + codes).ravel()] = self.lattice.find(states)

    def under(self, chain: Chain) -> Completions:
        """If the chain can make none of a row's states, they are equally likely."""
        lattice, rows, shares = self.lattice, chain.next_probabilities(self.states), np.ones(len(self.places))
        edges = rows[lattice.src, lattice.traits]
        with np.errstate(divide="ignore"):
            log_reach = np.log(np.bincount(self.owners, lattice.reach(edges)[self.places]))
        if len(self.places) > len(log_reach):
            going_on, stopping = np.exp(_log_stopping(chain, self.states))
            shares = (lattice.reach(edges * going_on[lattice.src]) * stopping)[self.places]
            shares[(np.bincount(self.owners, shares) == 0)[self.owners]] = 1
            shares /= np.bincount(self.owners, shares)[self.owners]
        chances = scipy.sparse.csr_array((shares, self.places, self.ptr), shape=(len(log_reach), len(rows)))
        return Completions(self.states, rows, chances, log_reach)


def sampled(chain: Chain, rows: Array, uniforms: Array) -> Completions:
    """By importance sampling, from guided paths through each row's present and unknown traits.

    uniforms: (paths, L), the same for every row.
    """
    n_paths, completions = len(uniforms), []
    by_path, log_unseen = rows.repeat(n_paths, axis=0), np.zeros(len(rows) * n_paths)
    goals = np.zeros(by_path.shape, np.bool_), by_path == 1, by_path == UNKNOWN
    for at in guided.guided_walk(chain.next_probabilities, *goals, lambda paths, step: uniforms[paths % n_paths, step]):
        going_on, stopping = _log_stopping(chain, at.states)
        log_weights = np.c_[at.log_weights, at.log_weights + log_unseen[at.paths] + stopping]
        completions.append([part[at.done] for part in (at.paths // n_paths, at.states, at.chances, log_weights)])
        log_unseen[at.paths] += going_on
    owners, states, chances, log_weights = map(np.concatenate, zip(*completions, strict=True))
    sums = np.array([scipy.special.logsumexp(log_weights[same_row], axis=0) for same_row in groups(owners)])
    shares = np.exp(log_weights[:, 1] - sums[owners, 1])
    by_row = scipy.sparse.csr_array((shares, (owners, np.arange(len(owners)))), shape=(len(rows), len(owners)))
    return Completions(states, chances, by_row, sums[:, 0] - np.log(n_paths))


class Outlook(NamedTuple):
    """Probabilities, with their standard deviations and 95% intervals. Each is (rows, kinds of probability, L)."""

    values: Array
    sd: Array | None = None
    lower: Array | None = None
    upper: Array | None = None


def batches(costs: Array) -> Iterator[Array]:
    """The indices of rows, in runs whose costs add up to about `_NUMBERS`."""
    yield from np.split(np.arange(len(costs)), np.flatnonzero(np.diff(costs.cumsum() // _NUMBERS)) + 1)


def _most_summed(n_paths: int) -> int:
    """The present and unknown traits over whose subsets a sum costs about as much as so many paths."""
    return min(int(np.log2(n_paths)) + 3, 12)


def _uniforms(seed: int, n_paths: int, n_traits: int) -> Array:
    return np.random.default_rng(seed).random((n_paths, n_traits))


def _compiled(dynamics: Dynamics, seed: int = 0, n_paths: int = 0) -> completions.Model | None:
    """None unless it is an L² model that the kernels take, and too wide to sum over the whole cube."""
    if dynamics.n_traits <= DENSE or type(dynamics) is not Rates or dynamics.rules is not None:
        return None
    effects = None
    if isinstance(observation := dynamics.observation.along_paths(), OnClock):
        effects = np.zeros(dynamics.n_traits) if observation.effects is None else observation.effects
    return completions.Model.of(
        dynamics.theta, effects, step_weights(dynamics), _uniforms(seed, n_paths, dynamics.n_traits)
    )


def _is_mean_of_replicates(fit: Fit) -> bool:
    """Whether the fit is the equal mixture of its replicates, as a posterior is, and the kernels take them all."""
    chains, weights, whole = fit.dynamics.components(_MOST_CHAINS)
    if not whole or len(chains) != len(fit.replicates) or len(chains) < 2 or np.ptp(weights) > 1e-12:
        return False
    models: Iterator[tuple[Any, Any]] = zip(map(_compiled, chains), map(_compiled, fit.replicates), strict=True)
    return all(one and other and all(map(np.array_equal, one, other)) for one, other in models)


class Batch:
    """Rows, coded as in `Records`, with the work that chains share. A row too heavy to sum over gets n_paths.

    compiled: in place of `_compiled`, a cache of it that batches share.
    """

    def __init__(self, rows: Array, n_paths: int, compiled: Compiler = _compiled) -> None:
        self.rows, self.n_paths, self.n_traits, self._compiled = rows, n_paths, rows.shape[1], compiled
        self.sizes, self.n_kinds = (rows != 0).sum(axis=1), 1 + bool((rows == UNKNOWN).any())
        self.is_summed = (self.sizes <= _most_summed(n_paths)) | (self.n_traits <= DENSE)

    @cached_property
    def _enumerated(self) -> list[tuple[Array, Enumerated]]:
        which = np.flatnonzero(self.is_summed)
        costs = np.full(len(which), 1.0) if self.n_traits <= DENSE else 2.0 ** self.sizes[which] * self.n_traits
        return [(which[part], Enumerated(self.rows[which[part]])) for part in batches(costs) if len(part)]

    def completions(self, chain: Chain, seed: int) -> Iterator[tuple[Array, Completions]]:
        """Some of the rows at a time, with their indices."""
        for which, enumerated in self._enumerated:
            yield which, enumerated.under(chain)
        if len(left := np.flatnonzero(~self.is_summed)):
            ends = 4 + (self.rows[left] == UNKNOWN).sum(axis=1)
            for part in batches(ends * float(self.n_paths * self.n_traits)):
                yield left[part], sampled(chain, self.rows[left[part]], _uniforms(seed, self.n_paths, self.n_traits))

    def _of_any_chain(self, chain: Chain, seed: int) -> tuple[Array, Array]:
        log_reach, values = np.empty(len(self.rows)), np.empty((len(self.rows), self.n_kinds, self.n_traits))
        for which, completed in self.completions(chain, seed):
            log_reach[which] = completed.log_reach
            for kind, by_state in enumerate((completed.next, completed.states)[: self.n_kinds]):
                values[which, kind] = completed.chances @ by_state
        return log_reach, values

    def of_chain(self, chain: Chain, seed: int) -> tuple[Array, Array]:
        """(n,) each row's log reach, and (n, kinds, L) chances.

        Those are that each trait comes next and, if any row has unknown cells, that it is there.
        """
        if (model := self._compiled(chain, seed, self.n_paths)) is None:
            return self._of_any_chain(chain, seed)
        values, most = np.empty((len(self.rows), self.n_kinds, self.n_traits)), _most_summed(self.n_paths)
        log_reach = completions.complete(model, self.rows, most, values)
        if (extreme := ~np.isfinite(log_reach)).any():
            (some := Batch(self.rows[extreme], self.n_paths)).n_kinds = self.n_kinds
            log_reach[extreme], values[extreme] = some._of_any_chain(chain, seed)
        return log_reach, values

    def of_chains(self, dynamics: Dynamics, most: int, seed: int) -> tuple[Array, Array]:
        """As `of_chain`. A chain counts by how often it gets to the row or, where none does, by its weight."""
        parts = dynamics.components(most)
        if len(parts.chains) == 1:
            return self.of_chain(parts.chains[0], seed)
        log_total, values, unweighted = np.full(len(self.rows), -np.inf), 0.0, 0.0
        for k, (chain, weight) in enumerate(zip(parts.chains, parts.weights, strict=True)):
            log_reach, of_chain = self.of_chain(chain, seed + k)
            log_total = np.logaddexp(log_total, log_reach := log_reach + np.log(weight))
            share = np.exp(log_reach - np.where(np.isinf(log_total), 0, log_total))[:, None, None]
            values, unweighted = values * (1 - share) + share * of_chain, unweighted + weight * of_chain
        return log_total, np.where(np.isinf(log_total)[:, None, None], unweighted, values)


def paths_for(n_chains: int) -> int:
    """How many paths each of so many chains samples for a row with unknown cells."""
    return max(_PATHS // n_chains, _FEWEST_PATHS)


def _replicate_weights(log_reach: Array) -> Array:
    """(replicates, n), importance weights in proportion to the reach, tempered until enough replicates count.

    In a state with many traits a few replicates would take all the weight, and its interval would shrink to them.
    """
    log_reach = np.where(np.isinf(log_reach).all(axis=0), 0, log_reach)
    log_reach -= log_reach.max(axis=0)

    weights, too_few = np.empty(log_reach.shape), np.arange(log_reach.shape[1])
    for power in 0.8 ** np.arange(41):
        weights[:, too_few] = tempered = np.exp(power * log_reach[:, too_few])
        effective = tempered.sum(axis=0) ** 2 / (tempered**2).sum(axis=0)
        if not len(too_few := too_few[effective < min(_FEWEST_EFFECTIVE, len(log_reach) / 2)]):
            break
    return np.asarray(weights / weights.sum(axis=0))


def _of_batch(fit: Fit, rows: Array, has_gaps: bool, by_reach: bool, is_mean: bool, compiled: Compiler) -> Outlook:
    """Of rows that all have unknown cells, or that all have none and so need only the first kind of probability.

    is_mean: the fit's own chances are the mean of its replicates', by reach.
    """
    states, n_replicates = rows == 1, len(fit.replicates)
    n_chains = len(fit.dynamics.components(_MOST_CHAINS).chains)
    batch = Batch(rows, paths_for(n_chains) if has_gaps else max(_REACH_PATHS, _PATHS // 8 // n_chains), compiled)

    def given(dynamics: Dynamics, on: Batch, most: int, seed: int) -> Array:
        if not has_gaps and (isinstance(dynamics, Chain) or dynamics.n_traits <= DENSE):
            return dynamics.next_probabilities(states)[:, None]
        return on.of_chains(dynamics, most, seed)[1]

    if n_replicates < 2:
        return Outlook(given(fit.dynamics, batch, _MOST_CHAINS, 0))
    of_replicates = batch
    if batch.n_traits > DENSE:
        of_replicates = Batch(rows, paths_for(n_replicates) if has_gaps else _REACH_PATHS, compiled)
    draws = np.empty((n_replicates, len(rows), batch.n_kinds, batch.n_traits))
    log_reach = np.zeros((n_replicates, len(rows)))
    for k, replicate in enumerate(fit.replicates):
        parallel.checkpoint()
        if by_reach:
            log_reach[k], draws[k] = of_replicates.of_chains(replicate, _MOST_IN_A_REPLICATE, k * _MOST_IN_A_REPLICATE)
        else:
            draws[k] = given(replicate, of_replicates, _MOST_IN_A_REPLICATE, k * _MOST_IN_A_REPLICATE)
    if is_mean and by_reach and of_replicates.n_paths == batch.n_paths:
        values = np.einsum("rn,rnkj->nkj", shares_given(log_reach, np.ones(n_replicates)), draws)
    else:
        values = given(fit.dynamics, batch, _MOST_CHAINS, 0)
    return Outlook(values, *spread(draws, _replicate_weights(log_reach) if by_reach else None))


def in_batches(
    rows: Array, costs: Callable[[Array], Array], work: Callable[[Array], Outlook], threads: int | None = 1
) -> Outlook:
    """Do the work once for each distinct row, on as many at a time as memory allows.

    threads: as in `parallel.map`, if batches can be worked on side by side.
    """
    first, inverse = distinct_rows(rows)

    def counted(batch: Array) -> Outlook:
        result = work(rows[first[batch]])
        step(len(batch))
        return result

    with progress.phase("Predicting", len(first)) as step:
        results = parallel.map(counted, batches(costs(rows[first])), threads)
    return Outlook(*(np.concatenate(parts)[inverse] for parts in zip(*results, strict=True) if parts[0] is not None))


def batch_costs(fit: Fit, rows: Array, in_kernel: bool = False) -> Array:
    """The numbers that each row's replicates hold, and its completions unless they are summed `in_kernel`."""
    n_traits, unknown = rows.shape[1], (rows == UNKNOWN).sum(axis=1)
    below = 0 if n_traits <= DENSE or in_kernel else 2.0 ** np.minimum((rows != 0).sum(axis=1), 12)
    return np.asarray(n_traits * (2 + len(fit.replicates) + below / 4) + 4 * 2.0 ** np.minimum(unknown, DENSE))


def outlook(fit: Fit, rows: Array) -> Outlook:
    """For rows coded as in `Records`: the chances that each trait comes next, and that it has changed already.

    In a posterior, or over trees, a replicate counts by how often it gets to the row, as in the fit itself.
    """
    gaps, n_parts = (rows == UNKNOWN).any(axis=1), 4 if len(fit.replicates) > 1 else 1
    by_reach = rows.any(axis=1) & isinstance(fit.dynamics, Mixture)
    is_mean, results = _is_mean_of_replicates(fit), np.zeros((n_parts, len(rows), 2, rows.shape[1]))
    costs = partial(batch_costs, fit, in_kernel=all(map(_compiled, fit.dynamics.components(_MOST_CHAINS).chains)))
    for has_gaps, weighted in ((False, False), (False, True), (True, False), (True, True)):
        if (chosen := (gaps == has_gaps) & (by_reach == weighted)).any():
            work = partial(
                _of_batch, fit, has_gaps=has_gaps, by_reach=weighted, is_mean=is_mean, compiled=cache(_compiled)
            )
            chances = in_batches(rows[chosen], costs, work, None)
            for whole, part in zip(results, chances, strict=False):
                whole[chosen, : 1 + has_gaps] = part
    for k, part in enumerate(results):
        np.copyto(part[:, 1], (rows == 1) & (k != 1), where=rows != UNKNOWN)
    return Outlook(*results.clip(0, 1, out=results))
