"""The test of "all groups gain their traits alike, apart from their pace".

Two traits *race* in a record that gains one and lacks the other, which needs no model to see. The groups' races are
compared by the Cochran-Mantel-Haenszel statistic (Mantel & Haenszel 1959, J Natl Cancer Inst 22:719), and the p-values
come from its values in the simulations of `hyperbench.contrasts.null`. A race is won by the trait that is gained more
readily, which need not be the one that comes first in those who have both.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import memory, progress
from hyperbench.arrays import Array
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.kernels.compile import kernel

MOST_PAIRED = 20  # groups that are compared two by two
# The test stops after so many simulations if p is at least so large, since more could not bring it near 0.05.
_FIRST_SIMULATIONS, _SETTLED = 199, 0.2
# Between these p-values, Monte Carlo error could decide the verdict, so there are so many times more simulations.
_BORDERLINE, _REFINEMENT = (0.03, 0.075), 4


class Changes(NamedTuple):
    """A row for each snapshot, pair, visit or branch.

    had, gained, lacking: (rows, L), the traits at its start, those that came, and those that did not. A trait that is
        not known at both ends is in neither of the last two.
    group: (rows,), counted from 0.
    weight: (rows,), how many independent rows each counts as.
    """

    had: Array
    gained: Array
    lacking: Array
    group: Array
    weight: Array

    @property
    def informative(self) -> Array:
        """Whether each row holds a race."""
        return np.asarray(self.gained.any(axis=1) & self.lacking.any(axis=1))


def changes_of(records: Records, group: Array) -> Changes:
    """group: that of each record."""
    had = records.starts()
    open_ = ~had
    open_[1:] &= (records.states[:-1] != UNKNOWN) | records.last_rows[:-1, None]
    gained, lacking = open_ & (records.states == 1), open_ & (records.states == 0)
    return Changes(had, gained, lacking, group[records.owners], np.ones(len(had)))


def comparisons(n_groups: int) -> tuple[Array, Array]:
    """The two sides of each. Many groups are each compared with all the others, whose number is `n_groups`."""
    if n_groups <= MOST_PAIRED:
        first, second = np.triu_indices(n_groups, 1)
        return np.ascontiguousarray(first), np.ascontiguousarray(second)
    return np.arange(n_groups), np.full(n_groups, n_groups)


@kernel
def _stages(changes: Changes) -> Array:
    """The number of traits at a row's end, and whether any came before: 0 to 2 · L + 1, or -1 if it has no race."""
    stages = np.full(len(changes.group), -1)
    for row in range(len(stages)):
        had, gained, lacking = 0, 0, 0
        for j in range(changes.had.shape[1]):
            had += changes.had[row, j]
            gained += changes.gained[row, j]
            lacking += changes.lacking[row, j]
        if gained and lacking:
            stages[row] = 2 * (had + gained) + (had > 0)
    return stages


@kernel
def _add_stage(wins: Array, first: Array, second: Array, excess: Array, variance: Array) -> None:
    """wins: [group, winner, loser], and last their sum. Given its margins, each 2 by 2 table is hypergeometric."""
    total, n = len(wins) - 1, wins.shape[1]
    for k in range(len(first)):
        a, b, pair = first[k], second[k], 0
        for i in range(n):
            for j in range(i + 1, n):
                in_a, in_b = wins[a, i, j] + wins[a, j, i], wins[b, i, j] + wins[b, j, i]
                overlap = 1.0 if b == total else 0.0
                in_b -= overlap * in_a
                if in_a > 0 and in_b > 1e-9:
                    races = in_a + in_b
                    share = ((1 - overlap) * wins[a, i, j] + wins[b, i, j]) / races
                    excess[k, pair] += wins[a, i, j] - in_a * share
                    variance[k, pair] += in_a * in_b * share * (1 - share) / max(races - 1, races / 2)
                pair += 1


@kernel
def mantel_haenszel(changes: Changes, first: Array, second: Array, n_groups: int) -> tuple[Array, Array]:
    """How many more of its races the first trait wins in the first group than is expected, and the variance of that.

    Races are compared only within a stage. Both are (comparisons, pairs of traits in the order of `np.triu_indices`).
    """
    stages, n = _stages(changes), changes.had.shape[1]
    excess = np.zeros((len(first), n * (n - 1) // 2))
    variance, wins = np.zeros(excess.shape), np.zeros((n_groups + 1, n, n))
    for stage in range(stages.max() + 1 if len(stages) else 0):
        seen = False
        for row in range(len(stages)):
            if stages[row] == stage:
                seen, group_wins, lacking = True, wins[changes.group[row]], changes.lacking[row]
                for i in range(n):
                    if changes.gained[row, i]:
                        for j in range(n):
                            group_wins[i, j] += lacking[j] * changes.weight[row]
        if seen:
            for group in range(n_groups):
                for i in range(n):
                    for j in range(n):
                        wins[n_groups, i, j] += wins[group, i, j]
            _add_stage(wins, first, second, excess, variance)
            wins[:] = 0
    return excess, variance


@kernel
def tallies(changes: Changes, n_groups: int) -> tuple[Array, Array]:
    """[stage, group, trait] each, among the rows with a race: those that gain the trait, and those that could."""
    stages, n = _stages(changes), changes.had.shape[1]
    gains = np.zeros((max(stages.max(), 0) + 1, n_groups, n))
    at_risk = np.zeros(gains.shape)
    for row in range(len(stages)):
        for j in range(n if stages[row] >= 0 else 0):
            stage, group, weight = stages[row], changes.group[row], changes.weight[row]
            gains[stage, group, j] += weight * changes.gained[row, j]
            at_risk[stage, group, j] += weight * (changes.gained[row, j] or changes.lacking[row, j])
    return gains, at_risk


class Evidence(NamedTuple):
    """The arrays are (comparisons, pairs of traits). Each p-value allows for all the others.

    z, variance: of the races. The variance is 0 if the two sides have none at the same stage.
    order_p_values: for partial orders, those of the orders that were seen. `p_values` has the less of the two.
    """

    p_values: Array
    z: Array
    variance: Array
    order_p_values: Array | None = None

    @property
    def p_value(self) -> float:
        return float(self.p_values.min())


# The races of some records and, for partial orders, their seen orders laid out as races.
Dataset = Sequence[Changes]


def evidence(
    observed: Dataset, nulls: Sequence[Iterator[Dataset]], reweighted: Iterable[Dataset], n_groups: int, most: int
) -> tuple[Evidence, int]:
    """Single-step max-T adjusted p-values (Westfall & Young 1993, Resampling-Based Multiple Testing).

    nulls: for each way in which the records may have been taken, datasets in which all groups are alike. A p-value is
        the largest that any of them gives. `most` of each are used, or fewer if p is large, or more if it is near
        0.05. Their number is returned too.
    reweighted: the observed dataset with a random weight for each cluster, if it has any.

    Progress alone moves a z on a clock, and relatives widen it on a tree, so each is first centred and scaled by its
    simulated values. Where whole clusters vary more than their weights imply, it is scaled down by that too.
    """
    sides = comparisons(n_groups)

    def sums(dataset: Dataset) -> Array:
        return np.stack([mantel_haenszel(changes, *sides, n_groups) for changes in dataset], axis=1)

    def z_of(dataset: Dataset) -> Array:
        """The 1 keeps a rare race in a small group, whose z is far from normal, from setting the bar for all."""
        excess, variance = sums(dataset)
        return np.asarray(excess / np.sqrt(variance + 1), np.float32)

    def simulated(datasets: Iterator[Dataset], n: int) -> Iterator[Array]:
        for dataset in islice(datasets, n):
            yield z_of(dataset)
            step()

    def largest(null_z: Iterable[Array]) -> list[float]:
        return [np.abs((one - centre) / scale).max() for one in null_z]

    def p_values(maxima: Array) -> Array:
        n = maxima.shape[1]
        as_large = np.max([n - np.searchsorted(row, np.abs(z)) for row in np.sort(maxima)], axis=0)
        return np.asarray((1 + as_large) / (1 + n))

    (excess, variance), n_first = sums(observed), min(_FIRST_SIMULATIONS, most)
    memory.require(12 * len(nulls) * n_first * excess.size, "the simulated comparisons")
    with progress.phase("simulating groups that are alike", len(nulls) * most) as step:
        first = np.array([list(simulated(datasets, n_first)) for datasets in nulls])
        centre, scale = first.mean(axis=(0, 1)), np.maximum(first.std(axis=(0, 1)), 1)
        z = np.where(variance > 0, (z_of(observed) - centre) / scale, np.float32(0))
        if moves := [(sums(dataset)[0] - excess).astype(np.float32) for dataset in reweighted]:
            z = z / np.sqrt(np.maximum((np.var(moves, axis=0) + 1) / (variance + 1), 1))
        maxima = np.array([largest(null_z) for null_z in first])
        if p_values(maxima).min() < _SETTLED:
            maxima = np.c_[maxima, [largest(simulated(datasets, most - n_first)) for datasets in nulls]]
    if _BORDERLINE[0] < p_values(maxima).min() < _BORDERLINE[1]:
        with progress.phase("refining a p-value near 0.05", len(nulls) * _REFINEMENT * most) as step:
            maxima = np.c_[maxima, [largest(simulated(datasets, _REFINEMENT * most)) for datasets in nulls]]
    p = p_values(maxima)
    if moves:  # a few independent records can hold no race at all, while their clusters' weighted records do
        p = np.maximum(p, 2 * scipy.special.ndtr(-np.abs(z)))
    return Evidence(p.min(axis=0), z[0], variance[0], p[1] if len(p) > 1 else None), maxima.shape[1]
