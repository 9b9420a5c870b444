"""A relaxed clock: each branch of a tree has a random effective length, in place of the one that it is drawn with.

The effective length is 0 with some probability, and otherwise exponential, independently for each branch. So changes
come in bursts. Both the log odds of moving and the log mean are linear in the branch's `FEATURES`. With all of the
length on the tips' branches, the tips are independent snapshots on a clock, and the tree says nothing.
"""

from typing import NamedTuple

import numpy as np
import scipy

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.stored import Stored

# Of a branch: 1; the log of its length; whether it ends in a tip; the log of the number of tips below it; and
# log(1 + the mean distance from its end to those tips). Lengths are in typical branches.
FEATURES = ("constant", "length", "tip", "tips below", "height")
_LENGTHS = (1e-3, 20.0)  # a length counts as within these, so that no one branch decides a slope


class BranchFeatures(NamedTuple):
    """values: (nodes, features). real: (nodes,), false where nothing can happen above the node.

    That is so for a root, an inner branch of no length, and a node with one child, whose length goes to that child.
    """

    values: Array
    real: Array

    @classmethod
    def of(cls, forest: Forest, typical: float) -> "BranchFeatures":
        """Every tip counts, even one with no known value, so hiding a tip's values changes no branch."""
        parents, lengths = forest.parents.tolist(), (forest.lengths / typical).tolist()
        n_children, n_tips, distances = [0] * len(parents), [0] * len(parents), [0.0] * len(parents)
        for node in range(len(parents) - 1, -1, -1):
            if not n_children[node] and lengths[node]:
                n_tips[node] = 1
            if (parent := parents[node]) >= 0 and n_tips[node]:
                n_children[parent] += 1
                n_tips[parent] += n_tips[node]
                distances[parent] += distances[node] + n_tips[node] * min(lengths[node], _LENGTHS[1])
        for node, parent in enumerate(parents):
            if parent >= 0 and n_children[parent] == 1 and n_tips[node]:
                lengths[node], lengths[parent] = lengths[node] + lengths[parent], 0.0
        sizes = np.maximum(n_tips, 1)
        log_lengths, is_tip = np.log(np.clip(lengths, *_LENGTHS)), np.equal(n_children, 0)
        columns = np.ones(len(parents)), log_lengths, is_tip, np.log(sizes), np.log1p(distances / sizes)
        return cls(np.column_stack(columns), np.greater(lengths, 0))

    @property
    def total_length(self) -> float:
        """In typical branches."""
        return float(np.exp(self.values[self.real, 1]).sum())


class Paces(NamedTuple):
    """For the branch above each node: the chance that its effective length is not 0, and the mean of it if so."""

    moving: Array
    means: Array

    def draw(self, rng: np.random.Generator) -> Array:
        """(nodes,): an effective length for each branch."""
        return np.asarray(rng.exponential(self.means) * (rng.random(len(self.means)) < self.moving))


class RelaxedClock(Stored):
    """Effective lengths are in the data's unit.

    log_mean: the coefficients of `FEATURES` in the log of a moving branch's mean length, in typical branches.
    log_odds: those in the log odds that a branch moves.
    typical: the length of a typical branch of the tree that it was fitted to.
    """

    def __init__(self, log_mean: Array, log_odds: Array, typical: float) -> None:
        self.log_mean, self.log_odds, self.typical = log_mean, log_odds, typical

    def paces(self, forest: Forest) -> Paces:
        """Of the branches of any tree. Give it the whole tree, since `Forest.contracted` changes the branches."""
        return self.paces_from(BranchFeatures.of(forest, self.typical))

    def paces_from(self, features: BranchFeatures) -> Paces:
        """As `paces`, for one who keeps the features."""
        moving = scipy.special.expit(features.values @ self.log_odds) * features.real
        return Paces(moving, self.typical * np.exp((features.values @ self.log_mean).clip(-40, 40)))
