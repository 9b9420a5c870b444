"""The L² model's likelihood as an exact sum over the records' trellis."""

import copy
from functools import cached_property
from typing import Self

import numpy as np

from hyperbench import memory
from hyperbench.arrays import Array
from hyperbench.data.records import Records
from hyperbench.kernels import lanes, pairwise
from hyperbench.kernels.lattice import MOST_EDGES
from hyperbench.likelihood.base import Evaluation, RateFamily, RateLikelihood
from hyperbench.trellis.build import compile_records
from hyperbench.trellis.trellis import Trellis

_MOST_LANE_BYTES = 5e8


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
        memory.require(100 * lattice.n_states * self.n_traits, f"the rates of its {lattice.n_states:,} states")
        self.events, parameter = self._lay_out_events(on_clock)
        self.graph = trellis.graph._replace(parameter=parameter.astype(np.uint32))
        product, chance = np.nonzero(trellis.error_powers)
        self.emissions = pairwise.Emissions(
            0 if on_clock else trellis.n_stops,
            family.noise.estimate,
            np.r_[0, trellis.error_powers.sum(axis=1).cumsum()].astype(np.uint32),
            chance.repeat(trellis.error_powers[product, chance]).astype(np.uint32),
        )
        self._work = self.workspace()

    def _lay_out_events(self, on_clock: bool) -> tuple[pairwise.Events, Array]:
        """The events, and the parameter of each edge of the graph once they take the place of the lattice's edges.

        Only the states that the records can have left or stopped in, and their parents, get events. Being observed
        is laid out as one more trait, L, and departures as L more.
        """
        lattice, n = self.trellis.lattice, self.n_traits
        parameter = self.trellis.graph.parameter.astype(np.int64)
        parent, highest = np.zeros((2, lattice.n_states), np.int64)
        np.maximum.at(highest, lattice.dst, lattice.traits)
        last = lattice.traits == highest[lattice.dst]
        parent[lattice.dst[last]] = lattice.src[last]
        replaced = self.trellis.stops.stop if on_clock else lattice.n_edges
        is_gain, is_stop = parameter < lattice.n_edges, (parameter >= lattice.n_edges) & (parameter < replaced)
        edges, stopped = parameter[is_gain], parameter[is_stop] - lattice.n_edges
        needed = np.zeros(lattice.n_states, np.bool_)
        departing = lattice.find(self.departing)
        if (departing < 0).any():
            raise ValueError("a departing state is not below any record")
        new = np.r_[0, lattice.src[edges], stopped, departing]
        while len(new := new[~needed[new]]):
            needed[new] = True
            new = parent[new]
        states, row_of = lattice.states()[needed], needed.cumsum() - 1
        departs = np.zeros(states.shape, np.bool_)
        departs[row_of[departing]] = ~self.departing
        exists = np.c_[~states, np.full(len(states), on_clock), departs]
        event = exists.cumsum().reshape(exists.shape) - 1
        row, column = np.nonzero(exists)
        n_events, state = len(row), np.flatnonzero(needed)[row]
        parent_event = np.where(row == 0, n_events, event[row_of[parent[state]], column])
        effect = np.where(row == 0, self.size, self.effects.start + highest[state])
        influence = np.where(row == 0, column, highest[state]) * n + column
        factor = np.where(column < n, influence, effect if self.family.observation_effects else self.size)
        if self.family.free_start:  # to be slow to leave the first state is to be observed there, alone, sooner
            factor[event[0, n]] = self.first_wait.start
            parent_event[parent_event == event[0, n]] = n_events
        parent_event[column > n] = event[:, :n][departs]
        factor[column > n] = np.arange(self.departures.start, self.departures.stop)
        open_ = ~states if self.family.rules is None else self.family.rules.permits(states)
        allowed = np.c_[open_ & ~departs, exists[:, n], open_][exists]
        gain = np.where(departs, event[:, n + 1 :], event[:, :n])
        parameter += n_events - replaced
        parameter[is_gain] = gain[row_of[lattice.src[edges]], lattice.traits[edges]]
        parameter[is_stop] = event[row_of[stopped], n]
        indices = (part.astype(np.uint32) for part in (np.r_[0, exists.sum(axis=1).cumsum()], parent_event, factor))
        return pairwise.Events(next(indices), next(indices), next(indices), allowed.astype(float)), parameter

    @property
    def cost(self) -> int:
        """The events and edges that an evaluation visits."""
        return len(self.events.parent) + len(self.graph.dst)

    def _workspace_sizes(self) -> tuple[int, ...]:
        n_events, n_nodes = len(self.events.parent), self.trellis.n_nodes
        n_parameters = n_events + self.emissions.n_steps + len(self.trellis.error_powers)
        return self.size + 1, n_events + 1, n_parameters, n_parameters, n_nodes, n_nodes, 4, 4, self.size + 1, 2

    def workspace_bytes(self, width: int) -> int:
        return 8 * width * sum(self._workspace_sizes())

    def workspace(self, width: int = 1) -> pairwise.Workspace:
        """Scratch arrays for one x, or for `lanes.WIDTH` side by side."""
        work = pairwise.Workspace(*(lanes.zeros(n, width) for n in self._workspace_sizes()))
        lanes.columns(work.chances)[:] = self.family.noise.chances()[:, None]
        return work

    def with_own_workspace(self) -> Self:
        """The same likelihood for another thread. It shares the compiled records, and nothing that changes."""
        other = copy.copy(self)
        other._work = self.workspace()
        vars(other).pop("_in_lanes", None)
        return other

    def evaluate_into(self, work: pairwise.Workspace, x: Array, weights: Array, gradient: bool = True) -> None:
        """x is (size,) and weights (terms,), or both have a column for each lane."""
        pairwise.evaluate(self.events, self.emissions, self.graph, weights, x, work, True, gradient)

    def evaluate(self, x: Array, weights: Array) -> Evaluation:
        work = self._work
        self.evaluate_into(work, x, weights)
        return Evaluation(work.values[0], work.values[1], work.gradient[:-1])

    @cached_property
    def _in_lanes(self) -> tuple[pairwise.Workspace, pairwise.Lanes]:
        arguments = (lanes.zeros(n, lanes.WIDTH) for n in (self.size, self.trellis.n_terms))
        return self.workspace(lanes.WIDTH), pairwise.Lanes(*arguments)

    def evaluate_rows(self, x: Array, weights: Array) -> tuple[Array, Array]:
        if self.workspace_bytes(lanes.WIDTH) > _MOST_LANE_BYTES:
            return super().evaluate_rows(x, weights)
        weights, x = np.ascontiguousarray(weights), np.ascontiguousarray(x)
        return pairwise.evaluate_rows(self.events, self.emissions, self.graph, weights, x, *self._in_lanes)

    def value(self, x: Array, weights: Array) -> float:
        self.evaluate_into(self._work, x, weights, False)
        return float(self._work.values[0])

    def term_log_likelihoods(self, x: Array) -> Array:
        self.evaluate_into(self._work, x, np.zeros(self.trellis.n_terms), False)
        return self.trellis.term_log_likelihoods(self._work.f)
