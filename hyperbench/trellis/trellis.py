"""The trellis of some records, which is their hidden Markov model unrolled, and the algorithms on it.

Forward-backward gives likelihoods, expected counts and the posteriors of unknown values. Viterbi's algorithm (1967,
IEEE Trans. Inf. Theory 13:260) gives each record's most probable history.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hyperbench.arrays import Array, consecutive_ranges, groups, unpack
from hyperbench.data.noise import Noise
from hyperbench.data.orders import rows_of
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.kernels import passes
from hyperbench.kernels.baum_welch import Tails
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.lattice import Lattice
from hyperbench.kernels.passes import Graph

_TIE = 1e-9  # nats within which two paths are equally probable


class Sightings(NamedTuple):
    """Edges of the graph that turn a true state into a row of the data: the node left, its state, and the row."""

    edges: Array
    nodes: Array
    states: Array
    rows: Array


@dataclass(frozen=True, eq=False)
class Trellis:
    """A lattice that holds every state the records can have passed, and a graph whose paths explain them.

    A *term* is a likelihood that the graph computes. A record's is the product of its terms, and equal records share
    theirs: (owners[i], terms[i]) lists them.

    The graph's parameters are the probabilities of the lattice's edges; then `n_stops` weights for taking a snapshot;
    then, for each row of `error_powers`, the product of `Noise.chances` to those powers. There is a stop for each
    lattice state if `stops_by_state`, and otherwise one for each step if true states are `hidden` by errors or gaps.

    `tails` are the edges on which records end, and `sightings` those of rows whose true state is uncertain.
    """

    lattice: Lattice
    graph: Graph
    noise: Noise
    hidden: bool
    stops_by_state: bool
    n_stops: int
    error_powers: Array
    tails: Tails
    sightings: Sightings
    owners: Array
    terms: Array

    @property
    def lattice_only(self) -> bool:
        """Whether the graph is left out, to save memory. The records are complete snapshots, and `ends` states."""
        return not len(self.graph.dst)

    @property
    def n_nodes(self) -> int:
        return self.lattice.n_states if self.lattice_only else len(self.graph.ptr) - 1

    @property
    def n_terms(self) -> int:
        return len(self.graph.ends)

    @property
    def n_parameters(self) -> int:
        return self.lattice.n_edges + self.n_stops + len(self.error_powers)

    @property
    def stops(self) -> slice:
        """Where the stops are among the parameters."""
        return slice(self.lattice.n_edges, self.lattice.n_edges + self.n_stops)

    @cached_property
    def incoming(self) -> tuple[Array, Array, Array]:
        """(ptr, edges, src): the edges into node t are edges[ptr[t]:ptr[t + 1]], and `src` has the nodes they leave."""
        graph, edges = self.graph, np.argsort(self.graph.dst, kind="stable")
        ptr = np.r_[0, np.bincount(graph.dst, minlength=self.n_nodes).cumsum()]
        return ptr, edges, np.repeat(np.arange(self.n_nodes), np.diff(graph.ptr))[edges]

    def weights(self, times: Array | None = None) -> Array:
        """How often each term occurs, when each record counts so many times, or once."""
        return np.bincount(self.terms, None if times is None else times[self.owners], self.n_terms).astype(np.float64)

    def error_products(self, noise: Noise) -> Array:
        """The last of the graph's parameters, at these error rates."""
        return np.asarray((noise.chances() ** self.error_powers).prod(axis=1))

    def parameters(self, edges: Array, stops: Array, noise: Noise) -> Array:
        """The vector p of the graph."""
        return edges if self.lattice_only else np.concatenate([edges, stops, self.error_products(noise)])

    def forward(self, p: Array) -> Array:
        """(nodes,): the weight of all paths to each node."""
        if self.lattice_only:
            return self.lattice.reach(p)
        f = np.zeros(self.n_nodes)
        passes.forward(self.graph, p, f)
        return f

    def backward(self, p: Array, f: Array, weights: Array) -> tuple[Array, Array]:
        """The derivatives of the weighted log-likelihood by f and by p."""
        b, g = np.zeros(len(f)), np.zeros(len(p))
        passes.backward(self.graph, p, weights, f, b, g)
        return b, g

    def expected_counts(self, p: Array, weights: Array) -> Array:
        """How often the records use each parameter, without their tails."""
        return np.asarray(p * self.backward(p, self.forward(p), weights)[1])

    def term_log_likelihoods(self, f: Array) -> Array:
        """From the result of a forward pass."""
        _, scales, terms = self.graph.rescalings.T
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(f[self.graph.ends]) + np.bincount(terms, np.log(f[scales]), self.n_terms))

    def by_record(self, term_values: Array) -> Array:
        """The sum over each record's terms."""
        return np.bincount(self.owners, term_values[self.terms])

    def record_log_likelihoods(self, p: Array) -> Array:
        return self.by_record(self.term_log_likelihoods(self.forward(p)))


def order_posteriors(trellis: Trellis, p: Array, pairs: Array) -> Array:
    """For each row (record, A, B): the probability, given the record, that its path gains B in a state that has A.

    It is 0 for a record that no path gives.
    """
    graph, n, f = trellis.graph, trellis.lattice.n_traits, trellis.forward(p)
    ptr, edges, src = trellis.incoming
    weights = p[graph.parameter[edges]]
    if len(graph.rescalings):  # the forward pass divided the weight that enters such a layer
        inside, number = consecutive_ranges(*graph.rescalings[:, :2].T.astype(np.int64))
        first, total, dst = np.zeros(len(f), np.int64), np.ones(len(f)), graph.dst[edges]
        first[inside], total[inside] = graph.rescalings[number, 0], f[graph.rescalings[number, 1]]
        weights /= np.where(src < first[dst], total[dst].clip(passes.LEAST_LIKELIHOOD), 1)
    entries, pair_of = rows_of(trellis.owners, pairs[:, 0])
    codes = (trellis.terms[entries] * n + pairs[pair_of, 2]) * n + pairs[pair_of, 1]
    codes, query_of = np.unique(codes, return_inverse=True)
    queries = np.searchsorted(codes, np.arange(trellis.n_terms + 1) * n * n), codes // n % n, codes % n
    lattice = trellis.lattice.keys, trellis.lattice.src, trellis.lattice.traits
    masses = _gains_after(graph.ends, f, (ptr, src, graph.parameter[edges], weights), lattice, queries, n)
    possible = np.isfinite(trellis.by_record(trellis.term_log_likelihoods(f)))
    return np.asarray(np.bincount(pair_of, masses[query_of], len(pairs)) * possible[pairs[:, 0]])


def logarithms(p: Array) -> Array:
    """Of the parameters, and a last 0 for the -1 that pads `best_routes`."""
    with np.errstate(divide="ignore"):
        logs = np.zeros(len(p) + 1)
        np.log(p, out=logs[:-1])
    return logs


def viterbi_counts(trellis: Trellis, p: Array, weights: Array) -> Array:
    """The uses of each parameter on the terms' most probable paths.

    Paths that tie share the count equally, so the order of the traits decides nothing.
    """
    log_p = logarithms(p)
    best, ties, _ = _max_forward(trellis.graph, log_p)
    load = np.zeros(trellis.n_nodes)
    load[trellis.graph.ends] = weights
    return _max_backward(trellis.graph, log_p, best, ties, load)[:-1]


def best_routes(trellis: Trellis, p: Array) -> Array:
    """(terms, longest): the parameters along each term's most probable path, in order, after any padding of -1."""
    graph = trellis.graph
    arrival = _max_forward(graph, logarithms(p))[2]
    nodes, columns = graph.ends.astype(np.int64), []
    while (arrived := (edges := arrival[nodes]) >= 0).any():
        columns.append(np.where(arrived, graph.parameter[edges].astype(np.int64), -1))
        nodes = np.where(arrived, np.searchsorted(graph.ptr, edges.clip(0).astype(np.uint32), "right") - 1, nodes)
    return np.array(columns[::-1], np.int64).reshape(-1, trellis.n_terms).T


def route_traits(trellis: Trellis, route: Array) -> tuple[int, ...]:
    """The traits that a row of `best_routes` gains."""
    return tuple(trellis.lattice.traits[route[(route >= 0) & (route < trellis.lattice.n_edges)]].tolist())


def unknown_posteriors(trellis: Trellis, p: Array, records: Records) -> Array:
    """The probability that the trait is there, for each unknown cell in the order of `np.nonzero`."""
    graph, seen = trellis.graph, trellis.sightings
    f = trellis.forward(p)
    b = trellis.backward(p, f, np.ones(trellis.n_terms))[0]
    mass = f[seen.nodes] * p[graph.parameter[seen.edges]] * b[graph.dst[seen.edges]]
    posterior = np.zeros(records.states.shape)
    for part in groups(seen.rows):
        posterior[seen.rows[part[0]]] = mass[part] @ unpack(trellis.lattice.keys[seen.states[part]], records.n_traits)
    # Only the first of several identical records is in the graph.
    first_row = np.searchsorted(records.owners, np.arange(records.n_records))
    first_alike = np.unique(trellis.terms, return_index=True)[1][trellis.terms]
    twin = np.arange(len(records.states)) + (first_row[first_alike] - first_row)[records.owners]
    return np.asarray(posterior[twin][records.states == UNKNOWN].clip(0, 1))


@kernel
def _max_forward(graph: Graph, log_p: Array) -> tuple[Array, Array, Array]:
    """Viterbi's recursion, best[t] = max best[s] + log p, with log_p (parameters,).

    Returns three (nodes,) arrays: `best`, the number of paths that tie for it, and the last edge of one of them.
    """
    n = len(graph.ptr) - 1
    best, ties, arrival = np.full(n, -np.inf), np.zeros(n), np.full(n, -1)
    for s in graph.sources:
        best[s], ties[s] = 0, 1
    for s in range(n):
        for e in range(graph.ptr[s], graph.ptr[s + 1]):
            t, value = graph.dst[e], best[s] + log_p[graph.parameter[e]]
            if value - _TIE > best[t]:
                best[t], ties[t], arrival[t] = value, ties[s], e
            elif value > best[t] - _TIE:
                ties[t] += ties[s]
    return best, ties, arrival


@kernel
def _max_backward(graph: Graph, log_p: Array, best: Array, ties: Array, load: Array) -> Array:
    """(parameters,) counts, from passing the (nodes,) load back along each node's best paths.

    An edge s → t on one of them carries load[t] · ties[s] / ties[t].
    """
    counts = np.zeros(len(log_p))
    for s in range(len(best) - 1, -1, -1):
        for e in range(graph.ptr[s], graph.ptr[s + 1]):
            t = graph.dst[e]
            if load[t] > 0 and best[s] + log_p[graph.parameter[e]] > best[t] - _TIE:
                share = load[t] * ties[s] / ties[t]
                load[s] += share
                counts[graph.parameter[e]] += share
    return counts


@kernel
def _gains_after(
    ends: Array, f: Array, incoming: tuple[Array, ...], lattice: tuple[Array, ...], queries: tuple[Array, ...], n: int
) -> Array:
    """(queries,): the posterior mass, in one term, of the edges that gain `later` in a state that has `earlier`.

    All terms share the forward pass f. Each gets a backward pass of its own, over only the nodes that lead to its end:
    b[end] = 1 / f[end] and b[s] = Σ p · b[t], in Kahn's topological order. An edge's mass is f[s] · p · b[t].

    incoming: the graph's edges by destination. queries: those of term k are query_ptr[k]:query_ptr[k + 1], by `later`.
    """
    ptr, src, parameter, p = incoming
    keys, edge_states, edge_traits = lattice
    query_ptr, later, earlier = queries
    masses, b = np.zeros(len(later)), np.zeros(len(f))
    pending, queue = np.zeros(len(f), np.int64), np.zeros(len(f), np.int64)
    first_query, stop_query = np.zeros(n, np.int64), np.zeros(n, np.int64)
    for term in range(len(ends)):
        if query_ptr[term] == query_ptr[term + 1] or not f[ends[term]] > 1e-300:
            continue
        first_query[:], stop_query[:] = len(later), 0
        for q in range(query_ptr[term], query_ptr[term + 1]):
            first_query[later[q]], stop_query[later[q]] = min(first_query[later[q]], q), q + 1
        queue[0], n_queued, done = ends[term], 1, 0
        while done < n_queued:  # count each node's edges that lead towards the end
            for e in range(ptr[queue[done]], ptr[queue[done] + 1]):
                if not pending[src[e]]:
                    queue[n_queued], n_queued = src[e], n_queued + 1
                pending[src[e]] += 1
            done += 1
        b[ends[term]], n_queued, done = 1 / f[ends[term]], 1, 0
        while done < n_queued:
            t, done = queue[done], done + 1
            for e in range(ptr[t], ptr[t + 1]):
                s, onward = src[e], p[e] * b[t]
                b[s] += onward
                pending[s] -= 1
                if not pending[s]:
                    queue[n_queued], n_queued = s, n_queued + 1
                if parameter[e] < len(edge_traits):
                    state, trait, mass = edge_states[parameter[e]], edge_traits[parameter[e]], f[s] * onward
                    for q in range(first_query[trait], stop_query[trait]):
                        masses[q] += mass * (keys[state, earlier[q] >> 6] >> np.uint64(earlier[q] & 63) & np.uint64(1))
            b[t] = 0.0
    return masses
