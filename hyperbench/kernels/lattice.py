"""The part of the hypercube that lies below some given states, at any L."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hyperbench.arrays import Array, distinct_rows, pack, unpack
from hyperbench.kernels.compile import kernel, lean_kernel
from hyperbench.kernels.passes import spread
from hyperbench.stored import Stored

MOST_EDGES = 2**32 - 1  # indices are uint32
DENSE = 16  # up to this many traits, summaries are exact sums over the whole cube
_BLOCK_CELLS = DENSE * 2**DENSE


@dataclass(frozen=True, eq=False)
class Lattice(Stored):
    """A down-closed set of states, sorted by key, so that every edge goes from a lower to a higher index.

    The edges out of state s are ptr[s]:ptr[s + 1], in order of trait, and lead to dst. An edge of the cube
    that leaves the set is an *exit*; a path that takes one never returns.
    """

    n_traits: int
    keys: Array
    ptr: Array
    dst: Array

    @classmethod
    def below(cls, tops: Array) -> "Lattice":
        """All subsets of the rows of `tops`, an (n, L) boolean array."""
        keys, down_ptr, down = _grow(np.ascontiguousarray(tops[distinct_rows(tops)[0]].T))
        return cls(tops.shape[1], keys, *_transpose(down_ptr, down))

    @property
    def n_states(self) -> int:
        return len(self.keys)

    @property
    def n_edges(self) -> int:
        return len(self.dst)

    @cached_property
    def absent(self) -> Array:
        """How many traits each state lacks."""
        present = np.bitwise_count(self.keys).sum(axis=1, dtype=np.min_scalar_type(self.n_traits))
        return np.asarray(self.n_traits - present)

    @property
    def steps(self) -> Array:
        """How many traits each state has."""
        return np.asarray(self.n_traits - self.absent.astype(np.int64))

    @cached_property
    def src(self) -> Array:
        """The state that each edge leaves."""
        return np.repeat(np.arange(self.n_states, dtype=np.uint32), np.diff(self.ptr))

    @cached_property
    def traits(self) -> Array:
        """The trait that each edge gains."""
        return _edge_traits(self.keys, self.ptr, self.dst)

    def states(self) -> Array:
        return unpack(self.keys, self.n_traits)

    def find(self, states: Array) -> Array:
        """The index of each state, or -1."""
        return find_keys(self.keys, states)

    @cached_property
    def cells(self) -> Array:
        """The place of each edge in a flattened (S, L) array."""
        return np.asarray(self.src * np.intp(self.n_traits) + self.traits)

    def blocks(self) -> Iterator[tuple[Array, slice, Array]]:
        """Consecutive parts of it, as their (S, L) states, their edges and their `cells`. They keep arrays small."""
        if self.n_states <= (size := max(_BLOCK_CELLS // self.n_traits, 1)):
            yield self.states(), slice(None), self.cells
            return
        for first in range(0, self.n_states, size):
            ptr = self.ptr[first : first + size + 1]
            edges, rows = slice(ptr[0], ptr[-1]), np.arange(len(ptr) - 1) * self.n_traits
            states = unpack(self.keys[first : first + size], self.n_traits)
            yield states, edges, rows.repeat(np.diff(ptr)) + self.traits[edges]

    def edge_values(self, rows_of: Callable[[Array], Array]) -> Array:
        """From a function of (S, L) states that gives a value for each state and trait."""
        values = np.empty(self.n_edges)
        for states, edges, cells in self.blocks():
            rows_of(states).take(cells, out=values[edges], mode="clip")  # with "raise", numpy would fill a copy
        return values

    def split(self, rows: Array) -> tuple[Array, Array]:
        """(S, L) next-trait probabilities, which it overwrites, as those of the edges and of any exit."""
        edges = rows[self.src, self.traits]
        rows[self.src, self.traits] = 0
        return edges, rows.sum(axis=1)

    def reach(self, edges: Array) -> Array:
        """The probability that a path passes each state, from the probabilities of the edges."""
        mass = np.zeros(self.n_states)
        mass[0] = 1
        spread(self.ptr, self.dst, edges, mass)
        return mass


def find_keys(keys: Array, states: Array) -> Array:
    """The index of each state among keys that are in a lattice's order, or -1."""
    indices = np.full(len(states), -1)
    _find(keys, pack(states), indices)
    return indices


@lru_cache(maxsize=4)
def whole_cube(n_traits: int) -> Lattice:
    """The full cube, in which a state's index is its key."""
    return Lattice.below(np.ones((1, n_traits), np.bool_))


def estimate_size(tops: Array) -> tuple[float, float]:
    """About how many states and edges `Lattice.below(tops)` has, without building it.

    Small sets get an upper bound. Others get Karp and Luby's estimate for the size of a union: draw from
    the subcubes in proportion to their size, and weigh a draw by one over the number that hold it.
    """
    keys = pack(tops)
    first = distinct_rows(keys)[0]
    sizes = np.minimum(tops[first].sum(axis=1), 900)
    cubes = 2.0**sizes
    bound = min(float(cubes.sum()), 2.0 ** min(int(tops.any(axis=0).sum()), 900))
    if bound <= 2**17:
        return bound, bound * int(sizes.max()) / 2
    rng = np.random.default_rng(0)
    keys = keys[first]
    draws = keys[rng.choice(len(keys), 400, p=cubes / cubes.sum())]
    draws &= rng.integers(2**64, size=draws.shape, dtype=np.uint64)
    weights = cubes.sum() / np.array([np.count_nonzero(~(draw & ~keys).any(axis=1)) for draw in draws])
    return float(weights.mean()), float((weights * np.bitwise_count(draws).sum(axis=1)).mean())


@kernel
def _roomy(values: Array, used: int, needed: int) -> Array:
    """`values`, or if it is shorter than needed, an array of at least twice its size with its first `used` entries."""
    if needed <= len(values):
        return values
    grown = np.empty(max(needed, 2 * len(values)), np.uint32)
    for i in range(used):
        grown[i] = values[i]
    return grown


@kernel
def _grow(has: Array) -> tuple[Array, Array, Array]:
    """Keys, and edges by destination, from has[trait, top]. No state is ever looked up.

    Trait j adds s + j for each s, among the states on traits before j, that lies below a top with j. The
    lower neighbours of s + j are s, and d + j for each lower neighbour d of s, which is its last.
    """
    n_traits, n_tops = has.shape
    ptr, down = np.zeros(1024, np.uint32), np.zeros(1024, np.uint32)
    copy, queue = np.zeros(1024, np.uint32), np.zeros(1024, np.uint32)
    at = np.zeros(n_tops, np.uint32)
    first_with = np.ones(n_traits + 1, np.int64)
    n = 1
    for j in range(n_traits):
        queue = _roomy(queue, 0, n)
        n_queued = 0
        for top in range(n_tops):
            if has[j, top] and copy[at[top]] < n:  # copies made for earlier traits are below n
                copy[at[top]] = n
                queue[n_queued] = at[top]
                n_queued += 1
        done = added = 0
        while done < n_queued:
            s = queue[done]
            done += 1
            added += 1 + int(np.int64(ptr[s + 1] - ptr[s]))
            for e in range(ptr[s], ptr[s + 1]):
                if copy[down[e]] < n:
                    copy[down[e]] = n
                    queue[n_queued] = down[e]
                    n_queued += 1
        lowest, highest = n, 0
        for i in range(n_queued):
            lowest, highest = min(lowest, int(np.int64(queue[i]))), max(highest, int(np.int64(queue[i])))
        used = int(np.int64(ptr[n]))
        ptr = _roomy(ptr, n + 1, n + n_queued + 1)
        copy = _roomy(copy, n, n + n_queued)
        down = _roomy(down, used, used + added)
        t = n
        for s in range(lowest, highest + 1):
            if copy[s] >= n:
                copy[s], copy[t] = t, 0
                for e in range(ptr[s], ptr[s + 1]):
                    down[used] = copy[down[e]]
                    used += 1
                down[used] = s
                used += 1
                t += 1
                ptr[t] = used
        for top in range(n_tops):
            if has[j, top]:
                at[top] = copy[at[top]]
        n = first_with[j + 1] = t
    keys = np.zeros((n, (n_traits + 63) // 64), np.uint64)
    for j in range(n_traits):
        for t in range(first_with[j], first_with[j + 1]):
            for word in range(j // 64 + 1):
                keys[t, word] = keys[down[ptr[t + 1] - 1], word]
            keys[t, j // 64] |= np.uint64(1) << np.uint64(j % 64)
    return keys, ptr[: n + 1], down[: ptr[n]]


@kernel
def _transpose(down_ptr: Array, down: Array) -> tuple[Array, Array]:
    """Edges by source, (ptr, dst), from edges by destination, by a counting sort."""
    n = len(down_ptr) - 1
    ptr = np.zeros(n + 2, np.uint32)
    for s in down:
        ptr[s + 2] += 1
    for s in range(2, n + 2):
        ptr[s] += ptr[s - 1]
    dst = np.empty(len(down), np.uint32)
    for t in range(n):
        for e in range(down_ptr[t], down_ptr[t + 1]):
            dst[ptr[down[e] + 1]] = t
            ptr[down[e] + 1] += 1
    return ptr[: n + 1], dst


@kernel
def _edge_traits(keys: Array, ptr: Array, dst: Array) -> Array:
    """(edges,): the bit in which each edge's keys differ. A state's edges are in order of trait."""
    traits = np.empty(len(dst), np.uint16)
    for s in range(len(keys)):
        j = 0
        for e in range(ptr[s], ptr[s + 1]):
            while not (keys[s, j >> 6] ^ keys[dst[e], j >> 6]) >> np.uint64(j & 63) & np.uint64(1):
                j += 1
            traits[e] = j
    return traits


@lean_kernel
def _find(keys: Array, wanted: Array, indices: Array) -> None:
    """Binary search for each of the (n, words) `wanted` among the sorted keys. A miss leaves its index as it was."""
    for i in range(len(wanted)):
        low, high = 0, len(keys)
        while low < high:
            middle = (low + high) // 2
            word = keys.shape[1] - 1
            while word >= 0 and keys[middle, word] == wanted[i, word]:
                word -= 1
            if word < 0:
                indices[i] = middle
                break
            if keys[middle, word] < wanted[i, word]:
                low = middle + 1
            else:
                high = middle


def between(lattice: Lattice, lows: Array, highs: Array, local: Array) -> tuple[Array, Array, Array, Array]:
    """The states above one of `lows` and below one of `highs`, in order, and the edges among them.

    Returns (states, edge sources, edge destinations, edges); sources and destinations index `states`.
    `local` is (S,) scratch that holds -1 before and after.
    """
    queue, ceiling = np.empty(lattice.n_states, np.int64), np.bitwise_or.reduce(lattice.keys[highs])
    n_above, most_edges = _search_up(lattice.keys, lattice.ptr, lattice.dst, lows, ceiling, local, queue)
    above, edges = np.sort(queue[:n_above]), np.empty((3, most_edges), np.int64)
    local[highs[local[highs] == 0]] = 1
    n_edges = _link_down(lattice.ptr, lattice.dst, above, local, edges)
    states, local[above] = above[local[above] >= 0], -1
    return states, edges[0, :n_edges], edges[1, :n_edges], edges[2, :n_edges]


@lean_kernel
def _search_up(
    keys: Array, ptr: Array, dst: Array, lows: Array, ceiling: Array, local: Array, queue: Array
) -> tuple[int, int]:
    """Put the states from `lows` up to the key `ceiling` in `queue`, mark them 0, and count them and their edges."""
    n_queued = done = n_edges = 0
    for low in lows:
        local[low] = 0
        queue[n_queued] = low
        n_queued += 1
    while done < n_queued:
        s = queue[done]
        done += 1
        for e in range(ptr[s], ptr[s + 1]):
            inside = True
            for word in range(len(ceiling)):
                inside &= keys[dst[e], word] & ~ceiling[word] == 0
            n_edges += inside
            if inside and local[dst[e]] < 0:
                local[dst[e]] = 0
                queue[n_queued] = dst[e]
                n_queued += 1
    return n_queued, n_edges


@lean_kernel
def _link_down(ptr: Array, dst: Array, above: Array, local: Array, edges: Array) -> int:
    """Number the states that lie below one marked 1, mark the others -1, and list and count the edges among them."""
    for i in range(len(above) - 1, -1, -1):
        for e in range(ptr[above[i]], ptr[above[i] + 1]):
            if local[dst[e]] == 1:
                local[above[i]] = 1
    n = m = 0
    for s in above:
        kept = local[s] == 1
        local[s] = n if kept else -1
        n += kept
    for s in above:
        for e in range(ptr[s], ptr[s + 1]):
            if local[s] >= 0 and local[dst[e]] >= 0:
                edges[0, m], edges[1, m], edges[2, m] = local[s], local[dst[e]], e
                m += 1
    return m
