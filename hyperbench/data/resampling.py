"""Bootstrap resamples and cross-validation folds that depend on the data, not on how it is laid out."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.clusters import CONSTANTS, distinct_members, merged, mix_bits, record_weights
from hyperbench.data.orders import rows_of
from hyperbench.data.records import PartialOrders, Records

_MOST_TIES_BROKEN = 16
_DRAWN_AT_ONCE = 100_000
_WEIGHT_STEPS = 1024  # weights that agree to one part in so many do not break a tie


def _signatures(records: Records) -> tuple[Array, Array]:
    """Hashes of the rows and of the traits that ignore the order and the names of both.

    Colour refinement: a row is known by the traits that it has, and a trait by the rows that have it.
    Traits that still tie are symmetric in the data, so it does not matter which is singled out.
    """
    codes = records.states + 1 + 3 * records.starts().view(np.int8)
    first, inverse = distinct_rows(codes)
    cells = mix_bits(np.arange(6))[codes[first]]
    counts = mix_bits(np.bincount(inverse))
    traits = np.ones(records.n_traits, np.uint64)
    for _ in range(_MOST_TIES_BROKEN):
        for _ in range(3):
            traits = mix_bits(traits + mix_bits(cells @ traits + counts) @ cells)
        values, at, sizes = np.unique(traits, return_index=True, return_counts=True)
        if len(values) == len(traits):
            break
        traits[at[np.argmax(sizes > 1)]] ^= np.uint64(1)
    return mix_bits(cells @ traits)[inverse], traits


def trait_ranks(records: Records) -> Array:
    """A rank for each trait, to break ties in a way that reordering the columns does not change."""
    return np.argsort(np.argsort(_signatures(records)[1], kind="stable"))


def _canonical_order(records: Records, unit_of_row: Array) -> Array:
    totals = np.zeros(unit_of_row.max() + 1, np.uint64)
    rows, traits = _signatures(records)
    np.add.at(totals, unit_of_row, rows)
    if isinstance(records, PartialOrders):
        record, before, after = records.orders.T
        np.add.at(totals, unit_of_row[record], mix_bits(mix_bits(traits[before]) + traits[after]))
    if records.weights is None:
        return np.argsort(totals, kind="stable")
    weighted = np.zeros(len(totals), np.uint64)
    np.add.at(weighted, unit_of_row, mix_bits(rows + (records.weights * _WEIGHT_STEPS).round().astype(np.uint64)))
    return np.lexsort((weighted, totals))


def record_order(records: Records) -> Array:
    """An order of the records that depends on their content alone."""
    return _canonical_order(records, records.owners)


def _block_order(records: Records) -> Array:
    """The same for their blocks. It does not depend on how often a cluster's members were copied."""
    distinct = distinct_members(records)
    return _canonical_order(distinct, distinct.blocks()[distinct.owners])


def _by_cluster(records: Records) -> Array:
    """The same for the records, with those of a cluster together."""
    order = record_order(records)
    return np.asarray(order[np.argsort(np.argsort(_block_order(records))[records.blocks()[order]], kind="stable")])


def resamples(records: Records, n: int, seed: int) -> Iterator[Array]:
    """n bootstrap resamples, each as the indices of whole records. A cluster is drawn with all of its records."""
    order = record_order(records) if records.clusters is None else _block_order(records)
    rng = np.random.default_rng(seed)
    batch = 1 + _DRAWN_AT_ONCE // len(order)
    members = np.argsort(records.blocks(), kind="stable")
    clusters = records.blocks()[members]
    for first in range(0, n, batch):
        for drawn in order[rng.integers(len(order), size=(min(batch, n - first), len(order)))]:
            yield drawn if records.clusters is None else members[rows_of(clusters, drawn)[0]]


def folds(records: Records, n_folds: int, seed: int) -> Array:
    """The fold of each record. Blocks stay whole, so there are fewer folds when there are few blocks."""
    order = _block_order(records)
    order = order[np.random.default_rng(seed).permutation(len(order))]
    fold = np.empty(len(order), np.intp)
    fold[order] = np.arange(len(order)) % n_folds
    return np.asarray(fold[records.blocks()])


def thinned(records: Records, seed: int) -> Records:
    """As many of the records as they are worth, for a method that cannot weigh them. Each then has a weight of 1.

    It is a systematic sample in proportion to the weights, so a clone gives one record. That is within-cluster
    resampling (Hoffman, Sen & Weinberg 2001, Biometrika 88:1121), done once.
    """
    if (records := merged(records)).weights is None:
        return records
    order = _by_cluster(records)
    ends = record_weights(records)[order].cumsum()
    n = round(ends[-1])
    marks = (np.arange(n) + np.random.default_rng(seed).random()) * ends[-1] / n
    sample = records.take(order[np.searchsorted(ends, marks)])
    return replace(sample, weights=np.ones(len(sample.states)))


class Weighting:
    """The weights of records that have clusters, and random ones for a Bayesian bootstrap of the clusters."""

    def __init__(self, records: Records) -> None:
        self.records, self.weights, self._cluster = records, record_weights(records), records.blocks()

    @classmethod
    def of(cls, records: Records) -> "Weighting | None":
        """None for independent records, which each count once."""
        return None if records.clusters is None and records.weights is None else cls(records)

    @cached_property
    def _ranks(self) -> tuple[Array, Array]:
        """Of the clusters and of the records, so that the layout of the data does not decide who gets which number."""
        return np.argsort(_block_order(self.records)), np.argsort(_by_cluster(self.records))

    def draw(self, rng: np.random.Generator) -> Array:
        """A random weight for each record, whose mean is about its own.

        A cluster's total is multiplied by an Exp(1) number, which gives the sandwich variance. With few clusters that
        is too small, so their members' shares vary too, by log-normal factors.
        """
        weights, cluster, (cluster_rank, record_rank) = self.weights, self._cluster, self._ranks
        totals = np.bincount(cluster, weights)
        doubt = min(CONSTANTS.clusters_for_full_doubt * (totals**2).sum() / totals.sum() ** 2, 1)
        variances = np.log1p(doubt / weights)
        drawn = totals * rng.exponential(size=len(totals))[cluster_rank]
        shares = weights * np.exp(np.sqrt(variances) * rng.normal(size=len(weights))[record_rank] - variances / 2)
        return np.asarray(shares * (drawn / np.bincount(cluster, shares))[cluster])
