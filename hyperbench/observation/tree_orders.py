"""The order in carriers on a tree, or in series that can lose traits.

A carrier is a tip, or a series' last visit, that is recorded with both traits. Its order is that of the two gains which
it inherits: the last gain of each trait on its lineage. A gain that was lost again does not count. Both are read off
histories that are drawn given the records (stochastic mapping; Huelsenbeck, Nielsen & Bollback 2003, Syst. Biol.
52:131), so the cost is linear in the nodes at any number of traits.

An *origin* of a pair is the later of its two gains. All the carriers that inherit it have one order, so the origins are
the independent evidence, however many tips there are.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, cast

import numpy as np

from hyperbench.arrays import Array, evenly
from hyperbench.data.carriers import order_shares
from hyperbench.data.forest import Forest
from hyperbench.data.records import Records
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.tree_histories import History
from hyperbench.observation.base import Process
from hyperbench.observation.tree import OnTree
from hyperbench.observation.tree_sampler import HistorySampler, rates_to_sample


@dataclass(frozen=True)
class Constants:
    """How many Gibbs sweeps are made. They trade time against Monte Carlo error."""

    # Dropped, from a start with no changes.
    burn_in: int = 20
    # Kept, over all the chains of a mixture. With one origin, the standard error is then about 0.025.
    sweeps: int = 400
    # For an interval: the most posterior draws, and the sweeps by which the history catches up with each.
    draws: int = 200
    sweeps_a_draw: int = 2
    # Past so many nodes times traits, fewer sweeps and draws are made, down to this share of them.
    cells: float = 1e4
    least_share: float = 0.25
    # Origins that are added to each order: Jeffreys' prior for a proportion.
    prior_origins: float = 0.5


CONSTANTS = Constants()
_ABSENT, _AT_ROOT = -2, -1  # in place of the number of the change that gained a trait


class InheritedOrders(NamedTuple):
    """Expectations given the records, each (L, L).

    before: [i, j], the carriers in which i came before j. Two traits that the root had already count half each way.
    origins: [i, j], the origins at which j joined i, and which a carrier inherits.
    same_branch: the share of the carriers whose two gains lie on one branch, where only the rates order them.
    """

    before: Array
    origins: Array
    same_branch: Array

    @property
    def probability(self) -> Array:
        """[i, j]: the share of the carriers in which i came before j, or NaN if there are none."""
        return order_shares(self.before)


@kernel
def _count(parents: Array, history: History, recorded: Array, weights: Array) -> Array:
    """(4, L, L), for one history and i before j: the carriers, origins, carriers of one branch, and squared heirs.

    last[node, j] is the change that gave the node trait j. It is the parent's, unless j changes on the branch.
    heirs[e, i] counts the carriers that inherit change e and an earlier gain of i. Along a lineage changes are numbered
    in order. recorded: (nodes, L), true only in the rows of tips and last visits. weights: (nodes,), of each carrier.
    """
    n_nodes, n = recorded.shape
    last, heirs = np.empty((n_nodes, n), np.int32), np.zeros((len(history.trait), n))
    branch_of, held, counts = np.empty(len(history.trait), np.int64), np.empty(n, np.int64), np.zeros((4, n, n))
    at_root = np.zeros((n, n))
    for node in range(n_nodes):
        for j in range(n):
            last[node, j] = last[parents[node], j] if parents[node] >= 0 else _AT_ROOT if history.origin[j] else _ABSENT
        for e in range(history.first[node], history.first[node + 1]):
            last[node, history.trait[e]], branch_of[e] = e if history.is_gain[e] else _ABSENT, node
        n_held = 0
        for j in range(n):
            held[n_held] = j
            n_held += recorded[node, j] and last[node, j] != _ABSENT
        for a in range(n_held):
            for b in range(n_held):
                i, j = held[a], held[b]
                earlier, later = last[node, i], last[node, j]
                if earlier < later:
                    heirs[later, i] += weights[node]
                    counts[2, i, j] += weights[node] * (earlier >= 0 and branch_of[earlier] == branch_of[later])
                elif earlier == later and i != j:
                    at_root[i, j] += weights[node]
    for e in range(len(heirs)):
        for i in range(n):
            size, j = heirs[e, i], history.trait[e]
            counts[0, i, j] += size
            counts[1, i, j] += size > 0
            counts[3, i, j] += size * size
    for i in range(n):
        for j in range(n):
            size = at_root[i, j]
            counts[0, i, j] += size / 2
            counts[1, i, j] += (size > 0) / 2
            counts[2, i, j] += size / 2
            counts[3, i, j] += size * size / 2
    return counts


def _histories(forest: Forest, chains: Sequence[Process], rng: np.random.Generator) -> Iterator[History]:
    """One run of the Gibbs sampler, with a sweep under each of these chains in turn. They are of one kind."""
    sampler = HistorySampler(forest, chains[0].nearest_rates().rules, rng)
    for chain in chains:
        yield sampler.sweep(rates_to_sample(chain).theta, cast(OnTree, chain.observation))


def _counts(
    forest: Forest, turns: Sequence[tuple[Process, Array | None]], every: int, rng: np.random.Generator
) -> Iterator[Array]:
    """`_count` after `every` sweeps under each chain, with the weights of the series that stand beside it."""
    is_last = np.bincount(forest.parents + 1, minlength=len(forest.parents) + 1)[1:] == 0
    recorded, owners = (forest.states == 1) & is_last[:, None], (forest.parents < 0).cumsum() - 1
    schedule = [turns[0][0]] * CONSTANTS.burn_in + [chain for chain, _ in turns for _ in range(every)]
    kept = islice(_histories(forest, schedule, rng), CONSTANTS.burn_in + every - 1, None, every)
    for history, (_, weights) in zip(kept, turns, strict=True):
        yield _count(
            forest.parents, history, recorded, np.ones(len(owners)) if weights is None else 1.0 * weights[owners]
        )


def _forests(records: Records) -> list[Forest]:
    return [Forest.of(on_tree) for on_tree in (records, *records.other_trees)]


def tree_of_each(weights: Array, records: Records) -> Array:
    """The tree that each chain of a fit was fitted to. The trees count equally, and their chains come in order."""
    n_trees = 1 + len(records.other_trees)
    return np.asarray((weights.cumsum() - weights / 2) / weights.sum() * n_trees, np.intp)


def _effort(forest: Forest) -> float:
    """The share of the full numbers of sweeps and draws that is made."""
    return float(np.clip(CONSTANTS.cells / forest.states.size, CONSTANTS.least_share, 1))


def inherited_orders(
    chains: Sequence[Process], weights: Array, records: Records, record_weights: Array | None = None
) -> InheritedOrders:
    """The order in carriers under a mixture of chains that are observed `OnTree`, with these weights.

    record_weights: how much each series counts. A phylogeny takes none.
    """
    forests, rng = _forests(records), np.random.default_rng(0)
    sweeps = np.rint(weights / weights.max() * max(CONSTANTS.sweeps * _effort(forests[0]) * weights.max(), 1))
    total = np.zeros((4, records.n_traits, records.n_traits))
    for chain, n_sweeps, tree in zip(chains, sweeps.astype(int), tree_of_each(weights, records), strict=True):
        if n_sweeps:
            total += sum(_counts(forests[tree], [(chain, record_weights)] * n_sweeps, 1, rng)) / sweeps.sum()
    before, origins, on_one_branch, _ = total
    return InheritedOrders(before, origins, (on_one_branch + on_one_branch.T) / np.maximum(before + before.T, 1e-300))


def _drawn_shares(counts: Array, rng: np.random.Generator) -> Array:
    """(L, L): the share of such carriers in which i comes before j, drawn given one history's origins.

    An origin with many heirs weighs much, so the origins count by Kish's effective number, (Σ heirs)² / Σ heirs².
    """
    before, squares = counts[0], counts[3]
    effective = before * (before + before.T) / np.maximum(squares + squares.T, 1e-300)
    masses = rng.gamma(effective + CONSTANTS.prior_origins)
    return np.asarray(masses / (masses + masses.T))


def order_draws(chains: Sequence[Process], records: Records, record_weights: Array | None = None) -> Array:
    """(draws, L, L): the order in carriers under a fit's replicates, of which there may be more than are used.

    A draw has the uncertainty of the rates, of the history given the rates, and of a share among few origins.
    record_weights: how much each series counts, (series,) or (chains, series). A phylogeny takes none.
    """
    forests, rng = _forests(records), np.random.default_rng(0)
    trees = tree_of_each(np.ones(len(chains)), records)
    runs: dict[tuple[object, ...], list[tuple[Process, Array | None]]] = {}
    for k in evenly(len(chains), round(CONSTANTS.draws * _effort(forests[0]))):
        observation = cast(OnTree, chains[k].observation)
        kind = observation.clock is None, observation.root, observation.loss_rates.any()
        weights = record_weights if record_weights is None or record_weights.ndim == 1 else record_weights[k]
        runs.setdefault((trees[k], *kind), []).append((chains[k], weights))
    return np.array(
        [
            _drawn_shares(counts, rng)
            for (tree, *_), run in runs.items()
            for counts in _counts(forests[cast(int, tree)], run, CONSTANTS.sweeps_a_draw, rng)
        ]
    )
