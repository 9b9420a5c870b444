"""A rooted tree with states at its tips: pruning it, reconstructing its ancestors and dividing it into clades."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hyperbench.arrays import Array, groups
from hyperbench.data import checks
from hyperbench.data.checks import UNKNOWN
from hyperbench.errors import Refusal

_CLADES = 20  # a cross-validation block holds at most about this share (one over it) of the pairs
_NONE_KNOWN = 2  # above both states, so that a minimum passes over it


@dataclass(frozen=True, eq=False)
class Tree:
    """A rooted phylogeny and the states of its tips, unchanged branches included.

    The root is node 0, with parent -1, and a parent comes before its children. That is enough to fit it. To write it as
    Newick, or to name a node by its `outermost_tips`, it must be in preorder, as those that are read or simulated are.
    A node may have one child, or many. `tip_names` and the rows of `tip_states` follow `tips`, and states are coded as
    in `Records`.

    `lengths` holds the length of the branch above each node, in any unit. It may be 0, and the root's always is,
    since no state is known above it. A file's negative lengths are read as 0. If the file leaves out the length of
    any branch, or has only zeros, `lengths` is None. `tip_groups` is as `Records.groups`.
    """

    parents: Array
    tip_names: Array
    tip_states: Array
    lengths: Array | None = None
    tip_groups: Array | None = None

    def __post_init__(self) -> None:
        n = np.size(self.parents)
        parents = checks.whole_numbers("parents", checks.one_each("parents", self.parents, n, "node"))
        if not n or parents[0] != -1 or (parents[1:] < 0).any() or (parents >= np.arange(n)).any():
            raise Refusal("parents is not in preorder. Put the root first, with -1, and a parent before its children.")
        object.__setattr__(self, "parents", parents)
        n_tips, states = len(self.tips), checks.state_matrix("tip_states", self.tip_states)
        if len(states) != n_tips:
            raise Refusal(f"tip_states has {len(states):,} rows, and there are {n_tips:,} tips. Give one for each tip.")
        object.__setattr__(self, "tip_states", states)
        object.__setattr__(self, "tip_names", checks.one_each("tip_names", self.tip_names, n_tips, "tip"))
        if self.lengths is not None:
            lengths = checks.finite_numbers(
                "lengths", np.r_[0, checks.one_each("lengths", self.lengths, n, "node")[1:]]
            )
            if lengths.min() < 0:
                raise Refusal(f"lengths[{lengths.argmin()}] is {lengths.min()}. Give no negative length.")
            object.__setattr__(self, "lengths", lengths)

    @cached_property
    def tips(self) -> Array:
        """The node of each tip, in ascending order."""
        return np.flatnonzero(np.bincount(self.parents[1:], minlength=len(self.parents)) == 0)


def lineages(parents: Array, nodes: Array) -> tuple[Array, Array]:
    """Whether each node is one of `nodes` or above one, and the parents of those, numbered afresh."""
    above, on_lineage = parents.tolist(), [False] * len(parents)
    for node in nodes.tolist():
        while node >= 0 and not on_lineage[node]:
            on_lineage[node], node = True, above[node]
    kept = np.array(on_lineage)
    return kept, np.r_[kept.cumsum() - 1, -1][parents[kept]]


def outermost_tips(tree: Tree) -> tuple[Array, Array]:
    """The first and the last tip below each node, as positions in `tree.tips`.

    A node is their latest common ancestor, unless it has only one child.
    """
    n, parents = len(tree.parents), tree.parents.tolist()
    first, last = [n] * n, [-1] * n
    for number, node in enumerate(tree.tips.tolist()):
        first[node] = last[node] = number
    for node in range(n - 1, 0, -1):
        parent = parents[node]
        first[parent], last[parent] = min(first[parent], first[node]), max(last[parent], last[node])
    return np.array(first), np.array(last)


def prune(tree: Tree, keep: Array) -> Tree:
    """The tree with only some of its tips, in the order that they had.

    `keep` is a mask over the tips, or their positions in `tree.tips`. The root stays, and so does a node that is
    left with one child, so every tip keeps its distance from the root.
    """
    if not np.size(keep) or not len(chosen := np.unique(np.arange(len(tree.tips))[keep])):
        raise Refusal("A tree cannot be pruned to no tips.")
    kept, parents = lineages(tree.parents, tree.tips[chosen])
    lengths = None if tree.lengths is None else tree.lengths[kept]
    return Tree(parents, tree.tip_names[chosen], tree.tip_states[chosen], lengths)


def clades(parents: Array, changed: Array) -> Array:
    """A block for each node: small clades, and then the parts of the tree that are left between them."""
    most = max(changed.sum() // _CLADES, 1)
    pending, cut = changed.astype(np.int64), np.zeros(len(parents), np.bool_)
    for children in groups(parents)[:0:-1]:
        if (total := pending[children].sum()) >= most or parents[children[0]] == 0:
            cut[children] = True
        else:
            pending[parents[children[0]]] += total
    block = np.arange(len(parents))
    for node in np.flatnonzero(~cut)[1:].tolist():
        block[node] = block[parents[node]]
    return block


def reconstruct(tree: Tree) -> Array:
    """(nodes + 1, traits): each node's state, and last the empty state above the root."""
    parents = tree.parents
    states = np.full((len(parents) + 1, tree.tip_states.shape[1]), _NONE_KNOWN, np.int8)
    states[tree.tips] = np.where(tree.tip_states == UNKNOWN, _NONE_KNOWN, tree.tip_states)
    for node in range(len(parents) - 1, 0, -1):
        np.minimum(states[parents[node]], states[node], out=states[parents[node]])
    states[-1] = 0
    for node in np.flatnonzero((states == _NONE_KNOWN).any(axis=1)).tolist():
        states[node] = np.where(states[node] == _NONE_KNOWN, states[parents[node]], states[node])
    return states


def tip_folds(tree: Tree, n_folds: int, seed: int) -> Array:
    """The fold of each tip, whichever way the tree is drawn."""
    order = np.argsort(tree.tip_names.astype(str), kind="stable")
    fold = np.empty(len(order), np.intp)
    fold[np.random.default_rng(seed).permutation(order)] = np.arange(len(order)) % n_folds
    return fold


def tip_blocks(tree: Tree) -> Array:
    """A block for each node, whatever the folds. Relatives share one, since they may owe their traits to one gain."""
    states, gains = reconstruct(tree), np.zeros(len(tree.parents), np.bool_)
    gains[tree.tips] = (states[tree.tips] > states[tree.parents[tree.tips]]).any(axis=1)
    return clades(tree.parents, gains)
