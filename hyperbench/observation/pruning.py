"""Exact sums over the states of all of a forest's nodes, by Felsenstein's pruning algorithm.

A state is its key, in which trait j is bit j. `kernels.pruning` and `resolvent` have the recursions.
"""

from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
import scipy

from hyperbench import memory
from hyperbench.arrays import Array, distinct_rows
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN, HeldOutTips, Records
from hyperbench.kernels import lanes, pruning
from hyperbench.observation import resolvent
from hyperbench.observation.relaxed_clock import Paces

# On a relaxed clock with losses. A branch that needs more sweeps has lost and regained its traits dozens of times, and
# the paths that do so still more often are left out of its sum.
SWEEP_TOLERANCE, _MOST_SWEEPS = 1e-6, 300


@cache
def all_states(n_traits: int) -> Array:
    """(2^L, L): every state, in order of key."""
    return np.asarray(np.arange(1 << n_traits)[:, None] >> np.arange(n_traits) & 1, np.bool_)


@cache
def _neighbours(n_traits: int) -> Array:
    """(2^L, L): the state that a change of each trait leads to."""
    return np.asarray(np.arange(1 << n_traits)[:, None] ^ (1 << np.arange(n_traits)))


def root_log_chances(n_traits: int) -> Array:
    """(L + 1,): the log prior of a root's state, by its number of traits.

    Half of the prior is on the empty state. In the other half all numbers of traits are equally likely.
    """
    k = np.arange(n_traits + 1)
    spread = scipy.special.betaln(k + 1, n_traits - k + 1)
    return np.asarray(np.logaddexp(spread, np.where(k == 0, 0, -np.inf)) - np.log(2))


def recording_chances(error_rates: Array) -> Array:
    """[trait, recorded value, true value], from (2, L) error rates. The last recorded value is `UNKNOWN`."""
    fp, fn = error_rates
    return np.stack([1 - fp, fn, fp, 1 - fn, *np.ones((2, len(fp)))], axis=1).reshape(-1, 3, 2)


def emissions_of(patterns: Array, error_rates: Array) -> Array:
    """(patterns, 2^L): the chance that each state is recorded as each pattern."""
    table = np.ones((len(patterns), 1))
    for chances, column in zip(recording_chances(error_rates), patterns.T, strict=True):
        table = (chances[column][:, :, None] * table[:, None]).reshape(len(patterns), -1)
    return table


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
    seen: (patterns, 2^L), how many nodes with each pattern were truly in each state.
    onset_slope: the derivative of the log-likelihood by the log of `onset`.
    pace_slopes: on a relaxed clock (2, nodes), that by each branch's log mean and by its log odds of moving.
    sampled_slopes: (2^L,), that by the log of `sampled`.
    """

    log_likelihoods: Array
    time: Array
    changes: Array
    seen: Array
    onset_slope: float
    pace_slopes: Array
    sampled_slopes: Array


class Pruning:
    """A forest, compiled for sums under any rates. `patterns` are the distinct rows of `forest.states`.

    chosen: on a relaxed clock, each recorded tip is conditioned on having been sampled, given its parent's state. To
        that end it gets a twin, whose record is only that, and whose likelihood divides its parent's.

    `tolerance` is that of `resolvent.Generator`. Set to 0, it has each branch repeat its last number of sweeps.

    The methods take:
    rates: (2^L, L), at which each trait changes in each state.
    emissions: (patterns, 2^L).
    start: (2^L,), the distribution of a root's state.
    onset: if not None, a root comes an exponential time after `start`, with this mean.
    paces: those of a relaxed clock, or None for the strict one.
    sampled: (2^L,), if tips are `chosen`: the chance that a tip in each state is, up to a factor.
    """

    def __init__(self, forest: Forest, chosen: bool = False) -> None:
        self.forest, self.n_states = forest, 1 << forest.n_traits
        first, self._pattern_of = distinct_rows(forest.states)
        self.patterns = forest.states[first]
        self._recorded = np.flatnonzero((forest.states != UNKNOWN).any(axis=1))
        self._is_record = (self.patterns != UNKNOWN).any(axis=1)
        # The node whose branch each of the kernel's nodes has: the forest's own, and then the twins.
        self._branch_of = np.r_[np.arange(len(forest.parents)), self._recorded[: None if chosen else 0]]
        self._width = max(forest.n_traits, pruning.LANE_TRAITS)
        self._n_rows, n_nodes = (1 << self._width) // lanes.WIDTH, len(self._branch_of)
        memory.require(8 * self.n_states * (n_nodes + 4 * len(first)), f"the states of its {n_nodes:,} nodes")
        self._nodes = lanes.zeros(n_nodes * self._n_rows, lanes.WIDTH)
        self._partial_sums = self._moved = lanes.zeros(0, lanes.WIDTH)
        self.tolerance, self._sweeps = SWEEP_TOLERANCE, np.zeros((2, n_nodes), np.int64)
        self._flow = lanes.zeros(3 * self._n_rows, lanes.WIDTH)

    @property
    def posteriors(self) -> Array:
        """(nodes, 2^L), after `expect`. The next sum overwrites it."""
        return self._by_state(self._nodes)[: len(self.forest.parents)]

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
        n, states, upward = rates.shape[1], all_states(rates.shape[1]), resolvent.rows_upward(self._n_rows)
        leaving, (gains, losses) = rates.sum(axis=1), (2 * (rates * has).mean(axis=0) for has in (~states, states))
        turnover = float((2 * gains * losses / np.maximum(gains + losses, 1e-300)).sum())
        sweeps = self._width, turnover, self.tolerance, _MOST_SWEEPS if losses.any() else 1
        moves, arrivals = self._table(rates, leaving), self._table(rates[_neighbours(n), np.arange(n)], leaving)
        return (
            resolvent.Generator(moves, upward[::-1].copy(), *sweeps),
            resolvent.Generator(arrivals, upward, *sweeps),
        )

    def _after_onset(self, generator: resolvent.Generator, onset: float, vector: Array) -> Array:
        """(I - onset · Q)⁻¹ vector. It is done once for all the trees, so it may take many more sweeps."""
        if generator.most_sweeps > 1:
            generator = generator._replace(tolerance=1e-13, most_sweeps=100_000)
        rows = self._rows(np.array([vector, vector]))
        resolvent.solve(generator, onset, rows, 0, rows, self._n_rows, self._n_rows - 1, 0)
        return self._by_state(rows)[1]

    @cached_property
    def _shared_traits(self) -> Array:
        """For each node, the key of the traits that no record at or below it lacks."""
        keys = ((self.forest.states != 0) @ (1 << np.arange(self.forest.n_traits))).tolist()
        for node, parent in reversed(list(enumerate(self.forest.parents.tolist()))):
            if parent >= 0:
                keys[parent] &= keys[node]
        return np.array(keys)

    def _upward_relaxed(self, rates: Array, emissions: Array, paces: Paces, sampled: Array | None) -> Array:
        forest, (moves, self._arrivals) = self.forest, self._generators(rates)
        if len(self._moved) < len(self._nodes):
            memory.require(self._nodes.nbytes, f"the states of its {len(forest.parents):,} nodes")
            self._moved = lanes.zeros(len(self._nodes), lanes.WIDTH)
        # If no trait is ever lost or missed, a node can have only what all the tips below it have.
        missed = (self.patterns == 0) @ (1 << np.arange(forest.n_traits))
        nested = moves.most_sweeps == 1 and not emissions[missed[:, None] & np.arange(self.n_states) > 0].any()
        possible = self._shared_traits >> pruning.LANE_TRAITS if nested else np.full(len(forest.parents), -1)
        n_twins, at = len(self._branch_of) - len(forest.parents), self._branch_of
        patterns = np.pad(self._pattern_of, (0, n_twins), constant_values=len(emissions))
        self._paced = resolvent.Branches(
            forest.parents[at],
            paces.moving[at],
            paces.means[at],
            patterns,
            forest.crowded[at],
            np.pad(possible, (0, n_twins), constant_values=-1),
            len(forest.parents),
            self._sweeps,
        )
        if sampled is not None:
            emissions = np.vstack([emissions * np.where(self._is_record[:, None], sampled, 1), sampled])
        return resolvent.upward(self._paced, moves, self._rows(emissions), self._nodes, self._moved, self._flow)

    def _upward_strict(self, rates: Array, emissions: Array) -> Array:
        leaving = rates.sum(axis=1)
        self._uniform_rate = uniform_rate = max(leaving.max(), 1e-9 / self.forest.typical)
        forest = self.forest
        self._branches = pruning.Branches(
            forest.parents, forest.lengths * uniform_rate, self._pattern_of, forest.crowded
        )
        n_terms = pruning.most_terms(self._branches.spans.max(), self._width)
        if len(self._partial_sums) < n_terms * self._n_rows:
            memory.require(8 * self.n_states * n_terms, "its longest branch")
            self._partial_sums = lanes.zeros(n_terms * self._n_rows, lanes.WIDTH)
        self._work = pruning.Workspace(self._nodes, self._partial_sums, self._flow, np.zeros(n_terms))
        self._staying = 1 - leaving / uniform_rate
        self._moves = self._table(rates / uniform_rate, self._staying)
        return pruning.upward(self._branches, self._moves, self._width, self._rows(emissions), self._work)

    def _upward(self, rates: Array, emissions: Array, paces: Paces | None, sampled: Array | None) -> Array:
        """The log of the factor that each root's vector lacks."""
        if paces is None:
            return self._upward_strict(rates, emissions)[self.forest.roots]
        return self._upward_relaxed(rates, emissions, paces, sampled)[self.forest.roots]

    def _downward(self, rates: Array, n_patterns: int, relaxed: bool) -> tuple[Array, Array, Array]:
        """The gradient by Q, as [state arrived at, trait that changed or -1 for none];
        `seen`, with a last row for the twins; and `pace_slopes`."""
        gradient, seen = (lanes.zeros(n * self._n_rows, lanes.WIDTH) for n in (self._width + 1, n_patterns + 1))
        if relaxed:
            slopes = resolvent.downward(
                self._paced, self._arrivals, self._nodes, self._moved, self._flow, gradient, seen
            )
            slopes = np.array([np.bincount(self._branch_of, row) for row in slopes])
        else:
            n, slopes = rates.shape[1], np.zeros((2, 0))
            arrivals = self._table(rates[_neighbours(n), np.arange(n)] / self._uniform_rate, self._staying)
            pruning.downward(self._branches, self._moves, arrivals, self._width, self._work, gradient, seen)
            gradient /= self._uniform_rate
        gradient = gradient.reshape(self._n_rows, -1, lanes.WIDTH).swapaxes(1, 2).reshape(-1, self._width + 1)
        return gradient[: self.n_states], self._by_state(seen), slopes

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
        log_scales = self._upward(rates, emissions, paces, sampled)
        if onset is not None:
            start = self._after_onset(self._generators(rates)[1], onset, start)
        with np.errstate(divide="ignore"):
            return np.asarray(log_scales + np.log(self.posteriors[self.forest.roots] @ start))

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
        log_scales, roots, n = self._upward(rates, emissions, paces, sampled), self.forest.roots, rates.shape[1]
        neighbours, traits = _neighbours(n), np.arange(n)
        if onset is not None:
            moves, arrivals = self._generators(rates)
            start = self._after_onset(arrivals, onset, start)
        chances = self.posteriors[roots] @ start
        below = self.posteriors[roots] * (weights / np.where(chances > 0, chances, np.inf))[:, None]
        self.posteriors[roots] = below * start
        gradient, seen, pace_slopes = self._downward(rates, len(emissions), paces is not None)
        time, changes, onset_slope = gradient[:, -1], rates * gradient[neighbours, traits], 0.0
        if onset is not None:
            ahead = onset * self._after_onset(moves, onset, below.sum(axis=0))
            earlier = start[:, None] * rates * ahead[neighbours]
            onset_slope = earlier.sum() - (start * ahead) @ rates.sum(axis=1)
            time, changes = time + start * ahead, changes + earlier
        slopes = onset_slope, pace_slopes, self._is_record @ seen[:-1] - seen[-1]
        with np.errstate(divide="ignore"):
            return Expectations(log_scales + np.log(chances), time, changes, seen[:-1], *slopes)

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
