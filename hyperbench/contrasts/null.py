"""The null distribution of a contrast, by the parametric bootstrap.

The records are simulated again from posterior draws of one fit to all the groups, so all groups are alike. Each draw
is simulated whole, with its constraints, departures, losses, errors and relaxed clock. What may differ between groups
is how far they have progressed, and that is fitted to each group here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from typing import NamedTuple, cast

import numpy as np
import scipy

from hyperbench.arrays import Array, choose, distinct_rows, evenly, groups
from hyperbench.contrasts.same_order import Changes, changes_of
from hyperbench.data.forest import Forest
from hyperbench.data.records import UNKNOWN, Phylogeny, Records, Series
from hyperbench.kernels.compile import kernel
from hyperbench.kernels.rates import log_rates
from hyperbench.models.dynamics import Chain
from hyperbench.observation.pruning import recording_chances
from hyperbench.observation.tree import OnTree
from hyperbench.simulation import Branches, Simulator


@dataclass(frozen=True)
class NullSettings:
    """The constants of the null distribution. tests/benchmarks/test_contrast.py checks the level and power they give.

    n_simulations: under each sampling, so that the least p-value is 0.001.
    n_draws: from the pooled fit, among which the simulations are shared.
    series_draws: the same for series with losses, whose null differs far more between draws. With 20, a p-value of
        0.08 ran from 0.03 up with the seed.
    pace_rounds: in which paces are fitted. They leave about 1% of the first error, where a count grows as pace^0.4.
    most_pace: no pace is further from 1 than this factor, which bounds the cost where a count cannot be matched.
    unequal_paces: series are fitted again if two groups differ by this factor in their paces of gain. It is a round
        figure, meant to spare a second fit where the paces differ only by chance.
    weibull_shapes: those that a group's times may have. 1 is exponential, and 5 is nearly a fixed time.
    timed_rows, fewest_timed: the groups' times are learned from so many rows in all, and from at least so many each.
    timed_paths, fewest_paths: the distinct ones share so many simulated paths, and each gets at least so many.
    deep_share: a node with more than this share of a tree's tips below it keeps its state.
    least_chance: of a change or an error in a reconstruction, so that any tips are possible.
    """

    n_simulations: int = 999
    n_draws: int = 20
    series_draws: int = 100
    pace_rounds: int = 10
    most_pace: float = 30.0
    unequal_paces: float = 1.3
    weibull_shapes: tuple[float, ...] = (0.5, 0.7, 1, 1.5, 2.5, 5)
    timed_rows: int = 4000
    fewest_timed: int = 30
    timed_paths: int = 4000
    fewest_paths: int = 16
    deep_share: float = 0.1
    least_chance: float = 1e-6


SETTINGS = NullSettings()
SHARED = -1  # the group of a node whose tips are not all in one

# From paces and a generator, for how long each row or node of one dataset is simulated.
Timing = Callable[[Array, np.random.Generator], Branches]


class Draw(NamedTuple):
    """One draw from the pooled fit, with the groups' paces under it."""

    simulator: Simulator
    timing: Timing
    paces: Array


class Null(ABC):
    """Datasets like the observed one, in which all groups are alike.

    A *pace* is a factor on some of a group's rates or times. Each pace goes with one count, such as that of the group's
    gains, and is fitted for each draw so that simulations have the observed count (the method of simulated moments).

    records: those of all the groups. group: that of each record or tip, counted from 0.
    draws: from the posterior of a fit to all of them.
    """

    samplings: tuple[str, ...] = (OnTree.sampling,)  # the ways in which the records may have been taken
    n_draws = SETTINGS.n_draws
    # For each row or node that is simulated: its group, and its state at the start if it has no parent.
    _branch_group: Array
    _starts: Array

    def __init__(self, records: Records, group: Array, draws: Sequence[Chain]) -> None:
        self.records, self.group, self.draws = records, group, draws
        self.states = records.states  # the observed dataset, in the form that `dataset` gives
        self._paced: dict[str, list[Draw]] = {}

    def changes(self, states: Array) -> Changes:
        return changes_of(replace(self.records, states=states), self.group)

    @abstractmethod
    def counts(self, states: Array) -> Array:
        """What the paces are fitted to. It has their shape, and each count rises with its own pace."""

    @cached_property
    def _observed_counts(self) -> Array:
        return self.counts(self.states)

    @abstractmethod
    def timing(self, simulator: Simulator, sampling: str, rng: np.random.Generator) -> Timing:
        """What times the datasets of one draw."""

    def dataset(self, simulator: Simulator, branches: Branches, rng: np.random.Generator) -> Array:
        """The recorded rows, or the reconstructed nodes of a tree."""
        return simulator.recorded(simulator.evolve(branches, self._starts, rng).states, self.states, rng)

    def simulators(self, sampling: str) -> list[Simulator]:
        """Of the draws that were fitted under this sampling, or of any draws if none were."""
        draws = [draw for draw in self.draws if draw.observation.sampling == sampling] or self.draws
        return [Simulator(draws[k % len(draws)]) for k in evenly(max(len(draws), self.n_draws), self.n_draws)]

    def paces(self, simulator: Simulator, timing: Timing, rng: np.random.Generator) -> Array:
        """One draw of the paces, from about their sampling distribution.

        Each round multiplies a pace by the ratio of its target count to a simulated one. Halfway, the targets are moved
        by the noise that two simulations show. Without that uncertainty in the null, the test rejects too often.
        """

        def count(paces: Array) -> Array:
            return 1 + self.counts(self.dataset(simulator, timing(paces, rng), rng))

        targets = 1 + self._observed_counts
        paces = np.ones(targets.shape)
        for round_ in range(SETTINGS.pace_rounds):
            simulated = count(paces)
            if round_ == SETTINGS.pace_rounds // 2:
                targets = targets * (simulated / count(paces)) ** 0.5**0.5
            paces = (paces * targets / simulated).clip(1 / SETTINGS.most_pace, SETTINGS.most_pace)
        return paces

    def retimed(self, rng: np.random.Generator) -> Records | None:
        """The records with all groups on one scale of time, if the draws should come from a fit to those instead."""
        return None

    def redraw(self, draws: Sequence[Chain]) -> None:
        """Go on with the draws of a fit to the `retimed` records."""
        self.draws, self._paced = draws, {}

    def paced(self, sampling: str, rng: np.random.Generator) -> list[Draw]:
        """The draws with their paces, which are fitted once."""
        if sampling not in self._paced:
            timed = [(simulator, self.timing(simulator, sampling, rng)) for simulator in self.simulators(sampling)]
            self._paced[sampling] = [Draw(*draw, self.paces(*draw, rng)) for draw in timed]
        return self._paced[sampling]

    def _draws_without_end(self, sampling: str, rng: np.random.Generator) -> Iterator[Draw]:
        """A long run fits the paces afresh now and then, so that their noise averages out too."""
        draws = self.paced(sampling, rng)
        while True:
            yield from islice(cycle(draws), SETTINGS.n_simulations)
            draws = [Draw(simulator, timing, self.paces(simulator, timing, rng)) for simulator, timing, _ in draws]

    def simulate(self, sampling: str, rng: np.random.Generator, log_factors: Array | None = None) -> Iterator[Changes]:
        """Datasets without end.

        log_factors: (groups, L), on each group's rate of gaining each trait. It is read anew for each dataset.
        """
        for simulator, timing, paces in self._draws_without_end(sampling, rng):
            branches = timing(paces, rng)
            if log_factors is not None:
                factors = np.exp(np.r_[log_factors, np.zeros((1, log_factors.shape[1]))])  # the last is for `SHARED`
                branches = branches._replace(gain_paces=factors[self._branch_group])
            yield self.changes(self.dataset(simulator, branches, rng))


def null_of(records: Records, group: Array, draws: Sequence[Chain]) -> Null:
    """The null that suits the records, and the model that was fitted to them."""
    if isinstance(records, Phylogeny):
        return TreeNull(records, group, draws)
    return (SeriesNull if isinstance(draws[0].observation, OnTree) else PathNull)(records, group, draws)


_LOG_TIMES = np.arange(-12, 12.1, 0.125)  # in units of the wait for a first trait
_LOG_SCALES = _LOG_TIMES[::2]


class PathNull(Null):
    """Snapshots, pairs and series that were fitted without losses. Each row keeps its start and its unknown values.

    By step a row also keeps its number of gains. On a clock it runs for a Weibull time, whose distribution is fitted to
    its group's numbers of gains: even at one number of traits, a later time shows more of the states that last long.

    With errors, neither is known. So a visit then starts from the true state that was simulated for the visit before,
    and paces scale the numbers of gains or the times. There is one for each *stratum*: a group's rows that start with
    traits, or those that start with none, since the time to a first visit is not that between two.
    """

    samplings = ("step", "clock")

    def __init__(self, records: Records, group: Array, draws: Sequence[Chain]) -> None:
        super().__init__(records, group, draws)
        self._observed = observed = changes_of(records, group)
        self._branch_group, self._starts, self._known = observed.group, observed.had, observed.gained | observed.lacking
        self._n_gained, self._has_errors = observed.gained.sum(axis=1), any(draw.observation.noise for draw in draws)
        continues = self._has_errors & (np.diff(records.owners, prepend=-1) == 0)
        self._parents = np.where(continues, np.arange(len(continues)) - 1, -1)
        self._stratum = np.unique(2 * observed.group + (continues | observed.had.any(axis=1)), return_inverse=True)[1]
        self._counted = np.where(continues[:, None], self.states != UNKNOWN, self._known)

        most = max(SETTINGS.timed_rows // (self._stratum.max() + 1), SETTINGS.fewest_timed)
        rows = np.concatenate([alike[evenly(len(alike), most)] for alike in groups(self._stratum)])
        first, example = distinct_rows(
            np.c_[self._starts[rows], self._known[rows], self._n_gained[rows]].astype(np.int16)
        )
        self._examples, self._copies = rows[first], np.zeros((self._stratum.max() + 1, len(first)))
        np.add.at(self._copies, (self._stratum[rows], example), 1)
        powers = np.multiply.outer(SETTINGS.weibull_shapes, _LOG_TIMES - _LOG_SCALES[:, None])
        self._weibulls = scipy.special.softmax(powers - np.exp(powers), axis=2).reshape(-1, len(_LOG_TIMES))

    def changes(self, states: Array) -> Changes:
        if self._parents.max() >= 0:
            return super().changes(states)
        present = states == 1
        return self._observed._replace(gained=self._known & present, lacking=self._known & ~present)

    def counts(self, states: Array) -> Array:
        return np.bincount(self._stratum, self.changes(states).gained.sum(axis=1))

    def paces(self, simulator: Simulator, timing: Timing, rng: np.random.Generator) -> Array:
        return super().paces(simulator, timing, rng) if self._has_errors else np.ones(len(self._copies))

    def _time_posterior(self, simulator: Simulator, times: Array, rng: np.random.Generator) -> Array:
        """[stratum, Weibull distribution]: the posterior of each distribution of times, given the numbers of gains."""
        n_paths = max(SETTINGS.timed_paths // len(self._examples), SETTINGS.fewest_paths)
        rows = self._examples.repeat(n_paths)
        branches = Branches(np.full(len(rows), -1), np.full(len(rows), np.inf))
        branches = branches._replace(quotas=self._n_gained[rows], counted=self._known[rows])
        spans = simulator.evolve(branches, self._starts[rows], rng).spans
        assert spans is not None
        # How many of each example's paths have its number of gains at each time.
        steps, example = np.zeros((len(self._examples), len(times) + 1)), np.arange(len(rows)) // n_paths
        for sign, moments in zip((1, -1), spans.T, strict=True):
            np.add.at(steps, (example, np.searchsorted(times, moments)), sign)
        likelihoods = steps.cumsum(axis=1)[:, :-1] @ self._weibulls.T / n_paths
        return np.asarray(scipy.special.softmax(self._copies @ np.log(likelihoods + 0.01 / n_paths), axis=1))

    def timing(self, simulator: Simulator, sampling: str, rng: np.random.Generator) -> Timing:
        n_rows, n_traits = self.states.shape

        def by_step(paces: Array, rng: np.random.Generator) -> Branches:
            quotas = self._n_gained
            if self._has_errors:
                quotas = (quotas * paces[self._stratum] + rng.random(n_rows)).astype(np.int64)
            return Branches(self._parents, np.full(n_rows, np.inf), quotas=quotas, counted=self._counted)

        if sampling == "step":
            return by_step
        first_wait = 1 / np.exp(simulator.chain.log_rates(np.zeros((1, n_traits), np.bool_))).sum()
        posterior = self._time_posterior(simulator, first_wait * np.exp(_LOG_TIMES), rng)

        def on_clock(paces: Array, rng: np.random.Generator) -> Branches:
            shape, scale = np.divmod(choose(posterior, rng), len(_LOG_SCALES))
            scales, powers = (
                paces * first_wait * np.exp(_LOG_SCALES[scale]),
                1 / np.take(SETTINGS.weibull_shapes, shape),
            )
            durations = scales[self._stratum] * rng.standard_exponential(n_rows) ** powers[self._stratum]
            return Branches(self._parents, durations)

        return on_clock


class SeriesNull(Null):
    """Series that were fitted in continuous time. Each is simulated from its onset, and seen at its own visits.

    A group has four paces: for its gains and its losses, and for the mean and the variance of the gamma distribution of
    its times from onset to first visit. They go with the gains and the losses that are seen between visits, and the
    sum and the spread of the numbers of traits at first visits. With all four at 1, this is the model as it was fitted.
    """

    n_draws = SETTINGS.series_draws

    def __init__(self, records: Records, group: Array, draws: Sequence[Chain]) -> None:
        super().__init__(records, group, draws)
        self._forest, self._branch_group = Forest.of(records), group[records.owners]
        self._starts = np.zeros(records.n_traits, np.bool_)
        self._later = np.flatnonzero(self._forest.parents >= 0)
        self._cells = 9 * (self._branch_group[self._later, None] * records.n_traits + np.arange(records.n_traits))
        self._at_risk = self._transitions(self.states).sum(axis=0)

    def _transitions(self, states: Array) -> Array:
        """[stays or changes, value before, group, trait]: how often that happens from one visit to the next."""
        shape, moves = (self.group.max() + 1, states.shape[1], 9), 3 * states[self._later - 1] + states[self._later] + 4
        counts = np.bincount((self._cells + moves).ravel(), minlength=np.prod(shape)).reshape(shape)
        return counts.transpose(2, 0, 1).take([[4, 8], [5, 7]], axis=0)  # 0 to 0 and 1 to 1; 0 to 1 and 1 to 0

    def counts(self, states: Array) -> Array:
        """A plain count of losses falls again when they are so fast that the trait is seldom there to be lost.

        So each trait's cumulative hazard of a change is multiplied by the number at risk in the observed records.
        """
        stays, changes = self._transitions(states)
        gains, losses = (np.log1p(changes / (stays + 0.5)) * self._at_risk).sum(axis=2)
        n_held = (states[self._forest.roots] == 1).sum(axis=1)
        total, squares = np.bincount(self.group, n_held), np.bincount(self.group, n_held**2)
        return np.array([gains, losses, total, squares - total**2 / np.bincount(self.group)])

    def timing(self, simulator: Simulator, sampling: str, rng: np.random.Generator) -> Timing:
        forest, onset = self._forest, cast(OnTree, simulator.chain.observation).onset

        def branches(paces: Array, rng: np.random.Generator) -> Branches:
            gain, loss, mean, variance = paces
            durations = forest.lengths * gain[self._branch_group]
            durations[forest.roots] = rng.gamma(1 / variance[self.group], (onset * mean * variance)[self.group])
            return Branches(forest.parents, durations, (loss / gain)[self._branch_group])

        return branches

    def retimed(self, rng: np.random.Generator) -> Records | None:
        """Without times, a group that is seen at longer intervals has a faster pace.

        A fit with one pace for all makes up for that by bending the rates and adding errors.
        """
        gain = np.median([draw.paces[0] for draw in self.paced(OnTree.sampling, rng)], axis=0)
        if gain.max() < SETTINGS.unequal_paces * gain.min():
            return None
        times = np.cumsum(self._forest.lengths * gain[self._branch_group])
        return Series(self.records.traits, self.states, self.records.owners, times, losses=self.records.losses)


def branch_groups(parents: Array, tips: Array, tip_groups: Array) -> tuple[Array, Array]:
    """For each node, the group of all the tips below it or `SHARED`, and their number."""
    lowest, highest = np.full(len(parents), tip_groups.max() + 1), np.full(len(parents), SHARED)
    sizes = np.zeros(len(parents), np.int64)
    lowest[tips], highest[tips], sizes[tips] = tip_groups, tip_groups, 1
    for node in range(len(parents) - 1, 0, -1):
        above = parents[node]
        lowest[above], highest[above] = min(lowest[above], lowest[node]), max(highest[above], highest[node])
        sizes[above] += sizes[node]
    return np.where(lowest == highest, lowest, SHARED), sizes


def _transitions(simulator: Simulator, forest: Forest, present: Array) -> Array:
    """[node, trait, parent's value, node's value], for traits that change independently.

    Each is gained at its mean rate in the tips that lack it. present: (tips, L).
    """
    paces, theta = cast(OnTree, simulator.chain.observation).paces(forest), simulator.chain.nearest_rates().theta
    gain_rates = np.exp(np.average(log_rates(theta, present), axis=0, weights=~present + 1e-6))
    total = np.maximum(gain_rates + simulator.loss_rates, 1e-300)
    if paces is None:
        moved = -np.expm1(-np.outer(forest.lengths, total)) / total
    else:  # the same, averaged over an exponential length
        moved = (paces.moving * paces.means)[:, None] / (1 + np.outer(paces.means, total))
    up, down = moved * gain_rates, moved * simulator.loss_rates
    return np.stack([1 - up, up, down, 1 - down], axis=2).reshape(len(moved), -1, 2, 2)


class TreeNull(Null):
    """A tree's races are on the branches that belong to one group, between each trait's likeliest ancestral values.

    Simulated tips are reconstructed in the same way, so whatever that gets wrong is wrong in both. The deep nodes keep
    their states, since a clade is not evidence of an order for what it inherited.

    A group has two paces on its own branches. That of its gains goes with the traits that its tips have and their deep
    ancestors lack, and that of its losses with all the changes that are reconstructed. The losses alone would not do,
    since frequent ones are reconstructed as separate gains. A tip in no group is `SHARED`.
    """

    def __init__(self, records: Phylogeny, group: Array, draws: Sequence[Chain]) -> None:
        super().__init__(records, group, draws)
        forest, tips = Forest.of(records), records.tree.tips
        self._forest, self._tree = forest, records.tree
        self._branch_group, sizes = branch_groups(forest.parents, tips, group)
        self._deep = sizes > max(SETTINGS.deep_share * len(tips), 1)
        self._branches = np.flatnonzero((self._branch_group != SHARED) & ~self._deep)
        self._known = (forest.states[self._branches] != UNKNOWN) | ~np.isin(self._branches, tips)[:, None]

        simulators, present = self.simulators(OnTree.sampling), records.tree.tip_states == 1
        transitions = sum(_transitions(simulator, forest, present) for simulator in simulators) / len(simulators)
        errors = np.median([simulator.error_rates for simulator in simulators], axis=0)
        self._transitions = np.log(np.maximum(transitions, SETTINGS.least_chance))
        self._emissions = np.log(np.maximum(recording_chances(errors), SETTINGS.least_chance))
        self.states = self._starts = self._reconstruct(records.tree.tip_states)

        deep_ancestors = tips.copy()
        while (shallow := ~self._deep[deep_ancestors]).any():
            deep_ancestors[shallow] = forest.parents[deep_ancestors[shallow]]
        self._inherited = self.states[deep_ancestors]

    def _reconstruct(self, recorded: Array) -> Array:
        return _likeliest_states(self._forest.parents, self._tree.tips, recorded, self._transitions, self._emissions)

    def changes(self, states: Array) -> Changes:
        had, now = states[self._forest.parents[self._branches]], states[self._branches]
        open_ = self._known & ~had
        return Changes(had & now, open_ & now, open_ & ~now, self._branch_group[self._branches], np.ones(len(had)))

    def counts(self, states: Array) -> Array:
        n_groups, rows = self.group.max() + 1, self._branches
        gains = np.bincount(self.group + 1, (states[self._tree.tips] & ~self._inherited).sum(axis=1))[1:]
        changed = states[self._forest.parents[rows]] != states[rows]
        return np.array([gains, np.bincount(self._branch_group[rows], changed.sum(axis=1), n_groups)])

    def timing(self, simulator: Simulator, sampling: str, rng: np.random.Generator) -> Timing:
        forest, parents = self._forest, np.where(self._deep, -1, self._forest.parents)
        durations = simulator.durations_on(forest)

        def branches(paces: Array, rng: np.random.Generator) -> Branches:
            gain, loss = np.c_[paces, np.ones(2)].take(self._branch_group, axis=1)  # the last column is for `SHARED`
            return Branches(parents, durations(rng) * ~self._deep * gain, loss / gain)

        return branches

    def dataset(self, simulator: Simulator, branches: Branches, rng: np.random.Generator) -> Array:
        true = simulator.evolve(branches, self._starts, rng).states
        return self._reconstruct(simulator.recorded(true[self._tree.tips], self._tree.tip_states, rng))


@kernel
def _likeliest_states(parents: Array, tips: Array, recorded: Array, transitions: Array, emissions: Array) -> Array:
    """(nodes, L), by Viterbi's recursion for each trait: below[node] = Σ over children of max(transition + below)."""
    n_nodes, n = len(parents), recorded.shape[1]
    below, states = np.zeros((n_nodes, n, 2)), np.zeros((n_nodes, n), np.bool_)
    for tip in range(len(tips)):
        for j in range(n):
            for s in range(2):
                below[tips[tip], j, s] = emissions[j, recorded[tip, j], s]
    for node in range(n_nodes - 1, 0, -1):
        for j in range(n):
            for s in range(2):
                absent, present = transitions[node, j, s, 0], transitions[node, j, s, 1]
                below[parents[node], j, s] += max(absent + below[node, j, 0], present + below[node, j, 1])
    for j in range(n):
        states[0, j] = below[0, j, 1] > below[0, j, 0]
    for node in range(1, n_nodes):
        for j in range(n):
            s = 1 if states[parents[node], j] else 0
            absent, present = transitions[node, j, s, 0], transitions[node, j, s, 1]
            states[node, j] = present + below[node, j, 1] > absent + below[node, j, 0]
    return states
