"""Exact sums over the states of all of a forest's nodes, by Felsenstein's pruning algorithm.

A state is its key, in which trait j is bit j. `kernels.pruning` and `resolvent` have the recursions.
"""

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from hyperbench import memory, parallel
from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN, HeldOutTips, Records
from hyperbench.kernels import lanes, pruning
from hyperbench.observation import resolvent
from hyperbench.observation.relaxed_clock import Paces

# On a relaxed clock with losses. A branch that needs more sweeps has lost and regained its traits dozens of times, and
# the paths that do so still more often are left out of its sum.
SWEEP_TOLERANCE, _MOST_SWEEPS = 1e-6, 300
# A forest is summed in parts, which threads share. A part has at least so many rows, which take about a millisecond.
_ROWS_OF_A_PART, _MOST_PARTS = 12_000, 4


@cache
def all_states(n_traits: int) -> Array:
    """(2^L, L): every state, in order of key."""
    return np.asarray(np.arange(1 << n_traits)[:, None] >> np.arange(n_traits) & 1, np.bool_)


@cache
def _neighbours(n_traits: int) -> Array:
    """(2^L, L): the state that a change of each trait leads to."""
    return np.asarray(np.arange(1 << n_traits)[:, None] ^ (1 << np.arange(n_traits)))


@cache
def _neighbours_cells(n_traits: int) -> Array:
    return np.asarray(_neighbours(n_traits) * n_traits + np.arange(n_traits))


def _arriving(table: Array) -> Array:
    """(2^L, L): for each state and trait, the entry of the state that differs in that trait."""
    return np.asarray(table.take(_neighbours_cells(table.shape[1])))


@cache
def root_log_chances(n_traits: int) -> Array:
    """(L + 1,): the log prior of a root's state, by its number of traits.

    Half of the prior is on the empty state. In the other half all numbers of traits are equally likely.
    """
    spread = -np.array([math.log((n_traits + 1) * math.comb(n_traits, k)) for k in range(n_traits + 1)])
    spread[0] = np.logaddexp(spread[0], 0)
    return np.asarray(spread - np.log(2))


def recording_chances(error_rates: Array) -> Array:
    """[trait, recorded value, true value], from (2, L) error rates. The last recorded value is `UNKNOWN`."""
    (fp, fn), either = error_rates, np.ones(error_rates.shape[1])
    return np.array([1 - fp, fn, fp, 1 - fn, either, either]).T.reshape(-1, 3, 2)


def emissions_of(patterns: Array, error_rates: Array) -> Array:
    """(patterns, 2^L): the chance that each state is recorded as each pattern."""
    table = np.ones((1, len(patterns)))  # with the patterns last, so that numpy's inner loops are long
    for chances in recording_chances(error_rates)[np.arange(patterns.shape[1]), patterns].transpose(1, 2, 0):
        table = (chances[:, None] * table).reshape(-1, len(patterns))
    return table.T


def count_emissions(error_rates: Array) -> Array:
    """(L + 1, 2^L): the chance that each state is recorded with each number of traits."""
    n = error_rates.shape[1]
    table = np.eye(n + 1, 1).repeat(1 << n, axis=1)
    for ones in np.where(all_states(n), 1 - error_rates[1], error_rates[0]).T:
        table = table * (1 - ones) + np.roll(table, 1, axis=0) * ones
    return table


class Expectations(NamedTuple):
    """What is expected to have happened, given the records. Each tree counts by its weight.

    time: (2^L,), spent in each state. changes: (2^L, L), how often each trait changed there.
    seen: (patterns, 2^L), how many recorded nodes with each pattern were truly in each state.
    onset_slope: the derivative of the log-likelihood by the log of `onset`.
    pace_slopes: on a relaxed clock (2, nodes), that by each branch's log mean and by its log odds of moving.
    passed_over: (2^L,), how many tips were not sampled, in each state. Their histories count in `time` and `changes`.
    """

    log_likelihoods: Array
    time: Array
    changes: Array
    seen: Array
    onset_slope: float
    pace_slopes: Array
    passed_over: Array


class _Part:
    """Nodes that one thread sums over, in order, with its own scratch space.

    begun: those whose vectors it sets up. passed: those whose branches it takes.
    """

    def __init__(self, begun: Array, passed: Array, n_rows: int) -> None:
        self.begun, self.passed = np.flatnonzero(begun), np.flatnonzero(passed)
        self.work = pruning.Workspace(lanes.zeros(0, lanes.WIDTH), lanes.zeros(4 * n_rows, lanes.WIDTH), np.zeros(0))


def _parts(parents: Array, n_rows: int) -> tuple[_Part, list[_Part]]:
    """The trunk, and groups of clades that are about equal in size. The branch above a clade belongs to the trunk."""
    n_parts, everything = min(len(parents) * n_rows // _ROWS_OF_A_PART, _MOST_PARTS) // 2 * 2, parents > -2
    if not n_parts:
        return _Part(everything, everything, n_rows), []
    above, sizes = parents.tolist(), [1] * (len(parents) + 1)
    for node in range(len(above) - 1, -1, -1):
        sizes[above[node]] += sizes[node]
    in_trunk = np.array(sizes) > len(parents) / (8 * n_parts)  # its last entry stands for the parent of the roots
    is_head = in_trunk[parents] & ~in_trunk[:-1]
    owners = ((np.cumsum(sizes[:-1] * is_head) - 1) * n_parts // len(parents)).tolist()
    for node in np.flatnonzero(~in_trunk[parents]).tolist():
        owners[node] = owners[above[node]]
    members = [np.equal(owners, number) & ~in_trunk[:-1] for number in range(n_parts)]
    return _Part(in_trunk[:-1], in_trunk[parents], n_rows), [_Part(part, part & ~is_head, n_rows) for part in members]


class _Passes(NamedTuple):
    """The kernels of one kind of clock, given the rates. The downward one adds to the gradient by Q / `unit`.

    slopes: what it leaves for `Expectations.pace_slopes`, with the twins apart.
    """

    upward: Callable[[_Part], None]
    downward: Callable[[_Part, Array], None]
    unit: float
    slopes: Array


class Pruning:
    """A forest, compiled for sums under any rates. `patterns` are the distinct rows of `forest.states`.

    chosen: on a relaxed clock, each recorded tip is conditioned on having been sampled, given its parent's state. To
        that end it gets a twin, whose record is that it was passed over.

    `tolerance` is that of `resolvent.Generator`. Set to 0, it has each branch repeat its last number of sweeps.

    The methods take:
    rates: (2^L, L), at which each trait changes in each state.
    emissions: (patterns, 2^L).
    start: (2^L,), the distribution of a root's state.
    onset: if not None, a root comes an exponential time after `start`, with this mean.
    paces: those of a relaxed clock, or None for the strict one.
    sampled: (2^L,), if tips are `chosen`: the chance that a tip in each state is.
    """

    def __init__(self, forest: Forest, chosen: bool = False) -> None:
        self.forest, self.n_states = forest, 1 << forest.n_traits
        first, self._pattern_of = distinct_rows(forest.states)
        self.patterns = forest.states[first]
        self._recorded = np.flatnonzero((forest.states != UNKNOWN).any(axis=1))
        self.is_record = (self.patterns != UNKNOWN).any(axis=1)
        # The node whose branch each of the kernel's nodes has: the forest's own, and then the twins.
        at = self._branch_of = np.r_[np.arange(len(forest.parents)), self._recorded[: None if chosen else 0]]
        self._seen = np.r_[self._recorded, np.arange(len(forest.parents), len(at))]
        self._width = max(forest.n_traits, pruning.LANE_TRAITS)
        n_rows = self._n_rows = (1 << self._width) // lanes.WIDTH
        memory.require(9 * self.n_states * (len(at) + 4 * len(first)), f"the states of its {len(at):,} nodes")
        self._nodes = self._whole = pruning.Nodes(
            forest.parents[at],
            np.pad(self._pattern_of, (0, len(at) - len(forest.parents)), constant_values=len(first)),
            forest.crowded[at],
            # Neighbours in this order are independent, so the processor overlaps them.
            np.array(sorted(range(n_rows), key=int.bit_count)),
            np.zeros(len(at), np.int64),
            np.full(len(at), n_rows),
            lanes.zeros(len(at) * n_rows, lanes.WIDTH),
            np.zeros(len(at)),
            np.full((len(at), n_rows), np.inf, np.float32),
        )
        self._trunk, self._clades = _parts(self._nodes.parents, n_rows)
        self._moved = lanes.zeros(0, lanes.WIDTH)
        self.tolerance, self._sweeps = SWEEP_TOLERANCE, np.zeros((2, len(at)), np.int64)

    @property
    def posteriors(self) -> Array:
        """(nodes, 2^L), after `expect`. The next sum overwrites it."""
        return self._by_state(self._nodes.vectors)[: len(self.forest.parents)]

    @property
    def is_worth_narrowing(self) -> bool:
        return self._n_rows >= 8 and self._nodes.visits.size >= _ROWS_OF_A_PART

    def narrow(self, visits: float) -> None:
        """After `expect` on all states: until `widen`, each branch goes without the states that are least likely on it.

        All of those together are expected to be visited at most so often, which about bounds the nats that are lost.
        """
        whole = self._whole
        ascending = np.sort(whole.visits, axis=None)
        least = ascending[np.searchsorted(ascending.cumsum(dtype=np.float64), visits)]
        nodes, places = np.nonzero(whole.visits[:, whole.rows] >= least)
        stop = np.bincount(nodes, minlength=len(whole.parents)).cumsum()
        self._nodes = whole._replace(rows=whole.rows[places], first=np.r_[0, stop[:-1]], stop=stop)
        whole.vectors[:] = 0

    def widen(self) -> None:
        self._nodes = self._whole

    def _by_state(self, rows: Array) -> Array:
        return rows.reshape(-1, 1 << self._width)[:, : self.n_states]

    def _table(self, changing: Array, staying: Array) -> Array:
        """In the kernel's layout, where traits that never change make up the three that it needs."""
        padded = np.zeros((1 << self._width, self._width + 1))
        padded[: self.n_states, : changing.shape[1]], padded[: self.n_states, -1] = changing, staying
        table = lanes.zeros(self._n_rows * (self._width + 1), lanes.WIDTH)
        table.reshape(self._n_rows, -1, lanes.WIDTH)[:] = padded.reshape(self._n_rows, lanes.WIDTH, -1).swapaxes(1, 2)
        return table

    def _rows(self, vectors: Array) -> Array:
        """(n, 2^L) in the kernel's layout."""
        rows = lanes.zeros(len(vectors) * self._n_rows, lanes.WIDTH)
        self._by_state(rows)[:] = vectors
        return rows

    def _generators(self, rates: Array) -> tuple[resolvent.Generator, resolvent.Generator]:
        """Q and its transpose, for an exponential time."""
        states = all_states(rates.shape[1])
        leaving, losses = rates.sum(axis=1), np.einsum("sj,sj->j", rates, states) * 2 / len(rates)
        gains = np.einsum("sj,sj->j", rates, ~states) * 2 / len(rates)
        turnover = float((2 * gains * losses / np.maximum(gains + losses, 1e-300)).sum())
        sweeps = self._width, turnover, self.tolerance, _MOST_SWEEPS if losses.any() else 1
        moves, arrivals = self._table(rates, leaving), self._table(_arriving(rates), leaving)
        return resolvent.Generator(moves, True, *sweeps), resolvent.Generator(arrivals, False, *sweeps)

    def _after_onset(self, generator: resolvent.Generator, onset: float, vector: Array) -> Array:
        """(I - onset · Q)⁻¹ vector. It is done once for all the trees, so it may take many more sweeps."""
        if generator.most_sweeps > 1:
            generator = generator._replace(tolerance=1e-13, most_sweeps=100_000)
        given, result = self._rows(vector[None]), lanes.zeros(self._n_rows, lanes.WIDTH)
        resolvent.solve(generator, onset, given, 0, result, self._whole.rows, 0)
        return np.asarray(self._by_state(result)[0])

    def _relaxed(self, paces: Paces) -> _Passes:
        at, slopes, (moves, arrivals) = self._branch_of, np.zeros((2, len(self._branch_of))), self._resolvents
        if len(self._moved) < len(self._nodes.vectors):
            memory.require(self._nodes.vectors.nbytes, f"the states of its {len(self.forest.parents):,} nodes")
            self._moved = lanes.zeros(len(self._nodes.vectors), lanes.WIDTH)
        branches = resolvent.Branches(paces.moving[at], paces.means[at], len(self.forest.parents), self._sweeps)
        nodes, moved = self._nodes, self._moved
        return _Passes(
            lambda part: resolvent.upward(nodes, part.passed, branches, moves, moved, part.work.flow),
            lambda part, sums: resolvent.downward(
                nodes, part.passed, branches, arrivals, moved, slopes, part.work.flow, sums
            ),
            1.0,
            slopes,
        )

    def _strict(self, rates: Array) -> _Passes:
        leaving, nodes, width = rates.sum(axis=1), self._nodes, self._width
        uniform_rate = max(leaving.max(), 1e-9 / self.forest.typical)
        spans, staying = self.forest.lengths * uniform_rate, 1 - leaving / uniform_rate
        if len(self._trunk.work.poisson) < (n_terms := pruning.most_terms(spans.max(), width)):
            memory.require(8 * self.n_states * n_terms * (len(self._clades) + 1), "its longest branch")
            for part in (self._trunk, *self._clades):
                sums = lanes.zeros(n_terms * self._n_rows, lanes.WIDTH)
                part.work = part.work._replace(partial_sums=sums, poisson=np.zeros(n_terms))
        moves, arrivals = (self._table(table / uniform_rate, staying) for table in (rates, _arriving(rates)))
        return _Passes(
            lambda part: pruning.upward(nodes, part.passed, spans, moves, width, part.work),
            lambda part, sums: pruning.downward(nodes, part.passed, spans, moves, arrivals, width, part.work, sums),
            uniform_rate,
            np.zeros((2, 0)),
        )

    def _upward(
        self,
        rates: Array,
        emissions: Array,
        start: Array,
        onset: float | None,
        paces: Paces | None,
        sampled: Array | None,
    ) -> tuple[_Passes, Array]:
        """The passes under these rates, and the distribution of a root's state."""
        if paces is not None or onset is not None:
            self._resolvents = self._generators(rates)
        if sampled is not None:
            emissions = np.vstack([emissions * np.where(self.is_record[:, None], sampled, 1), 1 - sampled])
        passes, rows = self._strict(rates) if paces is None else self._relaxed(paces), self._rows(emissions)

        def through(part: _Part) -> None:
            pruning.begin(self._nodes, part.begun, rows)
            passes.upward(part)

        parallel.map(through, self._clades)
        through(self._trunk)
        return passes, start if onset is None else self._after_onset(self._resolvents[1], onset, start)

    def _downward(self, passes: _Passes) -> tuple[Array, Array]:
        """The gradient by Q, as [state arrived at, trait that changed or -1 for none]; `seen`, and last the twins'."""

        def through(part: _Part) -> Array:
            passes.downward(part, sums := lanes.zeros((self._width + 1) * self._n_rows, lanes.WIDTH))
            return sums

        gradient = sum([through(self._trunk), *parallel.map(through, self._clades)]) / passes.unit
        seen = lanes.zeros((len(self.patterns) + 1) * self._n_rows, lanes.WIDTH)
        pruning.add_by_pattern(self._nodes, self._seen, seen)
        gradient = np.reshape(gradient, (self._n_rows, -1, lanes.WIDTH)).swapaxes(1, 2).reshape(-1, self._width + 1)
        return gradient[: self.n_states], self._by_state(seen)

    def log_likelihoods(
        self,
        rates: Array,
        emissions: Array,
        start: Array,
        onset: float | None,
        paces: Paces | None = None,
        sampled: Array | None = None,
    ) -> Array:
        """The log-likelihood of each tree."""
        start, roots = self._upward(rates, emissions, start, onset, paces, sampled)[1], self.forest.roots
        with np.errstate(divide="ignore"):
            return np.asarray(self._nodes.log_scales[roots] + np.log(self.posteriors[roots] @ start))

    def expect(
        self,
        rates: Array,
        emissions: Array,
        start: Array,
        onset: float | None,
        weights: Array,
        paces: Paces | None = None,
        sampled: Array | None = None,
    ) -> Expectations:
        """The expected sufficient statistics, from an upward and a downward pass. `weights` has one for each tree."""
        (passes, start), roots = self._upward(rates, emissions, start, onset, paces, sampled), self.forest.roots
        log_scales, neighbours = self._nodes.log_scales[roots], _neighbours(rates.shape[1])
        chances = self.posteriors[roots] @ start
        below = self.posteriors[roots] * (weights / np.where(chances > 0, chances, np.inf))[:, None]
        self.posteriors[roots] = below * start
        gradient, seen = self._downward(passes)
        time, changes, onset_slope = gradient[:, -1], rates * _arriving(gradient[:, : rates.shape[1]]), 0.0
        if onset is not None:
            ahead = onset * self._after_onset(self._resolvents[0], onset, below.sum(axis=0))
            earlier = start[:, None] * rates * ahead[neighbours]
            onset_slope = earlier.sum() - (start * ahead) @ rates.sum(axis=1)
            time, changes = time + start * ahead, changes + earlier
        pace_slopes = np.array([np.bincount(self._branch_of[: len(row)], row) for row in passes.slopes])
        with np.errstate(divide="ignore"):
            return Expectations(
                log_scales + np.log(chances), time, changes, seen[:-1], onset_slope, pace_slopes, seen[-1]
            )

    def leave_one_out(self, emissions: Array) -> Array:
        """After `expect`: the log probability of each recorded node's record, given all the others.

        It is the harmonic mean of the record's emissions under the node's posterior, so none of them may be 0.
        """
        nodes = self._recorded
        return np.asarray(-np.log((self.posteriors[nodes] / emissions[self._pattern_of[nodes]]).sum(axis=1)))


def _tip_score(values: Array, fitting: Array, every: Array) -> float:
    """The log probability of a held-out tip's new traits, given how many there are.

    With unknown values every number of new traits is equally likely, as it is for a method on pairs.
    fitting, every: by the number of new traits, the chance of a record that fits the tip's values, and of any record.
    """
    total = np.divide(fitting, every, out=np.zeros(len(every)), where=every > 0).sum()
    with np.errstate(divide="ignore"):
        return float(np.log(total / len(every) if (values == UNKNOWN).any() else total))


def scores_from_joint(tips: Records, true: Array, error_rates: Array) -> Array:
    """Held-out tips' scores, from the (tips, 2^L) distributions of their true states."""
    states, recorded, scores = all_states(tips.n_traits), true, []
    for j, chances in enumerate(recording_chances(error_rates)):
        recorded = (chances[:2] @ recorded.reshape(-1, 2, 1 << j)).reshape(true.shape)
    for row, lacking, chances in zip(tips.states, ~tips.starts(), recorded, strict=True):
        values, new = row[lacking], states[:, lacking]
        fits, counts = ((new == values) | (values == UNKNOWN)).all(axis=1), new.sum(axis=1)
        scores.append(_tip_score(values, np.bincount(counts, chances * fits), np.bincount(counts, chances)))
    return np.array(scores)


def scores_from_marginals(tips: HeldOutTips, recorded: Array) -> Array:
    """Held-out tips' scores, from the (tips, L) chances that each trait is recorded, taken as independent."""
    scores = []
    for row, lacking, chances in zip(tips.states, ~tips.starts(), recorded, strict=True):
        values, either = row[lacking], np.column_stack([1 - chances, chances])[lacking]
        fitting = either * np.column_stack([values != 1, values != 0])
        scores.append(_tip_score(values, reduce(np.convolve, fitting), reduce(np.convolve, either)))
    return np.array(scores)
