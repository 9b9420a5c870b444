"""The groups' records beside datasets like them: what the test and the estimates of readiness are both made from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hyperbench.arrays import Array, groups
from hyperbench.contrasts.groups import Groups
from hyperbench.contrasts.null import null_of
from hyperbench.contrasts.same_order import Changes, Dataset, changes_of
from hyperbench.data.records import PartialOrders, Phylogeny, Records
from hyperbench.models.dynamics import Chain

_REWEIGHTINGS = 200  # which give a standard deviation to within 5%


def seen_orders(records: PartialOrders, group: Array) -> Changes:
    """A row for each order that was seen, as a race which the earlier trait wins. group: that of each record."""
    record, before, after = records.orders.T
    traits = np.eye(records.n_traits, dtype=np.bool_)
    others = (records.states[record] == 1) & ~traits[before] & ~traits[after]
    return Changes(others, traits[before], traits[after], group[record], np.ones(len(record)))


def _stand_ins(split: Groups, rng: np.random.Generator) -> Array:
    """For each group, as many records as its own are worth, by systematic sampling in proportion to their weights."""
    chosen, clusters = [], split.pooled.blocks()
    for members in groups(split.number):
        members = members[np.lexsort((rng.random(len(members)), clusters[members]))]
        totals = split.weights[members].cumsum()
        n = max(round(totals[-1]), 1)
        chosen.append(members[np.searchsorted(totals, (np.arange(n) + rng.random()) * totals[-1] / n)])
    return np.concatenate(chosen)


class Trial:
    """Relatives count by their weights in `observed`, and the null simulates as many independent records instead.

    draws: from the posterior of a fit to all the groups.
    """

    def __init__(self, split: Groups, draws: Sequence[Chain], rng: np.random.Generator) -> None:
        records, number = split.pooled, split.number
        self.split, self.rng, self.n_groups = split, rng, len(split.sizes)
        if records.clusters is not None:
            chosen = _stand_ins(split, rng)
            records, number = replace(records.take(chosen), clusters=None), number[chosen]
        self.null = null_of(records, number, draws)
        if isinstance(records, Phylogeny):
            self.observed: Dataset = [self.null.changes(self.null.states)]
        else:
            self._owners, unweighted = zip(*_races_and_orders(split.pooled, split.number), strict=True)
            self.observed = unweighted
            self.observed = self._weighted(split.weights)

    def _weighted(self, factors: Array) -> Dataset:
        """The observed dataset, with each record's weight multiplied by its factor."""
        parts = zip(self.observed, self._owners, strict=True)
        return [changes._replace(weight=changes.weight * factors[owners]) for changes, owners in parts]

    def reweighted(self) -> Iterator[Dataset]:
        """The Bayesian bootstrap of whole clusters (Rubin 1981, Ann Stat 9:130). It is empty if there are none."""
        if self.split.pooled.clusters is not None:
            cluster = self.split.pooled.blocks()
            for _ in range(_REWEIGHTINGS):
                yield self._weighted(self.rng.standard_exponential(cluster.max() + 1)[cluster])

    def simulated(self, sampling: str) -> Iterator[Dataset]:
        """Without end. Seen orders are not simulated, but dealt out again among records with equally many traits."""
        records, group, rng = self.null.records, self.null.group, self.rng
        if not isinstance(records, PartialOrders):
            yield from ([races] for races in self.null.simulate(sampling, rng))
            return
        orders, n_traits, dealt = seen_orders(records, group), (records.states == 1).sum(axis=1), group.copy()
        for races in self.null.simulate(sampling, rng):
            dealt[np.argsort(n_traits)] = group[np.lexsort((rng.random(len(group)), n_traits))]
            yield [races, orders._replace(group=dealt[records.orders[:, 0]])]


def _races_and_orders(records: Records, group: Array) -> Iterator[tuple[Array, Changes]]:
    """Each part of a dataset, with the record that each of its rows is from."""
    yield records.owners, changes_of(records, group)
    if isinstance(records, PartialOrders):
        yield records.orders[:, 0], seen_orders(records, group)
