"""A Markov chain on the hypercube, with the way that it is observed."""

import copy
from typing import ClassVar, Self

import numpy as np
import scipy

from hyperbench.arrays import Array, choose, distinct_rows
from hyperbench.histories.model import NearestRates
from hyperbench.kernels.lattice import whole_cube
from hyperbench.models.dynamics import Components, Dynamics
from hyperbench.observation.base import Observation
from hyperbench.observation.step import ByStep


class Chain(Dynamics):
    """The next trait depends on the state alone. A new kind needs only `n_traits` and `next_probabilities`."""

    observation: Observation = ByStep()
    also_stored: ClassVar[tuple[str, ...]] = ("observation",)

    def observed(self, observation: Observation) -> Self:
        """The same chain, whose records arise in this way."""
        other = copy.copy(self)
        other.observation = observation
        return other

    def log_rates(self, states: Array) -> Array:
        """(n, L): the log rate of gaining each trait, or -inf. By default every state is left at a total rate of 1."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.next_probabilities(states)))

    def nearest_rates(self) -> NearestRates:
        """An L² model like it, whose paths are sampled and reweighted where records are too heavy to sum over."""
        return NearestRates(np.zeros((self.n_traits,) * 2))

    @property
    def nbytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in vars(self).values())

    def components(self, most: int) -> Components:
        return Components([self], np.ones(1), True)

    def dense_flux(self) -> Array:
        cube = whole_cube(self.n_traits)
        rows = self.next_probabilities(cube.states())
        return np.asarray(rows * cube.reach(rows[cube.src, cube.traits])[:, None])

    def _next_traits(self, states: Array, rng: np.random.Generator) -> Array:
        first, inverse = distinct_rows(states)
        return choose(self.next_probabilities(states[first])[inverse], rng)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        paths = np.empty((n, self.n_traits), np.int64)
        states = np.zeros(paths.shape, np.bool_)
        for step in range(self.n_traits):
            paths[:, step] = self._next_traits(states, rng)
            states[np.arange(n), paths[:, step]] = True
        return paths

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
        """The log of an unbiased estimate of reach(start, end), from n_paths paths that are steered to the end."""
        result = np.where(starts.any(axis=1), np.nan, self.known_log_reach(ends))
        todo = np.repeat(np.flatnonzero(np.isnan(result)), n_paths)
        states, goals = starts[todo], ends[todo]
        weights = np.zeros(len(todo))
        while len(active := np.flatnonzero((goals & ~states).any(axis=1) & np.isfinite(weights))):
            first, inverse = distinct_rows(states[active])
            rows = self.next_probabilities(states[active[first]])[inverse] * goals[active]
            with np.errstate(divide="ignore"):
                weights[active] += np.log(rows.sum(axis=1))
            states[active, choose(rows, rng)] = True
        if len(todo):
            result[todo[::n_paths]] = scipy.special.logsumexp(weights.reshape(-1, n_paths), axis=1) - np.log(n_paths)
        return result
