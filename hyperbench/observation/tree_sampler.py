"""Gibbs sampling of whole histories on a forest, for when there are too many states to sum over."""

from functools import cache, partial
from typing import Protocol

import numpy as np

from hyperbench.arrays import Array
from hyperbench.data.forest import Forest
from hyperbench.errors import TooLarge
from hyperbench.histories.model import Constraints, NearestRates
from hyperbench.kernels import tree_histories
from hyperbench.kernels.lanes import WIDTH
from hyperbench.kernels.tree_histories import Gates, History, Lengths, Proposals, Shape
from hyperbench.observation.base import Process
from hyperbench.observation.pruning import root_log_chances
from hyperbench.observation.relaxed_clock import BranchFeatures, RelaxedClock

# The factor on the rate of a forbidden gain. With 0, a chain that starts with no changes could not get going.
_FORBIDDEN = 1e-9


class Assumptions(Protocol):
    """The members of `OnTree`, which imports this module, that a history depends on."""

    loss_rates: Array
    error_rates: Array
    onset: float | None
    fastest: float | None
    clock: RelaxedClock | None

    @property
    def root(self) -> str: ...


def rates_to_sample(chain: Process) -> NearestRates:
    """The chain as an L² model. Histories are not reweighted, so any other kind is refused."""
    if not (rates := chain.nearest_rates()).same:
        raise TooLarge("histories on a tree can be sampled only under the L² rates")
    return rates


def shape_of(forest: Forest, root: str) -> Shape:
    """With no chosen tips."""
    n = forest.n_traits
    odds = np.diff(root_log_chances(n)) if root == "any" and not forest.is_series else np.full(n, -np.inf)
    fewest = np.zeros(len(forest.parents), np.int64)
    return Shape(forest.parents, forest.crowded, np.ascontiguousarray(forest.states.T), odds, fewest)


def gates_of(rules: Constraints | None, n_traits: int) -> Gates:
    codes, padding = np.random.default_rng(0).integers(2**62, size=n_traits), -n_traits % WIDTH
    if rules is None:
        return Gates(np.zeros((n_traits, n_traits)), codes, np.zeros(0, np.int64), np.ones((1, n_traits + padding)))
    offsets = np.log(_FORBIDDEN) * (np.diag(rules.needs.sum(axis=1)) - rules.needs.T)
    factors = np.pad(np.where(rules.allowed, 1, _FORBIDDEN), ((0, 1), (0, padding)), constant_values=1)
    return Gates(np.ascontiguousarray(offsets), codes, np.bitwise_xor.reduce(rules.listed * codes, axis=1), factors)


def no_changes(forest: Forest) -> History:
    origin, first = np.zeros(forest.n_traits, np.bool_), np.zeros(len(forest.parents) + 1, np.int64)
    return History(origin, first, np.zeros(0, np.int64), np.zeros(0), np.zeros(0, np.bool_))


class HistorySampler:
    """Gibbs sampling of every change on a forest, at any number of traits. It starts with no changes.

    Rates and times are in the forest's unit. They may differ from sweep to sweep, but the root's kind may not.
    """

    def __init__(self, forest: Forest, rules: Constraints | None, rng: np.random.Generator) -> None:
        self.forest, self.rng, self.history = forest, rng, no_changes(forest)
        self._gates = gates_of(rules, forest.n_traits)
        self._shape_of = cache(partial(shape_of, forest))
        self._features_of = cache(partial(BranchFeatures.of, forest))

    def _lengths(self, assumed: Assumptions) -> Lengths:
        forest = self.forest
        if (clock := assumed.clock) is None:
            means, moving = forest.lengths.copy(), np.zeros(len(forest.lengths))
        else:
            moving, means = clock.paces_from(self._features_of(clock.typical))
            means[moving == 0] = 0
        if assumed.onset is not None:
            means[forest.roots], moving[forest.roots] = assumed.onset, 1
        return Lengths(means, moving)

    def sweep(self, theta: Array, assumed: Assumptions, sums: Array | None = None) -> History:
        """Draw each trait's history once.

        sums: (L, 2, nodes). Each node's chance of each trait, given the other traits' histories, is added to [:, 0].
        """
        # Each loss and regain is drawn, so losses are held to the bound that an exact fit puts on all rates.
        n, losses = len(theta), np.minimum(assumed.loss_rates, assumed.fastest or np.inf)
        self._model = tree_histories.model_of(
            np.array(theta, order="C"), losses, np.array(assumed.error_rates, np.float64, order="C"), self._gates
        )
        self.history = tree_histories.sweep(
            self._shape_of(assumed.root),
            self._lengths(assumed),
            self.history,
            self._model,
            Proposals(np.ones(n), losses, self._model.chances, np.full(n, -np.inf), np.zeros(n, np.bool_)),
            np.zeros((0, 2, 0)) if sums is None else sums,
            self.rng,
        )
        return self.history

    def states_before_changes(self) -> Array:
        """(changes, L), in the last sweep's history."""
        eras = tree_histories.eras_of(self.forest.parents, self.history, self._model)
        return np.asarray(eras.states[eras.before])
