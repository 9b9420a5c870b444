"""What every method returns: a distribution over the orders in which traits are acquired."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from hyperbench.arrays import Array, distinct_rows, evenly
from hyperbench.cube.lattice import Lattice
from hyperbench.cube.passes import spread

DENSE = 16  # up to this many traits, summaries are exact sums over the whole cube


class Matrix(NamedTuple):
    """Probabilities, and the largest Monte Carlo standard error among them (0 if they are exact)."""

    values: Array
    error: float = 0.0


@lru_cache(maxsize=4)
def whole_cube(n_traits: int) -> Lattice:
    """The full cube, in which a state's index is its key."""
    return Lattice.cube(n_traits)


def choose(weights: Array, rng: np.random.Generator) -> Array:
    """One column for each row, in proportion to the row's weights."""
    totals = weights.cumsum(axis=1)
    return np.asarray((totals >= (1 - rng.random(len(totals)))[:, None] * totals[:, -1:]).argmax(axis=1))


def states_after(paths: Array, steps: Array) -> Array:
    """The state of each path, an (n, L) array of traits in order, after that many steps."""
    return np.asarray(np.argsort(paths, axis=1) < steps[:, None])


class Dynamics(ABC):
    """A process that starts with no traits and gains one a step. States are (n, L) boolean arrays.

    Only `next_probabilities` is needed. The rest is exact up to `DENSE` traits and simulated above, unless
    a subclass has a closed form.
    """

    n_traits: int

    @abstractmethod
    def next_probabilities(self, states: Array) -> Array:
        """(n, L): the probability that each state gains each trait next. Zero for the full state."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The memory that it holds."""

    def components(self, most: int) -> Sequence["Dynamics"]:
        """At most that many of the equally likely Markov chains that this is a mixture of."""
        return [self]

    def dense_flux(self) -> Array:
        """(2^L, L): the flux of every edge, by the key of the state that it leaves. For small L only."""
        cube = whole_cube(self.n_traits)
        rows = self.next_probabilities(cube.states())
        reach = np.zeros(cube.n_states)
        reach[0] = 1
        spread(cube.ptr, cube.dst, rows[cube.src, cube.traits], reach)
        return np.asarray(rows * reach[:, None])

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        """(n, L): the traits of n independent paths, in the order gained."""
        paths = np.empty((n, self.n_traits), np.int64)
        states = np.zeros(paths.shape, np.bool_)
        for step in range(self.n_traits):
            first, inverse = distinct_rows(states)
            paths[:, step] = choose(self.next_probabilities(states[first])[inverse], rng)
            states[np.arange(n), paths[:, step]] = True
        return paths

    def simulated_paths(self) -> Array:
        """The same large sample of paths at every call."""
        n = int(np.clip(1_000_000 // self.n_traits, 2_000, 20_000))
        return self.sample_paths(n, np.random.default_rng(0))

    def known_reach(self, states: Array) -> Array:
        """reach(∅, s) where it has a closed form, and NaN elsewhere."""
        return np.full(len(states), np.nan)

    def sampled_log_reach(self, starts: Array, ends: Array, n_paths: int, rng: np.random.Generator) -> Array:
        """The log of an unbiased estimate of reach(start, end), from paths that are steered to the end."""
        known = np.where(starts.any(axis=1), np.nan, self.known_reach(ends))
        todo = np.repeat(np.flatnonzero(np.isnan(known)), n_paths)
        states, goals = starts[todo], ends[todo]
        weights = np.zeros(len(todo))
        with np.errstate(divide="ignore"):
            while len(active := np.flatnonzero((goals & ~states).any(axis=1) & np.isfinite(weights))):
                first, inverse = distinct_rows(states[active])
                rows = self.next_probabilities(states[active[first]])[inverse] * goals[active]
                weights[active] += np.log(rows.sum(axis=1))
                states[active, choose(rows, rng)] = True
            result: Array = np.log(known)
        if len(todo):
            result[todo[::n_paths]] = logsumexp(weights.reshape(-1, n_paths), axis=1) - np.log(n_paths)
        return result

    def ordering(self) -> Matrix:
        """[trait, step]: the probability that the trait is gained at that step."""
        n = self.n_traits
        if n <= DENSE:
            steps = n - whole_cube(n).absent
            return Matrix(self.dense_flux().T @ (steps[:, None] == np.arange(n)))
        paths = self.simulated_paths()
        return _frequencies(np.bincount((paths * n + np.arange(n)).ravel(), minlength=n * n), paths)

    def precedence(self) -> Matrix:
        """[i, j]: the probability that trait i comes before trait j."""
        if self.n_traits <= DENSE:
            return Matrix(whole_cube(self.n_traits).states().T @ self.dense_flux())
        steps = np.argsort(self.simulated_paths(), axis=1).astype(np.int16)
        return _frequencies(np.array([(column[:, None] < steps).sum(axis=0) for column in steps.T]), steps)

    def follows(self) -> Matrix:
        """[i, j]: the probability that trait j comes directly after trait i."""
        n = self.n_traits
        if n > DENSE:
            paths = self.simulated_paths()
            return _frequencies(np.bincount((paths[:, :-1] * n + paths[:, 1:]).ravel(), minlength=n**2), paths)
        cube, chains = whole_cube(n), self.components(2 ** max(4, 18 - n))
        total = np.zeros((n, n))
        for chain in chains:
            arriving = np.zeros((cube.n_states, n))
            arriving[cube.dst, cube.traits] = chain.dense_flux()[cube.src, cube.traits]
            total += arriving.T @ chain.next_probabilities(cube.states())
        thinned = len(self.components(len(chains) + 1)) > len(chains)
        return Matrix(total / len(chains), 0.5 / len(chains) ** 0.5 if thinned else 0.0)


def _frequencies(counts: Array, paths: Array) -> Matrix:
    n, n_traits = paths.shape
    values = counts.reshape(n_traits, n_traits) / n
    return Matrix(values, float(np.sqrt((values * (1 - values)).max() / n)))


class Mixture(Dynamics):
    """Each path follows one of several dynamics, all equally likely."""

    def __init__(self, members: Sequence[Dynamics]) -> None:
        self.members = tuple(members)
        self.n_traits = members[0].n_traits

    @property
    def nbytes(self) -> int:
        return sum(member.nbytes for member in self.members)

    def next_probabilities(self, states: Array) -> Array:
        return np.asarray(sum(member.next_probabilities(states) for member in self.members) / len(self.members))

    def components(self, most: int) -> Sequence[Dynamics]:
        chosen = [self.members[i] for i in evenly(len(self.members), most)]
        return [chain for member in chosen for chain in member.components(max(1, most // len(chosen)))]

    def dense_flux(self) -> Array:
        return np.asarray(sum(member.dense_flux() for member in self.members) / len(self.members))

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        shares = rng.multinomial(n, np.full(len(self.members), 1 / len(self.members)))
        paths = [member.sample_paths(k, rng) for member, k in zip(self.members, shares, strict=True) if k]
        return rng.permutation(np.concatenate(paths))
