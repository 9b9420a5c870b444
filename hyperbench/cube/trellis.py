"""Records compiled into one graph, on which every likelihood is a sum over paths."""

from dataclasses import dataclass

import numpy as np

from hyperbench import memory
from hyperbench.arrays import Array, distinct_rows, groups, pack
from hyperbench.cube import passes
from hyperbench.cube.dynamics import Dynamics
from hyperbench.cube.lattice import MOST_EDGES, Lattice, between, estimate_size
from hyperbench.cube.observation import Noise, factor_values
from hyperbench.data.records import UNKNOWN, Records
from hyperbench.errors import Refusal, TooLarge

_NO_INDICES = np.zeros(0, np.uint32)


@dataclass(frozen=True, eq=False)
class Trellis:
    """A lattice that holds every state the records can have passed, and a circuit over it.

    The circuit is a graph whose edges go up. Edge e out of node s, in ptr[s]:ptr[s + 1], leads to dst[e]
    and weighs p[parameter[e]], where p is the lattice's edge probabilities followed by the emission
    factors. Paths begin at `sources`. The weight that arrives at ends[k] is the likelihood of term k, and
    a record's likelihood is the product of its terms: (owners[i], terms[i]) lists them.

    `seen` has a row (edge, its source node, lattice state, data row or -1, is the record's last) for each
    edge that turns a true state into an observation. `hidden` says whether any true state is uncertain.
    A *bare* trellis has no circuit: its records are complete snapshots and `ends` are lattice states.
    """

    lattice: Lattice
    noise: Noise
    hidden: bool
    ptr: Array
    dst: Array
    parameter: Array
    sources: Array
    ends: Array
    seen: Array
    exponents: Array
    owners: Array
    terms: Array

    @property
    def bare(self) -> bool:
        return not len(self.dst)

    @property
    def n_nodes(self) -> int:
        return self.lattice.n_states if self.bare else len(self.ptr) - 1

    def circuit(self, tails: bool = False) -> passes.Arrays:
        last = np.ascontiguousarray(self.seen[(self.seen[:, 4] == 1) & tails, :3])
        return self.ptr, self.dst, self.parameter, self.sources, self.ends, last

    def weights(self, chosen: Array | None = None) -> Array:
        """How often each term occurs among the chosen records, or among all."""
        times = None if chosen is None else np.bincount(chosen, minlength=self.owners[-1] + 1)[self.owners]
        return np.bincount(self.terms, times, len(self.ends)).astype(np.float64)

    def parameters(self, edges: Array, bases: Array | None = None) -> Array:
        """The vector p, from the probabilities of the lattice's edges."""
        bases = self.noise.bases(self.lattice.n_traits) if bases is None else bases
        return np.concatenate([edges, factor_values(self.exponents, bases[:, None])[:, 0]])

    def parameters_of(self, chain: Dynamics, bases: Array | None = None) -> Array:
        return self.parameters(self.lattice.split(chain.next_probabilities(self.lattice.states()))[0], bases)

    def forward(self, p: Array) -> Array:
        f = np.zeros(self.n_nodes)
        if self.bare:
            f[0] = 1
            passes.spread(self.lattice.ptr, self.lattice.dst, p, f)
        else:
            passes.forward(self.circuit(), p, f)
        return f

    def backward(self, p: Array, f: Array, weights: Array) -> tuple[Array, Array]:
        """The derivatives of the weighted log-likelihood by f and by p."""
        b, g = np.zeros(len(f)), np.zeros(len(p))
        passes.backward(self.circuit(), p, weights, f, b, g)
        return b, g

    def expected_counts(self, p: Array, weights: Array) -> Array:
        """How often the records use each edge and factor, without their tails."""
        return np.asarray(p * self.backward(p, self.forward(p), weights)[1])

    def record_log_likelihoods(self, p: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.bincount(self.owners, np.log(self.forward(p)[self.ends])[self.terms])


def compile_records(
    records: Records,
    noise: Noise = Noise(),  # noqa: B008 (frozen)
    *,
    bare: bool = False,
    whole_cube: bool = False,
    most_edges: float = MOST_EDGES,
) -> Trellis:
    """Build the trellis, or refuse with an estimate before anything large is allocated.

    `bare` leaves the circuit out if the records are complete snapshots. `whole_cube` keeps every state.
    """
    hidden = bool(noise) or records.n_unknown > 0
    if not noise and (reversal := records.first_reversal()):
        raise Refusal(reversal)
    tops = records.states != 0
    starts = records.starts() if not hidden or records.kind == "pairs" else np.zeros_like(tops)
    last = records.last_rows
    if not hidden and not whole_cube:
        # Every path ends at the full state, so reaching it says nothing: it counts as a tail from the start.
        full, was_full = tops.all(axis=1), starts.all(axis=1)
        starts[was_full] = False
        tops[full], last = starts[full], (last | full) & ~was_full
    bare = bare and not hidden and records.kind == "snapshots"
    ceiling = np.ones_like(tops[:1]) if whole_cube or noise.misses else tops | starts
    _check_size(records, noise, starts, ceiling, bare, most_edges)
    lattice = Lattice.below(ceiling)
    if bare:
        ends, terms = np.unique(lattice.find(tops), return_inverse=True)
        nothing = (_NO_INDICES,) * 4
        seen, exponents = np.zeros((0, 5), np.int64), np.zeros((0, records.n_traits + 5))
        return Trellis(lattice, noise, False, *nothing, ends.astype(np.uint32), seen, exponents, records.owners, terms)
    builder = _Builder(lattice, records, noise)
    if hidden:
        return builder.finish(True, *builder.add_hidden(lattice.find(starts)))
    return builder.finish(False, records.owners, builder.add_exact(lattice.find(starts), lattice.find(tops), last))


def _check_size(records: Records, noise: Noise, starts: Array, ceiling: Array, bare: bool, most: float) -> None:
    n_states, n_edges = estimate_size(ceiling)
    circuit = 0.0
    if not bare:
        first = distinct_rows(np.hstack([records.states, starts.view(np.int8)]))[0]
        rows, starts = records.states[first], starts[first]
        span = np.minimum((~starts & ((rows != 0) | noise.misses)).sum(axis=1), 900)
        by_start = np.bincount(distinct_rows(starts)[1], span * 2.0 ** (span - 1))
        above = np.zeros(len(by_start))
        above[distinct_rows(starts)[1]] = np.minimum((~starts).sum(axis=1), 900)
        circuit = float(np.minimum(np.minimum(by_start, above * 2.0 ** (above - 1)), n_edges).sum())
        unknown = np.minimum((rows == UNKNOWN).sum(axis=1), 900)
        if noise and records.kind == "snapshots":
            circuit += 4 * n_edges + float((2.0 ** span[unknown > 0]).sum())
        else:
            circuit += float((2.0 ** (span if noise else unknown)).sum())
        if records.kind == "series" and (noise or records.n_unknown):
            circuit += float((span * 2.0 ** (span - 1)).mean()) * len(records.states)
    work = f"{n_states:.3g} states and {max(n_edges, circuit):.3g} edges"
    needed = n_states * (34 + 8 * pack(starts[:1]).size) + 12 * n_edges + 100 * circuit
    if max(n_edges, circuit) > min(most, MOST_EDGES):
        raise TooLarge(
            f"it would work on about {work} ({memory.size_text(needed)} of memory), "
            f"past its limit of {min(most, MOST_EDGES):.3g} edges"
        )
    memory.require(needed, f"its {work}")


class _Builder:
    """Lays out a circuit. Nodes are numbered as they are made, so every edge goes up."""

    def __init__(self, lattice: Lattice, records: Records, noise: Noise) -> None:
        self.lattice, self.records, self.noise = lattice, records, noise
        self.n_nodes = self.n_edges = 0
        self.edges: list[tuple[Array, Array, Array]] = []
        self.seen: list[Array] = []
        self.sources: list[int] = []
        self.ends: list[Array] = []
        self.factors: dict[tuple[int, ...], int] = {}
        self.scratch = np.full(lattice.n_states, -1)
        self.one = self.factor(np.array([[-1, 0, 0, 0, 0]]))

    def nodes(self, n: int) -> Array:
        self.n_nodes += n
        return np.arange(self.n_nodes - n, self.n_nodes)

    def connect(self, src: Array, dst: Array, parameter: Array) -> None:
        self.edges.append((src, dst, parameter if len(parameter) == len(src) else parameter.repeat(len(src))))
        self.n_edges += len(src)

    def observe(self, src: Array, dst: Array, factor: Array, states: Array, row: int, last: Array | bool) -> None:
        seen = np.empty((len(src), 5), np.int64)
        for column, values in enumerate((self.n_edges + np.arange(len(src)), src, states, row, last)):
            seen[:, column] = values
        self.seen.append(seen)
        self.connect(src, dst, factor)

    def factor(self, powers: Array) -> Array:
        """The parameter for each row of (step or -1, and the powers of fp, 1 - fp, fn, 1 - fn)."""
        code = np.ravel_multi_index(tuple(powers.T + 1), (self.lattice.n_traits + 2,) * 5)
        _, first, inverse = np.unique(code, return_index=True, return_inverse=True)
        numbers = [self.factors.setdefault(tuple(row), len(self.factors)) for row in powers[first].tolist()]
        return np.asarray(self.lattice.n_edges + np.array(numbers, np.int64)[inverse])

    def step_factor(self, states: Array, errors: Array | int = 0) -> Array:
        """The step's weight, which only snapshots have, times the errors' rates."""
        powers = np.full((len(states), 5), -1)
        powers[:, 1:] = errors
        if self.records.kind == "snapshots":
            powers[:, 0] = self.lattice.n_traits - self.lattice.absent[states].astype(np.int64)
        return self.factor(powers)

    def layer(self, lows: Array, highs: Array) -> tuple[Array, Array]:
        """A copy of the lattice between two sets of states: its states, and their nodes."""
        lattice = self.lattice
        states, src, dst, edges = between(lattice.keys, lattice.ptr, lattice.dst, lows, highs, self.scratch)
        self.connect(src + self.n_nodes, dst + self.n_nodes, edges)
        return states, self.nodes(len(states))

    def source_layer(self, start: Array, highs: Array) -> tuple[Array, Array]:
        self.sources.append(self.n_nodes)
        return self.layer(start, np.concatenate([start, highs]))

    def add_exact(self, starts: Array, ends: Array, last: Array) -> Array:
        """A term for each distinct (start, end, is last). Terms with one start share a layer."""
        _, first, terms = np.unique(
            (starts * self.lattice.n_states + ends) * 2 + last, return_index=True, return_inverse=True
        )
        src = []
        for group in groups(starts[first]):
            states, nodes = self.source_layer(starts[first[group[:1]]], ends[first[group]])
            src.append(nodes[np.searchsorted(states, ends[first[group]])])
        self.ends.append(self.nodes(len(first)))
        self.observe(np.concatenate(src), self.ends[0], self.one, ends[first], -1, last[first])
        return terms

    def add_hidden(self, starts: Array) -> tuple[Array, Array]:
        """A term for each distinct record. Returns (owners, terms)."""
        records = self.records
        rows = distinct_rows(np.hstack([records.states, starts[:, None].view(np.int8)]))[1]
        if records.kind == "series":
            visits = groups(records.owners)
            numbers: dict[bytes, int] = {}
            terms = np.array([numbers.setdefault(rows[each].tobytes(), len(numbers)) for each in visits])
            distinct = [visits[i] for i in np.unique(terms, return_index=True)[1]]
        else:
            terms = rows
            distinct = list(np.unique(rows, return_index=True)[1][:, None])
        first_rows = np.array([each[0] for each in distinct])
        plain = (records.states[first_rows] != UNKNOWN).all(axis=1) & (
            records.kind == "snapshots" or (records.kind == "pairs" and not self.noise)
        )
        ends = np.empty(len(distinct), np.int64)
        for group in groups(starts[first_rows]):
            start, together, alone = starts[first_rows[group[:1]]], group[plain[group]], group[~plain[group]]
            observed = self.lattice.find(records.states[first_rows[together]] == 1)
            fits = [self.fitting(first_rows[term], int(start[0])) for term in alone]
            highs = np.arange(self.lattice.n_states) if self.noise and len(together) else observed
            layer = self.source_layer(start, np.unique(np.concatenate([highs, *(fit[0] for fit in fits)])))
            if len(together):
                ends[together] = self.add_complete(*layer, observed)
            for term, fit in zip(alone, fits, strict=True):
                ends[term] = self.add_visits(layer, distinct[term], fit)
        self.ends.append(ends)
        return np.arange(records.n_records), terms

    def add_complete(self, states: Array, nodes: Array, observed: Array) -> Array:
        """Complete rows, all at once. Noise is one more layer for each trait, whatever their number."""
        if not self.noise:
            ends = self.nodes(len(observed))
            src = nodes[np.searchsorted(states, observed)]
            self.observe(src, ends, self.step_factor(observed), observed, -1, True)
            return ends
        lattice, before = self.lattice, self.nodes(len(states))
        self.observe(nodes, before, self.step_factor(states), states, -1, True)
        added, kept_out, missed, kept_in = self.factor(np.c_[np.full(4, -1), np.eye(4, dtype=np.int64)])
        for trait, has in enumerate(lattice.states().T):
            after, edges = self.nodes(len(states)), lattice.traits == trait
            low, high = lattice.src[edges], lattice.dst[edges]
            self.connect(before, after, np.where(has, kept_in, kept_out))
            self.connect(before[low], after[high], added[None])
            self.connect(before[high], after[low], missed[None])
            before = after
        return np.asarray(before[observed])

    def fitting(self, row: int, start: int = 0) -> tuple[Array, Array]:
        """The states above `start` that can have given a row, and the factor of each."""
        values, keys = self.records.states[row], self.lattice.keys
        if not self.noise:
            free = np.flatnonzero(values == UNKNOWN)
            completions = np.tile(values == 1, (2 ** len(free), 1))
            completions[:, free] = np.arange(len(completions))[:, None] >> np.arange(len(free)) & 1
            states = self.lattice.find(completions)
            states = states[~(keys[start] & ~keys[states]).any(axis=1)]
            return states, self.step_factor(states)
        states = np.flatnonzero(~(keys[start] & ~keys).any(axis=1))
        ones, zeros, true = pack(values[None] == 1), pack(values[None] == 0), keys[states]
        cases = (ones & ~true, zeros & ~true, zeros & true, ones & true)
        errors = np.stack([np.bitwise_count(case).sum(axis=1) for case in cases], axis=1)
        possible = ((errors[:, 0] == 0) | self.noise.adds) & ((errors[:, 2] == 0) | self.noise.misses)
        return states[possible], self.step_factor(states[possible], errors[possible])

    def add_visits(self, layer: tuple[Array, Array], rows: Array, fit: tuple[Array, Array]) -> int:
        """One record with uncertain states: each visit weighs the paths, and a new layer carries them on."""
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            (states, nodes), (fitting, factors) = layer, fit
            kept = np.isin(fitting, states)
            if following is None:
                dst = self.nodes(1).repeat(kept.sum())
            else:
                fit = self.fitting(following)
                layer = self.layer(fitting[kept], fit[0])
                kept &= np.isin(fitting, layer[0])
                dst = layer[1][np.searchsorted(layer[0], fitting[kept])]
            src = nodes[np.searchsorted(states, fitting[kept])]
            self.observe(src, dst, factors[kept], fitting[kept], row, following is None)
        return self.n_nodes - 1

    def finish(self, hidden: bool, owners: Array, terms: Array) -> Trellis:
        src, dst, parameter = (
            np.concatenate(part, dtype=np.uint32, casting="unsafe") for part in zip(*self.edges, strict=True)
        )
        order = np.argsort(src, kind="stable")
        position = np.empty_like(order)
        position[order] = np.arange(len(order))
        seen = np.concatenate(self.seen)
        seen[:, 0] = position[seen[:, 0]]
        powers = np.array(list(self.factors))
        exponents = np.c_[powers[:, :1] == np.arange(self.lattice.n_traits + 1), powers[:, 1:]].astype(float)
        ptr = np.r_[0, np.bincount(src, minlength=self.n_nodes).cumsum()]
        graph = (ptr, dst[order], parameter[order], np.array(self.sources), np.concatenate(self.ends))
        ptr, dst, parameter, sources, ends = (part.astype(np.uint32) for part in graph)
        return Trellis(
            self.lattice, self.noise, hidden, ptr, dst, parameter, sources, ends, seen, exponents, owners, terms
        )
