"""Chains with a free number on every edge: a `Table` of probabilities on a lattice, or a `RateTable` on a small cube.

`Paced` gives rates to dynamics, such as a `Table`, that say only what comes next.
"""

import numpy as np

from hyperbench.arrays import Array, consecutive_ranges, pack, unpack
from hyperbench.histories.model import NearestRates
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.lattice import Lattice, whole_cube
from hyperbench.models.dynamics import Chain, Dynamics, Matrix
from hyperbench.models.rates import MeanRates, Rates, normalised

_NEGLIGIBLE = 1e-25  # states reached less often than this, however many, are lost in rounding


class Table(Chain):
    """`p` on the lattice's edges. `base` shares out each state's `exits`, and takes over beyond them."""

    def __init__(self, lattice: Lattice, p: Array, exits: Array, base: Rates | MeanRates) -> None:
        self.lattice, self.p, self.exits, self.base = lattice, p, exits, base
        self.n_traits = lattice.n_traits

    @classmethod
    def from_rows(cls, rows: Array) -> "Table":
        """From (2^L, L) weights. Row k is the state that has trait j if bit j of k is set."""
        cube = whole_cube(rows.shape[1])
        weights = rows * ~cube.states()
        weights = np.where(weights.sum(axis=1, keepdims=True) > 0, weights, ~cube.states()).astype(float)
        weights[:-1] /= weights[:-1].sum(axis=1, keepdims=True)
        return cls(cube, *cube.split(weights), Rates.uniform(cube.n_traits))

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in (self.p, self.exits, self.lattice.dst, self.lattice.keys, self.base))

    def nearest_rates(self) -> NearestRates:
        return self.base.nearest_rates()._replace(same=False)

    def next_probabilities(self, states: Array) -> Array:
        rows, lattice = self.base.next_probabilities(states), self.lattice
        _overlay(lattice.keys, lattice.ptr, lattice.dst, self.p, self.exits, lattice.find(states), rows)
        return rows

    def reach(self) -> Array:
        """reach(∅, s) for the states of the lattice."""
        return self.lattice.reach(self.p)

    def known_log_reach(self, states: Array) -> Array:
        indices = self.lattice.find(states)
        with np.errstate(divide="ignore"):
            return np.where(indices >= 0, np.log(self.reach()[indices]), np.nan)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        """Most steps of a wide path lie beyond the lattice, where the base's kernel is far quicker."""
        if self.base.rules is not None:
            return super().sample_paths(n, rng)
        paths, taken = self._begin_paths(n, rng, lambda states: self.lattice.find(states) >= 0)
        self.base.finish_paths(paths, taken, rng)
        return paths

    def ordering(self) -> Matrix:
        if not self.base.is_uniform:
            return super().ordering()
        lattice = self.lattice
        graph = lattice.keys, lattice.ptr, lattice.dst, lattice.absent
        return Matrix(_ordering(*graph, self.p, self.exits, self.reach()))

    def precedence(self) -> Matrix:
        """After an exit by trait i, the traits still absent come in a uniformly random order."""
        if not self.base.is_uniform:
            return super().precedence()
        n, reach, lattice = self.n_traits, self.reach(), self.lattice
        total = np.zeros((n, n))
        visited = np.flatnonzero(reach > _NEGLIGIBLE)
        for part in np.array_split(visited, 1 + len(visited) * n // 100_000):
            states = unpack(lattice.keys[part], n)
            absent = 1.0 - states
            flux = self.next_probabilities(states) * reach[part, None]
            leaving = absent * (reach[part] * self.exits[part])[:, None]
            exit_flux = flux.copy()
            edges, rows = consecutive_ranges(lattice.ptr[part].astype(np.intp), lattice.ptr[part + 1].astype(np.intp))
            exit_flux[rows, (unpack(lattice.keys[lattice.dst[edges]], n) > states[rows]).argmax(axis=1)] = 0
            first = exit_flux.T @ absent
            total += states.T @ (flux + leaving - exit_flux) + (first - first.T + leaving.T @ absent) / 2
        np.fill_diagonal(total, 0)
        return Matrix(total.clip(0, 1))


@kernel
def _overlay(keys: Array, ptr: Array, dst: Array, p: Array, exits: Array, indices: Array, rows: Array) -> None:
    """Turn the base's (n, L) rows into the table's, for the states whose index in the lattice is not -1.

    An edge of the lattice gets its p, and the other traits share the state's exit in the base's proportions.
    """
    n_traits = rows.shape[1]
    edge = np.empty(n_traits, np.int64)
    for i in range(len(indices)):
        s = indices[i]
        if s < 0:
            continue
        e, outside = np.int64(ptr[s]), 0.0
        for j in range(n_traits):
            bit = np.uint64(1) << np.uint64(j & 63)
            if e < ptr[s + 1] and (keys[s, j >> 6] ^ keys[dst[e], j >> 6]) & bit:
                edge[j] = e
                e += 1
            else:
                edge[j] = -1
                outside += rows[i, j]
        for j in range(n_traits):
            if edge[j] >= 0:
                rows[i, j] = p[edge[j]]
            elif outside > 0:
                rows[i, j] = exits[s] * (rows[i, j] / outside)


@kernel
def _ordering(keys: Array, ptr: Array, dst: Array, absent: Array, p: Array, exits: Array, reach: Array) -> Array:
    """(L, L): ordering[j, |s|] += reach[s] · p(j | s), over the lattice's states, for a uniform base.

    A trait that is still absent after an exit is equally likely to come at each later step.
    """
    n_traits = np.int64(absent[0])
    ordering, later = np.zeros((n_traits, n_traits)), np.zeros((n_traits, n_traits))
    for s in range(len(keys)):
        if reach[s] <= _NEGLIGIBLE or absent[s] == 0:
            continue
        step, e = n_traits - absent[s], np.int64(ptr[s])
        leaving = reach[s] * exits[s]
        by_exit = leaving / max(np.int64(absent[s]) - np.int64(ptr[s + 1] - ptr[s]), 1)
        for j in range(n_traits):
            bit = np.uint64(1) << np.uint64(j & 63)
            if keys[s, j >> 6] & bit:
                continue
            if e < ptr[s + 1] and keys[dst[e], j >> 6] & bit:
                ordering[j, step] += reach[s] * p[e]
                later[j, step] += leaving
                e += 1
            else:
                ordering[j, step] += by_exit
                later[j, step] += leaving - by_exit
    for j in range(n_traits):
        waiting = 0.0
        for step in range(1, n_traits):
            waiting += later[j, step - 1] / (n_traits - step)
            ordering[j, step] += waiting
    return ordering


class RateTable(Chain):
    """rows: (2^L, L) log rates. Row k is the state that has trait j if bit j of k is set."""

    def __init__(self, rows: Array) -> None:
        self.rows = np.asarray(rows, np.float64)
        self.n_traits = self.rows.shape[1]
        if len(self.rows) != 2**self.n_traits:
            raise ValueError(f"rows must have the shape (2^L, L), and its shape is {self.rows.shape}")

    def log_rates(self, states: Array) -> Array:
        return np.where(states, -np.inf, self.rows[pack(states)[:, 0]])

    def next_probabilities(self, states: Array) -> Array:
        return normalised(self.log_rates(states))


class Paced(Chain):
    """The chain with the next-trait probabilities of `dynamics`, and so with its fluxes.

    speeds: (L,). A state is left at the expected speed of the trait that comes next.
    """

    def __init__(self, dynamics: Dynamics, speeds: Array) -> None:
        self.dynamics, self.speeds, self.n_traits = dynamics, speeds, dynamics.n_traits

    def next_probabilities(self, states: Array) -> Array:
        return self.dynamics.next_probabilities(states)

    def log_rates(self, states: Array) -> Array:
        rows = self.next_probabilities(states)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(rows * (rows @ self.speeds)[:, None]))

    def known_log_reach(self, states: Array) -> Array:
        return self.dynamics.known_log_reach(states)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        if isinstance(self.dynamics, Chain):
            return self.dynamics.sample_paths(n, rng)
        return super().sample_paths(n, rng)  # a mixture's own paths remember their member

    def ordering(self) -> Matrix:
        return self.dynamics.ordering()

    def precedence(self) -> Matrix:
        return self.dynamics.precedence()
