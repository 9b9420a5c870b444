"""Simulated relatives, and copies of them. In each design a random cluster's member is a draw from the truth."""

from dataclasses import replace

import numpy as np

import hyperbench
from hyperbench.data.records import Snapshots
from hyperbench.models.dynamics import states_after
from hyperbench.models.rates import Rates
from hyperbench.simulation import Branches
from hyperbench_datasets.synthetic import on_branches

PAIRWISE = {"n_traits": 6, "base_rates": "even", "base_spread": 2}


def clones(seed, n_clusters, n_records, **settings):
    """Nine members in ten are copies of their founder, and the largest clone has about a fifth of the records."""
    settings = PAIRWISE | {"n_records": n_records, "clones": n_clusters} | settings
    records, truth = hyperbench.simulate("random-pairwise", seed=seed, **settings)
    return records, truth.ordering().values


def _unequal(n_clusters, n_records, rng):
    return np.r_[:n_clusters, rng.choice(n_clusters, n_records - n_clusters, p=rng.dirichlet(np.ones(n_clusters)))]


def radiations(seed, n_clusters, n_records):
    """A clone's members share the first 70% of their time on a clock, and then each gains traits of its own."""
    (one, truth), rng = hyperbench.simulate("random-pairwise", seed=seed, sampling="clock", **PAIRWISE), rng_of(seed)
    cluster, times = _unequal(n_clusters, n_records, rng), rng.exponential(size=n_clusters)
    branches = Branches(np.r_[np.full(n_clusters, -1), cluster], np.r_[0.7 * times, 0.3 * times[cluster]])
    states = on_branches(truth, 0, branches, rng)[n_clusters:]
    return Snapshots(one.traits, states, clusters=cluster), truth.ordering().values


def lineages(seed, n_clusters, n_records, spread=0.5):
    """Each lineage has base rates of its own, and its members are otherwise unrelated. The truth is their average."""
    (one, truth), rng = hyperbench.simulate("random-pairwise", seed=seed, **PAIRWISE), rng_of(seed)
    cluster, n = _unequal(n_clusters, n_records, rng), one.n_traits
    chains = [Rates(truth.theta + np.diag(rng.normal(0, spread, n))) for _ in range(300)]
    states = np.zeros((n_records, n), np.bool_)
    for number, size in enumerate(np.bincount(cluster)):
        states[cluster == number] = states_after(chains[number].sample_paths(size, rng), rng.integers(1, n, size))
    average = np.mean([chain.ordering().values for chain in chains], axis=0)
    return Snapshots(one.traits, states, clusters=cluster), average


def rng_of(seed):
    return np.random.default_rng([seed, 1])


def with_copies(records, chosen, times=100):
    """With so many more copies of the records that the mask marks, each in its original's cluster."""
    return records.take(np.r_[: records.n_records, np.tile(np.flatnonzero(chosen), times)])


def as_independent(records):
    return replace(records, clusters=None)


def coverage(fit, true):
    """The share of the ordering's open cells that the intervals hold, their mean width, and the ordering distance."""
    cells, matrices = np.abs(true - 0.5) < 0.49, fit.matrices
    lower, upper = matrices["lower"][cells], matrices["upper"][cells]
    held = (lower <= true[cells]) & (true[cells] <= upper)
    return held.mean(), (upper - lower).mean(), np.abs(matrices["ordering"] - true).sum(axis=0).mean() / 2
