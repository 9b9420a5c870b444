"""How much each record counts when some are relatives.

A cluster of d distinct records counts as d / (1 + (d - 1) r) independent ones, where r is the correlation between
relatives (Williams 1982, Appl Stat 31:144). So a clone counts once, and a diverse lineage as up to 1 / r. Its members
share that weight. Nothing depends on how often a whole cluster was copied.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.records import UNKNOWN, PartialOrders, Records, Series
from hyperbench.wording import counted


@dataclass(frozen=True)
class Constants:
    """All that decides the weights and the resamples. They were set on simulated clones with seeds from 1000."""

    # r is its upper confidence bound at this level, since a few clusters can look alike by chance. The traits are not
    # independent, so a cluster gives at most so many degrees of freedom.
    confidence: float = 0.9
    degrees_of_freedom: int = 3
    # With fewer clusters than this, nothing shows how they differ, and r is 1.
    fewest_for_correlation: int = 3
    # Identical records may be one expanded clone. Of their cluster's weight they get no more than an equal share, or
    # so many times their share of the other clusters.
    most_enrichment: float = 2.0
    # Nor are they held below this share of all the weight, which decides no order. The limit evens out real
    # differences between lineages too, and this lets that bias vanish as the data grow.
    harmless_share: float = 0.002
    # With C clusters, posterior draws also vary the members of each, with up to this / C of the variance that
    # independent records would have. A few clusters alone show too little of the doubt.
    clusters_for_full_doubt: float = 3.0
    # A bootstrap of fewer clusters than this gives intervals that are far too narrow.
    fewest_resampled: int = 10


CONSTANTS = Constants()
_NOTABLE_SHARE = 0.1  # of the records, from which the findings mention a cluster that was weighed down


class Relatedness(NamedTuple):
    """weights: of each record, in independent records.
    correlation: r, between the distinct records of a cluster. It is None if no cluster has two.
    """

    weights: Array
    correlation: float | None


_known: WeakKeyDictionary[Records, Relatedness] = WeakKeyDictionary()


def record_weights(records: Records) -> Array:
    """(records,): how many independent records each counts as. Without clusters, all are 1."""
    if records.weights is not None:
        return np.asarray(records.weights[records.last_rows])
    return np.ones(records.n_records) if records.clusters is None else relatedness(records).weights


def row_weights(records: Records) -> Array:
    """(rows,): the weight of each row's record."""
    return np.asarray(record_weights(records)[records.owners])


def effective_records(records: Records) -> float:
    """The number of independent records that these are worth."""
    return float(record_weights(records).sum())


def n_clusters(records: Records) -> int:
    """Without clusters, each record is one."""
    return records.n_records if records.clusters is None else int(records.blocks().max(initial=-1)) + 1


def relatedness(records: Records) -> Relatedness:
    """The weights of records that have clusters. They are worked out once."""
    if records not in _known:
        first, variant = _variants(records, _content(records))
        cluster, counts = records.blocks()[first], np.bincount(variant)
        weights, correlation = np.ones(len(first)), None
        if len(first) > n_clusters(records):
            distinct = records.take(first)
            variants = _Variants(cluster, np.unique(_content(distinct), return_inverse=True)[1], counts)
            correlation = max(variants.correlation(features) for features in _features(distinct))
            weights = variants.weights(correlation)
        shares = (weights / counts)[variant]
        shares.flags.writeable = False
        _known[records] = Relatedness(shares, correlation)
    return _known[records]


def distinct_members(records: Records) -> Records:
    """The records with each cluster's identical ones made into one, which carries their `weights`."""
    if records.clusters is None or records.weights is not None or not records.n_records:
        return records
    first, variant = _variants(records, _content(records), _circumstances(records))
    distinct = records.take(first)
    # Rounded, so that the last bits do not depend on how many shares were added up.
    weights = np.bincount(variant, record_weights(records)).astype(np.float32).astype(np.float64)
    return replace(distinct, weights=weights[distinct.owners])


def merged(records: Records) -> Records:
    """The records as a method sees them: `distinct_members`, or plain records if each cluster has only one of those.

    So copying a cluster changes nothing that a method is given, and a seed gives the same fit.
    """
    distinct = distinct_members(records)
    if distinct is not records and distinct.n_records == n_clusters(records):
        return replace(distinct, clusters=None, weights=None)
    return distinct


def describe_relatives(records: Records) -> str | None:
    """The finding on how much the records are worth, and on what to do if their clusters are too few."""
    if records.clusters is None:
        return None
    n, effective = n_clusters(records), effective_records(records)
    sentence = (
        f"The {records.n_records:,} {records.units} are in {counted(n, 'cluster')} of relatives, and count as "
        f"{counted(round(effective), 'independent record')}: the effective number of records."
    )
    if n < CONSTANTS.fewest_for_correlation:
        return (
            f"{sentence} So few clusters cannot show whether an order was repeated or only inherited, so little can be "
            "concluded. Give finer clusters with --cluster, or a tree with --tree. If the records are in fact "
            "unrelated, give --cluster none."
        )
    sizes = np.bincount(records.blocks())
    share, weight = sizes.max() / records.n_records, record_weights(records)[records.blocks() == sizes.argmax()].sum()
    if share >= _NOTABLE_SHARE and weight / effective < share / 2:
        sentence += f" The largest cluster has {share:.0%} of them, and {weight / effective:.1%} of the weight."
    if n < CONSTANTS.fewest_resampled:
        sentence += " With so few clusters the intervals are wide, and finer clusters or a tree would narrow them."
    return sentence


def mix_bits(values: Array) -> Array:
    """A hash of each whole number: the SplitMix64 finaliser."""
    x = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ (x >> np.uint64(31)))


def _sum_of_hashes(owners: Array, hashes: Array, n_records: int) -> Array:
    totals = np.zeros(n_records, np.uint64)
    np.add.at(totals, owners, mix_bits(hashes))
    return totals


def _visits_in_order(records: Records, values: Array) -> Array:
    """A hash for each record of its rows of (rows, k) values."""
    visit = np.arange(len(values)) - np.searchsorted(records.owners, records.owners)
    return _sum_of_hashes(records.owners, distinct_rows(values)[1] * len(values) + visit, records.n_records)


def _content(records: Records) -> Array:
    """A number for each record, which is the same for those that show the same traits in the same order."""
    return _visits_in_order(records, records.states) if isinstance(records, Series) else records.distinct()[1]


def _circumstances(records: Records) -> Array:
    """A number for each record, which differs if a method could tell them apart by anything but their content."""
    columns: list[Array] = [np.zeros(len(records.states))]
    columns += [] if records.times is None else [records.times]
    columns += [] if records.groups is None else [np.unique(records.groups, return_inverse=True)[1]]
    columns += [] if records.covariates is None else [np.nan_to_num(records.covariates.values, nan=np.inf)]
    hashes = _visits_in_order(records, np.column_stack(columns))
    if isinstance(records, PartialOrders) and (clones := records.clones) and len(clones.gains):
        shapes = distinct_rows(np.hstack([clones.gains, clones.inherited]))[1]
        hashes += _sum_of_hashes(clones.owners, shapes, records.n_records)
    return hashes


def _variants(records: Records, *keys: Array) -> tuple[Array, Array]:
    """The first record of each kind in each cluster, in their order, and each record's number among those."""
    first, number = distinct_rows(np.column_stack([key.astype(np.uint64) for key in (records.blocks(), *keys)]))
    return np.sort(first), np.argsort(np.argsort(first))[number]


class _Features(NamedTuple):
    """Sparse (records, L) arrays: some values in which relatives may be alike, and which of them are unknown."""

    values: "scipy.sparse.csr_array"
    unknown: "scipy.sparse.csr_array"


def _features(records: Records) -> Iterator[_Features]:
    """The traits that were gained and, if an order is shown, how many were seen after each."""
    final, sparse = records.without_order(), partial(scipy.sparse.csr_array, dtype=np.float64)
    yield _Features(sparse((final.states == 1) & ~final.starts()), unknown := sparse(final.states == UNKNOWN))
    if len(orders := records.observed_orders()):
        yield _Features(sparse((np.ones(len(orders)), orders[:, :2].T), shape=unknown.shape), sparse(unknown.shape))


class _Variants:
    """The distinct records of each cluster. Each has its cluster, a number for its content, and a count."""

    def __init__(self, cluster: Array, content: Array, counts: Array) -> None:
        self.cluster, self.content, self.sizes = cluster, content, np.bincount(cluster)
        self.shares = counts / np.bincount(cluster, counts)[cluster]

    def totals(self, correlation: float) -> Array:
        return np.asarray(self.sizes / (1 + (self.sizes - 1) * correlation))

    def weights(self, correlation: float) -> Array:
        """Each cluster's total is shared out by count. What an expanded clone may not have goes to its relatives."""
        cluster, totals = self.cluster, self.totals(correlation)
        weights = self.shares * totals[cluster]
        elsewhere = np.bincount(self.content, weights)[self.content] - weights
        expected = totals[cluster] * elsewhere / np.maximum(totals.sum() - totals[cluster], 1)
        limits = np.maximum(CONSTANTS.most_enrichment * expected, (totals / self.sizes)[cluster])
        limits, limited = limits.clip(CONSTANTS.harmless_share * totals.sum()), np.zeros(len(cluster), np.bool_)
        while (over := weights > limits * (1 + 1e-9)).any():
            limited |= over
            left = totals - np.bincount(cluster, limits * limited)
            free = np.maximum(np.bincount(cluster, self.shares * ~limited), 1e-300)
            weights = np.where(limited, limits, self.shares * (left / free)[cluster])
        return np.asarray(weights)

    def correlation(self, features: _Features) -> float:
        """The least r at which diverse clusters' means scatter no more than their weights imply, by Pearson's X²."""
        if len(self.sizes) < CONSTANTS.fewest_for_correlation:
            return 1.0
        n_known = len(self.cluster) - features.unknown.sum(axis=0)
        varies = (features.values**2).sum(axis=0) * n_known > features.values.sum(axis=0) ** 2
        if not varies.any():
            return 0.0
        values, unknown = (part[:, varies] for part in features)
        squares, diverse = values**2, self.sizes > 1
        degrees = min(diverse.sum(), len(diverse) - 1) * min(varies.sum(), CONSTANTS.degrees_of_freedom)
        allowed = scipy.special.chdtri(degrees, CONSTANTS.confidence) / degrees

        def excess(correlation: float) -> float:
            weights, totals = self.weights(correlation), self.totals(correlation)
            means = weights @ values / (totals.sum() - weights @ unknown)
            variances = (weights @ squares - means * (weights @ values)) / totals.sum()
            members = scipy.sparse.csr_array((weights, (self.cluster, np.arange(len(weights)))))[diverse]
            # An unknown value stands at the mean, so it adds to neither the scatter nor the variance.
            residuals = (members @ values + members @ unknown * means).toarray() - np.outer(totals[diverse], means)
            scatter = (residuals**2 / variances).mean(axis=1) / totals[diverse]
            return float((scatter - allowed * (1 - totals[diverse] / totals.sum())).sum())

        if excess(1) >= 0:
            return 1.0
        return 0.0 if excess(0) <= 0 else round(float(scipy.optimize.brentq(excess, 0, 1, xtol=1e-5)), 4)
