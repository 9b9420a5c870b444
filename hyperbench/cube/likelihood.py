"""The likelihood of records under any dynamics."""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp

from hyperbench.arrays import Array
from hyperbench.cube.dynamics import DENSE, Dynamics, Matrix, whole_cube
from hyperbench.cube.observation import Noise
from hyperbench.cube.trellis import compile_records
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.errors import TooLarge

EXACT_EDGES = 10_000_000  # past this, a likelihood is estimated from sampled paths
_BATCHES, _OPERATIONS = 4, 4e9


def log_likelihoods(dynamics: Dynamics, records: Records, noise: Noise, bases: Array | None = None) -> Matrix:
    """Each record's log-likelihood, and the Monte Carlo standard error of their sum."""
    complete = not noise and not records.n_unknown
    if complete and records.kind == "snapshots":
        reach = dynamics.known_reach(records.states == 1)
        if not np.isnan(reach).any():
            with np.errstate(divide="ignore"):
                return Matrix(np.log(reach))
    try:
        trellis = compile_records(records, noise, most_edges=EXACT_EDGES if complete else np.inf)
    except TooLarge:
        if not complete:
            raise
        return _sampled(dynamics, records)
    cost = trellis.lattice.n_states * records.n_traits + len(records.states)
    chains = dynamics.components(int(np.clip(1e8 // cost, 16, 400)))
    each = [trellis.record_log_likelihoods(trellis.parameters_of(chain, bases)) for chain in chains]
    return Matrix(logsumexp(each, axis=0) - np.log(len(each)))


def _sampled(dynamics: Dynamics, records: Records) -> Matrix:
    rng, starts, ends = np.random.default_rng(0), records.starts(), records.states == 1
    effort = int(np.clip(np.sqrt(_OPERATIONS / _BATCHES / records.n_traits / max((ends > starts).sum(), 1)), 1, 16))
    chains = dynamics.components(effort)
    each = [[chain.sampled_log_reach(starts, ends, effort, rng) for chain in chains] for _ in range(_BATCHES)]

    def pooled(batches: list[list[Array]]) -> Array:
        by_chain = logsumexp(batches, axis=0) - np.log(len(batches))
        by_record = [np.bincount(records.owners, values) for values in by_chain]
        return np.asarray(logsumexp(by_record, axis=0) - np.log(len(chains)))

    with np.errstate(invalid="ignore"):
        error = np.std([pooled([batch]).sum() for batch in each], ddof=1) / _BATCHES**0.5
    return Matrix(pooled(each), float(error))


def held_out_scores(dynamics: Dynamics, records: Records, noise: Noise) -> Array:
    """Each record's log-likelihood given its number of steps.

    With noise that is the number recorded. A record with unknown values has no such number, so every
    number of steps is taken as equally likely, for all methods alike.
    """
    values = log_likelihoods(dynamics, records, noise).values
    if not noise and not records.n_unknown:
        return values
    n = records.n_traits
    recorded = np.array([_count_distribution(true, n, noise) for true in range(n + 1)])
    emissions = np.c_[recorded, np.ones(n + 1)].T
    gaps = np.bincount(records.owners, (records.states == UNKNOWN).any(axis=1))[records.owners] > 0
    counts = np.where(gaps, n + 1, (records.states == 1).sum(axis=1))
    floor = np.zeros(len(counts)) if records.ancestors is None else records.ancestors.sum(axis=1)
    weights = emissions[counts] * (np.arange(n + 1) >= floor[:, None])
    for row in np.flatnonzero(~records.last_rows):
        weights[row + 1] *= weights[row].cumsum()
    totals = weights[records.last_rows].sum(axis=1) / (n + 1 if records.kind == "snapshots" else 1)
    return np.asarray(values - np.log(totals))


def _count_distribution(true: int, n_traits: int, noise: Noise) -> Array:
    """The distribution of the number of traits recorded, when `true` are there."""
    power = np.polynomial.polynomial.polypow
    kept = power([noise.false_negative, 1 - noise.false_negative], true, maxpower=n_traits)
    added = power([1 - noise.false_positive, noise.false_positive], n_traits - true, maxpower=n_traits)
    counts = np.convolve(kept, added)
    return np.pad(counts, (0, n_traits + 1 - len(counts)))


def given_count(
    log_probability: Callable[[Array], Array], sample: Callable[[int, np.random.Generator], Array], n_traits: int
) -> Callable[[Array], Array]:
    """A method's own distribution over snapshots, conditioned on the number of traits."""

    def conditional(states: Array) -> Array:
        if n_traits <= DENSE:
            everything = whole_cube(n_traits).states()
            by_count: Array = np.bincount(everything.sum(axis=1), np.exp(log_probability(everything)))
        else:  # half a draw stands in for a count that is too rare to be drawn
            draws: Array = sample(100_000, np.random.default_rng(0)).sum(axis=1)
            by_count = np.maximum(np.bincount(draws, minlength=n_traits + 1), 0.5) / len(draws)
        possible = np.where(by_count > 0, by_count, 1)
        return np.asarray(log_probability(states) - np.log(possible)[states.sum(axis=1)])

    return conditional
