"""The L² model's likelihood as an exact sum over the records' trellis."""

import copy
from typing import Self

import numpy as np

from hyperbench import memory, parallel
from hyperbench.arrays import Array, distinct_rows, groups
from hyperbench.data.records import Records
from hyperbench.kernels import lanes, pairwise
from hyperbench.kernels.lattice import MOST_EDGES
from hyperbench.likelihood.base import Evaluation, RateFamily, RateLikelihood
from hyperbench.trellis.build import compile_records
from hyperbench.trellis.trellis import Trellis

_MOST_LANE_BYTES = 5e8
_LEAST_SHARED_COST = 3e6  # of all the rows. With less, starting a thread takes about as long as it saves


class ExactLikelihood(RateLikelihood):
    """most_edges: refuse records that need a larger trellis.
    trellis: that of the records, if it is already compiled.
    """

    def __init__(
        self,
        records: Records,
        family: RateFamily = RateFamily(),  # noqa: B008 (frozen)
        most_edges: float = MOST_EDGES,
        trellis: Trellis | None = None,
    ) -> None:
        super().__init__(records, family)
        on_clock = family.sampling == "clock"
        self.trellis = trellis = trellis or compile_records(
            records, family.noise, stops_by_state=on_clock, hidden=family.hidden, most_edges=most_edges
        )
        self.owners, self.terms, lattice = trellis.owners, trellis.terms, trellis.lattice
        memory.require(40 * lattice.n_states * self.n_traits, f"the rates of its {lattice.n_states:,} states")
        self._lay_out(on_clock)
        product, chance = np.nonzero(trellis.error_powers)
        self.emissions = pairwise.Emissions(
            0 if on_clock else trellis.n_stops,
            family.noise.estimate,
            np.r_[0, trellis.error_powers.sum(axis=1).cumsum()].astype(np.uint32),
            chance.repeat(trellis.error_powers[product, chance]).astype(np.uint32),
        )
        self._work = self.workspace()
        self._idle_lanes: list[tuple[pairwise.Workspace, pairwise.Lanes]] = []

    def _lay_out(self, on_clock: bool) -> None:
        """Divide the trellis's edges between `events` and a `graph` of the others. Being observed is the event L.

        Only the states that the records can have left or stopped in get events.
        """
        lattice, graph, n = self.trellis.lattice, self.trellis.graph, self.n_traits
        departing = lattice.find(self.departing)
        if (departing < 0).any():
            raise ValueError("a departing state is not below any record")
        state_of, column_of = lattice.src, lattice.traits
        if on_clock:
            stops = np.arange(lattice.n_states, dtype=np.uint32)
            state_of, column_of = np.r_[state_of, stops], np.r_[column_of, np.full(len(stops), n, np.uint16)]
        src, is_event = np.arange(self.trellis.n_nodes).repeat(np.diff(graph.ptr)), graph.parameter < len(state_of)

        def pointers(sources: Array) -> Array:
            return np.asarray(np.r_[0, np.bincount(sources, minlength=self.trellis.n_nodes).cumsum()], np.uint32)

        others = graph.parameter[~is_event] - np.uint32(len(state_of))
        self.graph = graph._replace(ptr=pointers(src[~is_event]), dst=graph.dst[~is_event], parameter=others)
        src, dst, moves = src[is_event], graph.dst[is_event], graph.parameter[is_event]
        needed = np.zeros(lattice.n_states, np.bool_)
        needed[0] = needed[departing] = needed[state_of[moves]] = True
        states, number = lattice.states()[needed], needed.cumsum() - 1
        open_ = ~states if self.family.rules is None else self.family.rules.permits(states)
        allowed, node_state = np.c_[open_, np.full(len(states), on_clock)], np.zeros(self.trellis.n_nodes, np.uint32)
        node_state[src] = number[state_of[moves]]
        kept = allowed[node_state[src], column_of[moves]]
        parent, factor, low, high = self._table(states, number[departing], n + on_clock)
        ptr, column = np.r_[0, allowed.sum(axis=1).cumsum()], np.nonzero(allowed)[1].astype(np.uint16)
        parent, factor, ptr, low, high = (part.astype(np.uint32) for part in (parent, factor, ptr, low, high))
        self.events = pairwise.Events(
            parent, factor, ptr, column, low, high, pointers(src[kept]), dst[kept], column_of[moves[kept]], node_state
        )
        n_events = np.count_nonzero(~states) + on_clock * len(states) + np.count_nonzero(~self.departing)
        self._cost = int(n_events + len(graph.dst))

    def _table(self, states: Array, departing: Array, width: int) -> tuple[Array, Array, Array, Array]:
        """The `parent`, `factor`, `low` and `high` of `Events`. departing: the places of those among the states."""
        n, is_low = self.n_traits, np.arange(self.n_traits) < self.n_traits // 2
        steps = np.full((n, width), self.size)  # [i, j]: the place in x of what trait i adds to the log rate of j
        steps[:, :n] = self.theta(np.arange(self.size))
        if self.family.observation_effects:
            steps[:, n:] = np.arange(self.effects.start, self.effects.stop)[:, None]
        base = np.r_[steps.diagonal(), self.size][:width]
        parents, factors, rows = [np.zeros(2, np.intp)], [np.full((1, width), self.size), base[None]], []
        for root, part in ((1, states & is_low), (0, states & ~is_low)):
            first, inverse = distinct_rows(part)
            row, (owner, trait) = np.full(len(first), root), np.nonzero(part[first])
            # The sets grow together, each by its next trait, and those that begin alike share their rows.
            for at in groups(np.arange(len(owner)) - np.searchsorted(owner, owner)):
                grown, which = np.unique(row[owner[at]] * n + trait[at], return_inverse=True)
                row[owner[at]] = sum(map(len, parents)) + which
                parents.append(grown // n)
                factors.append(steps[grown % n])
            rows.append(row[inverse])
        (low, high), departures = rows, np.full((len(departing), width), self.size)
        departures[:, :n][~self.departing] = np.arange(self.departures.start, self.departures.stop)
        changes = [(departing, departures)]
        if self.family.free_start:  # to be slow to leave the first state is to be observed there, alone, sooner
            changes.append((np.zeros(1, np.intp), np.r_[np.full(n, self.size), self.first_wait.start][None]))
        for changed, factor in changes:
            low[changed], parent = sum(map(len, parents)) + np.arange(len(changed)), low[changed]
            parents.append(parent)
            factors.append(factor)
        return np.concatenate(parents), np.concatenate(factors), low * width, high * width

    @property
    def cost(self) -> int:
        """The events and edges that an evaluation visits."""
        return self._cost

    def _workspace_sizes(self) -> tuple[int, ...]:
        n_parameters = self.emissions.n_steps + len(self.trellis.error_powers)
        pairs = self.events.factor.size, len(self.events.low), n_parameters, self.trellis.n_nodes, 4
        return self.size + 1, *np.repeat(pairs, 2).tolist(), self.size + 1, 2

    def workspace_bytes(self, width: int) -> int:
        return 8 * width * sum(self._workspace_sizes())

    def workspace(self, width: int = 1) -> pairwise.Workspace:
        """Scratch arrays for one x, or for `lanes.WIDTH` side by side."""
        work = pairwise.Workspace(*(lanes.zeros(n, width) for n in self._workspace_sizes()))
        lanes.columns(work.chances)[:] = self.family.noise.chances()[:, None]
        return work

    def with_own_workspace(self) -> Self:
        """The same likelihood for another thread, which needs none for `evaluate_rows` alone."""
        other = copy.copy(self)
        other._work = self.workspace()
        return other

    def evaluate_into(self, work: pairwise.Workspace, x: Array, weights: Array, gradient: bool = True) -> None:
        """x is (size,) and weights (terms,), or both have a column for each lane."""
        pairwise.evaluate(self.events, self.emissions, self.graph, weights, x, work, True, gradient)

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        work = self._work
        self.evaluate_into(work, x, weights)
        return Evaluation(work.values[0], work.values[1], work.gradient[:-1])

    def _in_lanes(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Each thread that is in here at once has scratch arrays of its own."""
        try:
            scratch = self._idle_lanes.pop()
        except IndexError:
            arguments = (lanes.zeros(n, lanes.WIDTH) for n in (self.size, self.trellis.n_terms))
            scratch = self.workspace(lanes.WIDTH), pairwise.Lanes(*arguments)
        evaluated = pairwise.evaluate_rows(self.events, self.emissions, self.graph, weights, x, *scratch)
        self._idle_lanes.append(scratch)
        return evaluated

    def evaluate_rows(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Any number of threads may call this at once, and spare cores take some of its passes."""
        if self.workspace_bytes(lanes.WIDTH) > _MOST_LANE_BYTES:
            return RateLikelihood.evaluate_rows(self.with_own_workspace(), x, weights)
        weights, x = np.ascontiguousarray(weights), np.ascontiguousarray(x)
        if len(x) <= lanes.WIDTH or len(x) * self.cost < _LEAST_SHARED_COST:
            return self._in_lanes(x, weights)
        passes = (slice(first, first + lanes.WIDTH) for first in range(0, len(x), lanes.WIDTH))
        values, gradients = zip(*parallel.map(lambda rows: self._in_lanes(x[rows], weights[rows]), passes), strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def value(self, x: Array, weights: Array) -> float:
        self.evaluate_into(self._work, x, weights, False)
        return float(self._work.values[0])

    def term_log_likelihoods(self, x: Array) -> Array:
        self.evaluate_into(self._work, x, np.zeros(self.trellis.n_terms), False)
        return self.trellis.term_log_likelihoods(self._work.f)
