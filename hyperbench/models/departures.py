"""L² rates from which a few states depart."""

import numpy as np

from hyperbench.arrays import Array
from hyperbench.histories.model import NearestRates
from hyperbench.kernels.lattice import find_keys
from hyperbench.models.chain import Chain
from hyperbench.models.rates import Rates, normalised


class DepartingRates(Chain):
    """In the state keys[k], the log rate of trait j is that of `base` plus departures[k, j].

    keys: (K, words), packed states in a lattice's order.
    """

    def __init__(self, base: Rates, keys: Array, departures: Array) -> None:
        self.base, self.keys, self.departures, self.n_traits = base, keys, departures, base.n_traits

    def log_rates(self, states: Array) -> Array:
        log_rates, found = self.base.log_rates(states), find_keys(self.keys, states)
        log_rates[found >= 0] += self.departures[found[found >= 0]]
        return log_rates

    def nearest_rates(self) -> NearestRates:
        return self.base.nearest_rates()._replace(same=False)

    def next_probabilities(self, states: Array) -> Array:
        return normalised(self.log_rates(states))

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        """Past the heaviest state that departs, the base's kernel is far quicker."""
        if self.base.rules is not None:
            return super().sample_paths(n, rng)
        paths, states = np.empty((n, self.n_traits), np.int64), np.zeros((n, self.n_traits), np.bool_)
        n_steps = min(int(np.bitwise_count(self.keys).sum(axis=1).max()) + 1, self.n_traits)
        for step in range(n_steps):
            paths[:, step] = self._next_traits(states, rng)
            states[np.arange(n), paths[:, step]] = True
        self.base.finish_paths(paths, np.full(n, n_steps), rng)
        return paths
