"""A phylogeny or a set of series, as branches along which time passes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.records import UNKNOWN, Phylogeny, Records, Series
from hyperbench.errors import Refusal

# Of a typical branch. Two tips that differ with no length between them would otherwise be impossible.
_SHORTEST = 1e-3
# A branch is extreme past so many typical ones, unless others come near it, as the deep branches of a large tree do.
_LONGEST, _FEW, _STANDING_OUT = 100, 4, 20


@dataclass(frozen=True, eq=False)
class Forest:
    """One tree, or for each individual a chain of its visits.

    parents: (nodes,), with -1 for a root. A parent comes before its children.
    lengths: (nodes,), the time above each node, and 0 for a root.
    states: (nodes, L), what was recorded. All of an ancestor's values are `UNKNOWN`.
    typical: the length of a typical branch, which makes a fit the same in any unit.
    time_unit: what a length of 1 is, in words.
    """

    parents: Array
    lengths: Array
    states: Array
    typical: float
    time_unit: str
    is_series: bool

    @classmethod
    def of(cls, records: Records) -> "Forest":
        """The nodes are those of `records.tree`, or the rows of a series. With no lengths, every branch is 1 long.

        A tree's branches count as no longer than `longest_counted`.
        """
        if isinstance(records, Phylogeny):
            tree = records.tree
            parents, lengths, recorded = tree.parents, tree.lengths, tree.tips
            states = np.full((len(parents), records.n_traits), UNKNOWN, np.int8)
            states[recorded] = tree.tip_states
            unit = "branch" if lengths is None else "unit of branch length"
            lengths = None if lengths is None else np.minimum(lengths, longest_counted(lengths))
        elif isinstance(records, Series):
            states, recorded = records.states, np.arange(len(records.states))
            parents = np.where(np.diff(records.owners, prepend=-1) == 0, recorded - 1, -1)
            lengths = None if records.times is None else np.diff(records.times, prepend=0)
            unit = "visit" if lengths is None else "unit of time"
        else:
            raise Refusal(f"it needs a tree or series, and these are {records.kind} with no tree")
        lengths = np.where(parents < 0, 0.0, 1.0 if lengths is None else lengths)
        typical = _typical(lengths[lengths > 0])
        recorded = recorded[parents[recorded] >= 0]
        lengths[recorded] = np.maximum(lengths[recorded], _SHORTEST * typical)
        parents = parents.astype(np.int64)
        for node in np.flatnonzero((parents > 0) & (lengths[parents] == 0) & (parents[parents] >= 0)).tolist():
            parents[node] = parents[parents[node]]  # a branch of no length is a polytomy
        return cls(parents, lengths, states, typical, unit, isinstance(records, Series))

    @cached_property
    def roots(self) -> Array:
        return np.flatnonzero(self.parents < 0)

    @cached_property
    def crowded(self) -> Array:
        """Whether each node has so many children that the product of their likelihoods needs logarithms."""
        return np.bincount(self.parents[self.parents >= 0], minlength=len(self.parents)) > 4

    @property
    def n_traits(self) -> int:
        return int(self.states.shape[1])

    def contracted(self) -> "Forest":
        """With the same likelihood, and without the nodes that neither record anything nor join two branches."""
        parents, lengths = self.parents.tolist(), self.lengths.tolist()
        kept, n_children = ((self.states != UNKNOWN).any(axis=1) | (self.parents < 0)).tolist(), [0] * len(parents)
        for node in range(len(parents) - 1, -1, -1):
            kept[node] = kept[node] or n_children[node] > 1
            if parents[node] >= 0 and (kept[node] or n_children[node]):
                n_children[parents[node]] += 1
        for node, parent in enumerate(parents):
            if parent >= 0 and not kept[parent]:
                parents[node], lengths[node] = parents[parent], lengths[node] + lengths[parent]
        number = np.r_[np.cumsum(kept) - 1, -1]
        joined = np.array(lengths)[kept]
        typical = self.typical if self.is_series else _typical(joined[joined > 0])
        return replace(self, parents=number[parents][kept], lengths=joined, states=self.states[kept], typical=typical)


def _typical(lengths: Array) -> float:
    """A mean that a distant outgroup does not sway."""
    return float(np.minimum(lengths, np.quantile(lengths, 0.95, method="higher")).mean()) if len(lengths) else 1.0


def longest_counted(lengths: Array) -> float:
    """The length to which a tree's few extreme branches are cut.

    A distant outgroup or a bad sequence would otherwise decide the rates, and a sum costs time in proportion to length.
    """
    if not len(ascending := np.sort(lengths[lengths > 0])):
        return np.inf
    ordinary = ascending[: max(len(ascending) - _FEW, len(ascending) // 2 + 1)]
    return max(_LONGEST * _typical(ordinary), _STANDING_OUT * float(ordinary[-1]))
