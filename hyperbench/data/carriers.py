"""Counts for each pair of traits: the *carriers*, which are the records that have both, and the orders that they show.

Every result is (L, L). `weights` says how much each record counts.
"""

import numpy as np

from hyperbench.arrays import Array, groups
from hyperbench.data.phylogeny import reconstruct
from hyperbench.data.records import Pairs, Phylogeny, Records, tree_records

_CELLS_AT_ONCE = 2e6


def weighted_products(first: Array, second: Array, weights: Array) -> Array:
    """[i, j]: the total weight of the rows that have i in `first` and j in `second`, which are (n, L) booleans."""
    total = np.zeros((first.shape[1],) * 2)
    for rows in groups(np.arange(len(first)) * first.shape[1] // _CELLS_AT_ONCE):
        total += (first[rows].T * weights[rows]) @ second[rows].astype(np.float64)
    return total


def completed_pairs(records: Records, weights: Array) -> Array:
    """The weight of the records that are known to have had both traits, and did not start with both."""
    starts = records.starts()
    first, last = starts[np.roll(records.last_rows, 1)], (starts | (records.states == 1))[records.last_rows]
    ending = weighted_products(last, last, weights)
    return np.asarray((ending - weighted_products(first, first, weights)).clip(0)) if first.any() else ending


def shown_orders(records: Records, weights: Array) -> Array:
    """[i, j]: the weight of the records that show i before j.

    A pair does if its ancestor has i alone and its descendant gains j. A phylogeny's ancestors were never seen.
    """
    n = records.n_traits
    if isinstance(records, Pairs) and not isinstance(records, Phylogeny):
        return weighted_products(records.starts(), (records.states == 1) & ~records.starts(), weights)
    counts = np.zeros(n * n)
    if records.shows_order:
        sizes = (records.final_states == 1).sum(axis=1) * n
        for part in groups(sizes.cumsum() // (10 * _CELLS_AT_ONCE)):
            record, before, after = records.take(part).observed_orders().T
            counts += np.bincount(before * n + after, weights[part][record], n * n)
    return counts.reshape(n, n)


def inherited_pairs(phylogeny: Phylogeny) -> tuple[Pairs, Array]:
    """The reconstructed branches with a change, and the number of tips that inherit the gains of each."""
    tree, states = phylogeny.tree, reconstruct(phylogeny.tree)
    below, parents = np.bincount(tree.tips, minlength=len(tree.parents)).tolist(), tree.parents.tolist()
    for node in range(len(parents) - 1, 0, -1):
        below[parents[node]] += below[node]
    changed = (states[tree.parents] != states[:-1]).any(axis=1)
    return tree_records(tree, phylogeny.traits).take(np.arange(changed.sum())), np.array(below, np.float64)[changed]


def order_shares(before: Array) -> Array:
    """[i, j]: the share of i before j among both orders, or NaN where neither has any weight."""
    either = before + before.T
    return np.asarray(np.divide(before, either, out=np.full(before.shape, np.nan), where=either > 0))
