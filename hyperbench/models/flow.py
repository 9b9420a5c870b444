"""Dynamics as a flow over a few states, whose edges may gain several traits at once."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from hyperbench.arrays import Array, distinct_rows, groups, pack, unpack
from hyperbench.data.records import Snapshots
from hyperbench.kernels.compile import kernel
from hyperbench.models.dynamics import Chain, Matrix
from hyperbench.observation.carriers import Carriers


class Flow(Chain):
    """Edge e carries the share flux[e] of all paths from keys[src[e]] to keys[dst[e]].

    Edges are sorted by source, and node 0 is the empty state. Inside an edge every order is equally
    likely. From a state that no path reaches, every next trait is.
    """

    def __init__(self, n_traits: int, keys: Array, src: Array, dst: Array, flux: Array) -> None:
        self.n_traits, self.keys, self.flux = n_traits, keys, flux
        self.src, self.dst = src.astype(np.int64), dst.astype(np.int64)
        self._sizes = np.bitwise_count(keys).sum(axis=1).astype(np.int64)

    @classmethod
    def from_paths(cls, paths: Sequence[Sequence[int]], shares: Sequence[float]) -> "Flow":
        """The flow of some whole paths, each a list of traits counted from 0."""
        steps = np.argsort(np.array(paths), axis=1)
        n_traits = steps.shape[1]
        keys = pack((steps[:, None] < np.arange(n_traits + 1)[:, None]).reshape(-1, n_traits))
        first, node = distinct_rows(keys)
        node = node.reshape(len(paths), -1)
        edges, inverse = np.unique(node[:, :-1] * len(first) + node[:, 1:], return_inverse=True)
        flux = np.bincount(inverse.ravel(), np.repeat(shares, n_traits))
        return cls(n_traits, keys[first], edges // len(first), edges % len(first), flux)

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + 3 * self.flux.nbytes

    def states(self) -> Array:
        return unpack(self.keys, self.n_traits)

    def _gains(self) -> Array:
        return unpack(self.keys[self.dst] ^ self.keys[self.src], self.n_traits)

    def _flux_at(self, states: Array) -> tuple[Array, Array]:
        return _flux_at(self.keys, self._sizes, self.src, self.dst, self.flux, pack(states), self.n_traits)

    def next_probabilities(self, states: Array) -> Array:
        flux = self._flux_at(states)[0]
        flux = np.where(flux.any(axis=1, keepdims=True), flux, ~states)
        return np.asarray(flux / np.where(states.all(axis=1), 1, flux.sum(axis=1))[:, None])

    def known_log_reach(self, states: Array) -> Array:
        flux, log_scale = self._flux_at(states)
        with np.errstate(divide="ignore"):
            return np.where(states.all(axis=1), 0.0, np.log(flux.sum(axis=1)) + log_scale)

    def sample_paths(self, n: int, rng: np.random.Generator) -> Array:
        ptr = np.searchsorted(self.src, np.arange(len(self.keys) + 1))
        leg = _sample_legs(self.keys, ptr, self.dst, self.flux, rng.random((n, self.n_traits)))
        return np.argsort(leg + rng.random(leg.shape), axis=1)

    def ordering(self) -> Matrix:
        begin, end = self._sizes[self.src], self._sizes[self.dst]
        height, edges = self.flux / (end - begin), np.arange(len(self.flux))
        jumps = scipy.sparse.coo_array(
            (np.r_[height, -height], (np.r_[begin, end], np.r_[edges, edges])), shape=(self.n_traits + 1, len(edges))
        )
        return Matrix((jumps.tocsr() @ self._gains()).cumsum(axis=0)[:-1].T.clip(0, 1))

    def _orders_along(self, loads: Array) -> Array:
        """[i, j]: the weight of the paths that gain i before j, when each edge carries its load."""
        gains = self._gains()
        total = (self.states()[self.src] + gains / 2).T @ (gains * loads[:, None])
        np.fill_diagonal(total, 0)
        return np.asarray(total)

    def precedence(self) -> Matrix:
        return Matrix(self._orders_along(self.flux))

    def expected_orders(self, carriers: Carriers, effort: float = 1.0) -> Array:
        """Snapshots that are too heavy to sum over go back from their nodes, along each edge in proportion to its flux.

        That needs most of them to be nodes, as a fit's own are. Those that a bootstrap refit lacks are left out.
        """
        records = carriers.distinct
        if type(records) is not Snapshots or records.n_unknown or self.observation.noise or carriers.is_exact(self):
            return super().expected_orders(carriers, effort)
        first, number = distinct_rows(np.r_[self.keys, pack(records.states == 1)])
        arriving = np.bincount(self.dst, self.flux, len(self.keys))
        loads = np.bincount(number[len(self.keys) :], carriers.counts, len(first))[number[: len(self.keys)]]
        if loads.sum() < carriers.counts.sum() / 2:
            return super().expected_orders(carriers, effort)
        shares = self.flux / arriving[self.dst].clip(1e-300)
        for edges in groups(self._sizes[self.dst])[::-1]:
            np.add.at(loads, self.src[edges], loads[self.dst[edges]] * shares[edges])
        return self._orders_along(loads[self.dst] * shares)


@kernel
def _flux_at(
    keys: Array, sizes: Array, src: Array, dst: Array, flux: Array, wanted: Array, n_traits: int
) -> tuple[Array, Array]:
    """A state k traits into an edge of d traits gets flux / C(d, k), shared by the d - k that are left.

    That underflows on long edges, so the flux out of the key wanted[i] is rows[i] · exp(log_scale[i]), of the
    (n, L) rows and (n,) scales that it returns.
    """
    rows, log_scale = np.zeros((len(wanted), n_traits)), np.full(len(wanted), -np.inf)
    for i in range(len(wanted)):
        size = 0
        for j in range(n_traits):
            size += 1 if wanted[i, j >> 6] >> np.uint64(j & 63) & np.uint64(1) else 0
        for e in range(len(flux)):
            low, high = src[e], dst[e]
            inside = flux[e] > 0 and sizes[low] <= size < sizes[high]
            for word in range(keys.shape[1] if inside else 0):
                inside &= (keys[low, word] & ~wanted[i, word]) | (wanted[i, word] & ~keys[high, word]) == 0
            if inside:
                d, k = sizes[high] - sizes[low], size - sizes[low]
                log_share = math.log(flux[e]) + math.lgamma(k + 1) + math.lgamma(d - k) - math.lgamma(d + 1)
                if log_share > log_scale[i]:
                    shrink, log_scale[i] = math.exp(log_scale[i] - log_share), log_share
                    for j in range(n_traits):
                        rows[i, j] *= shrink
                share = math.exp(log_share - log_scale[i])
                for j in range(n_traits):
                    if (keys[high, j >> 6] ^ wanted[i, j >> 6]) >> np.uint64(j & 63) & np.uint64(1):
                        rows[i, j] += share
    return rows, log_scale


@kernel
def _sample_legs(keys: Array, ptr: Array, dst: Array, flux: Array, uniforms: Array) -> Array:
    """(n, L): for each path, drawn with a row of the uniforms, the place along it of the edge that gains each trait."""
    n, n_traits = uniforms.shape
    legs = np.zeros((n, n_traits), np.int64)
    for i in range(n):
        node = leg = 0
        while ptr[node] < ptr[node + 1]:
            e = ptr[node]
            target = uniforms[i, leg] * flux[e : ptr[node + 1]].sum() - flux[e]
            while target >= 0 and e + 1 < ptr[node + 1]:
                e += 1
                target -= flux[e]
            node, leg = dst[e], leg + 1
            for j in range(n_traits):
                legs[i, j] += not keys[node, j >> 6] >> np.uint64(j & 63) & np.uint64(1)
    return legs
