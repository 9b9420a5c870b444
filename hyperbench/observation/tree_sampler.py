"""Gibbs sampling of whole histories on a forest, for when there are too many states to sum over."""

from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.forest import Forest
from hyperbench.histories.model import Constraints
from hyperbench.kernels import tree_histories
from hyperbench.kernels.rates import log_rates
from hyperbench.observation.pruning import recording_chances, root_log_chances

# The factor on the rate of a forbidden gain. With 0, a chain that starts with no changes could not get going.
_FORBIDDEN = 1e-9


class Tally(NamedTuple):
    """The sufficient statistics of one history: all that it says of the rates.

    states: (n, L), those that it visits. time: (n,), spent in each. gains, losses: (n, L), how many there were in each.
    recordings: [true value, recorded value, trait], numbers of cells.
    """

    states: Array
    time: Array
    gains: Array
    losses: Array
    recordings: Array


class HistorySampler:
    """Gibbs sampling of every change on a forest, at any number of traits. It starts with no changes.

    Rates and times are in the forest's unit.

    present: (L, nodes), each node's chance of each trait given the other traits' histories, as of the last sweep.
    """

    def __init__(
        self, forest: Forest, rules: Constraints | None, onset: float | None, rng: np.random.Generator
    ) -> None:
        self.forest, self.rules, self.rng, n = forest, rules, rng, forest.n_traits
        self.lengths = forest.lengths.copy()
        self.lengths[forest.roots] = onset or 0
        odds = np.full(n, -np.inf) if forest.is_series else np.diff(root_log_chances(n))
        recorded = np.ascontiguousarray(forest.states.T)
        self._shape = tree_histories.Shape(forest.parents, self.lengths, forest.crowded, recorded, odds)
        none, first = np.zeros(0, np.int64), np.zeros(len(forest.parents) + 1, np.int64)
        self.history = tree_histories.History(np.zeros(n, np.bool_), first, none, np.zeros(0), np.zeros(0, np.bool_))
        self.present = np.zeros(recorded.shape)
        codes, listed, gates = np.random.default_rng(0).integers(2**62, size=n), none, np.ones((1, n))
        self._offsets = np.zeros((n, n))
        if rules is not None:
            listed = np.bitwise_xor.reduce(rules.listed * codes, axis=1)
            gates = np.vstack([np.where(rules.allowed, 1, _FORBIDDEN), gates])
            self._offsets = np.log(_FORBIDDEN) * (np.diag(rules.needs.sum(axis=1)) - rules.needs.T)
        self._gates = codes, listed, gates

    def sweep(
        self, theta: Array, loss_rates: Array, error_rates: Array, proposals: tree_histories.Proposals | None = None
    ) -> Array:
        """Draw each trait's history once, and say whose proposals were accepted."""
        factors, chances = np.exp(theta + self._offsets), recording_chances(error_rates)
        base_rates = factors.diagonal().copy()
        np.fill_diagonal(factors, 1)
        model = tree_histories.Model(base_rates, loss_rates, factors, 1 / factors, chances, *self._gates)
        n = len(theta)
        proposals = proposals or tree_histories.Proposals(np.ones(n), loss_rates, chances, np.full(n, -np.inf))
        self.history, accepted = tree_histories.sweep(
            self._shape, self.history, model, proposals, self.present, self.rng
        )
        return accepted

    def gain_rates(self, theta: Array, states: Array) -> Array:
        """(n, L), with 0 for a trait that is there or is forbidden."""
        open_ = ~states if self.rules is None else self.rules.permits(states)
        return np.asarray(np.exp(log_rates(theta, states)) * open_)

    def tally(self, theta: Array, loss_rates: Array, onset: float | None) -> Tally:
        """For series it first draws each one's time before the first visit, given the changes in that time."""
        history, forest, n = self.history, self.forest, len(theta)
        states, era_of, node_of, shares = tree_histories.era_states(forest.parents, history)
        first, inverse = distinct_rows(states)
        states, state_of, n_changes = states[first], inverse[era_of], len(history.trait)
        if onset is not None:
            leaving = self.gain_rates(theta, states).sum(axis=1) + states @ loss_rates
            hazards = np.bincount(node_of, shares * leaving[state_of])[forest.roots]
            shapes = np.diff(history.first)[forest.roots] + 1
            self.lengths[forest.roots] = self.rng.gamma(shapes, 1 / (hazards + 1 / onset))
        cells = (state_of[:n_changes] * n + history.trait) * 2 + history.is_gain
        changes = np.bincount(cells, minlength=2 * states.size).reshape(-1, n, 2)
        codes = 2 * (forest.states + 1) + states[state_of[n_changes:]]
        recordings = np.array([np.count_nonzero(codes == code, axis=0) for code in (2, 4, 3, 5)]).reshape(2, 2, n)
        time = np.bincount(state_of, shares * self.lengths[node_of], len(states))
        return Tally(states, time, changes[..., 1], changes[..., 0], recordings)
