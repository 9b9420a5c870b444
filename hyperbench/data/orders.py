"""Orders that were observed within individuals, and the trees of clones that show them.

An array of *orders* has a row (record, before, after) for each pair of traits that one record shows in that order. Its
rows are sorted and distinct.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from hyperbench.arrays import Array, consecutive_ranges, groups
from hyperbench.data import checks
from hyperbench.errors import Refusal

NO_ORDERS = np.zeros((0, 3), np.intp)


def count_orders(orders: Array, n_traits: int, weights: Array | None = None) -> Array:
    """[i, j]: the number of records that show trait i before trait j, or the sum of those records' `weights`."""
    by_order = None if weights is None else weights[orders[:, 0]]
    return np.bincount(orders[:, 1] * n_traits + orders[:, 2], by_order, n_traits**2).reshape(n_traits, n_traits)


def distinct_orders(orders: Array, n_traits: int) -> tuple[Array, Array]:
    """The distinct rows, sorted, and how often each occurs."""
    shape = (int(orders[:, 0].max(initial=0)) + 1, n_traits, n_traits)
    codes, counts = np.unique(np.ravel_multi_index(tuple(orders.T), shape), return_counts=True)
    return np.column_stack(np.unravel_index(codes, shape)), counts


def in_cycles(orders: Array, n_traits: int) -> Array:
    """Whether each order is contradicted by others of its record: by its reverse, or by a longer way back."""
    events, ends = np.unique(orders[:, :1] * n_traits + orders[:, 1:], return_inverse=True)
    before, after = ends.reshape(-1, 2).T
    graph = scipy.sparse.csr_array((np.ones(len(orders)), (before, after)), (len(events),) * 2)
    component = scipy.sparse.csgraph.connected_components(graph, connection="strong")[1]
    return np.asarray(component[before] == component[after])


def checked_orders(values: object, states: Array, traits: tuple[str, ...]) -> Array:
    """Orders as a user gives them. Both traits of each must be present in its record, and none may be contradicted."""
    orders = np.asarray(values) if np.size(values) else NO_ORDERS  # type: ignore[arg-type]
    if orders.ndim != 2 or orders.shape[1] != 3:
        raise Refusal(f"the shape of orders is {orders.shape}. Give a row (record, before, after) for each order.")
    orders = checks.whole_numbers("orders", orders.ravel()).reshape(-1, 3)
    if (outside := ((orders < 0) | (orders >= [len(states), len(traits), len(traits)])).any(axis=1)).any():
        raise Refusal(f"orders[{outside.argmax()}] names no record or no trait. Count both from 0.")
    absent = (states[orders[:, :1], orders[:, 1:]] != 1).any(axis=1)
    for wrong, cause in ((absent, "does not have both"), (in_cycles(orders, len(traits)), "also has the reverse")):
        if wrong.any():
            record, before, after = orders[row := wrong.argmax()]
            raise Refusal(
                f"orders[{row}] puts {traits[before]} before {traits[after]} in record {record}, which {cause}."
            )
    return distinct_orders(orders, len(traits))[0]


def rows_of(owners: Array, chosen: Array) -> tuple[Array, Array]:
    """The rows of the chosen records, repeats included, and the position in `chosen` of each row's record.

    owners: each row's record, in ascending order.
    """
    return consecutive_ranges(np.searchsorted(owners, chosen), np.searchsorted(owners, chosen, "right"))


@dataclass(frozen=True, eq=False)
class CloneTrees:
    """The mutation trees of some individuals. Each array has one entry for each clone.

    parents: the clone that it descends from, which comes before it, or -1 for the healthy cell, which has no trait.
    gains: (clones, L), the traits that arose in it. They are tied: their order is not known. It may have none.
    owners: its individual, in ascending order. An individual with no trait needs no clone.
    trees: which of its individual's equally plausible trees it is in, counted from 0.
    """

    parents: Array
    gains: Array
    owners: Array
    trees: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "gains", checks.state_matrix("gains", self.gains) == 1)
        for name in ("parents", "owners", "trees"):
            values = checks.one_each(name, getattr(self, name), len(self.gains), "clone")
            object.__setattr__(self, name, checks.whole_numbers(name, values))
        if (np.diff(self.owners, prepend=0) < 0).any() or (self.trees < 0).any():
            raise Refusal("Keep each individual's clones together, and number the individuals and their trees from 0.")
        clones = np.arange(len(self.parents))
        above = np.where(self.parents == -1, clones, self.parents).clip(0, clones)
        misplaced = (self.parents >= clones) | (self.parents < -1)
        if (bad := misplaced | (self.owners[above] != self.owners) | (self.trees[above] != self.trees)).any():
            raise Refusal(f"parents[{bad.argmax()}] is not an earlier clone of the same tree, or -1.")

    @cached_property
    def inherited(self) -> Array:
        """(clones, L): the traits that each clone has from its ancestors."""
        depths = [0] * (len(self.parents) + 1)
        for clone, parent in enumerate(self.parents.tolist()):
            depths[clone] = depths[parent] + 1
        inherited = np.zeros_like(self.gains)
        for generation in groups(np.array(depths[:-1]))[1:]:
            inherited[generation] = inherited[self.parents[generation]] | self.gains[self.parents[generation]]
        return inherited

    def final_states(self, n_records: int) -> Array:
        """(n_records, L): the traits that any clone of each individual has."""
        states = np.zeros((n_records, self.gains.shape[1]), np.bool_)
        clones, traits = np.nonzero(self.gains)
        states[self.owners[clones], traits] = True
        return states

    def orders(self) -> Array:
        """A trait of an ancestor came before one of its descendant. Sister clones are not ordered.

        An order counts only if all of the individual's trees show it. Where a trait arose twice, a tree can contradict
        itself, and then those orders are left out.
        """
        n_traits, n_trees = self.gains.shape[1], int(self.trees.max(initial=0)) + 1
        clones, after = np.nonzero(self.gains)
        gain, before = np.nonzero(self.inherited[clones])
        shown = np.c_[(self.owners * n_trees + self.trees)[clones[gain]], before, after[gain]]
        shown = distinct_orders(shown[shown[:, 1] != shown[:, 2]], n_traits)[0]
        shown = shown[~in_cycles(shown, n_traits)]
        shown[:, 0] //= n_trees
        orders, n_showing = distinct_orders(shown, n_traits)
        trees_of_each = np.bincount(np.unique(self.owners * n_trees + self.trees) // n_trees)
        return np.asarray(orders[n_showing == trees_of_each[orders[:, 0]]])

    def take(self, chosen: Array) -> "CloneTrees":
        """The trees of these individuals, repeats included."""
        rows, owners = rows_of(self.owners, chosen)
        parents = np.where(self.parents[rows] < 0, -1, self.parents[rows] - rows + np.arange(len(rows)))
        return CloneTrees(parents, self.gains[rows], owners, self.trees[rows])

    def arrays(self) -> dict[str, Array]:
        return {"parents": self.parents, "gains": self.gains, "owners": self.owners, "trees": self.trees}
