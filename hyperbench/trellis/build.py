"""Building the trellis of some records, and estimating its cost first, so that nothing too large is allocated."""

from typing import NamedTuple

import numpy as np

from hyperbench import memory
from hyperbench.arrays import Array, consecutive_ranges, distinct_rows, groups, pack
from hyperbench.data.noise import NO_NOISE, Noise
from hyperbench.data.orders import NO_ORDERS
from hyperbench.data.records import UNKNOWN, PartialOrders, Records, Series, Snapshots
from hyperbench.errors import Refusal, TooLarge
from hyperbench.kernels.baum_welch import Tails
from hyperbench.kernels.lattice import MOST_EDGES, Lattice, between, estimate_size
from hyperbench.kernels.passes import Graph
from hyperbench.trellis.trellis import Sightings, Trellis

_Layer = tuple[Array, Array]  # lattice states in order, and a node for each
_Emitting = tuple[Array, Array]  # the lattice states that can have given a row, and the parameter of each


def path_orders(records: Records) -> Array:
    """The rows (record, before, after) that a path must agree with. A series has none: its visits show its orders."""
    return records.orders if isinstance(records, PartialOrders) else NO_ORDERS


def has_orders(records: Records) -> Array:
    """Whether each row has any of `path_orders`."""
    return np.bincount(path_orders(records)[:, 0], minlength=len(records.states)) > 0


class _Outline(NamedTuple):
    """For each row: the traits that it starts with and can end with, and whether it ends its record.

    The lattice lies below `ceiling`.
    """

    starts: Array
    tops: Array
    last: Array
    ceiling: Array


def _outline(records: Records, noise: Noise, hidden: bool, stops_by_state: bool, whole_cube: bool = False) -> _Outline:
    tops = records.states != 0
    # An earlier visit that may be wrong or have gaps fixes no start.
    starts = np.zeros_like(tops) if hidden and isinstance(records, Series) else records.starts()
    last = records.last_rows
    if not (hidden or whole_cube or stops_by_state):
        # Every path ends at the full state, so reaching it says nothing: it counts as a tail from the start.
        full, was_full = tops.all(axis=1) & ~has_orders(records), starts.all(axis=1)
        starts[was_full] = False
        tops[full], last = starts[full], (last | full) & ~was_full
    return _Outline(starts, tops, last, np.ones_like(tops[:1]) if whole_cube or noise.misses else tops | starts)


def exact_cost(records: Records, noise: Noise = NO_NOISE, stops_by_state: bool = False, hidden: bool = False) -> float:
    """About how many numbers an exact sum visits: the rates of every state, and each edge twice."""
    outline = _outline(records, noise, hidden or bool(noise) or records.n_unknown > 0, stops_by_state)
    n_states, n_edges = estimate_size(outline.ceiling)
    return records.n_traits * n_states + 2 * _graph_edges(records, noise, outline.starts, n_edges)


def _ordered_edges(records: Records, noise: Noise) -> float:
    """About how many edges the layers of some distinct records have, all of which have orders.

    The share of a record's states that agree with its orders is that among 64 random ones, one in each bit.
    """
    (record, before, after), possible = path_orders(records).T, (records.states != 0) | noise.misses
    span, share = np.minimum(possible.sum(axis=1), 900), np.ones(records.n_records)
    if not noise.adds:
        cells, cell_of = np.unique(record * records.n_traits + [before, after], return_inverse=True)
        bits = np.random.default_rng(0).integers(2**64, size=len(cells), dtype=np.uint64)[cell_of.reshape(2, -1)]
        broken = np.bitwise_or.reduceat(bits[1] & ~bits[0], np.flatnonzero(np.diff(record, prepend=-1)))
        share = 1 - np.bitwise_count(broken) / 64
    return float((span + 2 + share * 2.0**span * (span / 2 + 2 * bool(noise))).sum())


def _graph_edges(records: Records, noise: Noise, starts: Array, lattice_edges: float) -> float:
    """About how many edges the graph will have."""
    if (ordered := has_orders(records)).any():
        total = _ordered_edges(records.subset(ordered).distinct()[0], noise)
        if not ordered.all():
            total += _graph_edges(records.without_order().subset(~ordered), noise, starts[~ordered], lattice_edges)
        return total
    first = distinct_rows(np.hstack([records.states, starts.view(np.int8)]))[0]
    rows, starts = records.states[first], starts[first]
    span = np.minimum((~starts & ((rows != 0) | noise.misses)).sum(axis=1), 900)
    start = distinct_rows(starts)[1]
    by_start = np.bincount(start, span * 2.0 ** (span - 1))
    above = np.zeros(len(by_start))
    above[start] = np.minimum((~starts).sum(axis=1), 900)
    total = float(np.minimum(np.minimum(by_start, above * 2.0 ** (above - 1)), lattice_edges).sum())
    unknown = np.minimum((rows == UNKNOWN).sum(axis=1), 900)
    if noise and isinstance(records, Snapshots):
        total += 4 * lattice_edges + float((2.0 ** span[unknown > 0]).sum())
    else:
        total += float((2.0 ** (span if noise else unknown)).sum())
    if isinstance(records, Series) and (noise or records.n_unknown):
        total += float((span * 2.0 ** (span - 1)).mean()) * len(records.states)
    return total


def _check_size(records: Records, noise: Noise, starts: Array, ceiling: Array, lattice_only: bool, most: float) -> None:
    """Refuse a trellis that would have more than `most` edges, or would not fit in memory."""
    n_states, n_edges = estimate_size(ceiling)
    graph_edges = 0.0 if lattice_only else _graph_edges(records, noise, starts, n_edges)
    work = f"{n_states:.3g} states and {max(n_edges, graph_edges):.3g} edges"
    needed = n_states * (34 + 8 * pack(starts[:1]).size) + 12 * n_edges + 100 * graph_edges
    if max(n_edges, graph_edges) > min(most, MOST_EDGES):
        raise TooLarge(
            f"it would work on about {work} ({memory.size_text(needed)} of memory), "
            f"past its limit of {min(most, MOST_EDGES):.3g} edges"
        )
    memory.require(needed, f"its {work}")


def heaviest(records: Records, noise: Noise, ceiling: Array | None = None) -> str:
    """A sentence, with no full stop, on the record that costs most."""
    if noise.misses:
        return f"With false negatives, any record may have all {records.n_traits} traits"
    weights = (records.states != 0 if ceiling is None or len(ceiling) != len(records.states) else ceiling).sum(axis=1)
    row = int(weights.argmax())
    n_unknown = int(np.count_nonzero(records.states[row] == UNKNOWN))
    gaps = f", {n_unknown} of them unknown" if n_unknown else ""
    return f"The heaviest is {records.place(row)}, with {weights[row]} traits{gaps}"


def light_records(records: Records, noise: Noise, stops_by_state: bool, budget: float) -> Array:
    """Which records are summed exactly: all up to some number of traits, as far as `exact_cost` keeps to the budget.

    Each record adds to the budget about what sampling its path would cost.
    """
    hidden, n = records.n_unknown > 0, records.n_traits
    if exact_cost(records, noise, stops_by_state) <= budget + n * records.n_records:
        return np.ones(records.n_records, np.bool_)
    weights = np.zeros(records.n_records, np.intp)
    np.maximum.at(weights, records.owners, ((records.states != 0) | records.starts()).sum(axis=1))
    most = -1
    for weight in np.unique(weights)[:-1].tolist():
        chosen = np.flatnonzero(weights <= weight)
        if exact_cost(records.take(chosen), noise, stops_by_state, hidden) > budget + n * len(chosen):
            break
        most = weight
    return weights <= most


def refuse_unsuited(records: Records, noise: Noise, on_clock: bool) -> None:
    """Refuse records that no path can give, whether the paths are summed or sampled."""
    if not noise and (reversal := records.first_reversal()):
        raise Refusal(reversal)
    if on_clock and not isinstance(records, Snapshots):
        raise Refusal(f"only snapshots are taken on a clock, and these are {records.kind}")


def compile_records(
    records: Records,
    noise: Noise = NO_NOISE,
    *,
    stops_by_state: bool = False,
    lattice_only: bool = False,
    whole_cube: bool = False,
    hidden: bool = False,
    most_edges: float = MOST_EDGES,
) -> Trellis:
    """Build the trellis, or refuse with an estimate before anything large is allocated.

    noise: which errors can occur; their rates can be changed later.
    stops_by_state: the chance of taking a snapshot depends on the state, as on a clock.
    lattice_only: leave the graph out if the records are complete snapshots.
    whole_cube: keep every state, not only those below the records.
    hidden: lay them out as if some had gaps, for records that are a part of such data.
    most_edges: the limit on the lattice's edges, and on the graph's.
    """
    hidden = hidden or bool(noise) or records.n_unknown > 0
    refuse_unsuited(records, noise, stops_by_state)
    starts, tops, last, ceiling = _outline(records, noise, hidden, stops_by_state, whole_cube)
    ordered = has_orders(records)
    lattice_only = lattice_only and isinstance(records, Snapshots) and not (hidden or stops_by_state or ordered.any())
    try:
        _check_size(records, noise, starts, ceiling, lattice_only, most_edges)
    except TooLarge as error:
        raise TooLarge(f"{error}. {heaviest(records, noise, ceiling)}") from None
    lattice = Lattice.below(ceiling)
    if lattice_only:
        return _without_graph(lattice, records, tops)
    builder = _Builder(lattice, records, noise, hidden, stops_by_state)
    # With hidden states a record is one term, and otherwise each row is.
    owners = np.arange(records.n_records) if hidden else records.owners
    terms, starts = np.empty(len(owners), np.intp), lattice.find(starts)
    rows, plain = np.flatnonzero(~ordered), ~ordered[: len(terms)]  # only snapshots, which are one row, have orders
    if hidden and len(rows):
        terms[plain] = builder.add_hidden(rows, starts)
    elif len(rows):
        terms[plain] = builder.add_exact(starts[rows], lattice.find(tops)[rows], last[rows])
    if ordered.any():
        terms[ordered] = builder.add_ordered(np.flatnonzero(ordered))
    return builder.finish(owners, terms)


def _without_graph(lattice: Lattice, records: Records, tops: Array) -> Trellis:
    """For complete snapshots, whose likelihoods are the reach of their states in the lattice itself."""
    ends, terms = np.unique(lattice.find(tops), return_inverse=True)
    none, no_rows = np.zeros(0, np.uint32), np.zeros(0, np.int64)
    graph = Graph(none, none, none, none, ends.astype(np.uint32), none.reshape(0, 3))
    tails, sightings = Tails(*[no_rows] * 3), Sightings(*[no_rows] * 4)
    return Trellis(lattice, graph, NO_NOISE, False, False, 0, np.zeros((0, 4)), tails, sightings, records.owners, terms)


def _nodes_of(layer: _Layer, states: Array) -> Array:
    return np.asarray(layer[1][np.searchsorted(layer[0], states)])


class _Builder:
    """Lays out the graph as layers, each a copy of a part of the lattice. Nodes are numbered so that edges go up."""

    def __init__(self, lattice: Lattice, records: Records, noise: Noise, hidden: bool, stops_by_state: bool) -> None:
        self.lattice, self.records, self.noise = lattice, records, noise
        self.hidden, self.stops_by_state, self.has_snapshots = hidden, stops_by_state, isinstance(records, Snapshots)
        by_step = hidden and self.has_snapshots
        self.n_stops = lattice.n_states if stops_by_state else lattice.n_traits + 1 if by_step else 0
        self.n_nodes = self.n_edges = 0
        self.edges: list[tuple[Array, Array, Array]] = []
        self.tails, self.sightings = [np.zeros((3, 0), np.int64)], [np.zeros((4, 0), np.int64)]
        self.sources: list[int] = []
        self.ends: list[Array] = []
        self.rescalings: list[tuple[int, int, int]] = []
        self.error_powers: dict[tuple[int, ...], int] = {}
        self.scratch = np.full(lattice.n_states, -1)
        self.tops = np.flatnonzero(lattice.ptr[1:] == lattice.ptr[:-1])
        self.one = self.error_product(np.zeros((1, 4), np.int64))

    def nodes(self, n: int) -> Array:
        self.n_nodes += n
        return np.arange(self.n_nodes - n, self.n_nodes)

    def connect(self, src: Array, dst: Array, parameter: Array) -> Array:
        """Add edges, and return their numbers."""
        self.edges.append((src, dst, parameter if len(parameter) == len(src) else parameter.repeat(len(src))))
        self.n_edges += len(src)
        return np.arange(self.n_edges - len(src), self.n_edges)

    def error_product(self, powers: Array) -> Array:
        """The parameter for each row of powers of `Noise.chances`."""
        code = np.ravel_multi_index(tuple(powers.T), (self.lattice.n_traits + 1,) * 4)
        _, first, inverse = np.unique(code, return_index=True, return_inverse=True)
        numbers = [self.error_powers.setdefault(tuple(row), len(self.error_powers)) for row in powers[first].tolist()]
        return np.asarray(self.lattice.n_edges + self.n_stops + np.array(numbers, np.int64)[inverse])

    def stop(self, states: Array) -> Array:
        """The parameter for ending a record in each state."""
        if not self.n_stops:
            return self.one
        return np.asarray(self.lattice.n_edges + (states if self.stops_by_state else self.lattice.steps[states]))

    def layer(self, lows: Array, highs: Array) -> _Layer:
        """A copy of the lattice between two sets of states."""
        lattice = self.lattice
        if 0 in lows and np.isin(self.tops, highs).all():  # all of it, as for snapshots, needs no search
            states, edges = np.arange(lattice.n_states), np.arange(lattice.n_edges, dtype=np.uint32)
            src, dst = lattice.src, lattice.dst
        else:
            states, src, dst, edges = between(lattice, lows, highs, self.scratch)
        self.connect(src + self.n_nodes, dst + self.n_nodes, edges)
        return states, self.nodes(len(states))

    def source_layer(self, start: Array, highs: Array) -> _Layer:
        """A layer whose paths begin in the one state `start`."""
        self.sources.append(self.n_nodes)
        return self.layer(start, np.concatenate([start, highs]))

    def add_exact(self, starts: Array, ends: Array, last: Array) -> Array:
        """A term for each distinct (start, end, is last). Terms with one start share a layer."""
        _, first, terms = np.unique(
            (starts * self.lattice.n_states + ends) * 2 + last, return_index=True, return_inverse=True
        )
        starts, ends, last = starts[first], ends[first], last[first]
        src = np.concatenate(
            [_nodes_of(self.source_layer(starts[group[:1]], ends[group]), ends[group]) for group in groups(starts)]
        )
        self.ends.append(self.nodes(len(first)))
        edges = self.connect(src, self.ends[0], self.stop(ends))
        self.tails.append(np.array([edges, src, ends])[:, last])
        return terms

    def _distinct_records(self, chosen: Array, starts: Array) -> tuple[Array, list[Array]]:
        """Each record's term, and the rows of one record for each term."""
        records = self.records
        rows = distinct_rows(np.hstack([records.states, starts[:, None].view(np.int8)])[chosen])[1]
        if not isinstance(records, Series):
            return rows, list(chosen[np.unique(rows, return_index=True)[1]][:, None])
        visits = groups(records.owners)
        numbers: dict[bytes, int] = {}
        terms = np.array([numbers.setdefault(rows[visit_rows].tobytes(), len(numbers)) for visit_rows in visits])
        return terms, [visits[i] for i in np.unique(terms, return_index=True)[1]]

    def add_hidden(self, chosen: Array, starts: Array) -> Array:
        """A term for each distinct record among the chosen rows, which for series are all. Returns each record's."""
        records, (terms, distinct) = self.records, self._distinct_records(chosen, starts)
        first_rows = np.array([rows[0] for rows in distinct])
        complete = (records.states[first_rows] != UNKNOWN).all(axis=1)
        complete &= self.has_snapshots or not (self.noise or isinstance(records, Series))
        ends = np.empty(len(distinct), np.int64)
        for group in groups(starts[first_rows]):
            start, together, alone = starts[first_rows[group[:1]]], group[complete[group]], group[~complete[group]]
            observed = self.lattice.find(records.states[first_rows[together]] == 1)
            emitters = [self.emitting(first_rows[term], int(start[0])) for term in alone]
            possible = np.arange(self.lattice.n_states) if self.noise and len(together) else observed
            highs = np.unique(np.concatenate([possible, *(states for states, _ in emitters)]))
            layer = self.source_layer(start, highs)
            if self.has_snapshots:
                layer = self.add_stops(layer, highs)
            if len(together) and self.has_snapshots:
                ends[together] = self.add_complete(layer, observed)
            elif len(together):
                ends[together] = self.add_stops(layer, observed)[1]
            for term, emitting in zip(alone, emitters, strict=True):
                ends[term] = self.add_visits(layer, distinct[term], emitting, term)
        self.ends.append(ends)
        return terms

    def add_stops(self, layer: _Layer, states: Array) -> _Layer:
        """Nodes for records that end in these states."""
        src, stopped = _nodes_of(layer, states), self.nodes(len(states))
        self.tails.append(np.array([self.connect(src, stopped, self.stop(states)), src, states]))
        return states, stopped

    def add_complete(self, stopped: _Layer, observed: Array) -> Array:
        """The ends of complete snapshots. Noise is one more layer for each trait, whatever their number."""
        if not self.noise:
            ends = self.nodes(len(observed))
            self.connect(_nodes_of(stopped, observed), ends, self.one)
            return ends
        lattice, before = self.lattice, stopped[1]
        added, kept_out, missed, kept_in = self.error_product(np.eye(4, dtype=np.int64))
        for trait, has in enumerate(lattice.states().T):
            after, edges = self.nodes(lattice.n_states), lattice.traits == trait
            low, high = lattice.src[edges], lattice.dst[edges]
            self.connect(before, after, np.where(has, kept_in, kept_out))
            self.connect(before[low], after[high], added[None])
            self.connect(before[high], after[low], missed[None])
            before = after
        return np.asarray(before[observed])

    def emitting(self, row: int, start: int = 0) -> _Emitting:
        """The states above `start` that can be recorded as this row, and the parameter of each one's chance of that."""
        values, keys = self.records.states[row], self.lattice.keys
        if not self.noise:
            free = np.flatnonzero(values == UNKNOWN)
            completions = np.tile(values == 1, (2 ** len(free), 1))
            completions[:, free] = np.arange(len(completions))[:, None] >> np.arange(len(free)) & 1
            states = self.lattice.find(completions)
            states = states[~(keys[start] & ~keys[states]).any(axis=1)]
            return states, self.one.repeat(len(states))
        states = np.flatnonzero(~(keys[start] & ~keys).any(axis=1))
        possible, parameters = self.recordings(keys[states], pack(values[None] == 1), pack(values[None] == 0))
        return states[possible], parameters

    def recordings(self, true: Array, ones: Array, zeros: Array) -> tuple[Array, Array]:
        """Which true states can be recorded with these ones and zeros, and the parameters of those. All are keys."""
        cases = (ones & ~true, zeros & ~true, zeros & true, ones & true)
        powers = np.stack([np.bitwise_count(case).sum(axis=1, dtype=np.int64) for case in cases], axis=1)
        possible = ((powers[:, 0] == 0) | self.noise.adds) & ((powers[:, 2] == 0) | self.noise.misses)
        return possible, self.error_product(powers[possible]) if self.noise else self.one.repeat(possible.sum())

    def ordered_layers(self, records: Records) -> tuple[Array, Array, Array]:
        """A layer for each record, of the paths that agree with its orders. Returns the nodes, records and states.

        All layers grow together, one step at a time. `before` cannot be gained once `after` is there. Unless `before`
        may be a false positive, such a path could never give the record, so `after` waits for `before` instead.
        """
        lattice, n, (record, before, after) = self.lattice, records.n_traits, path_orders(records).T
        # A slot is a trait that a record can gain, with the key of the traits that it waits for or that block it.
        slots = np.flatnonzero((records.states != 0) | self.noise.misses)
        slot_ptr = np.searchsorted(slots, np.arange(records.n_records + 1) * n)
        masks = np.zeros((len(slots), lattice.keys.shape[1]), np.uint64)
        gained, other = (before, after) if self.noise.adds else (after, before)
        bits = np.uint64(1) << (other & 63).astype(np.uint64)
        np.bitwise_or.at(masks, (np.searchsorted(slots, record * n + gained), other >> 6), bits)
        edge_codes = lattice.src.astype(np.int64) * n + lattice.traits
        levels = [(self.nodes(records.n_records), np.arange(records.n_records), np.zeros(records.n_records, np.int64))]
        self.sources += levels[0][0].tolist()
        while len(levels[-1][0]):
            nodes, owners, states = levels[-1]
            slot, at = consecutive_ranges(slot_ptr[owners], slot_ptr[owners + 1])
            keys, traits = lattice.keys[states[at]], slots[slot] % n
            held = keys[np.arange(len(at)), traits >> 6] >> (traits & 63).astype(np.uint64) & np.uint64(1)
            open_ = (held == 0) & ~(masks[slot] & (keys if self.noise.adds else ~keys)).any(axis=1)
            at = at[open_]
            edges = np.searchsorted(edge_codes, states[at] * n + traits[open_])
            arrivals, dst = np.unique(owners[at] * lattice.n_states + lattice.dst[edges], return_inverse=True)
            self.connect(nodes[at], self.n_nodes + dst, edges)
            levels.append((self.nodes(len(arrivals)), *np.divmod(arrivals, lattice.n_states)))
        nodes, owners, states = map(np.concatenate, zip(*levels, strict=True))
        return nodes, owners, states

    def add_ordered(self, rows: Array) -> Array:
        """A term for each distinct partial order among these rows. Returns each row's."""
        records, terms = self.records.take(rows).distinct()
        nodes, owners, states = self.ordered_layers(records)
        ones, zeros = (pack(records.states == value)[owners] for value in (1, 0))
        possible, parameters = self.recordings(self.lattice.keys[states], ones, zeros)
        nodes, owners, states = nodes[possible], owners[possible], states[possible]
        stopped, ends = self.nodes(len(nodes)), self.nodes(records.n_records)
        self.tails.append(np.array([self.connect(nodes, stopped, self.stop(states)), nodes, states]))
        edges = self.connect(stopped, ends[owners], parameters)
        first_rows = rows[np.unique(terms, return_index=True)[1]]
        has_gaps = (records.states == UNKNOWN).any(axis=1)[owners]
        self.sightings.append(np.array([edges, stopped, states, first_rows[owners]])[:, has_gaps])
        self.ends.append(ends)
        return np.asarray(terms + sum(map(len, self.ends[:-1])))

    def add_visits(self, layer: _Layer, rows: Array, emitting: _Emitting, term: int) -> int:
        """The end of a record with uncertain states: each visit weighs the paths, and a new layer carries them on."""
        for row, following in zip(rows, [*rows[1:], None], strict=True):
            before, (states, parameters) = layer, emitting
            kept = np.isin(states, before[0])
            if following is None:
                dst = self.nodes(1).repeat(kept.sum())
            else:
                first_node, emitting = self.n_nodes, self.emitting(following)
                layer = self.layer(states[kept], emitting[0])
                self.rescalings.append((first_node, int(self.nodes(1)[0]), term))
                kept &= np.isin(states, layer[0])
                dst = _nodes_of(layer, states[kept])
            src = _nodes_of(before, states[kept])
            edges = self.connect(src, dst, parameters[kept])
            self.sightings.append(np.array([edges, src, states[kept], np.full(len(src), row)]))
            if following is None and not self.has_snapshots:
                self.tails.append(self.sightings[-1][:3])
        return self.n_nodes - 1

    def finish(self, owners: Array, terms: Array) -> Trellis:
        """Sort the edges by source, as `Graph` needs them."""
        src, dst, parameter = (
            np.concatenate(part, dtype=np.uint32, casting="unsafe") for part in zip(*self.edges, strict=True)
        )
        self.edges.clear()
        ptr = np.r_[0, np.bincount(src, minlength=self.n_nodes).cumsum()]
        order, position = np.argsort(src, kind="stable"), src  # which is not needed again
        position[order] = np.arange(len(order), dtype=np.uint32)
        tails, sightings = (np.ascontiguousarray(np.hstack(parts)) for parts in (self.tails, self.sightings))
        tails[0], sightings[0] = position[tails[0]], position[sightings[0]]
        rescalings = np.reshape(self.rescalings, (-1, 3))
        parts = (ptr, dst[order], parameter[order], self.sources, np.concatenate(self.ends), rescalings)
        return Trellis(
            self.lattice,
            Graph(*(np.asarray(part).astype(np.uint32, copy=False) for part in parts)),
            self.noise,
            self.hidden,
            self.stops_by_state,
            self.n_stops,
            np.array(list(self.error_powers)),
            Tails(*tails),
            Sightings(*sightings),
            owners,
            terms,
        )
